"""Reads the rule language: looks up the names in parsed lines, and leaves to formulas.py what is not plain."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import cast

from lark import Token
from msgspec import structs

from ...runtime.stored.format_rules import INDEX, format_name
from ...runtime.stored.rules import Bound, Softmax, Statement, label_of, literal_of
from ..support.diagnostics import CompileError, Diagnostic, Warn, raise_if_any
from ..support.limits import MAX_LABELS_IN_RANGES, Budget
from .declarations import declared_columns, head_name, without_repeats
from .formula_syntax import StatementParser
from .formulas import ASSUMED, FormulaReader, suggesting
from .includes import Joined
from .ir import RuleSet
from .label_files import count_labels, settle_labels
from .layout import ends_with, is_before_operator, is_indented_body
from .names import BadLabel, Columns, place_of, read_number, reporting, span
from .syntax import Atom, Claim, Declaration, Entry, Line, Range, SoftmaxLine, Unparsed, code_of, indent_of
from .tags import Tags
from .trees import Problem

Lines = Sequence[tuple[int, Line]]


def read_statements(
    source: Joined,
    lines: Lines,
    syntax_errors: Sequence[Diagnostic],
    names: tuple[str, ...],
    num_labels: int | None,
    warn: Warn,
    budget: Budget | None,
) -> RuleSet:
    """`names` and `num_labels` come from the options. With no `budget` for them, there are no formulas.

    Every bad line is reported, not just the first.
    """
    errors, lines = list(syntax_errors), without_repeats(lines)
    try:
        names, declared = declared_columns(source, lines, names, warn)
        if any(error.text.lstrip().casefold().startswith(("labels", "softmax")) for error in errors):
            raise CompileError  # Every use of the names on that line would be reported too.
    except CompileError as error:
        raise_if_any([*errors, *error.diagnostics])
        raise
    count = count_labels(source, names, num_labels)
    reader = _Reader(source, Columns(names, count, declared), errors, warn, budget)
    heads = reader.heads(lines, declared)
    if len(heads) > len(declared):
        reader = _Reader(source, Columns(names, count, heads), errors, warn, budget)
    ordering = reader.ordering(lines)
    statements = tuple(reader.statements(lines))
    raise_if_any(errors)
    places = (source.locate(head.line) for head in heads)
    heads = tuple(
        structs.replace(head, file=key, line=line) for head, (key, _, line) in zip(heads, places, strict=True)
    )
    listed = [*ordering, *map(label_of, reader.formulas.literals if reader.formulas else ())]
    return RuleSet(
        source.separate, settle_labels(source, names, count, statements, listed, heads), statements, ordering
    )


class _Reader:
    def __init__(
        self, source: Joined, columns: Columns, errors: list[Diagnostic], warn: Warn, budget: Budget | None
    ) -> None:
        self._source = source
        self._columns = columns
        self._errors = errors
        self._warn = warn
        self._known: dict[str, int] = {}
        self._in_ranges = 0
        self._tags = Tags(columns, is_lenient=budget is None)
        self.formulas = budget and FormulaReader(source, columns, budget, self._literals_of, warn)

    def heads(self, lines: Lines, declared: Sequence[Softmax]) -> tuple[Softmax, ...]:
        """All heads, in the order of their lines."""
        by_line = {head.line: head for head in declared}
        owners = {column: head.line for head in declared for column in head.classes}
        named: dict[str, int] = {}
        for number, line in lines:
            if not isinstance(line, SoftmaxLine):
                continue
            if not line.declares:
                name = head_name(self._source, number, line, self._errors)
                by_line[number] = Softmax(name, number, self._classes(number, line.entries, owners))
            name = by_line[number].name
            if line.name is not None and name and named.setdefault(name, number) != number:
                self._fail(
                    number, line.name, f"{format_name(name)} already names the head at {self._source.cite(named[name])}"
                )
        return tuple(by_line[number] for number in sorted(by_line))

    def _classes(self, line: int, entries: Iterable[Entry], owners: dict[int, int]) -> tuple[int, ...]:
        """`owners` holds the line of each column's head."""
        classes = []
        for entry in entries:
            with reporting(self._source, line, entry, self._errors):
                for label in self._labels(entry):
                    if label in owners:
                        where = (
                            "in this head twice"
                            if owners[label] == line
                            else f"in the head at {self._source.cite(owners[label])} too"
                        )
                        raise BadLabel(f"{self._columns.spelled([label])} is {where}")
                    owners[label] = line
                    classes.append(label)
        return tuple(sorted(classes))

    def ordering(self, lines: Lines) -> tuple[int, ...]:
        found = [(at, line) for at, line in lines if isinstance(line, Declaration) and line.keyword.type == "ORDERING"]
        for number, declaration in found[1:]:
            self._fail(
                number, declaration.keyword, f"there is already an `ordering` line, at {self._source.cite(found[0][0])}"
            )
        labels: dict[int, None] = {}
        for number, declaration in found[:1]:
            for entry in declaration.entries:
                with reporting(self._source, number, entry, self._errors):
                    for label in self._labels(entry):
                        if label in labels:
                            raise BadLabel(f"{self._as_written(entry, label)} is in the order twice")
                        labels[label] = None
        return tuple(labels)

    def statements(self, lines: Lines) -> Iterator[Statement]:
        for number, each in lines:
            if isinstance(each, Unparsed) and self.formulas:
                self.formulas.expect(number, each.text)
        taken = range(0)
        for (number, line), (below, following) in pairwise([*lines, (0, None)]):
            if number in taken or not isinstance(line, (Claim, Unparsed)):
                continue
            if self.formulas and (
                isinstance(line, Unparsed) or self._is_formula(number, line, following, self.formulas)
            ):
                statements, taken = self._formula(number, self.formulas)
                yield from statements
            elif isinstance(line, Claim):
                yield self._plain(number, line)
            if isinstance(following, Claim) and below == number + 1 and below not in taken and self.formulas:
                self._check_break(below, following)

    def _is_formula(self, number: int, claim: Claim, following: Line | None, formulas: FormulaReader) -> bool:
        """Whether a line that reads as a plain statement means something else, or goes on."""
        for _, entry in claim.atoms + claim.condition:
            if not isinstance(entry, Range) and entry.value not in self._known and formulas.is_special(entry.value):
                return True
        if claim.number is not None and not claim.number.isdigit():
            return True
        # Before a `:-` rule, any word that changes nothing is a tag.
        if claim.tag and claim.tag.type == "WORD":
            tag = claim.tag.value
            is_idle = claim.has_head and tag.isidentifier() and tag.casefold() != "never"
            if not is_idle and formulas.is_special(tag):
                return True
        is_bodiless = claim.has_head and not claim.condition
        # `and b` reads as a fact with a tag.
        first_word = following.tag if isinstance(following, Claim) and not following.has_head else None
        may_go_on = isinstance(following, Unparsed) or (first_word is not None and formulas.is_special(first_word))
        if not (is_bodiless or may_go_on):
            return False
        lines, index = self._place(number)
        if is_bodiless:
            return ends_with(lines[index], ":-") and is_indented_body(lines, index, index)
        return is_before_operator(lines, index, self._columns.knows)

    def _formula(self, number: int, formulas: FormulaReader) -> tuple[list[Statement], range]:
        """Its statements, and the lines that it took."""
        parser, statements = formulas.parser(number), list[Statement]()
        try:
            statements, tag = formulas.read(number, parser)
        except Problem as problem:
            self._fail(number, problem.token, str(problem))
        else:
            if tag:
                self._check_tag(number, tag, has_head=True, uses_names=self._columns.has_names)
            self._check_block(number, parser)
        return statements, range(number, number + parser.taken)

    def _check_block(self, number: int, parser: StatementParser) -> None:
        """Refuses an indented block that only in part belongs to the line that opens it."""
        lines, first = self._place(number)
        last = first + parser.taken - 1
        # A name on a line of its own may head a block of rules.
        if last > first and not ends_with(lines[first], ":") and is_indented_body(lines, first, last):
            message = "the next line is indented as a part of this statement; end this one with a comma or an operator"
            self._errors.append(self._source.at(number + parser.taken - 1, parser.column, f"{message}, or unindent it"))

    def _check_break(self, number: int, claim: Claim) -> None:
        """Refuses a fact or a `:-` denial that is laid out as the rest of the statement on the line above."""
        is_fact = len(claim.atoms) == 1 and not (claim.has_head or claim.bound or claim.tag)
        if claim.atoms and not is_fact:
            return
        lines, index = self._place(number)
        above = lines[index - 1] if index else lines[index]
        is_indented = indent_of(lines[index]) > indent_of(above) and not ends_with(above, (".", ":"))
        # No rule has its own head as its body.
        is_body = is_fact and ends_with(above, ":-") and not self._ends_in_label_of(above, claim.atoms[0])
        if is_indented or is_body:
            advice = "join the two, or end that one with a full stop"
            message = f"this could be a statement of its own, or a part of the line above; {advice}"
            self._warn(self._source.at(number, claim.column, message))

    @staticmethod
    def _ends_in_label_of(line: str, atom: Atom) -> bool:
        head, label = code_of(line).rstrip().removesuffix(":-").split()[-1:], str(atom.token)
        return [INDEX.sub(r"\2", word) for word in head] == [INDEX.sub(r"\2", label)]

    def _place(self, number: int) -> tuple[Sequence[str], int]:
        """The lines of the file that holds this line, and its index there."""
        _, file, line = self._source.locate(number)
        return file.lines, line - 1

    def _plain(self, number: int, claim: Claim) -> Statement:
        errors, tag = len(self._errors), claim.tag.value if claim.tag else ""
        if tag.casefold() in (ASSUMED, "always") and self.formulas and not self._columns.knows(tag):
            tag = tag.casefold()
        elif claim.tag:
            uses_names = self._columns.has_names and not all(
                INDEX.fullmatch(str(entry)) for _, entry in claim.atoms + claim.condition
            )
            self._check_tag(number, claim.tag, claim.has_head, uses_names)
        literals = self._literals(number, claim.atoms, is_group=claim.bound is not None)
        condition = self._literals(number, claim.condition)
        bound, count = None, 1
        if claim.bound is not None and claim.number is not None:
            if claim.number.isascii() and claim.number.isdigit():
                bound, count = cast(Bound, " ".join(claim.bound.casefold().split())), read_number(claim.number)
            else:
                self._fail(number, claim.number, f"expected a whole number in digits, found `{claim.number}`")
        if len(self._errors) > errors and self.formulas and (reworded := self.formulas.reworded(number)):
            first = self._errors[errors]
            self._errors[errors:] = [replace(first, message=suggesting(first.message, reworded))]
        key, _, line = self._source.locate(number) if len(self._source.parts) > 1 else ("", None, number)
        return Statement(line, claim.column, literals, condition, bound, count, tag, file=key)

    def _check_tag(self, number: int, tag: Token, has_head: bool, uses_names: bool) -> None:
        if objection := self._tags.objection(tag, has_head, uses_names):
            message, kind = objection
            found = self._source.at(number, tag.column or 1, message, "warning" if kind == "warning" else "error")
            self._errors.append(found) if kind == "error" else self._warn(found)

    def _literals(self, line: int, atoms: Iterable[Atom], is_group: bool = False) -> tuple[int, ...]:
        """The distinct literals, leaving out those that were reported."""
        literals: dict[int, None] = {}
        for negation, entry in atoms:
            for literal in self._meaning(line, entry, negation is not None):
                if is_group and literal in literals:
                    written = self._as_written(entry, label_of(literal))
                    self._fail(line, entry, f"{written} is in the group twice, so it is unclear how often it counts")
                    break
                literals[literal] = None
        return tuple(literals)

    def _meaning(self, line: int, entry: Entry, is_negated: bool) -> Iterable[int]:
        try:
            if not isinstance(entry, Range):
                if (literal := self._known.get(entry.value)) is None:
                    literal = self._known[entry.value] = self._columns.literal(entry.value)
                return (literal ^ is_negated,)
            if is_negated:
                raise BadLabel("`not` before a range could mean none of it or not all of it; list the literals")
            return map(literal_of, self._labels(entry))
        except BadLabel as error:
            self._fail(line, entry, str(error))
            return ()

    def _literals_of(self, entry: Entry) -> Iterable[int]:
        return map(literal_of, self._labels(entry)) if isinstance(entry, Range) else [self._columns.literal(str(entry))]

    def _labels(self, entry: Entry) -> Sequence[int]:
        if not isinstance(entry, Range):
            return [self._columns.label(str(entry))]
        labels = span(*(self._columns.label(str(end)) for end in entry))
        self._in_ranges += len(labels)
        if self._in_ranges > MAX_LABELS_IN_RANGES:
            raise BadLabel(f"the ranges up to this one hold more than the limit of {MAX_LABELS_IN_RANGES:,} labels")
        return labels

    def _as_written(self, entry: Entry, label: int) -> str:
        return self._columns.spelled([label]) if isinstance(entry, Range) else entry

    def _fail(self, line: int, token: Entry, message: str) -> None:
        self._errors.append(self._source.at(*place_of(line, token), message))
