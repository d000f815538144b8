"""Finds the Boolean circuit that a stored `forward` computes under ordered repair.

Call a value *decided* if it and its negation lie strictly on opposite sides of the threshold. The minimum,
maximum and negation of decided values are decided, and their sides are the `and`, `or` and `not` of their
operands' sides. So once the inputs are decided, the labels that come out are a circuit of those that went in.
A raw score becomes decided only through the exact steps that move it off the threshold.
"""

from collections.abc import Callable
from typing import Any

import torch

from ...runtime.stored.manifest import Manifest
from .boolean_circuit import Logic
from .stored_script import StoredScript, Unverifiable
from .symbolic import ANYTHING, SymbolicRun, Symbols


class OrderedRun(SymbolicRun):
    """A plain signal stands for a decided value, and is true if that is above the threshold."""

    def __init__(self, script: StoredScript, manifest: Manifest, logic: Logic) -> None:
        settings, self._program = manifest.settings, manifest.plan.correct
        # These do arithmetic, which is tested and not proved.
        replaced: dict[str, Callable[..., Any]] = {
            "_needs_guard": lambda rows: False,
            "_needs_gradient": lambda rows: False,
            "_widened": lambda rows: rows,
        }
        if settings.thresholds:
            replaced["_before"] = self._assume_decided
        if settings.thresholds or settings.detection_threshold:
            replaced["_after"] = lambda table, total, dtype: None
        super().__init__(script, logic, replaced)
        self._middle = 0.0 if settings.scores == "logits" else 0.5
        self._decided: set[int] = set()

    def _assume_decided(self, table: Symbols, total: object, dtype: str) -> None:
        width, program = len(self.logic.labels), self._program
        loaded = [self.expanded(symbol) for symbol in table.ids[: program.ruled, 0].tolist()]
        signals = [signal for _, signal in loaded]
        self._decided.update(signals)
        table.ids[: program.ruled, 0] = torch.tensor(signals, dtype=torch.int64)
        table.ids[width : len(program.columns)] = self.logic.true

    def outputs(self, dtype: torch.dtype) -> list[int | None]:
        """For each label, the signal of its output; None where that is not known to be on either side."""
        raw = [self.term("raw", signal) for signal in self.logic.labels]
        # The second row could hold anything, and so spoils any output of the first that it reaches.
        result = self.run("forward", Symbols(torch.tensor([raw, [ANYTHING] * len(raw)]), dtype))
        if not isinstance(result, Symbols) or result.ids.shape != (2, len(raw)) or result.dtype != dtype:
            raise Unverifiable("its `forward` does not return scores of the shape and dtype that it was given")
        # A score that nothing else reads may come back raw: however it is then read, it is a free input.
        signals: list[int | None] = []
        for signal, given, symbol in zip(self.logic.labels, raw, result.ids[0].tolist(), strict=True):
            is_free = symbol == given and signal not in self._decided
            signals.append(signal if is_free else symbol if symbol < ANYTHING else None)
        return signals

    def meaning(self, name: str, operands: list[Any], dtype: torch.dtype) -> int:
        match name, *operands:
            case "constant", float(value) if value >= 1:
                return self.logic.true
            case "minimum" | "maximum", *_ if all(type(each) is int for each in operands):
                return self.logic.all_of(operands) if name == "minimum" else self.logic.any_of(operands)
            case "sub", float(total), int(signal) if total == 2 * self._middle:
                return -signal
            # x if x > 0.5, else min(x, low), where 1 - low is a float above 0.5.
            case "minimum", ("raw", int(x)), ("threshold", ("raw", y), 0.5, low):
                if x == y and self._middle == 0.5 and 0.25 <= low <= 0.5 - torch.finfo(dtype).eps / 2:
                    self._decided.add(x)
                    return x
            # max(|x|, margin), with the sign of x, or -1 at 0.
            case "mul", ("clamp", ("abs", ("raw", int(x))), *bounds), ("sign", ("threshold", ("raw", y), 0.0, -1.0)):
                if x == y and self._middle == 0.0 and min(bounds) >= 4 * torch.finfo(dtype).eps:
                    self._decided.add(x)
                    return x
        return self.term(name, *operands)
