"""Finds the Boolean circuit that a stored `forward` computes, by running it on symbols.

Call a value *decided* if it and its negation lie strictly on opposite sides of the threshold. The minimum,
maximum and negation of decided values are decided, and their sides are the `and`, `or` and `not` of their
operands' sides. So once the inputs are decided, the labels that come out are a circuit of those that went in.
A raw score becomes decided only through the exact steps that move it off the threshold.
"""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...runtime.manifest import Settings
from .interpreter import Interpreter, dotted_name
from .logic import Logic
from .stored_script import StoredScript, Unverifiable

# A symbol below this is the signal of a decided value. From here on it numbers a term.
_FIRST_TERM = 1 << 40
# Operators that only move values around, and so can run on the symbols themselves.
_MOVES = frozenset({"contiguous", "detach", "embedding", "index_select", "reshape", "slice", "t", "view"})
_SHAPES = frozenset({"dim", "is_contiguous", "numel", "size"})
_POINTWISE = frozenset({"abs", "clamp", "maximum", "minimum", "mul", "sign", "sub", "threshold"})
# All that may happen under a condition on the scores: looking at them, and refusing them.
_RANGE_CHECK = frozenset(
    {"bool", "float", "ops.prim.RaiseException"}
    | {f"torch.{name}" for name in ("__not__", "__or__", "any", "ge", "gt", "le", "lt")}
)


class _Unknown:
    """A plain value that depends on the scores."""

    def __bool__(self) -> bool:
        raise Unverifiable("its code loops on the values of the scores")


_UNKNOWN = _Unknown()


@dataclass(frozen=True)
class _Symbols:
    ids: torch.Tensor
    dtype: torch.dtype
    requires_grad: bool = False


def output_signals(script: StoredScript, settings: Settings, logic: Logic, dtype: torch.dtype) -> list[int | None]:
    """For each label, the signal of its output; None where that is not known to be on either side."""
    return _SymbolicRun(script, settings, logic).outputs(dtype)


def _is_harmless(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return not node.keywords and dotted_name(node.func) in _RANGE_CHECK
    harmless = ast.If | ast.Assign | ast.Expr | ast.Pass | ast.Name | ast.Attribute | ast.Constant | ast.expr_context
    return isinstance(node, harmless) and not (isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))


class _SymbolicRun(Interpreter):
    def __init__(self, script: StoredScript, settings: Settings, logic: Logic) -> None:
        # These three do arithmetic, which is tested and not proved.
        replaced: dict[str, Callable[..., Any]] = {}
        if settings.thresholds:
            replaced["_centre"] = lambda rows: _Symbols(rows.ids, torch.float64)
            replaced["_restore"] = lambda corrected, centred, rows: _Symbols(corrected.ids, rows.dtype)
        if settings.detection_threshold:
            replaced["_detected"] = lambda rows: torch.tensor(True)
        super().__init__(script, replaced)
        self._logic = logic
        self._middle = 0.0 if settings.scores == "logits" else 0.5
        self._decided: set[int] = set()
        self._terms: list[tuple[Any, ...]] = [("anything",)]

    def outputs(self, dtype: torch.dtype) -> list[int | None]:
        raw = [self._term("raw", signal) for signal in self._logic.labels]
        # The second row could hold anything, and so spoils any output of the first that it reaches.
        result = self.run("forward", _Symbols(torch.tensor([raw, [_FIRST_TERM] * len(raw)]), dtype))
        if not isinstance(result, _Symbols) or result.ids.shape != (2, len(raw)) or result.dtype != dtype:
            raise Unverifiable("its `forward` does not return scores of the shape and dtype that it was given")
        # A score that nothing else reads may come back raw: however it is then read, it is a free input.
        signals: list[int | None] = []
        for signal, given, symbol in zip(self._logic.labels, raw, result.ids[0].tolist(), strict=True):
            is_free = symbol == given and signal not in self._decided
            signals.append(signal if is_free else symbol if symbol < _FIRST_TERM else None)
        return signals

    def branch(self, condition: Any, statement: ast.If, variables: dict[str, Any]) -> None:
        if condition is not _UNKNOWN:
            super().branch(condition, statement, variables)
            return
        for node in ast.walk(statement):
            if not _is_harmless(node):
                raise Unverifiable(f"line {statement.lineno} of its code runs only for some values of the scores")
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                variables[node.id] = _UNKNOWN

    def operate(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        short = name.removeprefix("torch.")
        if any(each is _UNKNOWN for each in arguments):
            if name not in _RANGE_CHECK or keywords:
                raise Unverifiable(f"its code passes a summary of the scores to {name}")
            return _UNKNOWN
        symbolic = [each for each in arguments if isinstance(each, _Symbols)]
        if not symbolic or name.startswith("ops.prim."):
            return super().operate(name, arguments, keywords)
        dtype, out = symbolic[0].dtype, keywords.pop("out", None)
        if keywords or any(each.dtype != dtype for each in symbolic):
            raise Unverifiable(f"its code changes the dtype in {name}")
        if short in _SHAPES:
            return super().operate(name, [symbolic[0].ids, *arguments[1:]], {})
        if short == "aminmax":
            return _UNKNOWN, _UNKNOWN
        if short == "new_full":
            return torch.full(arguments[1], arguments[2], dtype=dtype)
        ids = self._compute(short, arguments, dtype)
        if out is None:
            return _Symbols(ids, dtype)
        if out.ids.shape != ids.shape or out.dtype != dtype:
            raise Unverifiable(f"its code writes the result of {name} to a place of another size")
        out.ids.copy_(ids)
        return out

    def _compute(self, name: str, arguments: list[Any], dtype: torch.dtype) -> Any:
        ids = [each.ids if isinstance(each, _Symbols) else each for each in arguments]
        match name, arguments:
            case _, [_Symbols(), *others] if name in _MOVES and not any(isinstance(x, _Symbols) for x in others):
                return getattr(torch.ops.aten, name)(*ids)
            case ("copy_", [_Symbols(), _Symbols()]) | ("where", [torch.Tensor(), _Symbols(), _Symbols()]):
                return getattr(torch.ops.aten, name)(*ids)
            case "new_empty", [_, shape]:
                return torch.full(shape, _FIRST_TERM)
            case "constant_pad_nd", [_, padding, value] if value >= 1:
                return torch.constant_pad_nd(ids[0], padding, self._logic.true)
            case "amin" | "amax", [_, [int(dim)] | int(dim)]:
                moved = ids[0].movedim(dim, -1)
                gates = [self._gate(name == "amin", row) for row in moved.flatten(0, -2).tolist()]
                return torch.tensor(gates).view(moved.shape[:-1])
            case _ if name in _POINTWISE:
                return self._pointwise(name, arguments, dtype)
        raise Unverifiable(f"its code applies {name} to the scores in a way that no shield does")

    def _pointwise(self, name: str, arguments: list[Any], dtype: torch.dtype) -> torch.Tensor:
        shape = torch.broadcast_shapes(*(each.ids.shape for each in arguments if isinstance(each, _Symbols)))  # type: ignore[no-untyped-call]
        # Constants are made floats, which tells them from symbols.
        operands = [
            each.ids.expand(shape).flatten().tolist()
            if isinstance(each, _Symbols)
            else [None if each is None else float(each)] * shape.numel()
            for each in arguments
        ]
        results = [self._element(name, each, dtype) for each in zip(*operands, strict=True)]
        return torch.tensor(results, dtype=torch.int64).view(shape)

    def _element(self, name: str, operands: tuple[Any, ...], dtype: torch.dtype) -> int:
        if _FIRST_TERM in operands:
            return _FIRST_TERM
        terms = [self._terms[x - _FIRST_TERM] if type(x) is int and x > _FIRST_TERM else x for x in operands]
        epsilon = torch.finfo(dtype).eps
        match name, *terms:
            case "minimum" | "maximum", int(), int():
                return self._gate(name == "minimum", operands)
            case "sub", float(total), int(signal) if total == 2 * self._middle:
                return -signal
            # x if x > 0.5, else min(x, low), where 1 - low is a float above 0.5.
            case "minimum", ("raw", int(x)), ("threshold", ("raw", y), 0.5, low):
                if x == y and self._middle == 0.5 and 0.25 <= low <= 0.5 - epsilon / 2:
                    self._decided.add(x)
                    return x
            # max(|x|, margin), with the sign of x, or -1 at 0.
            case "mul", ("clamp", ("abs", ("raw", int(x))), margin), ("sign", ("threshold", ("raw", y), 0.0, -1.0)):
                if x == y and self._middle == 0.0 and margin >= 4 * epsilon:
                    self._decided.add(x)
                    return x
        return self._term(name, *terms)

    def _gate(self, is_minimum: bool, symbols: Sequence[int]) -> int:
        if max(symbols) >= _FIRST_TERM:
            return _FIRST_TERM
        return self._logic.all_of(symbols) if is_minimum else self._logic.any_of(symbols)

    def _term(self, *parts: Any) -> int:
        self._terms.append(parts)
        return _FIRST_TERM + len(self._terms) - 1
