"""Reads the rule language: looks up the names in parsed lines and tells tags from labels."""

from collections.abc import Iterable, Sequence
from typing import cast

from lark import Token

from ...runtime.stored.rules import Bound, Softmax, Statement, label_of, literal_of
from ..diagnostics import CompileError, Diagnostic, Warn, raise_if_any
from ..ir import RuleSet
from ..limits import MAX_LABELS_IN_RANGES
from ..spelling import INDEX, spell_name
from .declarations import declared_columns, head_name
from .label_files import count_labels, settle_labels
from .names import BadLabel, Columns, read_number, reporting, span
from .source import Source
from .syntax import Atom, Claim, Declaration, Entry, Line, Range, SoftmaxLine

Lines = Sequence[tuple[int, Line]]


def read_statements(
    source: Source,
    lines: Lines,
    syntax_errors: Sequence[Diagnostic],
    names: tuple[str, ...],
    num_labels: int | None,
    warn: Warn,
) -> RuleSet:
    """`names` and `num_labels` come from the options. Every bad line is reported, not just the first."""
    errors = list(syntax_errors)
    try:
        names, declared = declared_columns(source, lines, names, warn)
        if any(error.text.lstrip().casefold().startswith(("labels", "softmax")) for error in errors):
            raise CompileError  # Every use of the names on that line would be reported too.
    except CompileError as error:
        raise_if_any([*errors, *error.diagnostics])
        raise
    count = count_labels(source, names, num_labels)
    reader = _Reader(source, Columns(names, count, declared), errors, warn)
    heads = reader.heads(lines, declared)
    if len(heads) > len(declared):
        reader = _Reader(source, Columns(names, count, heads), errors, warn)
    ordering = reader.ordering(lines)
    statements = tuple(reader.statement(number, line) for number, line in lines if isinstance(line, Claim))
    raise_if_any(errors)
    return RuleSet(source, settle_labels(source, names, count, statements, ordering, heads), statements, ordering)


class _Reader:
    def __init__(self, source: Source, columns: Columns, errors: list[Diagnostic], warn: Warn) -> None:
        self._source = source
        self._columns = columns
        self._errors = errors
        self._warn = warn
        self._known: dict[str, int] = {}
        self._in_ranges = 0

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
                self._fail(number, line.name, f"{spell_name(name)} already names the head at line {named[name]}")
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
                            else f"in the head at line {owners[label]} too"
                        )
                        raise BadLabel(f"{self._columns.spelled([label])} is {where}")
                    owners[label] = line
                    classes.append(label)
        return tuple(sorted(classes))

    def ordering(self, lines: Lines) -> tuple[int, ...]:
        found = [(at, line) for at, line in lines if isinstance(line, Declaration) and line.keyword.type == "ORDERING"]
        for number, declaration in found[1:]:
            self._fail(number, declaration.keyword, f"there is already an `ordering` line, at line {found[0][0]}")
        labels: dict[int, None] = {}
        for number, declaration in found[:1]:
            for entry in declaration.entries:
                with reporting(self._source, number, entry, self._errors):
                    for label in self._labels(entry):
                        if label in labels:
                            raise BadLabel(f"{self._as_written(entry, label)} is in the order twice")
                        labels[label] = None
        return tuple(labels)

    def statement(self, line: int, claim: Claim) -> Statement:
        tag = "" if claim.tag is None else self._tag(line, claim.tag, claim.has_head)
        literals = self._literals(line, claim.atoms, is_group=claim.bound is not None)
        condition = self._literals(line, claim.condition)
        if claim.bound is None or claim.number is None:
            return Statement(line, claim.column, literals, condition, tag=tag)
        if not (claim.number.isascii() and claim.number.isdigit()):
            self._fail(line, claim.number, f"expected a whole number in digits, found `{claim.number}`")
            return Statement(line, claim.column, ())
        bound = cast(Bound, " ".join(claim.bound.casefold().split()))
        return Statement(line, claim.column, literals, condition, bound, read_number(claim.number), tag)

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
        if not isinstance(entry, Range) and entry.value in self._known:
            return (self._known[entry.value] ^ is_negated,)
        with reporting(self._source, line, entry, self._errors):
            if not isinstance(entry, Range):
                self._known[entry.value] = self._columns.literal(entry.value)
                return (self._known[entry.value] ^ is_negated,)
            if is_negated:
                raise BadLabel("`not` before a range could mean none of it or not all of it; list the literals")
            return map(literal_of, self._labels(entry))
        return ()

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

    def _tag(self, line: int, tag: Token, has_head: bool) -> str:
        if tag.type == "DECIMAL":
            return str(tag)
        is_label = (INDEX.fullmatch(tag) and not tag.isdigit()) or self._columns.knows(tag)
        # A whole number may be a label and a plain word a misspelt `not`, so neither passes in silence.
        is_doubtful = tag.isdigit() or not any(char.isdigit() for char in tag)
        if is_label or (is_doubtful and not has_head):
            self._fail(line, tag, f"`{tag}` cannot be a tag here; is an `or` or a `:-` missing after it?")
        elif is_doubtful:
            message = f"`{tag}` is read as a tag and ignored; write tags like 0.5 or c7 to silence this"
            self._warn(self._source.at(line, tag.column or 1, message, "warning"))
        return str(tag)

    def _fail(self, line: int, token: Entry, message: str) -> None:
        self._errors.append(self._source.at(line, token.column or 1, message))
