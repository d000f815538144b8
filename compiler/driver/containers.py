"""`Shield.correct`: scores in an array, a data frame or a dict of heads, corrected and returned in the same kind."""

import warnings
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import narwhals as nw
import numpy as np
import torch
from torch import Tensor

from ...runtime.errors import ShieldError, ShieldWarning
from ...runtime.module import ShieldModule
from ...runtime.stored.format_rules import format_label, format_name
from ...runtime.stored.manifest import Manifest
from ...runtime.text import abridged, counted
from ...runtime.training.batches import device_of
from .column_names import BadHeader, HeadingMatcher
from .score_values import CERTAIN_LOGIT, Mask, first_head_fault
from .sequence_rows import IdColumns, RowShield, check_sequence, id_columns, recurring_ids, run_lengths

_MOST_NAMED = 5


def correct(shield: ShieldModule, manifest: Manifest, data: Any, dim: int, sequence: IdColumns) -> Any:
    if isinstance(data, np.ndarray | Tensor | Mapping) and sequence is not None:
        raise ShieldError("`sequence` names a column of a frame; other scores have the shape (..., steps, labels)")
    if isinstance(data, np.ndarray | Tensor):
        scores = _tensor(data, "the scores")
        scores, width = shield._generated._labels_last(scores, dim), manifest.labels.count
        if scores.shape[-1:] != (width,):
            raise ShieldError(f"expected scores of shape (..., {width}), found {list(scores.shape)}")
        (result,) = _correct_parts(shield, manifest, [scores], range(width))
        return _like(data, shield._generated._labels_at(result, dim))
    if isinstance(data, Mapping):
        return _correct_mapping(shield, manifest, data, dim)
    try:
        frame = nw.from_native(data, eager_only=True, pass_through=True)
    except nw.exceptions.DuplicateError:
        raise ShieldError("the frame has two columns of one name; rename one") from None
    if not isinstance(frame, nw.DataFrame):
        advice = "; call its collect() first" if hasattr(data, "collect") else ""
        found = type(data).__name__
        raise ShieldError(f"expected a NumPy array, a tensor, a data frame or a dict of heads, found {found}{advice}")
    check_sequence(manifest, sequence is not None, "`sequence`")
    lengths = None
    if sequence is not None:
        columns = [frame.get_column(name) for name in id_columns(sequence, frame.columns, "`sequence`")]
        for column in (each for each in columns if each.is_null().any()):
            raise ShieldError(f"expected a value in every row of the column {format_name(str(column.name))}")
        lengths = run_lengths(ids := np.stack([column.to_numpy().astype(object) for column in columns], 1))
        for message in recurring_ids(ids, set()):
            warnings.warn(message, ShieldWarning, stacklevel=3)
    return _correct_frame(RowShield(shield, lengths), manifest, frame).to_native()


def _correct_frame(shield: Any, manifest: Manifest, frame: "nw.DataFrame[Any]") -> "nw.DataFrame[Any]":
    try:
        positions = HeadingMatcher(manifest.labels, "frame", manifest.settings.has_detection_column).columns(
            list(map(str, frame.columns))
        )
    except BadHeader as error:
        raise ShieldError(str(error)) from None
    columns = [frame[:, position] for position in positions]
    parts = []
    for column in columns:
        place = f"the column {format_name(str(column.name))}"
        if column.dtype.is_numeric() or column.dtype == nw.Boolean:
            is_missing = column.is_null() | column.is_nan() if column.dtype.is_float() else column.is_null()
            if is_missing.any():
                raise ShieldError(f"{place} has no score in row {is_missing.arg_true()[0]} (counted from 0)")
        parts.append(_tensor(column.to_numpy(), place).unsqueeze(-1))
    results = _correct_parts(shield, manifest, parts, range(len(parts)))
    new = {column.name: result[:, 0] for column, result in zip(columns, results, strict=True)}
    if names := shield.output_labels:
        if taken := set(names).intersection(frame.columns):
            raise ShieldError(f"the shield adds the column {format_name(min(taken))}; rename or drop the frame's own")
        dtype = _float_type(results)
        corrected = torch.cat([_as_scores(each, manifest, dtype) for each in results], 1).to(device_of(shield))
        new.update(zip(names, shield._generated.outputs_of(corrected).cpu().t(), strict=True))
    return frame.with_columns(
        nw.new_series(name, each.numpy(), backend=frame.implementation) for name, each in new.items()
    )


def _correct_mapping(shield: ShieldModule, manifest: Manifest, data: Mapping[Any, Any], dim: int) -> dict[Any, Any]:
    """A head has an axis of classes. Any other label stands under its own name, and needs none."""
    labels = manifest.labels
    heads = {head.name: head.classes for head in labels.softmax if head.name and head.name in data}
    keys = [key for key in data if key not in heads]
    found = HeadingMatcher(labels, "dict").match([str(key) for key in keys])
    for label, positions in found.items():
        if len(positions) > 1 or any(label in classes for classes in heads.values()):
            raise ShieldError(f"the dict holds {format_label(label, labels)} twice")
    columns = heads | {keys[position]: (label,) for label, (position,) in found.items()}
    if missing := sorted(set(range(labels.count)).difference(*columns.values())):
        owner = {label: head.name for head in labels.softmax for label in head.classes}
        names = [format_name(owner[label]) if owner.get(label) else format_label(label, labels) for label in missing]
        raise ShieldError(f"the dict has no key {abridged(list(dict.fromkeys(names)), _MOST_NAMED)}")
    given = {key: _tensor(data[key], format_name(str(key))) for key in columns}
    rank = given[next(iter(heads))].dim() if heads else None
    has_axis = {key: key in heads or part.dim() == rank for key, part in given.items()}
    parts = []
    for key, part in given.items():
        size = len(columns[key])
        if has_axis[key] and not (-part.dim() <= dim < part.dim() and part.size(dim) == size):
            expected = f"{counted(size, 'score')} along dim {dim}"
            raise ShieldError(
                f"expected {format_name(str(key))} to have {expected}, found the shape {list(part.shape)}"
            )
        parts.append(part.movedim(dim, -1) if has_axis[key] else part.unsqueeze(-1))
    if len({part.shape[:-1] for part in parts}) > 1:
        shapes = [f"{format_name(str(key))} {list(part.shape)}" for key, part in given.items()]
        raise ShieldError(f"expected the same rows under every key, found {abridged(shapes, _MOST_NAMED)}")
    results = _correct_parts(shield, manifest, parts, [label for each in columns.values() for label in each])
    return {**data} | {
        key: _like(data[key], result.movedim(-1, dim).contiguous() if has_axis[key] else result.squeeze(-1))
        for key, result in zip(columns, results, strict=True)
    }


def _correct_parts(
    shield: ShieldModule, manifest: Manifest, parts: Sequence[Tensor], labels: Sequence[int]
) -> list[Tensor]:
    """Side by side, the parts hold `labels`.

    Floats come back in their widest type, since a narrower one would round the margins away. Integers and bools are
    annotations, and come back as labels in their own type.
    """
    dtype, device = _float_type(parts), device_of(shield)
    order, sizes = torch.tensor(labels, device=device), [part.size(-1) for part in parts]
    scores = torch.cat([_as_scores(part, manifest, dtype).to(device) for part in parts], -1)[..., order.argsort()]
    is_annotated = np.repeat([not part.is_floating_point() for part in parts], sizes)[np.argsort(labels)]
    if is_annotated.any():
        _check_heads(scores, is_annotated, manifest)
    corrected = shield._generated._without_nan(shield(scores))
    decoded = shield._generated.read_labels(corrected) if is_annotated.any() else corrected
    values, truths = (each[..., order].split(sizes, -1) for each in (corrected, decoded))
    return [
        value.to(part.device) if part.is_floating_point() else truth.to(part)
        for part, value, truth in zip(parts, values, truths, strict=True)
    ]


def _float_type(parts: Sequence[Tensor]) -> torch.dtype:
    floats = [part.dtype for part in parts if part.is_floating_point()]
    return reduce(torch.promote_types, floats) if floats else torch.float32


def _check_heads(scores: Tensor, is_annotated: Mask, manifest: Manifest) -> None:
    for head in manifest.labels.softmax:
        if len(set(is_annotated[list(head.classes)])) > 1:
            label = format_label(head.classes[0], manifest.labels)
            raise ShieldError(f"the softmax head of {label} mixes floats and annotations; give its classes one type")
    rows = (scores > 0).reshape(-1, len(is_annotated)).float().cpu().numpy()
    if fault := first_head_fault(rows, manifest, np.broadcast_to(is_annotated, rows.shape)):
        raise ShieldError(f"row {fault[0]} (counted from 0): {fault[2]}")


def _as_scores(part: Tensor, manifest: Manifest, dtype: torch.dtype) -> Tensor:
    scores = part.to(dtype)
    if part.is_floating_point():
        return scores
    if ((scores != 0) & (scores != 1)).any():
        raise ShieldError("integers are taken for annotations, which are 0 or 1; give scores as floats")
    return (2 * scores - 1) * CERTAIN_LOGIT if manifest.settings.scores == "logits" else scores


def _tensor(values: Any, place: str) -> Tensor:
    if isinstance(values, Tensor):
        return values
    array = np.asarray(values)
    if array.dtype.kind not in "fiub" or array.dtype.itemsize > 8:
        raise ShieldError(f"expected numbers in {place}, found {array.dtype}")
    # A copy, since torch takes no array that is read-only, reversed or of the other byte order.
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))


def _like(given: Any, result: Tensor) -> Any:
    if isinstance(given, Tensor):
        return result
    return result.detach().numpy() if isinstance(given, np.ndarray) else result.tolist()
