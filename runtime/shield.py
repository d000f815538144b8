"""`Shield`, the module that `shieldc.compile` and `shieldc.load` return."""

from typing import Any

import torch
from torch import Tensor

from ..compiler.targets.notes import describe_size
from ..compiler.targets.writing import write_target
from .archive import read_manifest
from .errors import ShieldError
from .files import StrPath
from .generated import instantiate
from .manifest import Manifest, decode, encode


class Shield(torch.nn.Module):
    """Corrects scores so that the labels read from them obey the rules.

    Get one from `shieldc.compile` or `shieldc.load`. Its `state_dict` is empty, so loading a checkpoint
    never changes its rules.
    """

    __module__ = "shieldc"  # Pickles name the class, and must outlive any move of this file.

    def __init__(self, _manifest: Manifest) -> None:
        super().__init__()
        if not isinstance(_manifest, Manifest):
            raise ShieldError("a Shield comes from shieldc.compile or shieldc.load")
        self._manifest = _manifest
        self._code: Any = instantiate(_manifest)

    def forward(self, scores: Tensor, goal: Tensor | None = None, strata: int | None = None) -> Tensor:
        """Correct `scores`, of shape (..., labels), with the first `strata` strata or with all.

        With the true labels as `goal`, the result is for a training loss and carries no guarantee.
        """
        corrected: Tensor = self._code.forward(scores, goal, strata)
        return corrected

    @torch.jit.export
    def satisfied(self, scores: Tensor) -> Tensor:
        """Whether the labels obey each statement, in the order written: bool, of shape (..., statements)."""
        obeyed: Tensor = self._code.satisfied(scores)
        return obeyed

    @torch.jit.export
    def loss(self, scores: Tensor, tnorm: str = "godel") -> Tensor:
        """One minus the mean truth of the statements under "godel", "product" or "lukasiewicz"."""
        loss: Tensor = self._code.loss(scores, tnorm)
        return loss

    def save(self, path: StrPath) -> None:
        """Write a standalone file. As with `shieldc compile -o`, the suffix picks the target."""
        write_target(self._manifest, path)

    def __repr__(self) -> str:
        return f"Shield({describe_size(self._manifest)})"

    def __getstate__(self) -> dict[str, Any]:
        # The generated class exists only in this process, so a pickle holds the versioned manifest instead.
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        anchor = torch.empty(0, device=next(self._code.buffers()).device)  # A tensor obeys map_location.
        return {**state, "_manifest": encode(self._manifest).decode(), "_modules": {}, "_anchor": anchor}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({key: value for key, value in state.items() if key != "_anchor"})  # type: ignore[no-untyped-call]
        self._manifest = decode(state["_manifest"].encode())
        self._code = instantiate(self._manifest).to(state["_anchor"].device)


def load(path: StrPath) -> Shield:
    """Open a `shield.pt` on any supported torch, without running any code that the file holds."""
    return Shield(read_manifest(path))
