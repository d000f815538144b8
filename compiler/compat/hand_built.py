"""Applies strata as they are given, with the code that shieldc generates for its own.

A compiled stratum reads only labels that are final, and corrects each label once. Strata from elsewhere need not.
So a label that is read before its last correction is read from a copy of its column, and a label that is corrected
again starts another shield.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

import torch
from torch import Tensor

from shieldc.compat.constraint_groups import ConstraintsGroup
from shieldc.compat.literals import Literal
from shieldc.compat.per_device import PerDeviceShield
from shieldc.compat.rules import Constraint, check_atoms, rule_of, rule_set_of
from shieldc.compiler.driver.shield import Shield
from shieldc.compiler.repairs.job import Job, Observer
from shieldc.compiler.repairs.ordered.compiling import assemble
from shieldc.compiler.support.limits import DEFAULT_MAX_RULES, Budget
from shieldc.runtime.errors import ShieldError
from shieldc.runtime.stored.manifest import Manifest, Settings
from shieldc.runtime.stored.rules import Head, Rule

_SETTINGS = Settings(order="given", seed=0, coherency="pishield", scores="probabilities", range_check=False)


class HandBuilt:
    """Applies a list of strata to scores of `width` columns."""

    def __init__(self, strata: Sequence[ConstraintsGroup], width: int) -> None:
        self._width = width
        runs: list[list[ConstraintsGroup]] = [[]]
        corrected: set[int] = set()
        for group in strata:
            check_atoms(group.atoms(), width)
            if not corrected.isdisjoint(group.heads()):
                runs.append([])
                corrected.clear()
            runs[-1].append(group)
            corrected |= group.heads()
        self._runs = [_Run(run, width) for run in runs]

    def __call__(self, scores: Tensor, goal: Tensor | None, strata: int | None) -> Tensor:
        if scores.shape[-1:] != (self._width,):
            raise ShieldError(f"expected scores of shape (..., {self._width}), found {list(scores.shape)}")
        for run in self._runs:
            scores = run(scores, goal, strata)
            strata = strata and max(strata - run.depth, 0)
        return scores


class _Run(PerDeviceShield):
    """One shield, for consecutive strata in which no label is a head twice."""

    def __init__(self, strata: Sequence[ConstraintsGroup], width: int) -> None:
        self.depth = len(strata)
        pending = set[int]().union(*(group.heads() for group in strata))
        copy_of: dict[int, int] = {}

        def read(literal: Literal) -> Literal:
            if literal.atom not in pending:
                return literal
            return Literal(copy_of.setdefault(literal.atom, width + len(copy_of)), literal.positive)

        rewritten = []
        for group in strata:
            rewritten.append([Constraint(rule.head, map(read, rule.body)) for rule in group])
            pending -= group.heads()
        self._copied = list(copy_of)
        constraints = [rule for stratum in rewritten for rule in stratum]
        super().__init__(Shield(manifest_of(constraints, width + len(copy_of), map(len, rewritten))))

    def __call__(self, scores: Tensor, goal: Tensor | None, strata: int | None) -> Tensor:
        def widened(values: Tensor) -> Tensor:
            return torch.cat([values, values[..., self._copied]], -1) if self._copied else values

        corrected: Tensor = self.on(scores.device)(widened(scores), goal if goal is None else widened(goal), strata)
        return corrected[..., : scores.size(-1)].contiguous()


def manifest_of(constraints: Sequence[Constraint], width: int, sizes: Iterable[int] = ()) -> Manifest:
    """Builds a manifest whose strata take the constraints in turn, as many as each of the `sizes` says."""
    indexed, strata = enumerate(constraints), []
    for size in sizes:
        rules: defaultdict[int, list[Rule]] = defaultdict(list)
        for origin, constraint in islice(indexed, size):
            rules[constraint.head.atom].append(rule_of(constraint, origin))
        strata.append(tuple(Head(label, tuple(own)) for label, own in sorted(rules.items())))
    budget, observer = Budget.of(DEFAULT_MAX_RULES), Observer(warn=lambda diagnostic: None)
    job = Job(rule_set_of(constraints, width), _SETTINGS, "given", budget, observer)
    return assemble(job, tuple(range(width)), tuple(strata))
