"""Time and memory of nested, named regions, read from the events that torch.profiler records."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import torch
from humanize import naturalsize
from tabulate import tabulate
from torch.profiler import ProfilerActivity

from ..errors import ShieldError

_PREFIX = "shieldc region "
_OFF = nullcontext()
_is_on = False


@dataclass(frozen=True)
class Cost:
    """What all the runs of a region cost. Memory is in bytes of tensors: CUDA's if any was used, else the CPU's."""

    __module__ = "shieldc"  # Pickles name the class, and must outlive any move of this file.

    count: int = 0
    total_seconds: float = 0.0
    largest_seconds: float = 0.0
    # The most held at once beyond what was held on entry, in any run.
    peak_memory: int = 0
    # Allocated less freed, over all runs.
    net_memory: int = 0


def region(name: str) -> AbstractContextManager[None]:
    """Names the code in a `with` block. Outside a `Profiler` it does nothing."""
    return _recorded(name) if _is_on else _OFF


@contextmanager
def _recorded(name: str) -> Iterator[None]:
    wait_for_gpu()
    with torch.profiler.record_function(_PREFIX + name):
        yield
        wait_for_gpu()


def wait_for_gpu() -> None:
    """Synchronises CUDA, or a region would be charged for launching its kernels and the next for running them."""
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()


class Profiler:
    """Measures the regions run in its `with` block. Afterwards, print it or read `regions`.

    `regions` maps each path of names, such as ("step", "forward"), to its cost.
    """

    __module__ = "shieldc"

    def __init__(self) -> None:
        self.regions: dict[tuple[str, ...], Cost] = {}

    def __enter__(self) -> Self:
        global _is_on
        if _is_on:
            raise ShieldError("a Profiler is already running; nest regions, not profilers")
        self._profile = torch.profiler.profile(activities=[ProfilerActivity.CPU], profile_memory=True)
        self._profile.start()
        _is_on = True
        return self

    def __exit__(self, *exception: object) -> None:
        global _is_on
        _is_on = False
        self._profile.stop()
        recorder: Any = self._profile.profiler
        self.regions = _costs(recorder.kineto_results.events())
        del self._profile

    def __str__(self) -> str:
        rows = [["region", "count", "total", "largest", "peak memory", "net memory"]]
        for path, cost in self.regions.items():
            times = map(format_seconds, (cost.total_seconds, cost.largest_seconds))
            memory = map(naturalsize, (cost.peak_memory, cost.net_memory))
            rows.append(["  " * (len(path) - 1) + path[-1], f"{cost.count:,}", *times, *memory])
        return format_table(rows)


def format_seconds(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} us"


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Aligns the first column to the left, and the others to the right."""
    alignment = ["left", *["right"] * (len(rows[0]) - 1)]
    return tabulate(rows, tablefmt="plain", colalign=alignment, disable_numparse=True, preserve_whitespace=True)


def _costs(events: Sequence[Any]) -> dict[tuple[str, ...], Cost]:
    """Totals the events by region. Each follows its parent, and siblings are in the order in which they first ran."""
    allocations = sorted((event for event in events if event.name() == "[memory]"), key=lambda each: each.start_ns())
    allocations = [event for event in allocations if event.device_type().name == "CUDA"] or allocations
    times = [event.start_ns() for event in allocations]
    held = [0, *accumulate(event.nbytes() for event in allocations)]

    marked = (event for event in events if event.name().startswith(_PREFIX))
    runs = [(event.start_ns(), event.start_ns() + event.duration_ns(), event.name()) for event in marked]
    costs: dict[tuple[str, ...], Cost] = {}
    enclosing: list[tuple[int, str]] = []
    for start, end, name in sorted(runs, key=lambda run: (run[0], -run[1])):
        while enclosing and enclosing[-1][0] < end:
            enclosing.pop()
        enclosing.append((end, name.removeprefix(_PREFIX)))
        path = tuple(name for _, name in enclosing)
        levels = held[bisect_left(times, start) : bisect_right(times, end) + 1]
        seconds, so_far = (end - start) / 1e9, costs.get(path, Cost())
        costs[path] = Cost(
            so_far.count + 1,
            so_far.total_seconds + seconds,
            max(so_far.largest_seconds, seconds),
            max(so_far.peak_memory, max(levels) - levels[0]),
            so_far.net_memory + levels[-1] - levels[0],
        )
    first_run = {path: number for number, path in enumerate(costs)}
    return dict(sorted(costs.items(), key=lambda item: [first_run[item[0][: n + 1]] for n in range(len(item[0]))]))
