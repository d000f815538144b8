"""Located errors and warnings, printed as `file:line:column: error: ...` with the line and a caret."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from ...runtime.errors import ShieldError
from ...runtime.text import counted, printable

Severity = Literal["error", "warning", "note"]

_EXCERPT_REACH = 80
_MOST_SHOWN = 100
_MOST_WARNINGS = 5


@dataclass(frozen=True)
class Diagnostic:
    """`line` and `column` count from 1; line 0 speaks of the whole file."""

    severity: Severity
    message: str
    file: str
    line: int = 0
    column: int = 1
    text: str = ""

    @property
    def headline(self) -> str:
        place = f"{self.file}:{self.line}:{self.column}" if self.line else self.file
        return printable(f"{place}: {self.severity}: {self.message}")

    def __str__(self) -> str:
        if not self.text.strip():
            return self.headline
        at = self.column - 1
        start, stop = max(0, at - _EXCERPT_REACH), at + _EXCERPT_REACH
        before = ("..." if start > 0 else "") + _shown(self.text[start:at])
        after = _shown(self.text[at:stop]) + ("..." if stop < len(self.text) else "")
        return f"{self.headline}\n    {(before + after).rstrip()}\n    {' ' * _width(before)}^"


Warn = Callable[[Diagnostic], None]


class CompileError(ShieldError):
    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        lines = [str(diagnostic) for diagnostic in self.diagnostics[:_MOST_SHOWN]]
        if len(self.diagnostics) > _MOST_SHOWN:
            lines.append(f"... and {counted(len(self.diagnostics) - _MOST_SHOWN, 'more line')}")
        return "\n".join(lines)

    def __reduce__(self) -> tuple[Any, ...]:
        # As the public class with the same text, so that a pickle names nothing private.
        return ShieldError, (str(self),), {name: value for name, value in vars(self).items() if name != "diagnostics"}


def raise_if_any(errors: Iterable[Diagnostic]) -> None:
    files: dict[str, int] = {}
    if ordered := sorted(
        errors, key=lambda error: (files.setdefault(error.file, len(files)), error.line, error.column)
    ):
        raise CompileError(*ordered)


def refuse_warnings(warnings: Iterable[Diagnostic]) -> None:
    """For --strict."""
    raise_if_any(replace(each, severity="error", message=f"{each.message} (--strict)") for each in warnings)


def briefly(warnings: Sequence[Diagnostic]) -> list[str]:
    lines = [warning.headline for warning in warnings[:_MOST_WARNINGS]]
    if rest := warnings[_MOST_WARNINGS:]:
        lines.append(f"{rest[0].file}: note: and {counted(len(rest), 'more warning')}; see `shieldc check`")
    return lines


def _shown(text: str) -> str:
    return printable(text.replace("\t", " ").replace("\xa0", " "))


def _width(text: str) -> int:
    """Terminal cells, so that the caret lands under wide and accented characters too."""
    return sum(
        0 if unicodedata.combining(char) else 2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text
    )
