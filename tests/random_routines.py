"""Seeded routines of a shape that no repair makes, and an evaluator that autograd can follow."""

import random
from dataclasses import replace

import torch

from shieldc.compiler.circuit.formulas import Formula, apply, constant, number, select
from shieldc.compiler.circuit.guard import Guard
from shieldc.compiler.circuit.routines import Map, Routine
from shieldc.runtime.stored.plan import Step

_OPS = {
    **{
        op: getattr(torch, op)
        for op in ("add", "sub", "mul", "div", "abs", "exp", "log", "log1p", "sigmoid", "gt", "eq")
    },
    "min": torch.minimum,
    "max": torch.maximum,
    "is_nan": torch.isnan,
    "select": torch.where,
    "side": lambda value: torch.where(value > 0, 1, -1).to(value.dtype),
    "above": lambda value, cut, other: torch.where(value <= cut, other, value),
    "straight_through": lambda value, smooth: value.detach() + (smooth - smooth.detach()).nan_to_num(),
}
_STEPS = {
    "min": lambda operands, total: operands.amin(0),
    "max": lambda operands, total: operands.amax(0),
    "add": lambda operands, total: operands.sum(0),
    "sub": lambda operands, total: operands[0] - operands[1],
    "not": lambda operands, total: total - operands[0],
}


def with_routine(definition, routine, **changes):
    """The definition of a shield that runs the routine and nothing else."""
    return replace(definition, correct=routine, guard=Guard((), (), routine.slots, (), None), **changes)


def evaluate(routine, rows):
    """The routine's results, computed in the dtype of the rows."""
    slots = {slot: rows[:, column] for slot, column in enumerate(routine.columns)}
    for step in routine.steps:
        args = [torch.stack([slots[slot] for slot in arg], 1) for arg in step.args]
        if isinstance(step, Step):
            slots.update(enumerate(_STEPS[step.op](torch.stack(args), routine.total).unbind(1), step.out))
        else:
            results = _of_formula(step.formula, args, rows).expand(len(rows), len(step.out))
            slots.update(zip(step.out, results.unbind(1), strict=True))
    return torch.stack([slots[slot] for slot in routine.results], 1)


def _of_formula(formula, inputs, rows):
    def meaning(value, args):
        if value.op == "input":
            return inputs[formula.inputs.index(value.name)]
        if value.op == "constant":
            return rows.new_tensor(value.numbers[str(rows.dtype).removeprefix("torch.")])
        return _OPS[value.op](*args)

    return formula.fold(meaning)


def random_routine(seed, width):
    """Every op, on slots in any order. Results overwrite operands, and the first column is not loaded."""
    rng = random.Random(seed)
    weights = constant("weights", lambda dtype: [0.5, -1.25, 2.0 if dtype == "float64" else 0.75])
    functions = [
        lambda a, b: (a * b + weights).at_most(b - a),
        lambda a, b: (a / (abs(b) + 1)).at_least(b * weights),
        lambda a, b: apply("log", abs(a) + 0.5) - apply("log1p", apply("exp", -abs(b))),
        lambda a, b: select(a > b, apply("sigmoid", a.at_most(9).at_least(-9)), apply("above", b, 0.5, 0.25)),
        lambda a, b: (a + apply("side", b)).straight_through(a * b),
        lambda a, b: select(apply("eq", a, b), b * 2, select(apply("is_nan", a), b, a)),
        lambda a: a,
        lambda: number(0.375),
    ]
    kinds = [("min", 2), ("max", 2), ("min", 4), ("max", 3), ("add", 2), ("add", 5), ("sub", 2), ("not", 1), ("max", 1)]
    kinds += map(Formula.of, functions)
    columns = tuple(rng.sample(range(1, width), width - 1))
    slots, steps = len(columns), []
    for kind in rng.sample(kinds, len(kinds)):
        out = rng.choice([slots, slots, rng.randrange(slots)])
        lists = [tuple(rng.choices(range(slots), k=3)) for _ in range(5)]
        if isinstance(kind, Formula):
            args = [rng.choice([each, each[:1], range(slots - 3, slots)]) for each in lists[: len(kind.inputs)]]
            steps.append(Map(kind, range(out, out + 3), tuple(args)))
        else:
            steps.append(Step(kind[0], out, tuple(lists[: kind[1]])))
        slots = max(slots, out + 3)
    results = (*rng.sample(range(slots), slots), 0)
    return Routine(slots, columns, tuple(steps[:8]), (), tuple(steps[8:]), results, 1.0, widens=True)
