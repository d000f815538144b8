"""`backend="triton"`: all strata in one GPU kernel launch, and their gradient in one more. See docs/gpu.md."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

import msgspec
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from ..errors import ShieldError
from ..stored.manifest import Manifest
from ..stored.plan import CERTAIN, Program, Step
from . import Kernel

# A block of threads works on this many slots and rows at once. Powers of two, and not tuned on a GPU.
_LANES = 32
_ROWS = 16
# The forward grid is no larger than fills a GPU, nor than keeps its tables within this memory.
_MOST_BLOCKS = 2048
_SCRATCH_BYTES = 256 << 20

_GOAL_DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
)


def build(manifest: Manifest) -> Kernel:
    return _TritonKernel(manifest)


def _kernels() -> ModuleType:
    try:
        return import_module("shieldc.compiler.targets.triton.kernels")
    except ModuleNotFoundError as error:
        if error.name != "triton":
            raise
        raise ShieldError(
            'backend="triton" needs triton, which runs on Linux; in a clone of shieldc, run pip install ".[triton]"'
        ) from error


class _TritonKernel:
    """Decides which calls the kernels take. torch.compile traces this class, and stops at the operators."""

    def __init__(self, manifest: Manifest) -> None:
        settings, kernels = manifest.settings, _kernels()
        self._width = manifest.labels.count
        self._depth = len(manifest.strata)
        self._falls_back = bool(settings.thresholds or settings.detection_threshold) or settings.repair == "optimal"
        self._checks_range = settings.range_check and settings.scores == "probabilities"
        is_interpreted = not isinstance(kernels.forward, kernels.triton.JITFunction)
        self._device_types = ("cuda", "cpu") if is_interpreted else ("cuda",)
        # Named by content, so that equal shields share their tables and what torch.compile has learnt.
        self._name = hashlib.sha256(msgspec.json.encode((manifest.plan, settings.scores))).hexdigest()
        self._launcher = _launchers.get(self._name) or _launchers.setdefault(self._name, _Launcher(manifest))

    def __call__(self, scores: Tensor, goal: Tensor | None, strata: int | None) -> Tensor | None:
        depth = self._depth if strata is None else strata
        if self._falls_back or not isinstance(depth, int) or depth < 0 or not self._takes(scores, goal):
            return None
        rows = scores.reshape(-1, self._width)
        goal_rows = None if goal is None else goal.detach().reshape(-1, self._width)
        wants_sources = scores.requires_grad and torch.is_grad_enabled()
        results: Tensor = _correct(rows, goal_rows, self._name, min(depth, self._depth), wants_sources)[0]
        return results.reshape(scores.shape)

    def _takes(self, scores: Tensor, goal: Tensor | None) -> bool:
        if not (
            isinstance(scores, Tensor)
            and scores.dtype == torch.float32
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


@dataclass(frozen=True)
class _Tables:
    """A program as the forward kernel reads it."""

    program: Program
    slots: int
    # How many tiles make up the first 0, 1, 2... strata.
    tiles_up_to: list[int]
    tensors: dict[str, Tensor]


def _tabulate(program: Program, device: torch.device) -> _Tables:
    kernels = _kernels()
    codes = {"min": kernels.MIN.value, "max": kernels.MAX.value, "not": kernels.NOT.value}
    tiles: list[tuple[int, ...]] = []
    operands: list[int] = []
    tiles_up_to, slots = [0], program.slots
    for stratum in program.strata:
        for step in (part for whole in stratum for part in _safe_to_split(whole, spare=program.slots)):
            slots = max(slots, step.out + step.size)
            for first in range(0, step.size, _LANES):
                size = min(_LANES, step.size - first)
                tiles.append((codes[step.op], step.out + first, size, len(step.args), len(operands)))
                operands.extend(slot for arg in step.args for slot in arg[first : first + size])
        tiles_up_to.append(len(tiles))
    slot_of = sorted(range(len(program.columns)), key=program.columns.__getitem__)
    tensors = {
        "slot_of": torch.tensor(slot_of, dtype=torch.int32, device=device),
        "limited": torch.tensor(program.floors + program.ceilings, dtype=torch.int32, device=device),
        "tiles": torch.tensor(tiles, dtype=torch.int64, device=device),
        "operands": torch.tensor(operands, dtype=torch.int32, device=device),
    }
    return _Tables(program, slots, tiles_up_to, tensors)


def _safe_to_split(step: Step, spare: int) -> Iterator[Step]:
    """A step reads before it writes. If one result lands on a later one's operand, go by way of spare slots."""
    if any(step.out <= slot < step.out + index for arg in step.args for index, slot in enumerate(arg)):
        yield Step(step.op, spare, step.args)
        yield Step("min", step.out, (tuple(range(spare, spare + step.size)),))
    else:
        yield step


class _Launcher:
    """Launches the forward kernel for one plan, and keeps its tables on each device that it has met."""

    def __init__(self, manifest: Manifest) -> None:
        self._plan = manifest.plan
        self._scores = manifest.settings.scores
        self._tables: dict[torch.device, tuple[_Tables, _Tables]] = {}

    def __call__(self, rows: Tensor, goal: Tensor | None, depth: int, results: Tensor, sources: Tensor | None) -> None:
        device = rows.device
        if device not in self._tables:
            # Both at once, so that no later call copies from the host.
            assert self._plan.with_goal is not None
            self._tables[device] = _tabulate(self._plan.correct, device), _tabulate(self._plan.with_goal, device)
        tables = self._tables[device][goal is not None]
        program = tables.program

        has_values, has_keys = goal is None, goal is not None or sources is not None
        cells = tables.slots * _ROWS
        affordable = _SCRATCH_BYTES // (cells * (torch.float32.itemsize * has_values + torch.int64.itemsize * has_keys))
        blocks = max(1, min(_row_blocks(rows), _MOST_BLOCKS, affordable))
        with torch.cuda.device_of(rows):  # type: ignore[no-untyped-call]
            _kernels().forward[(blocks,)](
                scores=rows,
                goal=goal,
                results=results,
                sources=sources,
                # Scratch belongs to the call, so that streams and threads can share a shield.
                values=rows.new_empty(blocks * cells) if has_values else None,
                keys=rows.new_empty(blocks * cells, dtype=torch.int64) if has_keys else None,
                **tables.tensors,
                **_layout(rows),
                goal_row_stride=0 if goal is None else goal.stride(0),
                goal_column_stride=0 if goal is None else goal.stride(1),
                slots=tables.slots,
                loaded=len(program.columns),
                ruled=program.ruled,
                floors=len(program.floors),
                limits=len(program.floors) + len(program.ceilings),
                num_tiles=tables.tiles_up_to[depth],
                CERTAIN=CERTAIN[self._scores],
                LOGITS=self._scores == "logits",
            )


# An operator takes only tensors and plain values, so it finds its plan by name.
_launchers: WeakValueDictionary[str, _Launcher] = WeakValueDictionary()


def _row_blocks(rows: Tensor) -> int:
    return (rows.size(0) + _ROWS - 1) // _ROWS


def _layout(rows: Tensor) -> dict[str, int]:
    return {
        "num_rows": rows.size(0),
        "width": rows.size(1),
        "row_stride": rows.stride(0),
        "column_stride": rows.stride(1),
        "LANES": _LANES,
        "ROWS": _ROWS,
    }


@torch.library.custom_op("shieldc::triton_correct", mutates_args=())
def _correct(rows: Tensor, goal: Tensor | None, plan: str, depth: int, wants_sources: bool) -> tuple[Tensor, Tensor]:
    """The results, and if wanted the source of each: ±(1 + its input's column), or 0 if it has no gradient."""
    results, sources = _empty_outputs(rows, goal, plan, depth, wants_sources)
    _launchers[plan](rows, goal, depth, results, sources if wants_sources else None)
    return results, sources


def _empty_outputs(
    rows: Tensor, goal: Tensor | None, plan: str, depth: int, wants_sources: bool
) -> tuple[Tensor, Tensor]:
    return rows.new_empty(rows.shape), rows.new_empty(rows.shape if wants_sources else (0,), dtype=torch.int32)


@torch.library.custom_op("shieldc::triton_add_to_sources", mutates_args=())
def _add_to_sources(gradients: Tensor, sources: Tensor) -> Tensor:
    totals = _empty_totals(gradients, sources)
    with torch.cuda.device_of(gradients):  # type: ignore[no-untyped-call]
        _kernels().backward[(_row_blocks(gradients),)](
            gradients=gradients, sources=sources.contiguous(), totals=totals, **_layout(gradients)
        )
    return totals


def _empty_totals(gradients: Tensor, sources: Tensor) -> Tensor:
    return gradients.new_empty(gradients.shape)


def _keep_output_sources(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)  # Or backward would launch a kernel to fill the sources' gradient with zeros.
    ctx.save_for_backward(output[1])


def _correct_backward(ctx: Any, gradients: Tensor | None, _: Tensor | None) -> tuple[Tensor | None, ...]:
    return None if gradients is None else _add_to_sources(gradients, *ctx.saved_tensors), None, None, None, None


def _keep_input_sources(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])


def _add_to_sources_backward(ctx: Any, totals: Tensor) -> tuple[Tensor, None]:
    (sources,) = ctx.saved_tensors
    return sources.sign() * totals.gather(1, (sources.abs().long() - 1).clamp(min=0)), None


_correct.register_fake(_empty_outputs)
_correct.register_autograd(_correct_backward, setup_context=_keep_output_sources)
_add_to_sources.register_fake(_empty_totals)
_add_to_sources.register_autograd(_add_to_sources_backward, setup_context=_keep_input_sources)
