"""From a rule file to a saved shield.pt, beside the time that PiShield takes to build its layer."""

from functools import partial

from timing import duration, print_header, print_row, race, ratio
from workloads import FUNCAT, GO, ROAD_R, SCRATCH, Workload

import shieldc


def build(workload: Workload, save: bool) -> None:
    shield = shieldc.compile(workload.path, num_labels=workload.labels)
    if save:
        shield.save(SCRATCH / "built.pt")


def run() -> None:
    print_header("Compiling", ["rules", "PiShield", "shieldc.compile", "speed-up", "and save", "speed-up"])
    for workload in (ROAD_R, FUNCAT, GO):
        # PiShield's time grows with the square of the rules: minutes on GO.
        peer = {} if workload is GO else {"peer": workload.peer}
        times = race({"compile": partial(build, workload, False), "save": partial(build, workload, True), **peer})
        cells = [workload.name, duration(times["peer"]) if peer else "not run"]
        for ours in (times["compile"], times["save"]):
            cells += [duration(ours), ratio(times["peer"] / ours) if peer else ""]
        print_row(cells)
