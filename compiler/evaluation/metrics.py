"""How well scores, and the labels read from them, match the truth. Unknown labels are left out of every figure."""

from dataclasses import dataclass
from typing import Any

import torch
from sklearn import metrics
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from ...runtime.stored.manifest import Manifest
from .sample import Sample


@dataclass(frozen=True)
class Metrics:
    """`average_precision` is None if no label is true."""

    f1: float
    exact_match: float
    average_precision: float | None
    log_loss: float
    invalid_rows: int


def measure(scores: Tensor, sample: Sample, manifest: Manifest, code: Any) -> Metrics:
    """`code` is the manifest's generated module, which reads the labels."""
    labels, known = code.read_labels(scores), sample.known
    is_labelled = known.any(1)
    is_exact = (~errors(labels, sample).any(1))[is_labelled]
    if_true, if_false = log_probabilities(scores, manifest)
    return Metrics(
        f1=f1(labels[known], sample.true[known]),
        exact_match=float(is_exact.double().mean()),
        average_precision=_average_precision(if_true[known], sample.true[known]),
        log_loss=_total_log_loss(if_true, if_false, sample, manifest) / len(is_exact),
        invalid_rows=int((~code.satisfied(scores)).any(1).sum()),
    )


def errors(labels: Tensor, sample: Sample) -> Tensor:
    return (labels != sample.true) & sample.known


def f1(labels: Tensor, true: Tensor) -> float:
    """Micro-averaged, of two flat tensors."""
    counts = labels | true  # True negatives are most of the entries, and add nothing.
    return float(metrics.f1_score(true[counts].numpy(), labels[counts].numpy())) if counts.any() else 0.0


def f1_by_label(labels: Tensor, sample: Sample) -> Tensor:
    # One more column, since scikit-learn would read a single one as two classes.
    true, predicted = (pad(each, [0, 1]).numpy() for each in (sample.true, labels & sample.known))
    return torch.from_numpy(metrics.f1_score(true, predicted, average=None, zero_division=0)[:-1])


def log_probabilities(scores: Tensor, manifest: Manifest) -> tuple[Tensor, Tensor]:
    """That each label is true, and that it is false. The second does not hold for the classes of a head."""
    is_logits = manifest.settings.scores == "logits"
    wide = scores.double() if is_logits else scores.double().clamp(0, 1)
    if_true, if_false = (logsigmoid(wide), logsigmoid(-wide)) if is_logits else (wide.log(), (-wide).log1p())
    for head in manifest.labels.softmax:
        classes = list(head.classes)
        if_true[:, classes] = (wide if is_logits else if_true)[:, classes].nan_to_num().log_softmax(1)
    return if_true.nan_to_num(), if_false


def _average_precision(ranks: Tensor, true: Tensor) -> float | None:
    # scikit-learn takes differences of the ranks, which must not overflow.
    finite = ranks.clamp(min=-1e300)
    return float(metrics.average_precision_score(true.numpy(), finite.numpy())) if true.any() else None


def _total_log_loss(if_true: Tensor, if_false: Tensor, sample: Sample, manifest: Manifest) -> float:
    """A term for each known sigmoid label, and one for each head that has one true class."""
    counts = sample.known.clone()
    for head in manifest.labels.softmax:
        classes = sample.true[:, list(head.classes)]
        counts[:, list(head.classes)] = classes & (classes.sum(1, keepdim=True) == 1)
    if not counts.any():
        return 0.0
    # The chance of what happened, since 1 - p would round a sure mistake to a certain one.
    chances = torch.where(sample.true, if_true, if_false)[counts].exp()
    happened = torch.ones_like(chances, dtype=torch.bool)
    return float(metrics.log_loss(happened.numpy(), chances.numpy(), normalize=False, labels=[False, True]))
