"""The `shieldc` command. It exits with 0 when done, 1 if the input is at fault, and 2 on wrong usage."""

import io
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from ...runtime.errors import ShieldError
from ...runtime.files import dash_as_standard_stream

_COMMANDS = (
    "compile",
    "check",
    "evaluate",
    "apply",
    "explain",
    "inspect",
    "verify",
    "diff",
    "convert",
    "attach",
    "profile",
    "import",
    "suggest",
)
_INTERRUPTED = 130


class _Commands(click.Group):
    """Imports a subcommand when it is asked for, and turns a user's mistake into a message."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f".{cmd_name}_command", __package__).command
        return command

    def main(self, *args: Any, **options: Any) -> Any:
        try:
            return super().main(*args, **options)
        except OSError as error:  # Such as a full disk on standard output. click deals with a closed pipe.
            click.echo(f"shieldc: error: {error}", err=True)
            with suppress(OSError):
                sys.stdout.close()  # Or Python tries again on its way out, and complains.
            sys.exit(1)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with dash_as_standard_stream():
                return super().invoke(ctx)
        except ShieldError as error:
            click.echo(str(error), err=True)
            ctx.exit(1)
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            ctx.exit(_INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="shieldc")
def main() -> None:
    """Compile rules over a network's labels into a module whose output cannot break them.

    In place of a file, - stands for standard input or standard output.
    """
    # Names may hold characters that the terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
