"""A rule file and those that it includes, as one source with consecutive line numbers."""

import os
import posixpath
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PureWindowsPath

from ...runtime.errors import ShieldError
from ..support.diagnostics import Diagnostic, Severity
from ..support.limits import MAX_FILE_BYTES, MAX_INCLUDE_DEPTH
from .source import Source, read_source


@dataclass(frozen=True)
class _Part:
    # The lines before it, and its path from the rule file's folder.
    offset: int
    key: str
    source: Source


@dataclass(frozen=True)
class JoinedSource(Source):
    """`stored` has the included texts of a compiled shield, which opens no file."""

    stored: Mapping[str, str] | None = None
    parts: list[_Part] = field(default_factory=list)

    @classmethod
    def of(cls, source: Source, stored: Mapping[str, str] | None) -> "JoinedSource":
        return cls(source.name, source.text, {}, stored, [_Part(0, "", source)])

    @property
    def separate(self) -> Source:
        return Source(self.name, self.text, {part.key: part.source for part in self.parts[1:]})

    def locate(self, line: int) -> tuple[str, Source, int]:
        """The key of a line's file, that file, and the line's number there."""
        part = self.parts[max(bisect_right(self.parts, line - 1, key=lambda each: each.offset) - 1, 0)]
        return part.key, part.source, line - part.offset

    def at(self, line: int, column: int, message: str, severity: Severity = "error") -> Diagnostic:
        _, source, number = self.locate(line)
        return source.at(number, column, message, severity)

    def cite(self, line: int) -> str:
        key, _, number = self.locate(line)
        return f"{key} line {number}".lstrip()

    def include(self, path: str, within: tuple[str, ...]) -> _Part | None:
        """`within` has the keys of the files that led here. None if it is already included. Raises `ShieldError`."""
        if PureWindowsPath(path).anchor:
            raise ShieldError("write the path relative to this file, so that a shield stores no absolute path")
        key = posixpath.normpath(posixpath.join(posixpath.dirname(within[-1]), path.replace("\\", "/")))
        top = os.path.basename(self.name) if self.stored is None else None
        if key in within or key == top:
            cycle = [*within[within.index(key) if key in within else 0 :], key]
            raise ShieldError(f"these files include each other: {' -> '.join(each or key for each in cycle)}")
        if len(within) > MAX_INCLUDE_DEPTH:
            raise ShieldError(f"includes are nested past the limit of {MAX_INCLUDE_DEPTH}")
        if any(part.key == key for part in self.parts):
            return None
        last = self.parts[-1]
        self.parts.append(_Part(last.offset + len(last.source.lines), key, self._open(key)))
        return self.parts[-1]

    def _open(self, key: str) -> Source:
        if self.stored is not None:
            if key not in self.stored:
                raise ShieldError(f"the shield does not hold {key}")
            return Source(key, self.stored[key])
        path = os.path.join(self.folder or ".", key) if key == "-" else os.path.join(self.folder, key)
        if not os.path.isfile(path):
            raise ShieldError(f"there is no file {path}")
        source = read_source(path)
        if len(source.text) + sum(len(part.source.text) for part in self.parts) > MAX_FILE_BYTES:
            raise ShieldError(f"with {path}, the rules pass the limit of {MAX_FILE_BYTES >> 20} MiB")
        return source
