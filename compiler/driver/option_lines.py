"""Reads the `option` lines of a rule file into the values that a caller would give. It opens no file."""

import difflib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ...runtime.errors import ShieldError
from ..frontend.names import unquoted
from ..frontend.reader import OptionLine, RuleFile
from ..frontend.source import Source
from ..support.diagnostics import CompileError, Diagnostic, raise_if_any
from .options import DEFAULTS, SCHEMA, bad_option, checked, flag_of

_SWITCHES = {"": True, "true": True, "false": False}
# Each spelling without its dashes and underscores.
_NAMES = {name.replace("_", ""): name for name in DEFAULTS} | {"norangecheck": "range_check"}
_COMMAND_LINE_ONLY = ("o", "output", "target", "printafter", "backend")
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,30}")


@dataclass(frozen=True)
class FileOption:
    """An option that a line of a rule file sets."""

    source: Source
    number: int
    line: OptionLine
    name: str
    place: str

    @property
    def path(self) -> str | None:
        """The file that it names."""
        text = self.line.value
        if self.name != "labels" and not (SCHEMA[self.name].reads_file and text.startswith("@")):
            return None
        path = os.path.join(self.source.folder, unquoted(text.removeprefix("@")))
        return "./-" if path == "-" else path

    @property
    def value(self) -> Any:
        text = unquoted(self.line.value)
        if isinstance(DEFAULTS[self.name], bool):
            if text.casefold() not in _SWITCHES:
                raise bad_option(self.name, f"expected true, false or no value, found `{text}`")
            return _SWITCHES[text.casefold()] != _key(self.line).startswith("no")
        if not text:
            raise bad_option(self.name, f"expected a value after `{self.line.name}`")
        if SCHEMA[self.name].reads_file:
            return f"@{self.path}" if self.path else self.line.value
        return int(text) if SCHEMA[self.name].bounds and _WHOLE_NUMBER.fullmatch(text) else self.path or text

    def located(self, found: Diagnostic) -> Diagnostic:
        """Moves a message about the option's value to this line. One about a file that it names stays there."""
        if found.file not in (flag_of(self.name), self.source.name):
            return found
        column = self.line.value_column + found.column - 1
        return self.source.at(self.number, column, found.message, found.severity)

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        try:
            yield
        except CompileError as error:
            found = list(map(self.located, error.diagnostics))
            if any(each.file != self.source.name for each in found):
                found.append(self.source.at(self.number, self.line.value_column, "that file is named here", "note"))
            raise CompileError(*found) from None
        except ShieldError as error:  # A file that cannot be read.
            message = str(error).replace(": error: ", ": ", 1)
            raise self.source.error(message, self.number, self.line.value_column) from None


def stated_options(file: RuleFile) -> dict[str, FileOption]:
    stated: dict[str, FileOption] = {}
    errors: list[Diagnostic] = []
    for number, line in file.option_lines:
        name = _NAMES.get(_key(line))
        if name is None:
            errors.append(file.source.at(number, line.column, _explain_unknown(line)))
        elif name in stated and (line.name, line.value) == (stated[name].line.name, stated[name].line.value):
            continue  # Files that are used together may both have it.
        elif name in stated:
            errors.append(file.source.at(number, line.column, f"this option is already set, at {stated[name].place}"))
        else:
            stated[name] = FileOption(*file.source.locate(number)[1:], line, name, file.source.cite(number))
            try:
                with stated[name].locating_errors():
                    checked({name: stated[name].value})
            except CompileError as error:
                errors += error.diagnostics
    if errors:
        raise_if_any([*file.syntax_errors, *errors])
    return stated


def _key(line: OptionLine) -> str:
    return re.sub("[-_]", "", line.name).casefold()


def _explain_unknown(line: OptionLine) -> str:
    if _key(line) in _COMMAND_LINE_ONLY:
        return f"give `{line.name}` on the command line or in the call, since a rule file cannot set it"
    spelled = {key: ("no-" if key.startswith("no") else "") + name.replace("_", "-") for key, name in _NAMES.items()}
    close = difflib.get_close_matches(_key(line)[:200], spelled, n=1)
    advice = f"did you mean {spelled[close[0]]}?" if close else "see `shieldc compile --help`"
    return f"unknown option `{line.name}`; {advice}"
