"""Finds what the stored circuit of optimal repair computes, by asking of each value only whether it is zero.

Costs and extra costs are never negative, so a sum is zero if both its terms are, and a minimum if either is. Which
side of a choice is cheaper is left to the solver, except where just one side costs nothing. What is proved
therefore holds whatever the sizes of the logits, and however sums round. Nearest repair's circuit goes down by the
signs of the choices alone: a minimum is positive if all its operands are, and a maximum if any is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...runtime.stored.plan import Program
from .interpreter import Interpreter
from .stored_script import Unverifiable
from .symbolic import ANYTHING, SymbolicRun, Symbols

# Logits are multiples of 2**-102, so adding less than that never gives zero. float32 must still hold it.
_TIE_BREAKS = (2.0**-126, 2.0**-103)


@dataclass(frozen=True)
class Margins:
    # For each label, true if it comes out true.
    outputs: list[int]
    # True if some label's margin might be zero, or of no known sign.
    is_undecided: int


class OptimalRun(SymbolicRun):
    """A plain signal stands for a cost, and is true if that is zero. A "signed" term is a value that never is."""

    def circuit(self, program: Program) -> tuple[int, Margins]:
        """First, the signal that the input's own labelling costs nothing, which makes it one of the circuit's."""
        logits = [[self.term("signed", signal), ANYTHING] for signal in self.logic.labels]
        # The constants are those that the stored code puts in its table.
        numbers = Interpreter(self.script).solve(torch.full([1, len(logits)], 0.25, dtype=torch.float32), 0)
        if len(numbers) < program.slots:
            raise Unverifiable("its circuit does not have the size that its plan says")
        table = Symbols(torch.full([len(numbers), 2], ANYTHING), torch.float32)
        table.ids[: len(logits)] = torch.tensor(logits)[list(program.columns)]
        for slot in range(len(logits), len(logits) + len(program.constants)):
            table.ids[slot] = self.meaning("constant", [float(numbers[slot])], torch.float32)
        self.run("_strata", table, torch.tensor(0.0), len(program.strata))
        margins = self.margins(program.columns[: program.ruled], table.ids[: program.ruled, 0].tolist())
        if (accepts := _cost(self.expanded(int(table.ids[program.cost, 0])))) is None:
            raise Unverifiable("its least cost is not made of sums and minima of costs")
        return accepts, margins

    def margins(self, labels: Sequence[int], symbols: Sequence[int]) -> Margins:
        outputs, undecided = list(self.logic.labels), []
        for label, symbol in zip(labels, symbols, strict=True):
            match self.expanded(symbol):
                case "difference", if_false, if_true:
                    outputs[label] = if_true
                    undecided += [self.logic.all_of((if_false, if_true)), self.logic.all_of((-if_false, -if_true))]
                case "signed", signal:
                    outputs[label] = signal
                case _:
                    raise Unverifiable(f"the margin of column {label} has no known sign")
        return Margins(outputs, self.logic.any_of(undecided))

    def meaning(self, name: str, operands: list[Any], dtype: torch.dtype) -> int:
        logic = self.logic
        match name, *operands:
            case "constant", float(value) if value == 0 or value >= 1:
                return -logic.true if value else logic.true
            case "constant", float(value) if _TIE_BREAKS[0] <= value <= _TIE_BREAKS[1]:
                return self.term("tie break")
            case "sub", 0.0, ("signed", signal) if type(operands[0]) is float:
                return self.term("signed", -signal)
            case ("maximum", ("signed", signal) as whole, int(zero)) | (
                "maximum",
                int(zero),
                ("signed", signal) as whole,
            ):
                return self.term("positive part", signal, whole) if zero == logic.true else ANYTHING
            case "sub", ("positive part", signal, whole), other if other is whole:
                return self.term("positive part", -signal, None)
            case "add", ("difference", left, right), ("tie break",):
                # Positive if only the right side is zero, negative if only the left is, and otherwise either.
                unless_left = logic.all_of((logic.any_of((-left, right)), logic.variable()))
                return self.term("signed", logic.any_of((logic.all_of((-left, right)), unless_left)))
        signs = [sign for operand in operands if (sign := self._sign(operand)) is not None]
        if name in ("minimum", "maximum") and len(signs) == len(operands):
            return self.term("signed", logic.all_of(signs) if name == "minimum" else logic.any_of(signs))
        if name == "mul" and signs and operands[1] == -1 and type(operands[1]) is float:
            return self.term("signed", -signs[0])
        costs = [cost for operand in operands if (cost := _cost(operand)) is not None]
        if len(costs) < len(operands) or name not in ("add", "minimum", "sub"):
            return ANYTHING
        if name == "sub":
            return self.term("difference", *costs)
        return logic.all_of(costs) if name == "add" else logic.any_of(costs)

    def _sign(self, value: Any) -> int | None:
        match value:
            case "signed", int(signal):
                return signal
            case ("tie break",):
                return self.logic.true
        return None


def _cost(value: Any) -> int | None:
    match value:
        case int(signal):
            return signal
        case "positive part", int(signal), _:
            return -signal
    return None
