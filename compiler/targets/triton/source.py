"""Writes formulas as Triton functions, so that their values stay in registers."""

import math
from collections.abc import Mapping
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

from ...circuit.floats import DType, rounded
from ...circuit.formulas import Formula, Numbers, Value
from ..hosting import hosted
from ..rendering import render

_EXACT_OPS = {
    "min": "tl.minimum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
    "max": "tl.maximum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
    "abs": "tl.abs({0})",
    "gt": "{0} > {1}",
    "eq": "{0} == {1}",
    "is_nan": "{0} != {0}",
    "select": "tl.where({0}, {1}, {2})",
    "side": "tl.where({0} > 0.0, 1.0, -1.0)",
    "above": "tl.where({0} <= {1}, {2}, {0})",
}
_OPS = _EXACT_OPS | {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    # In float32, Triton's `/` and `exp` are approximate, and its `log` takes the smallest floats for 0.
    "div": "tl.div_rn({0}, {1})",
    "exp": "tl.exp({0}.to(tl.float64)).to(tl.float32)",
    "log": "tl.log({0}.to(tl.float64)).to(tl.float32)",
    "log1p": "tl.where(tl.abs({0}) < 2.0**-24, {0}, tl.log({0}.to(tl.float64) + 1.0).to(tl.float32))",
}


class _Body(NamedTuple):
    arity: int
    lines: tuple[str, ...]


class Source:
    """Collects the source of formulas, for scores of `dtype` that are computed in `working`. It holds no user text."""

    def __init__(self, dtype: DType, working: DType) -> None:
        self._dtype, self._working = dtype, working
        # The constants that have one number for each element.
        self.numbers: list[float] = []
        self._offsets: dict[Numbers, int] = {}
        self._ops: dict[Formula, int] = {}
        self._maps: dict[_Body, int] = {}

    def op_of(self, formula: Formula) -> int:
        """Returns the formula's opcode in `run_map`."""
        if formula not in self._ops:
            self._ops[formula] = self._maps.setdefault(self._body(formula), len(self._maps))
        return self._ops[formula]

    def define(self, formulas: Mapping[str, Formula], tables: ModuleType) -> dict[str, Any]:
        """Returns a Triton function for each of these formulas, and `run_map` for those that have an opcode."""
        functions = {name: self._body(formula) for name, formula in formulas.items()}
        defined = _define(render("triton/formulas.py.j2", functions=functions, maps=self._maps), tables)
        return {name: defined[name] for name in (*functions, "run_map")}

    def _body(self, formula: Formula) -> _Body:
        variables: dict[str, str] = {}

        def variable(value: Value, args: list[str]) -> str:
            if value.op == "input":
                return f"operand_{formula.inputs.index(value.name)}"
            text = _OPS[value.op].format(*args) if args else self._constant(value.numbers[self._dtype])
            if self._working != "float32" and args and value.op not in _EXACT_OPS:
                text = f"rounded({text}, tl.{self._working})"
            return variables.setdefault(text, f"value_{len(variables)}")

        result = formula.without("straight_through", "sigmoid").fold(variable)
        lines = [f"{name} = {text}" for text, name in variables.items()]
        return _Body(len(formula.inputs), (*lines, f"result = {result}"))

    def _constant(self, numbers: Numbers) -> str:
        if not isinstance(numbers, tuple):
            number = rounded(numbers, self._working)
            return f"tl.full((), {number if math.isfinite(number) else f'float({str(number)!r})'}, tl.float32)"
        if numbers not in self._offsets:
            self._offsets[numbers] = len(self.numbers)
            self.numbers += (rounded(number, self._working) for number in numbers)
        return f"tl.load(numbers + {self._offsets[numbers]} + place)"


@cache
def _define(source: str, tables: ModuleType) -> dict[str, Any]:
    return vars(hosted(source, {name: each for name, each in vars(tables).items() if not name.startswith("__")}))
