"""A routine: steps on a table of slots, each of which holds one value for every row of scores.

A plan stores only a repair's own steps. The formulas around them are added when a manifest is lowered.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from typing import cast

from ...runtime.stored.plan import Program, Step
from .formulas import Formula, Value
from .scale import Scale


@dataclass(frozen=True)
class Map:
    """Slot `out[i]` becomes the formula of the slots `args[0][i]`, `args[1][i]`... An arg of one slot serves all."""

    formula: Formula
    out: range
    args: tuple[Sequence[int], ...]


Phase = tuple[Step | Map, ...]


@dataclass(frozen=True)
class Routine:
    """The first slots are loaded from `columns`, and the answer is left in `results`. `not x` is `total - x`."""

    slots: int
    columns: tuple[int, ...]
    before: Phase
    strata: tuple[tuple[Step, ...], ...]
    after: Phase
    results: tuple[int, ...]
    total: float
    # Whether float16 and bfloat16 are worked on as float32.
    widens: bool

    @property
    def steps(self) -> Iterator[Step | Map]:
        return chain(self.before, *self.strata, self.after)


def runs_of(steps: Iterable[Step | Map]) -> Iterator[Map | list[Step]]:
    """Each map, and each run of steps between them."""
    for kind, run in groupby(steps, type):
        alike = list(run)
        yield from cast("list[Map | list[Step]]", alike if kind is Map else [alike])


class Builder:
    """Puts steps before and after those of a program. Its slots `ruled` hold the scores that `scale` speaks of."""

    def __init__(self, program: Program, width: int, scale: Scale) -> None:
        self.program, self.scale, self.ruled = program, scale, range(program.ruled)
        self.widens = False
        self._columns = program.columns[:width]
        self._slots = program.slots
        self._strata: tuple[tuple[Step, ...], ...] = ()
        self._total = 0.0
        self._before: list[Step | Map] = []
        self._after: list[Step | Map] = []
        self._phase = self._before

    @cached_property
    def given(self) -> range:
        """Slots that keep the ruled scores as they came in."""
        kept = self.spare(len(self.ruled))
        self._before[:0] = [Map(_copy("The scores as they were given."), kept, (self.ruled,))] * bool(kept)
        return kept

    def spare(self, size: int) -> range:
        self._slots += size
        return range(self._slots - size, self._slots)

    def add(self, step: Step) -> None:
        self._phase.append(step)

    def map(self, function: Callable[..., Value], out: range, *args: Sequence[int], note: str = "") -> range:
        if out:
            self._phase.append(Map(Formula.of(function, note=note), out, args))
        return out

    def fill(self, slot: int, value: Value, note: str) -> None:
        self.map(lambda: value, range(slot, slot + 1), note=note)

    def run(self, strata: tuple[tuple[Step, ...], ...], total: float) -> None:
        """What is added from now on comes after them."""
        self._strata, self._total, self._phase = strata, total, self._after

    @contextmanager
    def centred(self) -> Iterator[None]:
        """Within the block, the ruled slots have their thresholds in the middle, and none is on it."""
        scale, ruled = self.scale, self.ruled
        if not scale.is_shifted:
            self.map(scale.off_middle, ruled, ruled)
            yield
            return
        self.widens = True
        centred = self.map(scale.centred, self.spare(len(ruled)), ruled)
        self.map(scale.off_middle, ruled, centred)
        yield
        self.map(scale.restored, ruled, ruled, centred, self.given)

    def routine(self, results: Sequence[int] | None = None) -> Routine:
        """By default, the results are the loaded slots, in the order of the columns."""
        if results is None:
            results = sorted(range(len(self._columns)), key=self._columns.__getitem__)
        phases = tuple(self._before), self._strata, tuple(self._after)
        return Routine(self._slots, self._columns, *phases, tuple(results), self._total, self.widens)


def _copy(note: str) -> Formula:
    return Formula.of(lambda score: score, note=note)
