"""The table of ops: each as a C expression on vectors. templates/c/ops.c.j2 defines the functions that they call."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ...circuit.floats import rounded
from ...circuit.formulas import Formula, Value, infix

_CONDITIONS = ("gt", "eq", "is_nan")
_SERIES = ("exp", "log", "log1p")
_MOST_SHORT_OPS = 20


def _balanced(function: str, operands: Sequence[str]) -> str:
    """A balanced tree has the shortest chain of dependent instructions."""
    cut = len(operands) // 2
    if not cut:
        return operands[0]
    return f"{function}({_balanced(function, operands[:cut])}, {_balanced(function, operands[cut:])})"


def _call(op: str, operands: Sequence[str]) -> str:
    return f"{op}32({', '.join(operands)})"


OPS: dict[str, Callable[[Sequence[str]], str]] = {
    "min": partial(_balanced, "min"),
    "max": partial(_balanced, "max"),
    "add": partial(infix, "+"),
    "sub": partial(infix, "-"),
    "gt": partial(infix, ">"),
    "eq": partial(infix, "=="),
    **{
        op: partial(_call, op)
        for op in ("mul", "div", "abs", "exp", "log", "log1p", "is_nan", "select", "side", "above")
    },
}


def literal(number: float) -> str:
    number = rounded(number, "float32")
    if abs(number) >= 2.0**128:
        return "-" * (number < 0) + "__builtin_inff()"
    return f"{float(f'{number:.9g}')}f"  # Nine digits tell any two floats apart.


class Function:
    """A formula as a C function. If it has `tables`, of a number for each element, it takes the element's index first.

    A processor would spend a long formula waiting for each op to finish. So its variables are arrays, and every
    statement is run for several elements, `k`, before the next.
    """

    def __init__(self, formula: Formula, name: str) -> None:
        formula = formula.without("like", "sigmoid")
        self.name, self.note, self.type = name, formula.note, _type_of(formula.result)
        self.ops = [value.op for value in formula.uses if value.args]
        self.is_long = len(self.ops) > _MOST_SHORT_OPS or not set(_SERIES).isdisjoint(self.ops)
        if self.is_long:
            formula = replace(formula, result=formula.fold(_with_slow_ops_named))
        self.tables: dict[tuple[str, ...], str] = {}
        variables, self.result = formula.spell(self._spelled)
        self.variables = [(_type_of(value), variable, text) for value, variable, text in variables]
        read = {value.name for value in formula.uses if value.op == "input"}
        self.inputs = {position: each for position, each in enumerate(formula.inputs) if each in read}
        self.parameters = ["size_t i"] * bool(self.tables) + [f"vec32 {each}" for each in self.inputs.values()]

    def _spelled(self, value: Value, operands: list[str]) -> str:
        if value.op == "input":
            return value.name
        if value.op != "constant":
            return OPS[value.op]([each + "[k]" * (self.is_long and each.isidentifier()) for each in operands])
        numbers = value.numbers["float32"]
        if not isinstance(numbers, tuple):
            return f"all32({literal(numbers)})"
        table = self.tables.setdefault(tuple(map(literal, numbers)), f"each_{value.name}_{len(self.tables)}")
        return f"all32({table}[i])"


def _with_slow_ops_named(value: Value, args: list[Value]) -> Value:
    name = "quotient" if value.op == "div" else f"{value.op}_of" * (value.op in _SERIES)
    return replace(value, args=tuple(args), name=value.name or name)


def _type_of(value: Value) -> str:
    return "mask32" if value.op in _CONDITIONS else "vec32"
