"""Care for a command's inputs and output, any of which may be a pipe or `-`."""

import os
import stat
from itertools import combinations
from pathlib import Path

import click

from ...runtime.files import STDIN, file_error
from ..support.writing import STDOUT, is_standard_output


def refuse_to_read_twice(*inputs: str | None) -> None:
    for first, second in combinations(filter(None, inputs), 2):
        if first == second == "-":
            raise click.UsageError("only one input can be `-`, since standard input can be read only once")
        if stat.S_ISFIFO(_shared_mode(_input(first), _input(second))):
            raise click.UsageError(f"{first} and {second} are the same pipe, which can be read only once")


def refuse_to_overwrite(output: str, *inputs: str | None) -> None:
    for path in filter(None, inputs):
        # A terminal or a socket may well be both.
        if stat.S_ISREG(_shared_mode(STDOUT if output == "-" else output, _input(path))):
            raise file_error(output, "the output would overwrite an input; choose another name")
        if os.path.isdir(path) and output != "-" and Path(output).resolve().is_relative_to(Path(path).resolve()):
            raise file_error(output, f"the output would become a part of the input {path}; write it elsewhere")


def echo_summary(output: str, summary: str) -> None:
    """Keeps the summary out of a result that goes to standard output."""
    click.echo(summary, err=is_standard_output(output))


def _input(path: str) -> str | int:
    return STDIN if path == "-" else path


def _shared_mode(first: str | int, second: str | int) -> int:
    """The mode of the file that both paths or descriptors stand for, or 0 if there is none."""
    try:
        status = os.stat(first)
        return status.st_mode if os.path.samestat(status, os.stat(second)) else 0
    except OSError:
        return 0
