"""Back ends: they build a C or Triton kernel for a shield, launch it on tensors, and bind it to autograd."""

from importlib import import_module
from typing import TYPE_CHECKING, Literal, get_args

from ...runtime.errors import ShieldError
from ..circuit.definition import Definition

if TYPE_CHECKING:
    from ...runtime.module import Kernel

Backend = Literal["torch", "native", "triton"]


def build_kernel(backend: Backend, definition: Definition, name: str) -> "Kernel":
    """Builds the back end's kernel. Equal shields have the same `name`, and share what is built."""
    if backend not in get_args(Backend):
        raise ShieldError(f"expected the backend {', '.join(get_args(Backend))}; found {backend!r}")
    kernel: Kernel = import_module(f".{backend}", __package__).build(definition, name)
    return kernel
