"""Runs the compiler for `compile` and `check`, printing what it finds on the way."""

from collections.abc import Collection

import click

from ...runtime.stored.manifest import Manifest
from ..driver.options import Options
from ..driver.pipeline import compile_source
from ..driver.print_after import print_pass
from ..frontend.source import read_source
from ..passes.lints import Lints, forced_labels, redundant_among, redundant_rules
from ..repairs.job import Job, Observer
from ..support.diagnostics import Diagnostic, briefly, refuse_warnings
from ..support.writing import is_standard_output
from .common import resolution_progress
from .paths import refuse_to_overwrite

_MOST_OF_A_KIND = 10


def compile_and_report(
    path: str, options: Options, print_after: Collection[str], in_full: bool, output: str | None = None
) -> Manifest:
    passes_to_stderr = output is not None and is_standard_output(output)
    warnings: list[Diagnostic] = []
    results: dict[str, object] = {}
    unprinted = set(print_after)

    def after(name: str, result: object, job: Job) -> None:
        rules = job.rules
        if name in print_after:
            click.echo(print_pass(name, result, rules), err=passes_to_stderr)
            unprinted.discard(name)
        if name == "parse":
            report_warnings()
        elif name == "compact" and "reported" not in results:
            report(redundant_among(rules, results.pop("normalise"), result), job)  # type: ignore[arg-type]
        elif name == "normalise":
            results[name] = result
        elif "reported" not in results:
            report(redundant_rules(rules), job)

    def report_warnings() -> None:
        _report_in_full({"warnings": warnings}) if in_full else _echo(*briefly(warnings))
        warnings.clear()

    def report(lints: Lints, job: Job) -> None:
        results["reported"] = True
        lints |= forced_labels(job.rules) if in_full else {}
        if job.is_strict:
            refuse_warnings(each for found in lints.values() for each in found)
        _report_in_full(lints) if in_full else _report_briefly(lints)

    def opening(named: str) -> None:
        if output is not None:
            refuse_to_overwrite(output, named)

    observer = Observer(warnings.append, after, resolution_progress, opening)
    manifest = compile_source(read_source(path), options, observer)
    report_warnings()
    _echo(*(f"note: {manifest.settings.repair} repair ran no pass {name}; see --repair" for name in sorted(unprinted)))
    return manifest


def _report_in_full(lints: Lints) -> None:
    for kind, warnings in lints.items():
        _echo(*map(str, warnings[:_MOST_OF_A_KIND]))
        if rest := warnings[_MOST_OF_A_KIND:]:
            _echo(f"{rest[0].file}: note: {len(warnings):,} {kind} in all; the next is at line {rest[0].line}")


def _report_briefly(lints: Lints) -> None:
    for kind, warnings in lints.items():
        if warnings:
            _echo(warnings[0].headline + (f" ({len(warnings):,} {kind} in all)" if len(warnings) > 1 else ""))


def _echo(*lines: str) -> None:
    for line in lines:
        click.echo(line, err=True)
