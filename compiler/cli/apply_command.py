"""`shieldc apply`."""

import os
from functools import partial

import click

from ..audit.written import read_faithful_manifest
from .paths import echo_summary, refuse_to_overwrite, refuse_to_read_twice


@click.command("apply")
@click.argument("shield")
@click.argument("scores")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    help="The corrected file, in the format of SCORES. End it in .npy, .csv or .tsv to convert to or from an array.",
)
def command(shield: str, scores: str, output: str) -> None:
    """Correct a CSV, TSV or .npy file of SCORES.

    A header's names are matched to the labels in any order, and other columns are kept. Errors count rows
    of scores from 0, as `shieldc explain` does.
    """
    refuse_to_read_twice(shield, scores)
    refuse_to_overwrite(output, shield, scores)
    manifest = read_faithful_manifest(shield)
    from tqdm import tqdm

    from ..tools.applying import apply_to_file

    size = os.path.getsize(scores) if scores != "-" and os.path.isfile(scores) else None
    # disable=None shows the bar only on a terminal.
    with tqdm(total=size, desc="correcting", unit="B", unit_scale=True, delay=1.0, leave=False, disable=None) as bar:
        summary = apply_to_file(
            manifest, scores, output, partial(click.echo, err=True), lambda done: bar.update(done - bar.n)
        )
    echo_summary(output, summary)
