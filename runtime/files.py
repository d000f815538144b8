"""Reading users' files and streams, with errors that name the path."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import BinaryIO

from .errors import ShieldError

StrPath = str | os.PathLike[str]

STDIN = 0

_dash_is_standard = ContextVar("dash_is_standard", default=False)


def file_error(path: StrPath, message: str) -> ShieldError:
    return ShieldError(f"{os.fspath(path)}: error: {message}")


@contextmanager
def dash_as_standard_stream() -> Iterator[None]:
    """For the command line. In Python, "-" names a file, as it does for `open`."""
    token = _dash_is_standard.set(True)
    try:
        yield
    finally:
        _dash_is_standard.reset(token)


def is_dash(path: StrPath) -> bool:
    return path == "-" and _dash_is_standard.get()


@contextmanager
def reading(path: StrPath) -> Iterator[BinaryIO]:
    if not isinstance(path, str | os.PathLike):
        raise ShieldError(f"expected the path of a file, found {type(path).__name__}")
    with (
        reporting_os_errors(path, "read"),
        open(STDIN, "rb", closefd=False) if is_dash(path) else open(path, "rb") as stream,
    ):
        yield stream


@contextmanager
def reporting_os_errors(path: StrPath, verb: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # The reader has had enough, as `head` does; that needs no message.
    except OSError as error:
        raise file_error(path, f"cannot {verb} the file: {error.strerror or error}") from error
