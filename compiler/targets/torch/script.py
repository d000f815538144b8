"""The `.pt` target: a TorchScript archive that also carries the manifest and the commented source.

It is built with `ScriptModule.define`, which outlives `torch.jit.script` and `torch.jit.save`.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import torch.jit._state

from .source import TorchSource

_BUILDING = threading.Lock()


def torchscript_bytes(source: TorchSource, texts: Mapping[str, list[str]], extras: dict[str, bytes]) -> bytes:
    tables = {name: _tensor(values, dtype) for name, (dtype, values) in source.tables.items()}
    # With their type, which torch cannot tell from an empty list.
    typed = {name: torch.jit.Attribute(values, list[str]) for name, values in texts.items()}
    return scripted(source.script(), {source.anchor: [0]}, {"tables": tables, **source.tables.lists, **typed}, extras)


def scripted(
    methods: str, buffers: Mapping[str, list[Any]], attributes: Mapping[str, object], extras: dict[str, bytes]
) -> bytes:
    class Shield(torch.jit.ScriptModule):
        def __init__(self) -> None:
            super().__init__()
            for name, values in buffers.items():
                self.register_buffer(name, _tensor(values))
            for name, value in attributes.items():
                setattr(self, name, value)

    Shield.__module__, Shield.__qualname__ = "shieldc", "Shield"
    with _own_compilation_unit():
        module = Shield()
        module.define(methods)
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
