"""A routine: steps on a table of slots, each of which holds one value for every row of scores.

A plan stores only a repair's own steps. The formulas around them are added when a manifest is lowered.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby
from typing import cast

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.plan import Op, Program, Step
from .formulas import Formula, Value
from .scale import Scale


@dataclass(frozen=True)
class Map:
    """Slot `out[i]` becomes the formula of the slots `args[0][i]`, `args[1][i]`... An arg of one slot serves all."""

    formula: Formula
    out: range
    args: tuple[Sequence[int], ...]

    @property
    def read(self) -> list[Sequence[int]]:
        """The args that the formula uses."""
        names = {value.name for value in self.formula.uses if value.op == "input"}
        return [arg for name, arg in zip(self.formula.inputs, self.args, strict=True) if name in names]


Phase = tuple[Step | Map, ...]


@dataclass(frozen=True)
class Routine:
    """The first slots are loaded from `columns`, and the answer is left in `results`. `not x` is `total - x`."""

    slots: int
    columns: tuple[int, ...]
    before: Phase
    strata: tuple[Phase, ...]
    after: Phase
    results: tuple[int, ...]
    total: float
    # Whether float16 and bfloat16 are worked on as float32.
    widens: bool

    @property
    def steps(self) -> Iterator[Step | Map]:
        return chain(self.before, *self.strata, self.after)


def written(step: Step | Map) -> range:
    return step.out if isinstance(step, Map) else range(step.out, step.out + step.size)


def is_copy(step: Step | Map) -> bool:
    return isinstance(step, Map) and step.formula.result.op == "input" and len(step.read[0]) == len(step.out)


def runs_of(steps: Iterable[Step | Map]) -> Iterator[Map | list[Step]]:
    """Each map, and each run of steps between them."""
    for kind, run in groupby(steps, type):
        alike = list(run)
        yield from cast("list[Map | list[Step]]", alike if kind is Map else [alike])


def for_gradient(routine: Routine) -> Routine:
    """A routine with the same gradient, less the steps that only its values need."""
    wanted, read, kept = set(routine.results), set[int](), list[Step | Map]()
    for step in reversed(list(routine.steps)):
        out = written(step)
        if isinstance(step, Map) and read.isdisjoint(out) and step.formula.result.op == "straight_through":
            step = replace(step, formula=replace(step.formula, result=step.formula.result.args[1]))
        if not (read.isdisjoint(out) and wanted.isdisjoint(out)):
            # A copy passes a gradient on without knowing the value.
            needs = wanted if is_copy(step) and read.isdisjoint(out) else read
            read.difference_update(out)
            wanted.difference_update(out)
            needs.update(*(step.read if isinstance(step, Map) else step.args))
            kept.append(step)
    return replace(routine, before=tuple(reversed(kept)), strata=(), after=())


class Builder:
    """Puts steps before and after those of a program. `scale` speaks of its `ruled` slots, softmax classes aside."""

    def __init__(self, program: Program, width: int, scale: Scale) -> None:
        self.program, self.scale, self.ruled = program, scale, range(program.ruled)
        self.widens = False
        self._columns = program.columns[:width]
        self._slots = program.slots
        self._strata: list[Phase] = []
        self._total = 0.0
        self._before: list[Step | Map] = []
        self._after: list[Step | Map] = []
        self._phase = self._before

    @classmethod
    def on_columns(cls, manifest: Manifest, columns: Sequence[int]) -> "Builder":
        """For a routine with no program of its own."""
        return cls(Program(len(columns), tuple(columns), 0, ()), len(columns), Scale(manifest.settings, []))

    @cached_property
    def given(self) -> range:
        """Slots that keep the ruled scores as they came in."""
        kept = self.spare(len(self.ruled))
        self._before[:0] = [Map(_copy("The scores as they were given."), kept, (self.ruled,))] if kept else []
        return kept

    def spare(self, size: int) -> range:
        self._slots += size
        return range(self._slots - size, self._slots)

    def step(self, op: Op, args: Sequence[Sequence[int]], out: range | None = None) -> range:
        """By default, into spare slots."""
        out = out or self.spare(len(args[0]))
        self._phase.append(Step(op, out.start, tuple(map(tuple, args))))
        return out

    def reduce(self, op: Op, groups: Sequence[Sequence[int]]) -> list[int]:
        """For each group of slots, one that holds their `op`."""
        results = [group[0] for group in groups]
        wide = sorted((place for place, group in enumerate(groups) if len(group) > 1), key=lambda at: len(groups[at]))
        for _, alike in groupby(wide, lambda place: len(groups[place])):
            places = list(alike)
            out = self.step(op, list(zip(*(groups[place] for place in places), strict=True)))
            for place, slot in zip(places, out, strict=True):
                results[place] = slot
        return results

    def map(self, function: Callable[..., Value], out: range, *args: Sequence[int], note: str = "") -> range:
        if out:
            self._phase.append(Map(Formula.of(function, note=note), out, args))
        return out

    def new(self, function: Callable[..., Value], *args: Sequence[int], note: str = "") -> range:
        """A map into spare slots."""
        return self.map(function, self.spare(len(args[0])), *args, note=note)

    def fill(self, slot: int, value: Value, note: str) -> None:
        self.map(lambda: value, range(slot, slot + 1), note=note)

    def run(self, strata: tuple[tuple[Step, ...], ...], total: float) -> None:
        """What is added from now on comes after them."""
        self._strata, self._total, self._phase = list(strata), total, self._after

    @contextmanager
    def stratum(self) -> Iterator[None]:
        """What is added within the block is one more stratum."""
        self._phase = []
        yield
        self._strata.append(tuple(self._phase))
        self._phase = self._after

    def room_for(self, program: Program, inputs: range) -> list[int]:
        """A slot for each of another program's, whose ruled labels are in `inputs`."""
        unread = [-1] * (len(program.columns) - program.ruled)
        return [*inputs, *unread, *self.spare(program.slots - len(program.columns))]

    def add_moved(self, steps: Iterable[Step], slot_of: Sequence[int], is_on_logits: bool = True) -> None:
        """Steps of that program, which works on logits or else on the routine's own scale."""
        for step in steps:
            out, args = slot_of[step.out], tuple(tuple(map(slot_of.__getitem__, arg)) for arg in step.args)
            if step.op == "not" and is_on_logits:
                self.map(lambda logit: -logit, range(out, out + step.size), *args)
            else:
                self._phase.append(Step(step.op, out, args))

    @contextmanager
    def centred(self) -> Iterator[None]:
        """Within the block, those slots have their thresholds in the middle, and none is on it."""
        scale, ruled = self.scale, range(len(self.scale.thresholds))
        if not scale.is_shifted:
            self.map(scale.off_middle, ruled, ruled)
            yield
            return
        self.widens = True
        centred = self.new(scale.centred, ruled)
        self.map(scale.off_middle, ruled, centred)
        yield
        self.map(scale.restored, ruled, ruled, centred, self.given[: len(ruled)])

    def routine(self, results: Sequence[int] | None = None) -> Routine:
        """By default, the results are the loaded slots, in the order of the columns."""
        if results is None:
            results = sorted(range(len(self._columns)), key=self._columns.__getitem__)
        phases = tuple(self._before), tuple(self._strata), tuple(self._after)
        return Routine(self._slots, self._columns, *phases, tuple(results), self._total, self.widens)


def _copy(note: str) -> Formula:
    return Formula.of(lambda score: score, note=note)
