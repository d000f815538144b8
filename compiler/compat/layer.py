"""PiShield's layer: a wrapper around a `Shield`, or around strata that are applied as given."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from shieldc.compat.arguments import CustomOrdering, check_requirements_type
from shieldc.compat.clause_groups import Centrality, ClausesGroup, order_of, stratified
from shieldc.compat.constraint_groups import ConstraintsGroup
from shieldc.compat.hand_built import HandBuilt
from shieldc.compat.modules import ConstraintsModule, RuleModule
from shieldc.compat.orders import get_order_and_centrality, order_for_file
from shieldc.compat.rules import check_atoms, checked_list, constraint_of
from shieldc.compiler.driver.api import compile
from shieldc.compiler.driver.shield import Shield
from shieldc.runtime.errors import ShieldError
from shieldc.runtime.files import StrPath
from shieldc.runtime.module import gradual_prefix

_Item = TypeVar("_Item")


class Slicer:
    """A stage of gradual training: the labels covered (`atoms`) and the number of strata applied (`modules`)."""

    def __init__(self, atoms: Iterable[int], modules: int) -> None:
        self.atoms = sorted(atoms)
        self.modules = modules

    def slice_atoms(self, tensor: Tensor) -> Tensor:
        return tensor[..., self.atoms]

    def slice_modules(self, modules: Sequence[_Item]) -> Sequence[_Item]:
        return modules[: self.modules]


class _NoShield(ShieldError, AttributeError):
    """Also an `AttributeError`, so that `hasattr(layer, "shield")` is false."""


class ShieldLayer(RuleModule):
    """Corrects the first `num_classes` columns and passes the others through.

    `requirements` is the path of a rule file, which is compiled to `shield`. Or it is a list of `ConstraintsGroup`,
    which are applied in turn as they are given: they carry no guarantee unless they are complete, and have no `shield`.
    """

    # A pickle of the first release has none of these.
    constraints: StrPath | list[ConstraintsGroup] | None = None
    ordering_choice: str | None = None
    custom_ordering: CustomOrdering = None
    # What the strata were made from, if they are known to be complete.
    _clauses_and_order: tuple[ClausesGroup, list[int]] | None = None

    def __init__(
        self,
        num_classes: int,
        requirements: StrPath | list[ConstraintsGroup] | None = None,
        ordering_choice: str | None = None,
        custom_ordering: CustomOrdering = None,
    ) -> None:
        super().__init__()
        self.num_classes, self.ordering_choice = num_classes, ordering_choice
        self.custom_ordering = list(custom_ordering) if isinstance(custom_ordering, Iterator) else custom_ordering
        if isinstance(requirements, str | os.PathLike):
            order = order_for_file(requirements, num_classes, ordering_choice, self.custom_ordering)
            self.constraints, self.shield = requirements, _compile(num_classes, order, path=requirements)
            self.core, self.strata = set(self.shield.core), [set(heads) for heads in self.shield.strata]
        elif isinstance(requirements, list | tuple) and all(isinstance(x, ConstraintsGroup) for x in requirements):
            self.constraints = list(requirements)
            check_atoms((atom for group in requirements for atom in group.atoms()), num_classes)
            self.strata = [group.heads() for group in requirements]
            self.core = set(range(num_classes)).difference(*self.strata)
        else:
            found = type(requirements).__name__
            raise ShieldError(
                f"expected the path of a rule file, or a list of ConstraintsGroup as strata; found {found}"
            )

    @classmethod
    def from_clauses_group(cls, num_classes: int, clauses_group: ClausesGroup, centrality: Centrality) -> "ShieldLayer":
        (group,) = checked_list(ClausesGroup, [clauses_group])
        order = order_of(group, centrality)
        layer = cls(num_classes, stratified(group, order))
        layer._clauses_and_order = group, order
        return layer

    def forward(
        self, preds: Tensor, goal: Tensor | None = None, iterative: bool = True, slicer: Slicer | None = None
    ) -> Tensor:
        """`iterative` changes nothing: there is one way to compute the result."""
        width, correct = self.num_classes, self._hand_built if isinstance(self.constraints, list) else self.shield
        corrected: Tensor = correct(
            preds[..., :width], None if goal is None else goal[..., :width], None if slicer is None else slicer.modules
        )
        return corrected if preds.size(-1) == width else torch.cat([corrected, preds[..., width:]], -1)

    def gradual_prefix(self, ratio: float) -> tuple[set[int], int]:
        """Returns the columns of the core and of as many strata as fit in `ratio` of all, and the number of strata."""
        return gradual_prefix(self.core, self.strata, clamp_ratio(ratio))

    def slicer(self, ratio: float) -> Slicer:
        return Slicer(*self.gradual_prefix(ratio))

    @property
    def centrality(self) -> Any:
        is_from_file = not isinstance(self.constraints, list)
        return get_order_and_centrality(self.ordering_choice, self.custom_ordering) if is_from_file else None

    @property
    def atoms(self) -> Tensor:
        return torch.arange(self.num_classes)

    @cached_property
    def stratified_constraints(self) -> list[ConstraintsGroup]:
        if isinstance(self.constraints, list):
            return self.constraints
        strata = self.shield._manifest.strata
        return [
            ConstraintsGroup(constraint_of(rule) for head in heads for rule in head.split_rules()) for heads in strata
        ]

    @cached_property
    def module_list(self) -> torch.nn.ModuleList:
        """A module for each stratum, to look at or to call. The layer itself does not go through them."""
        return torch.nn.ModuleList(ConstraintsModule(each, self.num_classes) for each in self.stratified_constraints)

    @cached_property
    def _hand_built(self) -> HandBuilt:
        return HandBuilt(self.stratified_constraints, self.num_classes)

    @cached_property
    def _compiled(self) -> Shield:
        assert self._clauses_and_order is not None
        clauses, order = self._clauses_and_order
        text = "\n".join(str(clause).replace(" ", " or ") for clause in clauses)
        return _compile(self.num_classes, [label for label in order if label < self.num_classes], text=text)

    def __getattr__(self, name: str) -> Any:
        if name != "shield" or not isinstance(self.constraints, list):
            return super().__getattr__(name)
        if self._clauses_and_order is None:
            raise _NoShield(
                "hand-built strata carry no guarantee, so their layer has no shield to save; "
                "compile the rules with ShieldLayer.from_clauses_group or shieldc.compile"
            )
        return self._compiled


def _compile(num_classes: int, order: str | Sequence[int | str], **rules: Any) -> Shield:
    # "given" is the order that the file gives, which may be in an `option` line.
    chosen: dict[str, Any] = {} if order in ("given", []) else {"order": order}
    return compile(**rules, num_labels=num_classes, repair="ordered", coherency="pishield", range_check=False, **chosen)


def clamp_ratio(ratio: float) -> float:
    """PiShield takes any ratio, so a schedule written for it may run past 1."""
    return min(max(ratio, 0.0), 1.0)


def build_shield_layer(
    num_variables: int,
    requirements_filepath: StrPath,
    ordering_choice: str = "given",
    custom_ordering: CustomOrdering = None,
    requirements_type: str = "auto",
) -> ShieldLayer:
    check_requirements_type(requirements_type)
    return ShieldLayer(num_variables, requirements_filepath, ordering_choice, custom_ordering)


def run_layer(layer: ShieldLayer, preds: Tensor, backward: bool = False) -> Tensor:
    """Returns the layer's result, detached. With `backward`, the gradient of its sum is taken too."""
    scores = preds.detach().requires_grad_() if backward and not preds.requires_grad else preds
    corrected: Tensor = layer(scores)
    if backward:
        corrected.sum().backward()  # type: ignore[no-untyped-call]
    return corrected.detach()
