"""Finds candidate rules: implications, then groups among each label's children and among the roots, then exclusions.

Labels are numbered from the most frequent. Some candidates only nearly hold, and the caller sets those apart.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import and_
from typing import Any

import numpy as np
from scipy.sparse import diags_array, triu

from .observed import Observed, Rule
from .pairs import ROWS_PER_EXCEPTION, Pairs, evidence_apart, log_choose

# The evidence that a group needs, and that one label needs to be put in an exclusive group, or left out of another.
_GROUP_EVIDENCE, _MEMBER_EVIDENCE = 5.0, 3.0
_SHARE_SEEN_ONCE = 0.02


def mine(observed: Observed, pairs: Pairs, strictness: float) -> Iterator[Rule]:
    """Each rule needs `strictness` times the evidence that would just rule out chance."""
    least, paired = strictness * pairs.least_evidence, len(pairs.never_together)
    links, exclusive = pairs.implications >= least, pairs.exclusions >= least
    # Of labels that imply each other, the first stands for all.
    twins = {twin: first for first, twin in reversed(_entries(triu(links.multiply(links.T))))}
    for twin, first in twins.items():
        yield from (Rule("at least", (twin,), first), Rule("at least", (first,), twin))
    others = diags_array([float(label not in twins) for label in range(paired)])
    links, exclusive = others @ links @ others, others @ exclusive @ others
    direct = links > links @ links
    children, descendants = defaultdict[int | None, list[int]](list), defaultdict[int | None, list[int]](list)
    for child, parent in _entries(links):
        descendants[parent].append(child)
    for child, parent in _entries(direct):
        children[parent].append(child)
        yield Rule("at least", (parent,), child)
    descendants[None] = [label for label in range(len(observed.true)) if label not in twins]
    children[None] = sorted(set(descendants[None]).difference(*children.values()))

    groups: list[Rule] = []
    for above, siblings in children.items():
        family = _Family(observed, above, strictness)
        groups += family.groups(siblings, descendants[above], pairs.never_together)
    yield from groups
    # An exclusion follows if one label's parent excludes the other.
    yield from _exclusions(triu(exclusive > direct @ exclusive + exclusive @ direct.T), groups)


def nearly_holding_pairs(pairs: Pairs) -> Iterator[Rule]:
    """Those with the most evidence first."""
    found = [
        (evidence, Rule("at least", (other,), one) if kind is pairs.implications else Rule("at most", (one, other)))
        for kind in (pairs.implications, triu(pairs.exclusions))
        for one, other, evidence in zip(*(each.tolist() for each in (*kind.tocoo().coords, kind.data)), strict=True)
        if evidence <= -pairs.least_evidence
    ]
    return (rule for _, rule in sorted(found))


def _entries(matrix: Any) -> list[tuple[int, int]]:
    return sorted(zip(*(each.tolist() for each in matrix.nonzero()), strict=True))


def _exclusions(exclusive: Any, groups: Sequence[Rule]) -> Iterator[Rule]:
    """Covers the pairs that no group holds with cliques."""
    rivals, groups_of = defaultdict[int, set[int]](set), defaultdict[int, set[int]](set)
    for one, other in (entries := _entries(exclusive)):
        rivals[one].add(other)
        rivals[other].add(one)
    for number, group in enumerate(groups):
        for member in group.members if group.bound != "at least" else ():
            groups_of[member].add(number)
    for number, (one, other) in enumerate(entries, len(groups)):
        if groups_of[one].isdisjoint(groups_of[other]):
            members, common = [one, other], rivals[one] & rivals[other]
            while common:
                members.append(min(common))
                common &= rivals[members[-1]]
            for member in members:
                groups_of[member].add(number)
            yield Rule("at most", tuple(members))


class _Family:
    """Looks for groups within the rows where `parent` is true, or within all."""

    def __init__(self, observed: Observed, parent: int | None, strictness: float) -> None:
        self._observed, self._parent, self._rows = observed, parent, observed.where(parent)
        self._for_group, self._for_member = strictness * _GROUP_EVIDENCE, strictness * _MEMBER_EVIDENCE
        self._most_seen_once = _SHARE_SEEN_ONCE / strictness * observed.rows.bit_count()

    def groups(self, siblings: list[int], descendants: list[int], never_together: Any) -> Iterator[Rule]:
        left = {label for label in siblings if self._observed.false[label] & self._rows}
        for clique in _cliques(siblings, descendants, never_together):
            candidates, whole = len({*siblings, *clique}), Rule("exactly", clique, self._parent)
            # Members that were seen once show how often a new row brings one that was never seen (Good, 1953).
            is_complete = sum(self._observed.true[each].bit_count() == 1 for each in clique) <= self._most_seen_once
            if is_complete and not self._observed.breaking(whole) and self._are_exclusive(clique, candidates):
                left.difference_update(clique)
                yield whole
                continue
            some = self._observed.any_true(clique)
            sure = [each for each in clique if self._apart(each, some & ~self._observed.true[each]) >= self._for_member]
            if self._are_exclusive(sure, candidates):
                yield Rule("at most", tuple(sure))
                yield from self._at_least(clique, candidates) if is_complete else ()
                left.difference_update(() if is_complete else clique)
        while members := self._cover(sorted(left)):
            left.difference_update(members)
            yield from self._at_least(members, len(siblings))

    def _apart(self, label: int, rows: int) -> float:
        """The evidence that the label is never true in those rows."""
        true, false = self._observed.true[label] & self._rows, self._observed.false[label] & self._rows
        return float(evidence_apart((true | false).bit_count(), true.bit_count(), (rows & false).bit_count()))

    def _are_exclusive(self, members: Sequence[int], candidates: int) -> bool:
        """The evidence must also pay for the choice of these members among the candidates."""
        evidence, earlier = -log_choose(candidates, len(members)), 0
        for member in members:
            evidence += self._apart(member, earlier)
            earlier |= self._observed.true[member]
        return bool(evidence >= self._for_group)

    def _chance_of_none(self, members: Sequence[int], rows: int) -> float:
        true, false = self._observed.true, self._observed.false
        counts = (((true[each] & rows).bit_count(), (false[each] & rows).bit_count()) for each in members)
        return math.prod(falses / (trues + falses) for trues, falses in counts if trues)

    def _cover(self, labels: list[int]) -> list[int]:
        """Labels of which one is true in every row, less those that are surely not needed; failing that, all."""
        true, false = self._observed.true, self._observed.false
        *uncovered_before, uncovered = accumulate((false[label] for label in labels), and_, initial=self._rows)
        needed, uncovered_after = [], self._rows
        for label, rows in zip(reversed(labels), reversed(uncovered_before), strict=True):
            if uncovered or rows & uncovered_after:
                needed.append(label)
                uncovered_after &= false[label]
        alone = self._chance_of_none(needed, self._rows)
        return sorted({*needed, *(each for each in labels if alone * true[each].bit_count() < self._for_member)})

    def _at_least(self, members: Sequence[int], candidates: int) -> Iterator[Rule]:
        rule, known = Rule("at least", tuple(members), self._parent), self._rows
        for member in members:
            known &= self._observed.true[member] | self._observed.false[member]
        rows, broken = known.bit_count(), self._observed.breaking(rule).bit_count()
        if broken * ROWS_PER_EXCEPTION < rows:
            evidence = -rows * math.log1p(-self._chance_of_none(members, known)) - broken * math.log(rows)
            if evidence - log_choose(candidates, len(members)) >= self._for_group:
                yield rule


def _cliques(siblings: list[int], descendants: list[int], never_together: Any) -> Iterator[tuple[int, ...]]:
    """Splits the siblings into sets that are never true together, greedily. A deeper label may complete a set."""
    pool = np.array([label for label in dict.fromkeys(siblings + descendants) if label < len(never_together)], int)
    is_free = np.ones(len(pool), bool)
    for at in range(sum(label < len(never_together) for label in siblings)):
        members, fits = [], is_free.copy()
        while fits[at]:
            members.append(int(pool[at]))
            is_free[at] = False
            fits &= never_together[pool[at], pool]
            at = int(fits.argmax())
        if len(members) > 1:
            yield tuple(members)
