"""What generated code says about itself in comments. Every line is printable, so a name cannot end one."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.rules import Head
from ..spelling import counted, printable, spell_label, spell_lines, spell_rule, spell_statement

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
    if settings.repair == "optimal":
        facts.update(order="", coherency="", repair="optimal")
    return [(name, printable(value)) for name, value in facts.items() if value]


def describe_size(manifest: Manifest) -> str:
    written = f"{counted(manifest.labels.count, 'label')}, {counted(len(manifest.statements), 'statement')}"
    if manifest.settings.repair == "optimal":
        steps = [step for stratum in manifest.plan.correct.strata for step in stratum]
        nodes = sum(step.size for step in steps)
        return f"{written}; a circuit of {counted(nodes, 'node')} in {counted(len(steps), 'step')}"
    rules, strata = counted(manifest.num_rules, "compiled rule"), counted(len(manifest.strata), "stratum", "strata")
    return f"{written}; {rules} in {strata}"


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
    if manifest.settings.repair == "optimal":
        return _circuit_notes(manifest)
    return [list(_stratum_notes(heads, manifest, slot_of)) for heads in manifest.strata]


def _circuit_notes(manifest: Manifest) -> list[list[str]]:
    program, labels = manifest.plan.correct, manifest.labels
    costs = [
        "Costs, up a diagram of the valid labellings: a literal costs its logit's size if it goes against it,",
        f"independent parts add, and a choice takes the cheaper side. Slot {program.cost} gets the least cost.",
        *(f"{spell_label(label, labels)} (slot {slot})" for slot, label in enumerate(program.columns[: program.ruled])),
        "The valid labellings are those that obey:",
        *(
            f"    {spell_statement(statement, labels)}  [{spell_lines([origin], manifest.statements)}]"
            for origin, statement in enumerate(manifest.statements)
        ),
    ]
    return [
        costs,
        ["Choices: the cheaper side of each has no regret, and the other the difference. None is a tie."],
        ["Regrets, down the diagram. Last, each label gets the regret of its being false less that of its being true."],
    ]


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
