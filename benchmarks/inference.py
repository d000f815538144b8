"""Correcting a batch without gradients, beside PiShield's faster mode and beside a plain copy."""

from functools import partial
from pathlib import Path

import torch
from timing import duration, print_header, print_row, race, ratio
from workloads import FUNCAT, ROAD_R

SIZES = {ROAD_R: (1, 64, 4096, 65536), FUNCAT: (1, 64, 4096)}
OURS = ("TorchScript", "native")


@torch.no_grad()
def run(plot: Path | None = None) -> None:
    columns = [column for name in OURS for column in (name, "speed-up", "copies")]
    print_header("Inference", ["rules", "rows", "PiShield", *columns])
    measured: dict[str, dict[int, dict[str, float]]] = {}
    for workload, sizes in SIZES.items():
        peer, shields = workload.peer(), dict(zip(OURS, (workload.scripted(), workload.native()), strict=True))
        for rows in sizes:
            scores = workload.scores(rows)
            peers = {f"peer {mode}": partial(peer, scores, iterative=mode) for mode in workload.peer_modes(rows)}
            ours = {name: partial(shield, scores) for name, shield in shields.items()}
            times = race({**peers, **ours, "plain copy": scores.clone})
            times = {"PiShield": min(times.pop(name) for name in peers), **times}
            measured.setdefault(workload.name, {})[rows] = times
            cells = [workload.name, f"{rows:,}", duration(times["PiShield"])]
            for name in OURS:
                own = times[name]
                cells += [duration(own), ratio(times["PiShield"] / own), ratio(own / times["plain copy"])]
            print_row(cells)
    if plot:
        draw(measured, plot)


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
    figure.axes[0].legend()
    figure.savefig(path, dpi=90)
