"""The scores and the true labels, from files or from Python, checked to be of the same rows."""

import os
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ...runtime.errors import ShieldError
from ...runtime.files import StrPath, file_error, reading
from ...runtime.stored.format_rules import format_name
from ...runtime.stored.manifest import Manifest
from ...runtime.text import counted, printable
from ..driver.column_names import BadHeader, HeadingMatcher
from ..driver.score_values import first_fault, first_truth_fault, format_place
from ..scores.correcting import as_scores
from ..scores.long_scores import LongFile
from ..scores.opening import open_scores
from ..support.diagnostics import Diagnostic, Warn


@dataclass(frozen=True)
class Sample:
    """All are of shape (rows, labels). An unknown label is not `true`."""

    scores: Tensor
    true: Tensor
    known: Tensor


@dataclass(frozen=True)
class _Table:
    """`others` holds the columns that are no labels, by their headings."""

    name: str
    values: Tensor
    others: dict[str, list[str]] = field(default_factory=dict)


def read_sample(scores: Any, truth: Any, manifest: Manifest) -> Sample:
    scored, labelled = _read(scores, manifest, holds_truth=False), _read(truth, manifest, holds_truth=True)
    if len(scored.values) != len(labelled.values):
        rows = f"it has {counted(len(labelled.values), 'row')}, but {scored.name} has {len(scored.values):,}"
        raise file_error(labelled.name, f"{rows}; the two must hold the same rows in the same order")
    _check_ids(scored, labelled)
    return _sample(scored, labelled)


def read_long_sample(scores: str, truth: str, manifest: Manifest, warn: Warn) -> Sample:
    """Its rows are the ids that have true labels, as in CAFA."""
    scored, labelled = _read_long(scores, manifest, False, warn), _read_long(truth, manifest, True, warn)
    numbers = {name: number for number, name in enumerate(labelled.ids)}
    rows = np.array([numbers.get(name, -1) for name in scored.ids], np.int64)
    if not (shared := int((rows >= 0).sum())):
        raise file_error(truth, f"none of its ids is in {scores}, so there is nothing to measure")
    if shared < len(rows):
        warn(Diagnostic("warning", f"left out {counted(len(rows) - shared, 'id')} that {truth} lacks", scores))
    if shared < len(numbers):
        warn(Diagnostic("warning", f"every score is 0 for {counted(len(numbers) - shared, 'id')} of {truth}", scores))
    values = np.zeros((len(numbers), manifest.labels.count), scored.dtype)
    for block in scored.blocks():
        places = rows[block.first_row :][: len(block.scores)]
        values[places[places >= 0]] = block.scores[places >= 0]
    true = np.concatenate([block.scores for block in labelled.blocks()])
    return _sample(_Table(scores, torch.from_numpy(values)), _Table(truth, torch.from_numpy(true)))


def _sample(scored: _Table, labelled: _Table) -> Sample:
    known = labelled.values >= 0
    if not known.any():
        fault = "every label is unknown (negative, NaN or empty)" if len(known) else "there are no rows"
        raise file_error(labelled.name, f"{fault}, so there is nothing to measure")
    return Sample(scored.values, labelled.values > 0, known)


def _read(given: Any, manifest: Manifest, holds_truth: bool) -> _Table:
    if isinstance(given, str | os.PathLike):
        return _read_file(given, manifest, holds_truth)
    name, count = "truth" if holds_truth else "scores", manifest.labels.count
    table = _read_frame(given, name, manifest) if hasattr(given, "columns") else _Table(name, _as_tensor(given, name))
    if table.values.shape[-1:] != (count,):
        raise file_error(name, f"expected the shape (..., {count}), found {tuple(table.values.shape)}")
    values = table.values.reshape(-1, count)
    exact = values.double().numpy()
    if fault := first_truth_fault(exact) if holds_truth else first_fault(exact, manifest):
        row, label, message = fault
        raise file_error(name, f"{format_place(row, label, manifest)}: {message}")
    return _Table(name, values, table.others)


def _read_file(path: StrPath, manifest: Manifest, holds_truth: bool) -> _Table:
    name = os.fspath(path)
    with reading(path) as stream, open_scores(stream, name, manifest, holds_truth) as source:
        places = {heading: place for place, heading in source.others.items()}
        others: dict[str, list[str]] = {heading: [] for heading in places}
        blocks = [np.empty((0, manifest.labels.count), source.dtype)]
        for block in source.blocks():
            blocks.append(block.scores if holds_truth else as_scores(block.scores, block, manifest))
            for heading, place in places.items():
                others[heading] += source.cells(block, place)
    return _Table(name, _as_tensor(np.concatenate(blocks), name), others)


def _read_long(path: str, manifest: Manifest, holds_truth: bool, warn: Warn) -> LongFile:
    with reading(path) as stream, open_scores(stream, path, manifest, holds_truth, is_long=True) as source:
        for message in source.warnings:
            warn(Diagnostic("warning", message, path))
        return cast(LongFile, source)


def _read_frame(frame: Any, name: str, manifest: Manifest) -> _Table:
    """A pandas or Polars frame, whose headings are matched as a file's are."""
    headings = list(frame.columns)
    try:
        positions = HeadingMatcher(manifest, "frame").columns([str(heading).strip() for heading in headings])
    except BadHeader as error:
        raise file_error(name, str(error)) from None
    columns = [headings[position] for position in positions]
    others = {str(heading): list(map(str, frame[heading])) for heading in set(headings).difference(columns)}
    return _Table(name, _as_tensor(frame[columns].to_numpy(), name), others)


def _as_tensor(values: Any, name: str) -> Tensor:
    """Floats keep their type, which decides how a score on a threshold is read."""
    if isinstance(values, Tensor):
        return values.detach().cpu() if values.is_floating_point() else values.cpu().double()
    try:
        keeps_type = isinstance(values, np.ndarray) and values.dtype in (np.float16, np.float32)
        return torch.from_numpy(np.array(values, None if keeps_type else np.float64))
    except (TypeError, ValueError, RuntimeError) as error:
        raise ShieldError(f"{name}: error: expected a tensor, an array or equal lists of numbers: {error}") from error


def _check_ids(scored: _Table, labelled: _Table) -> None:
    for heading in sorted(scored.others.keys() & labelled.others.keys()):
        # A column of integers that has passed through floats still holds the same ids.
        ours, theirs = ([cell.removesuffix(".0") for cell in table.others[heading]] for table in (labelled, scored))
        # pandas writes its index with no heading, and often numbers one of two frames afresh.
        if ours == theirs or (not heading and sorted(ours) != sorted(theirs)):
            continue
        row = next(row for row, cell in enumerate(ours) if cell != theirs[row])
        column = f"the column {format_name(heading)}" if heading else "the column with no heading"
        found = printable(f"{column} holds `{ours[row][:40]}`, but in {scored.name} `{theirs[row][:40]}`")
        advice = "put the rows in the same order, or rename the column if it does not identify a row"
        raise file_error(labelled.name, f"row {row} (counted from 0): {found}; {advice}")
