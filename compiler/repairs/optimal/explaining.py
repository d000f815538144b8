"""Explains optimal repair: the rules that a row breaks, and what the labels flipped to mend them cost."""

import math
from collections import defaultdict
from typing import Any

from torch import Tensor

from ....runtime.changes import Change, Explanation, Lines, quoted, shortened, source_lines, spell_score
from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import LOGIT_SCALE
from ...spelling import counted, spell_label

_MOST_MOVES = 5


def flipped(manifest: Manifest, code: Any, rows: Tensor, corrected: Tensor) -> Tensor:
    """Where the label read from `corrected` is not that read from `rows`. `code` is the generated module."""
    middle = 0.0 if manifest.settings.scores == "logits" else 0.5
    return (_centred(manifest, code, rows) > middle) != (_centred(manifest, code, corrected) > middle)


def explain_flips(manifest: Manifest, code: Any, row: Tensor, corrected: Tensor, note: str) -> Explanation:
    """Flips come first, the dearest at the top, and then the scores that moved furthest."""
    rows, text = row.detach()[None], source_lines(manifest.text)
    broken = [manifest.statements[origin] for origin in (~code.satisfied(rows)[0]).nonzero().flatten().tolist()]
    mentions: defaultdict[int, set[int]] = defaultdict(set)
    for statement in broken:
        for label in statement.labels:
            mentions[label].add(statement.line)

    def cited(numbers: set[int]) -> Lines:
        return tuple((number, text.get(number, "")) for number in sorted(numbers))

    old, new, costs = row.tolist(), corrected.tolist(), _costs(manifest, code, rows)[0].tolist()
    is_flipped = flipped(manifest, code, rows, corrected[None])[0].tolist()
    flips, moves = [], []
    for label in (row != corrected).nonzero().flatten().tolist():
        name = shortened(spell_label(label, manifest.labels))
        before, after = old[label], new[label]
        title = f"{name}: {spell_score(before, row.dtype)} -> {spell_score(after, row.dtype)}"
        if is_flipped[label]:
            lines, cost = cited(mentions[label]), costs[label]
            parts = [title, f"flipped to {'true' if after > before else 'false'}, at a cost of {cost:.4g}"]
            parts += quoted(lines) or ["in no broken rule, but the other flips would break one without it"]
            flips.append(Change(label, before, after, "flip", None, lines, None, "\n  ".join(parts), cost))
        else:
            moves.append(Change(label, before, after, "margin", None, (), None, title, 0.0))
    flips.sort(key=lambda change: -costs[change.label])
    moves.sort(key=lambda change: -abs(change.new - change.old))

    total = math.fsum(costs[change.label] for change in flips)
    broken_lines = cited({statement.line for statement in broken})
    paragraphs = [f"no rule is broken, and no label flipped.{note}"]
    if broken:
        paragraphs = [
            f"{counted(len(broken), 'rule')} broken; {counted(len(flips), 'label')} flipped, "
            f"at a total cost of {total:.4g}.{note}",
            "\n  ".join(["broken:", *quoted(broken_lines)]),
            *map(str, flips),
        ]
    if moves:
        listed = [*map(str, moves[:_MOST_MOVES])]
        listed += [f"and {len(moves) - _MOST_MOVES:,} more, by less"] * (len(moves) > _MOST_MOVES)
        paragraphs.append("\n  ".join([f"{counted(len(moves), 'score')} moved without flipping:", *listed]))
    return Explanation((*flips, *moves), "\n\n".join(paragraphs), broken_lines, total)


def _centred(manifest: Manifest, code: Any, rows: Tensor) -> Tensor:
    centred: Tensor = code._centre(rows) if manifest.settings.thresholds else rows
    return centred


def _costs(manifest: Manifest, code: Any, rows: Tensor) -> Tensor:
    """The size of each logit, measured from the label's threshold."""
    costs: Tensor = code._logits(_centred(manifest, code, rows).double().t()).t().abs() / LOGIT_SCALE
    return costs
