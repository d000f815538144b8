"""Builds C source into shared libraries, and keeps them in a per-user cache.

A library is named after a hash of all that went into it, then a hash of its own bytes. It appears by one
atomic rename, so processes need no lock, and a damaged file is detected before it is loaded.
"""

import hashlib
import os
import shlex
import stat
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from platformdirs import user_cache_dir

from ...runtime.errors import ShieldError
from ...runtime.files import file_error

# One table holds scores and then keys, hence no strict aliasing.
_FLAGS = ("-O2", "-fno-strict-aliasing", "-fPIC", "-shared", "-pthread")
# Compilers differ in which of these they know.
_TUNINGS = (("-march=native",), ("-mcpu=native",), ())
_ADVICE = 'install GCC or Clang, name it in CC, or use backend="torch"'


def built_library(source: str) -> Path:
    command, identity = _compiler(os.environ.get("CC", "").strip() or "cc")
    key = _digest("\0".join((*command, identity, source)).encode())
    folder = Path(os.environ.get("SHIELDC_CACHE") or user_cache_dir("shieldc")).absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _check_private(folder)
        for path in folder.glob(f"{key}-*.so"):
            if path.name == _name(key, path):
                return path
        return _build(command, source, folder, key)
    except OSError as error:
        reason = error.strerror or error
        raise file_error(folder, f"cannot use the cache: {reason}; set SHIELDC_CACHE to another folder") from error


def _check_private(folder: Path) -> None:
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise file_error(
            folder,
            "the cache holds code that gets run, so it must be yours and writable by you alone; "
            "use chmod 700, or set SHIELDC_CACHE to another folder",
        )


@cache
def _compiler(name: str) -> tuple[tuple[str, ...], str]:
    """Returns the build command, and its predefined macros, which identify its version and the CPU's features."""
    if os.name != "posix":
        raise ShieldError('backend="native" needs a POSIX system; use backend="torch"')
    for tuning in _TUNINGS:
        try:
            compiler = (*shlex.split(name), *tuning)
            probe = _run(*compiler, "-dM", "-E", "-x", "c", os.devnull)
        except (OSError, ValueError) as error:
            raise ShieldError(f'backend="native" needs a C compiler, and cannot run {name}; {_ADVICE}') from error
        if probe.returncode == 0:
            return (*compiler, *_FLAGS), "\n".join(sorted(probe.stdout.splitlines()))
    raise _failure(name, probe)


def _build(command: tuple[str, ...], source: str, folder: Path, key: str) -> Path:
    with tempfile.TemporaryDirectory(prefix="building-", dir=folder) as scratch:
        source_file, draft = Path(scratch, "shield.c"), Path(scratch, "shield.so")
        source_file.write_text(source, "ascii")
        built = _run(*command, str(source_file), "-o", str(draft))
        if built.returncode != 0 or not draft.exists():
            raise _failure(command[0], built)
        draft.chmod(0o700)
        return draft.replace(folder / _name(key, draft))


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")


def _failure(name: str, process: subprocess.CompletedProcess[str]) -> ShieldError:
    message = f'backend="native" needs a C compiler, and {name} failed; {_ADVICE}\n{process.stderr[:2000]}'
    return ShieldError(message.rstrip())


def _name(key: str, library: Path) -> str:
    return f"{key}-{_digest(library.read_bytes())}.so"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
