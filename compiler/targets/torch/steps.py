"""Chooses the torch calls for a stratum's steps.

Each call costs a microsecond or two before it does any work, and so does each slice. So adjacent slots are
read in place, a slice that is used twice is named, and results go straight into the table through `out=`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

from ....runtime.stored.plan import OPS, Step
from .tables import Tables

_PAIRWISE = {"min": "minimum", "max": "maximum", "add": "add", "sub": "sub"}
# Up to this many operands that can be read in place, a chain of calls beats a gather and a reduction.
_LONGEST_CHAIN = 3
_SLOTS = "slots"

# A call as a format string and the spans of slots that fill it.
_Call = tuple[str, list[range]]


@dataclass(frozen=True)
class Listing:
    """A program as tables for a loop. A step is five numbers: op, out, size, width, and its place in `slots`."""

    ends: str
    steps: str
    slots: str


def listing(strata: Sequence[Sequence[Step]], tables: Tables) -> Listing:
    steps: list[int] = []
    slots: list[int] = []
    for step in chain.from_iterable(strata):
        steps += [OPS.index(step.op), step.out, step.size, len(step.args), len(slots)]
        slots += chain.from_iterable(step.args)
    ends = accumulate(map(len, strata), initial=0)
    return Listing(tables.host_list("ends", ends), tables.host_list("steps", steps), tables.vector("slots", slots))


def stratum_code(steps: Sequence[Step], tables: Tables) -> list[str]:
    calls = [call for step in steps for call in _calls(step, tables)]
    uses = Counter(span for _, spans in calls for span in spans)
    names = {span: _name(span) for span, count in uses.items() if count > 1}
    lines = [f"{name} = {_slice(span)}" for span, name in names.items()]
    return lines + [text.format(*(names.get(span) or _slice(span) for span in spans)) for text, spans in calls]


def _calls(step: Step, tables: Tables) -> list[_Call]:
    out = range(step.out, step.out + step.size)
    # The first operand must have the shape of the result; the others may broadcast.
    spans = [_span(arg[:1] if position and len(set(arg)) == 1 else arg) for position, arg in enumerate(step.args)]

    def read(position: int) -> _Call:
        span = spans[position]
        if span is not None:
            return "{}", [span]
        return f'table.index_select(0, self.tables["{tables.vector(_SLOTS, step.args[position])}"])', []

    if step.op == "not":
        text, used = read(0)
        return [(f"torch.sub(total, {text}, out={{}})", [*used, out])]
    # A chain overwrites its result as it goes, so later operands must not be read from there.
    can_chain = len(spans) <= _LONGEST_CHAIN and None not in spans and out not in spans[2:]
    if len(spans) > 2 and not can_chain:
        if step.size == 1:
            gathered = f'table.index_select(0, self.tables["{tables.vector(_SLOTS, chain.from_iterable(step.args))}"])'
        else:
            gathered = f'torch.embedding(table, self.tables["{tables.matrix(_SLOTS, step.args)}"])'
        return [(f"torch.a{step.op}({gathered}, 0, out={{}})", [out])]
    calls = []
    left = read(0)
    for position in range(1, len(spans)):
        right = read(position)
        calls.append((f"torch.{_PAIRWISE[step.op]}({left[0]}, {right[0]}, out={{}})", [*left[1], *right[1], out]))
        left = "{}", [out]
    return calls


def _span(slots: tuple[int, ...]) -> range | None:
    span = range(slots[0], slots[0] + len(slots))
    return span if slots == tuple(span) else None


def _slice(span: range) -> str:
    return f"table[{span.start}]" if len(span) == 1 else f"table[{span.start}:{span.stop}]"


def _name(span: range) -> str:
    return f"slot_{span.start}" if len(span) == 1 else f"slots_{span.start}_to_{span[-1]}"
