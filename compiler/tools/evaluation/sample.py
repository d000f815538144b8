"""The scores and the true labels, from files or from Python, checked to be of the same rows."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....runtime.errors import ShieldError
from ....runtime.files import StrPath, file_error, reading
from ....runtime.stored.manifest import Manifest
from ...spelling import counted, printable, spell_label, spell_name
from ..score_files.blocks import first_fault, spell_place
from ..score_files.headings import HeadingMatcher, heading_in
from ..score_files.opening import open_scores
from ..score_files.records import content
from ..score_files.text import TableFile
from ..score_files.truth import first_truth_fault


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
        raise file_error(name, f"{spell_place(row, label, manifest)}: {message}")
    return _Table(name, values, table.others)


def _read_file(path: StrPath, manifest: Manifest, holds_truth: bool) -> _Table:
    name = os.fspath(path)
    with reading(path) as stream:
        source = open_scores(stream, name, manifest, holds_truth)
        places = _other_columns(source) if isinstance(source, TableFile) else {}
        others: dict[str, list[str]] = {heading: [] for heading in places}
        blocks = [np.empty((0, manifest.labels.count), source.dtype)]
        for block in source.blocks():
            blocks.append(block.scores)
            rows = [record.cells for record in block.records if record.holds_scores]
            for heading, place in places.items():
                others[heading] += [content(cells[place]) if place < len(cells) else "" for cells in rows]
    return _Table(name, _as_tensor(np.concatenate(blocks), name), others)


def _other_columns(source: TableFile) -> dict[str, int]:
    header, labels = source.layout.header, set(source.layout.columns)
    return {heading_in(cell): place for place, cell in enumerate(header.cells if header else ()) if place not in labels}


def _read_frame(frame: Any, name: str, manifest: Manifest) -> _Table:
    """A pandas or Polars frame, whose headings are matched as a file's are."""
    headings, labels = list(frame.columns), manifest.labels
    found = HeadingMatcher(labels).match([str(heading) for heading in headings])
    for label in range(labels.count):
        if len(found.get(label, ())) != 1:
            advice = "name each label once, or pass an array of the labels in order"
            fault = "more than one column" if label in found else "no column"
            raise file_error(name, f"the frame has {fault} for {spell_label(label, labels)}; {advice}")
    columns = [headings[found[label][0]] for label in range(labels.count)]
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
        column = f"the column {spell_name(heading)}" if heading else "the column with no heading"
        found = printable(f"{column} holds `{ours[row][:40]}`, but in {scored.name} `{theirs[row][:40]}`")
        advice = "put the rows in the same order, or rename the column if it does not identify a row"
        raise file_error(labelled.name, f"row {row} (counted from 0): {found}; {advice}")
