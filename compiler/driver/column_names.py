"""The headings that stand for labels: those we write, and those we recognise."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from ...runtime.stored.format_rules import format_label, format_name, in_quotes
from ...runtime.stored.rules import Labels
from ...runtime.text import abridged
from ..frontend.names import composed, folded, short_names
from .score_values import number_in

# For each label, the positions of the headings that name it.
Found = dict[int, list[int]]

# Also after a delimiter, where a spreadsheet that expects another one than ours starts a cell.
SAYS_SCORES = re.compile("pred|prob|score", re.IGNORECASE)
_FORMULA_START = re.compile(r"""(?:^|(?<=[,;\t\r\n]))(?=[\s"]*[-=+@'\uff0b\uff0d\uff1d\uff20])""")
_DELIMITER = re.compile("[,;|\t]")
_MOST_NAMED = 5


class BadHeader(Exception):
    """Raised without a location, which the caller adds."""


def headings(labels: Labels) -> list[str]:
    taken = set(labels.names)
    return [
        labels.unique_name(label) or (("'" if f"y_{label}" in taken else "") + f"y_{label}")
        for label in range(labels.count)
    ]


def text_headings(labels: Labels) -> list[str]:
    """An apostrophe makes a spreadsheet read what follows as text."""
    return [_FORMULA_START.sub("'", labels.unique_name(label)) or plain for label, plain in enumerate(headings(labels))]


class HeadingMatcher:
    """Tries ever looser spellings, each on the whole header, so that an exact name is never passed over."""

    def __init__(self, labels: Labels, holder: str = "header", has_detection: bool = False) -> None:
        self.labels, self._holder, self._has_detection = labels, holder, has_detection
        every = range(labels.count)
        indices = [(spelling, label) for label in every for spelling in (f"y_{label}", str(label))]
        names = [(labels.name(label), label) for label in every if labels.name(label)]
        names += [(spelling, label) for spelling, label in indices if not labels.unique_name(label)]
        written = list(zip(text_headings(labels), every, strict=True))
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
        self._repeated: dict[str, list[int]] = {}
        for label in every:
            if labels.name(label) and not labels.unique_name(label):
                self._repeated.setdefault(folded(labels.name(label)), []).append(label)
        # Long names are seldom part of another heading, so they show the prefixes that are worth trying.
        longest = sorted(every, key=lambda label: len(labels.name(label)))[-2:]
        self._anchors = [_anywhere(name) for name, label in names + short if label in longest]

    def label_of(self, text: str, by_index: bool = False) -> int | None:
        """Without `by_index`, an index stands only for a label that has no name."""
        spellings = self._spellings if by_index else self._spellings[:-1]
        return next((label for key, known in spellings if (label := known.get(key(text))) is not None), None)

    def match(self, texts: Sequence[str], by_index: bool = True) -> Found:
        """As many labels as possible."""
        best: Found = {}
        for key, known in self._spellings if by_index else self._spellings[:-1]:
            found = self._in_turn(texts)
            for position, text in enumerate(texts):
                if (label := known.get(key(text))) is not None:
                    found.setdefault(label, []).append(position)
            best = max(best, found, key=len)
            if len(best) == self.labels.count:
                break
        return best

    def _in_turn(self, texts: Sequence[str]) -> Found:
        """Labels that share a name take its headings in order. pandas adds .1 to the second."""
        places: dict[str, list[int]] = {}
        for position, text in enumerate(map(folded, texts) if self._repeated else ()):
            places.setdefault(text if text in self._repeated else re.sub(r"\.\d+$", "", text), []).append(position)
        whole = (
            (labels, places[name])
            for name, labels in self._repeated.items()
            if len(places.get(name, ())) == len(labels)
        )
        return {label: [position] for pair in whole for label, position in zip(*pair, strict=True)}

    def is_header(self, cells: Sequence[str]) -> bool | None:
        """True if the cells name every label, and otherwise None, since a header may lack one."""
        return any(len(found) == self.labels.count for _, found in self._column_sets(cells)) or None

    def complete_sets(self, cells: Sequence[str]) -> dict[str, list[int]]:
        """For each pattern of headings that names every label, such as "*" or "prob_*", their positions."""
        complete = (each for each in self._column_sets(cells) if len(each[1]) == self.labels.count)
        return {pattern: [found[label][0] for label in sorted(found)] for pattern, found in complete}

    def columns(self, cells: Sequence[str], prefers: Callable[[str, list[int]], bool] | None = None) -> list[int]:
        """The position of each label. Of several sets of columns, `prefers` may pick some, by pattern and positions."""
        sets, complete = dict(self._column_sets(cells)), self.complete_sets(cells)
        if not complete:
            raise BadHeader(self._missing(cells, max(sets.values(), key=len)))
        chosen = [pattern for pattern in complete if prefers and prefers(pattern, complete[pattern])] or list(complete)
        if chosen[0] != "*" and any(complete[pattern] != complete[chosen[0]] for pattern in chosen):
            kinds = " and ".join(map(in_quotes, chosen))
            raise BadHeader(f"the columns {kinds} each name every label; take the prefix or suffix off those to use")
        for label, positions in sets[chosen[0]].items():
            if len(positions) > 1:
                raise BadHeader(f"the {self._holder} names {format_label(label, self.labels)} twice; rename one")
        return complete[chosen[0]]

    def _column_sets(self, cells: Sequence[str]) -> Iterator[tuple[str, Found]]:
        """The bare names, as "*", and then the headings that share a prefix or a suffix, as "prob_*" and the like."""
        yield "*", self.match(cells)
        texts = [composed(cell) if number_in(cell) is None else "" for cell in cells]
        places = ((text, place) for anchor in self._anchors for text in texts for place in anchor.finditer(text))
        for prefix, suffix in dict.fromkeys((text[: place.start()], text[place.end() :]) for text, place in places):
            inner = [text[len(prefix) : len(text) - len(suffix)] for text in texts]
            inner = [core if prefix + core + suffix == text else "" for core, text in zip(inner, texts, strict=True)]
            # One more numbered column, such as a background class, may as well come first as last.
            has_extra = not self.labels.names and str(self.labels.count) in inner
            if prefix + suffix and not _DELIMITER.search(prefix + suffix) and not has_extra:
                yield f"{prefix}*{suffix}", self.match(inner, by_index=False)

    def _missing(self, cells: Sequence[str], found: Found) -> str:
        labels = self.labels
        missing = [label for label in range(labels.count) if label not in found]
        names = abridged([format_label(label, labels) for label in missing], _MOST_NAMED)
        message = f"the {self._holder} has no column for {names}"
        if self._has_detection and missing[0] == 0:
            return f"{message}; y_0 is the detection score"
        if not found:
            way = "remove the header" if self._holder == "header" else "use an array"
            return f"{message}; name the columns so, or {way} if they are exactly the labels in order"
        taken = {position for positions in found.values() for position in positions}
        others = [cell for position, cell in enumerate(cells) if position not in taken]
        close = difflib.get_close_matches(labels.name(missing[0])[:200], filter(None, others), n=1)
        return f"{message}; is {format_name(close[0])} a misspelling?" if close else message


def _loose(text: str) -> str:
    return folded(text.replace("_", " ")).casefold()


def _anywhere(name: str) -> re.Pattern[str]:
    """Finds the name in prob_cat, probCat or p(cat), and not in category; and 1 in p1, and not in p10."""
    words = "[ _]+".join(map(re.escape, composed(name).replace("_", " ").split() or [name]))
    start = r"(?<!\d)" if name[0].isdigit() else r"(?:(?<![^\W_])|(?<=[a-z])(?=[A-Z]))"
    return re.compile(rf"{start}(?i:{words})(?:(?![^\W_])|(?<=[a-z])(?=[A-Z]))")


def _unambiguous(spellings: Sequence[tuple[str, int]], key: Callable[[str], str]) -> dict[str, int]:
    keyed = {(key(spelling), label) for spelling, label in spellings}
    uses = Counter(spelling for spelling, _ in keyed)
    return {spelling: label for spelling, label in keyed if spelling and uses[spelling] == 1}
