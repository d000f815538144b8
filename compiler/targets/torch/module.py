"""Instantiates the code that the templates generate for a manifest."""

import hashlib
import linecache
import sys
import types
from functools import cache

import torch

from ....runtime.errors import ShieldError
from ....runtime.stored.manifest import Manifest
from .source import TorchSource


def instantiate(manifest: Manifest) -> torch.nn.Module:
    """The source is rendered here, from checked numbers alone; no text of the manifest's gets into it."""
    return _define(TorchSource(manifest).module(commented=False, error="ShieldError"))()


@cache
def _define(source: str) -> type[torch.nn.Module]:
    """One class for equal shields, so that copies share what torch.compile has learnt."""
    module = types.ModuleType(f"_shieldc_{hashlib.sha256(source.encode()).hexdigest()[:16]}")
    filename = f"<{module.__name__}>"
    # Tracebacks and torch's graph capture look the source up by file name and the globals by module name.
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    sys.modules[module.__name__] = module
    vars(module)["ShieldError"] = ShieldError
    exec(compile(source, filename, "exec"), vars(module))
    defined: type[torch.nn.Module] = module.Shield
    return defined
