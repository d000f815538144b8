"""What a row costs under optimal repair, beside a MaxSAT solver that is called on each row."""

from collections.abc import Callable
from functools import partial

import torch
from pysat.examples.rc2 import RC2, RC2Stratified
from pysat.formula import WCNF
from simulation import simulated
from timing import duration, print_header, print_row, race, ratio
from workloads import DATA, ROAD_R, SCRATCH, clauses, jit_load

import shieldc

_ROWS = 4096
_SOLVER_ROWS = 48
_NOISE = 0.8
# The solver takes whole weights: the sizes of the logits, in this many parts of 1.
_PARTS = 1000
_TUNED = {"adapt": True, "exhaust": True, "minz": True}
_SOLVERS = {
    "RC2": RC2,
    "RC2, tuned": partial(RC2, **_TUNED),
    "RC2Stratified": RC2Stratified,
    "RC2Stratified, tuned": partial(RC2Stratified, **_TUNED),
}


def problem(hard: list[list[int]], weights: list[int]) -> WCNF:
    formula = WCNF()
    formula.extend(hard)
    for variable, weight in enumerate(weights, 1):
        if weight:
            formula.append([variable if weight > 0 else -variable], weight=abs(weight))
    return formula


def least_costs(solver: Callable[[WCNF], RC2], problems: list[WCNF]) -> list[int]:
    costs = []
    for formula in problems:
        with solver(formula) as solving:
            solving.compute()
            costs.append(solving.cost)
    return costs


def run() -> None:
    if not ROAD_R.path.is_relative_to(DATA):
        print("\nSkipped optimal repair beside MaxSAT: SHIELDC_DATA has no road-r/rules.txt")
        return
    _, logits = simulated(ROAD_R.path, ROAD_R.labels, _ROWS, _NOISE)
    weights, hard = (logits[:_SOLVER_ROWS].double() * _PARTS).round().long(), clauses(ROAD_R)
    # Built outside the timing, in the solver's favour.
    problems = [problem(hard, row) for row in weights.tolist()]

    compiled = partial(shieldc.compile, ROAD_R.path, num_labels=ROAD_R.labels, repair="optimal")
    compiled().save(SCRATCH / "optimal.pt")
    shields = {"TorchScript": jit_load(SCRATCH / "optimal.pt")}
    try:
        shields["native"] = compiled(backend="native")
    except shieldc.ShieldError as error:
        print(f"\nSkipped the native back end: {error}")

    best, rounded = least_costs(RC2, problems), (weights.double() / _PARTS).sigmoid()
    for name, shield in shields.items():
        flipped = (shield(rounded) > 0.5) != (weights > 0)
        assert (weights.abs() * flipped).sum(1).tolist() == best, f"{name} and the solver disagree"

    jobs = {name: partial(least_costs, solver, problems) for name, solver in _SOLVERS.items()}
    with torch.no_grad():
        times = race(jobs | {name: partial(shield, logits.sigmoid()) for name, shield in shields.items()})
    rows = dict.fromkeys(_SOLVERS, _SOLVER_ROWS) | dict.fromkeys(shields, _ROWS)
    fastest = min(times[name] for name in _SOLVERS) / _SOLVER_ROWS
    print_header("Optimal repair on ROAD-R", ["method", "rows", "a row", "speed-up on the fastest solver"])
    for name, count in rows.items():
        each = times[name] / count
        print_row([name, f"{count:,}", duration(each), ratio(fastest / each) if name in shields else ""])
