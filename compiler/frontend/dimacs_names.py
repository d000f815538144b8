"""The names that `c 1 name` lines give to DIMACS variables, told from comments that start with a number."""

import re
from collections import defaultdict
from collections.abc import Container
from itertools import count, takewhile

from ...runtime.stored.format_rules import format_name
from ..support.diagnostics import Warn
from .label_files import Placed, check_names
from .names import folded, unquoted
from .source import Source

# A $ marks a variable that an encoder added.
_NUMBERED = re.compile(r"\s*c\s+([0-9]{1,9})\$?(?:\s*[:=])?\s+(\S.*?)\s*", re.IGNORECASE)
_COUNT = re.compile(r"(?:hard |soft )?(?:variable|var|label|clause|rule|constraint)(s?)(?:$|[ ,.])", re.IGNORECASE)
_UNUSED = "these comments name no columns, since they do not number the variables from 1, each once; give --labels"


def comment_names(
    source: Source, variables: int, clauses: int, among_clauses: Container[int], warn: Warn | None
) -> list[str]:
    """They name every variable, or else with one word each the first few, as where the others are auxiliary."""
    numbered: dict[int, list[Placed]] = defaultdict(list)
    for line, text in enumerate(source.lines, 1):
        if line not in among_clauses and (found := _NUMBERED.fullmatch(text)):
            number, name = int(found[1]), folded(found[2])
            noun = _COUNT.match(name)
            is_count = number in (variables, clauses) and noun and (noun[1] or number == 1)
            # With no letter, it may be a clause that was commented out.
            if number <= variables and any(map(str.isalpha, name)) and not is_count:
                numbered[number].append((unquoted(name), line, found.start(2) + 1))
    placed = [numbered[number][0] for number in takewhile(lambda each: len(numbered.get(each, ())) == 1, count(1))]
    words = [number for number, names in numbered.items() if any(" " not in name for name, _, _ in names)]
    is_first_few = len(placed) > 1 and sorted(words) == sorted(numbered) == list(range(1, len(placed) + 1))
    if len(placed) == variables or is_first_few:
        return list(check_names(source, placed))
    if warn and len(words) > 1 and not {1, 2}.isdisjoint(words) and max(words) - min(words) < 2 * len(words) - 1:
        warn(source.at(numbered[words[0]][0][1], 1, _UNUSED, "warning"))
    return []


def refuse_if_moved(source: Source, own: list[str], given: tuple[str, ...], warn: Warn) -> None:
    """--labels may rename the columns, but the same names in another order are likely a mistake."""
    columns = {name: column for column, name in enumerate(given)}
    for variable, (name, other) in enumerate(zip(own, given, strict=False), 1):
        if name != other and name in columns:
            message = f"a comment calls variable {variable} {format_name(name)}, but --labels has {format_name(other)}"
            warn(source.at(0, 1, f"{message}; leave out --labels to keep the file's names, or delete those comments"))
            return
