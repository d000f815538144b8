"""`shieldc.suggest_rules`."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from ...runtime.errors import ShieldError
from ...runtime.stored.format_rules import format_name
from ...runtime.stored.rules import Labels
from ...runtime.text import abridged, counted
from ..driver.effective_options import label_names_in
from ..driver.score_values import CERTAIN_LOGIT
from ..driver.shield import generated_module
from ..evaluation.metrics import measure
from ..evaluation.printing import figures_table
from ..evaluation.sample import Sample, check_truth, read_scores, sample_with
from ..evaluation.truth import read_truth
from ..support.bit_sets import members_of
from .observed import Observed, Rule
from .rule_file import RuleWriter
from .selecting import Progress, Selection, select_rules

_MOST_NEARLY_HOLDING = 20
_MOST_ROWS_CITED = 5


class Suggestion(NamedTuple):
    text: str
    rule_count: int
    # The text opens with these lines too, as comments.
    summary: list[str]


def suggest_rules(truth: Any, labels: Any = None, scores: Any = None, max_broken: float = 0.02) -> str:
    """The text of a rule file, with the rules that every row of `truth` obeys and that are unlikely to be chance.

    `truth` and `scores` are as for `evaluate_scores`, and `labels` as for `compile`. By cross-validation, at most the
    share `max_broken` of new rows break a rule. With `scores`, the opening comment shows what the rules gain.
    """
    return suggest(truth, labels, scores, max_broken, lambda items, _: items).text


def suggest(truth: Any, labels: Any, scores: Any, max_broken: float, progress: Progress) -> Suggestion:
    if not isinstance(max_broken, int | float) or not 0 < max_broken <= 1:
        raise ShieldError(f"expected max_broken to be a share above 0 and at most 1, found {max_broken!r}")
    names = label_names_in(labels)
    rows = read_truth(truth, Labels(len(names), names) if names else None, lambda batches: progress(batches, "reading"))
    check_truth(rows)
    columns = np.argsort(-np.count_nonzero(rows.values.numpy() > 0, axis=0), kind="stable")
    writer, sample = RuleWriter(rows.labels, columns.tolist(), is_logits=True), None
    if scores is not None:
        plain = writer.compiled([])
        sample = _in_own_kind(sample_with(read_scores(scores, plain), rows, scores is truth, plain))
    writer = replace(writer, is_logits=sample is not None and not _are_probabilities(sample.scores))

    selection = select_rules(rows.values.numpy().take(columns, 1), max_broken, progress)
    rules, _ = writer.that_compile(selection.rules)
    lines = list(writer.lines(writer.irredundant(rules, progress)))
    summary = list(_summary(selection, len(lines), len(rows.values), max_broken))
    if rules != selection.rules:
        summary.append("Some `at least 1 of` rules also hold, but were left out, as they are too large to compile.")
    if not names and rows.labels.names and not rows.has_label_columns:
        summary.append("The labels are in alphabetical order. If the model has another, give it with --labels.")
    if not names and rows.others:
        summary.append(
            f"These columns were not taken for labels: {abridged(sorted(map(format_name, rows.others)), 10)}."
        )
    if writer.is_logits:
        summary.append("Some scores lie outside [0, 1], so the file takes them for logits.")
    predicted = None
    if sample is not None:
        reader = generated_module(plain := writer.compiled([]))
        labelled = reader.read_labels(sample.scores).numpy()
        predicted = Observed.of(labelled.astype(np.int8).take(columns, 1))
        results = {"raw": sample.scores, "corrected": _corrected_by_folds(selection, sample, writer, progress)}
        figures = {name: asdict(measure(each, sample, plain, reader)) for name, each in results.items()}
        title = "Each row is corrected here by rules that were found without it:"
        summary += ["", title, *figures_table(figures).splitlines()]

    def commented(text: str, parts: list[Rule]) -> str:
        model = sum(predicted.breaking(rule).bit_count() for rule in parts) if predicted else None
        breaks = "" if model is None else f"; the model breaks it in {model:,}"
        return f"{text}  # supported by {counted(selection.observed.support(parts[0]), 'row')}{breaks}"

    sections = (
        [f"# {line}".rstrip() for line in summary],
        writer.opening(),
        [commented(*line) for line in lines],
        _nearly_holding(selection, writer),
    )
    return Suggestion("\n\n".join("\n".join(each) for each in sections if each) + "\n", len(lines), summary)


def _in_own_kind(sample: Sample) -> Sample:
    """Scores are read as logits, which turns predictions of 0 and 1 into sure ones."""
    is_whole = (sample.scores.abs() == CERTAIN_LOGIT).all()
    return replace(sample, scores=(sample.scores > 0).to(sample.scores.dtype)) if is_whole else sample


def _are_probabilities(scores: torch.Tensor) -> bool:
    return bool(((scores - 0.5).abs() <= 0.501).all())


def _summary(selection: Selection, count: int, rows: int, max_broken: float) -> Iterator[str]:
    allowed = f"--max-broken allows {max_broken:.1%}"
    if count:
        yield f"All {counted(rows, 'row')} obey these rules. They are observed, not laws, so review each one."
        yield f"By cross-validation, {selection.broken_share:.1%} of new rows would break one; {allowed}."
        if selection.broken_share_of_all > max_broken:
            yield f"Rules with less support were left out: with them it would be {selection.broken_share_of_all:.1%}."
    elif selection.broken_share > max_broken:
        needed = math.ceil(1 / max_broken) - 1
        yield f"No rules: there are too few rows. {allowed}, and it takes {needed:,} labelled rows to promise that."
    elif selection.broken_share_of_all > max_broken:
        share = f"{selection.broken_share_of_all:.1%} of new rows would break the rules that were found"
        yield f"No rules: by cross-validation, {share}, and {allowed}. More rows would help."
    else:
        yield f"No rules: whatever these {counted(rows, 'row')} all obey may be chance. More rows could show some."


def _corrected_by_folds(selection: Selection, sample: Sample, writer: RuleWriter, progress: Progress) -> torch.Tensor:
    corrected = sample.scores.clone()
    for fold, rules in progress(selection.folds, "correcting"):
        held_out = torch.from_numpy(fold[sample.truth_rows])
        corrected[held_out] = generated_module(writer.that_compile(rules)[1])(sample.scores[held_out])
    return corrected


def _nearly_holding(selection: Selection, writer: RuleWriter) -> list[str]:
    """A rule is left out if earlier ones have cited all the rows that break it."""
    lines, cited, observed = list[str](), 0, selection.observed
    for rule in selection.nearly_holding:
        if len(lines) < _MOST_NEARLY_HOLDING and (broken := observed.breaking(rule)) & ~cited:
            cited |= broken
            ((text, _),), count = writer.lines([rule]), broken.bit_count()
            first = ", ".join(map(str, islice(members_of(broken), _MOST_ROWS_CITED)))
            rows = (
                f"row {first}"
                if count == 1
                else f"{count:,} rows: {first}{', ...' if count > _MOST_ROWS_CITED else ''}"
            )
            lines.append(f"# {text}  # supported by {counted(observed.support(rule), 'row')}, but broken by {rows}")
    return (
        ["# These nearly hold. The rows that break them, counted from 0, may be mislabelled.", *lines] if lines else []
    )
