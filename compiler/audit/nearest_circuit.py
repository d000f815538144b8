"""Finds what the stored strata of nearest repair compute: the derived labels, the bounds, and the margins.

Take any level from the threshold up, and ask of each value whether it is above that level, and whether its negation
is. A maximum is above it if any operand is, and the maximum's negation if all of theirs are; a minimum is the other
way round, and a negation swaps the answers. That is exact in floats, since 1 - (1 - p) is p from 0.5 up. What
holds at every level holds of the values themselves, wherever they are above the threshold.
"""

from collections.abc import Sequence
from typing import Any

import torch

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.plan import Nearest, Program
from ...runtime.stored.rules import literal_of
from .boolean_circuit import Logic
from .interpreter import Interpreter
from .optimal_circuit import Margins, OptimalRun
from .stored_script import StoredScript, Unverifiable
from .symbolic import ANYTHING, SymbolicRun, Symbols


def bounds_stratum(nearest: Nearest) -> int:
    """Any before it derives. The next finds the means and the weights, and three more are the diagram's."""
    return 2 if nearest.derive else 1


def deciding_strata(nearest: Nearest) -> range:
    return range(bounds_stratum(nearest) + 2, bounds_stratum(nearest) + 5)


def deriving_slots(manifest: Manifest, derive: Program) -> slice:
    """Where the first stratum takes its labels from, and then a constant. A numeric test checks this."""
    return slice(manifest.plan.correct.slots, manifest.plan.correct.slots + derive.ruled + 1)


def total_of(manifest: Manifest) -> float:
    """What a centred score and its negation add up to."""
    return 0.0 if manifest.settings.scores == "logits" else 1.0


class DerivingRun(SymbolicRun):
    """A signal is true if its value is above the threshold."""

    def __init__(self, script: StoredScript, manifest: Manifest, logic: Logic) -> None:
        super().__init__(script, logic)
        self._manifest, self._total = manifest, total_of(manifest)

    def derived(self, derive: Program, inputs: Sequence[int], slots: int) -> list[int]:
        """Each label's signal after the first stratum. A class is true if it was, and is not ruled out."""
        manifest, logic, outputs = self._manifest, self.logic, list(inputs)
        program, classes, own = manifest.plan.correct, set(manifest.labels.classes), deriving_slots(manifest, derive)
        open_classes, labels = classes.difference(manifest.given), derive.columns[: derive.ruled]
        table = Symbols(torch.full([max(slots, own.stop), 2], ANYTHING), torch.float32)
        table.ids[: program.ruled, 0] = _ids([inputs[label] for label in program.columns[: program.ruled]])
        table.ids[own, 0] = _ids(
            [logic.true if each in open_classes else inputs[each] for each in labels] + [logic.true]
        )
        self.run("_stratum_1", table, torch.tensor(self._total), "float32")
        held = table.ids[:, 0].tolist()
        allowed = {label: signal for label, signal in zip(labels, held[own], strict=False) if label in open_classes}
        if max([*held[: program.ruled], *allowed.values()]) >= ANYTHING:
            raise Unverifiable("its heads are not raised by minima and maxima of scores")
        for label, signal in zip(program.columns[: program.ruled], held, strict=False):
            outputs[label] = logic.all_of([signal, allowed.get(label, logic.true)])
        return outputs

    def meaning(self, name: str, operands: list[Any], dtype: torch.dtype) -> int:
        match name, *operands:
            case "sub", float(total), int(signal) if total == self._total:
                return -signal
            case "minimum" | "maximum", *_ if all(type(each) is int for each in operands):
                return self.logic.all_of(operands) if name == "minimum" else self.logic.any_of(operands)
        return ANYTHING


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
        self.run(f"_stratum_{bounds_stratum(nearest)}", table, torch.tensor(self._total), "float32")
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


def margin_slots(script: StoredScript, stratum: int, slots: int, count: int) -> slice:
    """Where the circuit takes its weights from and leaves its margins: the first slots that its last stratum writes.

    This is a guess that cannot mislead. The proof is about these slots, and tests compare the output with them.
    """
    before = torch.rand([slots, 1], dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    after = before.clone()
    Interpreter(script).run(f"_stratum_{stratum}", after, torch.tensor(0.0), "float64")
    first = int((after != before).byte().argmax())
    if first + count > slots:
        raise Unverifiable("its circuit does not have the size that its plan says")
    return slice(first, first + count)


def decide(run: OptimalRun, strata: range, labels: Sequence[int], slots: int, weights: slice, total: float) -> Margins:
    """What the circuit makes of weights that have the signs of the labels, and any size."""
    table = Symbols(torch.full([slots, 2], ANYTHING), torch.float32)
    table.ids[weights, 0] = _ids([run.term("signed", run.logic.labels[label]) for label in labels])
    for number in strata:
        run.run(f"_stratum_{number}", table, torch.tensor(total), "float32")
    return run.margins(labels, table.ids[weights, 0].tolist())


def _ids(symbols: Sequence[int]) -> torch.Tensor:
    return torch.tensor(symbols, dtype=torch.int64)
