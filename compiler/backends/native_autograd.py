"""Autograd bindings for a C library: a function for eager mode, and custom ops for `torch.compile`.

Calling a custom op costs several times what a small batch does, so eager mode goes around it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...runtime.errors import ShieldError
from .native_library import Library, new_sources

# An op takes no Python objects, so it finds its library by name. Libraries are never unloaded.
LIBRARIES: dict[str, Library] = {}

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def has_own_memory(tensor: Tensor) -> bool:
    """Whether C can read the tensor: false for sparse tensors, subclasses and `vmap`'s wrappers."""
    return type(tensor) in _PLAIN_TYPES and torch._C._has_storage(tensor)


def is_transformed() -> bool:
    """Whether something other than backward mode is watching torch's operators, and would miss a call to C."""
    return (
        torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
    )


def is_plain_backward(gradient: Tensor) -> bool:
    """Whether C may take a backward pass: it is not to be differentiated again, nor batched."""
    return not (torch.is_grad_enabled() or is_transformed()) and has_own_memory(gradient)


class _Attach(torch.autograd.Function):
    """Attaches a gradient to computed results. They come in a tuple so that autograd does not take them for inputs."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, computed: tuple[Library, Tensor, Tensor]) -> Tensor:
        ctx.library, corrected, sources = computed
        ctx.save_for_backward(sources)
        return corrected

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (sources,) = ctx.saved_tensors
        if not is_plain_backward(gradient):
            return _backward_in_torch(gradient, sources), None
        return ctx.library.backward(gradient, sources), None


# The Python half of `apply` only prepares for function transforms, which never get this far.
attach: Callable[[Tensor, tuple[Library, Tensor, Tensor]], Tensor] = super(torch.autograd.Function, _Attach).apply


def _backward_in_torch(gradient: Tensor, sources: Tensor) -> Tensor:
    """Scatters the gradient to its sources. This is slower than C, but can be batched and differentiated again."""
    width = sources.size(-1)
    with_constant = gradient.new_zeros([*sources.shape[:-1], width + 1])
    return with_constant.scatter_add(-1, sources.abs().long() - 1, gradient * sources.sign()).narrow(-1, 0, width)


@torch.library.custom_op("shieldc::native_forward", mutates_args=(), device_types="cpu")
def forward_op(scores: Tensor, goal: Tensor | None, strata: int, traces: bool, library: str) -> tuple[Tensor, Tensor]:
    """Like the torch code in a captured graph, it does not raise for a score out of range."""
    loaded = _checked(library, scores, goal, torch.float32, needs_tracing=traces or goal is not None)
    sources = new_sources(scores if traces else scores.new_empty(0))
    return loaded.forward(scores, goal, strata, sources if traces else None)[0], sources


@torch.library.custom_op("shieldc::native_backward", mutates_args=(), device_types="cpu")
def backward_op(gradient: Tensor, sources: Tensor, library: str) -> Tensor:
    return _checked(library, gradient, sources, torch.int32, needs_tracing=True).backward(gradient, sources)


def _checked(name: str, values: Tensor, other: Tensor | None, other_dtype: torch.dtype, needs_tracing: bool) -> Library:
    """Returns the named library if the tensors fit it. Anyone can call an op, and C would read out of bounds."""
    library = LIBRARIES.get(name)
    if (
        library is None
        or (needs_tracing and not library.traces_scores)
        or (values.dtype, values.shape[-1:]) != (torch.float32, (library.width,))
        or (other is not None and (other.dtype, other.shape) != (other_dtype, values.shape))
    ):
        raise ShieldError("the arguments fit no native kernel that is loaded; call the Shield, not its op")
    return library


@forward_op.register_fake
def _fake_forward(
    scores: Tensor, goal: Tensor | None, strata: int, traces: bool, library: str
) -> tuple[Tensor, Tensor]:
    return scores.new_empty(scores.shape), new_sources(scores if traces else scores.new_empty(0))


@backward_op.register_fake
def _fake_backward(gradient: Tensor, sources: Tensor, library: str) -> Tensor:
    return gradient.new_empty(gradient.shape)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.library = inputs[-1]
    ctx.save_for_backward(output[1])


def _backward(ctx: Any, gradient: Tensor, _: Tensor | None) -> tuple[Tensor | None, ...]:
    return backward_op(gradient, *ctx.saved_tensors, ctx.library), None, None, None, None


forward_op.register_autograd(_backward, setup_context=_setup_context)
