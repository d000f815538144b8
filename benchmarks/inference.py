"""Correcting a batch without gradients: uniform scores beside PiShield, and a network's beside ordered repair."""

from functools import partial
from pathlib import Path

import torch
from accuracy import is_at_hand
from classifiers import CELLCYCLE, DIATOMS, IMCLEF, trained_logits
from timing import beside, duration, print_header, print_row, race, ratio
from torch.nn.functional import binary_cross_entropy_with_logits
from workloads import CONTENDERS, DATA, FUNCAT, ROAD_R, Workload

SIZES = {ROAD_R: (1, 64, 4096, 65536), FUNCAT: (1, 64, 4096)}
_NETWORK_SIZES = (64, 4096)


def run(plot: Path | None = None) -> None:
    print_header("Inference on uniform scores", ["rules", "rows", "PiShield", *CONTENDERS])
    measured: dict[str, dict[int, dict[str, float]]] = {}
    for workload, sizes in SIZES.items():
        peer, shields = workload.peer(), workload.contenders()
        for rows in sizes:
            scores = workload.scores(rows)
            peers = {f"peer {mode}": partial(peer, scores, iterative=mode) for mode in workload.peer_modes(rows)}
            times = race(peers | {name: partial(shield, scores) for name, shield in shields.items()})
            theirs = min(times.pop(name) for name in peers)
            measured.setdefault(workload.name, {})[rows] = times | {"PiShield": theirs}
            print_row([workload.name, f"{rows:,}", duration(theirs), *beside(theirs, list(times.values()))])
    if plot:
        draw(measured, plot)
    on_networks()


def on_networks() -> None:
    headings = ["data", "rows", "TorchScript", "over ordered", "native", "over ordered"]
    print_header("Inference on a trained network's scores, with the default repair", headings)
    for data, order in (IMCLEF, "given"), (DIATOMS, "given"), (CELLCYCLE, "as-written"):
        if not is_at_hand(data.name, data.files):
            continue
        tested = trained_logits(data, 0, binary_cross_entropy_with_logits, starts_at_base_rates=True).sigmoid()
        default = Workload(data.name, DATA / data.rule_file, len(data.paths))
        ordered = default.with_options(order=order)
        for rows in _NETWORK_SIZES:
            scores, cells = tested[torch.arange(rows) % len(tested)], [data.name, f"{rows:,}"]
            for form in Workload.scripted, Workload.native:
                times = race({"default": partial(form(default), scores), "ordered": partial(form(ordered), scores)})
                cells += [duration(times["default"]), ratio(times["default"] / times["ordered"])]
            print_row(cells)


def draw(measured: dict[str, dict[int, dict[str, float]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (title, by_rows) in zip(figure.subplots(1, len(measured), sharey=True), measured.items(), strict=True):
        for name in by_rows[1]:
            axes.loglog(list(by_rows), [times[name] / rows * 1e6 for rows, times in by_rows.items()], "o-", label=name)
        axes.set(title=title, xlabel="rows in the batch")
        axes.set_xticks(list(by_rows), [f"{rows:,}" for rows in by_rows])
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("microseconds a row")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=90)
