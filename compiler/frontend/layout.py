"""What line breaks and indentation say of where a statement ends. An `index` counts lines from 0."""

import re
from collections.abc import Callable, Sequence

from .syntax import code_of, indent_of

_DECLARATION = re.compile(r'\s*(?:labels|ordering|option|softmax|include|define)\s+["\w]', re.IGNORECASE)
_OPERATOR = re.compile(r"\s*+(?:(then|and|or|xor|implies|iff)(?![\w:])|[&|∧∨⊕→⇒←↔⇔]|[-=]>|<-|<=>)", re.IGNORECASE)  # noqa: RUF001


def next_line(lines: Sequence[str], index: int, skips_blanks: bool = False) -> int | None:
    """The next that holds more than a comment."""
    for following in range(index + 1, len(lines)):
        if not lines[following].strip() and not skips_blanks:
            return None
        if code_of(lines[following]).strip(" \t\u200b\ufeff\x1a").strip():
            return following
    return None


def ends_with(line: str, ending: str | tuple[str, ...]) -> bool:
    return code_of(line).rstrip().endswith(ending)


def is_indented_body(lines: Sequence[str], first: int, index: int) -> bool:
    """Whether the line after `index` is indented further than `first`, and is no `:-` rule or declaration itself."""
    following = next_line(lines, index)
    if following is None or indent_of(lines[following]) <= indent_of(lines[first]):
        return False
    return ":-" not in code_of(lines[following]) and not _DECLARATION.match(lines[following])


def is_before_operator(lines: Sequence[str], index: int, is_name: Callable[[str], bool]) -> bool:
    """Whether the line after `index` starts with an operator, and so can only go on with it."""
    following = next_line(lines, index)
    if following is None or not (found := _OPERATOR.match(lines[following])) or ends_with(lines[index], "."):
        return False
    # Before a `:-` rule, any word is a tag.
    return ":-" not in code_of(lines[following]) and not (found[1] and is_name(found[1]))
