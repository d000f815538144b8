"""Writes a routine in a form that autograd can follow: each step's result is kept apart, in a list."""

from collections.abc import Sequence
from itertools import accumulate, chain

from ....runtime.stored.plan import OPS
from ...circuit.routines import Map, Routine, runs_of
from .maps import Speller
from .tables import Tables


class ReplayWriter:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        # A read is six numbers: its step's op and width, its span in the places, and that in the sources.
        self._reads, self._sources, self._places = list[int](), list[int](), list[int]()
        self._ops: set[str] = set()

    def lines(self, routine: Routine) -> list[str]:
        """The body of a method. `results` starts with the columns, and the last line returns the routine's."""
        self._sizes = [len(routine.columns)]
        self._home = {slot: (0, column) for slot, column in enumerate(routine.columns)}
        lines = []
        for run in runs_of(routine.steps):
            if isinstance(run, Map):
                inputs = [self._read(arg) if arg in run.read else "" for arg in run.args]
                assignments, result = Speller(self._tables, smooth=True).lines(run.formula, inputs)
                result = result if run.args else f"results[0].new_full([{len(run.out)}, results[0].size(1)], {result})"
                lines += [*assignments, f"results.append({result})"]
                self._keep(run.out)
                continue
            first = len(self._reads) // 6
            for step in run:
                self._ops.add(step.op)
                self._listed(list(chain.from_iterable(step.args)), OPS.index(step.op), len(step.args))
                self._keep(range(step.out, step.out + step.size))
            lines.append(f"self._replay_steps(results, places, {first}, {first + len(run)}, {routine.total})")
        return [*lines, f"return self._read(results, places, {self._listed(routine.results)})"]

    def finish_listing(self) -> list[str]:
        """Stores the listing, and returns its ops."""
        if self._reads:
            self._tables.lists.update(reads=self._reads, sources=self._sources)
            self._tables.add("places", self._places)
        return [op for op in OPS if op in self._ops]

    def _keep(self, slots: range) -> None:
        self._home.update((slot, (len(self._sizes), place)) for place, slot in enumerate(slots))
        self._sizes.append(len(slots))

    def _read(self, slots: Sequence[int]) -> str:
        result = self._home[slots[0]][0]
        if [self._home[slot] for slot in slots] == [(result, place) for place in range(self._sizes[result])]:
            return f"results[{result}]"
        return f"self._read(results, places, {self._listed(slots)})"

    def _listed(self, slots: Sequence[int], op: int = 0, width: int = 1) -> int:
        homes = [self._home[slot] for slot in slots]
        joined = sorted({result for result, _ in homes})
        offsets = dict(zip(joined, accumulate((self._sizes[result] for result in joined), initial=0), strict=False))
        first, start = len(self._places), len(self._sources)
        self._places += (offsets[result] + place for result, place in homes)
        self._sources += joined
        self._reads += [op, width, first, len(self._places), start, len(self._sources)]
        return len(self._reads) // 6 - 1
