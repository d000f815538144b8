"""How close each repair comes to the true labels: on simulated scores, and on a trained network's."""

import sys
from argparse import Namespace
from pathlib import Path

import torch
from simulation import simulated
from timing import print_header, print_row
from torch import Tensor
from workloads import DATA

import shieldc

_RULES = (("ROAD-R", "road-r/rules.txt", 41), ("4x4 sudoku", "sudoku/sudoku_4.cnf", 64))
_ROWS = 300
_NOISES = (0.6, 0.8, 1.0)
_REPAIRS = ("raw", "ordered", "optimal")
# The example's defaults, with half its epochs.
_TRAINING = Namespace(epochs=30, batch=64, rate=8e-3, weight_decay=3e-5)


def f1(logits: Tensor, truth: Tensor) -> str:
    """Micro-averaged."""
    labels = logits > 0
    return f"{2 * (labels & truth).sum() / (labels.sum() + truth.sum()):.3f}"


def exact_match(logits: Tensor, truth: Tensor) -> str:
    return f"{((logits > 0) == truth).all(1).double().mean():.3f}"


def simulation() -> None:
    found = [(name, DATA / file, labels) for name, file, labels in _RULES if (DATA / file).exists()]
    for name, file, _ in _RULES:
        if not (DATA / file).exists():
            print(f"\nSkipped the simulation on {name}: SHIELDC_DATA has no {file}")
    if found:
        measures = [f"{measure}, {repair}" for measure in ("F1", "exact") for repair in _REPAIRS]
        print_header("Repair of simulated scores", ["rules", "noise", *measures])
    for name, path, labels in found:
        ordered = shieldc.compile(path, num_labels=labels, scores="logits")
        optimal = shieldc.compile(path, num_labels=labels, scores="logits", repair="optimal")
        for noise in _NOISES:
            truth, logits = simulated(path, labels, _ROWS, noise)
            results = logits, ordered(logits), optimal(logits)
            print_row([name, noise, *(measure(each, truth) for measure in (f1, exact_match) for each in results)])


def network() -> None:
    files = [f"hmc/cellcycle_FUN.{part}.arff" for part in ("train", "valid", "test")]
    if missing := [file for file in files if not (DATA / file).exists()]:
        print(f"\nSkipped the trained network: SHIELDC_DATA has no {missing[0]}")
        return
    sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
    import hierarchical as example

    *training, test = example.read_splits([DATA / file for file in files])
    features, test_features = example.standardise(torch.cat([split.features for split in training]), test.features)
    labels = torch.cat([split.labels for split in training])
    torch.manual_seed(0)
    model = example.build_network(features.shape[1], labels.shape[1])
    torch.set_flush_denormal(True)
    for _ in example.train(model, None, features, labels, _TRAINING):
        pass
    torch.set_flush_denormal(False)
    logits, truth = example.predict(model, None, test_features), test.labels > 0.5

    column = {name: index for index, name in enumerate(test.hierarchy)}
    rules = "\n".join(f"{column[parent]} :- {column[child]}" for parent, child in test.hierarchy.edges)
    options = {"text": rules, "num_labels": len(column), "scores": "logits"}
    optimal = shieldc.compile(**options, repair="optimal")
    results = {
        "raw": logits,
        "ordered, children first": shieldc.compile(**options, order="as-written")(logits),
        "ordered, parents first": shieldc.compile(**options, order="rev-as-written")(logits),
        "optimal": optimal(logits),
    }
    columns = ["repair", "F1", "exact match", "AU(PRC)", "invalid rows"]
    print_header(f"Repair of a network's scores on cellcycle_FUN, {len(truth):,} test rows", columns)
    for name, each in results.items():
        area, invalid = example.area_under_prc(each, test), int((~optimal.satisfied(each)).any(1).sum())
        print_row([name, f1(each, truth), exact_match(each, truth), f"{area:.3f}", invalid])


def run() -> None:
    simulation()
    network()
