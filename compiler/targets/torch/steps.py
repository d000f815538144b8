"""Chooses the torch calls for a routine's steps, which work on a table in place.

Each call costs a microsecond or two before it does any work, and so does each slice. So adjacent slots are
read in place, a slice that is used twice is named, and results go straight into the table through `out=`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from ....runtime.stored.plan import OPS, Step
from ...circuit.exclusions import columns_of
from ...circuit.routines import Map, Phase, runs_of, written
from .maps import FormulaWriter
from .tables import Tables

_PAIRWISE = {"min": "minimum", "max": "maximum", "add": "add", "sub": "sub"}
_REDUCTIONS = {"min": "amin", "max": "amax", "add": "sum"}
# Up to this many operands that can be read in place, a chain of calls beats a gather and a reduction.
_LONGEST_CHAIN = 3
# The time that TorchScript takes to optimise a method grows faster than its length.
_MOST_STEPS_WRITTEN_OUT = 800

# A call as a format string and the spans of slots that fill it.
_Call = tuple[str, list[range]]


@dataclass(frozen=True)
class Stratum:
    """Its lines and the names of the tables that they read; or, in a long program, its number in the listing."""

    lines: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    listed: int = 0


class StepWriter:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        # The listing, for a loop. A step is five numbers: op, out, size, width, and its place in the slots.
        self._ends, self._steps, self._slots = [0], list[int](), list[int]()

    def strata(self, name: str, strata: Sequence[Phase]) -> list[Stratum]:
        is_long = sum(map(len, strata)) > _MOST_STEPS_WRITTEN_OUT
        steps_only = [[step for step in phase if isinstance(step, Step)] for phase in strata]
        if is_long and list(map(len, steps_only)) == list(map(len, strata)):
            return [Stratum(listed=self._listed(steps)) for steps in steps_only]
        done = []
        for number, steps in enumerate(strata, 1):
            known = len(self._tables)
            lines = self.phase(f"{name}_{number}", steps, is_long)
            done.append(Stratum(lines, list(islice(reversed(self._tables), len(self._tables) - known))[::-1]))
        return done

    def phase(self, name: str, phase: Phase, is_long: bool = False) -> list[str]:
        lines: list[str] = []
        for run in runs_of(phase):
            if isinstance(run, Map):
                inputs = [_block(span) if (span := _span(arg)) else self._gather(name, arg) for arg in run.args]
                assignments, statement = FormulaWriter(self._tables).lines(run.formula, inputs, _block(run.out))
                lines += [*assignments, statement]
            elif is_long or len(run) > _MOST_STEPS_WRITTEN_OUT:
                lines.append(f"self._stratum(table, total, {self._listed(run)})")
            else:
                lines += self._lines(name, run)
        return lines

    def finish_listing(self) -> list[str]:
        """Stores the listing, and returns its ops."""
        if self._steps:
            self._tables.lists.update(ends=self._ends, steps=self._steps)
            self._tables.add("listed_slots", self._slots)
        return [OPS[code] for code in sorted(set(self._steps[::5]))]

    def _listed(self, steps: Sequence[Step]) -> int:
        for step in steps:
            # A running maximum has its length in place of a width.
            is_running = step.op == "running_max"
            width = step.size // columns_of(step) if is_running else len(step.args)
            self._steps += [OPS.index(step.op), step.out, step.size, width, len(self._slots)]
            self._slots += step.args[0] if is_running else chain.from_iterable(step.args)
        self._ends.append(len(self._steps) // 5)
        return len(self._ends) - 1

    def _lines(self, name: str, steps: Sequence[Step]) -> list[str]:
        calls: list[_Call] = []
        for before, step in zip([None, *steps], steps, strict=False):
            if before and before.op == "running_max" and step == Step("not", before.out, (tuple(written(before)),)):
                calls[-1] = f"torch.sub(total, {self._running(name, before)}, out={_block(written(step))})", []
            else:
                calls += self._calls(name, step)
        uses = Counter(span for _, spans in calls for span in spans)
        names = {span: _name(span) for span, count in uses.items() if count > 1}
        lines = [f"{name} = {_slice(span)}" for span, name in names.items()]
        return lines + [text.format(*(names.get(span) or _slice(span) for span in spans)) for text, spans in calls]

    def _calls(self, name: str, step: Step) -> list[_Call]:
        out = written(step)
        if step.op == "running_max":
            return [(f"{_block(out)}.copy_({self._running(name, step)})", [])]
        name = f"{name}_{step.op}"
        # The first operand must have the shape of the result; the others may broadcast.
        spans = [_span(arg[:1] if place and len(set(arg)) == 1 else arg) for place, arg in enumerate(step.args)]

        def read(position: int) -> _Call:
            span = spans[position]
            return ("{}", [span]) if span else (self._gather(name, step.args[position]), [])

        if step.op == "not":
            text, used = read(0)
            return [(f"torch.sub(total, {text}, out={{}})", [*used, out])]
        # A chain overwrites its result as it goes, so later operands must not be read from there.
        can_chain = len(spans) <= _LONGEST_CHAIN and None not in spans and out not in spans[2:]
        if len(spans) > 2 and not can_chain:
            if step.size == 1:
                slots = [slot for (slot,) in step.args]
                gathered = (
                    _block(span) if (span := _span(slots)) and step.out not in span else self._gather(name, slots)
                )
            else:
                gathered = f"torch.embedding(table, {self._tables.add(name, map(list, step.args))})"
            return [(f"torch.{_REDUCTIONS[step.op]}({gathered}, 0, out={{}})", [out])]
        calls = []
        left = read(0)
        for position in range(1, len(spans)):
            right = read(position)
            calls.append((f"torch.{_PAIRWISE[step.op]}({left[0]}, {right[0]}, out={{}})", [*left[1], *right[1], out]))
            left = "{}", [out]
        return calls

    def _running(self, name: str, step: Step) -> str:
        values = _block(span) if (span := _span(step.args[0])) else self._gather(f"{name}_members", step.args[0])
        return f"self._running_max({values}, {step.size // columns_of(step)})"

    def _gather(self, name: str, slots: Sequence[int]) -> str:
        return f"table.index_select(0, {self._tables.add(name, slots)})"


def _span(slots: Sequence[int]) -> range | None:
    span = range(slots[0], slots[0] + len(slots))
    return span if tuple(slots) == tuple(span) else None


def _block(span: range) -> str:
    return f"table[{span.start}:{span.stop}]"


def _slice(span: range) -> str:
    return f"table[{span.start}]" if len(span) == 1 else _block(span)


def _name(span: range) -> str:
    return f"slot_{span.start}" if len(span) == 1 else f"slots_{span.start}_to_{span[-1]}"
