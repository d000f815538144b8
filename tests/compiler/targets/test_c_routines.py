"""Routines that no repair builds, as C, against a plain reading of what they mean."""

import math
from functools import reduce

import pytest
import torch
from c_support import NATIVE, Built, assert_same, needs_compiler, use_style
from random_routines import with_routine
from support import compile_ordered

from shieldc.compiler.circuit.formulas import Formula, apply, constant, select
from shieldc.compiler.circuit.routines import Map, Routine
from shieldc.compiler.repairs import repair_of
from shieldc.compiler.targets.c.source import c_file
from shieldc.compiler.targets.rendering import Notes
from shieldc.runtime.stored.plan import Step

pytestmark = needs_compiler

BUILDS = {"best": ["-O2", NATIVE, "-ffp-contract=fast"], "portable": ["-O1", "-std=c99", "-DSHIELD_PORTABLE"]}
MEANINGS = {
    **{op: getattr(torch, op) for op in ("add", "sub", "mul", "div", "abs", "gt", "eq")},
    "min": torch.minimum,
    "max": torch.maximum,
    "is_nan": torch.isnan,
    "select": torch.where,
    "side": lambda x: torch.where(x > 0, 1.0, -1.0),
    "above": lambda x, cut, other: torch.where(x > cut, x, other),
}


def meaning_of(routine, scores):
    table = torch.zeros(len(scores), routine.slots)
    table[:, : len(routine.columns)] = scores[:, routine.columns]
    for step in routine.steps:
        args = [table[:, list(arg)] for arg in step.args]
        if isinstance(step, Map):
            table[:, step.out] = value_of(step.formula, args)
        else:
            value = routine.total - args[0] if step.op == "not" else reduce(MEANINGS[step.op], args)
            table[:, step.out : step.out + step.size] = value
    return table[:, routine.results]


def value_of(formula, args):
    def meaning(value, operands):
        if value.op == "input":
            return args[formula.inputs.index(value.name)]
        return torch.tensor(value.numbers["float32"]) if value.op == "constant" else MEANINGS[value.op](*operands)

    return formula.without("straight_through", "sigmoid").fold(meaning)


def run_as_c(routine, scores, folder, flags):
    shield = compile_ordered(text="0 :- 1", scores="logits")
    definition = with_routine(repair_of(shield._manifest).lower(), routine, width=len(routine.columns))
    results = torch.empty(len(scores), len(routine.results))
    built = Built(c_file(definition, Notes()), folder, *flags)
    assert built.function(scores.data_ptr(), results.data_ptr(), len(scores), None) == 0
    return results


def mapped(function, out, *args):
    return Map(Formula.of(function), out, args)


def each(*numbers):
    return constant("weight", lambda dtype: numbers)


@pytest.mark.parametrize(("style", "build"), [("inline", "best"), ("looped", "best"), ("looped", "portable")])
@pytest.mark.parametrize(
    "results", [(20, 3), (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 20, 3, 3)], ids=len
)
def test_steps_and_maps_in_any_mix(style, build, results, tmp_path, monkeypatch):
    use_style(monkeypatch, style)
    before = (
        mapped(lambda x: x * each(0.1, 0.2, 0.3, 0.7, 1.1) + x / 8, range(5), range(5)),
        mapped(lambda x, unused: abs(x), range(6, 11), range(5), range(5)),
        # These read slots that their other elements write.
        mapped(lambda x, first: x - first, range(3), range(3), [0]),
        mapped(lambda x: x * x + 0.1, range(6, 9), [8, 6, 7]),
        Step("not", 0, ((1, 0),)),
        Step("add", 11, ((0, 1), (2, 3), (4, 5), (0, 6))),
        mapped(lambda: each(0.5, 2.5, -1.0), range(13, 16)),
    )
    strata = ((Step("sub", 20, ((11,), (12,))),), (), (Step("min", 3, ((3, 4), (13, 14), (3, 15))),))
    after = (
        Step("max", 5, ((5,), (0,), (1,))),
        mapped(lambda x, y: select(apply("eq", x, y), x, x * apply("side", y)), range(6, 9), [3, 13, 4], [13]),
        mapped(
            lambda x, y: apply("sigmoid", x * y).straight_through(x) * each(*range(1, 10)), range(9), range(1, 10), [14]
        ),
        mapped(lambda x: select(apply("is_nan", x / x), x, apply("above", x, 0.5, 0.25)), range(9, 12), [0, 20, 12]),
        Step("add", 20, ((20,), (9,), (10,))),
    )
    routine = Routine(21, (2, 0, 1, 5, 4, 3), before, strata, after, results, 1.0, False)
    scores = torch.randn(37, 6, generator=torch.Generator().manual_seed(0)).clamp(-1.5, 1.5)
    assert_same(run_as_c(routine, scores, tmp_path, BUILDS[build]), meaning_of(routine, scores))


@pytest.mark.parametrize("build", BUILDS)
def test_logarithms_and_exponentials_over_all_floats(build, tmp_path):
    ops = ("log", "log1p", "exp", "exp")
    maps = tuple(
        mapped(lambda x: apply(op, x), range(slot, slot + 1), [slot])  # noqa: B023 (it is called at once)
        for slot, op in enumerate(ops)
    )
    routine = Routine(4, (0, 1, 2, 3), maps, (), (), (0, 1, 2, 3), 0.0, False)
    spread = torch.arange(0, 0x7F800000, 9973, dtype=torch.int32).view(torch.float32)
    sizes = torch.cat([spread, torch.tensor([-0.0, 1e-45, 2**-126, 1.0, 3.4e38, math.inf])])
    scores = torch.stack([sizes, torch.where(sizes <= 1, -sizes, sizes), sizes, -sizes], 1)
    exact = [getattr(column, op)() for op, column in zip(ops, scores.double().unbind(1), strict=True)]
    found = run_as_c(routine, scores, tmp_path, BUILDS[build])
    torch.testing.assert_close(found, torch.stack(exact, 1).float(), rtol=3 * torch.finfo().eps, atol=2e-45)
