"""Each op as a C expression on vectors. templates/c/ops.c.j2 defines the functions that they call."""

import math
from collections.abc import Sequence

from ...circuit.floats import rounded
from ...circuit.formulas import infix

# Any other op is a call: `log` is `log32`.
_SIGNS = {"add": "+", "sub": "-", "gt": ">", "eq": "=="}
# Repeats and the order of the operands leave their results exactly the same.
LATTICE_OPS = ("min", "max")
CONDITIONS = ("gt", "eq", "is_nan")
SERIES = ("exp", "log", "log1p")


def _balanced(function: str, operands: Sequence[str]) -> str:
    """A balanced tree has the shortest chain of dependent instructions."""
    cut = len(operands) // 2
    if not cut:
        return operands[0]
    return f"{function}({_balanced(function, operands[:cut])}, {_balanced(function, operands[cut:])})"


def expression(op: str, operands: Sequence[str]) -> str:
    """Sums, minima and maxima take any number of operands."""
    if op in ("add", "sub"):
        return f"sum32({infix(_SIGNS[op], operands)})"
    if op in _SIGNS:
        return infix(_SIGNS[op], operands)
    return _balanced(op, operands) if op in LATTICE_OPS else f"{op}32({', '.join(operands)})"


def literal(number: float) -> str:
    number = rounded(number, "float32")
    if abs(number) >= 2.0**128:
        return ("-" if number < 0 else "") + "__builtin_inff()"
    fraction, exponent = math.frexp(number)
    if fraction == 0.5 and abs(exponent) > 12:
        return f"0x1p{exponent - 1}f"
    return f"{float(f'{number:.9g}')}f"  # Nine digits tell any two floats apart.
