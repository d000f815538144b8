"""Instantiates the generated code in this process."""

from collections.abc import Callable
from functools import cache

import torch
from msgspec import msgpack

from ....runtime.errors import ShieldError
from ...circuit.definition import Definition
from ..hosting import hosted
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
    tables, lists = msgpack.decode(numbers)
    given = {"ShieldError": ShieldError, "TABLES": tables, "LISTS": lists, "timed": timed}
    defined: type[torch.nn.Module] = hosted(source, given, numbers).Shield
    return defined
