"""Rules along a sequence, as an artefact stores them: the valid labellings of one step, and the moves between them."""

from typing import Annotated

from msgspec import Meta, Struct

from .rules import EXISTS, NEXT, PREVIOUS, REMEMBERED, Natural, Naturals, Statement

MOST_STATES = 4096


class Chain(Struct, frozen=True, forbid_unknown_fields=True):
    """An automaton over some labels. Its states are the valid labellings of one step, each as its true labels.

    A rule with both `previous` and `next` spans three steps, so a state may also remember labels of the step before.
    """

    labels: Naturals
    states: Annotated[tuple[Naturals, ...], Meta(min_length=1, max_length=MOST_STATES)]
    # Distinct sets of states, and for each state the number of the set that may come just before it.
    sets: tuple[Naturals, ...]
    after: tuple[Natural, ...]
    # The states that may start a sequence, and end one.
    first: Naturals
    last: Naturals


class SequenceRules(Struct, frozen=True, forbid_unknown_fields=True):
    """`statements` has every rule as written. Those that the chains do not enforce are the manifest's own too."""

    statements: tuple[Statement, ...]
    chains: Annotated[tuple[Chain, ...], Meta(min_length=1)]

    @property
    def columns(self) -> set[int]:
        return {label for chain in self.chains for label in chain.labels if label < REMEMBERED}

    def is_well_formed(self, num_labels: int) -> bool:
        read = {label for statement in self.statements for label in statement.labels}
        return all(
            label < REMEMBERED and (label % PREVIOUS < num_labels or label in (PREVIOUS + EXISTS, NEXT + EXISTS))
            for label in read
        ) and all(_is_well_formed(chain, num_labels) for chain in self.chains)


def _is_well_formed(chain: Chain, num_labels: int) -> bool:
    states = range(len(chain.states))
    return (
        all(label < num_labels or label - REMEMBERED in (*chain.labels, EXISTS) for label in chain.labels)
        and set(chain.labels).issuperset(label for state in chain.states for label in state)
        and all(state in states for each in (*chain.sets, chain.first, chain.last) for state in each)
        and len(chain.after) == len(states)
        and max(chain.after) < len(chain.sets)
    )
