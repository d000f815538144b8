"""Reads a `shield.pt` as the zip file that it is, without torch and without running anything in it."""

import io
import zipfile
import zlib

from .errors import ShieldError
from .files import StrPath, file_error, reading
from .manifest import Manifest, decode

MANIFEST_NAME = "manifest.json"
SOURCE_NAME = "shield.py"

_ZIP_OPENING = b"PK\x03\x04"
_MAX_UNPACKED_BYTES = 2 << 30
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError, OverflowError)


def is_artefact(path: StrPath) -> bool:
    with reading(path) as stream:
        return stream.read(len(_ZIP_OPENING)) == _ZIP_OPENING


def unpack(data: bytes) -> dict[str, bytes]:
    """The archive's files by their names below its top folder, with every checksum verified."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        entries = archive.infolist()
        if sum(entry.file_size for entry in entries) > _MAX_UNPACKED_BYTES:
            raise zipfile.BadZipFile("it unpacks to more than 2 GiB")
        members = {entry.filename.partition("/")[2]: archive.read(entry) for entry in entries}
    # torch ignores case, and might pick the other of two alike.
    if len({name.lower() for name in members}) < len(entries):
        raise zipfile.BadZipFile("two of its files have the same name")
    return members


def read_members(path: StrPath) -> dict[str, bytes]:
    with reading(path) as stream:
        data = stream.read()
    if not data.startswith(_ZIP_OPENING):
        advice = "make one with `shieldc compile RULES -o shield.pt`"
        raise file_error(path, f"this is not a compiled shield in .pt form; {advice}")
    try:
        members = unpack(data)
    except _ZIP_FAULTS as error:
        raise file_error(path, f"the file is truncated or damaged ({error})") from error
    if f"extra/{MANIFEST_NAME}" not in members:
        raise file_error(path, "this is not a compiled shield: the archive has no shieldc manifest")
    return members


def read_manifest(path: StrPath) -> Manifest:
    data = read_members(path)[f"extra/{MANIFEST_NAME}"]
    try:
        return decode(data)
    except ShieldError as error:
        raise file_error(path, str(error)) from error
