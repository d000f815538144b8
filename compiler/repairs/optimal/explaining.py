"""Explains optimal repair: the rules that a row breaks, and what the labels flipped to mend them cost."""

import math

from ....runtime.changes import Change, Explanation
from ....runtime.text import counted
from ..explained_row import Row
from .weights import LOGIT_SCALE

_MOST_MOVES = 5


def explain_flips(row: Row) -> Explanation:
    """Flips come first, the dearest at the top, and then the scores that moved furthest."""
    manifest, broken = row.manifest, row.broken
    # Before the first stratum, each label's slot holds its logit.
    costs = dict(zip(manifest.plan.correct.columns, (row.slots(0).double().abs() / LOGIT_SCALE).tolist(), strict=False))

    flips, moves = [], []
    for label in row.changed:
        old, new = row.old[label], row.new[label]
        if row.was_true[label] != row.is_true[label]:
            lines, cost = row.lines(row.broken_at[label]), costs[label]
            parts = [row.title(label), f"flipped to {'true' if new > old else 'false'}, at a cost of {cost:.4g}"]
            parts += row.quoted(row.broken_at[label]) or [
                "in no broken rule, but the other flips would break one without it"
            ]
            flips.append(Change(label, old, new, "flip", None, lines, None, "\n  ".join(parts), cost))
        else:
            moves.append(Change(label, old, new, "margin", None, (), None, row.title(label), 0.0))
    flips.sort(key=lambda change: -costs[change.label])
    moves.sort(key=lambda change: -abs(change.new - change.old))

    total = math.fsum(costs[change.label] for change in flips)
    paragraphs = [f"no rule is broken, and no label flipped.{row.detection_note}"]
    if broken:
        paragraphs = [
            f"{counted(len(broken), 'rule')} broken; {counted(len(flips), 'label')} flipped, "
            f"at a total cost of {total:.4g}.{row.detection_note}",
            "\n  ".join(["broken:", *row.quoted(broken)]),
            *map(str, flips),
        ]
    if moves:
        listed = [*map(str, moves[:_MOST_MOVES])]
        listed += [f"and {len(moves) - _MOST_MOVES:,} more, by less"] if len(moves) > _MOST_MOVES else []
        paragraphs.append("\n  ".join([f"{counted(len(moves), 'score')} moved without flipping:", *listed]))
    return Explanation((*flips, *moves), "\n\n".join(paragraphs), row.lines(broken), total)
