"""The options in force: the caller's, else the rule file's, else the defaults. Resolves them against the labels."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ...runtime.stored.manifest import Repair, Settings
from ...runtime.stored.rules import Labels
from ..frontend.containers import elements, entries
from ..frontend.ir import RuleSet
from ..frontend.label_files import TooFewLabels, check_names, read_label_file
from ..frontend.label_maps import names_in_config, names_in_map
from ..frontend.reader import RuleFile
from ..frontend.source import Source, read_source
from ..frontend.value_lists import check_probability, read_fixed, read_label_list, read_thresholds
from ..passes.order import ORDERS, is_order_name
from ..support.diagnostics import Diagnostic, Warn
from ..support.limits import Budget
from .option_lines import stated_options
from .options import DEFAULTS, Options, bad_option

_OF_ORDERED_REPAIR = {"order", "seed", "coherency"}
_DETECTION_LABELS = ("detection_label", "detection_forced")


class EffectiveOptions:
    """An error in a value points to where that value was given."""

    def __init__(self, file: RuleFile, options: Options) -> None:
        given: dict[str, Any] = dict(options)
        overridden = {*given, *_displaced(given)}
        self._file = file
        self._stated = {name: each for name, each in stated_options(file).items() if name not in overridden}
        self.chosen = {name: each.value for name, each in self._stated.items()} | given
        self.values = {**DEFAULTS, **self.chosen}

    @property
    def stated_files(self) -> list[str]:
        included = [part.source.name for part in self._file.source.parts[1:]]
        return included + [each.path for each in self._stated.values() if each.path]

    def rules(self, warn: Warn) -> RuleSet:
        with self._blaming("labels"):
            names = label_names_in(self.values["labels"])
        try:
            return self._file.rules(names, self.values["num_labels"], warn, Budget.of(self.values["max_rules"]))
        except TooFewLabels:
            with self._blaming("num_labels"):
                raise

    def resolve(self, rules: RuleSet, warn: Warn) -> tuple[Settings, str | tuple[int, ...]]:
        """The settings and the choice of order, with labels turned into tensor columns."""
        values, labels = self.values, rules.labels
        detection_label = any(values[name] for name in _DETECTION_LABELS)
        detection_threshold = self._detection_threshold(detection_label)
        shift = int(detection_label or detection_threshold is not None)
        order = self._order(labels, shift)
        thresholds = self._thresholds(labels, shift, warn)
        with self._blaming("fixed"):
            fixed = read_fixed(values["fixed"], labels)
        settings = Settings(
            order=order if isinstance(order, str) else "list",
            seed=values["seed"],
            coherency=values["coherency"],
            scores=values["scores"],
            repair=self._repair(rules),
            range_check=bool(values["range_check"]),
            thresholds=() if set(thresholds) == {0.5} else thresholds,
            fixed=tuple(label + shift for label in fixed),
            detection_label=detection_label,
            detection_forced=bool(values["detection_forced"]),
            detection_threshold=detection_threshold,
        )
        return settings, order

    def _detection_threshold(self, has_label: bool) -> float | None:
        value = self.values["detection_threshold"]
        if value is None:
            return None
        with self._blaming("detection_threshold"):
            if has_label:
                raise bad_option("detection_threshold", "choose either a detection label or a detection threshold")
            return check_probability(value, Source("--detection-threshold", ""))

    def _order(self, labels: Labels, shift: int) -> str | tuple[int, ...]:
        order = self.values["order"]
        if isinstance(order, str) and is_order_name(order):
            return order
        advice = f"an order is a list of labels, or one of {', '.join(ORDERS)}, with or without rev-"
        with self._blaming("order"):
            return tuple(label + shift for label in read_label_list(order, "--order", labels, advice))

    def _thresholds(self, labels: Labels, shift: int, warn: Warn) -> tuple[float, ...]:
        stated = self._stated.get("threshold")

        def warn_in_place(warning: Diagnostic) -> None:
            warn(stated.located(warning) if stated else warning)

        with self._blaming("threshold"):
            return read_thresholds(self.values["threshold"], labels, shift, warn_in_place)

    def _repair(self, rules: RuleSet) -> Repair:
        labels, names_order = rules.labels, bool(rules.ordering or self.chosen.keys() & _OF_ORDERED_REPAIR)
        repair: Repair = self.chosen.get(
            "repair", "ordered" if names_order and not labels.softmax else DEFAULTS["repair"]
        )
        if labels.softmax and repair != "nearest":
            message = f"the softmax head at line {labels.softmax[0].line} needs nearest repair, not {repair}"
            with self._blaming("repair"):
                raise bad_option("repair", f"{message}; leave this option out")
        return repair

    def _blaming(self, name: str) -> AbstractContextManager[None]:
        return self._stated[name].locating_errors() if name in self._stated else nullcontext()


def _displaced(given: dict[str, Any]) -> Iterator[str]:
    """One kind of detection overrides the other."""
    if given.get("detection_threshold") is not None:
        yield from _DETECTION_LABELS
    if any(given.get(name) for name in _DETECTION_LABELS):
        yield "detection_threshold"


def label_names_in(labels: Any) -> tuple[str, ...]:
    """Of whatever the `labels` option takes."""
    if isinstance(labels, str | os.PathLike):
        return read_label_file(read_source(labels))
    source = Source("--labels", "")
    # A Hugging Face config is no mapping, and iterates over the names of its settings.
    labels = getattr(labels, "id2label", labels) if not hasattr(labels, "keys") else labels
    if pairs := entries(labels):
        names = names_in_config(labels, source) or names_in_map(pairs, source)
    else:
        names = [] if labels is None else elements(labels, source)
    if not all(isinstance(name, str) for name in names):
        raise bad_option("labels", "expected a path, or a list of names, a label2id or an id2label")
    return check_names(source, [(str(name), 0, 1) for name in names])
