"""`shieldc suggest`."""

from collections.abc import Iterable
from typing import Any

import click

from ...runtime.text import counted
from ..support.writing import check_writable, replacing
from .paths import echo_summary, refuse_to_overwrite, refuse_to_read_twice


@click.command("suggest")
@click.argument("truth")
@click.option("-o", "--output", required=True, metavar="RULES", help="The rule file to write.")
@click.option("--scores", metavar="SCORES", help="A model's scores for the same rows, to show what the rules gain.")
@click.option("--labels", metavar="FILE", help="The model's labels, in the order of its columns.")
@click.option(
    "--max-broken",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.02,
    show_default=True,
    metavar="SHARE",
    help="The share of new rows that may break a rule, by cross-validation.",
)
def command(truth: str, output: str, scores: str | None, labels: str | None, max_broken: float) -> None:
    """Write a rule file with the rules that a table of true labels obeys.

    TRUTH is a CSV, TSV, Parquet or .npy file, with a column of 0 and 1 for each label, or a column of lists of names.
    A negative, NaN or empty label is unknown.
    """
    refuse_to_read_twice(truth, scores, labels)
    refuse_to_overwrite(output, truth, scores, labels)
    check_writable(output)
    from tqdm import tqdm

    from ..suggestions.api import suggest

    def progress(items: Iterable[Any], doing: str) -> Iterable[Any]:
        return tqdm(items, desc=doing, leave=False, disable=None)  # None shows the bar only on a terminal.

    found = suggest(truth, labels, scores, max_broken, progress)
    with replacing(output) as stream:
        stream.write(found.text.encode())
    echo_summary(output, "\n".join([f"{output}: {counted(found.rule_count, 'rule')}", *found.summary]))
