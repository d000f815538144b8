"""The Triton kernels as torch operators, with their shapes and gradients. `name` is that of a launcher."""

from typing import Any

import torch
from torch import Tensor

from . import triton_launcher


@torch.library.custom_op("shieldc::triton_correct", mutates_args=())
def correct(rows: Tensor, goal: Tensor | None, name: str, depth: int, traced: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The results, and if `traced` the column that each came from and its slope. The column after the last is none."""
    sources, slopes = _empty_trace(rows, traced)
    wanted = (sources, slopes) if traced else (None, None)
    return triton_launcher.launchers[name].correct(rows, goal, depth, *wanted), sources, slopes


@torch.library.custom_op("shieldc::triton_with_goal", mutates_args=())
def with_goal(rows: Tensor, goal: Tensor, name: str) -> Tensor:
    """For a shield that does not trace. The goal is 1 or 0."""
    return triton_launcher.launchers[name].adjoint(rows, goal, None, "with_goal", 0)


@torch.library.custom_op("shieldc::triton_loss", mutates_args=())
def loss(rows: Tensor, goal: Tensor | None, name: str) -> Tensor:
    """The mean of `nll`, or without a goal that of the semantic loss."""
    return triton_launcher.launchers[name].loss(rows, goal, _loss_routine(goal))


@torch.library.custom_op("shieldc::triton_add_to_sources", mutates_args=())
def _add_to_sources(gradients: Tensor, sources: Tensor, slopes: Tensor) -> Tensor:
    return triton_launcher.add_to_sources(gradients, sources, slopes)


@torch.library.custom_op("shieldc::triton_adjoint", mutates_args=())
def _adjoint(rows: Tensor, goal: Tensor | None, gradients: Tensor, name: str, routine: str, order: int) -> Tensor:
    """The gradient of the rows, from that of the results of the order before."""
    return triton_launcher.launchers[name].adjoint(rows, goal, gradients, routine, order)


def _loss_routine(goal: Tensor | None) -> str:
    return "semantic_loss" if goal is None else "nll"


def _empty(rows: Tensor, *_: object) -> Tensor:
    return rows.new_empty(rows.shape)


def _empty_trace(rows: Tensor, traced: bool) -> tuple[Tensor, Tensor]:
    """The columns are the first axis."""
    shape = (rows.size(2), rows.size(0), rows.size(1)) if traced else (0,)
    return rows.new_empty(shape, dtype=torch.int32), rows.new_empty(shape, dtype=torch.float32)


def _keep(ctx: Any, name: str, *tensors: Tensor | None) -> None:
    ctx.launcher = triton_launcher.launchers[name]  # The graph may outlive the shield.
    ctx.save_for_backward(*tensors)


def _keep_for_correct(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    rows, _, name, _, ctx.traced = inputs
    ctx.set_materialize_grads(False)  # Or backward would launch a kernel to fill the sources' gradient with zeros.
    ctx.mark_non_differentiable(*output[1:])
    _keep(ctx, name, *(output[1:] if ctx.traced else [rows, None]))


def _correct_backward(ctx: Any, gradients: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    if gradients is None:
        return (None,) * 5
    kept, name = ctx.saved_tensors, ctx.launcher.name
    totals = _add_to_sources(gradients, *kept) if ctx.traced else _adjoint(*kept, gradients, name, "correct", 1)
    return totals, None, None, None, None


def _keep_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    rows, goal, name = inputs
    _keep(ctx, name, rows, goal)


def _loss_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
    rows, goal = ctx.saved_tensors
    gradients = gradient.expand(rows.size(0), rows.size(1), 1)
    return _adjoint(rows, goal, gradients, ctx.launcher.name, _loss_routine(goal), 1), None, None


def _with_goal_backward(ctx: Any, gradients: Tensor) -> tuple[Tensor, None, None]:
    return _adjoint(*ctx.saved_tensors, gradients, ctx.launcher.name, "with_goal", 1), None, None


def _keep_for_add_to_sources(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:])


def _add_to_sources_backward(ctx: Any, totals: Tensor) -> tuple[Tensor, None, None]:
    sources, slopes = (each.permute(1, 2, 0) for each in ctx.saved_tensors)
    return (slopes * torch.constant_pad_nd(totals, [0, 1]).gather(2, sources.long())).to(totals.dtype), None, None


def _keep_for_adjoint(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    rows, goal, gradients, name, ctx.routine, ctx.order = inputs
    _keep(ctx, name, rows, goal, gradients)


def _adjoint_backward(ctx: Any, totals: Tensor) -> tuple[Tensor | None, ...]:
    (rows, goal, gradients), width = ctx.saved_tensors, totals.size(2)
    both = _adjoint(torch.cat([rows, gradients], 2), goal, totals, ctx.launcher.name, ctx.routine, ctx.order + 1)
    return both[..., :width], None, both[..., width:], None, None, None


correct.register_fake(lambda rows, goal, name, depth, traced: (_empty(rows), *_empty_trace(rows, traced)))
correct.register_autograd(_correct_backward, setup_context=_keep_for_correct)
loss.register_fake(lambda rows, goal, name: rows.new_empty(()))
loss.register_autograd(_loss_backward, setup_context=_keep_inputs)
with_goal.register_fake(_empty)
with_goal.register_autograd(_with_goal_backward, setup_context=_keep_inputs)
_add_to_sources.register_fake(_empty)
_add_to_sources.register_autograd(_add_to_sources_backward, setup_context=_keep_for_add_to_sources)
_adjoint.register_fake(_empty)
_adjoint.register_autograd(_adjoint_backward, setup_context=_keep_for_adjoint)
