"""Nearest repair: implications raise their heads, and where rules make labels compete, the surer label wins."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import Nearest
from ....runtime.stored.rules import label_of
from ...circuit.definition import Definition, Training
from ...circuit.routines import written
from ..ordered import OrderedRepair
from ..repair import Comments, Repair, Stage
from .describing import guarantees, stage_comments
from .lowering import diagram_slots, likelihood_training, lower_nearest
from .selection import selection_program

if TYPE_CHECKING:
    from ....runtime.changes import Explanation
    from ..explained_row import Row
    from ..job import Job

_DIAGRAM_STAGES = {
    "costs": "up a diagram of the valid labellings, the least cost of each part",
    "choices": "at each choice, which side is cheaper",
    "selection": "down the diagram, the labels that those choices lead to",
}


class NearestRepair(Repair):
    MOVES_VALID_ROWS = True

    @staticmethod
    def compile(job: "Job") -> Manifest:
        from ..refusals import explaining_diagram
        from .compiling import compile_nearest

        with explaining_diagram(job):
            return compile_nearest(job)

    @classmethod
    def of(cls, manifest: Manifest) -> Repair:
        return _OnlyDeriving(manifest) if manifest.plan.with_goal else cls(manifest)

    def lower_row(self) -> Definition:
        return lower_nearest(self.manifest, _plan_of(self.manifest), self.strata())

    def explain(self, row: "Row") -> "Explanation":
        from .explaining import explain_nearest

        return explain_nearest(row, _plan_of(self.manifest))

    def strata(self) -> list[list[int]]:
        """The labels that are settled join the first, and those that are weighed make one more."""
        manifest, plan = self.manifest, _plan_of(self.manifest)
        program, classes = manifest.plan.correct, set(manifest.labels.classes)
        weighed = {*program.columns[: len(plan.highest)], *classes.intersection(program.columns[: program.ruled])}
        settled = set(map(label_of, plan.forced))
        if derive := plan.derive:
            slots = (slot for step in derive.strata[0] for slot in written(step) if slot < derive.ruled)
            settled.update(derive.columns[slot] for slot in slots if derive.columns[slot] not in classes)
        first, *others = *super().strata(), weighed.difference(manifest.given)
        return [sorted(columns) for columns in (settled.union(first), *others) if columns]

    def corrected(self) -> set[int]:
        return set().union(*self.strata())

    def stages(self) -> list[Stage]:
        plan = _plan_of(self.manifest)
        deriving = tuple(step for steps in (plan.derive.strata if plan.derive else ()) for step in steps)
        weights = "; then weights, for the labels that their bounds do not decide" if plan.decide else ""
        weighing = selection_program(plan.decide).strata if plan.decide else ()
        (sweeps,) = self.manifest.plan.correct.strata
        return [
            *(
                [Stage("deriving", "what fixed labels force, and each head raised to its body", deriving)]
                if deriving
                else []
            ),
            Stage("bounds", "the largest value that implies each label, and the smallest that it implies", sweeps),
            Stage("agreement", "the mean of each label's bounds, and what the facts force" + weights, ()),
            *map(Stage, _DIAGRAM_STAGES, _DIAGRAM_STAGES.values(), weighing),
        ]

    def comments(self) -> list[Comments]:
        plan = _plan_of(self.manifest)
        return [stage_comments(self.manifest, plan, diagram_slots(self.manifest, plan))]

    def guarantees(self) -> Iterator[tuple[str, str]]:
        return guarantees(self.manifest)


class _OnlyDeriving(OrderedRepair):
    """Where every rule is an implication on no cycle, the plan is ordered repair's, which has faster gradients."""

    def training(self) -> Training:
        return likelihood_training(self.manifest, _plan_of(self.manifest))

    def explain(self, row: "Row") -> "Explanation":
        return replace(super().explain(row), broken=row.lines(row.broken))

    def options(self) -> dict[str, str]:
        return {}

    def guarantees(self) -> Iterator[tuple[str, str]]:
        return guarantees(self.manifest)


def _plan_of(manifest: Manifest) -> Nearest:
    assert manifest.plan.nearest is not None
    return manifest.plan.nearest
