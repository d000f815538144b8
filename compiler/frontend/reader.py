"""Reads a rule file, in the rule language or in DIMACS."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ...runtime.errors import ShieldError
from ...runtime.stored.rules import Softmax, Statement
from ..support.diagnostics import CompileError, Diagnostic, Warn, raise_if_any
from ..support.limits import DEFAULT_MAX_RULES, Budget
from .declarations import read_declarations
from .dimacs import is_dimacs, read_dimacs
from .includes import JoinedSource
from .ir import RuleSet
from .label_files import settle_labels
from .line_breaks import NO_CODE, SPACE, declaration_tokens
from .names import BadLabel, Columns, error_at, place_of
from .other_formats import refuse_other_formats
from .parser import code_of, parse_declaration
from .source import Source
from .statements import StatementReader
from .steps import SCHEMES, tag_head, tag_rules
from .syntax_tree import Declaration, StatementError

Heads = tuple[Softmax, ...]

_DEFAULT_BUDGET = Budget.of(DEFAULT_MAX_RULES)
# `softmax` and `option` may be labels or tags, so they are keywords only before a name, on a line with no `:-`.
_DECLARATION = re.compile(
    rf'{SPACE}*+(?:(?:labels|ordering)(?!:?\w)|(softmax|option)\b{SPACE}*+(?=[\w"]|--)'
    r"(?!(?:or|and|xor|if|iff|implies)(?![\w:])))",
    re.IGNORECASE,
)
# The second form is a path without its quotes.
_INCLUDE = re.compile(
    rf"""({SPACE}*+include\s+)(?:"([^"]+)"|'?([\w./\\-]+\.[a-z]\w*)'?)\s*+\.?\s*(?:(?:#|//).*)?""", re.IGNORECASE
)
_TAGS = re.compile(rf"{SPACE}*+tags\s+(?!(?:or|and|xor|iff?|implies)\b)(\w+)[\s.]*", re.IGNORECASE)
_OPTION_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+"?)|(?:#|\s//|\x1a).*')
_OPTION = re.compile(r"([^\s=:]*)\s*[=:]?\s*(.*)")


class OptionLine(NamedTuple):
    """With the columns where its name and its value start."""

    name: str
    value: str
    column: int
    value_column: int


class RuleFile:
    """Its declarations are parsed at once. Its rules wait for the labels' names, which an `option` line may locate.

    It opens the files that it includes, unless their texts are `stored`.
    """

    def __init__(self, source: Source, stored: Mapping[str, str] | None = None) -> None:
        self.source = JoinedSource.of(source, stored)
        self.syntax_errors: list[Diagnostic] = []
        self.option_lines: list[tuple[int, OptionLine]] = []
        self._declarations: list[Declaration] = []
        self._rule_lines: list[int] = []
        self._schemes: dict[int, str] = {}
        self._is_dimacs = is_dimacs(source)
        if not self._is_dimacs:
            self._scan(source, 0, ("",))

    def declares(self, kind: str) -> bool:
        return any(each.kind == kind for each in self._declarations)

    def _scan(self, source: Source, offset: int, within: tuple[str, ...]) -> None:
        if self.source.stored is None:
            refuse_other_formats(source, "rules")
        last = 0
        for index, text in enumerate(source.lines):
            number = offset + index + 1
            if number <= last or NO_CODE.match(text):
                continue
            if found := _INCLUDE.fullmatch(text):
                self._include(found, number, within)
            elif found := _TAGS.fullmatch(code_of(text)):
                self._rule_lines.append(number)
                self._schemes[number] = found[1].upper()
            elif not (found := _DECLARATION.match(text)) or (found[1] and ":-" in code_of(text)):
                self._rule_lines.append(number)
            elif (found[1] or "").casefold() == "option":
                self.option_lines.append((number, _option_line(text, found.end())))
            else:
                try:
                    tokens = declaration_tokens(source.lines, index, offset)
                    last, _ = place_of(tokens[-1])
                    self._declarations.append(parse_declaration(tokens))
                except StatementError as error:
                    self.syntax_errors.append(error_at(self.source, error.token, str(error)))

    def _include(self, line: re.Match[str], number: int, within: tuple[str, ...]) -> None:
        path, column = line[2] or line[3], line.end(1) + 1
        if line[3]:
            self.syntax_errors.append(self.source.at(number, column, f'write `include "{path}"`'))
        # Reading on after an error would report every name that the file declares.
        try:
            part = self.source.include(path, within)
        except CompileError as error:
            note = self.source.at(number, column, "included here", "note")
            raise CompileError(*self.syntax_errors, *error.diagnostics, note) from None
        except ShieldError as error:
            raise CompileError(*self.syntax_errors, self.source.at(number, column, str(error))) from None
        if part:
            self._scan(part.source, part.offset, (*within, part.key))

    def rules(
        self, names: tuple[str, ...], num_labels: int | None, warn: Warn, budget: Budget = _DEFAULT_BUDGET
    ) -> RuleSet:
        """`names` and `num_labels` come from the options."""
        if self._is_dimacs:
            rules = read_dimacs(self.source.separate, names, num_labels, warn)
        else:
            errors = list(self.syntax_errors)
            columns, heads, ordering = read_declarations(
                self.source, self._declarations, names, num_labels, errors, warn
            )
            heads, tagging = self._tagging(columns, heads)
            reader = StatementReader(self.source, columns, budget, errors, warn)
            statements = tuple(reader.read(self._rule_lines, tagging))
            raise_if_any(errors)
            listed = [*ordering, *reader.formulas.labels]
            labels = settle_labels(self.source, columns.full_names, columns.count, statements, listed, heads)
            rules = RuleSet(
                self.source.separate, labels, statements, ordering, outputs=tuple(reader.formulas.outputs.gates)
            )
        if not (rules.statements or rules.labels.softmax or rules.outputs):
            warn(self.source.at(0, 1, "there are no rules, so the shield changes nothing", "warning"))
        return rules

    def _tagging(self, columns: Columns, heads: Heads) -> tuple[Heads, dict[int, list[Statement]]]:
        """The heads with that of the tags, and the rules of each `tags` line."""
        found = {}
        for number, scheme in self._schemes.items():
            key, _, line = self.source.locate(number)
            try:
                if scheme not in SCHEMES:
                    raise BadLabel(f"expected one of the tagging schemes {', '.join(SCHEMES)}")
                heads += tuple(filter(None, [tag_head(columns, heads, line, key)]))
                found[number] = list(tag_rules(scheme, columns, heads, line, key))
            except BadLabel as error:
                raise self.source.error(str(error), number) from None
        return heads, found


def _option_line(text: str, start: int) -> OptionLine:
    found = _OPTION.match(_OPTION_COMMENT.sub(r"\1", text).rstrip().removesuffix(".").rstrip(), start)
    assert found is not None
    return OptionLine(found[1], found[2], found.start(1) + 1, found.start(2) + 1)


def read_rules(source: Source, names: tuple[str, ...], num_labels: int | None, warn: Warn) -> RuleSet:
    """Ignores `option` lines."""
    return RuleFile(source).rules(names, num_labels, warn)
