"""`backend="native"`: decides which calls the C kernel takes, and leaves the others to the torch code."""

import torch
from torch import Tensor

from ...runtime.module import Kernel
from ..circuit.definition import Definition
from .native_autograd import LIBRARIES, attach, forward_op, has_own_memory, is_transformed
from .native_library import Library, new_sources
from .native_training import Training

# Older releases of torch cannot tell compiling from exporting, so there the torch code is captured.
_is_exporting = getattr(torch.compiler, "is_exporting", lambda: True)


def build(definition: Definition, name: str) -> Kernel:
    return _NativeKernel(definition, name)


class _NativeKernel:
    def __init__(self, definition: Definition, name: str) -> None:
        self._library = library = Library(definition)
        self._training, training = Training(definition, library), definition.training
        self._width, self._depth, self._has_likelihood = library.width, library.depth, bool(training.likelihood)
        self._traces, self._only_traces = bool(training.source_gradient), library.traces_scores
        self._strata = None if "goal" in training.refusals else training.strata
        self._has_goal_routines, self._name = bool(training.goals), name
        LIBRARIES.setdefault(name, library)

    def __call__(self, scores: Tensor, goal: Tensor | None, strata: int | None) -> Tensor | None:
        if not fits(scores, goal, self._width):
            return None
        if goal is not None or strata is not None:
            # A kernel that does not trace sources cannot stop after some of the strata.
            fewest = 0 if self._traces else self._strata
            if fewest is None or not (strata is None or (isinstance(strata, int) and strata >= fewest)):
                return None
        if not self._traces:
            goal, strata = goal if self._has_goal_routines else None, None
        needs_gradient = scores.requires_grad and torch.is_grad_enabled()
        needs_routines = not self._only_traces and (needs_gradient or goal is not None)
        depth = self._depth if strata is None else min(strata, self._depth)

        if torch.compiler.is_compiling():
            # An exported graph must run where this library is not loaded.
            if needs_routines or _is_exporting() or torch._C._are_functorch_transforms_active():
                return None
            captured: Tensor = forward_op(scores, _as_float32(goal), depth, needs_gradient, self._name)[0]
            return captured

        if not is_plain(scores, goal):
            return None
        if needs_routines:
            if self._traces:
                return self._training.with_thresholds(scores, _as_float32(goal), depth, needs_gradient)
            return self._training.with_gradient(scores) if goal is None else self._training.with_goal(scores, goal)
        sources = new_sources(scores) if needs_gradient else None
        corrected, is_in_range = self._library.forward(scores, _as_float32(goal), depth, sources)
        if not is_in_range:
            return None
        if sources is not None:
            corrected = attach(scores, (self._library, corrected, sources))
        return corrected

    def loss(self, scores: Tensor, goal: Tensor | None) -> Tensor | None:
        if torch.compiler.is_compiling() or not self._has_likelihood:
            return None
        if not fits(scores, goal, self._width) or not is_plain(scores, goal):
            return None
        return self._training.loss(scores, goal, scores.requires_grad and torch.is_grad_enabled())


def fits(scores: object, goal: object, width: int) -> bool:
    return (
        isinstance(scores, Tensor)
        and scores.dtype is torch.float32
        and scores.is_cpu
        and not scores.is_nested
        and scores.dim() > 0
        and scores.shape[-1] == width
        and (goal is None or (isinstance(goal, Tensor) and goal.is_cpu and goal.shape == scores.shape))
    )


def is_plain(scores: Tensor, goal: Tensor | None) -> bool:
    return not is_transformed() and has_own_memory(scores) and (goal is None or has_own_memory(goal))


def _as_float32(goal: Tensor | None) -> Tensor | None:
    if goal is None or (goal.dtype is torch.float32 and not goal.requires_grad):
        return goal
    return (goal > 0.5).float()
