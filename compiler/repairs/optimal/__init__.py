"""Optimal repair: the most probable valid labelling, from a circuit over a decision diagram."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import LOGIT_LIMIT
from ...circuit.definition import Definition
from ...circuit.listing import legend
from ...spelling import counted, spell_label, spell_lines, spell_statement
from ..agreement import agreement
from ..repair import Comments, Repair
from .lowering import lower_regrets

if TYPE_CHECKING:
    from ....runtime.changes import Explanation
    from ...job import Job
    from ..explained_row import Row


class OptimalRepair(Repair):
    STAGES = (
        ("costs", "up a diagram of the valid labellings, the least cost of each part"),
        ("choices", "at each choice, how much more the dearer side costs"),
        ("regrets", "down the diagram, the best labelling with each label true and with it false"),
    )
    MOVES_VALID_ROWS = True

    @staticmethod
    def compile(job: "Job") -> Manifest:
        from .compiling import compile_circuit

        return compile_circuit(job)

    def lower(self) -> Definition:
        return lower_regrets(self.manifest)

    def explain(self, row: "Row") -> "Explanation":
        from .explaining import explain_flips

        return explain_flips(row)

    def corrected(self) -> set[int]:
        program = self.manifest.plan.correct
        return set(program.columns[: program.ruled]).difference(self.manifest.settings.fixed)

    def size(self) -> str:
        steps = [step for stratum in self.manifest.plan.correct.strata for step in stratum]
        return f"a circuit of {counted(sum(step.size for step in steps), 'node')} in {counted(len(steps), 'step')}"

    def options(self) -> dict[str, str]:
        return {"repair": "optimal"}

    def comments(self) -> list[Comments]:
        program, labels, statements = self.manifest.plan.correct, self.manifest.labels, self.manifest.statements
        costs = [
            "The valid labellings are those that obey:",
            *(f"    {spell_statement(each, labels)}  [{spell_lines([0], [each])}]" for each in statements),
            "Costs, up a diagram of those labellings: a literal costs its logit's size if it goes against it,",
            f"independent parts add, and a choice takes the cheaper side. Slot {program.cost} gets the least cost.",
            *legend(enumerate(spell_label(label, labels) for label in program.columns[: program.ruled])),
        ]
        choices = "Choices: the cheaper side of each has no regret, and the other the difference. None is a tie."
        regrets = "Regrets, down the diagram. Last, each label gets the regret of being false less that of being true."
        return [[costs, [choices], [regrets]]]

    def guarantees(self) -> Iterator[tuple[str, str]]:
        settings = self.manifest.settings
        yield agreement(settings, scope=" without a fixed label" * bool(settings.fixed))
        yield (
            "Best labelling",
            f"Of the valid labellings{' that keep the fixed labels' if settings.fixed else ''}, the output's has the "
            "largest sum of logits over its true labels, within rounding"
            f"{', each measured from its threshold' * bool(settings.thresholds)}. "
            f"Output logits are held within ±{LOGIT_LIMIT:g}.",
        )
        yield (
            "Valid rows",
            "A valid row keeps its labels, though its scores may move, and move again if shielded twice.",
        )
        yield "Independence", "A label in no rule comes back bit for bit. Rows do not affect each other."
        yield "Differentiable", "The output has a gradient almost everywhere."
