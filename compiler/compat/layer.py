"""PiShield's layer, as a wrapper around a `Shield`."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from shieldc.compat.arguments import CustomOrdering, check_path, check_requirements_type, order_option
from shieldc.compiler.api import compile
from shieldc.runtime.files import StrPath

_Item = TypeVar("_Item")
_PISHIELD_TENSOR = re.compile(r"atoms|module_list\.[0-9]+\.\w+")


class Slicer:
    """A stage of gradual training: the labels covered (`atoms`) and the number of strata applied (`modules`)."""

    __module__ = "shieldc.compat"  # Pickles name the class, and must outlive any move of this file.

    def __init__(self, atoms: Iterable[int], modules: int) -> None:
        self.atoms = sorted(atoms)
        self.modules = modules

    def slice_atoms(self, tensor: Tensor) -> Tensor:
        return tensor[..., self.atoms]

    def slice_modules(self, modules: Sequence[_Item]) -> Sequence[_Item]:
        return modules[: self.modules]


class ShieldLayer(torch.nn.Module):
    """Corrects the first `num_classes` columns and passes the others through. `shield` does the work."""

    __module__ = "shieldc.compat"

    def __init__(
        self,
        num_classes: int,
        requirements: StrPath,
        ordering_choice: str | None = None,
        custom_ordering: CustomOrdering = None,
    ) -> None:
        super().__init__()
        check_path(requirements)
        order = order_option(ordering_choice, custom_ordering)
        # "given" is the order that the file gives, which may be in an `option` line.
        chosen: dict[str, Any] = {} if order == "given" else {"order": order}
        self.num_classes = num_classes
        self.shield = compile(requirements, num_labels=num_classes, coherency="pishield", range_check=False, **chosen)
        self.core = set(self.shield.core)
        self.strata = [set(heads) for heads in self.shield.strata]

    def forward(
        self, preds: Tensor, goal: Tensor | None = None, iterative: bool = True, slicer: Slicer | None = None
    ) -> Tensor:
        """`iterative` changes nothing: there is one way to compute the result."""
        width = self.num_classes
        corrected: Tensor = self.shield(
            preds[..., :width], None if goal is None else goal[..., :width], None if slicer is None else slicer.modules
        )
        return corrected if preds.size(-1) == width else torch.cat([corrected, preds[..., width:]], -1)

    def gradual_prefix(self, ratio: float) -> tuple[set[int], int]:
        labels, count = self.shield.gradual_prefix(clamp_ratio(ratio))
        return set(labels), count

    def slicer(self, ratio: float) -> Slicer:
        return Slicer(*self.gradual_prefix(ratio))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # PiShield stores its rules as parameters. Here they come from the rule file alone.
        others = {
            key: value for key, value in state_dict.items() if not _PISHIELD_TENSOR.fullmatch(key.removeprefix(prefix))
        }
        super()._load_from_state_dict(others, prefix, *args, **kwargs)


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
