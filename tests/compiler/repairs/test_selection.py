"""The program that picks nearest repair's labels, beside the max-marginals that the plan stores."""

import random

import pytest
import torch

import shieldc
from shieldc.compiler.diagrams.balancing import balanced
from shieldc.compiler.diagrams.diagram import Diagram
from shieldc.compiler.repairs.nearest.selection import selection_program
from shieldc.compiler.repairs.optimal.max_marginals import diagram_of

OPS = {
    "min": torch.amin,
    "max": torch.amax,
    "add": torch.sum,
    "sub": lambda x, _: x[0] - x[1],
    "not": lambda x, _: -x[0],
}


def stored_program(seed):
    pick = random.Random(seed)
    clauses = [
        " or ".join(pick.choice(["", "not "]) + str(label) for label in pick.sample(range(10), 3)) for _ in range(8)
    ]
    return shieldc.compile(text="\n".join([*clauses, "at most 6 of 0..9"]))._manifest.plan.nearest.decide


def signs(program, weights):
    table = torch.zeros(program.slots, weights.size(1), dtype=torch.float64)
    table[: len(weights)] = weights
    table[len(program.columns) :][:3] = torch.tensor(program.constants, dtype=torch.float64)[:, None]
    for step in (step for steps in program.strata for step in steps):
        table[step.out : step.out + step.size] = OPS[step.op](table[torch.tensor(step.args)], 0)
    return table[: program.ruled].sign()


def labellings(diagram, part):
    kind, args = diagram.parts[part]
    if kind == "literal":
        return [frozenset(args)]
    first, second = (labellings(diagram, arg) for arg in args)
    return first + second if kind == "either" else [one | other for one in first for other in second]


@pytest.mark.parametrize("seed", range(8))
def test_it_picks_the_same_labels_also_at_ties(seed):
    stored = stored_program(seed)
    weights = torch.randint(3, (stored.ruled, 500), generator=torch.Generator().manual_seed(seed)) * 2.0 - 3
    assert torch.equal(signs(selection_program(stored), weights), signs(stored, weights))


@pytest.mark.parametrize("seed", range(4))
def test_a_balanced_diagram_has_each_labelling_once_and_is_shallower(seed):
    diagram = Diagram()
    root = diagram_of(stored_program(seed), diagram)
    new = balanced(diagram, root, 3)
    assert sorted(map(sorted, labellings(diagram, new))) == sorted(map(sorted, labellings(diagram, root)))
    assert diagram.depths[new] < diagram.depths[root]


def test_a_long_group_takes_few_steps():
    program = selection_program(shieldc.compile(text="at most 4 of 0..1099")._manifest.plan.nearest.decide)
    assert sum(map(len, program.strata)) < 300
