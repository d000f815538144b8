"""`backend="triton"`: a whole shield or its likelihood in one GPU kernel, and the gradient in one more.

See docs/backends.md.
"""

from importlib import import_module

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from ...runtime.errors import ShieldError
from ...runtime.module import Kernel
from ..circuit.definition import Definition
from ..support.versions import require_version
from . import triton_launcher, triton_operators
from .triton_launcher import DTYPES, Launcher, is_interpreted

_GOAL_DTYPES = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, *DTYPES, torch.float64)
_LEAST_TRITON = "3.7"


def build(definition: Definition, name: str) -> Kernel:
    try:
        require_version("triton", import_module("triton").__version__, _LEAST_TRITON, 'backend="triton"')
    except ModuleNotFoundError as error:
        if error.name != "triton":
            raise
        raise ShieldError(
            'backend="triton" needs triton, which runs on Linux; in a clone of shieldc, run pip install ".[triton]"'
        ) from error
    return _TritonKernel(definition, name)


class _TritonKernel:
    """Decides which calls the kernels take. torch.compile traces this class, and stops at the operators."""

    def __init__(self, definition: Definition, name: str) -> None:
        # ROCm's devices are called "cuda" too, but in its warps of 64 a row would have two threads, which race.
        self._device_types = (("cuda",) if torch.version.hip is None else ()) + (("cpu",) if is_interpreted() else ())
        # Equal shields share a launcher, and so their tables and what torch.compile has cached.
        self._name, self._launcher = name, triton_launcher.launchers.setdefault(name, Launcher(definition))
        self._width, self._depth = definition.width, len(definition.correct.strata)
        self._refused_dtypes = tuple(dtype for dtype, name in DTYPES.items() if name in definition.dtype_errors)
        self._checks_range = bool(definition.range_error)
        self._traces = definition.training.source_gradient is not None
        self._takes_goal = "goal" not in definition.training.refusals
        # A kernel that does not trace sources cannot stop after some of the strata.
        self._fewest_strata = 0 if self._traces else definition.training.strata
        self._has_goal_routines = definition.training.goals is not None
        self._has_likelihood = definition.training.likelihood is not None

    def __call__(self, scores: Tensor, goal: Tensor | None, strata: int | None) -> Tensor | None:
        if not (
            (strata is None or (isinstance(strata, int) and strata >= self._fewest_strata))
            and (self._takes_goal or (goal is None and strata is None))
            and self._takes(scores, goal)
            and scores.dtype not in self._refused_dtypes
        ):
            return None
        results: Tensor
        if goal is not None and self._has_goal_routines:
            results = triton_operators.run(*_as_rows(scores, goal > 0.5), None, self._name, "with_goal", 0)
            return results.reshape(scores.shape)
        if not self._traces:
            goal, strata = None, None
        depth = self._depth if strata is None else min(strata, self._depth)
        traced = self._traces and scores.requires_grad and torch.is_grad_enabled()
        results, _, _ = triton_operators.correct(*_as_rows(scores, goal), self._name, depth, traced)
        return results.reshape(scores.shape)

    def loss(self, scores: Tensor, goal: Tensor | None) -> Tensor | None:
        if not (self._has_likelihood and self._takes(scores, goal)):
            return None
        routine = "semantic_loss" if goal is None else "nll"
        mean: Tensor = triton_operators.run(*_as_rows(scores, goal), None, self._name, routine, 0)
        return mean

    def _takes(self, scores: Tensor, goal: Tensor | None) -> bool:
        if not (
            isinstance(scores, Tensor)
            and scores.dtype in DTYPES
            and scores.device.type in self._device_types
            and not _needs_torch_operators(scores)
            and scores.shape[-1:] == (self._width,)
            and scores.numel() > 0
        ):
            return False
        if goal is not None and not (
            isinstance(goal, Tensor)
            and goal.dtype in _GOAL_DTYPES
            and goal.device == scores.device
            and goal.shape == scores.shape
        ):
            return False
        # As in the torch code, only on the CPU: anywhere else the host would have to wait for the answer.
        if self._checks_range and scores.is_cpu and not torch.compiler.is_compiling():
            return not ((scores < 0) | (scores > 1)).any()
        return True


def _needs_torch_operators(scores: Tensor) -> bool:
    """An exported graph must run without shieldc, and the operators here have rules for plain backward only."""
    return (
        torch.compiler.is_exporting()
        or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        or torch._C._are_functorch_transforms_active()
        or unpack_dual(scores).tangent is not None  # type: ignore[no-untyped-call]
    )


def _as_rows(scores: Tensor, goal: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Reshapes to (outer, inner, labels). With two axes of rows, images with labels in `dim=1` need no copy."""
    shape = scores.size(0) if scores.dim() > 1 else 1, -1, scores.size(-1)
    return scores.reshape(shape), None if goal is None else goal.detach().reshape(shape)
