"""What the rest of shieldc asks of a repair."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from ...runtime.stored.manifest import Manifest
from ..circuit.definition import Definition

if TYPE_CHECKING:
    from ...runtime.changes import Explanation
    from ..job import Job
    from .explained_row import Row

# Some lines for each stratum.
Comments = list[list[str]]


class Repair(ABC):
    """Loading a shield must import neither a pass nor more than it needs, so `compile` and `explain` import late."""

    # If the strata of its plan are not strata of rules: the name of each, and what it computes.
    STAGES: ClassVar[tuple[tuple[str, str], ...]] = ()
    # Whether it moves the scores of rows that break no rule as a matter of course.
    MOVES_VALID_ROWS: ClassVar[bool] = False

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest

    @staticmethod
    @abstractmethod
    def compile(job: "Job") -> Manifest: ...

    @abstractmethod
    def lower(self) -> Definition: ...

    @abstractmethod
    def explain(self, row: "Row") -> "Explanation": ...

    @abstractmethod
    def corrected(self) -> set[int]:
        """The columns that it may correct."""

    @abstractmethod
    def size(self) -> str:
        """What the rules were compiled to, in a few words."""

    @abstractmethod
    def options(self) -> dict[str, str]:
        """The options that only it heeds, for summaries."""

    @abstractmethod
    def comments(self) -> list[Comments]:
        """What generated code says above the strata: of its routine, and then of the program for a goal, if any."""

    @abstractmethod
    def guarantees(self) -> Iterator[tuple[str, str]]:
        """Those beyond G1, for the report."""
