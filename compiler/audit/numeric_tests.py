"""Tests the stored code on real scores, above all next to the threshold, for what the proof leaves out."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from ...runtime.stored.format_rules import format_label
from ...runtime.stored.manifest import Manifest, Settings
from ..frontend.ir import RuleSet
from .assumptions import assumed_labellings
from .interpreter import Interpreter
from .output_tests import wrong_outputs
from .rule_checker import RuleChecker
from .source_rules import cite
from .stored_script import StoredScript

_FEWEST_ROWS = 256
_MOST_VALUES = 1 << 24
_CACHED_VALUES = 1 << 17
# Autograd keeps every slot of every row, so a huge circuit gets as few as this.
_FEWEST_TRACKED = 32

# From the stored code, rows of scores and their labels, the labels that should come out.
Prediction = Callable[[Interpreter, torch.Tensor, np.ndarray], np.ndarray]


def usable_dtypes(settings: Settings) -> list[torch.dtype]:
    """A shield refuses a dtype in which a threshold rounds to 1."""
    highest = torch.tensor(max(settings.thresholds, default=0.5), dtype=torch.float64)
    return [dtype for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16) if highest.to(dtype) < 1]


def tested_claims(manifest: Manifest, are_own_rules: bool) -> list[str]:
    settings = manifest.settings
    claims = {
        "Real scores get the labels that were proved, also on and next to the threshold, in each dtype.": True,
        "That holds in a large batch, and the output is the same when it needs a gradient.": True,
        "Valid rows keep their labels.": True,
        "A row with a NaN that a rule reads comes back as NaN, and no other row is affected.": True,
        "Fixed labels are never changed.": bool(manifest.given),
        "Scores are mapped to and from the thresholds without changing sides.": bool(settings.thresholds),
        "Exactly the rows above the detection threshold are corrected.": bool(settings.detection_threshold),
        "Each output is the probability that its formula gives, and `most_specific` picks among them.": bool(
            manifest.outputs
        ),
        "`satisfied` reports on these statements.": are_own_rules,
    }
    return [claim for claim, applies in claims.items() if applies]


def numeric_failures(
    script: StoredScript, manifest: Manifest, rules: RuleSet, own: RuleSet, predict: Prediction | None
) -> list[str]:
    """Of the first dtype that has any. `own` are the file's rules, and `predict` is None if nothing was proved."""
    shared = Shared(rules)
    tests = (NumericTests(script, manifest, shared, dtype) for dtype in usable_dtypes(manifest.settings))
    return next(filter(None, (list(each.failures(predict, own)) for each in tests)), [])


class Shared:
    """What is the same in every dtype."""

    def __init__(self, rules: RuleSet) -> None:
        self.rules, self.checker = rules, RuleChecker(rules.statements)
        self.draws = cache(_draws)


def _draws(specials: int, rows: int, width: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """For each score: the number of a special value, a plain probability, and whether to take the plain one."""
    generator, shape = torch.Generator().manual_seed(0), (rows, width)
    special, plain = torch.randint(specials, shape, generator=generator), torch.rand(shape, generator=generator)
    return special.byte(), plain, torch.rand(shape, generator=generator) < (torch.arange(rows) % 3 / 2).unsqueeze(1)


class _Recording(Interpreter):
    """Notes the longest block, so that the numeric tests can span more than one, and the largest table."""

    block_rows, slots = 0, 1

    def call(self, name: str, arguments: Sequence[Any]) -> Any:
        if name == "_blocks":
            self.block_rows = max(self.block_rows, arguments[1])
        if name == "_strata":
            self.slots = max(self.slots, len(arguments[0]))
        return super().call(name, arguments)


class NumericTests:
    """The numeric tests in one dtype."""

    def __init__(self, script: StoredScript, manifest: Manifest, shared: Shared, dtype: torch.dtype) -> None:
        self._code, self._manifest = _Recording(script), manifest
        self._settings = settings = manifest.settings
        self._heads = [list(head.classes) for head in manifest.labels.softmax]
        derive = manifest.plan.nearest and manifest.plan.nearest.derive
        # A head with one of these may have classes ruled out, and so change though it keeps its top class.
        self._settled = set(derive.columns[: derive.ruled] if derive else ()).difference(manifest.given)
        self._given = list(manifest.given)
        self._shared = shared
        self._rules = rules = shared.rules
        self._dtype = dtype
        self._logits = settings.scores == "logits"
        self._thresholds = torch.tensor(settings.thresholds or [0.5] * rules.labels.count, dtype=torch.float64).to(
            dtype
        )
        self._cuts = self._cut(self._thresholds)

    def failures(self, predict: Prediction | None, own: RuleSet) -> Iterator[str]:
        self._code.run("forward", self.scores(1))
        tracked_rows = min(max(_MOST_VALUES // self._code.slots, _FEWEST_TRACKED), _FEWEST_ROWS)
        rows = min(self._code.block_rows + _FEWEST_ROWS, max(_MOST_VALUES // len(self._cuts), _FEWEST_ROWS))
        scores = self.scores(rows)
        result = self._code.run("forward", scores.clone())
        if not isinstance(result, torch.Tensor) or (result.shape, result.dtype) != (scores.shape, scores.dtype):
            yield "its output does not have the shape and dtype of its input"
            return
        before, after = self.labels(scores), self.labels(result)
        if found := list(self._check_output(scores, result, before, after, predict, own)):
            yield from found
        else:
            yield from self._check_kept(scores, result, before, after)
        few = scores[:_FEWEST_ROWS]
        with torch.enable_grad():
            tracked = self._code.run("forward", few[:tracked_rows].clone().requires_grad_()).detach()
        if differing := _first((tracked != result[:tracked_rows]).numpy()):
            yield self.failure("its output changes when the input needs a gradient", few[differing[0]])
        yield from self._check_guard(few, result[: len(few)], own)
        if self._manifest.outputs:
            wrong = wrong_outputs(self._code, self._manifest, few, result[: len(few)])
            yield from (self.failure(message, few[row]) for message, row in wrong)
        if self._rules is own:
            expected = self._shared.checker.of(before[:_FEWEST_ROWS]) | ~self._detected(few)
            if not np.array_equal(self._code.run("satisfied", few), expected):
                yield "its `satisfied` does not report on these rules"

    def _check_guard(self, scores: torch.Tensor, result: torch.Tensor, own: RuleSet) -> Iterator[str]:
        """One NaN sends the whole batch down the path that a GPU or a captured graph always takes."""
        if free := sorted(own.mentioned.difference(self._settings.fixed)):
            spoiled = scores.clone()
            spoiled[0, free[0]] = torch.nan
            found = self._code.run("forward", spoiled.clone())
            if not found[0, free].isnan().all():
                yield self.failure("a row with a NaN comes back looking clean", spoiled[0])
            elif differing := _first((found != result)[1:].numpy()):
                yield self.failure("its output changes when another row has a NaN", scores[1 + differing[0]])

    def _check_output(
        self,
        scores: torch.Tensor,
        result: torch.Tensor,
        before: np.ndarray,
        after: np.ndarray,
        predict: Prediction | None,
        own: RuleSet,
    ) -> Iterator[str]:
        """`before` and `after` are the labels of the scores and of the result."""
        rules, detected = self._rules, self._detected(scores)
        probabilities = result.sigmoid() if self._logits else result
        readings = [
            after,
            self._with_heads(probabilities > self._thresholds, result),
            self._with_heads(probabilities >= self._thresholds, result),
        ]
        for labels in [after, *(other for other in readings[1:] if not np.array_equal(other, after))]:
            if broken := _first(~self._shared.checker.of(labels) & detected):
                yield self.failure(f"the output breaks {cite(rules, rules.written[broken[1]][0])}", scores[broken[0]])
                return
        if passed := _first((result != scores).numpy() & ~detected):
            yield self.failure("it changes a row that holds no object", scores[passed[0]])
        if predict is None:
            return
        expected = predict(self._code, scores, before)
        # A label in no rule may stay on the threshold.
        is_ruled = np.isin(range(len(self._cuts)), list(own.mentioned))
        wrong = (readings[0] != expected) | ((readings[1] != readings[2]) & is_ruled) | result.isnan().numpy()
        if found := _first(wrong & detected):
            label = format_label(found[1], self._rules.labels)
            yield self.failure(f"{label} does not get the label that was proved", scores[found[0]])

    def _check_kept(
        self, scores: torch.Tensor, result: torch.Tensor, before: np.ndarray, after: np.ndarray
    ) -> Iterator[str]:
        """The result is known to obey the rules."""
        fixed = self._given
        if found := _first(after[:, fixed] != before[:, fixed]):
            label = format_label(fixed[found[1]], self._rules.labels)
            yield self.failure(f"it changes {label}, which is fixed", scores[found[0]])
        for head in filter(self._settled.isdisjoint, self._heads):
            was, now = scores[:, head], result[:, head]
            is_clear = (now == now.amax(1, keepdim=True)).sum(1) == 1
            is_sound = torch.where(was.argmax(1) == now.argmax(1), (was == now).all(1), is_clear)
            if found := _first(~is_sound[:, None].numpy()):
                label = format_label(head[0], self._rules.labels)
                message = f"the softmax head of {label} is neither as it was, nor has another class strictly on top"
                yield self.failure(message, scores[found[0]])
                break
        valid = result[:_FEWEST_ROWS]
        if found := _first(self.labels(self._code.run("forward", valid.clone())) != after[:_FEWEST_ROWS]):
            label = format_label(found[1], self._rules.labels)
            yield self.failure(f"it changes {label} in a row that obeys every rule", valid[found[0]])

    def scores(self, rows: int) -> torch.Tensor:
        """Constant rows of each special value, then mixtures of those with each other and with plain scores.

        So a softmax head gets ties, zeros and infinite logits. It gets its softmax too, in some of the plain rows.
        """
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
        chosen, plain, is_plain = self._shared.draws(len(values), rows, len(self._cuts))
        drawn = values.gather(0, chosen.long())
        plain = (self._cut(plain) if self._logits else plain).to(self._dtype, copy=True)
        for head in self._heads * (not self._logits):
            plain[::2, head] = (8 * plain[::2, head].double()).softmax(1).to(self._dtype)
        scores = torch.cat([values, torch.where(is_plain, plain, drawn, out=drawn)])[:rows]
        return self._as_assumed(scores) if self._rules.assumed else scores

    def _as_assumed(self, scores: torch.Tensor) -> torch.Tensor:
        """Few random rows would obey the assumptions, so the others get sure scores for labels that do."""
        columns, labellings = assumed_labellings(self._rules)
        broken = torch.from_numpy(~RuleChecker(self._rules.assumed).of(self.labels(scores)).all(1)).nonzero()
        wanted = torch.tensor(labellings, dtype=self._dtype)[torch.arange(len(broken)) % len(labellings)]
        scores[broken, torch.tensor(columns, dtype=torch.int64)] = 80 * wanted - 40 if self._logits else wanted
        return scores

    def _cut(self, probabilities: torch.Tensor) -> torch.Tensor:
        return probabilities.double().logit() if self._logits else probabilities.double().clone()

    def _detection_cut(self) -> torch.Tensor:
        return self._cut(torch.tensor(self._settings.detection_threshold, dtype=self._dtype))

    def labels(self, scores: torch.Tensor) -> np.ndarray:
        # A few rows at a time, so that their wide copy stays in cache.
        blocks = torch.split(scores, _CACHED_VALUES // len(self._cuts) + 1)
        return self._with_heads(torch.cat([block.double() > self._cuts for block in blocks]), scores)

    def _with_heads(self, labels: torch.Tensor, scores: torch.Tensor) -> np.ndarray:
        """Thresholds do not apply to a softmax head: the first of its largest scores is true."""
        for head in self._heads:
            labels[:, head] = scores[:, head].argmax(1, keepdim=True) == torch.arange(len(head))
        return labels.numpy()

    def _detected(self, scores: torch.Tensor) -> np.ndarray:
        if not self._settings.detection_threshold:
            return np.ones((len(scores), 1), dtype=bool)
        return (scores[:, :1].double() > self._detection_cut()).numpy()

    def failure(self, message: str, row: torch.Tensor) -> str:
        return f"{message}\ninput, as {str(self._dtype).removeprefix('torch.')}: {row.tolist()}"


def _first(matrix: np.ndarray) -> tuple[int, int] | None:
    return divmod(int(matrix.argmax()), matrix.shape[1]) if matrix.any() else None
