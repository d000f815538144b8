"""Correcting a batch without gradients, beside PiShield's faster mode."""

from functools import partial

import torch
from timing import duration, print_header, print_row, race, ratio
from workloads import FUNCAT, ROAD_R


@torch.no_grad()
def run() -> None:
    print_header("Inference", ["rules", "rows", "PiShield", "TorchScript", "speed-up"])
    for workload, sizes in ((ROAD_R, (1, 64, 4096, 65536)), (FUNCAT, (1, 64, 4096))):
        peer, shield = workload.peer(), workload.scripted()
        for rows in sizes:
            scores = workload.scores(rows)
            peers = {f"peer {mode}": partial(peer, scores, iterative=mode) for mode in workload.peer_modes(rows)}
            times = race({**peers, "ours": partial(shield, scores)})
            theirs, ours = min(times[name] for name in peers), times["ours"]
            print_row([workload.name, f"{rows:,}", duration(theirs), duration(ours), ratio(theirs / ours)])
