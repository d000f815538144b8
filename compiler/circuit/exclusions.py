"""Writes a plan's `exclude` steps in a closed form, which takes six steps however large a clique is.

One after another, each member of a clique would be `min(s, 1 - before(result))`, where `before` is the largest earlier
entry. Up to the first true member the results are the scores. That member is held by them alone, and is the largest
result from then on. So with

    q = min(s, 1 - before(s))       the result is       min(s, 1 - before(q))

to the bit, as long as no value and no negation is on the threshold.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

from msgspec import structs

from ...runtime.stored.plan import Program, Step

_AnyStep = TypeVar("_AnyStep")


def has_cliques(program: Program) -> bool:
    return any(step.op == "exclude" for steps in program.strata for step in steps)


def cliques_in(step: Step) -> list[range]:
    """The places of each clique's members in an `exclude` step."""
    starts = [place for place, previous in enumerate(step.args[1]) if not place or previous == step.out + place]
    return [range(start, stop) for start, stop in pairwise([*starts, step.size])]


def in_closed_form(program: Program) -> Program:
    if not has_cliques(program):
        return program
    strata = tuple(
        tuple(each for step in steps for each in (_closed(step, program.slots) if step.op == "exclude" else [step]))
        for steps in program.strata
    )
    slots = max(step.out + step.size for steps in strata for step in steps)
    return structs.replace(program, strata=strata, slots=max(slots, program.slots))


def _closed(step: Step, spare: int) -> Iterator[Step]:
    scores, all_cliques = step.args[0], cliques_in(step)
    by_size: defaultdict[int, list[range]] = defaultdict(list)
    for clique in all_cliques:
        by_size[len(clique).bit_length()].append(clique)
    # Cliques of like size run side by side: a row for each member but the last, and a column for each clique.
    blocks = [
        [[clique[min(row, len(clique) - 1)] for clique in cliques] for row in range(max(map(len, cliques)) - 1)]
        for cliques in by_size.values()
    ]
    places = [place for rows in blocks for row in rows for place in row]
    first, second = range(spare, spare + len(places)), range(spare + len(places), spare + 2 * len(places))
    cell_of = {place: cell for cell, place in reversed(list(enumerate(places)))}
    starts = {clique.start for clique in all_cliques}

    def held(wanted: Sequence[int], values: Sequence[int], room: range, out: int) -> Iterator[Step]:
        """The scores at the `wanted` places, each held below the negation of the largest value before it."""
        start = 0
        for rows in filter(None, blocks):
            cells, columns = range(start, start + len(rows) * len(rows[0])), len(rows[0])
            own = tuple(values[cell] for cell in cells)
            yield Step("running_max", room[start], (own, (*own[:columns], *room[start : cells.stop - columns])))
            yield Step("not", room[start], (tuple(room[start : cells.stop]),))
            start = cells.stop
        bounds = tuple(scores[place] if place in starts else room[cell_of[place - 1]] for place in wanted)
        if wanted:
            yield Step("min", out, (tuple(scores[place] for place in wanted), bounds))

    yield from held(places, [scores[place] for place in places], first, second.start)
    yield from held(range(step.size), second, second, step.out)


def by_doubling(step: _AnyStep) -> Iterator[_AnyStep | Step]:
    """A running maximum as plain ones, each of which looks twice as far back as the last. Any other step stays."""
    if not isinstance(step, Step) or step.op != "running_max":
        yield step
        return
    values, gap = step.args[0], columns_of(step)
    while True:
        yield Step("max", step.out, (values, values[:gap] + values[:-gap]))
        values, gap = tuple(range(step.out, step.out + step.size)), 2 * gap
        if gap >= step.size:
            return


def columns_of(step: Step) -> int:
    """How many maxima run side by side in a `running_max` step."""
    return next((place for place, earlier in enumerate(step.args[1]) if place and earlier == step.out), step.size)
