"""`shieldc convert`."""

import click

from ..audit.source_rules import read_checked_manifest
from ..driver.summary import describe_size
from ..support.writing import check_writable, replacing
from .common import chosen_target, target_options
from .paths import echo_summary, refuse_to_overwrite


@click.command("convert")
@click.argument("shield")
@target_options
def command(shield: str, output: str, target: str | None) -> None:
    """Write a compiled SHIELD, of any target, as another target."""
    refuse_to_overwrite(output, shield)
    check_writable(output)
    generate = chosen_target(output, target)
    manifest = read_checked_manifest(shield)
    data = generate(manifest)
    with replacing(output) as stream:
        stream.write(data)
    echo_summary(output, f"{output}: {describe_size(manifest)}")
