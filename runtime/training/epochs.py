"""`shieldc.train_epoch` and `shieldc.evaluate`."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import Module

from ...compiler.seam import counted, spell_lines, spell_statement
from ..errors import ShieldError, ShieldWarning
from ..shield import Shield
from ..stored.manifest import Manifest
from .batches import (
    Batches,
    check_shield,
    count_true,
    device_of,
    evaluating,
    sum_over_batches,
)
from .known_labels import KnownLabels, LossFunction
from .partial_goals import PartialGoals

_MOST_RULES_NAMED = 10


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """What `evaluate` found: for the shielded scores and, under `raw_`, for the model's own.

    `loss` is the mean over the rows. `accuracy` has, for each column, the share of rows that are right.
    Both leave out unknown labels, and are NaN where none is known.
    `violations` has, for each statement in the order written, the number of rows that break it.
    """

    __module__ = "shieldc"  # Pickles name the class, and must outlive any move of this file.

    rows: int
    loss: float
    accuracy: tuple[float, ...]
    violations: tuple[int, ...]
    raw_loss: float
    raw_accuracy: tuple[float, ...]
    raw_violations: tuple[int, ...]


def train_epoch(
    model: Module,
    shield: Shield,
    batches: Batches,
    *,
    loss_fn: LossFunction,
    optimizer: torch.optim.Optimizer,
    ratio: float = 1.0,
) -> float:
    """Take one step for each (inputs, labels) batch, with the labels as the goal. Returns the mean loss.

    `loss_fn(scores, labels)` returns a mean, and sees only the columns of `shield.gradual_prefix(ratio)`.
    Optimal repair is trained through with no goal, and takes no ratio below 1.
    A negative or NaN label is unknown, and is left out of the loss.
    Warns with `ShieldWarning`, once, if the labels themselves break rules.
    """
    check_shield(shield)
    manifest, device = shield._manifest, device_of(model, shield)
    takes_goal = manifest.plan.with_goal is not None
    covered, strata = shield.gradual_prefix(ratio) if takes_goal or ratio != 1 else (range(manifest.labels.count), 0)
    if not covered:
        raise ShieldError(f"a ratio of {ratio} covers no label, as every label heads a rule; raise it")
    columns = torch.tensor(covered, device=device) if len(covered) < manifest.labels.count else None
    is_logits = manifest.settings.scores == "logits"
    partial, read_labels = PartialGoals(manifest, device), shield._generated.read_labels

    def correct(scores: Tensor, labels: KnownLabels) -> Tensor:
        if not takes_goal or labels.is_complete:
            corrected: Tensor = shield(scores, labels.values, strata) if takes_goal else shield(scores)
            return corrected
        goal, is_usable = partial.fill(
            labels, repair=lambda true: read_labels(shield(_as_scores(true, manifest, scores.dtype)))
        )
        return torch.where(is_usable, shield(scores, goal, strata), scores)

    def step(scores: Tensor, labels: KnownLabels) -> tuple[Tensor, Tensor, Tensor]:
        corrected, targets = correct(scores, labels), labels
        if columns is not None:
            corrected = corrected.index_select(-1, columns)
            targets = KnownLabels(labels.values.index_select(-1, columns), given=labels.given)
        loss, weight = targets.mean_loss(loss_fn, corrected, is_logits), targets.weight
        optimizer.zero_grad()
        if not labels.has_none_in(covered):  # Momentum and weight decay would move the model even so.
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
        if labels.is_complete:
            broken = ~shield.satisfied(_as_scores(labels.values, manifest, scores.dtype))
        else:
            broken = partial.broken(labels)
        return loss.detach().double() * weight, weight, count_true(broken)

    model.train()
    rows, (loss, weight, violations) = sum_over_batches(model, batches, device, step)
    if violations.any():
        warnings.warn(_describe_violations(_counts(violations), rows, manifest), ShieldWarning, stacklevel=2)
    if not weight:
        warnings.warn(
            "every training label is unknown (negative or NaN), so there is no loss", ShieldWarning, stacklevel=2
        )
    return float(loss / weight)


def evaluate(model: Module, shield: Shield, batches: Batches, *, loss_fn: LossFunction) -> Evaluation:
    """Measure the model on (inputs, labels) batches, with the shield and without. `loss_fn` returns a mean."""
    check_shield(shield)
    device = device_of(model, shield)
    read_labels = shield._generated.read_labels
    is_logits = shield._manifest.settings.scores == "logits"

    def measure(scores: Tensor, labels: KnownLabels) -> tuple[Tensor, Tensor, Tensor]:
        return (
            labels.mean_loss(loss_fn, scores, is_logits).double() * labels.weight,
            count_true(labels.matches(read_labels(scores))),
            count_true(~shield.satisfied(scores)),
        )

    def measure_both(scores: Tensor, labels: KnownLabels) -> tuple[Tensor, ...]:
        return labels.weight, count_true(labels.known), *measure(shield(scores), labels), *measure(scores, labels)

    with evaluating(model):
        rows, totals = sum_over_batches(model, batches, device, measure_both)
    weight, known, loss, right, violations, raw_loss, raw_right, raw_violations = totals
    return Evaluation(
        rows=rows,
        loss=float(loss / weight),
        accuracy=tuple((right / known).tolist()),
        violations=_counts(violations),
        raw_loss=float(raw_loss / weight),
        raw_accuracy=tuple((raw_right / known).tolist()),
        raw_violations=_counts(raw_violations),
    )


def _counts(totals: Tensor) -> tuple[int, ...]:
    return tuple(totals.long().tolist())


def _as_scores(labels: Tensor, manifest: Manifest, dtype: torch.dtype) -> Tensor:
    """Scores that read as the labels at any threshold."""
    certain = (labels > 0.5).to(dtype)
    return (certain - 0.5) * math.inf if manifest.settings.scores == "logits" else certain


def _describe_violations(violations: Sequence[int], rows: int, manifest: Manifest) -> str:
    broken = sorted((origin for origin, count in enumerate(violations) if count), key=lambda at: -violations[at])
    lines = [f"the training labels break {counted(len(broken), 'rule')}, so the shield's output cannot match them:"]
    for origin in broken[:_MOST_RULES_NAMED]:
        rule = spell_statement(manifest.statements[origin], manifest.labels)
        place = spell_lines([origin], manifest.statements)
        lines.append(f"  {place}: {rule}  ({violations[origin]:,} of {counted(rows, 'row')})")
    if len(broken) > _MOST_RULES_NAMED:
        lines.append(f"  and {len(broken) - _MOST_RULES_NAMED:,} more")
    return "\n".join(lines)
