"""Reading and writing users' files, with errors that name the path."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .errors import ShieldError

StrPath = str | os.PathLike[str]


def file_error(path: StrPath, message: str) -> ShieldError:
    return ShieldError(f"{os.fspath(path)}: error: {message}")


@contextmanager
def reading(path: StrPath) -> Iterator[BinaryIO]:
    if not isinstance(path, str | os.PathLike):
        raise ShieldError(f"expected the path of a file, found {type(path).__name__}")
    try:
        with open(path, "rb") as stream:
            yield stream
    except OSError as error:
        raise file_error(path, f"cannot read the file: {error.strerror or error}") from error


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Write to a stream that takes the place of `path` only if the block ends without an exception."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".shieldc-{secrets.token_hex(8)}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise file_error(path, "cannot write the file: it exists and is not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise file_error(path, "cannot write the file: it is read-only")
        with open(draft, "xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        raise file_error(path, f"cannot write the file: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()
