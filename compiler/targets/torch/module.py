"""Instantiates the generated code in this process."""

import hashlib
import linecache
import sys
import types
from collections.abc import Callable
from functools import cache

import torch
from msgspec import msgpack

from ....runtime.errors import ShieldError
from ...circuit.definition import Definition
from .source import TorchSource

# Given the name of a part of the work, and that work, it returns the result.
Timer = Callable[[object, Callable[[], object]], object]


def module_of(shield: Definition, timed: Timer | None = None) -> torch.nn.Module:
    """The source is rendered here, from checked numbers alone. `timed` gets each stratum, by number, and "backward"."""
    source = TorchSource(shield)
    return _define(source.hosted(bool(timed)), msgpack.encode((source.tables, source.tables.lists)), timed)()


@cache
def _define(source: str, numbers: bytes, timed: Timer | None) -> type[torch.nn.Module]:
    """One class for equal shields, so that copies share what torch.compile has learnt."""
    module = types.ModuleType(f"_shieldc_{hashlib.sha256(source.encode() + numbers).hexdigest()[:16]}")
    filename = f"<{module.__name__}>"
    # Tracebacks and torch's graph capture look the source up by file name and the globals by module name.
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    sys.modules[module.__name__] = module
    tables, lists = msgpack.decode(numbers)
    vars(module).update(ShieldError=ShieldError, TABLES=tables, LISTS=lists, timed=timed)
    exec(compile(source, filename, "exec"), vars(module))
    defined: type[torch.nn.Module] = module.Shield
    return defined
