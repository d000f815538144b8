"""The options of a compilation, as a caller gives them. choices.py adds the rule file's and the defaults."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from msgspec import UNSET, UnsetType

from ..runtime.files import StrPath
from ..runtime.stored.manifest import Coherency, Repair, Scores
from .diagnostics import CompileError
from .frontend.source import Source
from .frontend.value_lists import LabelList, LabelSet, Thresholds
from .limits import DEFAULT_MAX_RULES, MAX_LABELS

LabelNames = StrPath | Sequence[str] | Mapping[Any, Any]

WORDS = {"coherency": get_args(Coherency), "scores": get_args(Scores), "repair": get_args(Repair)}
WHOLE_NUMBERS = {"num_labels": (1, MAX_LABELS), "seed": (0, 2**63 - 1), "max_rules": (1, 2**63 - 1)}

DEFAULTS: Mapping[str, Any] = {
    "num_labels": None,
    "labels": None,
    "order": "given",
    "seed": 0,
    "coherency": "strong",
    "scores": "probabilities",
    "threshold": 0.5,
    "fixed": (),
    "detection_label": False,
    "detection_forced": False,
    "detection_threshold": None,
    "repair": "nearest",
    "range_check": True,
    "max_rules": DEFAULT_MAX_RULES,
    "strict": False,
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """`shieldc.compile` documents each. One that is set, also by `dataclasses.replace`, overrides the rule file."""

    num_labels: int | UnsetType | None = UNSET
    labels: LabelNames | UnsetType | None = UNSET
    order: LabelList | UnsetType = UNSET
    seed: int | UnsetType = UNSET
    coherency: Coherency | UnsetType = UNSET
    scores: Scores | UnsetType = UNSET
    threshold: Thresholds | UnsetType = UNSET
    fixed: LabelSet | UnsetType = UNSET
    detection_label: bool | UnsetType = UNSET
    detection_forced: bool | UnsetType = UNSET
    detection_threshold: float | UnsetType | None = UNSET
    repair: Repair | UnsetType = UNSET
    range_check: bool | UnsetType = UNSET
    max_rules: int | UnsetType = UNSET
    strict: bool | UnsetType = UNSET

    def __post_init__(self) -> None:
        for name, value in self.given.items():
            if name in WORDS and value not in WORDS[name]:
                raise bad_option(name, f"expected one of {', '.join(WORDS[name])}, found {value!r}")
            if name in WHOLE_NUMBERS and (name != "num_labels" or value is not None):
                self._check_whole(name, *WHOLE_NUMBERS[name])

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not UNSET}

    def _check_whole(self, name: str, least: int, most: int) -> None:
        value = getattr(self, name)
        if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
            raise bad_option(name, f"expected a whole number from {least}, found {value!r}")
        if int(value) > most:
            raise bad_option(name, f"{value} is past the limit of {most:,}")
        object.__setattr__(self, name, int(value))  # A NumPy integer cannot be stored.


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def bad_option(name: str, message: str) -> CompileError:
    return Source(flag_of(name), "").error(message)
