"""Stores the rules of a large group in space that is linear in its size.

`at most 1 of a, b, c, d` gives each member a rule for every earlier one, such as `not d :- a`. A run of those is stored
as the span of the group's members that it comes from, and expanded again when it is read.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec import Struct

from .rules import Head, Natural, Rule, Statement, Strata, label_of

_SHORTEST = 8


class Run(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """Rules of `head`, from index `place` on: one for each earlier label in `start:stop` of the group `origin`."""

    head: Natural
    place: Natural
    origin: Natural
    start: Natural
    stop: Natural


class GroupRules:
    def __init__(self, statements: Sequence[Statement], order: Sequence[int]) -> None:
        self._groups = {
            origin: (each, {literal: place for place, literal in enumerate(each.literals)})
            for origin, each in enumerate(statements)
            if each.bound and len(each.literals) > _SHORTEST
        }
        self._position = {label: position for position, label in enumerate(order)} if self._groups else {}

    def packed(self, strata: Strata) -> tuple[Strata, tuple[Run, ...]]:
        """Returns the strata without the rules that runs stand for, and those runs."""
        if not self._groups:
            return strata, ()
        runs: list[Run] = []

        def rest_of(head: Head) -> Head:
            rules = list(head.rules)
            found = [(run, size) for run, size in self._runs(head) if size >= _SHORTEST]
            for run, size in reversed(found):
                del rules[run.place : run.place + size]
            runs.extend(run for run, _ in found)
            return Head(head.label, tuple(rules), head.pivot)

        return tuple(tuple(map(rest_of, stratum)) for stratum in strata), tuple(runs)

    def unpacked(self, strata: Strata, runs: Sequence[Run]) -> Strata:
        """Expands the runs into the strata. Raises `KeyError` for a run that fits no group."""
        runs_of: defaultdict[int, list[Run]] = defaultdict(list)
        for run in runs:
            runs_of[label_of(run.head)].append(run)

        def whole(head: Head) -> Head:
            rules = list(head.rules)
            for run in runs_of[head.label]:
                origins = (run.origin,)
                rules[run.place : run.place] = [Rule(run.head, body, origins) for _, body in self._bodies(run)]
            return Head(head.label, tuple(rules), head.pivot)

        return tuple(tuple(map(whole, stratum)) for stratum in strata) if runs else strata

    def _runs(self, head: Head) -> Iterator[tuple[Run, int]]:
        """Yields each run with its number of rules. A member whose rule was dropped as redundant ends a run."""
        place = 0
        for (literal, origins), alike in groupby(head.rules, lambda rule: (rule.head, rule.origins)):
            bodies = [rule.body for rule in alike]
            if len(bodies) >= _SHORTEST and len(origins) == 1 and origins[0] in self._groups:
                everyone = Run(literal, 0, origins[0], 0, len(self._groups[origins[0]][0].literals))
                members = list(self._bodies(everyone))
                rank = {body: number for number, (_, body) in enumerate(members)}
                shifts = [rank[body] - number if body in rank else None for number, body in enumerate(bodies)]
                first = 0
                for shift, same in groupby(shifts):
                    size = len(list(same))
                    if shift is not None:
                        start, last = members[first + shift][0], members[first + shift + size - 1][0]
                        yield Run(literal, place + first, origins[0], start, last + 1), size
                    first += size
            place += len(bodies)

    def _bodies(self, run: Run) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yields, for each rule of the run, its member's index in the group and its body."""
        (group, places), position = self._groups[run.origin], self._position
        # In `at least n - 1 of` n, it is the negations that exclude each other.
        is_negated, own = run.head in places, position[label_of(run.head)]
        for place, member in enumerate(group.literals[run.start : run.stop], run.start):
            if position[label_of(member)] < own:
                body = (member ^ is_negated, *group.condition)
                yield place, tuple(sorted(body)) if group.condition else body
