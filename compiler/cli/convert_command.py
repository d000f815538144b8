"""`shieldc convert`."""

import click

from ...runtime.archive import read_manifest
from ..targets.notes import describe_size
from ..targets.writing import write_target
from .common import output_option, refuse_to_overwrite


@click.command("convert")
@click.argument("shield")
@output_option
def command(shield: str, output: str) -> None:
    """Write a compiled SHIELD, of any target, as another target."""
    refuse_to_overwrite(output, shield)
    manifest = read_manifest(shield)
    write_target(manifest, output)
    click.echo(f"{output}: {describe_size(manifest)}")
