"""PiShield's `ConstraintsModule`, which applies one stratum, and what it shares with `ShieldLayer`."""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from shieldc.compat.constraint_groups import ConstraintsGroup
from shieldc.compat.hand_built import HandBuilt
from shieldc.compat.literals import Literal
from shieldc.compat.rules import Constraint, check_atoms, checked_list
from shieldc.runtime.errors import ShieldError

Columns = Tensor | Sequence[int]
_PISHIELD_TENSOR = re.compile(r"atoms|(pos|neg|symm)_(head|body)|literals_count|module_list\.[0-9]+\.\w+")


class RuleModule(torch.nn.Module):
    """A module with an empty `state_dict`. A *minimal* tensor has only the columns that are listed in `atoms`."""

    def to_minimal(self, tensor: Tensor, atoms: Columns | None = None) -> Tensor:
        return tensor.index_select(-1, self._index(atoms, tensor))

    def from_minimal(self, tensor: Tensor, init: Tensor, atoms: Columns | None = None) -> Tensor:
        """Returns a copy of `init`, with the minimal tensor in its columns."""
        return init.index_copy(-1, self._index(atoms, init), tensor)

    def _index(self, atoms: Columns | None, tensor: Tensor) -> Tensor:
        index = torch.as_tensor(self.atoms if atoms is None else atoms, dtype=torch.int64)
        if index.is_cpu and len(index) and int(index.max()) >= tensor.size(-1):
            raise ShieldError(f"expected at least {int(index.max()) + 1} columns, found the shape {list(tensor.shape)}")
        return index.to(tensor.device)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # PiShield stores its rules as parameters. Here they come from the constructor's arguments alone.
        own = {key: each for key, each in state_dict.items() if not _PISHIELD_TENSOR.fullmatch(key[len(prefix) :])}
        super()._load_from_state_dict(own, prefix, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        cached = {name for name, _ in inspect.getmembers(type(self), lambda each: isinstance(each, cached_property))}
        return {key: value for key, value in super().__getstate__().items() if key not in cached}  # type: ignore[no-untyped-call]


class ConstraintsModule(RuleModule):
    """Applies the rules once, all to the scores as they came in. Its output need not obey them.

    `atoms` are the labels that they mention. The literals in `heads` are numbered by their place in `atoms`.
    """

    def __init__(self, constraints_group: ConstraintsGroup, num_classes: int) -> None:
        super().__init__()
        (self._group,) = checked_list(ConstraintsGroup, [constraints_group])
        atoms = sorted(constraints_group.atoms())
        check_atoms(atoms, num_classes)
        self.atoms = torch.tensor(atoms, dtype=torch.int64)
        self._place = {atom: place for place, atom in enumerate(atoms)}
        self.heads = [self._minimal(rule.head) for rule in constraints_group]

    def forward(self, preds: Tensor, goal: Tensor | None = None, iterative: bool = True) -> Tensor:
        """`iterative` changes nothing: there is one way to compute the result."""
        if not self._place:
            return preds
        minimal = self._correct(self.to_minimal(preds), None if goal is None else self.to_minimal(goal), None)
        return self.from_minimal(minimal, preds)

    def apply(self, preds: Tensor | Callable[[torch.nn.Module], None], iterative: bool = True) -> Any:
        """Corrects a minimal tensor. Given a function, it is `torch.nn.Module.apply`."""
        return self._correct(preds, None, None) if isinstance(preds, Tensor) else super().apply(preds)

    def apply_goal(self, preds: Tensor, goal: Tensor, iterative: bool = True) -> Tensor:
        """Corrects a minimal tensor, with a minimal goal."""
        return self._correct(preds, goal, None)

    def active_constraints(self, goal: Tensor) -> tuple[Tensor, Tensor]:
        """Returns two masks of shape (rows, rules): where a minimal goal makes the body true, and the head false."""
        true = goal > 0.5

        def hold(literals: Iterable[Literal]) -> Tensor:
            own = list(map(self._minimal, literals))
            return (true[:, [each.atom for each in own]] == true.new_tensor([each.positive for each in own])).all(1)

        bodies, heads = ([hold(part(rule)) for rule in self._group] for part in (lambda r: r.body, lambda r: [r.head]))
        return torch.stack(bodies, 1), ~torch.stack(heads, 1)

    def dimensions(self, pred: Tensor) -> tuple[int, int, int]:
        """Returns the numbers of rows, columns and rules."""
        return pred.size(0), pred.size(1), len(self.heads)

    @staticmethod
    def to_symmetric(preds: Tensor) -> Tensor:
        return 2 * preds - 1

    @staticmethod
    def from_symmetric(preds: Tensor) -> Tensor:
        return (preds + 1) / 2

    @cached_property
    def _correct(self) -> HandBuilt:
        rules = [Constraint(self._minimal(rule.head), map(self._minimal, rule.body)) for rule in self._group]
        return HandBuilt([ConstraintsGroup(rules)], len(self._place))

    def _minimal(self, literal: Literal) -> Literal:
        return Literal(self._place[literal.atom], literal.positive)


def run_cm(
    cm: ConstraintsModule, preds: Tensor, goal: Tensor | None = None, device: torch.device | str = "cpu"
) -> Tensor:
    """Runs the module on `device`, and returns the result on the CPU."""
    corrected: Tensor = cm(preds.to(device), None if goal is None else goal.to(device))
    return corrected.cpu()
