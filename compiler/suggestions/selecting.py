"""Chooses how much evidence a rule needs, so that by cross-validation few new rows would break one."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ..support.bit_sets import bit_set
from .mining import mine, nearly_holding_pairs
from .observed import Observed, Rule, Values
from .pairs import Pairs

# Wraps the items of a long loop, given a word for what it does.
Progress = Callable[[Iterable[Any], str], Iterable[Any]]

_STRICTNESS = [1.25**power for power in range(32)]
# More folds learn from more of the rows, which matters little in a long table.
_FOLDS, _FOLDS_OF_LONG_TABLE, _LONG_TABLE = 10, 5, 5000


@dataclass(frozen=True)
class Selection:
    observed: Observed
    # The best supported first.
    rules: list[Rule]
    nearly_holding: list[Rule]
    # The estimated share of new rows that break a rule; and the same if every rule beyond chance were kept.
    broken_share: float
    broken_share_of_all: float
    # For each fold, its rows and the rules that the other rows give.
    folds: list[tuple[Any, list[Rule]]]


def select_rules(values: Values, max_broken: float, progress: Progress) -> Selection:
    """The most frequent labels come first."""
    observed, count = Observed.of(values), _FOLDS if len(values) < _LONG_TABLE else _FOLDS_OF_LONG_TABLE
    # It takes two known labels to see that a rule is broken, so a row with unknown ones counts for less.
    has_unknown, labelled = bool((values < 0).any()), float(((values >= 0).mean(1) ** 2).sum())
    fold_of = np.random.default_rng(0).permutation(len(values)) % count
    # The last has no rows, and so learns from all.
    folds = [fold_of == number for number in range(count + 1)]
    pairs = [Pairs.of(values[~fold]) for fold in progress(folds, "counting pairs")]

    def found(number: int, strictness: float) -> tuple[list[Rule], list[Rule]]:
        seen = observed.within(bit_set(~folds[number]))
        rules = sorted(dict.fromkeys(mine(seen, pairs[number], strictness)), key=seen.support, reverse=True)
        holding = [rule for rule in rules if not seen.breaking(rule)]
        return seen.consistent(holding) if has_unknown else holding, list(filter(seen.breaking, rules))

    @cache
    def validated(strictness: float) -> tuple[float, list[list[Rule]]]:
        broken, by_fold = 0, [found(number, strictness)[0] for number in progress(range(count), "cross-validating")]
        for fold, rules in zip(map(bit_set, folds), by_fold, strict=False):
            for rule in rules:
                broken |= observed.breaking(rule) & fold
        # The next row is counted as broken, so that a few rows cannot promise a small share.
        return (broken.bit_count() + 1) / (labelled + 1), by_fold

    def is_enough(strictness: float) -> bool:
        return validated(strictness)[0] <= max_broken

    level = 0 if is_enough(1.0) else bisect_left(_STRICTNESS, True, key=is_enough)
    strictness = _STRICTNESS[level] if level < len(_STRICTNESS) else np.inf
    (share, by_fold), (rules, nearly) = validated(strictness), found(count, strictness)
    nearly += nearly_holding_pairs(pairs[count])
    return Selection(observed, rules, nearly, share, validated(1.0)[0], list(zip(folds, by_fold, strict=False)))
