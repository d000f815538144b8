"""Refuses a manifest whose plan is not that of its rules, in far less time than compiling them again takes.

This guards against damage and edits. Against a forger, who can write a new seal, there is `shieldc verify`.
"""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain

import msgspec
import numpy as np

from ..errors import ShieldError
from .manifest import Manifest
from .plan import Program

_SEALED_FROM = 2
# A trial reads about this many values in all.
_TRIAL_VALUES = 1 << 18
_FEWEST_ROWS, _MOST_ROWS = 16, 2048
_ON_LOGITS = {"min": np.minimum, "max": np.maximum, "not": np.negative, "add": np.add, "sub": np.subtract}
_ON_BITS = {"min": np.bitwise_and, "max": np.bitwise_or, "not": np.invert}


def seal_of(manifest: Manifest) -> str:
    """A hash of all that decides what the shield computes. Text, which only a parser can check, is left out."""
    statements = [
        [(each.literals, each.condition, each.bound, each.count, each.continues) for each in listed]
        for listed in (manifest.statements, manifest.assumed)
    ]
    settings = msgspec.structs.replace(manifest.settings, order="")
    labels = manifest.labels.count, [head.classes for head in manifest.labels.softmax]
    parts = labels, settings, statements, manifest.order, manifest.strata, manifest.plan
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()


def check_plan(manifest: Manifest) -> None:
    if not (manifest.seal == seal_of(manifest) if manifest.format >= _SEALED_FROM else _passes_a_trial(manifest)):
        raise ShieldError("its manifest is damaged: its plan is not that of its rules; compile them again")


def _passes_a_trial(manifest: Manifest) -> bool:
    """Format 1 has no seal, so its plan is run: on random rows, then on valid ones with a few labels flipped."""
    program, width, statements = manifest.plan.correct, manifest.labels.count, manifest.statements
    # A clause is a group that needs one of its literals. A group that is escaped needs none.
    listed = _Lists([each.literals if each.bound else {*each.literals, *each.escapes} for each in statements])
    escapes = _Lists([each.escapes if each.bound else () for each in statements])
    fewest = np.array([each.count * (each.bound != "at most") for each in statements])[:, None]
    most = np.array([each.count if each.bound in ("at most", "exactly") else 2 * width for each in statements])[:, None]

    reads = sum(step.size * len(step.args) for step in chain.from_iterable(program.strata))
    shape = width, min(max(_TRIAL_VALUES // (reads + len(listed.literals) + width), _FEWEST_ROWS), _MOST_ROWS)
    random = np.random.default_rng(0)
    if manifest.plan.with_goal and not _agree(program, manifest.plan.with_goal, random.bytes, shape):
        return False
    given = random.random(shape) < np.linspace(0, 1, shape[1])
    for _ in range(2):
        # Whole numbers, so that optimal repair's sums are exact.
        logits = (random.integers(1, 16, shape) * (2 * given - 1)).astype(np.float32)
        labels = _run(program, logits, _ON_LOGITS, true=1) > 0
        true = np.stack([labels, ~labels], 1).reshape(2 * width, -1)
        counts, applies = listed.count(true), escapes.count(true) == 0
        if (applies & ((counts < fewest) | (counts > most))).any():
            return False
        # Either repair flips a label only if undoing that one flip would break a rule.
        must_stay = listed.holding(applies & (counts == fewest), true) | escapes.holding(~applies, true)
        must_stay |= listed.holding(applies & (counts == most), true)[np.arange(2 * width) ^ 1]
        if ((labels != given) & ~(true & must_stay).reshape(width, 2, -1).any(1)).any():
            return False
        given = labels ^ (random.random(shape) < 2 / (width + 2))
    return True


def _agree(correct: Program, with_goal: Program, noise: Callable[[int], bytes], shape: tuple[int, int]) -> bool:
    """Whether the two programs give the same labels. Each bit is a row, so this can afford 64 times as many."""
    first, second = np.frombuffer(noise(16 * shape[0] * shape[1]), np.int64).reshape(2, *shape)
    labels = np.choose(np.arange(shape[1]) % 3, [first, first & second, first | second])
    return np.array_equal(_run(correct, labels, _ON_BITS, true=-1), _run(with_goal, labels, _ON_BITS, true=-1))


def _run(program: Program, inputs: np.ndarray, operations: Mapping[str, np.ufunc], true: int) -> np.ndarray:
    table = np.full((program.slots, inputs.shape[1]), true, inputs.dtype)
    slot_of = np.argsort(program.columns)[: len(inputs)]
    table[slot_of] = inputs
    others = [*program.constants, *[0] * len(program.floors)]
    table[len(program.columns) :][: len(others)] = np.reshape(others, (-1, 1))
    for step in chain.from_iterable(program.strata):
        operands, operation = table[np.array(step.args)], operations[step.op]
        result = operation(operands[0]) if step.op == "not" else operation.reduce(operands)
        table[step.out : step.out + step.size] = result
    corrected: np.ndarray = table[slot_of]
    return corrected


class _Lists:
    """A list of literals for each statement. In the matrices here, each column is one row of scores."""

    def __init__(self, lists: Sequence[Collection[int]]) -> None:
        self.literals = np.fromiter(chain.from_iterable(lists), np.int64)
        self._lengths = np.fromiter(map(len, lists), np.int64)

    def count(self, true: np.ndarray) -> np.ndarray:
        """How many of each list's literals are true."""
        running = np.cumsum(np.pad(true[self.literals], ((1, 0), (0, 0))), 0, np.int32)
        counts: np.ndarray = np.diff(running[np.cumsum([0, *self._lengths])], axis=0)
        return counts

    def holding(self, chosen: np.ndarray, true: np.ndarray) -> np.ndarray:
        """Whether each literal is in a list that is chosen."""
        places, rows = np.repeat(chosen, self._lengths, 0).nonzero()
        held = np.zeros_like(true)
        held[self.literals[places], rows] = True
        return held
