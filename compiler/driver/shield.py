"""`Shield` and `load`: the runtime's module, plus all that takes the compiler, such as saving and explaining."""

import warnings
from typing import Any, TypeVar

import torch
from torch import Tensor

from ...runtime.changes import Explanation
from ...runtime.errors import ShieldError, ShieldWarning
from ...runtime.files import StrPath
from ...runtime.module import Kernel, ShieldModule
from ...runtime.stored.archive import read_manifest
from ...runtime.stored.integrity import check_plan, seal_of
from ...runtime.stored.manifest import Manifest, decode, encode
from ..backends import Backend, build_kernels
from ..backends.onnx_export import OnnxNodes, is_for_onnx
from ..repairs import repair_of
from ..repairs.explained_row import Row
from ..targets.torch.module import module_of
from .explaining_steps import explain_sequence
from .saving import target_for, write_target
from .sequence_rows import IdColumns
from .summary import core_of, describe_size

_Scores = TypeVar("_Scores")


class Shield(ShieldModule):
    """Corrects scores so that the labels read from them obey the rules.

    Get one from `shieldc.compile` or `shieldc.load`. Its `state_dict` is empty, so loading a checkpoint
    never changes its rules.
    """

    __module__ = "shieldc"  # Pickles name the class, and must outlive any move of this file.

    def __init__(self, _manifest: Manifest, _backend: Backend = "torch") -> None:
        super().__init__()
        if not isinstance(_manifest, Manifest):
            raise ShieldError("a Shield comes from shieldc.compile or shieldc.load")
        self._backend = _backend
        self._generate(_manifest)

    def _generate(self, manifest: Manifest) -> None:
        """Code is generated from the checked manifest, so `load` never runs code from a file."""
        repair = repair_of(manifest)
        definition = repair.lower()
        strata = repair.strata() + ([manifest.decided_by_scan] if manifest.sequence else [])
        self._manifest, self._strata, self._core = manifest, strata, core_of(manifest)
        self._generated = module_of(definition)
        self._kernel, self._sequence_kernel = build_kernels(self._backend, definition, lambda: seal_of(manifest))

    def _forward_kernel(self) -> Kernel | None:
        if not is_for_onnx():
            return self._kernel
        if self._manifest.sequence:
            raise ShieldError("torch.onnx.export cannot loop over steps; export the model, and use `shieldc attach`")
        return OnnxNodes(repair_of(self._manifest).lower())

    def correct(self, data: _Scores, dim: int = -1, sequence: IdColumns = None) -> _Scores:
        """Correct a NumPy array, a pandas or Polars frame, or a dict of heads, and return the same kind.

        Columns and keys are matched by name, and the others are kept. Integers and bools come back as labels.
        """
        from .containers import correct  # Imported late, since data frames are slow to import.

        corrected: _Scores = correct(self, self._manifest, data, dim, sequence)
        return corrected

    def explain(self, row: Tensor, mask: Tensor | None = None) -> Explanation:
        """Why each score of `row`, of shape (labels,), changes. Print the result, or read its `changes`.

        With rules between steps, `row` is one sequence, of shape (steps, labels).
        """
        with torch.no_grad():
            if self._manifest.sequence or mask is not None:
                return explain_sequence(self._manifest, self._generated, row, self.forward(row, mask=mask), mask)
            return repair_of(self._manifest).explain(Row(self._manifest, self._generated, row, self.forward(row)))

    def save(self, path: StrPath) -> None:
        """Write a standalone file. As with `shieldc compile -o`, the suffix picks the target."""
        for line in write_target(self._manifest, path, target_for(path)):
            warnings.warn(line, ShieldWarning, stacklevel=2)

    def __repr__(self) -> str:
        return f"Shield({describe_size(self._manifest)})"

    def __getstate__(self) -> dict[str, Any]:
        # The generated class exists only in this process, so a pickle holds the versioned manifest instead.
        state = dict(super().__getstate__())  # type: ignore[no-untyped-call]
        del state["_strata"], state["_core"]
        anchor = torch.empty(0, device=next(self._generated.buffers()).device)  # A tensor obeys map_location.
        return state | {
            "_manifest": encode(self._manifest).decode(),
            "_modules": {},
            "_kernel": None,
            "_sequence_kernel": None,
            "_anchor": anchor,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({key: value for key, value in state.items() if key != "_anchor"})  # type: ignore[no-untyped-call]
        manifest = decode(state["_manifest"].encode())
        check_plan(manifest)
        self._generate(manifest)
        self._generated.to(state["_anchor"].device)


def generated_module(manifest: Manifest) -> Any:
    """The generated code alone, whose methods the commands call directly."""
    return module_of(repair_of(manifest).lower())


def load(path: StrPath, backend: Backend = "torch") -> Shield:
    """Open a `shield.pt` on any supported torch, without running any code that the file holds."""
    return Shield(read_manifest(path), backend)
