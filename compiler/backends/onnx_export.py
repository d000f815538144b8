"""Inside `torch.onnx.export`, a shield adds the nodes of its `.onnx` target instead of being traced."""

import torch
from torch import Tensor

from ..circuit.definition import Definition


def is_for_onnx() -> bool:
    is_captured = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]
    return is_captured and torch.onnx.is_in_onnx_export()


class OnnxNodes:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition

    def __call__(self, scores: Tensor, goal: Tensor | None, strata: int | None) -> Tensor | None:
        from ..targets.onnx.exporting import exported  # Imported late, since onnx is optional.

        width = self._definition.width
        fits = isinstance(scores, Tensor) and scores.dtype == torch.float32 and scores.shape[-1:] == (width,)
        if not fits or goal is not None or strata is not None:
            return None
        if scores.dim() == 2:
            return exported(self._definition, scores)
        return exported(self._definition, scores.reshape(-1, width)).reshape(scores.shape)

    def loss(self, scores: Tensor, goal: Tensor | None) -> None:
        return None
