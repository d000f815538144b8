"""backend="native" on two threads beside one."""

from functools import partial

import torch
from timing import Job, duration, print_header, print_row, race, ratio
from workloads import FUNCAT, GO, ROAD_R


def on_threads(count: int, job: Job) -> None:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    job()
    torch.set_num_threads(before)


@torch.no_grad()
def run() -> None:
    print_header("Native inference on two threads", ["rules", "rows", "one thread", "two threads", "speed-up"])
    for workload, rows in ((ROAD_R, 65536), (ROAD_R, 1_000_000), (FUNCAT, 4096), (GO, 4096)):
        job = partial(workload.native(), workload.scores(rows))
        one, two = race({str(count): partial(on_threads, count, job) for count in (1, 2)}).values()
        print_row([workload.name, f"{rows:,}", duration(one), duration(two), ratio(one / two)])
