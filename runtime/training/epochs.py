"""`shieldc.train_epoch` and `shieldc.evaluate`."""

import warnings
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import Module

from ..errors import ShieldError, ShieldWarning
from ..module import ShieldModule
from .batches import Batches, check_shield, count_rows, count_true, device_of, evaluating, sum_over_batches
from .known_labels import KnownLabels, LossFunction
from .label_violations import LabelViolations, as_scores
from .partial_labels import PartialLabels

Loss = LossFunction | Literal["nll"]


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
    shield: ShieldModule,
    batches: Batches,
    *,
    loss_fn: Loss,
    optimizer: torch.optim.Optimizer,
    ratio: float = 1.0,
) -> float:
    """Take one step for each (inputs, labels) batch, with the labels as the goal. Returns the mean loss.

    `loss_fn(scores, labels)` returns a mean, and sees only the columns of `shield.gradual_prefix(ratio)`.
    With `loss_fn="nll"` the loss is `shield.nll(scores, labels)`, which needs nearest or optimal repair.
    Optimal repair takes no ratio below 1, and any other `loss_fn` trains through it with no goal.
    A negative or NaN label is unknown, and is left out of the loss.
    Warns with `ShieldWarning`, once, if the labels themselves break rules.
    """
    check_shield(shield)
    _check_loss(loss_fn)
    manifest, device = shield._manifest, device_of(model, shield)
    takes_goal = manifest.settings.repair != "optimal"
    covered, strata = shield.gradual_prefix(ratio) if takes_goal or ratio != 1 else (range(manifest.labels.count), 0)
    if not covered:
        raise ShieldError(f"a ratio of {ratio} covers no label, since a rule corrects every label; raise the ratio")
    columns = torch.tensor(covered, device=device) if len(covered) < manifest.labels.count else None
    fixed = torch.tensor(manifest.settings.fixed if manifest.assumed else (), dtype=torch.int64, device=device)
    is_logits = manifest.settings.scores == "logits"
    partial, read_labels = PartialLabels(manifest, device), shield._generated.read_labels
    checker = LabelViolations(shield, partial, is_nll=loss_fn == "nll")

    def correct(scores: Tensor, labels: KnownLabels) -> Tensor:
        if not (takes_goal and manifest.strata) or labels.is_complete:
            corrected: Tensor = shield(scores, labels.values, strata) if takes_goal else shield(scores)
            return corrected

        def repair(true: Tensor) -> Tensor:
            # The shield's own fixed labels, which obey its assumptions.
            true[..., fixed] = read_labels(scores)[..., fixed]
            repaired: Tensor = read_labels(shield(as_scores(true, manifest, scores.dtype)))
            return repaired

        goal, is_usable = partial.fill(labels, repair)
        return torch.where(is_usable, shield(scores, goal, strata), scores)

    def weighted_loss(scores: Tensor, labels: KnownLabels) -> tuple[Tensor, Tensor]:
        if loss_fn == "nll":
            return _weighted_nll(shield, scores, labels)
        corrected, targets = correct(scores, labels), labels
        if columns is not None:
            corrected = corrected.index_select(-1, columns)
            targets = KnownLabels(labels.values.index_select(-1, columns), given=labels.given)
        return targets.mean_loss(loss_fn, corrected, is_logits), targets.weight

    def step(scores: Tensor, labels: KnownLabels) -> tuple[Tensor, Tensor, Tensor]:
        loss, weight = weighted_loss(scores, labels)
        optimizer.zero_grad()
        if not labels.has_none_in(covered):  # Momentum and weight decay would move the model even so.
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
        return loss.detach().double() * weight, weight, checker.count(scores, labels)

    model.train()
    rows, (loss, weight, broken) = sum_over_batches(model, batches, device, step)
    checker.warn(broken, rows, "training")
    if not weight:
        warnings.warn(
            "every training label is unknown (negative or NaN), so there is no loss", ShieldWarning, stacklevel=2
        )
    return float(loss / weight)


def evaluate(model: Module, shield: ShieldModule, batches: Batches, *, loss_fn: Loss) -> Evaluation:
    """Measure the model on (inputs, labels) batches, with the shield and without.

    `loss_fn` returns a mean. With "nll", which takes in the rules by itself, both losses are `shield.nll` of the
    model's own scores, and labels that break the rules get a `ShieldWarning`.
    """
    check_shield(shield)
    _check_loss(loss_fn)
    device = device_of(model, shield)
    read_labels = shield._generated.read_labels
    is_logits = shield._manifest.settings.scores == "logits"
    checker = LabelViolations(shield, PartialLabels(shield._manifest, device), is_nll=True)

    def counts(scores: Tensor, labels: KnownLabels) -> tuple[Tensor, Tensor]:
        return count_true(labels.matches(read_labels(scores))), count_true(~shield.satisfied(scores))

    def measure(scores: Tensor, labels: KnownLabels) -> list[Tensor]:
        both, broken = (shield(scores), scores), []
        if loss_fn == "nll":
            loss, weight = _weighted_nll(shield, scores, labels)
            losses, broken = [loss, loss], [checker.count(scores, labels)]
        else:
            losses, weight = [labels.mean_loss(loss_fn, each, is_logits) for each in both], labels.weight
        tallies = [tally for each in both for tally in counts(each, labels)]
        return [weight, *(loss.double() * weight for loss in losses), count_true(labels.known), *tallies, *broken]

    with evaluating(model):
        rows, totals = sum_over_batches(model, batches, device, measure)
    weight, loss, raw_loss, known, right, violations, raw_right, raw_violations, *broken = totals
    if broken:
        checker.warn(broken[0], rows, "true")
    return Evaluation(
        rows=rows,
        loss=float(loss / weight),
        accuracy=tuple((right / known).tolist()),
        violations=_counts(violations),
        raw_loss=float(raw_loss / weight),
        raw_accuracy=tuple((raw_right / known).tolist()),
        raw_violations=_counts(raw_violations),
    )


def _check_loss(loss_fn: object) -> None:
    if not callable(loss_fn) and loss_fn != "nll":
        raise ShieldError(f'expected loss_fn to be a function of scores and labels, or "nll"; found {loss_fn!r}')


def _weighted_nll(shield: ShieldModule, scores: Tensor, labels: KnownLabels) -> tuple[Tensor, Tensor]:
    """Returns the mean `nll` of the rows that have a known label, and their number."""
    labelled = labels.known.any(-1).sum().double()
    return shield.nll(scores, labels.values) * (count_rows(scores) / labelled.clamp(min=1)), labelled


def _counts(totals: Tensor) -> tuple[int, ...]:
    return tuple(totals.long().tolist())
