"""The routines that the native back end trains with. Each loads a few matrices, the first of which holds scores."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from ...circuit.adjoint import adjoint, gradients_of
from ...circuit.definition import Definition
from ...circuit.formulas import Formula, Value, apply, number, select
from ...circuit.log_sum_exp import without_soft_steps
from ...circuit.routines import Map, Routine, for_gradient

_SAME = Formula.of(lambda value: value.straight_through(value))
_ONE = Formula.of(lambda: number(1))


def loss_with_gradient(loss: Routine, width: int) -> Routine:
    """Its results are the gradient of each score, and then the row's loss."""
    loaded = len(loss.columns)
    plain = without_soft_steps(replace(loss, results=loss.results[:1]))
    both = adjoint(_as_autograd_has_it(plain), loaded, keeps_results=True)
    seed = Map(_ONE, range(loaded, loaded + 1), ())
    results = (*both.results[:width], both.results[-1])
    return replace(both, columns=loss.columns, before=(seed, *both.before), results=results)


def gradient_of_repair(routine: Routine, width: int) -> Routine:
    """From the scores, any goal, and the gradient of the results. An infinite result passes none on."""
    routine = for_gradient(routine)
    finite = range(routine.slots, routine.slots + width)
    after = (Map(_SAME, finite, (routine.results,)),)
    routine = replace(routine, slots=finite.stop, after=after, results=tuple(finite))
    gradient = adjoint(_as_autograd_has_it(routine), len(routine.columns))
    return replace(gradient, results=gradient.results[:width])


def around_tracing(definition: Definition) -> list[Routine]:
    """With thresholds, tracing works on centred scores. These lead there and back, and so do their gradients.

    | routine | loads | results |
    | --- | --- | --- |
    | centre | scores | centred scores |
    | uncentre | scores, traced scores | corrected scores |
    | its gradient | scores, traced scores, gradient of the results | that of the traced scores |
    | that of centre | scores, gradient of the centred scores, that of the results | that of the scores |
    """
    tracing, width = definition.training.source_gradient, definition.width
    assert tracing is not None
    assert tracing.centre is not None
    assert tracing.uncentre is not None
    scores, second, third, out = (range(start, start + width) for start in range(0, 4 * width, width))

    def routine(formula: Formula, args: Sequence[range], loaded: range, undetected: range | None = None) -> Routine:
        steps = [Map(formula, out, tuple(args))]
        if definition.applies and undetected:
            (name,), applies = definition.applies.inputs, definition.applies.result
            chosen = select(applies, Value("input", name="detected"), Value("input", name="undetected"))
            steps.append(
                Map(Formula("chosen", "", (name, "detected", "undetected"), chosen), out, ([0], out, undetected))
            )
        return Routine(out.stop, tuple(range(loaded.stop)), tuple(steps), (), (), tuple(out), 0.0, widens=True)

    by_score, by_traced = (
        gradient
        for each in (tracing.centre, tracing.uncentre)
        for gradient in gradients_of(_where_finite(each))
        if gradient
    )
    return [
        routine(tracing.centre, [scores], scores),
        routine(tracing.uncentre, [second], second, scores),
        routine(by_traced, [second, third], third),
        routine(by_score, [scores, second], third, third),
    ]


def _as_autograd_has_it(routine: Routine) -> Routine:
    where_finite = cache(_where_finite)

    def rewritten(step: Map) -> Map:
        # `for_gradient` drops the steps behind an arg that is not read.
        args = tuple(arg if arg in step.read else (0,) for arg in step.args)
        return Map(where_finite(step.formula), step.out, args)

    steps = (rewritten(step) if isinstance(step, Map) else step for step in routine.steps)
    return replace(routine, before=tuple(steps), strata=(), after=())


def _where_finite(formula: Formula) -> Formula:
    """As in the torch code, `straight_through` passes a gradient only to an operand that is finite."""

    def rewritten(value: Value, args: list[Value]) -> Value:
        if value.op == "straight_through" and args[1].op != "constant":
            args[1] = select(apply("eq", args[1] - args[1], 0), args[1], number(0))
        return replace(value, args=tuple(args))

    return replace(formula, result=formula.fold(rewritten))
