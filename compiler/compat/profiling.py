"""PiShield's profiler. Each watch is also a region of any `shieldc.Profiler` that is running."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, ParamSpec, TypeVar

import torch

from shieldc.runtime.errors import ShieldError
from shieldc.runtime.training.profiler import region, wait_for_gpu

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
# Each name has the runs of a watch, or the tree of a branch.
Tree = dict[str, Any]


@dataclass(frozen=True)
class Stats:
    """GPU memory (largest peak, largest growth, total growth) and seconds (largest, total) of one run or several."""

    peak: float = 0
    diff: float = 0
    sum: float = 0
    tdiff: float = 0
    tsum: float = 0

    def __add__(self, other: "Stats") -> "Stats":
        memory = max(self.peak, other.peak), max(self.diff, other.diff), self.sum + other.sum
        return Stats(*memory, max(self.tdiff, other.tdiff), self.tsum + other.tsum)


class PeakMemoryManager:
    """A singleton that tracks peak GPU memory for each of several nested blocks, though CUDA keeps only one peak."""

    # For each open block, its peak up to the start of the block inside it.
    stack: ClassVar[list[int]] = []

    def __new__(cls) -> "PeakMemoryManager":
        return _MANAGER

    def enter(self) -> None:
        self._take_peak()
        self.stack.append(0)

    def exit(self) -> int:
        """Returns the most bytes held on the GPU since the matching `enter`."""
        if not self.stack:
            raise ShieldError("exit was called more often than enter")
        self._take_peak()
        return self.stack.pop()

    def _take_peak(self) -> None:
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            self.stack[:] = [max(each, torch.cuda.max_memory_allocated()) for each in self.stack]
            torch.cuda.reset_peak_memory_stats()


_MANAGER = object.__new__(PeakMemoryManager)


class Profiler:
    """A tree of named watches. Reports give seconds and MiB of GPU memory, for the `kind` "time", "gpu" or "all"."""

    _enabled: ClassVar[bool] = True

    def __init__(self, watches: Tree | None = None) -> None:
        self.watches = {} if watches is None else watches
        self.manager = PeakMemoryManager()

    @staticmethod
    @cache
    def shared() -> "Profiler":
        return Profiler()

    @staticmethod
    def enable() -> None:
        Profiler._enabled = True

    @staticmethod
    def disable() -> None:
        """Stops every profiler from recording."""
        Profiler._enabled = False

    @staticmethod
    def enabled() -> bool:
        return Profiler._enabled

    @staticmethod
    def norm(x: float) -> float:
        """Converts bytes to MiB."""
        return x / 2**20

    def branch(self, name: str) -> "Profiler":
        """Returns a profiler whose watches appear under that name in this one's reports."""
        return Profiler(self._entry(name, {}))

    def register(self, name: str, peak: float, diff: float, tdiff: float) -> None:
        """Adds a run, in bytes and seconds."""
        self._entry(name, list[Stats]()).append(Stats(self.norm(peak), self.norm(diff), self.norm(diff), tdiff, tdiff))

    @contextmanager
    def watch(self, name: str) -> Iterator[None]:
        if not self.enabled():
            yield
            return
        with region(name):
            wait_for_gpu()
            self.manager.enter()
            held, start = torch.cuda.memory_allocated(), time.perf_counter()
            try:
                yield
            finally:
                wait_for_gpu()
                seconds = time.perf_counter() - start
                self.register(name, self.manager.exit() - held, torch.cuda.memory_allocated() - held, seconds)

    def wrap(self, f: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        """Watches each call, under the function's name."""
        return self.watch(f.__name__)(f)

    @classmethod
    def map_dict(cls, f: Callable[[list[Stats]], Any], node: Tree) -> Tree:
        """Returns the tree with `f` applied to each watch's runs."""
        return {name: cls.map_dict(f, each) if isinstance(each, dict) else f(each) for name, each in node.items()}

    def reset(self) -> None:
        """Each watch keeps its place, with one run that cost nothing."""

        def forget(runs: list[Stats]) -> None:
            runs[:] = [Stats()]

        self.map_dict(forget, self.watches)

    def get_kind(self, kind: str, long: bool) -> Callable[[Stats], tuple[Any, ...]]:
        """Returns a function that picks a report's figures from a `Stats`, with the totals if `long`."""
        if kind not in ("all", "time", "gpu"):
            raise ShieldError(f'expected the kind "all", "time" or "gpu", found {kind!r}')

        def figures(stats: Stats) -> tuple[Any, ...]:
            seconds, memory = (stats.tdiff, stats.tsum)[: 1 + long], (stats.peak, stats.diff, stats.sum)[: 2 + long]
            return seconds if kind == "time" else memory if kind == "gpu" else (seconds, memory)

        return figures

    def all(self, kind: str = "all") -> Tree:
        """Reports every run of every watch."""
        figures = self.get_kind(kind, long=False)
        return self.map_dict(lambda runs: list(map(figures, runs)), self.watches)

    def combined(self, kind: str = "all") -> Tree:
        """Reports each watch, with its runs combined."""
        figures = self.get_kind(kind, long=True)
        return self.map_dict(lambda runs: figures(sum(runs, Stats())), self.watches)

    def total(self, kind: str = "all") -> tuple[Any, ...]:
        runs: list[Stats] = []
        self.map_dict(runs.extend, self.watches)
        return self.get_kind(kind, long=True)(sum(runs, Stats()))

    def _entry(self, name: str, empty: _Result) -> _Result:
        entry: _Result = self.watches.setdefault(name, empty)
        if type(entry) is not type(empty):
            raise ShieldError(f"{name!r} cannot name both a watch and a branch")
        return entry
