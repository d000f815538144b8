"""Tests every pair of labels for an implication and for an exclusion.

A rule's *evidence* is minus the log of its p-value: the chance that independent labels would obey it as well.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array
from scipy.special import gammaln

from .observed import Values

# Memory grows with the square of this. Rarer labels can only be members of an `at least 1 of`.
MOST_PAIRED = 8000
# A rule nearly holds if this many rows bear it out for each one that breaks it.
ROWS_PER_EXCEPTION = 20
_FALSE_DISCOVERY_RATE = 0.02
_VALUES_AT_ONCE = 1 << 25
_SPARSE_SHARE = 0.03


def log_choose(total: Any, chosen: Any) -> Any:
    return gammaln(total + 1.0) - gammaln(chosen + 1.0) - gammaln(total - chosen + 1.0)


def evidence_apart(rows: Any, first: Any, second: Any, shared: Any = 0) -> Any:
    """For two sets of rows, of these sizes, that hardly overlap. It is Fisher's exact test if they share none."""
    exceptions = shared * np.log(np.maximum(rows, 1))
    return log_choose(rows - shared, second - shared) - log_choose(rows - first, second - shared) - exceptions


@dataclass(frozen=True)
class Pairs:
    """Evidence by (child, parent) or by two exclusive labels. It is negated where a few rows break the rule."""

    implications: Any
    exclusions: Any
    never_together: NDArray[np.bool_]
    # Less evidence than this may be chance, given how many pairs were tested.
    least_evidence: float

    @classmethod
    def of(cls, values: Values) -> "Pairs":
        """The most frequent labels come first."""
        values = values[:, :MOST_PAIRED]
        true, unknown = (np.count_nonzero(values == each, axis=0).astype(np.float32) for each in (1, -1))
        both, true_unknown = _together(values, 1, 1), _together(values, 1, -1)
        both_unknown = _together(values, -1, -1)

        def tested(is_implication: bool) -> Any:
            """Each pair counts only the rows where both labels are known."""
            first = true[:, None] - true_unknown
            broken = first - both if is_implication else both
            # Too rare a pair has no chance, and most are.
            is_likely = (
                both > 0 if is_implication else np.outer(true, true) >= len(values) - np.add.outer(unknown, unknown)
            )
            at = one, other = np.nonzero(is_likely & (broken * ROWS_PER_EXCEPTION <= first) & (first > 0))
            rows = len(values) - unknown[one].astype(float) - unknown[other] + both_unknown[at]
            second = true[other] - true_unknown[other, one]
            second = rows - second if is_implication else second
            evidence = evidence_apart(rows, first[at], second, broken[at]).clip(min=0) * (one != other)
            evidence[broken[at] * ROWS_PER_EXCEPTION > second] = 0
            return coo_array((np.where(broken[at] > 0, -evidence, evidence), at), both.shape).tocsr()

        implications, exclusions = tested(True), tested(False)
        # Benjamini and Hochberg (1995). Each pair has two implications and two copies of an exclusion.
        ranked = np.sort(np.concatenate([implications.data, exclusions.data]))[::-1]
        strictest = math.log(2 * max(int(np.count_nonzero(true)), 1) ** 2 / _FALSE_DISCOVERY_RATE)
        passing = np.flatnonzero(ranked >= strictest - np.log(np.arange(1, len(ranked) + 1)))
        never_together = (both == 0) & (true > 0) & (true[:, None] > 0)
        return cls(implications, exclusions, never_together, strictest - math.log(passing.max(initial=0) + 1))


def _together(values: Values, first: int, second: int) -> Any:
    """For each pair of labels, the number of rows in which they have these values."""
    counts, size = np.zeros((values.shape[1],) * 2, np.float32), _VALUES_AT_ONCE // values.shape[1]
    for block in (values[start : start + size] for start in range(0, len(values), size)):
        if (has_second := block == second).any():
            left, right = (_for_product(each) for each in (block == first, has_second))
            product = left.T @ right
            counts += product if isinstance(product, np.ndarray) else product.toarray()
    return counts


def _for_product(matrix: NDArray[np.bool_]) -> Any:
    is_sparse = np.count_nonzero(matrix) < _SPARSE_SHARE * matrix.size
    return csr_array(matrix, dtype=np.float32) if is_sparse else matrix.astype(np.float32)
