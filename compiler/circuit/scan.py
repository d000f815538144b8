"""What a shield does along a sequence: a routine before a scan over the steps, and one after it.

The scan is a target's one op that looks across rows. For each chain, with x[s] the cost of state s at this step:

    total[s] = entry[s] + x[s]                  the cost of the ways to be in state s now
    best[k] = least of total over sets[k]       where "least" is the minimum, or the soft one, -log(sum(exp(-total)))
    entry[s] = best[after[s]] - best[-1]        for the next step; the subtraction keeps the numbers small

Going back from the end through the minima gives the best path (Viterbi, 1967), and through the soft ones the marginals.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from .routines import Routine


@dataclass(frozen=True)
class ChainTables:
    # Where its states' costs are among the results of a routine of costs.
    costs: range
    # The states that may start a sequence.
    first: Sequence[int]
    # The last has all states.
    sets: Sequence[Sequence[int]]
    # The set that may come before each state, and the one that may end a sequence.
    after: Sequence[int]
    last: int
    # For each state, the places of its true labels among the decided ones, padded with the place after the last.
    true: Sequence[Sequence[int]]


@dataclass(frozen=True)
class Scan:
    chains: Sequence[ChainTables]
    # The columns whose labels the scan decides.
    decided: Sequence[int]
    # From a step's scores: each state's cost, and then NaN for an invalid row, or else 0.
    costs: Routine
    # The corrected scores. After the scores it loads 1 or 0 for each decided label, and the sum of the sequence's NaNs.
    held: Routine
    # From the scores and a goal: minus the log of each state's probability, and then the same given the goal.
    log_costs: Routine
    # From the labels of a step and of the steps before and after it, each followed by 1 if there is such a step.
    satisfied: Routine
    # The columns in which a NaN leaves a step without labels.
    guarded: Sequence[int]
