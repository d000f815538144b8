"""Writes a routine in a form that autograd can follow: each step's result is kept apart, in a list."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, pairwise

from ....runtime.stored.plan import OPS, Step
from ...circuit.routines import Map, Routine, is_copy, written
from .maps import FormulaWriter
from .tables import Tables

# Every read copies the whole of the results that it touches, so one that would cost this many more is split up.
_LEAST_SAVED = 256


class ReplayWriter:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        # A read is six numbers: its step's op and width, its span in the places, and that in the sources.
        # With no places, it takes the sources as they are.
        self._reads, self._sources, self._places = list[int](), list[int](), list[int]()
        self._ops: set[str] = set()

    def lines(self, routine: Routine) -> list[str]:
        """The body of a method. `results` starts with the columns, and the last line returns the routine's."""
        self._sizes = [len(routine.columns)]
        self._home = {slot: (0, column) for slot, column in enumerate(routine.columns)}
        lines: list[str] = []
        waiting: list[int] = []

        def run_waiting() -> None:
            if waiting:
                lines.append(f"self._replay_steps(results, places, {waiting[0]}, {waiting[-1] + 1}, {routine.total})")
            waiting.clear()

        for step, pieces in zip(routine.steps, _pieces(routine), strict=True):
            if isinstance(step, Map) and is_copy(step):
                self._home.update(zip(step.out, [self._home[slot] for slot in step.read[0]], strict=True))
                continue
            if isinstance(step, Map):
                run_waiting()
                lines += self._map(step)
            else:
                self._ops.add(step.op)
                waiting.append(self._listed(list(chain.from_iterable(step.args)), OPS.index(step.op), len(step.args)))
            self._keep(written(step))
            if pieces:
                run_waiting()
                lines.append(f"results.extend(results[-1].split({[len(piece) for piece in pieces]}))")
                for piece in pieces:
                    self._keep(piece)
        run_waiting()
        return [*lines, f"return self._attached({self._read(routine.results)}, results[0])"]

    def finish_listing(self) -> list[str]:
        """Stores the listing, and returns its ops."""
        if self._reads:
            self._tables.lists.update(reads=self._reads, sources=self._sources)
            self._tables.add("places", self._places)
        return [op for op in OPS if op in self._ops]

    def _map(self, step: Map) -> list[str]:
        inputs = [self._read(arg) if arg in step.read else "" for arg in step.args]
        assignments, result = FormulaWriter(self._tables, smooth=True).lines(step.formula, inputs)
        result = result if step.args else f"results[0].new_full([{len(step.out)}, results[0].size(1)], {result})"
        return [*assignments, f"results.append({result})"]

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
        joined = list(dict.fromkeys(result for result, _ in homes))
        *starts, size = accumulate((self._sizes[result] for result in joined), initial=0)
        offsets = dict(zip(joined, starts, strict=True))
        places = [offsets[result] + place for result, place in homes]
        first, start = len(self._places), len(self._sources)
        self._places += places if len(places) != size or places != list(range(size)) else []
        self._sources += joined
        self._reads += [op, width, first, len(self._places), start, len(self._sources)]
        return len(self._reads) // 6 - 1


def _pieces(routine: Routine) -> Iterator[list[range]]:
    """For each step, the pieces to split its result into, if that pays: no read needs two of them."""
    steps, writer = list(routine.steps), dict[int, int]()
    # For each step, the first and last of its slots that each reader needs.
    spans: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for number, step in enumerate(steps):
        for slots in [chain(*step.args)] if isinstance(step, Step) else step.read:
            by_writer: defaultdict[int, list[int]] = defaultdict(list)
            for slot in slots:
                by_writer[writer.get(slot, -1)].append(slot)
            for source, own in by_writer.items():
                spans[source].append((min(own), max(own)))
        writer.update(dict.fromkeys(written(step), number))
    for number, step in enumerate(steps):
        out, reach, cuts = written(step), -1, []
        for first, last in sorted(spans[number]):
            cuts += [first] if 0 <= reach < first else []
            reach = max(reach, last)
        pieces = [range(start, stop) for start, stop in pairwise([out.start, *cuts, out.stop])]
        yield pieces if len(cuts) * len(out) >= _LEAST_SAVED else []
