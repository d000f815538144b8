"""The Jinja environment that every target renders with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined

from ..circuit.guard import ROUNDING

_WIDTH = 100


@dataclass(frozen=True)
class Notes:
    """The comments of generated code, each a printable line. By default there are none, so no user's text."""

    header: Sequence[tuple[str, str]] = ()
    # For each stratum of `Definition.correct`, and of the program that takes a goal.
    strata: Sequence[Sequence[str]] = ()
    goal_strata: Sequence[Sequence[str]] = ()
    # Each column's name as it was given, or an empty string.
    names: Sequence[str] = ()
    # The lists of text that a shield has as attributes. They are data, which no method reads, and may hold anything.
    attributes: Mapping[str, list[str]] = field(default_factory=dict)


def render(template: str, **context: object) -> str:
    return _environment().get_template(template).render(context)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FunctionLoader(lambda name: resources.files("shieldc.templates").joinpath(name).read_text("utf-8")),
        autoescape=lambda name: name is not None and name.endswith(".html.j2"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["rounding"] = ROUNDING
    environment.filters.update(wrapped_list=_wrapped_list, literal=repr)
    return environment


def _wrapped_list(values: list[Any], indent: str = "\n") -> str:
    if len(values) < _WIDTH and len(text := str(values)) <= _WIDTH - 20:
        return text
    inner = indent + "    "
    if isinstance(values[0], list):
        lines = [_wrapped_list(row, inner) for row in values]
    else:
        each_line = _WIDTH // (len(str(max(values))) + 2)
        lines = [str(values[start : start + each_line])[1:-1] for start in range(0, len(values), each_line)]
    return f"[{inner}{f',{inner}'.join(lines)},{indent}]"
