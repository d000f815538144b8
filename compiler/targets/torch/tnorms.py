"""Lays the written statements out for the t-norm losses.

Statements are padded to the next power of two and taken a length at a time, so the work is a few wide ops
and at most twice the number of literals. A group stays one term, however many clauses it stands for, and so does
a formula, which is as true as its least true part.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ....runtime.stored.rules import Statement, written_rules
from .tables import Tables


@dataclass(frozen=True)
class TruthTables:
    """The tables that templates/torch/tnorms.py.j2 reads."""

    # The written rules that are not tautologies.
    terms: int
    # The values gathered for one row of scores.
    reads: int
    counts: list[tuple[str, str]]
    bounds: str
    clauses: list[str]
    # The clauses of each term. There are none if each term is one clause.
    parts: list[str]


def truth_tables(statements: Sequence[Statement], num_labels: int, tables: Tables) -> TruthTables:
    row_of_literal = [row for label in range(num_labels) for row in (label, num_labels + label)]

    def rows_of(literals: Iterable[int]) -> list[int]:
        return [row_of_literal[literal] for literal in literals]

    zero = 2 * num_labels
    breakable = [number for number, statement in enumerate(statements) if not statement.is_tautology]
    counts: list[list[int]] = []
    needed: list[int] = []
    bounds: list[tuple[int, int]] = []
    clauses: list[list[int]] = []
    for number in breakable:
        statement = statements[number]
        if statement.bound:
            first = len(counts)
            for literals, count in _lower_bounds(statement):
                counts.append(rows_of(literals) + ([zero] if count > len(literals) else []))
                needed.append(count)
            bounds.append((first, len(counts) - 1))
            claim = [zero + len(bounds), *rows_of(statement.escapes)]
        else:
            claim = rows_of(statement.literals + statement.escapes)
        clauses.append(list(dict.fromkeys(claim)))

    count_groups, count_row = _by_length(counts)
    clause_groups, clause_row = _by_length(clauses)
    row_of = dict(zip(breakable, clause_row, strict=True))
    written = [[row_of[part] for part in parts if part in row_of] for parts in written_rules(statements)]
    parts = list(filter(None, written))
    part_groups = _by_length(parts)[0] if len(parts) < len(clauses) else {}

    def padded(width: int, members: Iterable[list[int]]) -> str:
        rows = zip(*(each + [zero] * (width - len(each)) for each in members), strict=True)
        return tables.add(f"literals_by_{width}", map(list, rows), saved=True)

    def repeated(width: int, members: Iterable[list[int]]) -> str:
        rows = zip(*(each + each[: width - len(each)] for each in members), strict=True)
        return tables.add(f"parts_by_{width}", map(list, rows), saved=True)

    all_groups = count_groups, clause_groups, part_groups
    return TruthTables(
        terms=len(parts),
        reads=sum(width * len(group) for groups in all_groups for width, group in groups.items()),
        counts=[
            (padded(width, (counts[i] for i in group)), tables.add("needed", (needed[i] for i in group), saved=True))
            for width, group in count_groups.items()
        ],
        bounds=tables.add("bounds", ([count_row[pair[side]] for pair in bounds] for side in (0, 1)), saved=True)
        if bounds
        else "",
        clauses=[padded(width, (clauses[i] for i in group)) for width, group in clause_groups.items()],
        parts=[repeated(width, (parts[i] for i in group)) for width, group in part_groups.items()],
    )


def _lower_bounds(group: Statement) -> list[tuple[tuple[int, ...], int]]:
    """Pairs (literals, count): at least `count` of the literals must be true."""
    negations = tuple(literal ^ 1 for literal in group.literals)
    sides = [(group.literals, group.allowed.start), (negations, len(negations) - group.allowed.stop + 1)]
    return [(literals, count) for literals, count in sides if count > 0]


def _by_length(lists: Sequence[list[int]]) -> tuple[dict[int, list[int]], list[int]]:
    """The lists' numbers by padded length, and the row of each once those groups are joined."""
    groups: defaultdict[int, list[int]] = defaultdict(list)
    for number, members in enumerate(lists):
        groups[1 << ((len(members) or 1) - 1).bit_length()].append(number)
    joined = [number for group in groups.values() for number in group]
    return groups, sorted(range(len(joined)), key=joined.__getitem__)
