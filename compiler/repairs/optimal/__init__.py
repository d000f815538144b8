"""Optimal repair: the most probable valid labelling, from a circuit over a decision diagram."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ....runtime.stored.format_rules import format_label, format_place, format_written
from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import LOGIT_LIMIT, Program
from ....runtime.stored.rules import first_parts
from ...circuit.definition import Definition
from ...circuit.listing import legend, list_results
from ..consistent_scores import agreement
from ..repair import Comments, Repair, Stage
from .lowering import lower_optimal

if TYPE_CHECKING:
    from ....runtime.changes import Explanation
    from ..explained_row import Row
    from ..job import Job

_MOST_LISTED_SLOTS = 20_000
_LATER_STRATA = (
    ["At each choice, the extra cost of each side: 0 for the cheaper one, and the difference for the other."],
    [
        "Down the diagram, the least extra cost of a labelling that uses each part. A label's log_odds is the",
        "extra cost of its being false less that of its being true: the difference of its max-marginals.",
    ],
)


class OptimalRepair(Repair):
    MOVES_VALID_ROWS = True

    @staticmethod
    def compile(job: "Job") -> Manifest:
        from .compiling import compile_circuit

        return compile_circuit(job)

    def lower_row(self) -> Definition:
        return lower_optimal(self.manifest)

    def explain(self, row: "Row") -> "Explanation":
        from .explaining import explain_flips

        return explain_flips(row)

    def stages(self) -> list[Stage]:
        costs, choices, downward = self.manifest.plan.correct.strata
        return [
            Stage("costs", "up a diagram of the valid labellings, the least cost of each part", costs),
            Stage("choices", "at each choice, how much more the dearer side costs", choices),
            Stage("max-marginals", "down the diagram, the best labelling with each label true, and false", downward),
        ]

    def comments(self) -> list[Comments]:
        program = self.manifest.plan.correct
        costs, *others = diagram_comments(self.manifest, program, range(program.slots), "log_odds", _LATER_STRATA)
        return [[[*statement_comments(self.manifest), *costs], *others]]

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


def diagram_comments(
    manifest: Manifest, program: Program, slot_of: Sequence[int], result: str, later: Sequence[list[str]]
) -> Comments:
    """What each stratum does, and the formula of each slot that it writes. `later` describes all but the first."""
    names = [format_label(label, manifest.labels) for label in range(manifest.labels.count)]
    ruled = list(enumerate(program.columns[: program.ruled]))
    weights = [f"weight({name})" for name in names]
    results = {slot: f"{result}({names[label]})" for slot, label in ruled}
    formulas = list_results(program, [*weights, "0", "tie_break", "never"], "-", results, slot_of)
    if program.slots > _MOST_LISTED_SLOTS:
        formulas = iter([["There are too many formulas to list."]] * len(program.strata))
    headings = (
        [
            "Up a decision diagram of the valid labellings, the least cost of each part. A label costs the size of its",
            "weight if it goes against it. Independent parts add, and a choice takes the cheaper side.",
            *legend((slot_of[slot], weights[label]) for slot, label in ruled),
        ],
        *later,
    )
    return [[*heading, *lines] for heading, lines in zip(headings, formulas, strict=True)]
