"""A shield's summary, for messages and generated comments. Names are escaped, so each line is printable."""

from collections.abc import Iterator, Sequence

from ...runtime.stored.format_rules import (
    format_label,
    format_name,
    format_place,
    format_written,
    label_names,
    rule_names,
)
from ...runtime.stored.manifest import Manifest, Settings, digest
from ...runtime.stored.outputs import output_names
from ...runtime.stored.rules import Labels, first_parts
from ...runtime.text import abridged, counted, printable, shortened
from ..repairs import repair_of
from ..targets.rendering import Notes

# Of heads, their classes, assumptions and outputs. The rules must still be on the first page of generated code.
_MOST_LISTED = 6
_LONGEST_FORMULA = 80


def notes_of(manifest: Manifest) -> Notes:
    names = [manifest.labels.name(label) for label in range(manifest.labels.count)]
    strata, goal_strata, *_ = *repair_of(manifest).comments(), []
    attributes = {"labels": label_names(manifest.labels), "rules": rule_names(manifest.written, manifest.labels)}
    attributes["output_labels"] = output_names(manifest.outputs)
    return Notes(summary(manifest), strata, goal_strata, names, attributes)


def summary(manifest: Manifest) -> list[tuple[str, str]]:
    settings, classes = manifest.settings, set(manifest.labels.classes)
    thresholds = settings.thresholds or (0.5,) * manifest.labels.count
    facts = {
        "rules": f"SHA-256 {manifest.sha256}",
        "size": describe_size(manifest),
        "scores": settings.scores,
        "repair": settings.repair,
        **repair_of(manifest).options(),
        "threshold": _thresholds([each for column, each in enumerate(thresholds) if column not in classes]),
        "fixed": ", ".join(format_label(label, manifest.labels) for label in settings.fixed),
        "detection": _detection(settings),
        "range check": "" if settings.range_check else "off",
        "built with": ", ".join(f"{name} {version}" for name, version in manifest.versions.items()),
    }
    rules, size, *options = facts.items()
    heads = (("softmax", head) for head in _heads(manifest.labels))
    includes = (("includes", f"{name}, SHA-256 {digest(text)}") for name, text in manifest.includes.items())
    listed = rules, size, *includes, *heads, *_assumptions(manifest), *_outputs(manifest), *_steps(manifest), *options
    return [(name, printable(value)) for name, value in listed if value]


def describe_size(manifest: Manifest) -> str:
    statements = counted(len(first_parts(manifest.written)), "statement")
    statements += f", {counted(len(output_names(manifest.outputs)), 'output')}" if manifest.outputs else ""
    compiled = f"{manifest.settings.repair} repair, {repair_of(manifest).size()}"
    if manifest.sequence:
        states = counted(sum(len(chain.states) for chain in manifest.sequence.chains), "state")
        compiled = f"the best path through {states}" + (f"; {compiled}" if manifest.statements else "")
    return f"{counted(manifest.labels.count, 'label')}, {statements}; {compiled}"


def core_of(manifest: Manifest) -> list[int]:
    """The columns that no rule corrects, in ascending order."""
    return sorted(set(range(manifest.labels.count)) - repair_of(manifest).corrected() - set(manifest.decided_by_scan))


def _heads(labels: Labels) -> Iterator[str]:
    for head in labels.softmax[:_MOST_LISTED]:
        first, last = head.classes[0], head.classes[-1]
        is_in_classes = labels.name(first).startswith(f"{head.name}:")
        name = f"{format_name(head.name)}: " if head.name and not is_in_classes else ""
        columns = f" (columns {first}-{last})" if 0 < last - first == len(head.classes) - 1 else ""
        yield name + abridged([format_label(label, labels) for label in head.classes], _MOST_LISTED) + columns
    if len(labels.softmax) > _MOST_LISTED:
        yield f"and {counted(len(labels.softmax) - _MOST_LISTED, 'more head')}"


def _assumptions(manifest: Manifest) -> Iterator[tuple[str, str]]:
    assumed = first_parts(manifest.assumed)
    for first in assumed[:_MOST_LISTED]:
        yield "assumption", f"{format_written(first, manifest.labels)}  [{format_place(first)}]"
    if len(assumed) > _MOST_LISTED:
        yield "assumption", f"and {len(assumed) - _MOST_LISTED:,} more"


def _outputs(manifest: Manifest) -> Iterator[tuple[str, str]]:
    named = [gate for gate in manifest.outputs if gate.name]
    for gate in named[:_MOST_LISTED]:
        yield "output", f"{format_name(gate.name)} = {shortened(gate.formula, _LONGEST_FORMULA)}"
    if len(named) > _MOST_LISTED:
        yield "output", f"and {len(named) - _MOST_LISTED:,} more"


def _steps(manifest: Manifest) -> Iterator[tuple[str, str]]:
    for first in first_parts(manifest.linked):
        yield "along steps", f"{format_written(first, manifest.labels)}  [{format_place(first)}]"


def _thresholds(thresholds: Sequence[float]) -> str:
    if not thresholds:
        return ""
    low, high = min(thresholds), max(thresholds)
    return str(low) if low == high else f"one for each label, from {low} to {high}"


def _detection(settings: Settings) -> str:
    if settings.detection_label:
        return "column 0 is a label that every rule depends on" + (", forced" if settings.detection_forced else "")
    if settings.detection_threshold:
        return f"only rows whose column 0 exceeds {settings.detection_threshold} are corrected"
    return ""
