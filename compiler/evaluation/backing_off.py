"""For a few confidences: how often `most_specific` gives a right answer, and how often that is a single class."""

from collections.abc import Iterator
from typing import Any

import torch

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.outputs import class_sets, heads_with_outputs
from .sample import Sample

_CONFIDENCES = (0.0, 0.5, 0.7, 0.9, 0.95, 0.99)


def backing_off(sample: Sample, manifest: Manifest, code: Any) -> Iterator[dict[str, Any]]:
    """Each figure is a share of the rows whose true class is known."""
    labels, corrected = manifest.labels, code(sample.scores)
    sets = class_sets(manifest.outputs, labels, manifest.settings.has_detection_column)
    held = [{column} for column in range(labels.count)]
    held += (set(sets[at].classes) if at in sets else set() for at, gate in enumerate(manifest.outputs) if gate.name)
    for head in heads_with_outputs(manifest.outputs, sets):
        classes = torch.tensor(labels.softmax[head].classes)
        is_known = sample.true[:, classes].sum(1) == 1
        true = classes[sample.true[is_known][:, classes].byte().argmax(1)].tolist()
        for confidence in _CONFIDENCES if true else ():
            answers = code.most_specific_of(corrected[is_known], confidence, head).tolist()
            counts = {
                "right": sum(each >= 0 and own in held[each] for each, own in zip(answers, true, strict=True)),
                "leaf": sum(0 <= each < labels.count for each in answers),
                "unanswered": answers.count(-1),
            }
            shares = {name: count / len(true) for name, count in counts.items()}
            yield {"head": labels.softmax[head].name or head, "confidence": confidence, **shares}
