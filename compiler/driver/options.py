"""The options of a compilation. `shieldc.compile`, the command line and `option` lines all read this one schema."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, cast, get_args, get_origin, get_type_hints

from ...runtime.files import StrPath
from ...runtime.stored.manifest import Coherency, Repair, Scores
from ..frontend.source import Source
from ..frontend.value_lists import LabelList, LabelSet, Thresholds
from ..passes.order import ORDERS
from ..support.diagnostics import CompileError
from ..support.limits import DEFAULT_MAX_RULES, MAX_LABELS

_INT64_MAX = 2**63 - 1


class Option(NamedTuple):
    default: Any
    help: str
    metavar: str | None = None
    # For a whole number: the least and the largest.
    bounds: tuple[int, int] | None = None
    # For one of a few words. They come from the option's type.
    choices: tuple[str, ...] = ()
    # Whether `@FILE` may stand for the value.
    reads_file: bool = False


class Options(TypedDict, total=False):
    """The options that a caller gave. Each overrides the rule file, even if it equals the default."""

    num_labels: Annotated[
        int | None,
        Option(None, "The number of labels. [default: as declared, else the highest index + 1]", "N", (1, MAX_LABELS)),
    ]
    labels: Annotated[
        StrPath | Sequence[str] | Mapping[Any, Any] | None,
        Option(None, "The labels' names: one a line, a CSV header row, or a JSON list.", "FILE"),
    ]
    order: Annotated[
        LabelList,
        Option(
            "given",
            f"Later labels yield to earlier ones: a comma-separated list, or [rev-]{'|'.join(ORDERS)}.",
            "NAME|LIST|@FILE",
            reads_file=True,
        ),
    ]
    seed: Annotated[int, Option(0, "For --order random.", "N", (0, _INT64_MAX))]
    coherency: Annotated[
        Coherency, Option("strong", "How bounds are kept from crossing. It changes scores, never labels.")
    ]
    scores: Annotated[Scores, Option("probabilities", "What the network outputs.")]
    threshold: Annotated[
        Thresholds,
        Option(
            0.5,
            "The probability above which a label is true: one, or a file of one for each label.",
            "T|@FILE",
            reads_file=True,
        ),
    ]
    fixed: Annotated[
        LabelSet, Option((), "Labels that are given, not predicted, and never corrected.", "LIST", reads_file=True)
    ]
    detection_label: Annotated[
        bool, Option(False, "Add a column 0 for whether there is an object; rules hold when it is true.")
    ]
    detection_forced: Annotated[bool, Option(False, "As --detection-label, and no label in a rule is true without it.")]
    detection_threshold: Annotated[
        float | None, Option(None, "Add a column 0, and correct only the rows where it exceeds T.", "T")
    ]
    repair: Annotated[
        Repair,
        Option(
            "nearest",
            "nearest raises each rule's head, and lets the surer of competing labels win; ordered corrects labels one "
            "after another, and an order, seed or coherency selects it; optimal returns the most probable valid "
            "labelling.",
        ),
    ]
    range_check: Annotated[bool, Option(True, "Do not check that probabilities lie in [0, 1].")]
    max_rules: Annotated[
        int, Option(DEFAULT_MAX_RULES, "Refuse rules that compile to more than N.", "N", (1, _INT64_MAX))
    ]
    strict: Annotated[bool, Option(False, "Make every warning an error.")]


SCHEMA: dict[str, Option] = {
    name: option._replace(choices=get_args(kind)) if get_origin(kind) is Literal else option
    for name, hint in get_type_hints(Options, include_extras=True).items()
    for kind, option in [get_args(hint)]
}
DEFAULTS: Mapping[str, Any] = {name: option.default for name, option in SCHEMA.items()}


def checked(options: Mapping[str, Any]) -> Options:
    """Checks names, words and whole numbers. The other values can only be checked against the labels."""
    return cast(Options, {name: _checked(name, value) for name, value in options.items()})


def _checked(name: str, value: Any) -> Any:
    if (option := SCHEMA.get(name)) is None:
        raise TypeError(f"got an unexpected keyword argument {name!r}")
    if option.choices and value not in option.choices:
        raise bad_option(name, f"expected one of {', '.join(option.choices)}, found {value!r}")
    if option.bounds is None or value is option.default:
        return value
    least, most = option.bounds
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise bad_option(name, f"expected a whole number from {least}, found {value!r}")
    if int(value) > most:
        raise bad_option(name, f"{value} is past the limit of {most:,}")
    return int(value)  # A NumPy integer cannot be stored.


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def bad_option(name: str, message: str) -> CompileError:
    return Source(flag_of(name), "").error(message)
