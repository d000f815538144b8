"""A text file, however it was saved, and diagnostics that point into it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ...runtime.files import StrPath, reading
from ...runtime.stored.format_rules import LINE_BREAK
from ..support.decoding import decoded, decompressed
from ..support.diagnostics import CompileError, Diagnostic, Severity
from ..support.limits import MAX_FILE_BYTES
from .spreadsheets import refuse_spreadsheet

_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")


@dataclass(frozen=True)
class Source:
    name: str
    text: str
    # Of a rule file: the files that it includes, directly or not, by their paths from its folder.
    included: Mapping[str, "Source"] = field(default_factory=dict, compare=False)

    @cached_property
    def lines(self) -> list[str]:
        return LINE_BREAK.split(self.text)

    @property
    def folder(self) -> str:
        """Where the files that it names are. Rules that come as text or through a pipe have no folder of their own."""
        return os.path.dirname(self.name) if os.path.isfile(self.name) and not self.name.startswith("/dev/") else ""

    def file(self, name: str) -> "Source":
        """As a statement names it."""
        return self.included[name] if name else self

    def at(self, line: int, column: int, message: str, severity: Severity = "error") -> Diagnostic:
        return Diagnostic(severity, message, self.name, line, column, self.lines[line - 1] if line else "")

    def error(self, message: str, line: int = 0, column: int = 1) -> CompileError:
        return CompileError(self.at(line, column, message))


def text_source(name: str, text: str) -> Source:
    source = Source(name, text.removeprefix("\ufeff"))
    if found := _NOT_TEXT.search(source.text):
        before = LINE_BREAK.split(source.text[: found.start()])
        raise CompileError(Diagnostic("error", "this is binary data, not text", name, len(before), len(before[-1]) + 1))
    return source


def decode_source(name: str, data: bytes, max_bytes: int = MAX_FILE_BYTES) -> Source:
    try:
        plain = decompressed(data, max_bytes + 1) if len(data) <= max_bytes else data
    except ValueError as error:
        raise Source(name, "").error(str(error)) from None
    if len(plain) > max_bytes:
        message = f"the file is larger than the limit of {max_bytes >> 20} MiB"
        raise Source(name, "").error(message + (" once it is decompressed" if plain is not data else ""))
    refuse_spreadsheet(name, plain)
    return text_source(name, decoded(plain))


def read_source(path: StrPath, max_bytes: int = MAX_FILE_BYTES) -> Source:
    with reading(path) as stream:
        data = stream.read(max_bytes + 1)
    return decode_source(os.fspath(path), data, max_bytes)
