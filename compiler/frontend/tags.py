"""Tells a tag, which changes nothing, from a word that its author meant as part of the rule."""

import re
from typing import Literal

from ...runtime.stored.format_rules import INDEX, format_name
from .names import Columns

# A shorter word is one typo from too many labels.
_TYPO_LENGTHS = range(4, 100)
# Such as c7. Before a head, it is plainly no label that has lost its `or`.
_ID = re.compile(r"[A-Za-z][0-9]+")


def check_tag(
    tag: str, has_head: bool, uses_names: bool, columns: Columns
) -> tuple[str, Literal["error", "ambiguous", "warning"]] | None:
    """What is wrong with it, if anything. An "ambiguous" tag stops `compile`, but not `diff` or `verify`."""
    is_decimal = "." in tag or re.fullmatch("[+-]?[0-9]+[eE][+-]?[0-9]+", tag)
    if is_decimal and not uses_names:
        return None
    if is_decimal or (uses_names and has_head and tag.isdigit()):
        advice = f'leave it out for a rule that always holds, or write `"{tag}": ...` to name the rule'
        return f"`{tag}` looks like a weight, and rules have none; {advice}", "ambiguous"
    is_word = not any(char.isdigit() for char in tag)
    typos = _typos(tag) if is_word and len(tag) < _TYPO_LENGTHS.stop and not columns.knows(tag) else None
    ignored = f"`{tag}` would be read as a tag and ignored"
    if typos and typos.match("not"):
        return f"{ignored}; write `not` to negate, or `{tag}:` to name the rule", "error"
    for label in typos.findall(columns.one_a_line) if typos and has_head else ():
        if len(tag) in _TYPO_LENGTHS or label.casefold() == tag.casefold():
            return f"{ignored}; if it means `{format_name(label)}`, an operator is missing", "error"
    if (
        (INDEX.fullmatch(tag) and not tag.isdigit())
        or columns.knows(tag)
        or (not has_head and (is_word or tag.isdigit()))
    ):
        return f"`{tag}` cannot be a tag here; is an `or` or a `:-` missing after it?", "error"
    if typos and typos.match("never"):
        return f"{ignored}; write `never`, or `{tag}:` to name the rule", "ambiguous"
    if uses_names and not (has_head and _ID.fullmatch(tag)):
        return f"`{tag}` is read as a tag and ignored; if it names the rule, write `{tag}:`", "warning"
    if is_word or tag.isdigit():
        return f"`{tag}` is read as a tag and ignored; write tags like 0.5 or c7 to silence this", "warning"
    return None


def _typos(word: str) -> re.Pattern[str]:
    """Matches a line that is the word with a letter added, dropped or changed, or with two swapped."""
    splits = [(re.escape(word[:at]), word[at:]) for at in range(len(word) + 1)]
    forms = (
        f"{start}(?:.{re.escape(rest)}|.?{re.escape(rest[1:])}|{re.escape(rest[1::-1] + rest[2:])})"
        for start, rest in splits
    )
    return re.compile(f"^(?:{'|'.join(forms)})$", re.IGNORECASE | re.MULTILINE)
