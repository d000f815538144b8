"""Runs stored code on symbols in place of scores. A subclass says what the arithmetic on them means."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, repeat
from typing import Any

import torch

from .boolean_circuit import Logic
from .interpreter import Interpreter
from .stored_script import StoredScript, Unverifiable

# The symbol of a value about which nothing is known. Those below it are signals, and those above number terms.
ANYTHING = 1 << 40
# Operators that only move values around, and so can run on the symbols themselves.
_MOVES = frozenset(
    {"clone", "contiguous", "detach", "embedding", "index_select", "reshape", "select", "slice", "t", "view"}
)
_SHAPES = frozenset({"dim", "is_contiguous", "numel", "size"})
_REDUCTIONS = {"amin": "minimum", "amax": "maximum", "sum": "add"}
_POINTWISE = frozenset({"abs", "add", "clamp", "maximum", "minimum", "mul", "sign", "sub", "threshold"})


@dataclass(frozen=True)
class Symbols:
    ids: torch.Tensor
    dtype: torch.dtype


class SymbolicRun(Interpreter, ABC):
    def __init__(
        self, script: StoredScript, logic: Logic, replaced: Mapping[str, Callable[..., Any]] | None = None
    ) -> None:
        super().__init__(script, replaced)
        self.logic = logic
        self._terms: list[tuple[Any, ...]] = [("anything",)]

    @abstractmethod
    def meaning(self, name: str, operands: list[Any], dtype: torch.dtype) -> int:
        """The symbol for one element of a result. An operand is a signal, a term's parts, or a float."""

    def term(self, *parts: Any) -> int:
        self._terms.append(parts)
        return ANYTHING + len(self._terms) - 1

    def expanded(self, symbol: Any) -> Any:
        return self._terms[symbol - ANYTHING] if type(symbol) is int and symbol >= ANYTHING else symbol

    def operate(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        short = name.removeprefix("torch.")
        symbolic = [each for each in arguments if isinstance(each, Symbols)]
        if not symbolic or short == "append" or name.startswith("ops.prim."):
            return super().operate(name, arguments, keywords)
        dtype, out = symbolic[0].dtype, keywords.pop("out", None)
        if keywords or any(each.dtype != dtype for each in symbolic):
            raise Unverifiable(f"its code changes the dtype in {name}")
        if short in _SHAPES:
            return super().operate(name, [symbolic[0].ids, *arguments[1:]], {})
        if short in ("new_full", "new_zeros"):
            return super().operate(name, [torch.empty(0, dtype=dtype), *arguments[1:]], {})
        if short == "cummax" and arguments[1:] == [0]:
            parts = (Symbols(part, dtype) for part in symbolic[0].ids)
            largest = accumulate(parts, lambda *pair: Symbols(self._pointwise("maximum", list(pair), dtype), dtype))
            return Symbols(torch.stack([part.ids for part in largest]), dtype), None
        ids = self._compute(short, arguments, dtype)
        if out is None:
            return Symbols(ids, dtype)
        if out.ids.shape != ids.shape or out.dtype != dtype:
            raise Unverifiable(f"its code writes the result of {name} to a place of another size")
        out.ids.copy_(ids)
        return out

    def _compute(self, name: str, arguments: list[Any], dtype: torch.dtype) -> Any:
        ids = [each.ids if isinstance(each, Symbols) else each for each in arguments]
        match name, arguments:
            case _, [Symbols(), *others] if name in _MOVES and not any(isinstance(x, Symbols) for x in others):
                return getattr(torch.ops.aten, name)(*ids)
            case ("copy_", [Symbols(), Symbols()]) | ("where", [torch.Tensor(), Symbols(), Symbols()]):
                return getattr(torch.ops.aten, name)(*ids)
            case "new_empty", [_, shape]:
                return torch.full(shape, ANYTHING)
            case "constant_pad_nd", [_, padding, value]:
                symbol = self.meaning("constant", [float(value)], dtype)
                return torch.constant_pad_nd(ids[0], padding, symbol)
            case "fill_", [_, value]:
                return ids[0].fill_(self.meaning("constant", [float(value)], dtype))
            case _, [_, [int(dim)] | int(dim)] if name in _REDUCTIONS:
                moved = ids[0].movedim(dim, -1)
                gates = [self._element(_REDUCTIONS[name], row, dtype) for row in moved.flatten(0, -2).tolist()]
                return torch.tensor(gates).view(moved.shape[:-1])
            case _ if name in _POINTWISE:
                return self._pointwise(name, arguments, dtype)
        raise Unverifiable(f"its code applies {name} to the scores in a way that no shield does")

    def _pointwise(self, name: str, arguments: list[Any], dtype: torch.dtype) -> torch.Tensor:
        is_known = reduce(torch.logical_and, (each.ids != ANYTHING for each in arguments if isinstance(each, Symbols)))
        shape = is_known.shape
        # Constants are made floats, which tells them from symbols.
        operands = [
            map(self.expanded, each.ids.expand(shape)[is_known].tolist())
            if isinstance(each, Symbols)
            else repeat(None if each is None else float(each))
            for each in arguments
        ]
        results = [self.meaning(name, list(each), dtype) for each in zip(*operands, strict=False)]
        return torch.full(shape, ANYTHING).masked_scatter_(is_known, torch.tensor(results, dtype=torch.int64))

    def _element(self, name: str, operands: Sequence[Any], dtype: torch.dtype) -> int:
        return ANYTHING if ANYTHING in operands else self.meaning(name, list(map(self.expanded, operands)), dtype)
