"""Reads a `shield.pt` as the zip file that it is, without torch and without running anything in it."""

import io
import zipfile
import zlib

from .errors import ShieldError
from .files import StrPath, file_error, reading
from .manifest import Manifest, decode

MANIFEST_NAME = "manifest.json"
SOURCE_NAME = "shield.py"

_MAX_UNPACKED_BYTES = 2 << 30
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError, OverflowError)


def read_members(path: StrPath) -> dict[str, bytes]:
    """The archive's files by their names below its top folder, with every checksum verified."""
    with reading(path) as stream:
        data = stream.read()
    if not data.startswith(b"PK"):
        raise file_error(
            path, "this is not a compiled shield in .pt form; make one with `shieldc compile RULES -o shield.pt`"
        )
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            entries = archive.infolist()
            if sum(entry.file_size for entry in entries) > _MAX_UNPACKED_BYTES:
                raise zipfile.BadZipFile("it unpacks to more than 2 GiB")
            members = {entry.filename.partition("/")[2]: archive.read(entry) for entry in entries}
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
