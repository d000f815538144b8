"""Tells a tag, which changes nothing, from a word that its author meant as part of the rule."""

import re
from collections import defaultdict
from functools import cached_property
from itertools import takewhile
from operator import eq
from typing import Literal

from lark import Token

from ...runtime.stored.format_rules import INDEX, format_name
from .names import Columns

# A shorter word is one slip from too many others.
_SHORTEST_MISSPELT = 4
# Such as c7. Before a head, it is plainly no label that has lost its `or`.
_PLAIN_ID = re.compile(r"[A-Za-z][0-9]+")

# What is "ambiguous" is an error too, except in the text of a stored shield.
Objection = tuple[str, Literal["error", "ambiguous", "warning"]]


class Tags:
    def __init__(self, columns: Columns, is_lenient: bool) -> None:
        self._columns, self._is_lenient = columns, is_lenient

    def objection(self, tag: Token, has_head: bool, uses_names: bool) -> Objection | None:
        if tag.type == "DECIMAL" and not uses_names:
            return None
        if tag.type == "DECIMAL" or (uses_names and has_head and tag.isdigit()):
            advice = f'leave it out for a rule that always holds, or write `"{tag}": ...` to name the rule'
            return f"`{tag}` looks like a weight, and rules have none; {advice}", "ambiguous"
        is_word = not any(char.isdigit() for char in tag)
        # A whole number may be a label and a plain word a misspelt `not`, so neither passes in silence.
        is_doubtful = tag.isdigit() or is_word
        if is_word and not self._is_lenient and not self._columns.knows(tag):
            ignored = f"`{tag}` would be read as a tag and ignored"
            if tag.casefold() == "no" or _is_one_slip(tag.casefold(), "not"):
                return f"{ignored}; write `not` to negate, or `{tag}:` to name the rule", "error"
            if has_head and (label := self._close_label(tag.casefold())):
                return f"{ignored}; if it means `{format_name(label)}`, an operator is missing", "error"
        if (INDEX.fullmatch(tag) and not tag.isdigit()) or self._columns.knows(tag) or (is_doubtful and not has_head):
            return f"`{tag}` cannot be a tag here; is an `or` or a `:-` missing after it?", "error"
        if _is_one_slip(tag.casefold(), "never") and is_word and not self._is_lenient:
            return (
                f"`{tag}` would be read as a tag and ignored; write `never`, or `{tag}:` to name the rule",
                "ambiguous",
            )
        if uses_names and not (has_head and _PLAIN_ID.fullmatch(tag)):
            return f"`{tag}` is read as a tag and ignored; if it names the rule, write `{tag}:`", "warning"
        if is_doubtful:
            return f"`{tag}` is read as a tag and ignored; write tags like 0.5 or c7 to silence this", "warning"
        return None

    def _close_label(self, word: str) -> str | None:
        candidates = (name for shorter in _less_a_letter(word) for name in self._by_letters.get(shorter, ()))
        is_long = len(word) >= _SHORTEST_MISSPELT
        return next(
            (
                name
                for name in candidates
                if name.casefold() == word or (is_long and _is_one_slip(word, name.casefold()))
            ),
            None,
        )

    @cached_property
    def _by_letters(self) -> dict[str, list[str]]:
        """Words that are one slip apart are alike once either or both lose a letter."""
        found = defaultdict(list)
        for name in self._columns.names:
            for shorter in _less_a_letter(name.casefold()):
                found[shorter].append(name)
        return found


def _less_a_letter(word: str) -> list[str]:
    return [word[:at] + word[at + 1 :] for at in range(len(word) + 1)] if len(word) < 100 else [word]


def _is_one_slip(word: str, other: str) -> bool:
    """Whether a letter is added, dropped or changed, or two are swapped."""
    at = sum(1 for _ in takewhile(bool, map(eq, word, other)))
    rest, other_rest = word[at:], other[at:]
    letter = other_rest[:1]
    dropped, added, changed, swapped = rest[1:], letter + rest, letter + rest[1:], rest[1::-1] + rest[2:]
    return other_rest in (dropped, added, changed, swapped)
