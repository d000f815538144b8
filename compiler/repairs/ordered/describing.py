"""What ordered repair says of itself: the comments on each stratum, and its guarantees."""

from collections.abc import Iterator
from itertools import groupby

from ....runtime.stored.manifest import Manifest, Settings
from ....runtime.stored.rules import Head
from ...circuit.listing import Listing, legend, list_strata, wrapped
from ...circuit.scale import Scale
from ...spelling import spell_label, spell_lines, spell_rule
from ..agreement import agreement
from ..repair import Comments

# A large group gives each member a rule for every other, which would make the comments quadratic.
_LONGEST_RUN = 12


def stratum_comments(manifest: Manifest) -> Iterator[Comments]:
    """Each head's rules, from the strata, and then its formula, from the plan."""
    plan, scale = manifest.plan, Scale(manifest.settings, [])
    names = [spell_label(label, manifest.labels) for label in range(manifest.labels.count)]
    rules = [{head.label: list(_rules(head, manifest)) for head in heads} for heads in manifest.strata]
    for listings in (
        list_strata(plan.correct, [*names, f"{scale.certain:g}"], "1 - " if scale.total else "-"),
        list_strata(plan.with_goal or plan.correct, [*names, "<true>"], "-"),
    ):
        yield [list(_stratum(*each)) for each in zip(rules, listings, strict=True)]


def _stratum(rules: dict[int, list[str]], listing: Listing) -> Iterator[str]:
    for label, lines in rules.items():
        yield from lines
        yield from wrapped(f"    {listing.formulas.get(label, '')}", ", ", 8)
    yield from legend(listing.slots.items())


def _rules(head: Head, manifest: Manifest) -> Iterator[str]:
    labels = manifest.labels
    for (_, origins), run in groupby(head.rules, key=lambda rule: (rule.head, rule.origins)):
        rules = list(run)
        source = ("from " if len(origins) > 1 else "") + spell_lines(origins, manifest.statements)
        is_long = len(rules) > _LONGEST_RUN
        for rule in rules[:2] if is_long else rules:
            split = f"; split on {spell_label(head.pivot or 0, labels)}" * head.splits(rule)
            yield f"{spell_rule(rule, labels)}  [{source}{split}]"
        if is_long:
            yield f"and {len(rules) - 2:,} more, down to {spell_rule(rules[-1], labels)}  [{source}]"


def guarantees(settings: Settings) -> Iterator[tuple[str, str]]:
    logits = settings.scores == "logits"
    name, promise = agreement(
        settings, caveat=" For rules that meet a fact, this holds for logits within ±30." * logits
    )
    if settings.coherency == "pishield":
        promise = "Does not apply: pishield coherency can leave a child's score above its parent's."
    yield name, promise
    yield (
        "G3, least change",
        "A label flips only if the labels before it leave no choice. A valid row keeps its labels.",
    )
    steps = "a few rounding steps" if settings.thresholds else "one rounding step"
    yield (
        "G4, exact",
        "A score that no rule moves comes back bit for bit, unless it is on or next to the threshold. Shielding twice "
        f"equals shielding once, within {steps}. Rows do not affect each other, and the input is not modified.",
    )
    yield (
        "G5, differentiable",
        f"Each output is one input, its {'negation' if logits else 'complement'} or a constant"
        f"{', mapped between thresholds' if settings.thresholds else ''}, and its gradient says so.",
    )
