"""`shieldc apply` beside a plain copy by pyarrow, on a short file and a long one, each in a process of its own."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from timing import duration, print_header, print_row
from workloads import ROAD_R, SCRATCH

ROWS = (200_000, 1_000_000)

_DISTINCT_ROWS = 10_000
_ROUNDS = 3
# It prints the CPU time without the imports, that with them, and the peak memory.
_MEASURE = """
import re, sys, time
shield, scores, output = sys.argv[1:]
{}
start = time.process_time()
{}
end = time.process_time()
print(end - start, end, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
_APPLY = (
    "import shieldc.compiler.scores.applying, shieldc.compiler.cli.apply_command, shieldc.compiler.cli.main as cli\n"
    "import pyarrow; pyarrow.array([])  # This imports pandas, if that is installed.",
    "cli.main(['apply', shield, scores, '-o', output], standalone_mode=False)",
)
_COPIES = {
    ".csv": (
        "from pyarrow import csv",
        "csv.write_csv(csv.read_csv(scores, csv.ReadOptions(use_threads=False)), output)",
    ),
    ".parquet": (
        "from pyarrow import parquet",
        "parquet.write_table(parquet.ParquetFile(scores).read(use_threads=False), output)",
    ),
    ".npy": None,
}


def write_scores(path: Path, rows: int) -> None:
    names = [f"y_{label}" for label in range(ROAD_R.labels)]
    if path.suffix == ".npy":
        np.save(path, ROAD_R.scores(rows).numpy())
    elif path.suffix == ".parquet":
        pq.write_table(pa.table(list(ROAD_R.scores(rows).numpy().T), names), path)
    else:
        text = io.BytesIO()
        np.savetxt(text, ROAD_R.scores(_DISTINCT_ROWS).numpy(), fmt="%.6f", delimiter=",")
        with path.open("wb") as stream:
            stream.writelines([f"{','.join(names)}\n".encode(), *[text.getvalue()] * (rows // _DISTINCT_ROWS)])


def measure(job: tuple[str, str], scores: Path) -> list[float]:
    output = scores.with_stem("corrected")
    shield = ROAD_R.with_options(repair="ordered").artefact()  # The cheapest, so that the files take the time.
    printed = subprocess.check_output([sys.executable, "-c", _MEASURE.format(*job), shield, scores, output])
    output.unlink()
    return list(map(float, printed.split()[-3:]))


def run() -> None:
    if sys.platform != "linux":
        print("\nPeak memory is measured on Linux only.")
        return
    print_header("Applying", ["rules", "format", "rows", "apply", "pyarrow", "ratio", "with imports", "peak memory"])
    for suffix, copy in _COPIES.items():
        for rows in ROWS:
            write_scores(scores := SCRATCH / f"scores{suffix}", rows)
            rounds = [[measure(job, scores) for job in (_APPLY, copy) if job] for _ in range(_ROUNDS)]
            scores.unlink()
            ours, *theirs = np.min(rounds, axis=0)
            cells = ["", "", ""]
            if theirs:
                cells = [duration(theirs[0][0]), *(f"{each:.1f}x" for each in (ours / theirs[0])[:2])]
            print_row([ROAD_R.name, suffix, f"{rows:,}", duration(ours[0]), *cells, f"{ours[2] * 1024 / 1e6:.0f} MB"])
