"""Finds labels that exclude each other, so that they take one step between them and not a stratum each.

    not b :- a                      stratum 1   b                   stratum 1   b, c, d, e as a clique
    not c :- a;  not c :- b         stratum 2   c           ->      stratum 2
    ...                             ...                             ...

It looks at the compiled rules, so it does not matter whether they were written as a group or as pairs. A head joins
the clique of the heads just before it if it is excluded by them all, and waits for nothing else. What reads a clique
then runs ahead of its stratum too. No head runs later than its stratum, and none changes its result.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from ....runtime.stored.rules import Head, Rule, Strata, is_negated, label_of, stratum_numbers

# Fewer heads take less time one after another.
_SMALLEST = 5


class Timetable(NamedTuple):
    """For each stratum, the heads that run with it, singly and in cliques. Many may have none."""

    single: list[list[Head]]
    cliques: list[list[list[Head]]]


def _is_exclusion(rule: Rule) -> bool:
    return is_negated(rule.head) and len(rule.body) == 1 and not is_negated(rule.body[0])


def timetable_of(strata: Strata) -> Timetable:
    heads = [head for stratum in strata for head in stratum]
    excluded = {head.label: by for head in heads if (by := _excluded_by(head)) is not None}
    members = set[int]()
    if any(len(by) >= _SMALLEST - 1 for by in excluded.values()):
        found = (run for runs in _levels(heads, excluded, excluded.keys()) for run in runs)
        members.update(head.label for run in found if len(run) >= _SMALLEST for head in run)
    if not members:
        return Timetable([list(stratum) for stratum in strata], [[] for _ in strata])
    number_of = stratum_numbers(strata)
    timetable = Timetable([[] for _ in strata], [[] for _ in strata])
    for runs in _levels(heads, excluded, members):
        number = min(number_of[run[0].label] for run in runs) - 1
        timetable.single[number].extend(run[0] for run in runs if len(run) == 1)
        timetable.cliques[number].extend(run for run in runs if len(run) > 1)
    return timetable


def _excluded_by(head: Head) -> set[int] | None:
    """The labels that it reads only as `not head :- label`. None unless it is a plain minimum of its bounds."""
    if not all(is_negated(rule.head) and rule.body and not head.splits(rule) for rule in head.rules):
        return None
    otherwise = {label_of(literal) for rule in head.rules if not _is_exclusion(rule) for literal in rule.body}
    return head.reads - otherwise


def _levels(heads: list[Head], excluded: dict[int, set[int]], members: Collection[int]) -> list[list[list[Head]]]:
    """The heads in levels, each of which reads only earlier ones. Of `members`, some are joined into runs."""
    level: dict[int, int] = {}
    run_of: dict[int, list[Head]] = {}
    levels: defaultdict[int, list[list[Head]]] = defaultdict(list)
    for head in heads:
        reads = head.reads
        top = max((level.get(label, 0) for label in reads), default=0)
        latest = {label for label in reads if level.get(label) == top}
        run = run_of.get(min(latest, default=-1), []) if head.label in members else []
        if run and latest == {each.label for each in run} and latest <= excluded[head.label]:
            run.append(head)
        else:
            run, top = [head], top + 1
            levels[top].append(run)
        level[head.label] = top
        if head.label in members:
            run_of[head.label] = run
    return list(levels.values())
