"""Arranges a routine for templates/c/routine.c.j2: its steps in sections, and its maps in as few loops as may be.

    [41..81] = centred [0..40]                for (size_t i = 0; i < 41; i++) {
    [0..40] = off_middle [41..81]      ->         slot[41 + i] = centred(slot[i]);
                                                  slot[i] = off_middle(slot[41 + i]);
                                              }

If the first loop is short, it joins the loading of the scores.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

from ....runtime.stored.plan import Step
from ...circuit.formulas import Formula
from ...circuit.routines import Map, Phase, Routine, runs_of
from .ops import Function
from .steps import CSteps, index_type

# A loop that joins the loading is copied for each column, so a longer one would slow the C compiler down.
_MOST_OPS_ON_LOAD = 12
_COPY = Formula.of(lambda value: value, "copy")


class _Call(NamedTuple):
    map: Map
    function: Function
    # Element i's slots, in C.
    out: str
    operands: list[str]
    # A slot that serves every element is read into a variable ahead of the loop.
    shared: list[tuple[str, str]]


# A long function has a loop to itself.
_Loop = list[_Call]


class CRoutine:
    """`before` and `after` hold loops, and the numbers of sections of `steps`. The first sections are the strata."""

    def __init__(self, name: str, routine: Routine) -> None:
        self.name, self.depth, self.results = name, len(routine.strata), routine.results
        self.slot_of = slot_of(routine.columns)
        self.calls: list[_Call] = []
        # Lists of slots that are no range, and their names.
        self.lists: dict[tuple[int, ...], str] = {}
        self._sections: list[Sequence[Step]] = list(routine.strata)
        self._spare = self._slots = routine.slots
        self.before, self.after = self._parts(routine.before), self._parts(routine.after)
        self.on_load = self.before.pop(0) if self.before and self._can_join_loading(self.before[0]) else None
        self.steps = CSteps(name, self._sections, routine.slots, routine.total, 32)
        self.slots = max(self._slots, self.steps.slots)
        self.slot_type = index_type(self.slots)

    def _parts(self, phase: Phase) -> list[_Loop | int]:
        parts: list[_Loop | int] = []
        for run in runs_of(phase):
            if not isinstance(run, Map):
                parts.append(len(self._sections))
                self._sections.append(run)
                continue
            for call in map(self._call, self._staged(run)):
                if parts and isinstance(parts[-1], list) and _can_share_a_loop([*parts[-1], call]):
                    parts[-1].append(call)
                else:
                    parts.append([call])
        return parts

    def _staged(self, each: Map) -> list[Map]:
        """A map reads everything before it writes, and a loop does not."""
        if _are_apart([each]):
            return [each]
        spare = range(self._spare, self._spare + len(each.out))
        self._slots = max(self._slots, spare.stop)
        return [replace(each, out=spare), Map(_COPY, each.out, (spare,))]

    def _call(self, each: Map) -> _Call:
        number, name = len(self.calls) + 1, each.formula.name if each.formula.name.isidentifier() else "formula"
        function = Function(each.formula, f"{self.name}_{number}_{name}")
        operands, shared = [], []
        for position, parameter in function.inputs.items():
            operands.append(self._slot(each.args[position]))
            if len(each.args[position]) == 1 < len(each.out) and not function.is_long:
                shared.append((f"{parameter}_{number}", operands.pop()))
                operands.append(shared[-1][0])
        self.calls.append(_Call(each, function, self._slot(each.out), operands, shared))
        return self.calls[-1]

    def _slot(self, slots: Sequence[int]) -> str:
        if len(slots) == 1:
            return f"slot[{slots[0]}]"
        if list(slots) == list(range(slots[0], slots[0] + len(slots))):
            return f"slot[{slots[0]} + i]" if slots[0] else "slot[i]"
        return f"slot[{self.lists.setdefault(tuple(slots), f'{self.name}_list_{len(self.lists) + 1}')}[i]]"

    def _can_join_loading(self, part: _Loop | int) -> bool:
        """Whether element i can run as soon as slot i is loaded, when the work hides behind the wait for memory."""
        loaded = range(len(self.slot_of))
        return (
            isinstance(part, list)
            and not part[0].function.is_long
            and sum(len(call.function.ops) for call in part) <= _MOST_OPS_ON_LOAD
            and len(part[0].map.out) <= len(loaded)
            and _are_apart([Map(_COPY, loaded, ()), *(call.map for call in part)])
        )


def slot_of(columns: Sequence[int]) -> list[int]:
    return sorted(range(len(columns)), key=columns.__getitem__)


def _can_share_a_loop(calls: _Loop) -> bool:
    maps = [call.map for call in calls]
    is_any_long = any(call.function.is_long for call in calls)
    return not is_any_long and len({len(each.out) for each in maps}) == 1 and _are_apart(maps)


def _are_apart(maps: Sequence[Map]) -> bool:
    """Whether no element touches a slot that another writes."""
    writer = {slot: element for each in maps for element, slot in enumerate(each.out)}
    return all(writer.get(slot, element) == element for each in maps for element, slot in _touches(each))


def _touches(each: Map) -> Iterator[tuple[int, int]]:
    for slots in (each.out, *each.args):
        yield from enumerate(repeat(slots[0], len(each.out)) if len(slots) == 1 else slots)
