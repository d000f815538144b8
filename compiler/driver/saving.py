"""Picks a target by the suffix of the output file, and writes it."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from ...runtime.files import StrPath, file_error
from ...runtime.stored.archive import MANIFEST_NAME, SOURCE_NAME
from ...runtime.stored.embedded import manifest_comment
from ...runtime.stored.manifest import Manifest, encode
from ..repairs import repair_of
from ..support.garbage_collector import collector_paused
from ..support.writing import replacing
from ..targets.c.source import c_file
from ..targets.torch.source import TorchSource
from .summary import notes_of

Target = Callable[[Manifest], bytes]


def python_source(manifest: Manifest) -> bytes:
    return TorchSource(repair_of(manifest).lower()).module(notes_of(manifest)).encode()


def torchscript(manifest: Manifest) -> bytes:
    from ..targets.torch.script import torchscript_bytes  # Imported late, since torch is slow to import.

    source, notes = TorchSource(repair_of(manifest).lower()), notes_of(manifest)
    extras = {MANIFEST_NAME: encode(manifest), SOURCE_NAME: source.module(notes).encode()}
    return torchscript_bytes(source, notes.attributes, extras)


def _python(manifest: Manifest) -> bytes:
    return python_source(manifest) + manifest_comment(encode(manifest), "#").encode()


def _pt2(manifest: Manifest) -> bytes:
    from ..targets.torch.exported import pt2_bytes

    return pt2_bytes(repair_of(manifest).lower(), {MANIFEST_NAME: encode(manifest).decode()})


def _onnx(manifest: Manifest) -> bytes:
    from ..targets.onnx.model import onnx_bytes

    return onnx_bytes(repair_of(manifest).lower(), encode(manifest))


def _c(manifest: Manifest) -> bytes:
    source = c_file(repair_of(manifest).lower(), notes_of(manifest))
    return (source + manifest_comment(encode(manifest), "//")).encode()


_TARGETS: dict[str, Target] = {".pt": torchscript, ".py": _python, ".pt2": _pt2, ".onnx": _onnx, ".c": _c}
SUFFIXES = tuple(_TARGETS)


def target_for(path: StrPath, suffix: str | None = None) -> Target:
    """`suffix` stands in for the path's own."""
    target = _TARGETS.get(suffix or Path(path).suffix.lower())
    if target is None:
        raise file_error(path, f"the suffix picks the target; end the name in one of {', '.join(_TARGETS)}")
    if target is _onnx and find_spec("onnx") is None:
        raise file_error(path, 'this target needs the onnx package; in a clone of shieldc, run: pip install ".[onnx]"')
    return target


@collector_paused()
def write_target(manifest: Manifest, path: StrPath, target: Target) -> list[str]:
    """Returns a warning for whatever the file lacks."""
    data = target(manifest)
    with replacing(path) as stream:
        stream.write(data)
    if manifest.outputs and target is _pt2:
        return [f"{path}: warning: a .pt2 graph has only the scores, so the outputs are left out"]
    return []
