"""All that the runtime asks of the compiler: to render a checked manifest. That is why `load` runs nothing from a file.

Imports are late, so that loading a shield pays only for what it uses.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..runtime.errors import ShieldError
from ..runtime.files import StrPath
from ..runtime.stored.manifest import Manifest
from .circuit.definition import Definition
from .circuit.floats import DType
from .repairs import repair_of
from .repairs.notes import core_of, describe_size
from .spelling import counted, label_names, printable, rule_names, spell_place, spell_written
from .versions import require_version

if TYPE_CHECKING:
    from torch import Tensor

    from ..runtime.changes import Explanation
    from ..runtime.shield import Shield
    from .targets.c.libraries import LibrarySource, ListedSource
    from .targets.c.libraries import Task as Task
    from .targets.triton.listing import Listed

__all__ = [
    "DType",
    "core_of",
    "correct",
    "counted",
    "describe_size",
    "explain",
    "export_to_onnx",
    "instantiate",
    "label_names",
    "library_source",
    "list_for_triton",
    "listed_source",
    "lower",
    "printable",
    "require_triton",
    "rule_names",
    "spell_place",
    "spell_written",
    "strata_of",
    "tracing_source",
    "triton_kernels",
    "write_target",
]

_LEAST_TRITON = "3.7"


def instantiate(manifest: Manifest) -> Any:
    """The generated torch module."""
    from .targets.torch.module import module_of

    return module_of(repair_of(manifest).lower())


def library_source(manifest: Manifest) -> "LibrarySource":
    """The C behind `backend="native"`."""
    from .targets.c.libraries import library_source

    return library_source(lower(manifest))


def tracing_source(manifest: Manifest) -> str:
    from .targets.c.libraries import tracing_source

    return tracing_source(lower(manifest))


def listed_source(manifest: Manifest, task: "Task") -> "ListedSource":
    from .targets.c.libraries import listed_source

    return listed_source(lower(manifest), task)


def explain(manifest: Manifest, code: Any, scores: "Tensor", corrected: "Tensor") -> "Explanation":
    from .repairs.explained_row import Row

    return repair_of(manifest).explain(Row(manifest, code, scores, corrected))


def correct(shield: "Shield", manifest: Manifest, data: Any, dim: int) -> Any:
    from .tools import containers

    return containers.correct(shield, manifest, data, dim)


def export_to_onnx(manifest: Manifest, rows: "Tensor") -> "Tensor":
    from .targets.onnx.exporting import exported

    return exported(lower(manifest), rows)


def write_target(manifest: Manifest, path: StrPath) -> None:
    from .targets import choosing

    choosing.write_target(manifest, path)


def strata_of(manifest: Manifest) -> list[list[int]]:
    return repair_of(manifest).strata()


def lower(manifest: Manifest) -> Definition:
    return repair_of(manifest).lower()


def require_triton() -> None:
    try:
        require_version("triton", import_module("triton").__version__, _LEAST_TRITON, 'backend="triton"')
    except ModuleNotFoundError as error:
        if error.name != "triton":
            raise
        raise ShieldError(
            'backend="triton" needs triton, which runs on Linux; in a clone of shieldc, run pip install ".[triton]"'
        ) from error


def triton_kernels() -> ModuleType:
    return import_module(".targets.triton.kernels", __package__)


def list_for_triton(definition: Definition, routine: str, dtype: DType, order: int) -> "Listed":
    from .targets.triton.listing import listed

    return listed(definition, routine, dtype, order, import_module(".targets.triton.tables", __package__))
