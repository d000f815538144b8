"""`backend="native"` for rules between steps. Gradients and likelihoods are left to the torch code."""

import torch
from torch import Tensor

from ..circuit.definition import Definition
from ..targets.c.libraries import sequence_source
from .native import fits, is_plain
from .native_library import c_function, is_in_range, loaded


class SequenceKernel:
    def __init__(self, definition: Definition) -> None:
        self._width = definition.width
        self._correct = c_function(loaded(sequence_source(definition)).shield_sequences, pointers=3, sizes=2)

    def __call__(self, scores: Tensor, mask: Tensor | None) -> Tensor | None:
        """None leaves the call, and any error, to the torch code."""
        if torch.compiler.is_compiling() or not fits(scores, None, self._width) or not is_plain(scores, None):
            return None
        if scores.dim() < 2 or not scores.numel() or (scores.requires_grad and torch.is_grad_enabled()):
            return None
        if mask is not None:
            if not (isinstance(mask, Tensor) and mask.is_cpu and mask.shape == scores.shape[:-1]):
                return None
            if mask.dtype != torch.bool and (mask.is_floating_point() or (mask != mask.bool()).any()):
                return None
            mask = mask.bool().contiguous()
        scores = scores.resolve_neg().contiguous()
        corrected, steps = torch.empty_like(scores), scores.size(-2)
        pointers = scores.data_ptr(), None if mask is None else mask.data_ptr(), corrected.data_ptr()
        return (
            corrected if is_in_range(self._correct(*pointers, scores.numel() // steps // self._width, steps)) else None
        )
