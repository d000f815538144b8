"""What is proved of optimal repair: its circuit, from logits to margins."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np
import torch

from ...runtime.stored.manifest import Manifest
from ...runtime.text import counted
from ..frontend.ir import RuleSet
from .interpreter import Interpreter
from .optimal_circuit import OptimalRun
from .proofs import TRUST, Claims, Proof, broken_rules, changed_labellings, show_input, undecided_labellings
from .source_rules import cite
from .stored_script import StoredScript, Unverifiable


class OptimalProof(Proof):
    def __init__(self, script: StoredScript, manifest: Manifest, rules: RuleSet, own: RuleSet) -> None:
        super().__init__(script, manifest, rules, own)
        self._accepts, self._margins = OptimalRun(script, self.logic).circuit(manifest.plan.correct)

    def step_failures(self) -> Iterator[Iterable[str]]:
        logic, rules, margins = self.logic, self.rules, self._margins
        yield chain(self._other_labellings(), undecided_labellings(logic, margins.is_undecided, rules))
        yield broken_rules(logic, margins.outputs, rules)
        yield islice(changed_labellings(logic, margins.outputs, rules), 1)

    def _other_labellings(self) -> Iterator[str]:
        """The labellings in its decision diagram are exactly the rules'."""
        logic, rules = self.logic, self.rules
        holding = [logic.all_hold(parts, logic.labels) for parts in rules.written]
        for parts, holds in zip(rules.written, holding, strict=True):
            if example := logic.example(self._accepts, -holds):
                shown = show_input(example, logic, rules)
                yield f"its diagram admits a labelling that breaks {cite(rules, parts[0])}\n{shown}"
        if example := logic.example(-self._accepts, *holding):
            shown = show_input(example, logic, rules)
            yield f"its diagram lacks a labelling that obeys every rule, so it enforces more\n{shown}"

    def predict(self, code: Interpreter, scores: torch.Tensor, labels: np.ndarray) -> np.ndarray:
        """The signs that the strata leave."""
        program, fixed = self.manifest.plan.correct, list(self.manifest.settings.fixed)
        ruled = list(program.columns[: program.ruled])
        if not np.array_equal(code.solve(scores, 0)[: program.ruled].sign().t(), labels[:, ruled] * 2 - 1):
            raise Unverifiable("it does not hand its circuit logits on the same side as the scores")
        predicted = labels.copy()
        margins = code.solve(scores, len(program.strata))[: program.ruled]
        predicted[:, ruled] = (margins > 0).t().numpy()
        predicted[:, fixed] = labels[:, fixed]
        return predicted

    def claims(self) -> Claims:
        statements = counted(len(self.rules.written), "statement")
        proved = [
            f"The labellings in its decision diagram are exactly those that obey the {statements}.",
            "For any logits, the diagram picks one of those labellings. A row that is already valid keeps its own.",
        ]
        limits = [
            f"The proof covers the diagram. Turning scores into logits and back is only tested. {TRUST}",
            "Not checked: that the labelling is the most probable, the scores' exact values, gradients and losses.",
        ]
        return Claims(proved, [], limits)
