"""Runs a shield on a file of scores: to correct all of it, or to explain one row."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from ...runtime.files import file_error, reading
from ...runtime.stored.manifest import Manifest
from ...runtime.stored.rules import first_parts
from ..diagnostics import Diagnostic, Warn
from ..outputs import replacing
from ..repairs import repair_of
from ..seam import explain, instantiate
from ..spelling import counted, printable, shortened, spell_place, spell_written
from .score_files.blocks import Block, Matrix
from .score_files.margins import Margins
from .score_files.opening import ScoreFile, open_scores
from .score_files.saving import write_scores, writes_array
from .score_files.text import TableFile

_MOST_RULES = 5
_MOST_CHARACTERS = 100


class _Corrector:
    def __init__(self, manifest: Manifest, source: ScoreFile, writes_text: bool) -> None:
        self.code: Any = instantiate(manifest)
        is_text = writes_text or isinstance(source, TableFile)
        self._margins = Margins(manifest) if is_text and source.dtype == np.float64 else None

    def __call__(self, scores: Matrix) -> Matrix:
        corrected: Matrix = self.code(torch.from_numpy(scores)).numpy()
        return self._margins.widened(corrected) if self._margins else corrected


class _Tally:
    def __init__(self, manifest: Manifest, code: Any) -> None:
        self._manifest, self._generated = manifest, code
        self._rows = self._changed_rows = self._changed_scores = self._invalid_rows = 0
        # Where the scores of valid rows move too, their count says little.
        self._counts_flips = repair_of(manifest).MOVES_VALID_ROWS
        self._flipped_rows = self._flipped_labels = 0
        self._written = first_parts(manifest.statements)
        self._breaks = np.zeros(len(self._written), np.int64)

    def add(self, scores: Matrix, corrected: Matrix) -> None:
        changed, broken = corrected != scores, ~self._generated.satisfied(torch.from_numpy(scores)).numpy()
        self._rows += len(changed)
        self._changed_rows += int(changed.any(axis=1).sum())
        self._changed_scores += int(changed.sum())
        self._invalid_rows += int(broken.any(axis=1).sum())
        self._breaks += broken.sum(axis=0)
        if self._counts_flips:
            flips = torch.ne(*(self._generated.read_labels(torch.from_numpy(each)) for each in (scores, corrected)))
            self._flipped_rows += int(flips.any(dim=1).sum())
            self._flipped_labels += int(flips.sum())

    def _headline(self) -> str:
        rows, scores = counted(self._rows, "row"), counted(self._changed_scores, "score")
        invalid = f"{counted(self._invalid_rows, 'row')} broke a rule"
        if not self._counts_flips:
            return f"{self._changed_rows:,} of {rows} changed ({scores}); {invalid}"
        return (
            f"labels changed in {self._flipped_rows:,} of {rows} ({counted(self._flipped_labels, 'label')}); "
            f"scores moved in {self._changed_rows:,} ({scores}); {invalid}"
        )

    def __str__(self) -> str:
        lines = [self._headline()]
        worst = [int(number) for number in np.argsort(-self._breaks, kind="stable") if self._breaks[number]]
        if worst:
            lines.append(f"most broken, of {counted(len(worst), 'broken rule')}:")
        for number in worst[:_MOST_RULES]:
            first = self._written[number]
            rule = shortened(spell_written(first, self._manifest.labels), _MOST_CHARACTERS)
            lines.append(f"  {counted(int(self._breaks[number]), 'row')}, {spell_place(first)}: {rule}")
        return "\n".join(lines)


def apply_to_file(manifest: Manifest, path: str, output: str, warn: Warn, report_bytes: Callable[[int], object]) -> str:
    """Returns a summary. `report_bytes` is told how far the work has got, in bytes of the input."""
    with reading(path) as stream:
        source = open_scores(stream, path, manifest)
        corrector = _Corrector(manifest, source, writes_text=not writes_array(source, output))
        tally = _Tally(manifest, corrector.code)

        def results() -> Iterator[tuple[Block, Matrix]]:
            for block in source.blocks():
                corrected = corrector(block.scores)
                tally.add(block.scores, corrected)
                yield block, corrected
                if not isinstance(source, TableFile):
                    report_bytes((block.first_row + len(corrected)) * corrected[0].nbytes)
                elif stream.seekable():
                    report_bytes(stream.tell())

        with replacing(output) as target:
            write_scores(target, output, source, manifest.labels, results())
    if isinstance(source, TableFile):
        if source.empty_rows:
            # This is also how pandas writes a row of NaNs.
            warn(Diagnostic("warning", f"{counted(source.empty_rows, 'empty row')} held no scores to correct", path))
        if writes_array(source, output) and source.layout.width > manifest.labels.count:
            warn(Diagnostic("warning", "a .npy file holds only the scores, so the other columns are left out", output))
    return f"wrote {printable(output)}: {tally}"


def explain_row(manifest: Manifest, path: str, row: int) -> str:
    """Explains what `apply_to_file` does to the row, when it writes the format that it reads."""
    rows = 0
    with reading(path) as stream:
        source = open_scores(stream, path, manifest)
        for block in source.blocks(stop=row + 1):
            rows += len(block.scores)
    if rows <= row:
        raise file_error(path, f"there is no row {row}: the file has {counted(rows, 'row')}, counted from 0")
    corrector, scores = _Corrector(manifest, source, writes_text=False), block.scores[-1:]
    explanation = explain(manifest, corrector.code, torch.from_numpy(scores[0]), torch.from_numpy(corrector(scores)[0]))
    line = f" (line {block.records[-1].line} of the file)" if block.records else ""
    return f"Row {row}{line}: {explanation}"
