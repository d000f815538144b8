"""The torch module that runs a shield's generated code, or a kernel that was built for it."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import torch
from torch import Tensor

from .errors import ShieldError
from .stored.format_rules import label_names, rule_names
from .stored.manifest import Manifest
from .stored.outputs import output_names

# In format 1 every table was a buffer, named after a hash of its contents.
_TABLE = re.compile(r"(?!rules_)[a-z_0-9]+_[0-9a-f]{8}_*")


class Kernel(Protocol):
    """A faster way to run some calls. It returns None for the others, and the generated code runs them or raises."""

    def __call__(self, scores: Tensor, goal: Tensor | None, strata: int | None) -> Tensor | None:
        """As `forward`."""

    def loss(self, scores: Tensor, goal: Tensor | None) -> Tensor | None:
        """As `nll`, or without a goal as the semantic loss."""


class ShieldModule(torch.nn.Module):
    """The part of `shieldc.Shield` that needs no compiler. That subclass sets the attributes below."""

    __jit_unused_properties__: ClassVar[list[str]] = ["core", "labels", "output_labels", "rules", "strata"]

    if TYPE_CHECKING:  # TorchScript would read these annotations.
        _manifest: Manifest
        _generated: Any
        _kernel: Kernel | None
        # Like a kernel, of the scores and the mask.
        _sequence_kernel: Callable[[Tensor, Tensor | None], Tensor | None] | None
        _strata: Sequence[Sequence[int]]
        _core: Sequence[int]

    def forward(
        self,
        scores: Tensor,
        goal: Tensor | None = None,
        strata: int | None = None,
        dim: int = -1,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Correct `scores`, of shape (..., labels), with the first `strata` strata or with all.

        With the true labels as `goal`, the result is for a training loss and carries no guarantee.
        Here and in the other methods, `dim` is the axis of the labels. With rules between steps, `scores` has
        the shape (..., steps, labels), and a step is skipped where `mask`, of shape (..., steps), is false.
        """
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            fused = self._fused(scores, goal, strata, dim, mask)
            if fused is not None:
                return fused
        corrected: Tensor = self._generated.forward(scores, goal, strata, dim, mask)
        return corrected

    def _forward_kernel(self) -> Kernel | None:
        return self._kernel

    def _fused(
        self, scores: Tensor, goal: Tensor | None, strata: int | None, dim: int, mask: Tensor | None
    ) -> Tensor | None:
        """The result from a back end, or None to leave the call to the torch code."""
        kernel = self._forward_kernel()
        if self._sequence_kernel is not None and goal is None and strata is None:
            found = self._sequence_kernel(self._generated._labels_last(scores, dim), mask)
            return None if found is None else self._generated._labels_at(found, dim)
        if kernel is None or mask is not None:
            return None
        if self._manifest.assumed:
            self._generated._rows(self._generated._labels_last(scores, dim))  # Raises for a broken assumption.
        if dim == -1:
            return kernel(scores, goal, strata)
        last = self._generated._labels_last
        if not isinstance(scores, Tensor) or not (
            goal is None or (isinstance(goal, Tensor) and goal.shape == scores.shape)
        ):
            return None
        result = kernel(last(scores, dim), last(goal, dim), strata)
        return None if result is None else self._generated._labels_at(result, dim)

    def _fused_loss(self, scores: Tensor, goal: Tensor | None, dim: int) -> Tensor | None:
        if self._kernel is None or not isinstance(scores, Tensor) or (goal is not None and goal.shape != scores.shape):
            return None
        last = self._generated._labels_last
        if self._manifest.assumed:
            self._generated._rows(last(scores, dim))
        return self._kernel.loss(last(scores, dim), last(goal, dim))

    @torch.jit.export
    def decode(self, scores: Tensor, dim: int = -1, mask: Tensor | None = None) -> Tensor:
        """The labels of the corrected scores: bool, of the same shape. A softmax head is read by its largest score."""
        corrected = self.forward(self._generated._labels_last(scores, dim), None, None, -1, mask)
        labels: Tensor = self._generated._decoded(corrected, dim, mask)
        return labels

    @torch.jit.export
    def nll(self, scores: Tensor, goal: Tensor, dim: int = -1, mask: Tensor | None = None) -> Tensor:
        """The mean of minus the log of the goal's probability, given the rules.

        A negative or NaN label is unknown, and is summed out. A goal that breaks the rules adds nothing.
        """
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            fused = self._fused_loss(scores, goal, dim) if isinstance(goal, Tensor) and mask is None else None
            if fused is not None:
                return fused
        loss: Tensor = self._generated.nll(scores, goal, dim, mask)
        return loss

    @torch.jit.export
    def marginals(self, scores: Tensor, dim: int = -1, mask: Tensor | None = None) -> Tensor:
        """Each label's probability, given the rules. Labels that are read from these carry no guarantee."""
        probabilities: Tensor = self._generated.marginals(scores, dim, mask)
        return probabilities

    @torch.jit.export
    def satisfied(self, scores: Tensor, dim: int = -1, mask: Tensor | None = None) -> Tensor:
        """Whether the labels obey each statement, in the order written: bool, of shape (..., statements)."""
        obeyed: Tensor = self._generated.satisfied(scores, dim, mask)
        return obeyed

    @torch.jit.export
    def loss(self, scores: Tensor, tnorm: str = "godel", dim: int = -1, mask: Tensor | None = None) -> Tensor:
        """One minus the mean truth of the statements under "godel", "product" or "lukasiewicz".

        "semantic" is the mean of minus the log of the probability that the rules hold.
        """
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            fused = self._fused_loss(scores, None, dim) if tnorm == "semantic" and mask is None else None
            if fused is not None:
                return fused
        loss: Tensor = self._generated.loss(scores, tnorm, dim, mask)
        return loss

    @torch.jit.export
    def outputs(self, scores: Tensor, dim: int = -1) -> Tensor:
        """The probability of each `output` line, from the network's own scores: of shape (..., outputs)."""
        corrected = self.forward(self._generated._labels_last(scores, dim), None, None, -1, None)
        probabilities: Tensor = self._generated._labels_at(self._generated.outputs_of(corrected), dim)
        return probabilities

    @torch.jit.export
    def most_specific(self, scores: Tensor, confidence: float, dim: int = -1, head: int = -1) -> Tensor:
        """Of a head's top class and the outputs that hold it, the one with the fewest classes that is sure enough.

        It is an index into `labels + output_labels`, or -1 if there is none. If several softmax heads have outputs,
        `head` picks one, counting from 0.
        """
        corrected = self.forward(self._generated._labels_last(scores, dim), None, None, -1, None)
        answers: Tensor = self._generated.most_specific_of(corrected.detach(), confidence, head)
        return answers

    @property
    def output_labels(self) -> list[str]:
        """The name of each output, in the order written."""
        return output_names(self._manifest.outputs)

    @property
    def labels(self) -> list[str]:
        """Each column's name, or `y_` and its number."""
        return label_names(self._manifest.labels)

    @property
    def rules(self) -> list[str]:
        """For each column of `satisfied`, the rule's name, else its text."""
        return rule_names(self._manifest.written, self._manifest.labels)

    @property
    def core(self) -> list[int]:
        """The columns that no rule corrects, in ascending order."""
        return list(self._core)

    @property
    def strata(self) -> list[list[int]]:
        """For each stratum, the columns that it corrects, in ascending order."""
        return [list(columns) for columns in self._strata]

    def gradual_prefix(self, ratio: float) -> tuple[list[int], int]:
        """The core and as many whole strata as fit in `ratio` of the columns: those columns, and that count."""
        if not 0 <= ratio <= 1:
            raise ShieldError(f"expected a ratio from 0 to 1, found {ratio}")
        if self._manifest.settings.repair == "optimal":
            advice = "train through it, or with nll(scores, goal) or loss(scores, 'semantic')"
            raise ShieldError(f"optimal repair has no strata to take a ratio of; {advice}")
        strata = self.strata
        heads = [head for stratum in self._manifest.strata for head in stratum]
        # Under nearest repair, labels that the heads are raised from may be weighed too, and so be outside the core.
        sources = set().union(*(head.reads for head in heads)).difference(head.label for head in heads)
        covered, count = gradual_prefix(sources.union(self.core), strata, ratio)
        # Weighing may correct every column, which leaves no core to start from.
        if not covered and self._manifest.settings.repair == "nearest":
            return strata[0], 1
        return sorted(covered), count

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # A checkpoint of the TorchScript form holds its buffers. Those of other rules stay, as unexpected keys.
        own = {prefix + name for name, _ in self._generated.named_buffers()}
        own.update(key for key in state_dict if key.startswith(prefix) and _TABLE.fullmatch(key.removeprefix(prefix)))
        others = {key: value for key, value in state_dict.items() if key not in own}
        super()._load_from_state_dict(others, prefix, *args, **kwargs)


def gradual_prefix(core: Iterable[int], strata: Sequence[Iterable[int]], ratio: float) -> tuple[set[int], int]:
    """Every column is in the core or in some stratum."""
    covered = set(core)
    # Rounded first, since 0.29 * 100 is just under 29.
    most = math.floor(round(ratio * len(covered.union(*strata)), 9))
    for count, heads in enumerate(strata):
        new = set(heads) - covered
        if new and len(covered) + len(new) > most:
            return covered, count
        covered |= new
    return covered, len(strata)
