"""Finds what the stored strata of nearest repair compute: the bounds in the first, and the margins in the last three.

Take any level from the threshold up, and ask of each value whether it is above that level, and whether its negation
is. A maximum is above it if any operand is, and the maximum's negation if all of theirs are; a minimum is the other
way round, and a negation swaps the answers. That is exact in floats, since 1 - (1 - p) is p from 0.5 up. What
holds at every level holds of the values themselves, wherever they are above the threshold.
"""

from collections.abc import Sequence
from typing import Any

import torch

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.plan import Nearest
from ...runtime.stored.rules import literal_of
from .interpreter import Interpreter
from .logic import Logic
from .optimal_circuit import Margins, OptimalRun
from .stored_script import StoredScript, Unverifiable
from .symbolic import ANYTHING, SymbolicRun, Symbols

# Stratum 1 finds the bounds, and stratum 2 the means and the weights.
DECIDING = (3, 4, 5)


def total_of(manifest: Manifest) -> float:
    """What a centred score and its negation add up to."""
    return 0.0 if manifest.settings.scores == "logits" else 1.0


class BoundsRun(SymbolicRun):
    """A "level" term has a signal for its value being above the level, and one for its negation being so."""

    def __init__(self, script: StoredScript, manifest: Manifest, logic: Logic) -> None:
        super().__init__(script, logic)
        self._program, self._total = manifest.plan.correct, total_of(manifest)

    def supports(self, nearest: Nearest) -> tuple[dict[int, int], dict[int, int]]:
        """For each literal with bounds, the signal of its own value being above the level, and that of its support.

        A label's support is its highest bound, and its negation's is the negation of the lowest.
        """
        labels = self._program.columns[: len(nearest.highest)]
        literals = [(literal_of(label), literal_of(label, True)) for label in labels]
        values = {literal: self.logic.variable() for pair in literals for literal in pair}
        table = Symbols(torch.full([self._program.slots, 2], ANYTHING), torch.float32)
        table.ids[: len(labels), 0] = _ids(
            [self.term("level", values[true], values[false]) for true, false in literals]
        )
        self.run("_stratum_1", table, torch.tensor(self._total), "float32")
        held, supports = table.ids[:, 0].tolist(), dict[int, int]()
        for label, pair, highest, lowest in zip(labels, literals, nearest.highest, nearest.lowest, strict=True):
            match self.expanded(held[highest]), self.expanded(held[lowest]):
                case ("level", true, _), ("level", _, false):
                    supports.update(zip(pair, (true, false), strict=True))
                case _:
                    raise Unverifiable(f"the bounds of column {label} are not minima, maxima and negations of scores")
        return values, supports

    def meaning(self, name: str, operands: list[Any], dtype: torch.dtype) -> int:
        match name, *operands:
            case "sub", float(total), ("level", above, below) if total == self._total:
                return self.term("level", below, above)
            case "minimum" | "maximum", *_ if all(type(each) is tuple for each in operands):
                _, above, below = zip(*operands, strict=True)
                if name == "minimum":
                    return self.term("level", self.logic.all_of(above), self.logic.any_of(below))
                return self.term("level", self.logic.any_of(above), self.logic.all_of(below))
        return ANYTHING


def margin_slots(script: StoredScript, slots: int, count: int) -> slice:
    """Where the circuit takes its weights from and leaves its margins: the first slots that its last stratum writes.

    This is a guess that cannot mislead. The proof is about these slots, and the trials compare the output with them.
    """
    before = torch.rand([slots, 1], dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    after = before.clone()
    Interpreter(script).run(f"_stratum_{DECIDING[-1]}", after, torch.tensor(0.0), "float64")
    first = int((after != before).byte().argmax())
    if first + count > slots:
        raise Unverifiable("its circuit does not have the size that its plan says")
    return slice(first, first + count)


def decide(run: OptimalRun, labels: Sequence[int], slots: int, weights: slice, total: float) -> Margins:
    """What the circuit makes of weights that have the signs of the labels, and any size."""
    table = Symbols(torch.full([slots, 2], ANYTHING), torch.float32)
    table.ids[weights, 0] = _ids([run.term("signed", run.logic.labels[label]) for label in labels])
    for number in DECIDING:
        run.run(f"_stratum_{number}", table, torch.tensor(total), "float32")
    return run.margins(labels, table.ids[weights, 0].tolist())


def _ids(symbols: Sequence[int]) -> torch.Tensor:
    return torch.tensor(symbols, dtype=torch.int64)
