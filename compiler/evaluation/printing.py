"""A report as text."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter

from tabulate import tabulate

from ...runtime.text import counted, printable
from .report import Report
from .tuning import LEAST_POSITIVES

_HEADINGS = ("F1", "exact match", "average precision", "log-loss", "invalid rows")
_MOST_RULES = 10
_MOST_CHARACTERS = 100


def print_report(report: Report, thresholds_path: str | None) -> str:
    size = f"{counted(report['rows'], 'row')}, {counted(report['labels'], 'label')}"
    unknown = f"; left out as unknown: {counted(report['unknown'], 'true label')}" if report["unknown"] else ""
    sections = [size + unknown, _repairs(report), *_answers(report), *_labels(report), _broken(report), _advice(report)]
    if thresholds_path is not None:
        sections += _tuning(report["tuning"], thresholds_path)
    return "\n\n".join(sections)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return tabulate(rows, headings, disable_numparse=True, colalign=["left"] + ["right"] * (len(headings) - 1))


def figures_table(results: Mapping[str, Report]) -> str:
    """Without the invalid rows."""
    return _table(("scores", *_HEADINGS[:-1]), [[name, *_figures(each)[:-1]] for name, each in results.items()])


def _figures(result: Report) -> list[str]:
    shares = (result[name] for name in ("f1", "exact_match", "average_precision", "log_loss"))
    return [*("-" if share is None else f"{share:.3f}" for share in shares), f"{result['invalid_rows']:,}"]


def _repairs(report: Report) -> str:
    rows = [{"name": "raw", "refused": None, **report["raw"]}, *report["repairs"]]
    cells = [[row["name"], *([""] * len(_HEADINGS) if row["refused"] else _figures(row))] for row in rows]
    heading, rule, *lines = _table(("repair", *_HEADINGS), cells).splitlines()
    # A reason spans all the columns of figures.
    width = rule.index(" ")
    for number, row in enumerate(rows):
        if row["refused"]:
            lines[number] = f"{row['name']:{width}}  refused: {printable(row['refused'])}"
    return "\n".join([heading, rule, *lines])


def _answers(report: Report) -> Iterator[str]:
    for head, entries in groupby(report.get("most_specific", ()), itemgetter("head")):
        shares = ("right", "leaf", "unanswered")
        rows = [[f"{each['confidence']:g}", *(f"{each[name]:.3f}" for name in shares)] for each in entries]
        title = f"most specific answer{f' of {printable(str(head))}' if head else ''}, at a confidence of"
        yield _table((title, "right", "a single class", "no answer"), rows)


def _labels(report: Report) -> Iterator[str]:
    name = report["best"]["name"]
    for verb, entries in (("gain", report["gains"]), ("lose", report["losses"])):
        if not entries:
            yield f"No label {verb}s F1 ({name})."
            continue
        rows = [
            [
                printable(each["label"]),
                f"{each['positives']:,}",
                f"{each['raw_f1']:.3f} -> {each['f1']:.3f}",
                f"{each['raw_errors']:,} -> {each['errors']:,}",
            ]
            for each in entries
        ]
        yield _table((f"labels that {verb} most ({name})", "true rows", "F1", "errors"), rows)


def _broken(report: Report) -> str:
    broken = report["broken_by_truth"]
    if not broken:
        return "The true labels break no rule."
    lines = [f"The true labels break {counted(len(broken), 'rule')}, so no shield can match those rows:"]
    for each in broken[:_MOST_RULES]:
        rule = each["rule"][:_MOST_CHARACTERS] + ("..." if len(each["rule"]) > _MOST_CHARACTERS else "")
        lines.append(f"  {counted(each['rows'], 'row')}, {each['place']}: {rule}")
    if len(broken) > _MOST_RULES:
        lines.append(f"  and {len(broken) - _MOST_RULES:,} more, which --json lists")
    return "\n".join(lines)


def _advice(report: Report) -> str:
    best, current = report["best"], report["current"]
    if best["name"] == current:
        return f"Keep the repair in use, {current}: no other is clearly better on these rows."
    lines = [
        f"Best: {best['name']}, with {best['criterion']}.",
        f"The one in use is {current}. To change that, put this in the rule file:",
        "",
    ]
    return "\n".join([*lines, *(f"    {line}" for line in best["lines"])])


def _tuning(tuning: Report, path: str) -> list[str]:
    others = "keep theirs" if tuning["shared"] is None else f"share {tuning['shared']:g}"
    rows = [[moment, *_figures(tuning[moment])] for moment in ("before", "after")]
    lines = [
        f"Labels with a new threshold of their own: {len(tuning['own']):,}. The others {others}.",
        f"A label needs {LEAST_POSITIVES} true rows and a gain beyond chance to get its own.",
        "These rows chose the thresholds, so they flatter them: confirm the gain on other rows.",
        printable(f"Compile with {tuning['flags']} --threshold {shlex.quote('@' + path)}"),
    ]
    return [_table((f"thresholds tuned for {tuning['name']}", *_HEADINGS), rows), "\n".join(lines)]
