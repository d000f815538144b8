"""Refuses a file of too many rules before they are parsed, which would take minutes."""

import re

from .dimacs import is_dimacs
from .source import Source

# A line with an operator, up to its comment.
_RULE = re.compile(r"^[^#%/\n]*?(?::-|<-|->|=>|\||\bor\b)[^#%/\n]*", re.MULTILINE)
_CLAUSE = re.compile(r"^[ \t]*[-h0-9].*\b0[ \t\r]*$", re.MULTILINE)
# These may raise the limit, which only the parser can tell.
_MAY_SET_LIMIT = re.compile(r"^\s*(?:include\s|option\s+\W*max)", re.MULTILINE | re.IGNORECASE)


def check_rule_count(source: Source, most: int) -> None:
    """A rule that is written twice counts once."""
    if len(source.lines) <= most or _MAY_SET_LIMIT.search(source.text):
        return
    count = len(set((_CLAUSE if is_dimacs(source) else _RULE).findall(source.text)))
    if count > most:
        raise source.error(f"the file has {count:,} different rules, past the limit of {most:,} rules (--max-rules)")
