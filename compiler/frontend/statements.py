"""Reads the rule language: looks up the names in parsed lines and tells tags from labels."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from lark import Token

from ...runtime.stored.rules import Bound, Statement
from ..diagnostics import CompileError, Diagnostic, Warn, raise_if_any
from ..ir import RuleSet
from ..spelling import INDEX, spell_name
from .label_files import check_names, count_labels, settle_labels
from .names import BadLabel, Columns, read_name, read_number
from .source import Source
from .syntax import Atom, Claim, Declaration, parse_lines

Declared = Sequence[tuple[int, Declaration]]


def read_statements(source: Source, names: tuple[str, ...], num_labels: int | None, warn: Warn) -> RuleSet:
    """`names` and `num_labels` come from the options. Every bad line is reported, not just the first."""
    errors: list[Diagnostic] = []
    lines = list(parse_lines(source, errors))
    declarations = [(number, line) for number, line in lines if isinstance(line, Declaration)]
    try:
        names = _declared_names(source, [each for each in declarations if each[1].keyword.type == "LABELS"], names)
        if any(error.text.lstrip().casefold().startswith("labels") for error in errors):
            raise CompileError  # Every use of the names on that line would be reported too.
    except CompileError as error:
        raise_if_any([*errors, *error.diagnostics])
        raise
    count = count_labels(source, names, num_labels)
    reader = _Reader(source, Columns(names, count), errors, warn)
    ordering = reader.ordering([each for each in declarations if each[1].keyword.type == "ORDERING"])
    statements = tuple(reader.statement(number, line) for number, line in lines if isinstance(line, Claim))
    raise_if_any(errors)
    return RuleSet(source, settle_labels(source, names, count, statements, ordering), statements, ordering)


def _declared_names(source: Source, lines: Declared, given: tuple[str, ...]) -> tuple[str, ...]:
    errors: list[Diagnostic] = []
    placed = []
    for number, declaration in lines:
        for token in declaration.tokens:
            with _reporting(source, number, token, errors):
                placed.append((read_name(str(token)), number, token.column or 1))
    raise_if_any(errors)
    names = check_names(source, placed)
    if given and names and given != names:
        differs = next((i for i, (a, b) in enumerate(zip(names, given, strict=False)) if a != b), None)
        detail = (
            f"this file declares {len(names)} and --labels {len(given)}"
            if differs is None
            else f"column {differs} is {spell_name(names[differs])} here and {spell_name(given[differs])} there"
        )
        raise source.error(f"the `labels` lines and --labels disagree: {detail}", *placed[differs or 0][1:])
    return names or given


@contextmanager
def _reporting(source: Source, line: int, token: Token, errors: list[Diagnostic]) -> Iterator[None]:
    try:
        yield
    except BadLabel as error:
        errors.append(source.at(line, token.column or 1, str(error)))


class _Reader:
    def __init__(self, source: Source, columns: Columns, errors: list[Diagnostic], warn: Warn) -> None:
        self._source = source
        self._columns = columns
        self._errors = errors
        self._warn = warn
        self._known: dict[str, int] = {}

    def ordering(self, lines: Declared) -> tuple[int, ...]:
        for number, declaration in lines[1:]:
            self._fail(number, declaration.keyword, f"there is already an `ordering` line, at line {lines[0][0]}")
        labels: dict[int, None] = {}
        for number, declaration in lines[:1]:
            for token in declaration.tokens:
                with _reporting(self._source, number, token, self._errors):
                    label = self._columns.label(str(token))
                    if label in labels:
                        raise BadLabel(f"{token} is in the order twice")
                    labels[label] = None
        return tuple(labels)

    def statement(self, line: int, claim: Claim) -> Statement:
        tag = "" if claim.tag is None else self._tag(line, claim.tag, claim.has_head)
        members = self._literals(line, claim.atoms)
        condition = tuple(dict.fromkeys(self._literals(line, claim.condition).values()))
        literals = tuple(dict.fromkeys(members.values()))
        if claim.bound is None or claim.number is None:
            return Statement(line, claim.column, literals, condition, tag=tag)
        seen: set[int] = set()
        for position, literal in members.items():
            if literal in seen:
                token = claim.atoms[position].token
                self._fail(line, token, f"{token} is in the group twice, so it is unclear how often it counts")
            seen.add(literal)
        if not (claim.number.isascii() and claim.number.isdigit()):
            self._fail(line, claim.number, f"expected a whole number in digits, found `{claim.number}`")
            return Statement(line, claim.column, ())
        bound = cast(Bound, " ".join(claim.bound.casefold().split()))
        return Statement(line, claim.column, literals, condition, bound, read_number(claim.number), tag)

    def _literals(self, line: int, atoms: Iterable[Atom]) -> dict[int, int]:
        """The literal at each position, leaving out those that were reported."""
        literals = {}
        for position, (negation, token) in enumerate(atoms):
            written = token.value
            if written not in self._known:
                with _reporting(self._source, line, token, self._errors):
                    self._known[written] = self._columns.literal(written)
            if written in self._known:
                literals[position] = self._known[written] ^ (negation is not None)
        return literals

    def _tag(self, line: int, tag: Token, has_head: bool) -> str:
        if tag.type == "DECIMAL":
            return str(tag)
        is_label = (INDEX.fullmatch(tag) and not tag.isdigit()) or self._columns.find(tag) is not None
        # A whole number may be a label and a plain word a misspelt `not`, so neither passes in silence.
        is_doubtful = tag.isdigit() or not any(char.isdigit() for char in tag)
        if is_label or (is_doubtful and not has_head):
            self._fail(line, tag, f"`{tag}` cannot be a tag here; is an `or` or a `:-` missing after it?")
        elif is_doubtful:
            message = f"`{tag}` is read as a tag and ignored; write tags like 0.5 or c7 to silence this"
            self._warn(self._source.at(line, tag.column or 1, message, "warning"))
        return str(tag)

    def _fail(self, line: int, token: Token, message: str) -> None:
        self._errors.append(self._source.at(line, token.column or 1, message))
