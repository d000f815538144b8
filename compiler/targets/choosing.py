"""Picks a target by the suffix of the output file, and writes it."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from ...runtime.files import StrPath, file_error
from ...runtime.stored.embedded import manifest_comment
from ...runtime.stored.manifest import Manifest, encode
from ..outputs import replacing
from .c.source import c_file
from .torch.source import TorchSource

Target = Callable[[Manifest], bytes]


def _torchscript(manifest: Manifest) -> bytes:
    from .torch.script import torchscript_bytes  # Imported late, since torch is slow to import.

    return torchscript_bytes(manifest)


def _python(manifest: Manifest) -> bytes:
    return (TorchSource(manifest).module() + manifest_comment(encode(manifest), "#")).encode()


def _pt2(manifest: Manifest) -> bytes:
    from .torch.exported import pt2_bytes

    return pt2_bytes(manifest)


def _onnx(manifest: Manifest) -> bytes:
    from .onnx.model import onnx_bytes

    return onnx_bytes(manifest)


def _c(manifest: Manifest) -> bytes:
    return (c_file(manifest) + manifest_comment(encode(manifest), "//")).encode()


_TARGETS: dict[str, Target] = {".pt": _torchscript, ".py": _python, ".pt2": _pt2, ".onnx": _onnx, ".c": _c}
SUFFIXES = tuple(_TARGETS)


def target_for(path: StrPath, suffix: str | None = None) -> Target:
    """`suffix` stands in for the path's own."""
    target = _TARGETS.get(suffix or Path(path).suffix.lower())
    if target is None:
        raise file_error(path, f"the suffix picks the target; end the name in one of {', '.join(_TARGETS)}")
    if target is _onnx and find_spec("onnx") is None:
        raise file_error(path, 'this target needs the onnx package; in a clone of shieldc, run: pip install ".[onnx]"')
    return target


def write_target(manifest: Manifest, path: StrPath) -> None:
    data = target_for(path)(manifest)
    with replacing(path) as stream:
        stream.write(data)
