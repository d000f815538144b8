"""Runs the stored code on real numbers, above all on and next to the threshold, to test what the proof omits."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array

from ...runtime.stored.manifest import Manifest, Settings
from ...runtime.stored.rules import Statement, written_rules
from ..ir import RuleSet
from ..spelling import spell_label
from .assumptions import assumed_labellings
from .interpreter import Interpreter
from .stored_script import StoredScript
from .written import cite

_FEWEST_ROWS = 256
_MOST_VALUES = 1 << 24
# Autograd keeps every slot of every row, so a huge circuit gets as few as this.
_FEWEST_TRACKED = 32

# From the stored code, rows of scores and their labels, the labels that should come out.
Prediction = Callable[[Interpreter, torch.Tensor, np.ndarray], np.ndarray]


def usable_dtypes(settings: Settings) -> list[torch.dtype]:
    """A shield refuses a dtype in which a threshold rounds to 1."""
    highest = torch.tensor(max(settings.thresholds, default=0.5), dtype=torch.float64)
    return [dtype for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16) if highest.to(dtype) < 1]


def tested_claims(settings: Settings, are_own_rules: bool) -> list[str]:
    claims = {
        "Real scores come out as the proved circuit says, on the threshold and its neighbours in each dtype.": True,
        "That holds in a batch of several blocks, and the output is the same when it needs a gradient.": True,
        "Valid rows keep their labels.": True,
        "Fixed labels are never changed.": bool(settings.fixed),
        "Scores are mapped to and from the thresholds without changing sides.": bool(settings.thresholds),
        "Exactly the rows above the detection threshold are corrected.": bool(settings.detection_threshold),
        "`satisfied` reports on these statements.": are_own_rules,
    }
    return [claim for claim, applies in claims.items() if applies]


class _Recording(Interpreter):
    """Notes the longest block, so that the trials can span more than one, and the largest table."""

    block_rows, slots = 0, 1

    def call(self, name: str, arguments: Sequence[Any]) -> Any:
        if name == "_blocks":
            self.block_rows = max(self.block_rows, arguments[1])
        if name == "_strata":
            self.slots = max(self.slots, len(arguments[0]))
        return super().call(name, arguments)


class Trials:
    """The trials in one dtype."""

    def __init__(self, script: StoredScript, manifest: Manifest, rules: RuleSet, dtype: torch.dtype) -> None:
        self._code = _Recording(script)
        self._settings = settings = manifest.settings
        self._heads = [list(head.classes) for head in manifest.labels.softmax]
        self._rules = rules
        self._dtype = dtype
        self._logits = settings.scores == "logits"
        self._thresholds = torch.tensor(settings.thresholds or [0.5] * rules.labels.count, dtype=torch.float64).to(
            dtype
        )
        self._cuts = self._cut(self._thresholds)

    def failures(self, predict: Prediction | None, own: RuleSet) -> Iterator[str]:
        """`predict` is None if nothing was proved. `own` are the rules that the file carries."""
        self._code.run("forward", self._scores(1))
        tracked_rows = min(max(_MOST_VALUES // self._code.slots, _FEWEST_TRACKED), _FEWEST_ROWS)
        rows = min(self._code.block_rows + _FEWEST_ROWS, max(_MOST_VALUES // len(self._cuts), _FEWEST_ROWS))
        scores = self._scores(rows)
        result = self._code.run("forward", scores.clone())
        if not isinstance(result, torch.Tensor) or (result.shape, result.dtype) != (scores.shape, scores.dtype):
            yield "its output does not have the shape and dtype of its input"
            return
        if found := list(self._check_output(scores, result, predict, own)):
            yield from found
        else:
            yield from self._check_kept(scores, result)
        few = scores[:_FEWEST_ROWS]
        with torch.enable_grad():
            tracked = self._code.run("forward", few[:tracked_rows].clone().requires_grad_()).detach()
        if differing := _first((tracked != result[:tracked_rows]).numpy()):
            yield self._failure("its output changes when the input needs a gradient", few[differing[0]])
        if self._rules is own:
            expected = _obeyed(self._rules.statements, self._labels(few)) | ~self._detected(few)
            if not np.array_equal(self._code.run("satisfied", few), expected):
                yield "its `satisfied` does not report on these rules"

    def _check_output(
        self, scores: torch.Tensor, result: torch.Tensor, predict: Prediction | None, own: RuleSet
    ) -> Iterator[str]:
        rules, detected = self._rules, self._detected(scores)
        probabilities = result.sigmoid() if self._logits else result
        readings = [
            self._labels(result),
            self._with_heads(probabilities > self._thresholds, result),
            self._with_heads(probabilities >= self._thresholds, result),
        ]
        for labels in readings:
            if broken := _first(~_obeyed(rules.statements, labels) & detected):
                yield self._failure(f"the output breaks {cite(rules, rules.written[broken[1]][0])}", scores[broken[0]])
                return
        if passed := _first((result != scores).numpy() & ~detected):
            yield self._failure("it changes a row that holds no object", scores[passed[0]])
        if predict is None:
            return
        expected = predict(self._code, scores, self._labels(scores))
        # A label in no rule may stay on the threshold.
        is_ruled = np.isin(range(len(self._cuts)), list(own.mentioned))
        wrong = (readings[0] != expected) | ((readings[1] != readings[2]) & is_ruled) | result.isnan().numpy()
        if found := _first(wrong & detected):
            label = spell_label(found[1], self._rules.labels)
            yield self._failure(f"{label} does not come out as in the circuit that was proved", scores[found[0]])

    def _check_kept(self, scores: torch.Tensor, result: torch.Tensor) -> Iterator[str]:
        """The result is known to obey the rules."""
        fixed, labels = list(self._settings.fixed), self._labels(result)
        if found := _first((labels != self._labels(scores))[:, fixed]):
            label = spell_label(fixed[found[1]], self._rules.labels)
            yield self._failure(f"it changes {label}, which is fixed", scores[found[0]])
        for head in self._heads:
            was, now = scores[:, head], result[:, head]
            is_clear = (now == now.amax(1, keepdim=True)).sum(1) == 1
            is_sound = torch.where(was.argmax(1) == now.argmax(1), (was == now).all(1), is_clear)
            if found := _first(~is_sound[:, None].numpy()):
                label = spell_label(head[0], self._rules.labels)
                message = f"the softmax head of {label} is neither as it was, nor has another class strictly on top"
                yield self._failure(message, scores[found[0]])
                break
        valid = result[:_FEWEST_ROWS]
        if found := _first(self._labels(self._code.run("forward", valid.clone())) != labels[:_FEWEST_ROWS]):
            label = spell_label(found[1], self._rules.labels)
            yield self._failure(f"it changes {label} in a row that obeys every rule", valid[found[0]])

    def _scores(self, rows: int) -> torch.Tensor:
        """Constant rows of each special value, then mixtures of those with each other and with plain scores.

        So a softmax head gets ties, zeros and infinite logits. It gets its softmax too, in some of the plain rows.
        """
        generator = torch.Generator().manual_seed(0)
        special = [self._cuts.to(self._dtype, copy=True)]
        if self._settings.detection_threshold:
            special[0][0] = self._detection_cut()
        for direction in (-torch.inf, torch.inf):
            step = special[0]
            for _ in range(3):
                step = step.nextafter(torch.full_like(step, direction))
                special.append(step if self._logits else step.clamp(0, 1))
        extremes = [-torch.inf, torch.inf, -40.0, 40.0] if self._logits else [0.0, 1.0, 1e-12]
        if self._heads and self._logits:
            extremes += (torch.finfo(self._dtype).min, torch.finfo(self._dtype).max)
        values = torch.stack(special + [torch.full_like(special[0], value) for value in extremes])
        shape = (rows, len(self._cuts))
        drawn = values.gather(0, torch.randint(len(values), shape, generator=generator))
        plain = self._cut(torch.rand(shape, generator=generator)).to(self._dtype)
        for head in self._heads * (not self._logits):
            plain[::2, head] = (8 * plain[::2, head].double()).softmax(1).to(self._dtype)
        is_plain = torch.rand(shape, generator=generator) < (torch.arange(rows) % 3 / 2).unsqueeze(1)
        scores = torch.cat([values, torch.where(is_plain, plain, drawn)])[:rows]
        return self._as_assumed(scores) if self._rules.assumed else scores

    def _as_assumed(self, scores: torch.Tensor) -> torch.Tensor:
        """Few random rows would obey the assumptions, so the others get sure scores for labels that do."""
        columns, labellings = assumed_labellings(self._rules)
        broken = torch.from_numpy(~_obeyed(self._rules.assumed, self._labels(scores)).all(1)).nonzero()
        wanted = torch.tensor(labellings, dtype=self._dtype)[torch.arange(len(broken)) % len(labellings)]
        scores[broken, torch.tensor(columns, dtype=torch.int64)] = 80 * wanted - 40 if self._logits else wanted
        return scores

    def _cut(self, probabilities: torch.Tensor) -> torch.Tensor:
        return probabilities.double().logit() if self._logits else probabilities.double().clone()

    def _detection_cut(self) -> torch.Tensor:
        return self._cut(torch.tensor(self._settings.detection_threshold, dtype=self._dtype))

    def _labels(self, scores: torch.Tensor) -> np.ndarray:
        return self._with_heads(scores.double() > self._cuts, scores)

    def _with_heads(self, labels: torch.Tensor, scores: torch.Tensor) -> np.ndarray:
        """Thresholds do not apply to a softmax head: the first of its largest scores is true."""
        for head in self._heads:
            labels[:, head] = scores[:, head].argmax(1, keepdim=True) == torch.arange(len(head))
        return labels.numpy()

    def _detected(self, scores: torch.Tensor) -> np.ndarray:
        if not self._settings.detection_threshold:
            return np.ones((len(scores), 1), dtype=bool)
        return (scores[:, :1].double() > self._detection_cut()).numpy()

    def _failure(self, message: str, row: torch.Tensor) -> str:
        return f"{message}\ninput, as {str(self._dtype).removeprefix('torch.')}: {row.tolist()}"


def _first(matrix: np.ndarray) -> tuple[int, int] | None:
    return divmod(int(matrix.argmax()), matrix.shape[1]) if matrix.any() else None


def _obeyed(statements: Sequence[Statement], labels: np.ndarray) -> np.ndarray:
    """Rows x written rules."""
    true = np.stack([labels.T, ~labels.T], 1).reshape(-1, len(labels)).astype(np.float32)

    def count(lists: Sequence[tuple[int, ...]]) -> np.ndarray:
        literals = np.array([literal for each in lists for literal in each], dtype=np.int64)
        starts = np.cumsum([0, *map(len, lists)])
        counts: np.ndarray = (
            csr_array((np.ones(len(literals), np.float32), literals, starts), (len(lists), len(true))) @ true
        )
        return counts.T

    listed = count([each.literals for each in statements])
    fewest = np.array([0 if each.bound == "at most" else each.count for each in statements])
    most = np.array([each.count if each.bound in ("at most", "exactly") else np.inf for each in statements])
    parts = ((fewest <= listed) & (listed <= most)) | (count([each.escapes for each in statements]) > 0)
    starts = np.array([each.start for each in written_rules(statements)], dtype=np.int64)
    obeyed: np.ndarray = parts if len(starts) == len(statements) else np.logical_and.reduceat(parts, starts, axis=1)
    return obeyed
