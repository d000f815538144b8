"""Compares a shield's columns, thresholds, fixed labels and other options with those of a rule file."""

from collections.abc import Iterator

from ...runtime.stored.format_rules import format_label, format_name
from ...runtime.stored.manifest import Manifest, Settings
from ...runtime.stored.rules import Labels
from ..driver.effective_options import EffectiveOptions
from ..driver.option_lines import stated_options
from ..driver.options import checked, flag_of
from ..frontend.ir import RuleSet
from ..frontend.reader import RuleFile
from .source_rules import own_labels

_DETECTION = ("detection_label", "detection_forced", "detection_threshold")


def column_differences(labels: Labels, manifest: Manifest) -> Iterator[str]:
    """The first column that both name, but not alike, or that the shield lacks."""
    own = own_labels(manifest)
    if labels.count > own.count and labels.names and not own.names:
        yield f"the columns differ: the rule file has {labels.count:,} labels, and the shield {own.count:,}"
    for column, name in enumerate(labels.names if own.names else ()):
        if name != own.name(column):
            found = format_label(column, own) if column < own.count else "missing"
            written = format_name(name)
            yield f"the columns differ: column {column} is {written} in the rule file, and {found} in the shield"
            return


def option_differences(file: RuleFile, rules: RuleSet, manifest: Manifest, only_stated: bool) -> Iterator[str]:
    """`rules` are the file's. What it does not state may have been given on the command line."""
    stated, own = stated_options(file).keys(), manifest.settings
    inherited = {name: getattr(own, name) for name in _DETECTION if only_stated and stated.isdisjoint(_DETECTION)}
    wanted, _ = EffectiveOptions(file, checked(inherited)).resolve(rules, lambda warning: None)
    labels = own_labels(manifest)
    sides = (
        _meanings(wanted, rules.labels, rules.labels),
        _meanings(own, labels, labels if labels.names else rules.labels),
    )
    for name, expected in sides[0].items():
        found = sides[1][name]
        if isinstance(expected, dict) and isinstance(found, dict):
            label = next((label for label in expected if expected[label] != found.get(label, expected[label])), None)
            if label is None:
                continue
            expected, found = f"{expected[label]} for {format_label(label, rules.labels)}", str(found[label])
        if expected != found and (name in stated or name in _DETECTION or not only_stated):
            yield f"{flag_of(name)} differs: {expected} in the rule file, and {found} in the shield"


def _meanings(settings: Settings, labels: Labels, named: Labels) -> dict[str, str | dict[int, float]]:
    shift, sigmoid = settings.has_detection_column, sorted(set(range(labels.count)).difference(labels.classes))
    return {
        "scores": settings.scores,
        "threshold": {label: settings.threshold(label + shift) for label in sigmoid},
        "fixed": ", ".join(format_label(column - shift, named) for column in sorted(settings.fixed)) or "none",
        "detection_label": "on" if settings.detection_label else "off",
        "detection_forced": "on" if settings.detection_forced else "off",
        "detection_threshold": str(settings.detection_threshold or "none"),
    }
