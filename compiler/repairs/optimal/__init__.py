"""Optimal repair: the most probable valid labelling, from a circuit over a decision diagram."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ....runtime.stored.format_rules import format_label, format_place, format_written
from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import LOGIT_LIMIT, Program
from ....runtime.stored.rules import first_parts
from ...circuit.definition import Definition
from ...circuit.listing import legend
from ..agreement import agreement
from ..repair import Comments, Repair, Stage
from .lowering import lower_optimal

if TYPE_CHECKING:
    from ....runtime.changes import Explanation
    from ..explained_row import Row
    from ..job import Job


class OptimalRepair(Repair):
    MOVES_VALID_ROWS = True

    @staticmethod
    def compile(job: "Job") -> Manifest:
        from .compiling import compile_circuit

        return compile_circuit(job)

    def lower(self) -> Definition:
        return lower_optimal(self.manifest)

    def explain(self, row: "Row") -> "Explanation":
        from .explaining import explain_flips

        return explain_flips(row)

    def stages(self) -> list[Stage]:
        return self.stages_of(self.manifest.plan.correct)

    @staticmethod
    def stages_of(program: Program) -> list[Stage]:
        costs, choices, regrets = program.strata
        return [
            Stage("costs", "up a diagram of the valid labellings, the least cost of each part", costs),
            Stage("choices", "at each choice, how much more the dearer side costs", choices),
            Stage("regrets", "down the diagram, the best labelling with each label true and with it false", regrets),
        ]

    def comments(self) -> list[Comments]:
        program, (costs, *others) = self.manifest.plan.correct, diagram_comments()
        names = (format_label(label, self.manifest.labels) for label in program.columns[: program.ruled])
        return [[[*statement_comments(self.manifest), *costs, *legend(enumerate(names))], *others]]

    def guarantees(self) -> Iterator[tuple[str, str]]:
        settings = self.manifest.settings
        yield agreement(settings, scope=" without a fixed label" if settings.fixed else "")
        yield (
            "Best labelling",
            f"Of the valid labellings{' that keep the fixed labels' if settings.fixed else ''}, the output's has the "
            "largest sum of logits over its true labels, within rounding"
            f"{', each measured from its threshold' if settings.thresholds else ''}. "
            f"Output logits are held within ±{LOGIT_LIMIT:g}.",
        )
        yield (
            "Valid rows",
            "A valid row keeps its labels, though its scores may move, and move again if shielded twice.",
        )
        yield "Independence", "A label in no rule comes back bit for bit. Rows do not affect each other."
        yield "Differentiable", "The output has a gradient almost everywhere."


def statement_comments(manifest: Manifest) -> Iterator[str]:
    yield "The valid labellings are those that obey:"
    for first in first_parts(manifest.statements):
        yield f"    {format_written(first, manifest.labels)}  [{format_place(first)}]"


def diagram_comments() -> Comments:
    costs = [
        "Costs, up a diagram of those labellings: a literal costs its logit's size if it goes against it,",
        "independent parts add, and a choice takes the cheaper side.",
    ]
    choices = "Choices: the cheaper side of each has no regret, and the other the difference. None is a tie."
    regrets = "Regrets, down the diagram. Last, each label gets the regret of being false less that of being true."
    return [costs, [choices], [regrets]]
