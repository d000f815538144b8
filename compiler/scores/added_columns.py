"""The columns that `apply` adds: each output's probability, and the name of the most specific answer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.outputs import output_names
from ...runtime.stored.rules import Labels
from ..driver.column_names import headings, text_headings
from ..driver.score_values import Matrix


@dataclass(frozen=True)
class AddedColumns:
    """`heads` names the column of answers of each softmax head, by its number."""

    manifest: Manifest
    code: Any
    heads: dict[int, str]
    confidence: float
    for_text: bool

    @cached_property
    def names(self) -> list[str]:
        return self._spelled([*output_names(self.manifest.outputs), *self.heads.values()])

    @cached_property
    def _answers(self) -> pa.Array:
        return pa.array(self._spelled([*headings(self.manifest.labels), *output_names(self.manifest.outputs)]))

    def _spelled(self, names: list[str]) -> list[str]:
        return text_headings(Labels(len(names), tuple(names))) if self.for_text else names

    def of(self, corrected: Matrix, decimal_mark: str) -> list[pa.Array]:
        scores = torch.from_numpy(corrected)
        columns = list(map(pa.array, np.ascontiguousarray(self.code.outputs_of(scores).numpy().T)))
        if self.for_text and decimal_mark == ",":
            columns = [pc.replace_substring(each.cast(pa.string()), ".", ",") for each in columns]
        for head in self.heads:
            found = self.code.most_specific_of(scores, self.confidence, head).numpy()
            columns.append(self._answers.take(pa.array(found, mask=found < 0)))
        return columns
