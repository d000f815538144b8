"""What several subcommands share: the compiler's options, the choice of target, and progress bars."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from ...runtime.files import file_error
from ...runtime.stored.manifest import Manifest
from ..driver.options import SCHEMA, Option, checked, flag_of
from ..driver.pipeline import PASSES
from ..driver.saving import SUFFIXES, Target, target_for, write_target
from ..driver.summary import describe_size
from .paths import echo_summary

_Command = TypeVar("_Command", bound=Callable[..., Any])


def compiler_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets the options that were typed, as `options`. The rule file may set the others."""

    @wraps(command)
    def call(**values: Any) -> None:
        source_of = click.get_current_context().get_parameter_source
        typed = {name: values[name] for name in SCHEMA if source_of(name) is not ParameterSource.DEFAULT}
        command(options=checked(typed), **{name: value for name, value in values.items() if name not in SCHEMA})

    help_text = "Print the result of a pass."
    decorated = click.option("--print-after", type=click.Choice(PASSES), multiple=True, help=help_text)(call)
    for name, option in reversed(SCHEMA.items()):
        decorated = _click_option(name, option)(decorated)
    return decorated


def _click_option(name: str, option: Option) -> Callable[[_Command], _Command]:
    if isinstance(option.default, bool):
        flag = flag_of(f"no_{name}" if option.default else name)
        return click.option(flag, name, flag_value=not option.default, default=option.default, help=option.help)
    number = int if option.bounds else float if option.metavar == "T" else str
    return click.option(
        flag_of(name),
        type=click.Choice(option.choices) if option.choices else number,
        default=None if option.default in (None, ()) else number(option.default),
        show_default=True,
        metavar=option.metavar,
        help=option.help,
    )


def resolution_progress(labels: Sequence[int]) -> Iterable[int]:
    if not sys.stderr.isatty():
        return labels
    from tqdm import tqdm

    return tqdm(labels, desc="resolving", unit=" labels", leave=False, miniters=1)


def target_options(command: _Command) -> _Command:
    suffixes = f"{', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}"
    command = click.option(
        "--target",
        type=click.Choice([suffix[1:] for suffix in SUFFIXES]),
        help="The target, where OUT has no suffix to pick it.",
    )(command)
    return click.option(
        "-o", "--output", required=True, metavar="OUT", help=f"The suffix picks the target: {suffixes}."
    )(command)


def chosen_target(output: str, name: str | None) -> Target:
    suffix = Path(output).suffix.lower()
    if name is None and suffix not in SUFFIXES:
        advice = f"end the name in one of {', '.join(SUFFIXES)}, or give --target"
        raise file_error(output, f"the suffix picks the target; {advice}")
    if name is not None and suffix in SUFFIXES and suffix != f".{name}":
        raise click.UsageError(f"--target is {name}, but the output's name ends in {suffix}")
    return target_for(output, f".{name}" if name else suffix)


def write_and_report(manifest: Manifest, output: str, target: Target) -> None:
    for line in write_target(manifest, output, target):
        click.echo(line, err=True)
    echo_summary(output, f"{output}: {describe_size(manifest)}")


def option_files(options: Mapping[str, Any]) -> list[str | None]:
    """The files that the compiler's options name."""
    lists = (options.get(name, "") for name, option in SCHEMA.items() if option.reads_file)
    return [options.get("labels"), *(value[1:] for value in lists if value[:1] == "@")]


sequence_option = click.option(
    "--sequence",
    metavar="COLUMN",
    multiple=True,
    callback=lambda _context, _option, columns: columns or None,
    help="For rules between steps: consecutive rows with one value here are a sequence. Repeat it for several columns.",
)
