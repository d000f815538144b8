"""Turns PiShield's `ordering_choice` and `custom_ordering` into an order of the labels."""

import operator
import warnings
from itertools import islice
from typing import Any

import numpy as np

from shieldc.compat.arguments import CustomOrdering
from shieldc.compat.centrality import MEASURES
from shieldc.compat.clause_groups import ClausesGroup, order_of
from shieldc.compat.constraint_groups import ConstraintsGroup
from shieldc.compat.rules import constraints_of
from shieldc.compiler.driver import pipeline
from shieldc.compiler.driver.options import Options, checked
from shieldc.compiler.frontend.containers import elements
from shieldc.compiler.frontend.source import Source, read_source
from shieldc.compiler.passes.order import ORDERS
from shieldc.compiler.repairs.job import Observer
from shieldc.runtime.errors import ShieldError, ShieldWarning
from shieldc.runtime.files import StrPath

Order = str | list[int | str]
# Labels and clauses. PiShield's katz centrality solves a dense matrix of them, which at this size takes 3 GB.
_MOST_NODES = 20_000


def get_order_and_centrality(ordering_choice: str | None, custom_ordering: CustomOrdering) -> Any:
    """Returns the argument for `ClausesGroup.stratify`: an array of the custom order, or else the choice itself."""
    if custom_ordering is None or "custom" not in (ordering_choice or ""):
        return ordering_choice
    order = order_option(ordering_choice, custom_ordering)
    try:
        return np.array([int(label) for label in (order.split(",") if isinstance(order, str) else order)])
    except ValueError:
        raise ShieldError(f'expected a custom_ordering of label numbers, as in "2,0,1"; found {order!r}') from None


def order_for_file(
    path: StrPath, num_labels: int, ordering_choice: str | None, custom_ordering: CustomOrdering
) -> Order:
    """Returns the `order` for `shieldc.compile`. A centrality becomes PiShield's order, if that can be computed."""
    order = order_option(ordering_choice, custom_ordering)
    if not isinstance(order, str) or order.removeprefix("rev-") not in MEASURES:
        return order
    # Warnings are dropped here, since compiling the file gives them.
    rules = pipeline.read(
        read_source(path), checked(Options(num_labels=num_labels)), Observer(lambda diagnostic: None)
    ).rules
    constraints = list(islice(constraints_of(rules.statements), _MOST_NODES + 1))
    try:
        if len(constraints) + len(rules.mentioned) > _MOST_NODES:
            raise ShieldError(
                f"past {_MOST_NODES:,} labels and clauses, PiShield's {order} order takes too much memory"
            )
        labels = order_of(ClausesGroup.from_constraints_group(ConstraintsGroup(constraints)), order)
    except ShieldError as reason:
        warnings.warn(f"{path}: {reason}; the layer takes shieldc's own {order} order", ShieldWarning, stacklevel=3)
        return order
    shift = rules.has_detection_column
    return [label - shift for label in labels if label >= shift]


def order_option(ordering_choice: str | None, custom_ordering: CustomOrdering) -> Order:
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
