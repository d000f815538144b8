"""The strong-coherency rewrite of CCN+ (Giunchiglia, Tatomir, Stoian and Lukasiewicz, 2024).

    order a, b, c
    c :- a                  c :- a, b
    not c :- b      ->      c :- a, not b
                            not c :- b

The pivot is the latest label that a head's bodies read, and each rule that lacks it is split on it. Only the
pivot is recorded: `Head.split_rules` expands the split, and the back end runs an equal, cheaper cap.
"""

from collections.abc import Sequence

from ...runtime.stored.manifest import Coherency
from ...runtime.stored.rules import Head


def rewrite(heads: Sequence[Head], order: Sequence[int], coherency: Coherency) -> tuple[Head, ...]:
    position = {label: index for index, label in enumerate(order)}
    return tuple(
        Head(head.label, head.rules, max(head.reads, key=position.__getitem__, default=None))
        if _is_rewritten(head, coherency)
        else head
        for head in heads
    )


def _is_rewritten(head: Head, coherency: Coherency) -> bool:
    # The bounds of a head with rules of one sign cannot cross, so there the split only weakens them.
    has_both_signs = len({rule.head for rule in head.rules}) == 2
    return coherency == "pishield" or (coherency == "strong" and has_both_signs)
