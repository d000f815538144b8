"""What generated code says about itself in comments. Every line is printable, so a name cannot end one."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from ...runtime.manifest import Manifest
from ...runtime.rules import Head
from ...runtime.spelling import counted, printable, spell_label, spell_lines, spell_rule

# A large group gives each member a rule for every other, which would make the comments quadratic.
_LONGEST_RUN = 12


def summary(manifest: Manifest) -> list[tuple[str, str]]:
    settings = manifest.settings
    facts = {
        "rules": f"SHA-256 {manifest.sha256}",
        "size": describe_size(manifest),
        "scores": settings.scores,
        "order": settings.order + (f" (seed {settings.seed})" if settings.order.endswith("random") else ""),
        "coherency": settings.coherency,
        "threshold": _thresholds(settings.thresholds),
        "fixed": ", ".join(spell_label(label, manifest.labels) for label in settings.fixed),
        "detection": _detection(manifest),
        "range check": "" if settings.range_check else "off",
        "built with": ", ".join(f"{name} {version}" for name, version in manifest.versions.items()),
    }
    return [(name, printable(value)) for name, value in facts.items() if value]


def describe_size(manifest: Manifest) -> str:
    return (
        f"{counted(manifest.labels.count, 'label')}, {counted(len(manifest.statements), 'statement')}; "
        f"{counted(manifest.num_rules, 'compiled rule')} in {counted(len(manifest.strata), 'stratum', 'strata')}"
    )


def _thresholds(thresholds: Sequence[float]) -> str:
    low, high = min(thresholds, default=0.5), max(thresholds, default=0.5)
    return str(low) if low == high else f"one for each label, from {low} to {high}"


def _detection(manifest: Manifest) -> str:
    settings = manifest.settings
    if settings.detection_label:
        return "column 0 is a label that every rule depends on" + ", forced" * settings.detection_forced
    if settings.detection_threshold:
        return f"only rows whose column 0 exceeds {settings.detection_threshold} are corrected"
    return ""


def strata_notes(manifest: Manifest) -> list[list[str]]:
    """For each stratum: each head with its slot, and its rules with the source lines that they follow from."""
    slot_of = {column: slot for slot, column in enumerate(manifest.plan.correct.columns)}
    return [list(_stratum_notes(heads, manifest, slot_of)) for heads in manifest.strata]


def _stratum_notes(heads: Sequence[Head], manifest: Manifest, slot_of: Mapping[int, int]) -> Iterator[str]:
    labels = manifest.labels
    for head in sorted(heads, key=lambda head: slot_of[head.label]):
        split = head.pivot is not None and any(map(head.splits, head.rules))
        pivot = f", rules split on {spell_label(head.pivot or 0, labels)}" if split else ""
        yield f"{spell_label(head.label, labels)} (slot {slot_of[head.label]}{pivot})"
        for (_, origins), run in groupby(head.rules, key=lambda rule: (rule.head, rule.origins)):
            rules = list(run)
            source = ("from " if len(origins) > 1 else "") + spell_lines(origins, manifest.statements)
            is_long = len(rules) > _LONGEST_RUN
            for rule in rules[:2] if is_long else rules:
                yield f"    {spell_rule(rule, labels)}  [{source}]"
            if is_long:
                yield f"    and {len(rules) - 2:,} more, down to {spell_rule(rules[-1], labels)}  [{source}]"
