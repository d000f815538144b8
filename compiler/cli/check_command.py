"""`shieldc check`."""

import click

from ..driver.options import Options
from ..driver.summary import describe_size
from .common import compiler_options, option_files
from .paths import refuse_to_read_twice
from .reporting import compile_and_report


@click.command("check")
@click.argument("rules")
@compiler_options
def command(rules: str, print_after: tuple[str, ...], options: Options) -> None:
    """Report the errors, redundant rules and compiled size of RULES; write nothing."""
    refuse_to_read_twice(rules, *option_files(options))
    manifest = compile_and_report(rules, options, print_after, in_full=True)
    click.echo(f"{rules}: satisfiable; {describe_size(manifest)}")
