"""PiShield's rule loss. It reads only the statements, so the rules are never resolved and may be of any size."""

from dataclasses import replace
from typing import Any

import torch
from msgspec import structs
from torch import Tensor

from shieldc.compat.arguments import check_requirements_type, read_file
from shieldc.compat.per_device import PerDeviceShield
from shieldc.compat.rules import Clause, constraints_of
from shieldc.compiler.driver.options import Options, checked
from shieldc.compiler.driver.shield import Shield
from shieldc.compiler.repairs.ordered.compiling import assemble
from shieldc.runtime.errors import ShieldError
from shieldc.runtime.files import StrPath

_TNORMS = ("godel", "product", "lukasiewicz")


class _UnresolvedRules(PerDeviceShield):
    """Holds a `Shield` without strata, which corrects nothing. Pickles of 0.1.0 name this class."""

    def __init__(self, num_labels: int, path: StrPath) -> None:
        job = read_file(path, checked(Options(num_labels=num_labels, coherency="pishield", range_check=False)))
        # The loss reads only the statements, so neither the file's repair nor its softmax heads matter.
        rules = replace(job.rules, labels=structs.replace(job.rules.labels, softmax=()))
        job = replace(job, rules=rules, settings=structs.replace(job.settings, repair="ordered"))
        super().__init__(Shield(assemble(job, tuple(range(job.rules.labels.count)), strata=())))


class ShieldLoss(torch.nn.Module):
    """One minus the mean truth of the rules, over the first `num_variables` columns, on the scores' device.

    `weighted_literals` changes nothing, wherever it is given: every literal has the weight 1.
    """

    def __init__(
        self,
        num_variables: int,
        requirements_filepath: StrPath,
        tnorm_choice: str = "godel",
        weighted_literals: bool = False,
    ) -> None:
        super().__init__()
        if tnorm_choice not in _TNORMS:
            raise ShieldError(f"expected a tnorm_choice among {', '.join(_TNORMS)}; found {tnorm_choice!r}")
        self.num_variables = num_variables
        self.tnorm_choice = tnorm_choice
        self._rules = _UnresolvedRules(num_variables, requirements_filepath)

    def forward(self, preds: Tensor, weighted_literals: bool = False) -> Tensor:
        return self._loss(preds, self.tnorm_choice)

    def godel_disjunctions_sparse(self, preds: Tensor, weighted_literals: bool = False) -> Tensor:
        return self._loss(preds, "godel")

    def lukasiewicz_disjunctions_sparse(self, preds: Tensor, weighted_literals: bool = False) -> Tensor:
        return self._loss(preds, "lukasiewicz")

    def product_disjunctions_sparse(self, preds: Tensor, weighted_literals: bool = False) -> Tensor:
        return self._loss(preds, "product")

    @property
    def Cplus(self) -> Tensor:
        """A matrix of shape (rules, labels), with a 1 where the rule, as a clause, has the positive literal."""
        return self._occurrences(positive=True)

    @property
    def Cminus(self) -> Tensor:
        """As `Cplus`, for the negated literals."""
        return self._occurrences(positive=False)

    def _occurrences(self, positive: bool) -> Tensor:
        manifest = self._rules._shield._manifest
        clauses = list(map(Clause.from_constraint, constraints_of(manifest.statements)))
        flags = torch.zeros(len(clauses), manifest.labels.count)
        for row, clause in zip(flags, clauses, strict=True):
            row[[each.atom for each in clause if each.positive == positive]] = 1
        return flags

    def _loss(self, preds: Tensor, tnorm: str) -> Tensor:
        loss: Tensor = self._rules.on(preds.device).loss(preds[..., : self.num_variables], tnorm)
        return loss

    def __getstate__(self) -> dict[str, Any]:
        # The bare Shield, so that a pickle names nothing private.
        return {**super().__getstate__(), "_rules": self._rules._shield}  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        rules = state["_rules"]
        if isinstance(rules, Shield):  # A pickle of 0.1.0 holds the wrapper itself.
            rules = object.__new__(_UnresolvedRules)
            rules._shield = state["_rules"]
        super().__setstate__({**state, "_rules": rules})  # type: ignore[no-untyped-call]


def build_shield_loss(
    num_variables: int,
    requirements_filepath: StrPath,
    tnorm_choice: str = "godel",
    requirements_type: str = "propositional",
) -> ShieldLoss:
    check_requirements_type(requirements_type)
    return ShieldLoss(num_variables, requirements_filepath, tnorm_choice)
