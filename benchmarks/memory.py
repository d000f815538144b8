"""Peak memory of one large call. The layout of the heap differs between processes, so the worst counts."""

import subprocess
import sys

from timing import print_header, print_row
from workloads import ROAD_R

ROWS = 1_000_000
RUNS = 20

_MEASURE = """
import re, sys, torch
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
torch.set_num_threads(1)
shield = torch.jit.load(sys.argv[1])
scores = torch.rand(int(sys.argv[2]), int(sys.argv[3]))
before = peak()
shield(scores)
print(scores.nbytes, peak() - before)
"""


def run() -> None:
    if sys.platform != "linux":
        print("\nPeak memory is measured on Linux only.")
        return
    print_header("Memory", ["rules", "rows", "input", "peak extra memory, output included", "ratio"])
    arguments = [str(ROAD_R.artefact()), str(ROWS), str(ROAD_R.labels)]
    command = [sys.executable, "-W", "ignore", "-c", _MEASURE, *arguments]
    size, extra = max(tuple(map(int, subprocess.check_output(command).split())) for _ in range(RUNS))
    print_row([ROAD_R.name, f"{ROWS:,}", f"{size / 1e6:.0f} MB", f"{extra / 1e6:.0f} MB", f"{extra / size:.2f}x"])
