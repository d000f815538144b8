"""The time and memory that `shieldc suggest` takes on long and on wide tables."""

import subprocess
import sys
import time

import numpy as np
from timing import duration, print_header, print_row
from workloads import SCRATCH

_MEASURE = """
import re, sys
from shieldc.compiler.cli.main import main
main(["suggest", *sys.argv[1:]], standalone_mode=False)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def tree_rows(rows: int, labels: int, paths: int) -> np.ndarray:
    """Each row has that many random labels of a tree, and their ancestors."""
    generator, truth = np.random.default_rng(0), np.zeros((rows, labels), bool)
    nodes = generator.integers(labels, size=(paths, rows))
    while (nodes >= 0).any():
        truth[np.nonzero(nodes >= 0)[1], nodes[nodes >= 0]] = True
        nodes = np.maximum(nodes // 8 - 1, -1)
    return truth


def run() -> None:
    if sys.platform != "linux":
        print("\nPeak memory is measured on Linux only.")
        return
    print_header("Suggesting", ["rows", "labels", "command", "peak memory", "result"])
    for rows, labels, paths in (1_000_000, 100, 1), (1_000_000, 100, 8), (20_000, 5000, 1), (20_000, 5000, 4):
        np.save(path := SCRATCH / "truth.npy", tree_rows(rows, labels, paths))
        start = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "-c", _MEASURE, path, "-o", "/dev/null"], text=True)
        seconds, (first, *_, peak) = time.perf_counter() - start, printed.splitlines()
        print_row([f"{rows:,}", f"{labels:,}", duration(seconds), f"{int(peak) / 1e6:.1f} GB", first.split(": ")[1]])
