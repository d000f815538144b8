"""Compile logical rules over a network's labels into a module whose output cannot break them.

The names in ``__all__`` are the public interface. ``shieldc.compiler`` and ``shieldc.runtime`` are private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from .runtime.errors import ShieldError, ShieldWarning

if TYPE_CHECKING:
    from . import compat
    from .compiler.driver.api import compile
    from .compiler.driver.shield import Shield, load
    from .compiler.evaluation.api import evaluate_scores
    from .compiler.suggestions.api import suggest_rules
    from .runtime.changes import Change, Explanation
    from .runtime.training.epochs import Evaluation, evaluate, train_epoch
    from .runtime.training.plotting import plot_scores
    from .runtime.training.profiler import Cost, Profiler, region

    __version__: str

__all__ = [
    "Change",
    "Cost",
    "Evaluation",
    "Explanation",
    "Profiler",
    "Shield",
    "ShieldError",
    "ShieldWarning",
    "compat",
    "compile",
    "evaluate",
    "evaluate_scores",
    "load",
    "plot_scores",
    "region",
    "suggest_rules",
    "train_epoch",
]

# Imported on first use: the command line must start without torch, and `load` without the parser.
_HOMES = {
    "Profiler": ".runtime.training.profiler",
    "Cost": ".runtime.training.profiler",
    "region": ".runtime.training.profiler",
    "compile": ".compiler.driver.api",
    "evaluate_scores": ".compiler.evaluation.api",
    "suggest_rules": ".compiler.suggestions.api",
    "load": ".compiler.driver.shield",
    "Shield": ".compiler.driver.shield",
    "Explanation": ".runtime.changes",
    "Change": ".runtime.changes",
    "train_epoch": ".runtime.training.epochs",
    "evaluate": ".runtime.training.epochs",
    "Evaluation": ".runtime.training.epochs",
    "plot_scores": ".runtime.training.plotting",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "compat":
            return _import_module(".compat", __name__)
        if name == "__version__":
            return _import_module("importlib.metadata").version("shieldc")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(_import_module(_HOMES[name], __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
