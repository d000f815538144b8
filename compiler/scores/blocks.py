"""What every kind of score file is to those who read it: blocks of rows, with a column for each label."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ...runtime.files import file_error
from ...runtime.stored.manifest import Manifest
from ...runtime.text import counted
from ..driver.score_values import Fault, Mask, Matrix, first_fault, first_head_fault, first_truth_fault, format_place

if TYPE_CHECKING:
    import pyarrow as pa

Format = Literal["text", "npy", "parquet"]

_BLOCK_VALUES = 1 << 18


@dataclass(frozen=True)
class Block:
    """`annotated` marks the scores that must come back as 0 or 1. `origin` is what the file needs to write them."""

    first_row: int
    scores: Matrix
    annotated: Mask | None = None
    origin: Any = None


Results = Iterable[tuple[Block, Matrix]]


class ScoreFile(ABC):
    format: Format
    # The type of each label's column.
    dtypes: Sequence[np.dtype[Any]]
    # The headings of the columns that are no labels, by position.
    others: dict[int, str]

    def __init__(self, name: str, manifest: Manifest, holds_truth: bool) -> None:
        self.name, self.manifest, self.holds_truth = name, manifest, holds_truth
        self.others = {}
        self.warnings: list[str] = []
        # A row also costs a byte for each statement, when broken rules are counted.
        self._block_rows = max(16, _BLOCK_VALUES // (manifest.labels.count + len(manifest.statements) // 64))

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The type in which the scores are corrected."""
        return np.result_type(*{each for each in self.dtypes if each.kind == "f"} or {np.dtype(np.float64)})

    @abstractmethod
    def blocks(self, stop: int | None = None) -> Iterator[Block]:
        """The rows before `stop`, or all."""

    @abstractmethod
    def tables(self, results: Results) -> Iterator["pa.Table"]:
        """The whole file with the corrected scores, in one table or more."""

    def cells(self, block: Block, position: int) -> list[str]:
        """One of the `others`, as text."""
        raise NotImplementedError

    def scores_of(self, row: int) -> tuple[Block, str]:
        """A block that ends with the row, and where that is in the file, if there is more to say."""
        rows = 0
        for block in self.blocks(stop=row + 1):
            rows += len(block.scores)
        self._check_row(row, rows)
        return block, ""

    def place_of(self, row: int) -> str:
        return f"row {row} (counted from 0)"

    def _check_row(self, row: int, rows: int) -> None:
        if rows <= row:
            message = f"there is no row {row}: the file has {counted(rows, 'row')}, counted from 0"
            raise file_error(self.name, message)

    def _fault(self, block: Block) -> Fault | None:
        if self.holds_truth:
            return first_truth_fault(block.scores)
        fault = first_fault(block.scores, self.manifest, block.annotated)
        if fault or block.annotated is None:
            return fault
        return first_head_fault(block.scores, self.manifest, block.annotated)

    def _typed_block(self, first_row: int, scores: Matrix, origin: Any = None) -> Block:
        """For the formats whose columns have types."""
        is_whole = np.array([each.kind != "f" for each in self.dtypes])
        block = Block(first_row, scores, np.broadcast_to(is_whole, scores.shape) if is_whole.any() else None, origin)
        if fault := self._fault(block):
            raise file_error(self.name, f"{format_place(first_row + fault[0], fault[1], self.manifest)}: {fault[2]}")
        return block
