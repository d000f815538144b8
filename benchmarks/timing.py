"""Times contenders in turns, so that a busy moment on the machine falls on all of them alike."""

import time
from collections.abc import Callable, Mapping, Sequence

Job = Callable[[], object]

_ROUNDS = 5
_ROUND_SECONDS = 0.1
# TorchScript optimises a method over its first calls.
_WARM_UP_CALLS = 3


def seconds(job: Job, calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        job()
    return (time.perf_counter() - start) / calls


def race(jobs: Mapping[str, Job]) -> dict[str, float]:
    """The seconds for one call of each job, in its best round."""
    calls = {}
    for name, job in jobs.items():
        once = min(seconds(job) for _ in range(_WARM_UP_CALLS))
        calls[name] = max(1, int(_ROUND_SECONDS / once))
    rounds = [{name: seconds(job, calls[name]) for name, job in jobs.items()} for _ in range(_ROUNDS)]
    return {name: min(times[name] for times in rounds) for name in jobs}


def duration(value: float) -> str:
    if value >= 1:
        return f"{value:.2f} s"
    return f"{value * 1e3:.3g} ms" if value >= 1e-3 else f"{value * 1e6:.3g} µs"


def ratio(value: float) -> str:
    return f"{value:,.0f}x" if value >= 10 else f"{value:.1f}x"


def beside(theirs: float, ours: Sequence[float]) -> list[str]:
    """Each of our times, and its speed-up."""
    return [f"{duration(own)}, {ratio(theirs / own)}" for own in ours]


def print_header(title: str, columns: Sequence[str]) -> None:
    print(f"\n### {title}\n")
    print_row(columns)
    print_row(["---"] * len(columns))


def print_row(cells: Sequence[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
