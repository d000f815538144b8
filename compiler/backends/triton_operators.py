"""The Triton kernels as torch custom operators, with their shapes and gradients. `name` identifies a launcher."""

from typing import Any

import torch
from torch import Tensor

from . import triton_launcher


@torch.library.custom_op("shieldc::triton_correct", mutates_args=())
def correct(rows: Tensor, goal: Tensor | None, name: str, depth: int, traced: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the corrected rows and, if `traced`, each result's source column and its derivative by that column."""
    sources, slopes = _empty_trace(rows, traced)
    wanted = (sources, slopes) if traced else (None, None)
    return triton_launcher.launchers[name].correct(rows, goal, depth, *wanted), sources, slopes


@torch.library.custom_op("shieldc::triton_run", mutates_args=())
def run(rows: Tensor, goal: Tensor | None, gradients: Tensor | None, name: str, routine: str, order: int) -> Tensor:
    """Runs a routine, or for an `order` above 0 the backward pass of the order before. A loss returns its mean."""
    launcher = triton_launcher.launchers[name]
    if _is_loss(routine, order):
        return launcher.loss(rows, goal, routine)
    return launcher.adjoint(rows, goal, gradients, routine, order)


@torch.library.custom_op("shieldc::triton_add_to_sources", mutates_args=())
def _add_to_sources(gradients: Tensor, sources: Tensor, slopes: Tensor) -> Tensor:
    return triton_launcher.add_to_sources(gradients, sources, slopes)


def _is_loss(routine: str, order: int) -> bool:
    return routine in triton_launcher.LOSSES and not order


def _empty_trace(rows: Tensor, traced: bool) -> tuple[Tensor, Tensor]:
    """Allocates the sources and the slopes, with the columns as the first axis."""
    shape = (rows.size(2), rows.size(0), rows.size(1)) if traced else (0,)
    return rows.new_empty(shape, dtype=torch.int32), rows.new_empty(shape, dtype=torch.float32)


def _setup_correct(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    rows, _, ctx.shield, _, ctx.traced = inputs
    ctx.launcher = triton_launcher.launchers[ctx.shield]  # Keeps it alive, since the graph may outlive the shield.
    ctx.set_materialize_grads(False)  # Or backward would launch a kernel to fill the sources' gradient with zeros.
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*(output[1:] if ctx.traced else [rows, None]))


def _correct_backward(ctx: Any, gradients: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    if gradients is None:
        return (None,) * 5
    saved = ctx.saved_tensors
    totals = _add_to_sources(gradients, *saved) if ctx.traced else run(*saved, gradients, ctx.shield, "correct", 1)
    return totals, None, None, None, None


def _setup_run(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.shield, ctx.routine, ctx.order = inputs
    ctx.launcher = triton_launcher.launchers[ctx.shield]
    ctx.save_for_backward(*tensors)


def _run_backward(ctx: Any, totals: Tensor) -> tuple[Tensor | None, ...]:
    rows, goal, gradients = ctx.saved_tensors
    width, next_order = rows.size(2), (ctx.shield, ctx.routine, ctx.order + 1)
    if _is_loss(ctx.routine, ctx.order):
        totals = totals.expand(rows.size(0), rows.size(1), 1)
    if gradients is None:
        return run(rows, goal, totals, *next_order), None, None, None, None, None
    both = run(torch.cat([rows, gradients], 2), goal, totals, *next_order)
    return both[..., :width], None, both[..., width:], None, None, None


def _setup_add_to_sources(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:])


def _add_to_sources_backward(ctx: Any, totals: Tensor) -> tuple[Tensor, None, None]:
    sources, slopes = (each.permute(1, 2, 0) for each in ctx.saved_tensors)
    return (slopes * torch.constant_pad_nd(totals, [0, 1]).gather(2, sources.long())).to(totals.dtype), None, None


correct.register_fake(lambda rows, goal, name, depth, traced: (rows.new_empty(rows.shape), *_empty_trace(rows, traced)))
correct.register_autograd(_correct_backward, setup_context=_setup_correct)
run.register_fake(
    lambda rows, goal, gradients, name, routine, order: rows.new_empty(() if _is_loss(routine, order) else rows.shape)
)
run.register_autograd(_run_backward, setup_context=_setup_run)
_add_to_sources.register_fake(lambda gradients, sources, slopes: gradients.new_empty(gradients.shape))
_add_to_sources.register_autograd(_add_to_sources_backward, setup_context=_setup_add_to_sources)
