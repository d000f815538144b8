"""Picks a target by the suffix of the output file, and writes it."""

from collections.abc import Callable
from pathlib import Path

from ...runtime.files import StrPath, file_error, replacing
from ...runtime.manifest import Manifest
from .c_source import c_file
from .torch_source import TorchSource

Target = Callable[[Manifest], bytes]


def _torchscript(manifest: Manifest) -> bytes:
    from .torchscript import torchscript_bytes  # Only this target needs torch.

    return torchscript_bytes(manifest)


def _python(manifest: Manifest) -> bytes:
    return TorchSource(manifest).module().encode()


def _c(manifest: Manifest) -> bytes:
    return c_file(manifest).encode()


_TARGETS: dict[str, Target] = {".pt": _torchscript, ".py": _python, ".c": _c}


def target_for(path: StrPath) -> Target:
    target = _TARGETS.get(Path(path).suffix.lower())
    if target is None:
        raise file_error(path, f"the suffix picks the target; end the name in one of {', '.join(_TARGETS)}")
    return target


def write_target(manifest: Manifest, path: StrPath) -> None:
    data = target_for(path)(manifest)
    with replacing(path) as stream:
        stream.write(data)
