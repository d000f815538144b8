"""Launches the Triton kernels, with their bytecode, grids and scratch memory.

A tensor of rows has the shape (outer, inner, columns).
"""

from importlib import import_module
from subprocess import CalledProcessError
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from ...runtime.errors import ShieldError
from ..circuit.definition import Definition
from ..circuit.floats import DType
from ..targets.triton.bytecode import encode

DTYPES: dict[torch.dtype, DType] = {torch.float16: "float16", torch.bfloat16: "bfloat16", torch.float32: "float32"}
LOSSES = ("nll", "semantic_loss")

_WARP = 32
# A block has a row for each thread. The kernels' steps have no barriers, and rely on that.
_ROWS = _WARP
# Blocks cannot add up a mean without atomics or another launch, so a loss gives one block up to this many rows.
# They share one multiprocessor, which is why it is not a block's limit of 1,024.
_MOST_LOSS_ROWS = 256
# A grid is no larger than fills a GPU, nor than keeps its tables within this memory.
_MOST_BLOCKS = 4096
_SCRATCH_BYTES = 256 << 20


class _Bytecode(NamedTuple):
    slots: int
    tensor: Tensor | None


class Launcher:
    """Launches one shield's kernels, and caches its bytecode on each device."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._cached: dict[tuple[torch.device, torch.dtype, str, int], tuple[list[_Bytecode], dict[str, Any]]] = {}

    def correct(
        self, rows: Tensor, goal: Tensor | None, depth: int, sources: Tensor | None, slopes: Tensor | None
    ) -> Tensor:
        codes, constants = self._on_device(rows, "correct", 0)
        has_goal, results = goal is not None, rows.new_empty(rows.shape)
        routine = _Bytecode(rows.size(2), None) if has_goal else codes[0]
        program = codes[1 + has_goal] if has_goal or sources is not None else _Bytecode(0, None)
        arguments = {"routine": routine.tensor, "program": program.tensor, "depth": depth, "width": rows.size(2)}
        arguments.update(_strided(scores=rows, goal=goal), results=results, sources=sources, slopes=slopes)
        _Grid(rows, values=routine.slots, keys=program.slots).launch("correct", **arguments, **constants)
        return results

    def adjoint(self, rows: Tensor, goal: Tensor | None, gradients: Tensor | None, routine: str, order: int) -> Tensor:
        (code,), constants = self._on_device(rows, routine, order)
        results = rows.new_empty(rows.shape)
        arguments = _strided(scores=rows, goal=goal, gradients=gradients)
        arguments.update(results=results, routine=code.tensor, width=rows.size(2), IS_MEAN=routine in LOSSES)
        _Grid(rows, values=code.slots).launch("adjoint", **arguments, **constants)
        return results

    def loss(self, rows: Tensor, goal: Tensor | None, routine: str) -> Tensor:
        (code,), constants = self._on_device(rows, routine, 0)
        one_block = max(_ROWS, 1 << (rows.size(0) * rows.size(1) - 1).bit_length())
        grid = _Grid(rows, one_block if one_block <= _MOST_LOSS_ROWS else None, values=code.slots)
        mean = rows.new_empty(())
        partials = mean if grid.blocks == 1 else rows.new_empty(grid.blocks, dtype=torch.float64)
        grid.launch("loss", **_strided(scores=rows, goal=goal), partials=partials, routine=code.tensor, **constants)
        if grid.blocks > 1:
            _launch("sum_partials", 1, rows, partials=partials, result=mean, count=grid.blocks, MOST=_MOST_BLOCKS)
        return mean

    def _on_device(self, rows: Tensor, routine: str, order: int) -> tuple[list[_Bytecode], dict[str, Any]]:
        kind = rows.device, rows.dtype, routine, order
        if kind not in self._cached:
            _start_driver()
            # The bytecode for a goal is copied now too, so that no later call copies from the host.
            codes, numbers, constants = encode(
                self._definition, routine, DTYPES[rows.dtype], order, _triton_module("tables")
            )
            moved = [_Bytecode(each[0], rows.new_tensor(each, dtype=torch.int32)) for each in codes]
            self._cached[kind] = moved, {**constants, "numbers": rows.new_tensor(numbers, dtype=torch.float32)}
        return self._cached[kind]


# An operator takes only tensors and plain values, so it finds its shield by name.
launchers: WeakValueDictionary[str, Launcher] = WeakValueDictionary()


def add_to_sources(gradients: Tensor, sources: Tensor, slopes: Tensor) -> Tensor:
    results, width = gradients.new_empty(gradients.shape), gradients.size(2)
    arguments = _strided(gradients=gradients) | {"sources": sources.contiguous(), "slopes": slopes.contiguous()}
    _Grid(gradients, values=width + 1).launch("add_to_sources", **arguments, results=results, width=width)
    return results


class _Grid:
    """A grid of blocks and their scratch tables, which each call allocates so that streams can share a shield."""

    _TABLES = (("values", torch.float32), ("keys", torch.int64))

    def __init__(self, rows: Tensor, block_rows: int | None = None, **slots: int) -> None:
        self._rows, self._block_rows, self._count = rows, block_rows or _ROWS, rows.size(0) * rows.size(1)
        self._tables = [(name, slots[name] * self._block_rows, dtype) for name, dtype in self._TABLES if name in slots]
        affordable = _SCRATCH_BYTES // sum(cells * dtype.itemsize for _, cells, dtype in self._tables)
        self.blocks = max(1, min(-(-self._count // self._block_rows), _MOST_BLOCKS, affordable))

    def launch(self, kernel: str, **arguments: Any) -> None:
        for name, cells, dtype in self._tables:
            arguments[name] = self._rows.new_empty(self.blocks * cells, dtype=dtype) if cells else None
        arguments.update(num_rows=self._count, inner_rows=self._rows.size(1), ROWS=self._block_rows)
        _launch(kernel, self.blocks, self._rows, **arguments, num_warps=self._block_rows // _WARP)


def _triton_module(name: str) -> Any:
    """Imported late, since triton is optional."""
    return import_module(f"..targets.triton.{name}", __package__)


def is_interpreted() -> bool:
    kernels = _triton_module("kernels")
    return not isinstance(kernels.correct, kernels.triton.JITFunction)


def _start_driver() -> None:
    """Starts Triton's driver, which it builds from C, before the first launch, to report a failure clearly."""
    try:
        if not is_interpreted():
            _triton_module("kernels").triton.runtime.driver.active.get_current_target()
    except (RuntimeError, OSError, CalledProcessError) as error:
        advice = 'install them, name the compiler in CC, or use backend="torch"'
        raise ShieldError(
            f"Triton cannot start. It needs a C compiler and Python's headers; {advice}\n{error}"
        ) from error


def _launch(kernel: str, blocks: int, tensor: Tensor, **arguments: Any) -> None:
    with torch.cuda.device_of(tensor):  # type: ignore[no-untyped-call]
        getattr(_triton_module("kernels"), kernel)[(blocks,)](**arguments, enable_fp_fusion=False)


def _strided(**tensors: Tensor | None) -> dict[str, Any]:
    """Returns each tensor and its strides, under the kernels' parameter names."""
    arguments: dict[str, Any] = dict(tensors)
    for name, tensor in tensors.items():
        strides = (0, 0, 0) if tensor is None else tensor.stride()
        arguments.update(zip((f"{name}_outer", f"{name}_inner", f"{name}_column"), strides, strict=True))
    return arguments
