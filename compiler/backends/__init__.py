"""Back ends: they build a C or Triton kernel for a shield, launch it on tensors, and bind it to autograd."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Literal, get_args

from ...runtime.errors import ShieldError
from ..circuit.definition import Definition

if TYPE_CHECKING:
    from ...runtime.module import Kernel
    from .native_sequences import SequenceKernel

Backend = Literal["torch", "native", "triton"]


def build_kernels(
    backend: Backend, definition: Definition, name: Callable[[], str]
) -> tuple["Kernel | None", "SequenceKernel | None"]:
    """One for rows, or one for sequences. Equal shields have the same `name`, and share what is built."""
    if backend not in get_args(Backend):
        raise ShieldError(f"expected the backend {', '.join(get_args(Backend))}; found {backend!r}")
    if backend == "native" and definition.scan:
        return None, import_module(".native_sequences", __package__).SequenceKernel(definition)
    if backend == "torch" or definition.scan:
        return None, None
    return import_module(f".{backend}", __package__).build(definition, name()), None
