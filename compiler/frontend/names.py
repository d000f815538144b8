"""Finds the column that a name or an index stands for."""

import difflib
import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from lark import Token

from ...runtime.stored.format_rules import INDEX, KEYWORDS, format_label, format_name, is_word
from ...runtime.stored.rules import Labels, Softmax, literal_of
from ...runtime.text import abridged, counted
from ..support.diagnostics import Diagnostic
from ..support.limits import MAX_LABELS, MAX_LABELS_IN_RANGES
from .source import Source
from .syntax_tree import Range

# Each suggestion reads every name, which would take minutes for a large file with the wrong label list.
_MAX_SUGGESTIONS = 20
_MAX_LISTED = 10


class BadLabel(Exception):
    """Raised without a location; the caller, who knows the place, turns it into a diagnostic."""


def place_of(token: Token) -> tuple[int, int]:
    return token.line or 1, token.column or 1


def error_at(source: Source, token: Token, message: str) -> Diagnostic:
    return source.at(*place_of(token), message)


def composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """Normalises accents and spaces, so that names match however an editor stored them."""
    return " ".join(composed(name).split())


def unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def read_name(written: str) -> str:
    """The name that a bare word or a quoted string spells."""
    if written.startswith('"'):
        try:
            name: str = json.loads(written, strict=False)
            name.encode()
        except ValueError:
            raise BadLabel("a quoted name takes JSON's escapes; write a backslash as \\\\") from None
        if not name.strip():
            raise BadLabel("a name cannot be empty")
        return composed(name)
    name = composed(written)
    if INDEX.fullmatch(name):
        raise BadLabel(f'`{name}` is an index; to use it as a name, write "{name}"')
    if name.casefold() in KEYWORDS:
        raise BadLabel(f'`{name}` is a keyword; to use it as a name, write "{name}"')
    if not is_word(name):
        odd = [char for char in name if char != ":" and not is_word(f"_{char}")]
        raise BadLabel(explain_character(odd[0]) if odd else f"a name like {name} needs double quotes")
    return name


def explain_character(char: str) -> str:
    if char == '"':
        return "this quote is never closed"
    if char in "\u201c\u201d\u201e\u2018\u2019'":
        return 'names are quoted with straight double quotes (")'
    shown = f"`{char}`"
    if not (char.isascii() and char.isprintable()):
        shown = f"character U+{ord(char):04X} {unicodedata.name(char, '')}".rstrip()
    return f"unexpected {shown}; a name that holds it needs double quotes"


def read_number(digits: str) -> int:
    """Capped, since int() refuses very long input and every limit lies far below."""
    return int(digits.lstrip("0")[:18] or "0")


def span(first: int, last: int) -> range:
    if first > last:
        raise BadLabel(f"this range runs backwards, from column {first} to column {last}; swap its ends")
    return range(first, last + 1)


def repeated(name: str, columns: Sequence[int]) -> str:
    *others, last = map(str, columns)
    return f"{format_name(name)} names columns {abridged(others, _MAX_LISTED)} and {last}"


def short_names(names: Sequence[str], heads: Iterable[Softmax]) -> dict[int, str]:
    """`approve` for the column `action:approve` of the head `action`."""
    return {
        column: names[column].removeprefix(f"{head.name}:")
        for head in heads
        for column in head.classes
        if head.name and column < len(names) and names[column].startswith(f"{head.name}:")
    }


class Columns:
    """The declared `names`, and the `count` of labels if it is known. A label's name overrides a class's."""

    def __init__(self, names: Sequence[str], count: int | None, heads: Sequence[Softmax] = ()) -> None:
        self.full_names, self.count = tuple(names), count
        self._labels = Labels(count or MAX_LABELS, self.full_names)
        self.has_names = any(names)
        self._in_ranges = 0
        self._heads = {folded(head.name): head for head in heads if head.name}
        self._short: dict[str, list[int]] = defaultdict(list)
        for label, name in short_names(names, heads).items():
            self._short[folded(name)].append(label)
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._alike: dict[str, list[int]] = defaultdict(list)
        for label, name in enumerate(names):
            if name:
                self._exact[name].append(label)
                self._alike[folded(name)].append(label)
        self._suggestions_left = _MAX_SUGGESTIONS

    @cached_property
    def one_a_line(self) -> str:
        """All names, short ones too, for a regular expression to search."""
        return "\n".join([*self._exact, *self._short])

    def all_named(self, name: str) -> Sequence[int]:
        key = folded(name)
        return self._exact.get(composed(name)) or self._alike.get(key) or self._short.get(key, ())

    def knows(self, name: str) -> bool:
        """Whether it names a label, or several."""
        return bool(self.all_named(name))

    def head(self, name: str) -> Softmax | None:
        """The softmax head of this name, unless a label has it too."""
        return None if self.knows(name) else self._heads.get(folded(name))

    def literal(self, written: str) -> int:
        if index := INDEX.fullmatch(written):
            return literal_of(self.checked(read_number(index[2])), negated=index[1] == "n")
        return literal_of(self.named(read_name(written)))

    def label(self, written: str) -> int:
        label, negated = divmod(self.literal(written), 2)
        if negated:
            raise BadLabel(f"expected a label, found the negation `{written}`")
        return label

    def labels(self, entry: Token) -> Sequence[int]:
        """Of a name, an index or a range."""
        if not isinstance(entry, Range):
            return [self.label(str(entry))]
        labels = span(*(self.label(str(end)) for end in entry.ends))
        self._in_ranges += len(labels)
        if self._in_ranges > MAX_LABELS_IN_RANGES:
            raise BadLabel(f"the ranges up to this one hold more than the limit of {MAX_LABELS_IN_RANGES:,} labels")
        return labels

    def literals(self, entry: Token) -> list[int]:
        return list(map(literal_of, self.labels(entry))) if isinstance(entry, Range) else [self.literal(entry.value)]

    def checked(self, index: int) -> int:
        if self.count is not None and not 0 <= index < self.count:
            raise BadLabel(f"index {index} is out of range for {counted(self.count, 'label')}, numbered from 0")
        if index >= MAX_LABELS:
            raise BadLabel(f"index {index} is past the limit of {MAX_LABELS:,} labels")
        return index

    def named(self, name: str) -> int:
        labels = self.all_named(name)
        if len(labels) == 1:
            return labels[0]
        if folded(name) in self._alike:
            raise BadLabel(f"{repeated(name, labels)}; write {' or '.join(f'y_{each}' for each in labels[:2])} instead")
        if labels:
            raise BadLabel(f"{format_name(name)} is a class of several heads; write one of {self.spelled(labels)}")
        if head := self.head(name):
            raise BadLabel(f"{format_name(name)} is a softmax head; write one of {self.spelled(head.classes)}")
        advice = self._suggest(name) if self._exact else "; declare names with a `labels` line or --labels"
        raise BadLabel(f"unknown label {format_name(name)}{advice}")

    def spelled(self, labels: Sequence[int]) -> str:
        listed = ", ".join(format_label(label, self._labels) for label in labels[:_MAX_LISTED])
        return listed + (f" and {len(labels) - _MAX_LISTED:,} more" if len(labels) > _MAX_LISTED else "")

    def _suggest(self, name: str) -> str:
        if not self._suggestions_left:
            return ""
        self._suggestions_left -= 1
        by_case = {known.casefold(): known for known in (*self._short, *self._exact)}
        close = difflib.get_close_matches(name.casefold()[:200], by_case, n=1)
        return f"; did you mean {format_name(by_case[close[0]])}?" if close else ""
