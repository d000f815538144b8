"""Elementwise formulas, written as Python expressions. A target translates their ops, and knows nothing else of them.

    def halve(score):                       Formula("halve", "Halves a score.", ("score",), div(score, 2))
        '''Halves a score.'''       ->
        return score / 2

| op | value |
| --- | --- |
| add, sub, mul, div, min, max, abs, exp, log1p | as usual. Each rounds once: no product is fused into a sum. |
| log | of a number that is not negative |
| gt, eq, is_nan; select | a condition; its second operand where the first holds, else its third |
| side | 1 above 0, else -1 |
| above | its first operand where that is above the second, else the third. Those are numbers, 0 <= third <= second. |
| sigmoid | of a logit within the limit. It never decreases, however it is rounded. |
| straight_through | its first operand, with the gradient of its second |
"""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from .floats import DTYPES, DType

_Result = TypeVar("_Result")
# One number for all elements, or one for each.
Numbers = float | tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Value:
    """An op on `args`; or an "input"; or a "constant", with its `numbers` for scores of each dtype."""

    op: str
    args: tuple["Value", ...] = ()
    name: str = ""
    numbers: Mapping[DType, Numbers] = field(default_factory=dict)
    # Of a `select`: that a NaN in the other operand may come through. It can then be made of minima and maxima.
    may_spread_nan: bool = False

    @property
    def is_scalar(self) -> bool:
        return self.op == "constant" and not isinstance(self.numbers["float32"], tuple)

    def called(self, name: str) -> "Value":
        """Generated code keeps it in a variable of that name."""
        return replace(self, name=name) if self.args else self

    def __add__(self, other: "Operand") -> "Value":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> "Value":
        return apply("sub", other, self)

    def __mul__(self, other: "Operand") -> "Value":
        return apply("mul", self, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> "Value":
        return apply("div", other, self)

    def __neg__(self) -> "Value":
        return self * -1.0

    def __abs__(self) -> "Value":
        return apply("abs", self)

    def __gt__(self, other: "Operand") -> "Value":
        return apply("gt", self, other)

    def at_least(self, other: "Operand") -> "Value":
        return apply("max", self, other)

    def at_most(self, other: "Operand") -> "Value":
        return apply("min", self, other)

    def straight_through(self, smooth: "Operand") -> "Value":
        """This value, with the gradient of `smooth`."""
        return apply("straight_through", self, smooth)

    def detach(self) -> "Value":
        return self.straight_through(0)


Operand = Value | float


def apply(op: str, *operands: Operand) -> Value:
    return Value(op, tuple(each if isinstance(each, Value) else number(each) for each in operands))


def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    return apply("select", condition, if_true, if_false)


def pick(condition: Value, if_true: Value, if_false: Value) -> Value:
    """A `select` on a comparison, between values that are NaN together or not at all."""
    return replace(select(condition, if_true, if_false), may_spread_nan=True)


def number(value: float) -> Value:
    return Value("constant", numbers=dict.fromkeys(DTYPES, float(value)))


def constant(name: str, values: Callable[[DType], float | Iterable[float]]) -> Value:
    """It may depend on the dtype of the scores, and may have a number for each element."""
    lists = {dtype: tuple(each) if isinstance(each := values(dtype), Iterable) else (each,) for dtype in DTYPES}
    is_scalar = all(len(set(each)) == 1 for each in lists.values())
    return Value("constant", (), name, {dtype: each[0] if is_scalar else each for dtype, each in lists.items()})


def named(name: str, value: float) -> Value:
    """A number that generated code keeps in a variable."""
    return constant(name, lambda _: value)


def flags(name: str, values: Iterable[bool]) -> Value:
    """1 or 0 for each element."""
    return Value("constant", (), name, dict.fromkeys(DTYPES, tuple(map(float, values))))


@dataclass(frozen=True, eq=False)
class Formula:
    name: str
    note: str
    inputs: tuple[str, ...]
    result: Value

    @classmethod
    def of(cls, function: Callable[..., Value], name: str = "", note: str = "") -> "Formula":
        """Named and described as the function is. The name and the note go into generated code."""
        inputs = tuple(inspect.signature(function).parameters)
        result = function(*(Value("input", name=each) for each in inputs))
        return cls(name or function.__name__, note or inspect.getdoc(function) or "", inputs, result)

    @cached_property
    def uses(self) -> Counter[Value]:
        """How often each value is read. Operands come before what reads them."""
        uses: Counter[Value] = Counter()

        def visit(value: Value) -> None:
            if value not in uses:
                for arg in value.args:
                    visit(arg)
            uses[value] += 1

        visit(self.result)
        return uses

    def fold(self, meaning: Callable[[Value, list[_Result]], _Result]) -> _Result:
        """The `meaning` of the result, given that of each value from those of its operands."""
        found: dict[Value, _Result] = {}
        for value in self.uses:
            found[value] = meaning(value, [found[arg] for arg in value.args])
        return found[self.result]

    def without(self, *ops: str) -> "Formula":
        """With "straight_through" or "sigmoid" written in the other ops."""

        def rewritten(value: Value, args: list[Value]) -> Value:
            if value.op in ops:
                expanded = _EXPANSIONS[value.op](*args)
                return expanded.called(value.name) if value.name and expanded not in args else expanded
            return replace(value, args=tuple(args))

        return replace(self, result=self.fold(rewritten))

    def spell(self, spelling: Callable[[Value, list[str]], str]) -> tuple[list[tuple[Value, str, str]], str]:
        """For a target of text: each variable, with its name and expression; and then the result's expression."""
        variables: list[tuple[Value, str, str]] = []

        def spelled(value: Value, args: list[str]) -> str:
            text = spelling(value, args)
            is_shared = bool(value.args) and self.uses[value] > 1
            if value.op == "input" or value is self.result or not (value.name or is_shared):
                return text
            known = next((name for _, name, other in variables if other == text), None)
            name = value.name or "part"
            if known is None and name in (*self.inputs, *(other for _, other, _ in variables)):
                name += f"_{len(variables)}"
            variables.extend([(value, name, text)] if known is None else [])
            return known or name

        return variables, self.fold(spelled)


def infix(sign: str, operands: Sequence[str]) -> str:
    return f" {sign} ".join(f"({each})" if _has_infix(each) else each for each in operands)


def _has_infix(text: str) -> bool:
    depth = 0
    for char in text:
        depth += (char in "([{") - (char in ")]}")
        if char == " " and not depth:
            return True
    return False


def _sigmoid(logit: Value) -> Value:
    """In float32. Sums and products of positive numbers never decrease, which no library promises of exp."""
    squarings, terms = 5, 10
    small = (abs(logit) / 2**squarings).called("small")
    series = small * (1 / math.factorial(terms))
    for term in range(terms - 1, 0, -1):
        series = (small * (series + 1 / math.factorial(term))).called("exp_less_1")
    for _ in range(squarings):
        series = (series * (series + 2)).called("exp_less_1")
    doubt: Value = (1 / (series + 2)).called("doubt")
    return doubt.at_least((1 - doubt) * apply("side", logit))  # Selecting is slow in some runtimes.


_EXPANSIONS: dict[str, Callable[..., Value]] = {"straight_through": lambda value, smooth: value, "sigmoid": _sigmoid}
