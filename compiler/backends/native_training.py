"""Eager-mode losses in C, and the gradients that take more than tracing each result to its source.

C gives first derivatives. For higher or batched ones, the backward pass runs the torch code and differentiates that.
"""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..circuit.definition import Definition
from ..targets.torch.module import module_of
from .native_autograd import is_plain_backward
from .native_library import Library, Routines, new_sources


class Training:
    """Each method builds its C on first use, and returns None to leave a call to the torch code."""

    def __init__(self, definition: Definition, library: Library) -> None:
        self._definition, self._library = definition, library
        self._routines = cache(partial(Routines, definition))

    def loss(self, scores: Tensor, goal: Tensor | None, needs_gradient: bool) -> Tensor | None:
        routines = self._routines("semantic_loss" if goal is None else "nll")
        goal = None if goal is None else goal.detach().to(torch.float32, copy=needs_gradient)
        gradients = scores.new_empty(scores.shape) if needs_gradient else None
        mean = routines.mean_loss(scores, goal, gradients)
        if mean is None or gradients is None:
            return mean
        return _attached(scores, _Computed(mean, goal, (gradients,), _scaled, self._loss_in_torch))

    def with_gradient(self, scores: Tensor) -> Tensor | None:
        """Returns the corrected scores, differentiable through the repair's own routine."""
        routines = self._routines("gradient")
        corrected, is_in_range = self._library.forward(scores, None, self._library.depth, None)
        computed = _Computed(corrected, None, (), partial(routines.results, 0), partial(self._correct_in_torch, None))
        return _attached(scores, computed) if is_in_range else None

    def with_goal(self, scores: Tensor, goal: Tensor) -> Tensor | None:
        routines, goal = self._routines("goal"), (goal > 0.5).float()
        corrected = routines.results(0, scores, goal)
        if corrected is None or not (scores.requires_grad and torch.is_grad_enabled()):
            return corrected

        def vjp(scores: Tensor, gradient: Tensor) -> Tensor | None:
            return routines.results(1, scores, goal, gradient)

        return _attached(scores, _Computed(corrected, goal, (), vjp, partial(self._correct_in_torch, None)))

    def with_thresholds(self, scores: Tensor, goal: Tensor | None, depth: int, needs_gradient: bool) -> Tensor | None:
        centre, uncentre, back_to_traced, back_to_scores = (
            partial(self._routines("thresholds").results, number) for number in range(4)
        )

        def vjp(scores: Tensor, gradient: Tensor, traced: Tensor, sources: Tensor) -> Tensor | None:
            of_traced = back_to_traced(scores, traced, gradient)
            assert of_traced is not None
            return back_to_scores(scores, self._library.backward(of_traced, sources), gradient)

        if (centred := centre(scores)) is None:
            return None
        traced, sources = torch.empty_like(centred), new_sources(scores) if needs_gradient else None
        self._library.trace(centred, goal, depth, traced, sources)
        corrected = self._library.forward(scores, None, depth, None)[0] if goal is None else uncentre(scores, traced)
        if corrected is None or sources is None:
            return corrected
        goal, in_torch = None if goal is None else goal > 0.5, partial(self._correct_in_torch, depth)
        return _attached(scores, _Computed(corrected, goal, (traced, sources), vjp, in_torch))

    @cached_property
    def _code(self) -> Any:
        return module_of(self._definition)

    def _loss_in_torch(self, scores: Tensor, goal: Tensor | None) -> Any:
        return self._code.loss(scores, "semantic") if goal is None else self._code.nll(scores, goal)

    def _correct_in_torch(self, strata: int | None, scores: Tensor, goal: Tensor | None) -> Any:
        return self._code.forward(scores, goal, strata)


def _scaled(scores: Tensor, gradient: Tensor, of_rows: Tensor) -> Tensor:
    return of_rows * (gradient.item() / max(scores.numel() // scores.size(-1), 1))


class _Computed(NamedTuple):
    result: Tensor
    goal: Tensor | None
    saved: tuple[Tensor, ...]
    # The vector-Jacobian product: (scores, the result's gradient, *saved) to the scores' gradient, if C can give it.
    vjp: Callable[..., Tensor | None]
    # The result, from the scores and the goal.
    in_torch: Callable[[Tensor, Tensor | None], Tensor]


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, computed: _Computed) -> Tensor:
        ctx.vjp, ctx.in_torch = computed.vjp, computed.in_torch
        ctx.save_for_backward(scores, computed.goal, *computed.saved)
        return computed.result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        scores, goal, *saved = ctx.saved_tensors
        create_graph = torch.is_grad_enabled()
        if is_plain_backward(gradient) and (found := ctx.vjp(scores, gradient, *saved)) is not None:
            return found, None
        with torch.enable_grad():
            result = ctx.in_torch(scores, goal)
        return torch.autograd.grad(result, scores, gradient, create_graph=create_graph)[0], None


def _attached(scores: Tensor, computed: _Computed) -> Tensor:
    """Backward reads a copy of the scores, so the caller may write over them, as with `x[:, :4] = shield(x[:, :4])`."""
    copy = scores.clone(memory_format=torch.contiguous_format)
    attached: Tensor = _Attach.apply(copy, computed)  # type: ignore[no-untyped-call]
    return attached
