"""What a shield says about itself, in summaries and comments. Every line is printable, so a name cannot end one."""

from collections.abc import Sequence

from ...runtime.stored.manifest import Manifest, Settings
from ..spelling import counted, printable, spell_label
from ..targets.rendering import Notes
from . import repair_of


def notes_of(manifest: Manifest) -> Notes:
    names = [manifest.labels.name(label) for label in range(manifest.labels.count)]
    strata, goal_strata, *_ = *repair_of(manifest).comments(), []
    return Notes(summary(manifest), strata, goal_strata, names)


def summary(manifest: Manifest) -> list[tuple[str, str]]:
    settings = manifest.settings
    facts = {
        "rules": f"SHA-256 {manifest.sha256}",
        "size": describe_size(manifest),
        "scores": settings.scores,
        **repair_of(manifest).options(),
        "threshold": _thresholds(settings.thresholds),
        "fixed": ", ".join(spell_label(label, manifest.labels) for label in settings.fixed),
        "detection": _detection(settings),
        "range check": "" if settings.range_check else "off",
        "built with": ", ".join(f"{name} {version}" for name, version in manifest.versions.items()),
    }
    return [(name, printable(value)) for name, value in facts.items() if value]


def describe_size(manifest: Manifest) -> str:
    written = f"{counted(manifest.labels.count, 'label')}, {counted(len(manifest.statements), 'statement')}"
    return f"{written}; {repair_of(manifest).size()}"


def core_of(manifest: Manifest) -> list[int]:
    """The columns that no rule corrects, in ascending order."""
    return sorted(set(range(manifest.labels.count)) - repair_of(manifest).corrected())


def _thresholds(thresholds: Sequence[float]) -> str:
    low, high = min(thresholds, default=0.5), max(thresholds, default=0.5)
    return str(low) if low == high else f"one for each label, from {low} to {high}"


def _detection(settings: Settings) -> str:
    if settings.detection_label:
        return "column 0 is a label that every rule depends on" + ", forced" * settings.detection_forced
    if settings.detection_threshold:
        return f"only rows whose column 0 exceeds {settings.detection_threshold} are corrected"
    return ""
