"""PiShield's rule loss. It reads only the statements, so the rules are never resolved and may be of any size."""

import warnings
from dataclasses import replace
from typing import Any

import torch
from msgspec import structs
from torch import Tensor

from shieldc.compat.arguments import check_path, check_requirements_type
from shieldc.compiler import pipeline
from shieldc.compiler.diagnostics import Diagnostic, briefly
from shieldc.compiler.frontend.source import read_source
from shieldc.compiler.job import Observer
from shieldc.compiler.options import Options
from shieldc.compiler.repairs.ordered.compiling import assemble
from shieldc.runtime.errors import ShieldError, ShieldWarning
from shieldc.runtime.files import StrPath
from shieldc.runtime.shield import Shield
from shieldc.runtime.training.batches import device_of

_TNORMS = ("godel", "product", "lukasiewicz")


class _UnresolvedRules:
    """Holds a `Shield` without strata. That corrects nothing, so it is kept out of every model's modules."""

    def __init__(self, num_labels: int, path: StrPath) -> None:
        found: list[Diagnostic] = []
        options = Options(num_labels=num_labels, coherency="pishield", range_check=False)
        job = pipeline.read(read_source(path), options, Observer(found.append))
        for line in briefly(found):
            warnings.warn(line, ShieldWarning, stacklevel=3)
        # The loss reads only the statements, so neither the file's repair nor its heads bear on it.
        rules = replace(job.rules, labels=structs.replace(job.rules.labels, softmax=()))
        job = replace(job, rules=rules, settings=structs.replace(job.settings, repair="ordered"))
        self._shield = Shield(assemble(job, tuple(range(job.rules.labels.count)), strata=()))

    def loss(self, scores: Tensor, tnorm: str) -> Tensor:
        loss: Tensor = self._on(scores.device).loss(scores, tnorm)
        return loss

    def _on(self, device: torch.device) -> Shield:
        """A copy for each device: DataParallel's replicas share this object, and call it at the same time."""
        copies: dict[torch.device, Shield] = vars(self).setdefault("_copies", {device_of(self._shield): self._shield})
        if device not in copies:
            copies.setdefault(device, Shield(self._shield._manifest).to(device))
        return copies[device]


class ShieldLoss(torch.nn.Module):
    """One minus the mean truth of the rules, over the first `num_variables` columns, on the scores' device."""

    __module__ = "shieldc.compat"  # Pickles name the class, and must outlive any move of this file.

    def __init__(self, num_variables: int, requirements_filepath: StrPath, tnorm_choice: str = "godel") -> None:
        super().__init__()
        check_path(requirements_filepath)
        if tnorm_choice not in _TNORMS:
            raise ShieldError(f"expected a tnorm_choice among {', '.join(_TNORMS)}; found {tnorm_choice!r}")
        self.num_variables = num_variables
        self.tnorm_choice = tnorm_choice
        self._rules = _UnresolvedRules(num_variables, requirements_filepath)

    def forward(self, preds: Tensor) -> Tensor:
        return self._loss(preds, self.tnorm_choice)

    def godel_disjunctions_sparse(self, preds: Tensor) -> Tensor:
        return self._loss(preds, "godel")

    def lukasiewicz_disjunctions_sparse(self, preds: Tensor) -> Tensor:
        return self._loss(preds, "lukasiewicz")

    def product_disjunctions_sparse(self, preds: Tensor) -> Tensor:
        return self._loss(preds, "product")

    def _loss(self, preds: Tensor, tnorm: str) -> Tensor:
        return self._rules.loss(preds[..., : self.num_variables], tnorm)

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
