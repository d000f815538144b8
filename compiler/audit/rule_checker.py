"""Checks many labellings against the written rules, without the generated code that is being tested."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from scipy.sparse import csr_array

from ...runtime.stored.rules import Statement, written_rules


class RuleChecker:
    """It works on a line of bits for each literal, with a bit for each labelling."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self._is_group = np.array([bool(each.bound) for each in statements], dtype=bool)
        groups = [each for each in statements if each.bound]
        self._members = _flattened([each.literals for each in groups])
        self._fewest = np.array([0 if each.bound == "at most" else each.count for each in groups])[:, None]
        self._most = np.array([np.inf if each.bound == "at least" else each.count for each in groups])[:, None]
        # Any one of these settles its statement. -1 is the last line, never true: `reduceat` takes no empty list.
        self._enough = _flattened([(-1, *each.escapes, *(() if each.bound else each.literals)) for each in statements])
        self._first_parts = np.array([parts.start for parts in written_rules(statements)], dtype=np.int64)

    def of(self, labels: np.ndarray) -> np.ndarray:
        """From rows x labels, rows x written rules."""
        rows, packed = len(labels), packed_columns(labels)
        true = np.pad(np.stack([packed, ~packed], 1).reshape(-1, packed.shape[1]), ((0, 1), (0, 0)))
        literals, starts = self._enough
        parts = np.bitwise_or.reduceat(true[literals], starts[:-1])
        if self._is_group.any():
            literals, starts = self._members
            members = csr_array((np.ones(len(literals), np.float32), literals, starts), (len(starts) - 1, len(true)))
            counts = members @ np.unpackbits(true, axis=1, count=rows).astype(np.float32)
            parts[self._is_group] |= np.packbits((self._fewest <= counts) & (counts <= self._most), axis=1)
        return np.unpackbits(np.bitwise_and.reduceat(parts, self._first_parts), axis=1, count=rows).view(bool).T


def packed_columns(labels: np.ndarray) -> np.ndarray:
    """As `np.packbits(labels.T, axis=1)`, which is ten times slower since it walks down the columns."""
    eights = np.pad(labels, ((0, -len(labels) % 8), (0, 0))).view(np.uint8).reshape(-1, 8, labels.shape[1])
    return np.ascontiguousarray(np.einsum("rbl,b->rl", eights, 128 >> np.arange(8, dtype=np.uint8)).T)


def _flattened(lists: Sequence[tuple[int, ...]]) -> tuple[np.ndarray, np.ndarray]:
    """The members in a row, and where each list starts and the last one ends."""
    return np.fromiter(chain.from_iterable(lists), np.int64), np.cumsum([0, *map(len, lists)])
