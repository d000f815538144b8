"""The `.pt` target: a TorchScript archive that also carries the manifest and the commented source.

It is built with `ScriptModule.define`, which outlives `torch.jit.script` and `torch.jit.save`.
"""

import threading
import warnings  # noqa: F401 `define` looks up the generated code's names here.
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import torch.jit._state

from .source import TorchSource

_BUILDING = threading.Lock()


def torchscript_bytes(source: TorchSource, texts: Mapping[str, list[str]], extras: dict[str, bytes]) -> bytes:
    tables = {name: _tensor(values, dtype) for name, (dtype, values) in source.tables.items()}

    class Shield(torch.jit.ScriptModule):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer(source.anchor, _tensor([0]))
            for name, value in {"tables": tables, **source.tables.lists, **texts}.items():
                setattr(self, name, value)

    Shield.__module__, Shield.__qualname__ = "shieldc", "Shield"
    # torch cannot tell the type of an empty list, and before 2.16 its Attribute fails on Python 3.14.
    Shield.__annotations__ = dict.fromkeys(texts, list[str])
    with _own_compilation_unit():
        module = Shield()
        module.define(source.script())
    archive: bytes = module.save_to_buffer(_extra_files=extras)
    return archive


def _tensor(values: list[Any], dtype: str = "int64") -> torch.Tensor:
    return torch.tensor(values, dtype=getattr(torch, dtype), device="cpu")


@contextmanager
def _own_compilation_unit() -> Iterator[None]:
    """In torch's shared unit a second Shield would get a numbered name, and so different bytes."""
    with _BUILDING:
        shared = torch.jit._state._python_cu
        torch.jit._state._python_cu = torch._C.CompilationUnit()
        try:
            yield
        finally:
            torch.jit._state._python_cu = shared
