"""`Shield`, the module that `shieldc.compile` and `shieldc.load` return."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from ..compiler import seam
from .backends import Backend, build_kernel
from .backends.onnx_export import OnnxNodes, is_for_onnx
from .changes import Explanation
from .errors import ShieldError
from .files import StrPath
from .stored.archive import read_manifest
from .stored.integrity import check_plan
from .stored.manifest import Manifest, decode, encode

_Scores = TypeVar("_Scores")
# In format 1 every table was a buffer, named after a hash of its contents.
_TABLE = re.compile(r"(?!rules_)[a-z_0-9]+_[0-9a-f]{8}_*")


class Shield(torch.nn.Module):
    """Corrects scores so that the labels read from them obey the rules.

    Get one from `shieldc.compile` or `shieldc.load`. Its `state_dict` is empty, so loading a checkpoint
    never changes its rules.
    """

    __module__ = "shieldc"  # Pickles name the class, and must outlive any move of this file.
    __jit_unused_properties__: ClassVar[list[str]] = ["core", "labels", "rules", "strata"]

    def __init__(self, _manifest: Manifest, _backend: Backend = "torch") -> None:
        super().__init__()
        if not isinstance(_manifest, Manifest):
            raise ShieldError("a Shield comes from shieldc.compile or shieldc.load")
        self._manifest = _manifest
        self._backend = _backend
        self._generated: Any = seam.instantiate(_manifest)
        self._kernel = build_kernel(_manifest, _backend)

    def forward(self, scores: Tensor, goal: Tensor | None = None, strata: int | None = None, dim: int = -1) -> Tensor:
        """Correct `scores`, of shape (..., labels), with the first `strata` strata or with all.

        With the true labels as `goal`, the result is for a training loss and carries no guarantee.
        Here and in the other methods, `dim` is the axis of the labels.
        """
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            fused = self._fused(scores, goal, strata, dim)
            if fused is not None:
                return fused
        corrected: Tensor = self._generated.forward(scores, goal, strata, dim)
        return corrected

    def _fused(self, scores: Tensor, goal: Tensor | None, strata: int | None, dim: int) -> Tensor | None:
        """The result from a back end, or None to leave the call to the torch code."""
        kernel = OnnxNodes(self._manifest) if is_for_onnx() else self._kernel
        if kernel is None:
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
    def decode(self, scores: Tensor, dim: int = -1) -> Tensor:
        """The labels of the corrected scores: bool, of the same shape. A softmax head is read by its largest score."""
        corrected = self.forward(self._generated._labels_last(scores, dim), None, None, -1)
        labels: Tensor = self._generated._labels_at(
            self._generated.read_labels(self._generated._without_nan(corrected)), dim
        )
        return labels

    @torch.jit.export
    def nll(self, scores: Tensor, goal: Tensor, dim: int = -1) -> Tensor:
        """The mean of minus the log of the goal's probability, given the rules.

        A negative or NaN label is unknown, and is summed out. A goal that breaks the rules adds nothing.
        """
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            fused = self._fused_loss(scores, goal, dim) if isinstance(goal, Tensor) else None
            if fused is not None:
                return fused
        loss: Tensor = self._generated.nll(scores, goal, dim)
        return loss

    @torch.jit.export
    def marginals(self, scores: Tensor, dim: int = -1) -> Tensor:
        """Each label's probability, given the rules. Labels that are read from these carry no guarantee."""
        probabilities: Tensor = self._generated.marginals(scores, dim)
        return probabilities

    @torch.jit.export
    def satisfied(self, scores: Tensor, dim: int = -1) -> Tensor:
        """Whether the labels obey each statement, in the order written: bool, of shape (..., statements)."""
        obeyed: Tensor = self._generated.satisfied(scores, dim)
        return obeyed

    @torch.jit.export
    def loss(self, scores: Tensor, tnorm: str = "godel", dim: int = -1) -> Tensor:
        """One minus the mean truth of the statements under "godel", "product" or "lukasiewicz".

        "semantic" is the mean of minus the log of the probability that the rules hold.
        """
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            fused = self._fused_loss(scores, None, dim) if tnorm == "semantic" else None
            if fused is not None:
                return fused
        loss: Tensor = self._generated.loss(scores, tnorm, dim)
        return loss

    def correct(self, data: _Scores, dim: int = -1) -> _Scores:
        """Correct a NumPy array, a pandas or Polars frame, or a dict of heads, and return the same kind.

        Columns and keys are matched by name, and the others are kept. Integers and bools come back as labels.
        """
        corrected: _Scores = seam.correct(self, self._manifest, data, dim)
        return corrected

    def explain(self, row: Tensor) -> Explanation:
        """Why each score of `row`, of shape (labels,), changes. Print the result, or read its `changes`."""
        with torch.no_grad():
            return seam.explain(self._manifest, self._generated, row, self.forward(row))

    @property
    def labels(self) -> list[str]:
        """Each column's name, or `y_` and its number."""
        return seam.label_names(self._manifest.labels)

    @property
    def rules(self) -> list[str]:
        """For each column of `satisfied`, the rule's name, else its text."""
        return seam.rule_names(self._manifest.statements, self._manifest.labels)

    @property
    def core(self) -> list[int]:
        """The columns that no rule corrects, in ascending order."""
        return seam.core_of(self._manifest)

    @property
    def strata(self) -> list[list[int]]:
        """For each stratum, the columns that it corrects, in ascending order."""
        return seam.strata_of(self._manifest)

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

    def save(self, path: StrPath) -> None:
        """Write a standalone file. As with `shieldc compile -o`, the suffix picks the target."""
        seam.write_target(self._manifest, path)

    def __repr__(self) -> str:
        return f"Shield({seam.describe_size(self._manifest)})"

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # A checkpoint of the TorchScript form holds its buffers. Those of other rules stay, as unexpected keys.
        own = {prefix + name for name, _ in self._generated.named_buffers()}
        own.update(key for key in state_dict if key.startswith(prefix) and _TABLE.fullmatch(key.removeprefix(prefix)))
        others = {key: value for key, value in state_dict.items() if key not in own}
        super()._load_from_state_dict(others, prefix, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        # The generated class exists only in this process, so a pickle holds the versioned manifest instead.
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        anchor = torch.empty(0, device=next(self._generated.buffers()).device)  # A tensor obeys map_location.
        state.update(_manifest=encode(self._manifest).decode(), _modules={}, _kernel=None, _anchor=anchor)
        return dict(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({key: value for key, value in state.items() if key != "_anchor"})  # type: ignore[no-untyped-call]
        self._manifest = decode(state["_manifest"].encode())
        # The first release's ShieldLoss holds a shield that was never resolved, and so has no plan to check.
        if self._manifest.format > 1 or self._manifest.plan.correct.strata:
            check_plan(self._manifest)
        self._generated = seam.instantiate(self._manifest).to(state["_anchor"].device)
        self._kernel = build_kernel(self._manifest, self._backend)


def gradual_prefix(core: Iterable[int], strata: Sequence[Iterable[int]], ratio: float) -> tuple[set[int], int]:
    """Private. Every column is in the core or in some stratum."""
    covered = set(core)
    # Rounded first, since 0.29 * 100 is just under 29.
    most = math.floor(round(ratio * len(covered.union(*strata)), 9))
    for count, heads in enumerate(strata):
        new = set(heads) - covered
        if new and len(covered) + len(new) > most:
            return covered, count
        covered |= new
    return covered, len(strata)


def load(path: StrPath, backend: Backend = "torch") -> Shield:
    """Open a `shield.pt` on any supported torch, without running any code that the file holds."""
    return Shield(read_manifest(path), backend)
