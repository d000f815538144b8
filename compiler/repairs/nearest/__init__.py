"""Nearest repair: scores are first made to agree, the labels are the most probable of those, and little else moves."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import Nearest
from ...circuit.definition import Definition
from ..optimal import OptimalRepair
from ..repair import Comments, Repair, Stage
from .describing import guarantees, stage_comments
from .lowering import lower_nearest

if TYPE_CHECKING:
    from ....runtime.changes import Explanation
    from ...job import Job
    from ..explained_row import Row


class NearestRepair(Repair):
    MOVES_VALID_ROWS = True

    @staticmethod
    def compile(job: "Job") -> Manifest:
        from .compiling import compile_nearest

        return compile_nearest(job)

    @property
    def _plan(self) -> Nearest:
        assert self.manifest.plan.nearest is not None
        return self.manifest.plan.nearest

    def lower(self) -> Definition:
        return lower_nearest(self.manifest, self._plan)

    def explain(self, row: "Row") -> "Explanation":
        from .explaining import explain_nearest

        return explain_nearest(row, self._plan)

    def stages(self) -> list[Stage]:
        (sweeps,), decide = self.manifest.plan.correct.strata, self._plan.decide
        weights = "; then weights, for the labels that their bounds do not settle" * bool(decide)
        return [
            Stage("bounds", "the largest value that implies each label, and the smallest that it implies", sweeps),
            Stage("agreement", "the mean of each label's bounds, and what the facts force" + weights, ()),
            *(OptimalRepair.stages_of(decide) if decide else []),
        ]

    def options(self) -> dict[str, str]:
        return {"repair": "nearest"}

    def comments(self) -> list[Comments]:
        return [stage_comments(self.manifest, self._plan)]

    def guarantees(self) -> Iterator[tuple[str, str]]:
        return guarantees(self.manifest)
