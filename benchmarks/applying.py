"""`shieldc apply` on a file and on one ten times as long, each in a process of its own."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
from timing import duration, print_header, print_row
from workloads import ROAD_R, SCRATCH

ROWS = (100_000, 1_000_000)

_DISTINCT_ROWS = 10_000
# The imports are not timed, since their fixed cost would flatter the ratio.
_MEASURE = """
import re, sys, time, torch
import shieldc.compiler.tools.applying
from shieldc.compiler.cli.main import main
torch.set_num_threads(1)
start = time.perf_counter()
main(["apply", *sys.argv[1:]], standalone_mode=False)
print(time.perf_counter() - start, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def write_scores(path: Path, rows: int) -> None:
    scores = ROAD_R.scores(_DISTINCT_ROWS).numpy()
    if path.suffix == ".npy":
        np.save(path, np.tile(scores, (rows // _DISTINCT_ROWS, 1)))
        return
    text = io.BytesIO()
    np.savetxt(text, scores, fmt="%.6f", delimiter=",")
    with path.open("wb") as stream:
        stream.writelines([text.getvalue()] * (rows // _DISTINCT_ROWS))


def measure(suffix: str, rows: int) -> tuple[float, int]:
    scores, output = SCRATCH / f"scores{suffix}", SCRATCH / f"corrected{suffix}"
    write_scores(scores, rows)
    printed = subprocess.check_output([sys.executable, "-c", _MEASURE, ROAD_R.artefact(), scores, "-o", output])
    scores.unlink()
    output.unlink()
    seconds, kibibytes = printed.split()[-2:]
    return float(seconds), int(kibibytes) * 1024


def run() -> None:
    if sys.platform != "linux":
        print("\nPeak memory is measured on Linux only.")
        return
    print_header("Applying", ["rules", "format", "rows", "time", "time ratio", "peak memory"])
    for suffix in (".csv", ".npy"):
        results = {rows: measure(suffix, rows) for rows in ROWS}
        for rows, (seconds, peak) in results.items():
            growth = seconds / results[ROWS[0]][0]
            print_row([ROAD_R.name, suffix, f"{rows:,}", duration(seconds), f"{growth:.1f}x", f"{peak / 1e6:.0f} MB"])
