"""Calls a built library (templates/c/library.c.j2) on tensors. Nothing here knows of autograd."""

import ctypes
from ctypes import c_size_t, c_void_p
from pathlib import Path

import torch
from torch import Tensor

from ..files import file_error

_OUT_OF_RANGE = 1
_NO_WORKSPACE = 2


class Library:
    """Its methods take float32 tensors on the CPU, all of one shape (..., width), and do not check that."""

    def __init__(self, path: Path, width: int, traces: bool) -> None:
        try:
            functions = ctypes.CDLL(str(path))
        except OSError as error:
            raise file_error(path, f"cannot load the kernel: {error}; set SHIELDC_CACHE to another folder") from error
        self.width = width
        self.traces = traces
        self._forward = functions.shield_forward
        self._forward.argtypes = [c_void_p] * 4 + [c_size_t] * 3
        if traces:
            self._backward = functions.shield_backward
            self._backward.argtypes = [c_void_p] * 3 + [c_size_t] * 2

    def forward(self, scores: Tensor, goal: Tensor | None, strata: int, sources: Tensor | None) -> tuple[Tensor, bool]:
        """The corrected scores, and whether the input passed the range check. Fills `sources` if given."""
        scores = _dense(scores)
        goal = None if goal is None else _dense(goal)
        corrected = torch.empty_like(scores)
        status = self._forward(
            scores.data_ptr(),
            None if goal is None else goal.data_ptr(),
            corrected.data_ptr(),
            None if sources is None else sources.data_ptr(),
            scores.numel() // self.width,
            strata,
            torch.get_num_threads(),
        )
        _check_memory(status)
        return corrected, status != _OUT_OF_RANGE

    def backward(self, gradient: Tensor, sources: Tensor) -> Tensor:
        """The gradient of the scores, from that of the results."""
        gradient, sources = _dense(gradient), _dense(sources)
        result = torch.empty_like(gradient)
        rows, threads = gradient.numel() // self.width, torch.get_num_threads()
        _check_memory(self._backward(gradient.data_ptr(), sources.data_ptr(), result.data_ptr(), rows, threads))
        return result


def new_sources(scores: Tensor) -> Tensor:
    """Room for each result's source: its column plus one, negated if the input is. Constants are one column more."""
    return torch.empty_like(scores, dtype=torch.int32, memory_format=torch.contiguous_format)


def _dense(tensor: Tensor) -> Tensor:
    return (tensor.resolve_neg() if tensor.is_neg() else tensor).contiguous()


def _check_memory(status: int) -> None:
    if status == _NO_WORKSPACE:
        raise MemoryError("no memory for the shield's table")
