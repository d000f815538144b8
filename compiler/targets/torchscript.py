"""The `.pt` target: a TorchScript archive that also carries the manifest and the commented source.

It is built with `ScriptModule.define`, which outlives `torch.jit.script` and `torch.jit.save`.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.jit._state

from ...runtime.archive import MANIFEST_NAME, SOURCE_NAME
from ...runtime.manifest import Manifest, encode
from .torch_source import TorchSource

_BUILDING = threading.Lock()


def torchscript_bytes(manifest: Manifest) -> bytes:
    source = TorchSource(manifest)

    class Shield(torch.jit.ScriptModule):
        def __init__(self) -> None:
            super().__init__()
            for name, values in source.tables.items():
                self.register_buffer(name, torch.tensor(values, dtype=torch.int64, device="cpu"))
            for name, numbers in source.tables.lists.items():
                setattr(self, name, numbers)

    Shield.__module__, Shield.__qualname__ = "shieldc", "Shield"
    with _own_compilation_unit():
        module = Shield()
        module.define(source.script())
    extras = {MANIFEST_NAME: encode(manifest), SOURCE_NAME: source.module().encode()}
    archive: bytes = module.save_to_buffer(_extra_files=extras)
    return archive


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
