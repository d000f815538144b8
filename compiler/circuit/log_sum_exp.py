"""Rewrites log-sum-exp steps (soft maxima) as formulas, for the targets that have no op for them."""

from dataclasses import replace
from itertools import chain

from ...runtime.stored.plan import Step
from .formulas import Formula, Value, apply, select
from .routines import Map, Phase, Routine, written


def _soft_max(first: Value, second: Value) -> Value:
    """The log of the sum of two probabilities, from their logs."""
    # Not a maximum and a minimum, which would both give their gradient to the same operand at a tie.
    is_first = (first > second).called("is_first")
    top = select(is_first, first, second).called("top")
    return top + apply("log1p", apply("exp", select(is_first, second, first) - top))


_OF_TWO = Formula.of(_soft_max, "soft_max")
_SHARE = Formula.of(lambda log, top: apply("exp", log - top.detach()), "share_of_top")
_LOG_SUM = Formula.of(lambda shares, top: top.detach() + apply("log", shares), "log_of_sum")


def without_soft_steps(routine: Routine) -> Routine:
    """For the routines of losses, which have no soft minimum."""
    slots = routine.slots

    def rewritten(step: Step | Map) -> Phase:
        nonlocal slots
        if isinstance(step, Map) or step.op != "soft_max":
            return (step,)
        if len(step.args) == 2:
            return (Map(_OF_TWO, written(step), step.args),)
        size, operands = step.size, tuple(chain(*step.args))
        top, total = range(slots, slots + size), range(slots + size, slots + 2 * size)
        shares = range(total.stop, total.stop + len(operands))
        slots = shares.stop
        return (
            Step("max", top.start, step.args),
            Map(_SHARE, shares, (operands, (*top,) * len(step.args))),
            Step("add", total.start, tuple(tuple(shares[at : at + size]) for at in range(0, len(shares), size))),
            Map(_LOG_SUM, written(step), (total, top)),
        )

    steps = tuple(chain.from_iterable(map(rewritten, routine.steps)))
    return replace(routine, slots=slots, before=steps, strata=(), after=())
