"""The headings that stand for labels: those we write, and those we recognise."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from ....runtime.stored.rules import Labels
from ...decoding import decoded
from ...frontend.names import composed, folded, short_names
from .records import content

# Also after a delimiter, where a spreadsheet that expects another one than ours starts a cell.
_FORMULA_START = re.compile(r"""(?:^|(?<=[,;\t\r\n]))(?=[\s"]*[-=+@'\uff0b\uff0d\uff1d\uff20])""")
_UNDECODED = re.compile("[\udc80-\udcff]")


def headings(labels: Labels) -> list[str]:
    """An apostrophe makes a spreadsheet read what follows as text."""
    taken = set(labels.names)
    return [
        _FORMULA_START.sub("'", labels.name(label)) or ("'" * (f"y_{label}" in taken) + f"y_{label}")
        for label in range(labels.count)
    ]


def header_line(labels: Labels, delimiter: str) -> str:
    cells = (text if re.fullmatch(r"\w+", text) else '"' + text.replace('"', '""') + '"' for text in headings(labels))
    return delimiter.join(cells) + "\n"


def heading_in(cell: str) -> str:
    text = content(cell)
    return decoded(text.encode(errors="surrogateescape"), "replace") if _UNDECODED.search(text) else text


class HeadingMatcher:
    """Tries ever looser spellings, each on the whole header, so that an exact name is never passed over."""

    def __init__(self, labels: Labels) -> None:
        self._count = labels.count
        every = range(labels.count)
        indices = [(spelling, label) for label in every for spelling in (f"y_{label}", str(label))]
        names = [(labels.name(label), label) for label in every if labels.name(label)]
        names += [(spelling, label) for spelling, label in indices if not labels.name(label)]
        written = list(zip(headings(labels), every, strict=True))
        taken = set(labels.names)
        short = [
            (name, label) for label, name in short_names(labels.names, labels.softmax).items() if name not in taken
        ]
        self._spellings = [
            (key, _unambiguous(spellings, key))
            for key, spellings in (
                (composed, written),
                (composed, names + short),
                (folded, names + written + short),
                (_loose, names + written + short),
                (_loose, indices),
            )
        ]

    def match(self, cells: Sequence[str]) -> dict[int, list[int]]:
        """For as many labels as possible, the positions of the cells that name them."""
        texts = [heading_in(cell) for cell in cells]
        best: dict[int, list[int]] = {}
        for key, known in self._spellings:
            found: dict[int, list[int]] = {}
            for position, text in enumerate(texts):
                if (label := known.get(key(text))) is not None:
                    found.setdefault(label, []).append(position)
            best = max(best, found, key=len)
            if len(best) == self._count:
                break
        return best


def _loose(text: str) -> str:
    # numpy.savetxt puts "# " before a header.
    return folded(text.removeprefix("# ").replace("_", " ")).casefold()


def _unambiguous(spellings: Sequence[tuple[str, int]], key: Callable[[str], str]) -> dict[str, int]:
    keyed = {(key(spelling), label) for spelling, label in spellings}
    uses = Counter(spelling for spelling, _ in keyed)
    return {spelling: label for spelling, label in keyed if spelling and uses[spelling] == 1}
