"""`shieldc apply`."""

import json
from functools import partial

import click

from ...runtime.text import printable
from ..audit.source_rules import read_checked_manifest
from .common import sequence_option
from .paths import echo_summary, refuse_to_overwrite, refuse_to_read_twice


@click.command("apply")
@click.argument("shield")
@click.argument("scores")
@click.option(
    "-o",
    "--output",
    metavar="OUT",
    help="The corrected file, in the format of SCORES unless it ends in .csv, .tsv, .parquet or .npy. "
    "Add .gz, .bz2, .xz or .zst to compress it.",
)
@click.option("--long", "is_long", is_flag=True, help="SCORES has rows of id, label and score; a missing score is 0.")
@sequence_option
@click.option(
    "--most-specific",
    "confidence",
    type=click.FloatRange(0, 1),
    metavar="CONFIDENCE",
    help="Add a column with the most specific class or output that has this probability.",
)
@click.option("--dry-run", "is_dry", is_flag=True, help="Only report what would change. It needs no OUT.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON, with counts for each rule and label.")
def command(
    shield: str,
    scores: str,
    output: str | None,
    is_long: bool,
    sequence: tuple[str, ...] | None,
    confidence: float | None,
    is_dry: bool,
    as_json: bool,
) -> None:
    """Correct a CSV, TSV, Parquet or .npy file of SCORES, compressed or not, or a folder of Parquet files.

    A header's names are matched to the labels in any order, and other columns are kept. Errors count rows
    of scores from 0, as `shieldc explain` does.
    """
    if output is None and not is_dry:
        raise click.UsageError("Missing option '-o' / '--output'; to write nothing, give --dry-run.")
    refuse_to_read_twice(shield, scores)
    if output is not None:
        refuse_to_overwrite(output, shield, scores)
    manifest = read_checked_manifest(shield)
    from tqdm import tqdm

    from ..scores.applying import apply_to_file

    def progress(rows: int, total: int | None) -> None:
        bar.total = total
        bar.update(rows)

    # disable=None shows the bar only on a terminal.
    with tqdm(desc="correcting", unit=" rows", unit_scale=True, delay=1.0, leave=False, disable=None) as bar:
        tally = apply_to_file(
            manifest, scores, output, is_long, sequence, is_dry, confidence, partial(click.echo, err=True), progress
        )
    written = None if is_dry else output
    if as_json:
        summary = json.dumps({"output": written, **tally.as_data()}, indent=2)
    else:
        summary = f"wrote {printable(written or 'nothing (dry run)')}: {tally}"
    click.echo(summary) if written is None else echo_summary(written, summary)
