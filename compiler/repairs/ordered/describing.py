"""The comments in ordered repair's generated code, and its guarantees in words."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from ....runtime.stored.format_rules import format_label, format_lines, format_rule
from ....runtime.stored.manifest import Manifest, Settings
from ....runtime.stored.rules import Head, stratum_numbers
from ...circuit.listing import Listing, legend, list_strata, wrapped
from ...circuit.scale import Scale
from ..consistent_scores import agreement
from ..repair import Comments

# A large group gives each member a rule for every other, which would make the comments quadratic.
_LONGEST_RUN = 12
_CLOSED_FORM = (
    "Labels that exclude each other are corrected at once, in slots past those below. With `before` for the largest",
    "earlier entry, q = min(s, not before(s)), and the result is min(s, not before(q)).",
)


def stratum_comments(manifest: Manifest) -> Iterator[Comments]:
    """Each head's rules, from the strata, and then its formula, from the plan."""
    plan, scale = manifest.plan, Scale(manifest.settings, [])
    names = [format_label(label, manifest.labels) for label in range(manifest.labels.count)]
    rules = {head.label: list(rule_comments(head, manifest)) for heads in manifest.strata for head in heads}
    stratum_of = stratum_numbers(manifest.strata)
    for listings in (
        list_strata(plan.correct, [*names, f"{scale.certain:g}"], "1 - " if scale.total else "-"),
        list_strata(plan.with_goal or plan.correct, [*names, "<true>"], "-"),
    ):
        yield [list(_stratum(number, listing, rules, stratum_of)) for number, listing in enumerate(listings, 1)]


def _stratum(number: int, listing: Listing, rules: dict[int, list[str]], stratum_of: dict[int, int]) -> Iterator[str]:
    heads = sorted((stratum_of[label], label) for label in listing.formulas if label in stratum_of)
    for stratum, places in groupby(heads, itemgetter(0)):
        if stratum != number:
            yield f"Stratum {stratum} runs here too:"
        for _, label in places:
            yield from rules[label]
            yield from wrapped(f"    {listing.formulas[label]}", ", ", 8)
    if listing.has_clique:
        yield from _CLOSED_FORM
    yield from (line for part in listing.parts for line in wrapped(part, ", ", 8))
    yield from legend(listing.slots.items()) if listing.slots else ()


def rule_comments(head: Head, manifest: Manifest) -> Iterator[str]:
    labels = manifest.labels
    for (_, origins), run in groupby(head.rules, key=lambda rule: (rule.head, rule.origins)):
        rules = list(run)
        source = ("from " if len(origins) > 1 else "") + format_lines(origins, manifest.statements)
        is_long = len(rules) > _LONGEST_RUN
        for rule in rules[:2] if is_long else rules:
            split = f"; split on {format_label(head.pivot or 0, labels)}" if head.splits(rule) else ""
            yield f"{format_rule(rule, labels)}  [{source}{split}]"
        if is_long:
            yield f"and {len(rules) - 2:,} more, down to {format_rule(rules[-1], labels)}  [{source}]"


def guarantees(settings: Settings) -> Iterator[tuple[str, str]]:
    logits = settings.scores == "logits"
    name, promise = agreement(
        settings, caveat=" For rules that meet a fact, this holds for logits within ±30." if logits else ""
    )
    if settings.coherency == "pishield":
        promise = "Does not apply: pishield coherency can leave a child's score above its parent's."
    yield name, promise
    yield (
        "Least change",
        "A label flips only if the labels before it leave no choice. A valid row keeps its labels.",
    )
    steps = "a few rounding steps" if settings.thresholds else "one rounding step"
    yield (
        "Exact",
        "A score that no rule moves comes back bit for bit, unless it is on or next to the threshold. Shielding twice "
        f"equals shielding once, within {steps}. Rows do not affect each other, and the input is not modified.",
    )
    yield (
        "Differentiable",
        f"Each output is one input, its {'negation' if logits else 'complement'} or a constant"
        f"{', mapped between thresholds' if settings.thresholds else ''}, and its gradient says so.",
    )
