"""Large, deep and hopeless rule sets: the whole `shieldc compile` command, then loading and running its file."""

import json
import subprocess
import sys
import time
import zipfile
from functools import partial
from pathlib import Path

import torch
from timing import duration, print_header, print_row, race
from workloads import DATA, GO, SCRATCH, generated, group, hierarchy_rules, jit_load

ROWS = 64
_COMMAND = "from shieldc.compiler.cli.main import main; main()"


def cases() -> list[tuple[str, Path, str]]:
    sets = {
        "one rule": generated("one", "0 :- 1", 2).path,
        GO.name: GO.path,
        "DAG, 50,000 labels": generated("large", hierarchy_rules(50_000, 100_000), 50_000).path,
        "exactly 1 of 1,000": group("exactly 1", 1000).path,
        "at most 5 of 200": group("at most 5", 200).path,
        "at most 10 of 10,000": group("at most 10", 10_000).path,
        "chain, 5,000 deep": generated("chain", "\n".join(f"{i} :- {i + 1}" for i in range(5000)), 5001).path,
        "4x4 sudoku": DATA / "sudoku/sudoku_4.cnf",
        "9x9 sudoku": DATA / "sudoku/sudoku_9.cnf",
    }
    by_repair = {
        "nearest": sets,
        "ordered": ("exactly 1 of 1,000", "at most 5 of 200", "4x4 sudoku"),
        "optimal": (GO.name, "exactly 1 of 1,000"),
    }
    chosen = [(name, repair) for repair, names in by_repair.items() for name in names]
    return [(name, sets[name], repair) for name, repair in chosen if sets[name].exists()]


def compile_alone(rules: Path, repair: str, output: Path) -> tuple[bool, float, int]:
    """Whether it compiled, the seconds, and the peak bytes of a process that starts small."""
    arguments = [sys.executable, "-c", _COMMAND, "compile", str(rules), "-o", str(output), "--repair", repair]
    # A forked child starts with its parent's peak, so the compiler is the child of a small process.
    measure = "import resource, subprocess, sys; status = subprocess.run(sys.argv[1:], capture_output=True).returncode"
    measure += "; print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    start = time.perf_counter()
    status, peak = map(int, subprocess.check_output([sys.executable, "-c", measure, *arguments]).split())
    return status == 0, time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024)


@torch.no_grad()
def run() -> None:
    print_header("Scale", ["rules", "repair", "command", "peak memory", "load and 3 calls", f"{ROWS} rows"])
    output = SCRATCH / "scale.pt"
    for name, path, repair in cases():
        compiled, seconds, peak = compile_alone(path, repair, output)
        cells = [name, repair, duration(seconds), f"{peak / 1e9:.2f} GB"]
        if not compiled:
            print_row([*cells, "refused", ""])
            continue
        scores = torch.rand(
            ROWS, json.loads(zipfile.ZipFile(output).read("archive/extra/manifest.json"))["labels"]["count"]
        )
        start = time.perf_counter()
        call = partial(jit_load(output), scores)
        for _ in range(3):
            call()
        warm_up = time.perf_counter() - start
        print_row([*cells, duration(warm_up), duration(race({"call": call})["call"])])
