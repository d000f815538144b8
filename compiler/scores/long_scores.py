"""Rows of (id, label, score). To the shield, each id is a row in which a missing score is 0.

The rows are held as they come, and only a block of ids at a time is spread over all the labels.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from ...runtime.errors import ShieldError
from ...runtime.files import file_error
from ...runtime.stored.format_rules import in_quotes
from ...runtime.text import counted, shortened
from ..driver.column_names import HeadingMatcher, headings, readable
from ..driver.score_values import Indices, Matrix, first_fault, first_truth_fault
from .blocks import Block, Results, ScoreFile

_ROLES = ("id", "label", "score")


@dataclass(frozen=True)
class Roles:
    """The positions of the columns. True labels need no score, since those that are listed are true."""

    id: int
    label: int
    score: int | None


@dataclass(frozen=True)
class Edits:
    """The `scores` of the file's rows; and the rows to add, in order, each `after` the last row of its id."""

    scores: Matrix
    after: Indices
    labels: Indices
    added_scores: Matrix


def find_roles(header: Sequence[str], labelled: Sequence[bool], numeric: Sequence[bool], is_truth: bool) -> list[Roles]:
    """The ways to read columns of which some hold labels and some numbers. Headings, then order, settle a choice."""
    names = [heading.casefold() for heading in header]
    if all(names.count(role) == 1 for role in _ROLES):
        return [Roles(*map(names.index, _ROLES))]
    orders = permutations(range(3)) if len(labelled) == 3 else ([(0, 1, 2)] if len(labelled) > 3 else [])
    ways = [Roles(*order) for order in orders if labelled[order[1]] and numeric[order[2]]]
    if is_truth and not ways and any(labelled[1:2]):
        return [Roles(0, 1, None)]
    return [way for way in ways if way.score == 2][:1] or ways


class LongFile(ScoreFile):
    ids: Sequence[str]
    # A number of decimal places that holds every score, if it is small and the file is text.
    decimals: int | None = None
    added_rows = 0

    @abstractmethod
    def _where(self, row: int) -> str: ...

    def _load(
        self, id_of: Indices, spellings: Sequence[str], spelling_of: Indices, scores: Matrix, whole: bool
    ) -> None:
        """Takes, for each row, its id and its label as numbers in `ids` and `spellings`."""
        if self.manifest.settings.scores == "logits":
            advice = "compile without --scores logits"
            raise file_error(self.name, f"--long takes probabilities, since a missing score is 0; {advice}")
        self._id_of, self._scores, self._is_whole = id_of, scores, whole
        self._label_of = self._labels_of(spellings)[spelling_of]
        column = scores[:, None]
        marks = np.broadcast_to(whole, column.shape)
        if fault := first_truth_fault(column) if self.holds_truth else first_fault(column, self.manifest, marks):
            raise self._error(fault[0], fault[2].partition("; for logits")[0])
        if len(unknown := np.flatnonzero(self._label_of < 0)):
            first = f"{_cited(spellings[spelling_of[unknown[0]]])}, at {self._where(unknown[0])}"
            if len(unknown) == len(scores):
                raise file_error(self.name, f"the shield has none of these labels, of which the first is {first}")
            rows = f"{counted(len(unknown), 'row')} with a label that the shield lacks"
            self.warnings.append(f"no rule applies to {rows}; the first is {first}")

        known = np.flatnonzero(self._label_of >= 0)
        pairs = id_of[known].astype(np.int64) * self.manifest.labels.count + self._label_of[known]
        order = np.argsort(pairs, kind="stable")
        rows_by_id = self._rows_by_id = known[order]
        self._starts = np.searchsorted(id_of[rows_by_id], np.arange(len(self.ids) + 1))
        for place in np.flatnonzero((np.diff(pairs[order]) == 0) & (np.diff(scores[rows_by_id]) != 0))[:1]:
            earlier, row = rows_by_id[place : place + 2]
            pair = f"{_cited(self.ids[id_of[row]])} has another score for {_cited(spellings[spelling_of[row]])}"
            raise self._error(row, f"{pair} at {self._where(earlier)}; keep one of them")

    def blocks(self, stop: int | None = None) -> Iterator[Block]:
        for first in range(0, len(self.ids), self._block_rows):
            yield self._block(first, min(first + self._block_rows, len(self.ids)))

    def scores_of(self, row: int) -> tuple[Block, str]:
        self._check_row(row, len(self._scores))
        number = int(self._id_of[row])
        return self._block(number, number + 1), f"all of the id {_cited(self.ids[number])}"

    def place_of(self, row: int) -> str:
        return f"the id {_cited(self.ids[row])}"

    def _block(self, first: int, end: int) -> Block:
        rows = self._rows_by_id[self._starts[first] : self._starts[end]]
        scores = np.zeros((end - first, self.manifest.labels.count), self._scores.dtype)
        places = self._id_of[rows] - first, self._label_of[rows]
        scores[places] = self._scores[rows]
        block = Block(first, scores, np.broadcast_to(True, scores.shape) if self._is_whole else None, (rows, places))
        if self._is_whole and (fault := self._fault(block)):
            raise file_error(self.name, f"{self.place_of(first + fault[0])}: {fault[2]}")
        return block

    def edits(self, results: Results) -> Edits:
        scores, last_rows = self._scores.copy(), np.zeros(len(self.ids), np.int64)
        np.maximum.at(last_rows, self._id_of, np.arange(len(scores)))
        added = [(last_rows[:0], self._label_of[:0], scores[:0])]
        for block, corrected in results:
            rows, places = block.origin
            scores[rows] = corrected[places]
            is_added = corrected != 0
            is_added[places] = False
            ids, labels = np.divmod(np.flatnonzero(is_added), is_added.shape[1])
            added.append((last_rows[block.first_row + ids], labels.astype(np.int32), corrected[ids, labels]))
        after, labels, added_scores = map(np.concatenate, zip(*added, strict=True))
        order, self.added_rows = np.argsort(after, kind="stable"), len(after)
        return Edits(scores, after[order], labels[order], added_scores[order])

    def _labels_of(self, spellings: Sequence[str]) -> Indices:
        """-1 for an unknown label. It also learns how the file spells labels, for the rows that are added."""
        matcher, labels = HeadingMatcher(self.manifest), self.manifest.labels
        by_name = matcher.match(spellings, by_index=False)
        found = by_name or matcher.match(spellings)
        index = "{}" if all(spellings[positions[0]].isdigit() for positions in found.values()) else "y_{}"
        self._spellings = [
            name if by_name and (labels.name(label) or index != "{}") else index.format(label)
            for label, name in enumerate(headings(labels))
        ]
        numbers = np.full(len(spellings), -1, np.int32)
        for label, positions in found.items():
            self._spellings[label] = spellings[positions[0]]
        # Unlike a header, a column may well spell a label in several ways.
        while found:
            for label, positions in found.items():
                numbers[positions] = label
            rest = [text if number < 0 else "" for text, number in zip(spellings, numbers, strict=True)]
            found = matcher.match(rest, by_index=False)
        return numbers

    def _error(self, row: int, message: str) -> ShieldError:
        return file_error(self.name, f"{self._where(row)}: {message}")

    def _no_roles(self, ways: Sequence[Roles]) -> ShieldError:
        fault = "the columns could be read in two ways" if ways else "found no rows of an id, a label and a score"
        label = _cited(headings(self.manifest.labels)[-1])
        advice = f"head the columns id, label and score, and spell labels as the shield does, such as {label}"
        return file_error(self.name, f"{fault}; {advice}")


def _cited(text: str) -> str:
    return in_quotes(shortened(readable(text), 60))
