"""Writing users' files and streams. A file is replaced whole or not at all."""

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ...runtime.files import StrPath, file_error, is_dash, reporting_os_errors

STDOUT = 1

_MOST_LINKS = 40
_TERMINATIONS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only if the block ends without an exception.

    A pipe, a device or an open descriptor is written to directly. SIGTERM waits for any C call in the block
    to return, so do long work before it, after `check_writable`.
    """
    check_writable(path)
    with reporting_os_errors(path, "write"):
        if (descriptor := output_descriptor(path)) is not None:
            # Opening it again by name would lose its position, and whether it appends.
            with open(descriptor, "wb", closefd=False) as stream:
                yield stream
        else:
            with open(path, "wb") if is_stream(path) else _drafting(Path(os.path.realpath(path))) as stream:
                yield stream


def check_writable(path: StrPath) -> None:
    with reporting_os_errors(path, "write"):
        if os.path.basename(path) in ("", ".", "..") or (os.path.isdir(path) and not is_dash(path)):
            raise file_error(path, "cannot write the file: this names a folder; add the file's name")
        if (descriptor := output_descriptor(path)) is not None:
            os.fstat(descriptor)
        elif os.path.exists(path) and not os.access(path, os.W_OK):
            raise file_error(path, "cannot write the file: it is read-only")
        elif not is_stream(path):
            # Not tempfile, which on Windows goes on trying other names in a folder that refuses it.
            with _draft_beside(Path(os.path.realpath(path))) as draft:
                draft.touch(exist_ok=False)


def is_stream(output: StrPath) -> bool:
    """Whether what is written to it cannot be taken back."""
    return output_descriptor(output) is not None or (os.path.exists(output) and not os.path.isfile(output))


def output_descriptor(path: StrPath) -> int | None:
    """The open descriptor that `-`, /dev/stdout, /dev/fd/N or a link to one stands for."""
    if is_dash(path):
        return STDOUT
    link = Path(path)
    for _ in range(_MOST_LINKS):
        if link.name.isdecimal() and link.exists() and os.path.realpath(link.parent) == os.path.realpath("/dev/fd"):
            return int(link.name)
        if not os.path.islink(link):
            break
        link = link.parent / link.readlink()
    return None


@contextmanager
def _drafting(target: Path) -> Iterator[BinaryIO]:
    with _draft_beside(target) as draft:
        with open(draft, "xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)


@contextmanager
def _draft_beside(target: Path) -> Iterator[Path]:
    """A new name. Its file is removed when the block ends, or when a signal ends the process."""
    draft = target.parent / f".shieldc-{secrets.token_hex(8)}.tmp"

    def remove() -> None:
        with suppress(OSError):
            draft.unlink()

    def remove_and_die(number: int, frame: object) -> None:
        remove()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with ExitStack() as cleanup:
        for number in _TERMINATIONS:
            # Leave alone a signal that the program handles, or that nohup ignores.
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) is signal.SIG_DFL:
                cleanup.callback(signal.signal, number, signal.signal(number, remove_and_die))
        cleanup.callback(remove)
        yield draft
