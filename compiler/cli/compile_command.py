"""`shieldc compile`."""

import click

from ..driver.options import Options
from ..support.garbage_collector import collector_paused
from ..support.writing import check_writable
from .common import chosen_target, compiler_options, option_files, target_options, write_and_report
from .paths import refuse_to_overwrite, refuse_to_read_twice
from .reporting import compile_and_report


@click.command("compile")
@click.argument("rules")
@target_options
@compiler_options
@collector_paused()
def command(rules: str, output: str, target: str | None, print_after: tuple[str, ...], options: Options) -> None:
    """Compile RULES into a standalone module."""
    inputs = [rules, *option_files(options)]
    refuse_to_read_twice(*inputs)
    refuse_to_overwrite(output, *inputs)
    check_writable(output)
    generate = chosen_target(output, target)
    manifest = compile_and_report(rules, options, print_after, in_full=False, output=output)
    write_and_report(manifest, output, generate)
