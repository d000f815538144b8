"""Explains what a shield does to one sequence, step by step."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from msgspec import structs
from torch import Tensor

from ...runtime.changes import Change, Explanation
from ...runtime.errors import ShieldError
from ...runtime.stored.format_rules import format_place, format_written
from ...runtime.stored.manifest import Manifest
from ...runtime.stored.rules import first_parts
from ...runtime.text import counted
from ..repairs import repair_of
from ..repairs.explained_row import Row
from ..targets.torch.module import module_of


def explain_sequence(
    manifest: Manifest, code: Any, scores: Tensor, corrected: Tensor, mask: Tensor | None = None
) -> Explanation:
    if scores.dim() != 2:
        raise ShieldError(
            f"expected one sequence, of shape (steps, {manifest.labels.count}), found {tuple(scores.shape)}"
        )
    code._decoded(corrected, -1, mask)  # Raises for a NaN.
    repair, decided = repair_of(structs.replace(manifest, sequence=None)), manifest.decided_by_scan
    stepwise: Any = module_of(repair.lower()).to(scores.device)
    firsts, linked = first_parts(manifest.written), set(manifest.linked)
    is_broken = ~code.satisfied(scores, -1, mask)
    is_told = is_broken.any(1) | ((scores != corrected) & ~scores.isnan()).any(1)
    changes, lines, paragraphs = list[Change](), dict[tuple[int, str], None](), list[str]()
    for step in is_told.nonzero()[:, 0].tolist():
        broken = [firsts[each] for each in is_broken[step].nonzero()[:, 0].tolist()]
        lines |= dict.fromkeys((first.line, format_written(first, manifest.labels)) for first in broken)
        texts = [
            f"breaks {format_place(each)}: {format_written(each, manifest.labels)}" for each in broken if each in linked
        ]
        own = list(_changes(Row(repair.manifest, stepwise, scores[step], corrected[step]), decided))
        texts += (str(change) for change in own if change.cause != "margin")
        if not torch.equal(alone := stepwise(scores[step]), scores[step]):
            others = repair.explain(Row(repair.manifest, stepwise, scores[step], alone))
            own, texts = own + list(others.changes), [*texts, *str(others).split("\n\n")[1:]]
        changes += (replace(change, step=step) for change in own)
        paragraphs += ["\n".join([f"step {step}:", *texts]).replace("\n", "\n  ")] if texts else []
    invalid = int(is_broken.any(1).sum())
    headline = f"{counted(invalid, 'step')} of {len(scores):,} broke a rule; {counted(len(changes), 'score')} changed."
    return Explanation(tuple(changes), "\n\n".join([headline, *paragraphs]), tuple(lines))


def _changes(row: Row, decided: list[int]) -> Iterator[Change]:
    classes = set(row.manifest.labels.classes)
    for label in decided:
        old, new, title = row.old[label], row.new[label], row.title(label)
        if row.was_true[label] != row.is_true[label]:
            how = "true, since the most probable valid sequence has it" if row.is_true[label] else "false"
            yield Change(label, old, new, "flip", None, (), None, f"{title}, now {how}")
        elif old != new and label in classes:
            yield Change(label, old, new, "margin", None, (), None, title)
        elif old != new:
            yield Change(label, old, new, "threshold", None, (), None, f"{title}, moved away from the threshold")
