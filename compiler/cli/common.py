"""What several subcommands share: the compiler's options, the choice of target, and progress bars."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, get_args

import click
from click.core import ParameterSource

from ...runtime.files import file_error
from ...runtime.stored.manifest import Coherency, Repair, Scores
from ..limits import DEFAULT_MAX_RULES
from ..options import DEFAULTS
from ..passes.order import ORDERS
from ..pipeline import PASSES
from ..targets.choosing import SUFFIXES, Target, target_for

_Command = TypeVar("_Command", bound=Callable[..., Any])

_COMPILER_OPTIONS = (
    click.option(
        "--num-labels",
        type=int,
        metavar="N",
        help="The number of labels. [default: as declared, else the highest index + 1]",
    ),
    click.option("--labels", metavar="FILE", help="The labels' names: one a line, a CSV header row, or a JSON list."),
    click.option(
        "--order",
        default="given",
        show_default=True,
        metavar="NAME|LIST|@FILE",
        help=f"Later labels yield to earlier ones: a comma-separated list, or [rev-]{'|'.join(ORDERS)}.",
    ),
    click.option("--seed", type=int, default=0, show_default=True, metavar="N", help="For --order random."),
    click.option(
        "--coherency",
        type=click.Choice(get_args(Coherency)),
        default="strong",
        show_default=True,
        help="How bounds are kept from crossing. It changes scores, never labels.",
    ),
    click.option(
        "--scores",
        type=click.Choice(get_args(Scores)),
        default="probabilities",
        show_default=True,
        help="What the network outputs.",
    ),
    click.option(
        "--threshold",
        default="0.5",
        show_default=True,
        metavar="T|@FILE",
        help="The probability above which a label is true: one, or a file of one for each label.",
    ),
    click.option("--fixed", metavar="LIST", help="Labels that are given, not predicted, and never corrected."),
    click.option(
        "--detection-label",
        is_flag=True,
        help="Add a column 0 for whether there is an object; rules hold when it is true.",
    ),
    click.option(
        "--detection-forced",
        is_flag=True,
        help="As --detection-label, and no label in a rule is true without it.",
    ),
    click.option(
        "--detection-threshold",
        type=float,
        metavar="T",
        help="Add a column 0, and correct only the rows where it exceeds T.",
    ),
    click.option(
        "--repair",
        type=click.Choice(get_args(Repair)),
        default=DEFAULTS["repair"],
        help="nearest raises each rule's head, and lets the surer of competing labels win; ordered corrects labels one "
        "after another; optimal returns the most probable valid labelling. "
        "[default: nearest, or ordered if an order, seed or coherency is given]",
    ),
    click.option(
        "--no-range-check",
        "range_check",
        flag_value=False,
        default=True,
        help="Do not check on the CPU that probabilities lie in [0, 1].",
    ),
    click.option(
        "--max-rules",
        type=int,
        default=DEFAULT_MAX_RULES,
        show_default=True,
        metavar="N",
        help="Refuse rules that compile to more than N.",
    ),
    click.option("--strict", is_flag=True, help="Make every warning an error."),
    click.option("--print-after", type=click.Choice(PASSES), multiple=True, help="Print the result of a pass."),
)


def compiler_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets only the options that were typed, since the rule file may set the others."""

    @wraps(command)
    def call(**values: Any) -> None:
        source_of = click.get_current_context().get_parameter_source
        untyped = {name for name in DEFAULTS if source_of(name) is ParameterSource.DEFAULT}
        command(**{name: value for name, value in values.items() if name not in untyped})

    decorated: Callable[..., None] = call
    for option in reversed(_COMPILER_OPTIONS):
        decorated = option(decorated)
    return decorated


def resolution_progress(labels: Sequence[int]) -> Iterable[int]:
    if not sys.stderr.isatty():
        return labels
    from tqdm import tqdm

    return tqdm(labels, desc="resolving", unit=" labels", leave=False, miniters=1)


def target_options(command: _Command) -> _Command:
    suffixes = f"{', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}"
    command = click.option(
        "--target",
        type=click.Choice([suffix[1:] for suffix in SUFFIXES]),
        help="The target, where OUT has no suffix to pick it.",
    )(command)
    return click.option(
        "-o", "--output", required=True, metavar="OUT", help=f"The suffix picks the target: {suffixes}."
    )(command)


def chosen_target(output: str, name: str | None) -> Target:
    suffix = Path(output).suffix.lower()
    if name is None and suffix not in SUFFIXES:
        advice = f"end the name in one of {', '.join(SUFFIXES)}, or give --target"
        raise file_error(output, f"the suffix picks the target; {advice}")
    if name is not None and suffix in SUFFIXES and suffix != f".{name}":
        raise click.UsageError(f"--target is {name}, but the output's name ends in {suffix}")
    return target_for(output, f".{name}" if name else suffix)


def option_files(options: Mapping[str, Any]) -> list[str | None]:
    """The files that the compiler's options name."""
    lists = (options.get(name, "") for name in ("order", "threshold", "fixed"))
    return [options.get("labels"), *(value[1:] for value in lists if value[:1] == "@")]
