"""`shieldc explain`."""

import click

from ...runtime.archive import read_manifest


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
def command(shield: str, scores: str, row: int) -> None:
    """Show why each score in one row of SCORES changes."""
    manifest = read_manifest(shield)
    from ..audit.applying import explain_row

    click.echo(explain_row(manifest, scores, row))
