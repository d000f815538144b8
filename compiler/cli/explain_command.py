"""`shieldc explain`."""

from functools import partial

import click

from ..audit.source_rules import read_checked_manifest
from .common import sequence_option
from .paths import refuse_to_read_twice


@click.command("explain")
@click.argument("shield")
@click.argument("scores")
@click.option(
    "--row",
    type=click.IntRange(0),
    required=True,
    metavar="N",
    help="Counted from 0, as in scores[N]. Headers, titles and empty rows do not count.",
)
@click.option(
    "--long", "is_long", is_flag=True, help="SCORES has rows of id, label and score; explain the id of row N."
)
@sequence_option
def command(shield: str, scores: str, row: int, is_long: bool, sequence: tuple[str, ...] | None) -> None:
    """Show why each score in one row of SCORES changes, or in the sequence that holds it."""
    refuse_to_read_twice(shield, scores)
    manifest = read_checked_manifest(shield)
    from ..scores.applying import explain_row

    click.echo(explain_row(manifest, scores, row, is_long, sequence, partial(click.echo, err=True)))
