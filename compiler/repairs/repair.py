"""The base class of the repairs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.plan import Step
from ...runtime.text import counted
from ..circuit.definition import Definition

if TYPE_CHECKING:
    from ...runtime.changes import Explanation
    from .explained_row import Row
    from .job import Job

# Some lines for each stratum.
Comments = list[list[str]]


class Stage(NamedTuple):
    name: str
    computes: str
    steps: tuple[Step, ...]


class Repair(ABC):
    """Loading a shield must import neither a pass nor more than it needs, so `compile` and `explain` import late."""

    # Whether it moves the scores of rows that break no rule as a matter of course.
    MOVES_VALID_ROWS: ClassVar[bool] = False

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest

    @staticmethod
    @abstractmethod
    def compile(job: "Job") -> Manifest: ...

    @classmethod
    def of(cls, manifest: Manifest) -> "Repair":
        return cls(manifest)

    def lower(self) -> Definition:
        if not self.manifest.sequence:
            return self.lower_row()
        from .scanning import lower_scan

        return replace(self.lower_row(), scan=lower_scan(self.manifest, self.manifest.sequence))

    @abstractmethod
    def lower_row(self) -> Definition:
        """What it does to each row on its own."""

    @abstractmethod
    def explain(self, row: "Row") -> "Explanation": ...

    def stages(self) -> list[Stage]:
        """The strata of its routine, unless they are strata of rules."""
        return []

    def strata(self) -> list[list[int]]:
        """For each stratum that a caller can stop after, the columns that it corrects."""
        return [[head.label for head in stratum] for stratum in self.manifest.strata]

    def corrected(self) -> set[int]:
        """The columns that it may correct."""
        program = self.manifest.plan.correct
        return set(program.columns[: program.ruled]).difference(self.manifest.settings.fixed)

    def size(self) -> str:
        """What the rules were compiled to, in a few words."""
        steps = [step for stage in self.stages() for step in stage.steps]
        return f"a circuit of {counted(sum(step.size for step in steps), 'node')} in {counted(len(steps), 'step')}"

    def options(self) -> dict[str, str]:
        """The options that only it heeds, for summaries."""
        return {}

    @abstractmethod
    def comments(self) -> list[Comments]:
        """What generated code says above the strata: of its routine, and then of the program for a goal, if any."""

    @abstractmethod
    def guarantees(self) -> Iterator[tuple[str, str]]:
        """Those beyond validity, for the report."""
