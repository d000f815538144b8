"""Running a model over batches, as the training and plotting helpers do."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ..errors import ShieldError
from ..module import ShieldModule
from .known_labels import KnownLabels

# Pairs of inputs and labels. A DataLoader yields them as lists.
Batches = Iterable[Sequence[Any]]


def check_shield(shield: object) -> None:
    if not isinstance(shield, ShieldModule):
        raise ShieldError(f"expected a Shield from shieldc.compile or shieldc.load, found {type(shield).__name__}")
    if shield._manifest.sequence:
        raise ShieldError("this helper takes rows one at a time, and these rules link steps; call shield.nll yourself")


def device_of(*modules: Module) -> torch.device:
    """Returns the device of the modules' first parameter or buffer, or else the CPU."""
    tensors = chain.from_iterable(chain(module.parameters(), module.buffers()) for module in modules)
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


@contextmanager
def evaluating(model: Module) -> Iterator[None]:
    # Each submodule's own mode is put back: model.train() would unfreeze a frozen batch norm.
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def sum_over_batches(
    model: Module, batches: Batches, device: torch.device, measure: Callable[[Tensor, KnownLabels], Sequence[Tensor]]
) -> tuple[int, list[Tensor]]:
    """Returns the number of rows, and the totals of `measure(scores, labels)`, which gets both as (..., labels).

    The totals stay on the device, so that the host need not wait for it after each batch.
    """
    rows = 0
    totals: list[Tensor] = []
    for batch in batches:
        if not isinstance(batch, Sequence) or len(batch) != 2 or not isinstance(batch[1], Tensor):
            raise ShieldError("expected each batch to be a pair: the model's input, and a tensor of labels")
        if batch[1].numel() == 0:
            continue  # Its mean loss is NaN.
        inputs, labels = (_moved(part, device) for part in batch)
        scores = model(inputs)
        if not isinstance(scores, Tensor):
            raise ShieldError(f"expected the model to return a tensor of scores, found {type(scores).__name__}")
        if labels.shape != scores.shape:
            raise ShieldError(f"expected labels of the scores' shape {list(scores.shape)}, found {list(labels.shape)}")
        parts = [part.detach().double() for part in measure(scores, KnownLabels(labels, given=batch[1]))]
        totals = [total + part for total, part in zip(totals, parts, strict=True)] if totals else parts
        rows += count_rows(labels)
    if not rows:
        raise ShieldError("the batches hold no rows; an iterator can be used only once")
    return rows, totals


def count_rows(tensor: Tensor) -> int:
    return tensor.shape[:-1].numel()


def count_true(flags: Tensor) -> Tensor:
    """For each column, the number of rows in which it is true."""
    return flags.reshape(count_rows(flags), flags.size(-1)).sum(0)


def _moved(value: Any, device: torch.device) -> Any:
    # Only a copy to CUDA is safe to use before it has finished.
    return value.to(device, non_blocking=device.type == "cuda") if isinstance(value, Tensor) else value
