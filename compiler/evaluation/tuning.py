"""Chooses thresholds for the F1 of a shield's own labels: first one for all labels, then one for each.

A rule ties labels together, so every trial runs the real shield. To keep the trials few, the labels are tried in
a fixed number of groups: each label is credited with what changes in its own column, and a group's proposals stand
only if together they raise the F1 of all columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from msgspec import structs
from torch import Tensor

from ...runtime.stored.format_rules import format_label
from ...runtime.stored.manifest import Manifest
from ..driver.shield import generated_module
from .metrics import f1, log_probabilities
from .sample import Sample

# A label needs this many true rows, and as many false ones, to get a threshold of its own.
LEAST_POSITIVES = 10

# A trial threshold passes this many scores for each true label, so the scores need not be calibrated.
_RATES = (0.5, 0.7, 0.85, 1.0, 1.2, 1.5, 2.0, 3.0)
_GROUPS = 6
_STANDARD_ERRORS = 2.0


@dataclass(frozen=True)
class Tuning:
    """`shared` is the threshold of the labels that are not in `own`, or None if they kept theirs."""

    manifest: Manifest
    shared: float | None
    own: list[int]


@dataclass(frozen=True)
class _Trial:
    thresholds: Tensor
    labels: Tensor
    f1: float


def tune(manifest: Manifest, sample: Sample) -> Tuning:
    search, settings, count = _Search(manifest, sample), manifest.settings, manifest.labels.count
    untouched = {*settings.fixed, *manifest.labels.classes, *range(settings.has_detection_column)}
    free = [column for column in range(count) if column not in untouched and sample.known[:, column].any()]
    start = search.run(torch.tensor(settings.thresholds or (0.5,) * count, dtype=torch.float64))
    best = shared = search.with_shared_threshold(start, free)
    fewest = torch.minimum(sample.true.sum(0), (sample.known & ~sample.true).sum(0))
    common = [column for column in free if fewest[column] >= LEAST_POSITIVES]
    for group in range(min(_GROUPS, len(common))):
        best = search.with_own_thresholds(best, common[group::_GROUPS])
    return Tuning(
        _with_thresholds(manifest, best.thresholds),
        None if shared is start else float(shared.thresholds[free[0]]),
        (best.thresholds != shared.thresholds).nonzero().flatten().tolist(),
    )


def threshold_file(manifest: Manifest, flags: str) -> str:
    """Numbers alone are the one form that can give the detection column a threshold."""
    lines = [f"{each}  # {format_label(at, manifest.labels)}" for at, each in enumerate(manifest.settings.thresholds)]
    return "\n".join([f"# One threshold for each column, tuned for {flags}", *lines, ""])


class _Search:
    def __init__(self, manifest: Manifest, sample: Sample) -> None:
        self._manifest, self._sample = manifest, sample
        self._probabilities = log_probabilities(sample.scores, manifest)[0].exp()

    def run(self, thresholds: Tensor) -> _Trial:
        code, sample = generated_module(_with_thresholds(self._manifest, thresholds)), self._sample
        labels = code.read_labels(code(sample.scores)) & sample.known
        return _Trial(thresholds, labels, f1(labels.flatten(), sample.true.flatten()))

    def with_shared_threshold(self, start: _Trial, columns: list[int]) -> _Trial:
        if self._sample.true[:, columns].sum() < LEAST_POSITIVES:
            return start
        trials = (self.run(_replaced(start.thresholds, columns, cut)) for cut in torch.unique(self._cuts(columns)))
        best = max(trials, key=lambda trial: trial.f1)
        return best if best.f1 > start.f1 and self._sure_gains(start, best, columns, is_pooled=True) > 0 else start

    def with_own_thresholds(self, start: _Trial, columns: list[int]) -> _Trial:
        cuts = torch.stack([self._cuts([column]) for column in columns], 1)
        trials = (self.run(_replaced(start.thresholds, columns, each)) for each in cuts)
        gains, picks = torch.stack([self._sure_gains(start, trial, columns) for trial in trials]).max(0)
        if not (gains > 0).any():
            return start
        proposed = torch.where(gains > 0, cuts.gather(0, picks[None])[0], start.thresholds[columns])
        trial = self.run(_replaced(start.thresholds, columns, proposed))
        return trial if trial.f1 > start.f1 else start

    def _cuts(self, columns: list[int]) -> Tensor:
        """A threshold for each rate, halfway between two of the columns' scores."""
        ranked = self._probabilities[:, columns][self._sample.known[:, columns]].sort(descending=True).values
        passed = (torch.tensor(_RATES) * self._sample.true[:, columns].sum()).long().clamp(1, len(ranked))
        halfway = (ranked[passed - 1] + ranked[passed.clamp(max=len(ranked) - 1)]) / 2
        return halfway.round(decimals=6).clamp(1e-6, 1 - 1e-6)

    def _sure_gains(self, start: _Trial, trial: _Trial, columns: list[int], is_pooled: bool = False) -> Tensor:
        """What each column, or all together, adds to F1, less what chance could explain; in no particular unit."""
        # F1 rises exactly if the labels that are switched on, less those switched off, have a positive worth.
        worth = self._sample.true[:, columns].double() - start.f1 / 2
        changes = worth * (trial.labels[:, columns].double() - start.labels[:, columns].double())
        rows = changes.sum(1) if is_pooled else changes
        return rows.sum(0) - _STANDARD_ERRORS * rows.square().sum(0).sqrt()


def _replaced(thresholds: Tensor, columns: Sequence[int], values: Tensor) -> Tensor:
    return thresholds.index_put((torch.tensor(columns),), values)


def _with_thresholds(manifest: Manifest, thresholds: Tensor) -> Manifest:
    """Thresholds play no part in a plan, so nothing need be compiled again."""
    settings = structs.replace(manifest.settings, thresholds=tuple(thresholds.tolist()))
    return structs.replace(manifest, settings=settings)
