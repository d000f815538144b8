"""`shieldc compile`."""

from typing import Any

import click

from ...runtime.files import replacing
from ..options import Options
from ..targets.notes import describe_size
from ..targets.writing import target_for
from .common import compiler_options, output_option, refuse_to_overwrite
from .reporting import compile_and_report


@click.command("compile")
@click.argument("rules")
@output_option
@compiler_options
def command(rules: str, output: str, print_after: tuple[str, ...], **options: Any) -> None:
    """Compile RULES into a standalone module."""
    lists = [value[1:] for value in options.values() if isinstance(value, str) and value.startswith("@")]
    refuse_to_overwrite(output, rules, options["labels"], *lists)
    target = target_for(output)
    # Opened first, so that a bad path is reported before a long compilation.
    with replacing(output) as stream:
        manifest = compile_and_report(rules, Options(**options), print_after, in_full=False)
        stream.write(target(manifest))
    click.echo(f"{output}: {describe_size(manifest)}")
