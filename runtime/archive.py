"""Reads a compiled shield of any target as data, without torch and without running anything in it."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from .embedded import ONNX_OPENING, onnx_manifest, split_source, unpack_comment
from .errors import ShieldError
from .files import StrPath, file_error, reading
from .manifest import Manifest, decode

MANIFEST_NAME = "manifest.json"
SOURCE_NAME = "shield.py"

_MANIFEST_MEMBER = f"extra/{MANIFEST_NAME}"
# Only a .pt2 has this.
_PT2_MEMBER = "archive_format"
_ZIP_OPENING = b"PK\x03\x04"
_MAX_UNPACKED_BYTES = 2 << 30
_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError, OverflowError)


def is_artefact(path: StrPath) -> bool:
    data = _read(path)
    return data.startswith((_ZIP_OPENING, ONNX_OPENING)) or split_source(data) is not None


def unpack(data: bytes) -> dict[str, bytes]:
    """The archive's files by their names below its top folder, with every checksum verified."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        entries = archive.infolist()
        # With its end cut off, a .pt2 would be mistaken for the zip file that it holds.
        if min((entry.header_offset for entry in entries), default=0):
            raise zipfile.BadZipFile("its list of files is missing")
        if sum(entry.file_size for entry in entries) > _MAX_UNPACKED_BYTES:
            raise zipfile.BadZipFile("it unpacks to more than 2 GiB")
        members = {entry.filename.partition("/")[2]: archive.read(entry) for entry in entries}
    # torch ignores case, and might pick the other of two alike.
    if len({name.lower() for name in members}) < len(entries):
        raise zipfile.BadZipFile("two of its files have the same name")
    return members


def read_members(path: StrPath) -> dict[str, bytes]:
    """The files in a `.pt`, which is the one target whose code can be audited."""
    members = _members(path, _read(path))
    if _PT2_MEMBER not in members and _MANIFEST_MEMBER in members:
        return members
    read_manifest(path)
    raise file_error(
        path,
        "only a .pt file can be verified, and this is another target; `shieldc convert SHIELD -o shield.pt` makes "
        "one from its manifest, but verifying that proves nothing about the code in this file",
    )


def read_code(path: StrPath) -> bytes | None:
    """The commented source: the copy in a `.pt`, or a `.py` or `.c` file itself. The graph targets have none."""
    data = _read(path)
    if data.startswith((_ZIP_OPENING, ONNX_OPENING)):
        return _members(path, data).get(f"extra/{SOURCE_NAME}")
    parts = split_source(data)
    return parts[0] if parts else None


def read_manifest(path: StrPath) -> Manifest:
    """The target is told from the content."""
    data = _stored_manifest(path, _read(path))
    if data is None:
        advice = "make one with `shieldc compile RULES -o shield.pt`"
        raise file_error(path, f"this is not a compiled shield: it has no shieldc manifest; {advice}")
    try:
        return decode(data)
    except ShieldError as error:
        raise file_error(path, str(error)) from error


def _stored_manifest(path: StrPath, data: bytes) -> bytes | None:
    if data.startswith(_ZIP_OPENING):
        return _members(path, data).get(_MANIFEST_MEMBER)
    with _reporting_damage(path):
        if data.startswith(ONNX_OPENING):
            return onnx_manifest(data)
        parts = split_source(data)
        return unpack_comment(parts[1], _MAX_UNPACKED_BYTES) if parts else None


def _members(path: StrPath, data: bytes) -> dict[str, bytes]:
    with _reporting_damage(path):
        return unpack(data) if data.startswith(_ZIP_OPENING) else {}


def _read(path: StrPath) -> bytes:
    with reading(path) as stream:
        return stream.read()


@contextmanager
def _reporting_damage(path: StrPath) -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        raise file_error(path, f"the file is truncated or damaged ({error})") from error
