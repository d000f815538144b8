"""`shieldc diff`."""

import click

from ..audit.difference import compare
from ..frontend.label_files import read_label_file
from ..frontend.source import read_source
from .paths import refuse_to_read_twice


@click.command("diff")
@click.argument("old")
@click.argument("new")
@click.option("--labels", metavar="FILE", help="The labels' names, for files that declare none.")
def command(old: str, new: str, labels: str | None) -> None:
    """Say whether OLD and NEW, rule files or shields, allow the same labellings."""
    refuse_to_read_twice(old, new, labels)
    is_equal, report = compare(old, new, read_label_file(read_source(labels)) if labels else ())
    click.echo("\n".join(report))
    raise SystemExit(0 if is_equal else 1)
