"""The back ends that can run a plan faster than torch's own operators."""

from importlib import import_module
from typing import Literal, Protocol, get_args

from torch import Tensor

from ..errors import ShieldError
from ..stored.manifest import Manifest

Backend = Literal["torch", "native", "triton"]


class Kernel(Protocol):
    def __call__(self, scores: Tensor, goal: Tensor | None, strata: int | None) -> Tensor | None:
        """As `Shield.forward`, or None to leave the call to the torch code, which also words every error."""

    def loss(self, scores: Tensor, goal: Tensor | None) -> Tensor | None:
        """Likewise for `Shield.nll`, or without a goal for the semantic loss."""


def build_kernel(manifest: Manifest, backend: Backend) -> Kernel | None:
    if backend not in get_args(Backend):
        raise ShieldError(f"expected the backend {', '.join(get_args(Backend))}; found {backend!r}")
    if backend == "torch":
        return None
    kernel: Kernel = import_module(f".{backend}", __package__).build(manifest)
    return kernel
