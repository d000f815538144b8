"""backend="native", called from Python, beside PiShield's faster mode and beside a plain copy."""

from functools import partial

import torch
from timing import Job, duration, print_header, print_row, race, ratio
from training import SIZES, step
from workloads import FUNCAT, GO, ROAD_R, Workload

import shieldc


def native(workload: Workload) -> shieldc.Shield:
    return shieldc.compile(workload.path, num_labels=workload.labels, backend="native")


@torch.no_grad()
def inference() -> None:
    print_header("Native inference", ["rules", "rows", "PiShield", "native", "speed-up", "copy", "native / copy"])
    for workload, sizes in ((ROAD_R, (1, 64, 4096, 65536)), (FUNCAT, (1, 64, 4096)), (GO, (1, 64, 4096))):
        # PiShield takes minutes to build its layer on GO.
        peer, shield = None if workload is GO else workload.peer(), native(workload)
        for rows in sizes:
            scores = workload.scores(rows)
            modes = workload.peer_modes(rows) if peer else []
            peers = {f"peer {mode}": partial(peer, scores, iterative=mode) for mode in modes}
            times = race({**peers, "ours": partial(shield, scores), "copy": scores.clone})
            theirs, ours, copy = min((times[name] for name in peers), default=0), times["ours"], times["copy"]
            cells = (
                [duration(theirs), duration(ours), ratio(theirs / ours)] if peer else ["not run", duration(ours), ""]
            )
            print_row([workload.name, f"{rows:,}", *cells, duration(copy), ratio(ours / copy)])


def training() -> None:
    print_header("Native training step with a goal", ["rules", "rows", "PiShield", "native", "speed-up"])
    for workload in (ROAD_R, FUNCAT):
        peer, shield = workload.peer(), native(workload)
        for rows in SIZES:
            scores = workload.scores(rows).requires_grad_()
            goal = (shield(scores.detach().flip(0)) > 0.5).float()
            modes = workload.peer_modes(rows)
            peers = {f"peer {mode}": partial(step, peer, scores, goal, iterative=mode) for mode in modes}
            times = race({**peers, "ours": partial(step, shield, scores, goal)})
            theirs, ours = min(times[name] for name in peers), times["ours"]
            print_row([workload.name, f"{rows:,}", duration(theirs), duration(ours), ratio(theirs / ours)])


def on_threads(count: int, job: Job) -> None:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    job()
    torch.set_num_threads(before)


@torch.no_grad()
def threads() -> None:
    print_header("Native inference on two threads", ["rules", "rows", "one thread", "two threads", "speed-up"])
    for workload, rows in ((ROAD_R, 65536), (ROAD_R, 1_000_000), (FUNCAT, 4096), (GO, 4096)):
        job = partial(native(workload), workload.scores(rows))
        one, two = race({str(count): partial(on_threads, count, job) for count in (1, 2)}).values()
        print_row([workload.name, f"{rows:,}", duration(one), duration(two), ratio(one / two)])


def run() -> None:
    inference()
    training()
    threads()
