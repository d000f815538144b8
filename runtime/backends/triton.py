"""`backend="triton"`: a whole shield in one GPU kernel launch, and its gradient in one more. See docs/gpu.md."""

import hashlib
from typing import Any
from weakref import WeakValueDictionary

import msgspec
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from ...compiler import seam
from ..stored.manifest import Manifest
from . import Kernel

# A block is one warp, with a row for each thread. The kernels have no barriers, and rely on that.
_ROWS = 32
_OPTIONS = {"num_warps": 1, "enable_fp_fusion": False}
# A grid is no larger than fills a GPU, nor than keeps its tables within this memory.
_MOST_BLOCKS = 4096
_SCRATCH_BYTES = 256 << 20

_DTYPES: dict[torch.dtype, seam.DType] = {
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
    torch.float32: "float32",
}
_GOAL_DTYPES = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, *_DTYPES, torch.float64)


def build(manifest: Manifest) -> Kernel:
    seam.require_triton()
    return _TritonKernel(manifest)


class _TritonKernel:
    """Decides which calls the kernels take. torch.compile traces this class, and stops at the operators."""

    def __init__(self, manifest: Manifest) -> None:
        kernels = seam.triton_kernels()
        is_interpreted = not isinstance(kernels.forward, kernels.triton.JITFunction)
        self._device_types = ("cuda", "cpu") if is_interpreted else ("cuda",)
        # Named by content, so that equal shields share their tables and what torch.compile has learnt.
        content = manifest.plan, manifest.settings, manifest.labels.count, manifest.labels.softmax
        self._name = hashlib.sha256(msgspec.json.encode(content)).hexdigest()
        self._launcher = _launchers.get(self._name) or _launchers.setdefault(self._name, _Launcher(manifest))
        definition = self._launcher.definition
        self._width, self._depth = definition.width, len(definition.correct.strata)
        self._dtypes = tuple(dtype for dtype, name in _DTYPES.items() if name not in definition.dtype_errors)
        self._checks_range = bool(definition.range_error)
        self._traces = definition.training.tracing is not None
        self._takes_goal = self._traces and "goal" not in definition.training.refusals

    def __call__(self, scores: Tensor, goal: Tensor | None, strata: int | None) -> Tensor | None:
        depth = self._depth if strata is None else strata
        if not isinstance(depth, int) or depth < 0 or not self._takes(scores, goal, strata):
            return None
        rows = scores.reshape(-1, self._width)
        goal_rows = None if goal is None else goal.detach().reshape(-1, self._width)
        wants_sources = self._traces and scores.requires_grad and torch.is_grad_enabled()
        results: Tensor = _correct(rows, goal_rows, self._name, min(depth, self._depth), wants_sources)[0]
        return results.reshape(scores.shape)

    def loss(self, scores: Tensor, goal: Tensor | None) -> Tensor | None:
        return None

    def _takes(self, scores: Tensor, goal: Tensor | None, strata: int | None) -> bool:
        if not (
            isinstance(scores, Tensor)
            and scores.dtype in self._dtypes
            and scores.device.type in self._device_types
            and not _needs_torch_operators(scores)
            and scores.shape[-1:] == (self._width,)
            and scores.numel() > 0
            and (self._takes_goal or (goal is None and strata is None))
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


class _Launcher:
    """Launches the forward kernel for one shield, and keeps its listings on each device that it has met."""

    def __init__(self, manifest: Manifest) -> None:
        self.definition = seam.lower(manifest)
        self._moved: dict[tuple[torch.device, torch.dtype, int], Any] = {}

    def __call__(self, rows: Tensor, order: int, depth: int, **tensors: Tensor | None) -> None:
        kind = rows.device, rows.dtype, order
        if kind not in self._moved:
            # With a goal and without at once, so that no later call copies from the host.
            listings, numbers, constants = seam.list_for_triton(self.definition, _DTYPES[rows.dtype], order)
            moved = [(each[0], torch.tensor(each, device=rows.device)) for each in listings]
            self._moved[kind] = moved, {**constants, "numbers": rows.new_tensor(numbers, dtype=torch.float32)}
        listings, constants = self._moved[kind]

        tensors = dict.fromkeys(("gradients", "goal", "sources", "slopes")) | tensors
        has_goal, other = tensors["goal"] is not None, tensors["gradients" if order else "goal"]
        value_slots, routine = (0, None) if has_goal else listings[0]
        key_slots, program = listings[1 + has_goal] if has_goal or tensors["sources"] is not None else (0, None)
        strides = (0, 0) if other is None else other.stride()
        arguments: dict[str, Any] = {**tensors, **constants, "routine": routine, "program": program, "depth": depth}
        arguments.update(scores=rows, other_row_stride=strides[0], other_column_stride=strides[1])
        scratch = {"values": (value_slots, torch.float32), "keys": (key_slots, torch.int64)}
        _launch(seam.triton_kernels().forward, rows, scratch, **arguments)


# An operator takes only tensors and plain values, so it finds its shield by name.
_launchers: WeakValueDictionary[str, _Launcher] = WeakValueDictionary()


def _launch(kernel: Any, rows: Tensor, scratch: dict[str, tuple[int, torch.dtype]], **arguments: Any) -> None:
    """`scratch` has the slots and dtype of each table. They belong to the call, so that streams can share a shield."""
    affordable = _SCRATCH_BYTES // (_ROWS * sum(slots * dtype.itemsize for slots, dtype in scratch.values()))
    blocks = max(1, min((rows.size(0) + _ROWS - 1) // _ROWS, _MOST_BLOCKS, affordable))
    for name, (slots, dtype) in scratch.items():
        arguments[name] = rows.new_empty(blocks * slots * _ROWS, dtype=dtype) if slots else None
    arguments.update(num_rows=rows.size(0), width=rows.size(1), row_stride=rows.stride(0), column_stride=rows.stride(1))
    with torch.cuda.device_of(rows):  # type: ignore[no-untyped-call]
        kernel[(blocks,)](**arguments, ROWS=_ROWS, **_OPTIONS)


@torch.library.custom_op("shieldc::triton_correct", mutates_args=())
def _correct(rows: Tensor, goal: Tensor | None, name: str, depth: int, traced: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The results, and if `traced` the column that each came from and its slope. The column after the last is none."""
    results, sources, slopes = _empty_outputs(rows, goal, name, depth, traced)
    wanted = {"sources": sources, "slopes": slopes} if traced else {}
    _launchers[name](rows, 0, depth, goal=goal, results=results, **wanted)
    return results, sources, slopes


def _empty_outputs(rows: Tensor, goal: Tensor | None, name: str, depth: int, traced: bool) -> tuple[Tensor, ...]:
    shape = rows.shape if traced else (0,)
    return _empty(rows), rows.new_empty(shape, dtype=torch.int32), rows.new_empty(shape, dtype=torch.float32)


@torch.library.custom_op("shieldc::triton_add_to_sources", mutates_args=())
def _add_to_sources(gradients: Tensor, sources: Tensor, slopes: Tensor) -> Tensor:
    totals = _empty(gradients)
    scratch = {"values": (gradients.size(1) + 1, torch.float32)}
    tensors = {"gradients": gradients, "sources": sources.contiguous(), "slopes": slopes.contiguous()}
    _launch(seam.triton_kernels().backward, gradients, scratch, totals=totals, **tensors)
    return totals


@torch.library.custom_op("shieldc::triton_adjoint", mutates_args=())
def _adjoint(rows: Tensor, gradients: Tensor, name: str, order: int) -> Tensor:
    """The gradient of the rows, from that of the results of the order before."""
    totals = _empty(rows)
    _launchers[name](rows, order, 0, gradients=gradients, results=totals)
    return totals


def _empty(rows: Tensor, *_: object) -> Tensor:
    return rows.new_empty(rows.shape)


def _keep_for_correct(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    rows, _, ctx.name, _, ctx.traced = inputs
    ctx.launcher = _launchers[ctx.name]  # The graph may outlive the shield.
    ctx.set_materialize_grads(False)  # Or backward would launch a kernel to fill the sources' gradient with zeros.
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*(output[1:] if ctx.traced else [rows]))


def _correct_backward(ctx: Any, gradients: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    if gradients is None:
        return (None,) * 5
    kept = ctx.saved_tensors
    totals = _add_to_sources(gradients, *kept) if ctx.traced else _adjoint(*kept, gradients, ctx.name, 1)
    return totals, None, None, None, None


def _keep_for_add_to_sources(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:])


def _add_to_sources_backward(ctx: Any, totals: Tensor) -> tuple[Tensor, None, None]:
    sources, slopes = ctx.saved_tensors
    return (slopes * torch.constant_pad_nd(totals, [0, 1]).gather(1, sources.long())).to(totals.dtype), None, None


def _keep_for_adjoint(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    rows, gradients, ctx.name, ctx.order = inputs
    ctx.launcher = _launchers[ctx.name]
    ctx.save_for_backward(rows, gradients)


def _adjoint_backward(ctx: Any, totals: Tensor) -> tuple[Tensor | None, ...]:
    both = _adjoint(torch.cat(ctx.saved_tensors, 1), totals, ctx.name, ctx.order + 1)
    return both[:, : totals.size(1)], both[:, totals.size(1) :], None, None


_correct.register_fake(_empty_outputs)
_correct.register_autograd(_correct_backward, setup_context=_keep_for_correct)
_add_to_sources.register_fake(_empty)
_add_to_sources.register_autograd(_add_to_sources_backward, setup_context=_keep_for_add_to_sources)
_adjoint.register_fake(_empty)
_adjoint.register_autograd(_adjoint_backward, setup_context=_keep_for_adjoint)
