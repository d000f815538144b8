"""Calls the built libraries (compiler/targets/c/libraries.py) on tensors. Nothing here knows of autograd.

Methods take float32 tensors on the CPU, all of one shape (..., width), and do not check that.
"""

import ctypes
from ctypes import c_size_t, c_void_p
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ...runtime.files import file_error
from ..circuit.definition import Definition
from ..targets.c.libraries import Task, library_source, listed_source, tracing_source
from .native_cache import built_library

_BAD_ROW = 1
_NO_WORKSPACE = 2


class Library:
    """Corrects scores. The code that traces each result to its source column is built when it is first needed."""

    def __init__(self, definition: Definition) -> None:
        self._definition, tracing = definition, definition.training.source_gradient
        self.width, self.depth = definition.width, len(definition.correct.strata)
        # Whether `trace` takes the scores as they are. With thresholds it takes centred ones.
        self.traces_scores = tracing is not None and not tracing.centre
        self._correct = c_function(loaded(library_source(definition)).shield_correct, pointers=2, sizes=3)

    def forward(self, scores: Tensor, goal: Tensor | None, strata: int, sources: Tensor | None) -> tuple[Tensor, bool]:
        """Returns the corrected scores, and whether the input passed the range check. Fills `sources` if given."""
        scores = _dense(scores)
        corrected = torch.empty_like(scores)
        if goal is not None:
            return corrected, self.trace(scores, goal, strata, corrected, sources)
        if sources is not None:
            self.trace(scores, None, strata, None, sources)
        rows, threads = scores.numel() // self.width, torch.get_num_threads()
        return corrected, is_in_range(self._correct(scores.data_ptr(), corrected.data_ptr(), rows, strata, threads))

    def trace(
        self, scores: Tensor, goal: Tensor | None, strata: int, out: Tensor | None, sources: Tensor | None
    ) -> bool:
        """Fills `sources` if given, and `out` for a goal or for centred scores. With a goal it checks the range."""
        tensors = _dense(scores), None if goal is None else _dense(goal), out, sources
        rows, threads = scores.numel() // self.width, torch.get_num_threads()
        return is_in_range(self._tracing[0](*map(_address, tensors), rows, strata, threads))

    def backward(self, gradient: Tensor, sources: Tensor) -> Tensor:
        """Returns the gradient of the scores, from that of the results."""
        gradient, sources = _dense(gradient), _dense(sources)
        result = torch.empty_like(gradient)
        rows, threads = gradient.numel() // self.width, torch.get_num_threads()
        is_in_range(self._tracing[1](gradient.data_ptr(), sources.data_ptr(), result.data_ptr(), rows, threads))
        return result

    @cached_property
    def _tracing(self) -> tuple[Any, Any]:
        library = loaded(tracing_source(self._definition))
        trace = c_function(library.shield_trace, pointers=4, sizes=3)
        return trace, c_function(library.shield_backward, pointers=3, sizes=2)


class Routines:
    """Runs one task's routines. Each returns None for scores that hold a NaN or fail the range check."""

    def __init__(self, definition: Definition, task: Task) -> None:
        source, self._listings = listed_source(definition, task)
        self._run = c_function(loaded(source).shield_run, pointers=7, sizes=3)

    def results(self, number: int, scores: Tensor, *others: Tensor) -> Tensor | None:
        results = scores.new_empty(scores.shape)
        return results if self._call(number, number, [scores, *others], results, None) else None

    def mean_loss(self, scores: Tensor, goal: Tensor | None, gradients: Tensor | None) -> Tensor | None:
        """Returns the mean loss, and fills `gradients`, if given, with the gradient of each row's own loss."""
        mean = scores.new_empty(())
        return mean if self._call(0, -1, [scores] if goal is None else [scores, goal], gradients, mean) else None

    def _call(
        self, number: int, if_whole: int, matrices: list[Tensor], out: Tensor | None, mean: Tensor | None
    ) -> bool:
        listings = (self._listings[each].buffer_info()[0] for each in (number, if_whole))
        tensors = [*map(_dense, matrices), *[None] * (3 - len(matrices)), out, mean]
        width, threads = matrices[0].size(-1), torch.get_num_threads()
        return is_in_range(self._run(*listings, *map(_address, tensors), matrices[0].numel() // width, width, threads))


def new_sources(scores: Tensor) -> Tensor:
    """Allocates each result's source: its column plus one, negative if negated. A constant is an extra column."""
    return torch.empty_like(scores, dtype=torch.int32, memory_format=torch.contiguous_format)


def loaded(source: str) -> ctypes.CDLL:
    path = built_library(source)
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise file_error(path, f"cannot load the kernel: {error}; set SHIELDC_CACHE to another folder") from error


def c_function(function: Any, pointers: int, sizes: int) -> Any:
    function.argtypes = [c_void_p] * pointers + [c_size_t] * sizes
    return function


def _dense(tensor: Tensor) -> Tensor:
    return (tensor.resolve_neg() if tensor.is_neg() else tensor).contiguous()


def _address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def is_in_range(status: int) -> bool:
    if status == _NO_WORKSPACE:
        raise MemoryError("no memory for the shield's table")
    return status != _BAD_ROW
