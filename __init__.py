"""Compile logical rules over a network's labels into a module whose output cannot break them.

The names in ``__all__`` are the public interface. ``shieldc.compiler`` and ``shieldc.runtime`` are private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from .runtime.errors import ShieldError, ShieldWarning

if TYPE_CHECKING:
    from .compiler.api import compile
    from .runtime.shield import Shield, load

__all__ = ["Shield", "ShieldError", "ShieldWarning", "compile", "load"]

# Imported on first use: the command line must start without torch, and `load` without the parser.
_HOMES = {"compile": ".compiler.api", "load": ".runtime.shield", "Shield": ".runtime.shield"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_import_module(_HOMES[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__
