"""Writes formulas as torch code, which has the name of the scores' type in `dtype`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...circuit.floats import widened
from ...circuit.formulas import Formula, Value, apply, infix
from .tables import Table, Tables, reading

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "gt": ">", "eq": "=="}
_CALLS = {
    **{op: f"torch.{op}({{}})" for op in ("abs", "exp", "log", "log1p")},
    "min": "torch.minimum({}, {})",
    "max": "torch.maximum({}, {})",
    "is_nan": "torch.isnan({})",
    "select": "torch.where({}, {}, {})",
    "one_if_equal": "torch.clone({}).eq_({})",
    "side": "torch.threshold({}, 0.0, -1.0).sign()",
    "above": "torch.threshold({}, {}, {})",
    "sigmoid": "self._sigmoid({})",
    "straight_through": "self._straight_through({}, {})",
}
# Where the last operand is a plain number. Exported to ONNX, a missing bound would become the largest finite float.
_WITH_NUMBER = {
    "min": 'torch.clamp({}, float("-inf"), {})',
    "max": 'torch.clamp({}, {}, float("inf"))',
    "straight_through": "torch.detach({})",
}
_UNBOUNDED = 'float("inf"))'


@dataclass(frozen=True)
class FormulaWriter:
    """A `smooth` formula is for autograd. Its elements lie `across` a row of scores, or else down a table."""

    tables: Tables
    smooth: bool = False
    across: bool = False

    def lines(self, formula: Formula, inputs: Sequence[str], out: str = "") -> tuple[list[str], str]:
        """Assignments, and then the result: an expression, or a statement that writes it to `out`."""
        formula = formula if self.smooth else _without_picks(formula.without("straight_through"))
        result, last = formula.result, list[str]()

        def spelled(value: Value, args: list[str]) -> str:
            last[:] = args
            return self._spelled(value, args)

        variables, text = formula.spell(spelled)
        read = {value.name for value in formula.uses if value.op == "input"}
        given = {name: source for name, source in zip(formula.inputs, inputs, strict=False) if name in read}
        lines = [f"# {line}" for line in formula.note.splitlines() if line]
        lines += [f"{name} = {source}" for name, source in given.items() if name != source]
        lines += [f"{name} = {expression}" for _, name, expression in variables]
        if not out:
            return lines, text
        out = next((name for name, source in given.items() if source == out), out)
        if result.op in ("min", "max"):
            return lines, f"{text[:-1]}, out={out})"
        if result.op in ("add", "sub", "mul") and not any(arg.is_scalar for arg in result.args):
            return lines, f"torch.{result.op}({', '.join(last)}, out={out})"
        return lines, f"{out}.{'fill_' if result.is_scalar else 'copy_'}({text})"

    def body(self, formula: Formula) -> list[str]:
        """Of a method whose parameters are the formula's inputs."""
        lines, result = self.lines(formula, formula.inputs)
        return [*lines, f"return {result}"]

    def _spelled(self, value: Value, args: list[str]) -> str:
        if not args:
            return value.name if value.op == "input" else self._constant(value)
        if value.op in _INFIX:
            return infix(_INFIX[value.op], args)
        if value.op == "min" and value.args[1].is_scalar and value.args[0].op == "max" and args[0].endswith(_UNBOUNDED):
            return f"{args[0].removesuffix(_UNBOUNDED)}{args[1]})"  # One clamp does for both.
        if value.op == "sigmoid" and self.smooth:
            return f"torch.sigmoid({args[0]})"
        return ((value.args[-1].is_scalar and _WITH_NUMBER.get(value.op)) or _CALLS[value.op]).format(*args)

    def _constant(self, value: Value) -> str:
        if value.is_scalar:
            texts = {dtype: _number(each) for dtype, each in value.numbers.items() if not isinstance(each, tuple)}
            if len(set(texts.values())) == 1:
                return texts["float32"]
            if texts["float16"] == texts["bfloat16"] == texts["float32"]:
                return f'({texts["float64"]} if dtype == "float64" else {texts["float32"]})'
            return "{" + ", ".join(f'"{dtype}": {text}' for dtype, text in texts.items()) + "}[dtype]"
        each_dtype = {
            f"_{dtype}": Table(widened(dtype), list(each))
            for dtype, each in value.numbers.items()
            if isinstance(each, tuple)
        }
        table = reading(f'"{self.tables.named(value.name, each_dtype)}_" + dtype', self.smooth)
        return table if self.across else f"{table}.unsqueeze(1)"


def _without_picks(formula: Formula) -> Formula:
    """On the CPU, `where` and a comparison take as long as twenty minima."""

    def rewritten(value: Value, args: list[Value]) -> Value:
        if value.op == "select" and args[0].op == "is_nan" and args[0].args[0] is args[1] and args[2].is_scalar:
            return args[1].at_least(args[2]).at_most(args[2]).called(value.name)
        if not value.may_spread_nan:
            return replace(value, args=tuple(args))
        (left, right), if_true, if_false = args[0].args, *args[1:]
        if args[0].op == "eq" and if_true.op == "constant" and set(if_false.numbers.values()) == {0}:
            return (apply("one_if_equal", left, right) * if_true).called(value.name)
        excess = left if set(right.numbers.values()) == {0} else left - right
        sign = apply("one_if_equal", left, right) - 0.5 if args[0].op == "eq" else apply("above", excess, 0, -1)
        gate = (sign * math.inf).called("gate")
        return if_true.at_most(gate).at_least(if_false.at_most(-gate)).called(value.name)

    return replace(formula, result=formula.fold(rewritten))


def _number(value: float) -> str:
    fraction, exponent = math.frexp(value)
    if fraction == 0.5 and abs(exponent) > 12:
        return f"2.0 ** {exponent - 1}"
    return f'float("{value}")' if math.isinf(value) else repr(float(value))
