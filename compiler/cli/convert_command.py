"""`shieldc convert`."""

import click

from ..audit.source_rules import read_checked_manifest
from ..support.writing import check_writable
from .common import chosen_target, target_options, write_and_report
from .paths import refuse_to_overwrite


@click.command("convert")
@click.argument("shield")
@target_options
def command(shield: str, output: str, target: str | None) -> None:
    """Write a compiled SHIELD, of any target, as another target."""
    refuse_to_overwrite(output, shield)
    check_writable(output)
    generate = chosen_target(output, target)
    write_and_report(read_checked_manifest(shield), output, generate)
