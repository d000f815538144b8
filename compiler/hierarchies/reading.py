"""One way to read a file: the options that ask for it, and how well the file bears it out."""

import shlex
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from .graph import Hierarchy, Layout

PAIRS: tuple[Layout, Layout] = ("child-parent", "parent-child")
# For --child, as in awk.
WHOLE_LINE = "0"
# Fewer links than this may look like a hierarchy by chance.
ENOUGH_LINKS = 20
# Published files have their slips, so a pattern need hold only for this share of one.
NEARLY_ALL = 0.9


class Choice(NamedTuple):
    layout: Layout | None = None
    child: str | None = None
    parent: str | None = None
    separator: str | None = None

    @property
    def has_columns(self) -> bool:
        return self.child is not None or self.parent is not None

    def __str__(self) -> str:
        given = {flag: value for flag, value in self._asdict().items() if value is not None}
        return shlex.join(word for flag, value in given.items() for word in (f"--{flag}", value.replace("\t", "\\t")))


class Support(IntEnum):
    """Of the readings that the options allow, only those with the most support count."""

    UNLIKELY = 0
    POSSIBLE = 1
    # From here on, a reading is taken without being asked for.
    SHOWN = 2
    CLEAR = 3
    STATED = 4


class Reading(NamedTuple):
    choice: Choice
    support: Support
    build: Callable[[Hierarchy], None]
    # Where the labels start, if no header shows it; that line may be a title.
    first_line: int = 0
    # What sets it apart from a twin that a sample link would not tell from it.
    remark: str = ""
