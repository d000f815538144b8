"""The labels that a proved circuit gives, for the trials to compare real outputs with."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from ...runtime.stored.manifest import Manifest
from .interpreter import Interpreter
from .logic import Logic
from .stored_script import Unverifiable

# From the stored code, rows of scores and their labels.
Prediction = Callable[[Interpreter, torch.Tensor, np.ndarray], np.ndarray]


def by_margins(manifest: Manifest, code: Interpreter, scores: torch.Tensor, labels: np.ndarray) -> np.ndarray:
    """For optimal repair: the signs that the strata, the part that was proved, leave."""
    program, settings = manifest.plan.correct, manifest.settings
    ruled = list(program.columns[: program.ruled])
    if not np.array_equal(code.run("_solve", scores, 0)[: program.ruled].sign().t(), labels[:, ruled] * 2 - 1):
        raise Unverifiable("it does not hand its circuit logits on the same side as the scores")
    predicted = labels.copy()
    margins = code.run("_solve", scores, len(program.strata))[: program.ruled]
    predicted[:, ruled] = (margins > 0).t().numpy()
    predicted[:, list(settings.fixed)] = labels[:, list(settings.fixed)]
    return predicted


def by_gates(
    logic: Logic, outputs: Sequence[int], code: Interpreter, scores: torch.Tensor, labels: np.ndarray
) -> np.ndarray:
    """For ordered repair: the circuit on every row at once: a signal's values are the bits of one integer."""
    packed = np.packbits(labels.T, axis=1)
    bits = [0, *(int.from_bytes(column.tobytes()) for column in packed), -1]
    last = max(map(abs, outputs))
    for operands, gate in logic.gates.items():
        if gate > last:
            break
        value = -1
        for signal in operands:
            value &= bits[signal] if signal > 0 else ~bits[-signal]
        bits.append(value)
    size = packed.shape[1]
    columns = b"".join(((bits[x] if x > 0 else ~bits[-x]) % (1 << 8 * size)).to_bytes(size) for x in outputs)
    return np.unpackbits(np.frombuffer(columns, np.uint8).reshape(-1, size), axis=1, count=len(labels)).T.astype(bool)
