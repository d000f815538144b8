"""What thresholds, logits, optimal repair and large groups cost, each as a multiple of a plainer shield's time."""

from functools import partial

import torch
from timing import duration, print_header, print_row, race, ratio
from workloads import FUNCAT, ROAD_R, Workload, group


def varied(workload: Workload) -> Workload:
    """With a threshold of its own for each label."""
    return workload.with_options(threshold=tuple(torch.linspace(0.1, 0.9, workload.labels).tolist()))


# What is timed, what it is timed against, and the rows.
CASES = {
    "ROAD-R, a threshold of 0.3 over none": (ROAD_R.with_options(threshold=0.3), ROAD_R, 4096),
    "ROAD-R, a threshold for each label over none": (varied(ROAD_R), ROAD_R, 4096),
    "FunCat, a threshold of 0.3 over none": (FUNCAT.with_options(threshold=0.3), FUNCAT, 4096),
    "FunCat, a threshold for each label over none": (varied(FUNCAT), FUNCAT, 4096),
    "ROAD-R, logits over probabilities": (ROAD_R.with_options(scores="logits"), ROAD_R, 4096),
    "ROAD-R, optimal repair over the default": (ROAD_R.with_options(repair="optimal"), ROAD_R, 4096),
    "exactly 1 of 1,000 over exactly 1 of 10": (group("exactly 1", 1000), group("exactly 1", 10), 1),
}


@torch.no_grad()
def run() -> None:
    print_header("Options", ["shield", "rows", "TorchScript", "ratio", "native", "ratio"])
    for name, (*workloads, rows) in CASES.items():
        cells = [name, f"{rows:,}"]
        for form in (Workload.scripted, Workload.native):
            jobs = {
                role: partial(form(each), each.scores(rows))
                for role, each in zip(("own", "plain"), workloads, strict=True)
            }
            times = race(jobs)
            cells += [duration(times["own"]), ratio(times["own"] / times["plain"])]
        print_row(cells)
