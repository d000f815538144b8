"""Counts the rows of true labels that break the rules, and warns about them."""

import math
import warnings

import torch
from torch import Tensor

from ..errors import ShieldWarning
from ..module import ShieldModule
from ..stored.manifest import Manifest
from ..text import counted
from .batches import count_true
from .known_labels import KnownLabels
from .partial_labels import PartialLabels

_MOST_RULES_NAMED = 10


class LabelViolations:
    def __init__(self, shield: ShieldModule, partial: PartialLabels, is_nll: bool) -> None:
        self._shield, self._partial, self._is_nll = shield, partial, is_nll

    def count(self, scores: Tensor, labels: KnownLabels) -> Tensor:
        """Counts the rows that break each rule and each softmax head, and last the other rows that `nll` drops."""
        shield, manifest = self._shield, self._shield._manifest
        # `satisfied` would read a head with two true classes, or none, as one of them, and would refuse labels
        # that break an assumption.
        if labels.is_complete and not (manifest.labels.softmax or manifest.assumed):
            broken = ~shield.satisfied(as_scores(labels.values, manifest, scores.dtype).reshape(-1, scores.size(-1)))
        else:
            broken = self._partial.broken(labels)
        dropped = broken.new_zeros(len(broken))
        # `nll` takes fixed labels, and whether there is an object, from the scores.
        reads_scores = manifest.settings.fixed or manifest.settings.detection_threshold is not None
        if self._is_nll and (reads_scores or not labels.is_complete):
            dropped = shield._generated.is_impossible(scores.detach(), labels.values) & ~broken.any(1)
        return torch.cat([count_true(broken), dropped.sum(0, keepdim=True)])

    def warn(self, totals: Tensor, rows: int, whose: str) -> None:
        *counts, dropped = totals.long().tolist()
        lines = []
        if broken := self._partial.most_broken(counts):
            effect = "those rows add nothing to nll" if self._is_nll else "the shield's output cannot match them"
            lines.append(f"the {whose} labels break {counted(len(broken), 'rule')}, so {effect}:")
        for place, rule, count in broken[:_MOST_RULES_NAMED]:
            lines.append(f"  {place}: {rule}  ({count:,} of {counted(rows, 'row')})")
        if len(broken) > _MOST_RULES_NAMED:
            lines.append(f"  and {len(broken) - _MOST_RULES_NAMED:,} more")
        if dropped:
            share = f"{dropped:,} of {counted(rows, 'row')}"
            lines.append(f"in {share} the known {whose} labels break the rules taken together, and add nothing to nll")
        if lines:
            warnings.warn("\n".join(lines), ShieldWarning, stacklevel=3)


def as_scores(labels: Tensor, manifest: Manifest, dtype: torch.dtype) -> Tensor:
    """Converts labels to scores that give those labels at any threshold."""
    certain = (labels > 0.5).to(dtype)
    return (certain - 0.5) * math.inf if manifest.settings.scores == "logits" else certain
