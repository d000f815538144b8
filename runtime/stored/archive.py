"""Reads a compiled shield of any target as data, without torch and without running anything in it."""

import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from ..errors import ShieldError
from ..files import StrPath, file_error, reading
from .embedded import ONNX_OPENING, onnx_manifest, split_source, unpack_comment
from .integrity import check_plan
from .manifest import Manifest, decode

MANIFEST_NAME = "manifest.json"
SOURCE_NAME = "shield.py"
MANIFEST_MEMBER, SOURCE_MEMBER = f"extra/{MANIFEST_NAME}", f"extra/{SOURCE_NAME}"

# Only a .pt2 has this.
_PT2_MEMBER = "archive_format"
_ZIP_OPENING = b"PK\x03\x04"
_MAX_UNPACKED_BYTES = 2 << 30
_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError, OverflowError)


class Artefact:
    """A compiled shield's file. It is read once, so that a pipe works and every check sees the same bytes."""

    def __init__(self, path: StrPath) -> None:
        with reading(path) as stream:
            self.data = stream.read()
        self.name = os.fspath(path)

    @property
    def is_shield(self) -> bool:
        """Whether it looks like any target. It may still be damaged."""
        return self.data.startswith((_ZIP_OPENING, ONNX_OPENING)) or self._source_parts is not None

    @property
    def is_torchscript(self) -> bool:
        return MANIFEST_MEMBER in self.members and _PT2_MEMBER not in self.members

    @cached_property
    def members(self) -> dict[str, bytes]:
        """The files in a `.pt` or a `.pt2`. The other targets have none."""
        with self._errors_with_path():
            return unpack(self.data) if self.data.startswith(_ZIP_OPENING) else {}

    @property
    def source(self) -> bytes | None:
        """The generated code: the copy in a `.pt`, or all of a `.py` or `.c` file but its manifest; else None."""
        return self._source_parts[0] if self._source_parts else self.members.get(SOURCE_MEMBER)

    @cached_property
    def manifest(self) -> Manifest:
        manifest = self.unchecked_manifest
        with self._errors_with_path():
            check_plan(manifest)
        return manifest

    @cached_property
    def unchecked_manifest(self) -> Manifest:
        """The manifest, which is safe to generate code from, though its plan may not match its rules."""
        data = self.members.get(MANIFEST_MEMBER)
        with self._errors_with_path():
            if self.data.startswith(ONNX_OPENING):
                data = onnx_manifest(self.data)
            elif self._source_parts:
                data = unpack_comment(self._source_parts[1], _MAX_UNPACKED_BYTES)
            if data is None:
                advice = "make one with `shieldc compile RULES -o shield.pt`"
                raise ShieldError(f"this is not a compiled shield: it has no shieldc manifest; {advice}")
            return decode(data)

    @cached_property
    def _source_parts(self) -> tuple[bytes, bytes] | None:
        return None if self.data.startswith((_ZIP_OPENING, ONNX_OPENING)) else split_source(self.data)

    @contextmanager
    def _errors_with_path(self) -> Iterator[None]:
        try:
            yield
        except ShieldError as error:
            raise file_error(self.name, str(error)) from error
        except _FAULTS as error:
            raise file_error(self.name, f"the file is truncated or damaged ({error})") from error


def read_manifest(path: StrPath) -> Manifest:
    return Artefact(path).manifest


def unpack(data: bytes) -> dict[str, bytes]:
    """Returns the archive's files by their names below its top folder, with every checksum verified."""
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
