"""Writes users' files and streams. A file is replaced whole or not at all."""

import os
import secrets
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

import safer

from ...runtime.files import StrPath, file_error, is_dash, reporting_os_errors

STDOUT = 1


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only if the block ends without an exception.

    A pipe or a device is written to directly. SIGTERM waits for any C call in the block to return, so do long work
    before it, after `check_writable`.
    """
    check_writable(path)
    with reporting_os_errors(path, "write"), ExitStack() as files:
        if _is_stream(path):
            with open(STDOUT, "wb", closefd=False) if is_standard_output(path) else open(path, "ab") as device:
                yield device
            return
        temporary = Path(os.path.realpath(path)).with_name(f".shieldc-{secrets.token_hex(8)}.tmp")

        def remove_and_die(number: int, frame: object) -> None:
            temporary.unlink(missing_ok=True)
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

        for number in (each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")):
            # Leave alone a signal that the program handles, or that nohup ignores.
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) is signal.SIG_DFL:
                files.callback(signal.signal, number, signal.signal(number, remove_and_die))
        stream = cast(BinaryIO, files.enter_context(safer.open(path, "wb", temp_file=temporary)))
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


def check_writable(path: StrPath) -> None:
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.basename(path) in ("", ".", "..") or (os.path.isdir(path) and not is_dash(path)):
        raise file_error(path, "cannot write the file: this names a folder; add the file's name")
    if not _is_stream(path) and not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise file_error(path, "cannot write the file: its folder is missing or read-only")
    if not _is_stream(path) and os.path.exists(path) and not os.access(path, os.W_OK):
        raise file_error(path, "cannot write the file: it is read-only")


def is_standard_output(path: StrPath) -> bool:
    with suppress(OSError):
        return is_dash(path) or os.path.samestat(os.stat(path), os.fstat(STDOUT))
    return False


def _is_stream(path: StrPath) -> bool:
    is_descriptor = os.fspath(path).startswith(("/dev/fd/", "/dev/std", "/proc/self/fd/"))
    return is_descriptor or is_standard_output(path) or (os.path.exists(path) and not os.path.isfile(path))
