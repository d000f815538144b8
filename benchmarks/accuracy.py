"""How close each repair comes to the true labels: on trained networks' scores, and on simulated ones."""

from collections.abc import Iterable, Sequence
from functools import cache
from statistics import mean

import torch
from classifiers import CELLCYCLE, DIATOMS, IMCLEF, DataSet, cross_entropy_of_heads, trained_logits
from simulation import simulated
from timing import print_header, print_row
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from workloads import DATA

import shieldc

_SEEDS = (0, 1, 2)
_FIGURES = {"f1": "F1", "exact_match": "exact match", "average_precision": "average precision", "log_loss": "log-loss"}
_SIMULATED = (
    ("ImCLEF07A", "hmc/imclef07a.txt", 96),
    ("ROAD-R", "road-r/rules.txt", 41),
    ("4x4 sudoku", "sudoku/sudoku_4.cnf", 64),
)
_SIMULATED_ROWS = 300
_NOISES = (0.6, 1.0)


def is_at_hand(name: str, files: Iterable[str]) -> bool:
    missing = [file for file in files if not (DATA / file).exists()]
    if missing:
        print(f"\nSkipped {name}: SHIELDC_DATA has no {missing[0]}")
    return not missing


def print_repairs(title: str, shield: shieldc.Shield, runs: Sequence[Tensor], truth: Tensor) -> None:
    """The mean over the runs, and half the range of their F1 and exact match."""
    reports = [shieldc.evaluate_scores(shield, logits, truth) for logits in runs]
    print_header(f"{title}, {len(truth):,} rows", ["repair", *_FIGURES.values(), "invalid rows"])
    for results in zip(*([{"name": "raw", **report["raw"]}, *report["repairs"]] for report in reports), strict=True):
        if not results[0].get("refused"):
            figures = [summary([each[figure] for each in results], figure) for figure in _FIGURES]
            print_row([results[0]["name"], *figures, f"{mean(each['invalid_rows'] for each in results):,.0f}"])


def summary(values: Sequence[float], figure: str) -> str:
    has_range = len(values) > 1 and figure in ("f1", "exact_match")
    return f"{mean(values):.3f}" + f" ± {(max(values) - min(values)) / 2:.3f}" * has_range


def nearest(data: DataSet, rules: str) -> shieldc.Shield:
    return shieldc.compile(text=rules, num_labels=len(data.paths), scores="logits")


def tree_rules(data: DataSet) -> list[str]:
    return [line for line in data.rules.splitlines() if " of " not in line]


@cache
def plain_runs(data: DataSet) -> list[Tensor]:
    return [trained_logits(data, seed, binary_cross_entropy_with_logits, starts_at_base_rates=True) for seed in _SEEDS]


def sigmoid_labels(data: DataSet) -> None:
    runs = plain_runs(data)
    print_repairs(data.name, nearest(data, data.rules), runs, data.test.labels)
    if len(tree := tree_rules(data)) < len(data.rules.splitlines()):
        print_repairs(f"{data.name}, only the tree's rules", nearest(data, "\n".join(tree)), runs, data.test.labels)


def with_goal(data: DataSet) -> None:
    shield = nearest(data, data.rules)

    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(shield(logits, labels), labels)

    runs = [trained_logits(data, seed, loss, starts_at_base_rates=True) for seed in _SEEDS]
    print_repairs(f"{data.name} trained through the shield with a goal", shield, runs, data.test.labels)


def softmax_heads(data: DataSet) -> None:
    """A head for each level takes the place of the rule file's groups."""
    lines = [f"softmax of {level[0]}..{level[-1]}" for level in data.levels]
    rules = "\n".join(lines + tree_rules(data))
    shield = nearest(data, rules)
    runs = [trained_logits(data, seed, cross_entropy_of_heads(data.levels)) for seed in _SEEDS]
    print_repairs(f"{data.name} with a softmax head for each level", shield, runs, data.test.labels)

    on_probabilities = shieldc.compile(text=rules, num_labels=len(data.paths))
    corrected = on_probabilities(torch.cat([torch.cat(runs)[:, level].softmax(1) for level in data.levels], 1))
    furthest = max(float((corrected[:, level].sum(1) - 1).abs().max()) for level in data.levels)
    print(f"\nAs probabilities, every corrected head sums to 1 within {furthest:.0e}.")


def likelihood(data: DataSet) -> None:
    shield = nearest(data, data.rules)
    runs = [trained_logits(data, seed, shield.nll) for seed in _SEEDS]
    print_repairs(f"{data.name} trained with nll", shield, runs, data.test.labels)


def simulation(name: str, file: str, labels: int) -> None:
    shield = shieldc.compile(DATA / file, num_labels=labels, scores="logits", repair="optimal")
    for noise in _NOISES:
        truth, logits = simulated(DATA / file, labels, _SIMULATED_ROWS, noise)
        print_repairs(f"{name}, simulated with noise {noise}", shield, [logits], truth)


def suggested_rules() -> None:
    print_header("Suggested rules", ["data", "rules", "count", "F1", "exact match", "test rows that break one"])
    for data in (data for data in (IMCLEF, DIATOMS, CELLCYCLE) if is_at_hand(data.name, data.files)):
        runs = plain_runs(data)
        true = data.test.labels.bool()
        sets = {"none": "0 or not 0", "published": data.rules, "suggested": shieldc.suggest_rules(data.training.labels)}
        for name, text in sets.items():
            shield = shieldc.compile(text=text, num_labels=len(data.paths), scores="logits")
            decoded = [shield.decode(logits) for logits in runs]
            f1 = mean(float(2 * (each & true).sum() / (each.sum() + true.sum())) for each in decoded)
            exact = mean(float((each == true).all(1).float().mean()) for each in decoded)
            broken = 1 - shield.satisfied(true * 2.0 - 1).all(1).float().mean()
            count = len(shield.rules) if name != "none" else 0
            print_row([data.name, name, count, f"{f1:.3f}", f"{exact:.3f}", f"{broken:.1%}"])


def run() -> None:
    trials = [(sigmoid_labels, data) for data in (IMCLEF, DIATOMS, CELLCYCLE)]
    for trial, data in [*trials, (with_goal, DIATOMS), (softmax_heads, IMCLEF), (likelihood, DIATOMS)]:
        if is_at_hand(f"{data.name}, {trial.__name__.replace('_', ' ')}", data.files):
            trial(data)
    suggested_rules()
    for name, file, labels in _SIMULATED:
        if is_at_hand(f"the simulation on {name}", [file]):
            simulation(name, file, labels)
