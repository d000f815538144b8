"""Tests the stored code's outputs and most specific answers against their definitions, worked out in float64."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.outputs import class_sets, heads_with_outputs
from ...runtime.stored.rules import is_negated, label_of
from .interpreter import Interpreter

_CONFIDENCES = (0.4, 0.9)


def wrong_outputs(
    code: Interpreter, manifest: Manifest, scores: Tensor, corrected: Tensor
) -> Iterator[tuple[str, int]]:
    """What is wrong, and in which row."""
    labels, gates, shift = manifest.labels, manifest.outputs, manifest.settings.has_detection_column
    sets, named = class_sets(gates, labels, shift), [at for at, gate in enumerate(gates) if gate.name]
    probabilities, values = _probabilities(corrected, manifest), list[Tensor]()
    for at, gate in enumerate(gates):
        if gate.name and at in sets:
            values.append(probabilities[:, sorted(sets[at].classes)].sum(1).clamp(max=1))
            continue
        operands = [_literal(each, probabilities[:, label_of(each) + shift]) for each in gate.literals]
        stacked = torch.stack(operands + [_literal(each, values[label_of(each)]) for each in gate.gates])
        values.append(stacked.amax(0) if gate.is_or else stacked.amin(0))
    slack = 1e-5 + torch.finfo(scores.dtype).eps
    expected, found = torch.stack([values[at] for at in named], 1), code.run("outputs", scores.clone())
    for row, _ in (~((found - expected).abs() <= slack)).nonzero()[:1].tolist():
        yield "an output is not the probability that its formula gives", row

    chances = torch.cat([probabilities, expected], 1)
    for head in heads_with_outputs(gates, sets):
        classes = torch.tensor(labels.softmax[head].classes)
        sizes = {labels.count + place: sets[at].classes for place, at in enumerate(named) if at in sets}
        for confidence in _CONFIDENCES:
            answers = code.run("most_specific", scores.clone(), confidence, -1, head).tolist()
            for row, top in enumerate(classes[corrected[:, classes].argmax(1)].tolist()):
                holding = [top, *sorted((each for each in sizes if top in sizes[each]), key=lambda at: len(sizes[at]))]
                if answers[row] not in _answers(holding, chances[row, holding].tolist(), confidence, slack):
                    yield f"`most_specific` gives the wrong answer at a confidence of {confidence}", row
                    return


def _answers(candidates: Sequence[int], chances: Sequence[float], confidence: float, slack: float) -> Iterator[int]:
    """The first candidate that is sure enough, and those before it that rounding could make so."""
    for candidate, chance in zip([*candidates, -1], [*chances, 2.0], strict=True):
        if chance >= confidence - slack:
            yield candidate
        if chance >= confidence + slack:
            return


def _probabilities(corrected: Tensor, manifest: Manifest) -> Tensor:
    if manifest.settings.scores != "logits":
        return corrected.double()
    probabilities = corrected.double().sigmoid()
    wide = corrected.to(torch.promote_types(corrected.dtype, torch.float32)).nan_to_num().double()
    for head in manifest.labels.softmax:
        probabilities[:, list(head.classes)] = wide[:, list(head.classes)].softmax(1)
    return probabilities


def _literal(literal: int, value: Tensor) -> Tensor:
    return 1 - value if is_negated(literal) else value
