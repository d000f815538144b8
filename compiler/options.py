"""The options of a compilation: checked, and then resolved against the rule file's labels."""

import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from ..runtime.errors import ShieldError
from ..runtime.files import StrPath
from ..runtime.stored.manifest import Coherency, Repair, Scores, Settings
from ..runtime.stored.rules import Labels
from .frontend.containers import elements, entries
from .frontend.label_files import check_names, read_label_file
from .frontend.label_maps import names_in_config, names_in_map
from .frontend.source import Source, read_source
from .frontend.value_lists import (
    LabelList,
    LabelSet,
    Thresholds,
    check_probability,
    read_fixed,
    read_label_list,
    read_thresholds,
)
from .limits import DEFAULT_MAX_RULES, MAX_LABELS
from .passes.order import ORDERS, is_order_name

LabelNames = StrPath | Sequence[str] | Mapping[Any, Any]


@dataclass(frozen=True, kw_only=True)
class Options:
    """As a user gives them; `shieldc.compile` documents each."""

    num_labels: int | None = None
    labels: LabelNames | None = None
    order: LabelList = "given"
    seed: int = 0
    coherency: Coherency = "strong"
    scores: Scores = "probabilities"
    threshold: Thresholds = 0.5
    fixed: LabelSet = ()
    detection_label: bool = False
    detection_forced: bool = False
    detection_threshold: float | None = None
    repair: Repair = "ordered"
    range_check: bool = True
    max_rules: int = DEFAULT_MAX_RULES

    def __post_init__(self) -> None:
        for name, choices in (
            ("coherency", get_args(Coherency)),
            ("scores", get_args(Scores)),
            ("repair", get_args(Repair)),
        ):
            if getattr(self, name) not in choices:
                raise _bad_option(name, f"expected one of {', '.join(choices)}, found {getattr(self, name)!r}")
        if self.num_labels is not None:
            self._check_whole("num_labels", 1, MAX_LABELS)
        self._check_whole("seed", 0, 2**63 - 1)
        self._check_whole("max_rules", 1, 2**63 - 1)
        if self.detection_threshold is not None and (self.detection_label or self.detection_forced):
            raise _bad_option("detection_threshold", "choose either a detection label or a detection threshold")

    def _check_whole(self, name: str, least: int, most: int) -> None:
        value = getattr(self, name)
        if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
            raise _bad_option(name, f"expected a whole number from {least}, found {value!r}")
        if int(value) > most:
            raise _bad_option(name, f"{value} is past the limit of {most:,}")
        object.__setattr__(self, name, int(value))  # A NumPy integer cannot be stored.

    def names(self) -> tuple[str, ...]:
        if isinstance(self.labels, str | os.PathLike):
            return read_label_file(read_source(self.labels))
        source = Source("--labels", "")
        if pairs := entries(self.labels):
            names = names_in_config(self.labels, source) or names_in_map(pairs, source)
        else:
            names = [] if self.labels is None else elements(self.labels, source)
        if not all(isinstance(name, str) for name in names):
            raise _bad_option("labels", "expected a path, or a list of names, a label2id or an id2label")
        return check_names(source, [(str(name), 0, 1) for name in names])

    def resolve(self, labels: Labels) -> tuple[Settings, str | tuple[int, ...]]:
        """The settings and the choice of order, with labels turned into tensor columns."""
        detection_label = bool(self.detection_label or self.detection_forced)
        detection_threshold = self.detection_threshold
        if detection_threshold is not None:
            detection_threshold = check_probability(detection_threshold, Source("--detection-threshold", ""))
        shift = int(detection_label or detection_threshold is not None)

        order: str | tuple[int, ...]
        if isinstance(self.order, str) and is_order_name(self.order):
            order = self.order
        else:
            advice = f"an order is a list of labels, or one of {', '.join(ORDERS)}, with or without rev-"
            order = tuple(label + shift for label in read_label_list(self.order, "--order", labels, advice))
        thresholds = read_thresholds(self.threshold, labels, shift)
        settings = Settings(
            order=order if isinstance(order, str) else "list",
            seed=self.seed,
            coherency=self.coherency,
            scores=self.scores,
            repair=self.repair,
            range_check=bool(self.range_check),
            thresholds=() if set(thresholds) == {0.5} else thresholds,
            fixed=tuple(label + shift for label in read_fixed(self.fixed, labels)),
            detection_label=detection_label,
            detection_forced=bool(self.detection_forced),
            detection_threshold=detection_threshold,
        )
        return settings, order


def _bad_option(name: str, message: str) -> ShieldError:
    return Source(f"--{name.replace('_', '-')}", "").error(message)
