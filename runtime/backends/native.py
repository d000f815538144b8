"""`backend="native"`: decides which calls the C kernel takes, and leaves the others to the torch code."""

import torch
from torch import Tensor

from ...compiler import seam
from ..stored.manifest import Manifest
from . import Kernel
from .native_autograd import LIBRARIES, attach, forward_op, has_own_memory, is_transformed
from .native_cache import built_library
from .native_library import Library, new_sources

# Older releases of torch cannot tell compiling from exporting, so there the torch code is captured.
_is_exporting = getattr(torch.compiler, "is_exporting", lambda: True)


def build(manifest: Manifest) -> Kernel:
    return _NativeKernel(manifest)


class _NativeKernel:
    def __init__(self, manifest: Manifest) -> None:
        source, self._width, self._depth, self._takes_strata, self._traces = seam.library_source(manifest)
        path = built_library(source)
        self._name = path.stem
        if self._name not in LIBRARIES:
            LIBRARIES[self._name] = Library(path, self._width, self._traces)
        self._library = LIBRARIES[self._name]

    def __call__(self, scores: Tensor, goal: Tensor | None, strata: int | None) -> Tensor | None:
        if not self._fits(scores, goal, strata):
            return None
        needs_gradient = scores.requires_grad and torch.is_grad_enabled()
        if not self._traces and (needs_gradient or goal is not None):
            return None
        depth = self._depth if strata is None else min(strata, self._depth)

        if torch.compiler.is_compiling():
            # An exported graph must run where this library is not loaded.
            if _is_exporting() or torch._C._are_functorch_transforms_active():
                return None
            captured: Tensor = forward_op(scores, _as_float32(goal), depth, needs_gradient, self._name)[0]
            return captured

        if is_transformed() or not has_own_memory(scores) or not (goal is None or has_own_memory(goal)):
            return None
        sources = new_sources(scores) if needs_gradient else None
        corrected, is_in_range = self._library.forward(scores, _as_float32(goal), depth, sources)
        if not is_in_range:
            return None
        if sources is not None:
            corrected = attach(scores, (self._library, corrected, sources))
        return corrected

    def loss(self, scores: Tensor, goal: Tensor | None) -> Tensor | None:
        return None

    def _fits(self, scores: object, goal: object, strata: object) -> bool:
        return (
            isinstance(scores, Tensor)
            and scores.dtype is torch.float32
            and scores.is_cpu
            and not scores.is_nested
            and scores.dim() > 0
            and scores.shape[-1] == self._width
            and (goal is None or (isinstance(goal, Tensor) and goal.is_cpu and goal.shape == scores.shape))
            and (strata is None or (self._takes_strata and isinstance(strata, int) and strata >= 0))
        )


def _as_float32(goal: Tensor | None) -> Tensor | None:
    if goal is None or (goal.dtype is torch.float32 and not goal.requires_grad):
        return goal
    return (goal > 0.5).float()
