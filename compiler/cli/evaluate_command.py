"""`shieldc evaluate`."""

import json

import click

from ..driver.options import Options
from ..repairs.job import Observer
from ..support.diagnostics import Diagnostic, briefly
from ..support.writing import check_writable
from .common import compiler_options, option_files, sequence_option
from .paths import echo_summary, refuse_to_overwrite, refuse_to_read_twice


@click.command("evaluate")
@click.argument("rules")
@click.argument("scores_file", metavar="SCORES")
@click.argument("truth")
@click.option(
    "--long", "is_long", is_flag=True, help="Both files have rows of id, label and score; a missing one is 0."
)
@sequence_option
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--tune-thresholds", metavar="FILE", help="Write the thresholds with the best F1, for --threshold @FILE.")
@compiler_options
def command(
    rules: str,
    scores_file: str,
    truth: str,
    is_long: bool,
    sequence: tuple[str, ...] | None,
    as_json: bool,
    tune_thresholds: str | None,
    print_after: tuple[str, ...],
    options: Options,
) -> None:
    """Measure SCORES against the TRUTH, raw and under each repair, and name the best.

    RULES is a rule file or a compiled shield. SCORES and TRUTH are CSV, TSV, Parquet or .npy files of the same rows.
    A negative, NaN or empty true label is unknown, and is left out.
    """
    if print_after:
        raise click.UsageError("evaluate compiles the rules several times; use --print-after with `shieldc check`")
    inputs = [rules, scores_file, truth, *option_files(options)]
    refuse_to_read_twice(*inputs)
    if tune_thresholds is not None:
        refuse_to_overwrite(tune_thresholds, *inputs)
        check_writable(tune_thresholds)
    from ..evaluation.printing import print_report
    from ..evaluation.report import build_report
    from ..evaluation.subject import subject_at

    def opening(named: str) -> None:
        if tune_thresholds is not None:
            refuse_to_overwrite(tune_thresholds, named)

    warnings: list[Diagnostic] = []
    subject = subject_at(rules, options, Observer(warnings.append, opening=opening))
    report = build_report(subject, scores_file, truth, tune_thresholds, is_long, sequence)
    for line in briefly(warnings):
        click.echo(line, err=True)
    text = json.dumps(report, indent=2) if as_json else print_report(report, tune_thresholds)
    click.echo(text) if tune_thresholds is None else echo_summary(tune_thresholds, text)
