"""The gradient of a routine as a routine, against torch's autograd."""

import math
import subprocess
import sys

import pytest
import torch
from random_routines import evaluate, random_routine
from random_rules import plain_scores, random_rule_set

import shieldc
from shieldc.compiler.circuit.adjoint import adjoint
from shieldc.compiler.circuit.formulas import Formula, apply, select
from shieldc.compiler.circuit.routines import Map, Routine
from shieldc.compiler.repairs import repair_of
from shieldc.runtime.stored.plan import Step

pytestmark = pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")


def assert_equals_autograd(routine, rows):
    """Returns the adjoint and its input, so that it can be checked in turn."""
    rows = rows.detach().requires_grad_()
    weights = plain_scores(len(rows), len(routine.results), rows.dtype, "logits", seed=1)
    weights[0] = 0  # A second derivative must not be lost where the first is zero.
    (expected,) = torch.autograd.grad(evaluate(routine, rows), rows, weights)
    backward, both = adjoint(routine, rows.size(1)), torch.cat([rows.detach(), weights], 1)
    assert expected.any()
    torch.testing.assert_close(evaluate(backward, both), expected)
    return backward, both


def one_step(step, width):
    return Routine(width + 1, tuple(range(width)), (step,), (), (), (width,), 0.0, widens=True)


def gradient(routine, row):
    return evaluate(adjoint(routine, len(row)), torch.tensor([[*row, 1.0]]))[0].tolist()


@pytest.mark.parametrize("seed", range(12))
def test_first_and_second_derivatives_of_any_routine(seed):
    routine, rows = random_routine(seed, 5), plain_scores(20, 5, torch.float64, "logits", seed)
    backward, both = assert_equals_autograd(routine, rows)
    assert_equals_autograd(backward, both)


def test_a_gradient_of_zero_has_a_gradient():
    routine, rows = random_routine(0, 5), plain_scores(4, 5, torch.float64, "logits")
    direction, zeros = plain_scores(4, 5, torch.float64), rows.new_zeros(4, len(routine.results))
    twice = adjoint(adjoint(routine, 5), 5 + zeros.size(1))
    _, expected = torch.autograd.functional.jvp(lambda each: evaluate(routine, each), rows, direction)
    torch.testing.assert_close(evaluate(twice, torch.cat([rows, zeros, direction], 1))[:, 5:], expected)


@pytest.mark.parametrize("repair", ["ordered", "optimal"])
@pytest.mark.parametrize("kind", ["probabilities", "logits"])
@pytest.mark.parametrize("options", [{}, {"threshold": 0.3, "detection_threshold": 0.4}], ids=["plain", "thresholds"])
def test_the_routines_of_the_repairs(repair, kind, options):
    rules = random_rule_set(1)
    shield = shieldc.compile(text=rules.text, num_labels=rules.num_labels, repair=repair, scores=kind, **options)
    definition = repair_of(shield._manifest).lower()
    assert_equals_autograd(definition.correct, plain_scores(50, definition.width, torch.float64, kind))


@pytest.mark.parametrize("op", ["min", "max"])
@pytest.mark.parametrize("width", [2, 4])
def test_the_shares_of_a_tie_add_up_to_one(op, width):
    shares = gradient(one_step(Step(op, width, tuple((slot,) for slot in range(width))), width), [0.25] * width)
    assert sum(shares) == 1
    assert min(shares) >= 0


@pytest.mark.parametrize(
    ("steep", "score"),
    [
        (lambda x: apply("log", x), 0.0),
        (lambda x: apply("log1p", x), -1.0),
        (lambda x: apply("exp", x), 1000.0),
        (lambda x: 1 / x, 0.0),
        (lambda x: x / (x - x), 2.0),
        (lambda x: x * x, math.inf),
        (lambda x: apply("sigmoid", x - x), math.inf),
    ],
)
def test_a_branch_that_is_not_selected_makes_no_nan(steep, score):
    formula = Formula.of(lambda x: select(x > -5, x * 3, steep(x)))
    assert gradient(one_step(Map(formula, range(1, 2), ([0],)), 1), [score]) == [3]


def test_what_no_gradient_flows_through_is_left_out():
    frozen = Map(Formula.of(lambda x: apply("exp", x).detach()), range(2, 3), ([0],))
    unread = Map(Formula.of(lambda x: apply("log", x)), range(3, 4), ([0],))
    routine = Routine(5, (0, 1), (frozen, unread, Step("add", 4, ((2,), (1,)))), (), (), (4,), 0.0, widens=True)
    assert gradient(routine, [1.0, 2.0]) == [0, 1]
    assert [step.formula.name for step in adjoint(routine, 2).steps] == ["nothing"]


def test_it_needs_no_torch():
    code = "import sys, shieldc.compiler.circuit.adjoint; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
