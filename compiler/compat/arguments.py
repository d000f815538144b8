"""Checks PiShield's arguments, and turns them into shieldc's."""

import operator
import os
from collections.abc import Iterable

from shieldc.compiler.frontend.containers import elements
from shieldc.compiler.frontend.source import Source
from shieldc.compiler.passes.order import ORDERS
from shieldc.runtime.errors import ShieldError

CustomOrdering = str | Iterable[int | str] | None


def check_requirements_type(requirements_type: str) -> None:
    if requirements_type not in ("auto", "propositional"):
        raise ShieldError(
            f'expected the requirements_type "auto" or "propositional", found {requirements_type!r}; '
            "linear and QFLRA requirements are not supported"
        )


def check_path(requirements: object) -> None:
    if not isinstance(requirements, str | os.PathLike):
        raise ShieldError(
            f"expected the path of a rule file, found {type(requirements).__name__}; "
            'for rules made in Python, use shieldc.compile(text="...")'
        )


def order_option(ordering_choice: str | None, custom_ordering: CustomOrdering) -> str | list[int | str]:
    """The `order` of `shieldc.compile`."""
    choice = ordering_choice or "given"
    reverse = "rev" in choice
    if custom_ordering is not None and ("given" in choice or "custom" in choice):
        if isinstance(custom_ordering, str):
            return ",".join(reversed(custom_ordering.split(","))) if reverse else custom_ordering
        listed = elements(custom_ordering, Source("custom_ordering", ""))
        labels = [label if isinstance(label, str) else operator.index(label) for label in listed]
        return labels[::-1] if reverse else labels
    if "custom" in choice:
        raise ShieldError(f"the ordering_choice {choice!r} needs a custom_ordering")
    name = "given" if choice == "rev" else next((name for name in ORDERS if name in choice), None)
    if name is None:
        raise ShieldError(f"expected an ordering_choice among custom, {', '.join(ORDERS)}; found {choice!r}")
    return f"rev-{name}" if reverse else name
