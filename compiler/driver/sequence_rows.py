"""Runs a shield with rules between steps on the rows of a table, in which sequences lie end to end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...runtime.errors import ShieldError
from ...runtime.stored.format_rules import format_name, in_quotes
from ...runtime.stored.manifest import Manifest
from ...runtime.text import abridged
from .score_values import Indices

# The column or columns that tell one sequence from the next.
IdColumns = str | Sequence[str] | None


def id_columns(given: IdColumns, present: Sequence[str], option: str) -> list[str]:
    columns: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    for column in columns or [None]:
        if present.count(column) != 1:
            found = abridged([format_name(str(name)) for name in present], 8)
            raise ShieldError(f"{option} needs one column named {format_name(str(column))}; the columns are {found}")
    return columns


def check_sequence(manifest: Manifest, is_given: bool, option: str) -> None:
    if is_given and not manifest.sequence:
        raise ShieldError(f"no rule uses `previous` or `next`, so leave out {option}")
    if manifest.sequence and not is_given:
        raise ShieldError(f"the rules link steps, so give {option}: the column that tells one sequence from the next")


def run_lengths(ids: NDArray[Any]) -> Indices:
    """Of the runs of equal rows, of shape (rows, columns)."""
    ends = np.flatnonzero((ids[1:] != ids[:-1]).any(1)) + 1
    return np.diff([0, *ends, len(ids)]) if len(ids) else np.zeros(0, np.int64)


def recurring_ids(ids: NDArray[Any], seen: set[Any]) -> list[str]:
    """A warning if a run has the id of an earlier one, as when rows are sorted by time. It adds the ids to `seen`."""
    for each in map(tuple, ids[run_lengths(ids).cumsum() - 1].tolist()):
        if each in seen:
            advice = "if those rows belong to the earlier one, sort the rows by sequence and then by step"
            name = ", ".join(in_quotes(str(part)) for part in each)
            return [f"{name} comes back after other rows, and starts a new sequence; {advice}"]
        seen.add(each)
    return []


def by_sequence(method: Callable[..., Tensor], lengths: Indices, rows: Tensor) -> Tensor:
    """Sequences within a factor of two in length are padded and run together, so time and memory stay linear."""
    if not len(rows):
        return method(rows)
    starts, sizes = lengths.cumsum() - lengths, np.frexp(lengths)[1]
    places, results = [], []
    for size in np.unique(sizes):
        steps = np.arange(lengths[sizes == size].max())
        mask = torch.from_numpy(steps < lengths[sizes == size, None]).to(rows.device)
        padded = torch.from_numpy(starts[sizes == size, None] + steps).to(rows.device) * mask
        places.append(padded[mask])
        results.append(method(rows[padded], mask=mask)[mask])
    return torch.cat(results)[torch.cat(places).argsort()]


@dataclass
class RowShield:
    """A generated module that takes rows. Without `lengths`, each stands on its own."""

    module: Any
    lengths: Indices | None = None

    def __call__(self, rows: Tensor) -> Tensor:
        return self._run(self.module, rows)

    def satisfied(self, rows: Tensor) -> Tensor:
        return self._run(self.module.satisfied, rows)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)

    def _run(self, method: Callable[..., Tensor], rows: Tensor) -> Tensor:
        return method(rows) if self.lengths is None else by_sequence(method, self.lengths, rows)
