"""The scores and the true labels, from files or from Python, checked to be of the same rows."""

import math
import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ...runtime.files import file_error
from ...runtime.stored.format_rules import format_name
from ...runtime.stored.manifest import Manifest
from ...runtime.text import counted, printable
from ..driver.column_names import HeadingMatcher
from ..driver.score_values import Indices, first_fault
from ..driver.sequence_rows import RowShield, check_sequence, recurring_ids, run_lengths
from ..driver.shield import generated_module
from ..scores.applying import open_scores
from ..scores.cells import as_text, distinct_texts
from ..scores.correcting import broken_assumption
from ..scores.long import LongScores
from ..scores.wide import WideScores, as_scores, label_columns
from ..support.diagnostics import Diagnostic, Warn
from .inputs import Rows, array_rows, is_table, opened
from .truth import IGNORED, holds_truth, read_truth


@dataclass(frozen=True)
class Sample:
    """All are of shape (rows, labels). An unknown label is not `true`."""

    scores: Tensor
    true: Tensor
    known: Tensor
    # Where each row is among the true labels as they were read, or -1.
    truth_rows: Indices
    lengths: Indices | None = None

    def shield(self, manifest: Manifest) -> RowShield:
        return RowShield(generated_module(manifest), self.lengths)


def read_sample(scores: Any, truth: Any, manifest: Manifest, is_long: bool, sequence: Any, warn: Warn) -> Sample:
    if not manifest.sequence:
        check_sequence(manifest, sequence is not None, "--sequence")
    if not is_long:
        scored = read_scores(scores, manifest, sequence)
        sample = sample_with(scored, read_truth(truth, manifest.labels), scores is truth, manifest)
        for message in scored.warnings:
            warn(Diagnostic("warning", message, scored.name))
        return sample
    scored, labelled = _read_long(scores, truth, manifest, warn)
    return _sample(scored, labelled, np.arange(len(scored.values)), manifest)


def sample_with(scored: Rows, labelled: Rows, is_one_object: bool, manifest: Manifest) -> Sample:
    """Of wide rows."""
    is_one_file = is_one_object or os.path.realpath(scored.name) == os.path.realpath(labelled.name)
    if is_one_file and {*scored.positions} & {*labelled.positions}:
        advice = "name the two sets of columns prob_* and true_*, or give two files"
        raise file_error(labelled.name, f"the scores and the true labels would be the same columns; {advice}")
    rows = _matching_rows(scored, labelled)
    _check_ids(scored, labelled, rows)
    values = torch.cat([labelled.values, labelled.values.new_full((1, manifest.labels.count), -1)])[rows]
    sample = _sample(scored, replace(labelled, values=values), rows, manifest)
    if sample.lengths is None:
        return sample
    is_unknown = ~sample.known.any(1).numpy()
    kept = ~(is_unknown & np.isin(rows, labelled.masked))
    if count := int(is_unknown[kept].sum()):
        advice = f"write {IGNORED} for those that a mask would skip, such as padding"
        scored.warnings = [*scored.warnings, f"kept {counted(count, 'step')} with no true label; {advice}"]
    lengths = np.unique(np.arange(len(sample.lengths)).repeat(sample.lengths)[kept], return_counts=True)[1]
    return Sample(sample.scores[kept], sample.true[kept], sample.known[kept], rows[kept], lengths)


def check_truth(labelled: Rows) -> None:
    if not (known := labelled.values >= 0).any():
        fault = "every label is unknown (negative, NaN or empty)" if len(known) else "there are no rows"
        raise file_error(labelled.name, f"{fault}, so there is nothing to measure")
    if not (labelled.values == 0).any() and not known.all():
        message = "no true label is 0, and a negative, NaN or empty one is unknown; write 0 for a false label"
        raise file_error(labelled.name, message)


def _sample(scored: Rows, labelled: Rows, rows: Indices, manifest: Manifest) -> Sample:
    check_truth(labelled)
    if broken := broken_assumption(manifest, generated_module(manifest), scored.values):
        raise file_error(scored.name, f"row {broken[0]} (counted from 0): {broken[1]}")
    return Sample(scored.values, labelled.values > 0, labelled.values >= 0, rows, scored.lengths)


def read_scores(given: Any, manifest: Manifest, sequence: Any = None) -> Rows:
    if not is_table(given):
        rows = array_rows(given, "scores", manifest.labels)
        rows.values = rows.values if rows.values.is_floating_point() else rows.values.double()
        rows.check(first_fault(rows.values.double().numpy(), manifest))
        rows.lengths = _array_lengths(np.shape(given), sequence) if manifest.sequence else None
        rows.warnings = [] if sequence is None else recurring_ids(np.asarray(sequence)[:, None], set())
        return rows
    holder = "frame" if hasattr(given, "columns") else "header"
    matcher, parts = HeadingMatcher(manifest.labels, holder, manifest.settings.has_detection_column), []
    lengths = []
    with opened(given, "scores", matcher.is_header) as (table, first, batches):
        positions = label_columns(table, matcher, lambda *columns: not holds_truth(first, *columns))
        rows = Rows(table.name, manifest.labels, torch.empty(0), positions, empty_rows=table.empty_rows)
        source = WideScores(table, manifest, positions, sequence)
        for block in source.blocks(batches):
            lengths += [] if block.lengths is None else [block.lengths]
            parts.append(as_scores(block.scores, block, manifest))
            rows.keep_others(block.origin)
    rows.values = torch.from_numpy(np.ascontiguousarray(np.concatenate(parts)))
    if lengths:
        rows.lengths, rows.warnings = np.concatenate(lengths), source.warnings
    return rows


def _array_lengths(shape: tuple[int, ...], ids: Any) -> Indices:
    if ids is None and len(shape) > 2:
        return np.full(math.prod(shape[:-2]), shape[-2])
    if ids is None or np.shape(ids) != shape[:-1] or len(shape) != 2:
        advice = "give the shape (sequences, steps, labels), or (rows, labels) and each row's id in `sequence`"
        raise file_error("scores", f"the rules link steps, so {advice}")
    return run_lengths(np.asarray(ids)[:, None])


def _read_long(scores: str, truth: str, manifest: Manifest, warn: Warn) -> tuple[Rows, Rows]:
    """The rows are the ids that have true labels, as in CAFA."""
    read = partial(open_scores, manifest=manifest, is_long=True, warn=warn)
    with read(scores) as scored, read(truth, holds_truth=True) as labelled:
        assert isinstance(scored, LongScores)
        assert isinstance(labelled, LongScores)
    numbers = {name: number for number, name in enumerate(labelled.ids)}
    rows = np.array([numbers.get(name, -1) for name in scored.ids], np.int64)
    if not (shared := int((rows >= 0).sum())):
        raise file_error(truth, f"none of its ids is in {scores}, so there is nothing to measure")
    if shared < len(rows):
        warn(Diagnostic("warning", f"left out {counted(len(rows) - shared, 'id')} that {truth} lacks", scores))
    if shared < len(numbers):
        warn(Diagnostic("warning", f"every score is 0 for {counted(len(numbers) - shared, 'id')} of {truth}", scores))
    values = np.zeros((len(numbers), manifest.labels.count), scored.columns.dtype)
    for block in scored.blocks():
        places = rows[block.first_row :][: len(block.scores)]
        values[places[places >= 0]] = block.scores[places >= 0]
    true = np.concatenate([block.scores for block in labelled.blocks()])
    return Rows(scores, manifest.labels, torch.from_numpy(values)), Rows(truth, manifest.labels, torch.from_numpy(true))


def _matching_rows(scored: Rows, labelled: Rows) -> Indices:
    """For each row of scores, its row of true labels, or -1 if that is empty.

    Empty rows are skipped if the counts then agree, and otherwise keep their places.
    """
    ours, theirs = (
        np.insert(np.arange(len(each.values)), np.array(each.empty_rows, int), -1) for each in (scored, labelled)
    )
    if len(scored.values) == len(labelled.values):
        gaps = [[row for row in each.empty_rows if row < len(each.values)] for each in (scored, labelled)]
        if all(gaps) and gaps[0] != gaps[1]:
            raise file_error(labelled.name, f"{scored.name} has empty rows in other places; remove or fill them")
        return np.arange(len(scored.values))
    if (ours[len(theirs) :] >= 0).any() or (theirs[len(ours) :] >= 0).any():
        rows = f"it has {counted(len(labelled.values), 'row')}, but {scored.name} has {len(scored.values):,}"
        raise file_error(labelled.name, f"{rows}; the two must hold the same rows in the same order")
    return theirs[np.flatnonzero(ours >= 0)]


def _check_ids(scored: Rows, labelled: Rows, rows: Indices) -> None:
    places = np.flatnonzero(rows >= 0)
    for heading in sorted(scored.others.keys() & labelled.others.keys()):
        ours, theirs = _ids(labelled.others[heading], rows[places]), _ids(scored.others[heading], places)
        # pandas writes its index with no heading, and often numbers one of two frames afresh.
        if ours == theirs or (heading in ("", "__index_level_0__") and sorted(ours) != sorted(theirs)):
            continue
        row = next(row for row, cell in enumerate(ours) if cell != theirs[row])
        column = f"the column {format_name(heading)}" if heading else "the column with no heading"
        found = printable(f"{column} holds `{ours[row][:40]}`, but in {scored.name} `{theirs[row][:40]}`")
        advice = "put the rows in the same order, or rename the column if it does not identify a row"
        raise file_error(labelled.name, f"row {places[row]} (counted from 0): {found}; {advice}")


def _ids(parts: list[pa.Array], rows: Indices) -> list[str]:
    """A column of integers that has passed through floats still holds the same ids."""
    texts, codes = distinct_texts(pa.concat_arrays(list(map(as_text, parts))))
    return [texts[code].removesuffix(".0") for code in codes[rows]]
