"""What is proved of ordered repair: all of `forward`, as a Boolean circuit."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch

from ...runtime.stored.format_rules import format_label
from ...runtime.stored.manifest import Manifest
from ...runtime.text import counted
from ..frontend.ir import RuleSet
from .interpreter import Interpreter
from .numeric_tests import usable_dtypes
from .ordered_circuit import OrderedRun
from .proofs import TRUST, Claims, Proof, broken_rules, changed_labellings, misdescribed_labels, unfounded_rules
from .rule_checker import packed_columns
from .stored_script import StoredScript, Unverifiable


class OrderedProof(Proof):
    def __init__(self, script: StoredScript, manifest: Manifest, rules: RuleSet, own: RuleSet) -> None:
        super().__init__(script, manifest, rules, own)
        dtypes = usable_dtypes(manifest.settings)
        first, *others = (OrderedRun(script, manifest, self.logic).outputs(dtype) for dtype in dtypes)
        for signals in (first, *others):
            if None in signals:
                label = format_label(signals.index(None), rules.labels)
                raise Unverifiable(f"{label} is not a minimum, maximum or negation of scores moved off the threshold")
        if any(signals != first for signals in others):
            raise Unverifiable("its code computes different things in different dtypes")
        self._outputs = [signal for signal in first if signal is not None]

    def step_failures(self) -> Iterator[Iterable[str]]:
        yield broken_rules(self.logic, self._outputs, self.rules)
        yield islice(self._misdescriptions(), 1)
        yield islice(changed_labellings(self.logic, self._outputs, self.rules), 1)

    def _misdescriptions(self) -> Iterator[str]:
        logic, strata = self.logic, self.manifest.strata
        yield from unfounded_rules(logic, strata, self.own)
        yield from misdescribed_labels(logic, logic.labels, self._outputs, range(len(self._outputs)), strata, self.own)

    def predict(self, code: Interpreter, scores: torch.Tensor, labels: np.ndarray) -> np.ndarray:
        """The circuit on every row at once: a signal's values are the bits of one integer."""
        packed = packed_columns(labels)
        bits = [0, *(int.from_bytes(column.tobytes()) for column in packed), -1]
        last = max(map(abs, self._outputs))
        for operands, gate in self.logic.gates.items():
            if gate > last:
                break
            value = -1
            for signal in operands:
                value &= bits[signal] if signal > 0 else ~bits[-signal]
            bits.append(value)
        size = packed.shape[1]
        columns = b"".join(((bits[x] if x > 0 else ~bits[-x]) % (1 << 8 * size)).to_bytes(size) for x in self._outputs)
        packed = np.frombuffer(columns, np.uint8).reshape(-1, size)
        return np.unpackbits(packed, axis=1, count=len(labels)).T.astype(bool)

    def claims(self) -> Claims:
        settings = self.manifest.settings
        proved = [
            f"For every row that is in range and has no NaN, in all four dtypes, the output obeys the "
            f"{counted(len(self.rules.written), 'statement')}, whether labels are read with > or with >=.",
            "A row that already obeys them keeps its labels, so the shield enforces nothing else.",
            "Each label is corrected by the compiled rules listed for it, and these follow from the lines they cite.",
        ]
        limits = [f"The proof follows `forward` with no goal and all strata. {TRUST}"]
        if settings.thresholds or settings.detection_threshold:
            limits.append("The arithmetic of thresholds is only tested.")
        return Claims(proved, [], [*limits, "Not checked: the scores' exact values, gradients, goals and losses."])
