"""Runs a shield on a file of scores: to correct all of it, or to explain one row."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch

from ...runtime.stored.manifest import Manifest
from ..driver.column_names import HeadingMatcher
from ..driver.score_values import Matrix
from ..repairs import repair_of
from ..repairs.explained_row import Row
from ..support.diagnostics import Diagnostic, Warn
from ..support.threads import on_one_thread
from .correcting import Corrector, as_scores
from .long import LongScores, is_long_header
from .opening import open_table
from .saving import check_output, output_format, write_scores
from .tally import Tally
from .wide import Block, WideScores, label_columns


@contextmanager
def open_scores(
    path: str, manifest: Manifest, is_long: bool, warn: Warn, holds_truth: bool = False
) -> Iterator[WideScores | LongScores]:
    matcher = HeadingMatcher(manifest.labels, "header", manifest.settings.has_detection_column)
    with open_table(path, partial(is_long_header, matcher) if is_long else matcher.is_header) as table:
        source = (
            LongScores(table, manifest, holds_truth)
            if is_long
            else WideScores(table, manifest, label_columns(table, matcher))
        )
        yield source
    for message in source.warnings:
        warn(Diagnostic("warning", message, path))


def apply_to_file(
    manifest: Manifest,
    path: str,
    output: str | None,
    is_long: bool,
    is_dry: bool,
    warn: Warn,
    progress: Callable[[int, int | None], object],
) -> Tally:
    """`progress` is told the number of rows in each block, and about how many there are in all."""
    check_output(output or "", is_long)
    with on_one_thread(), open_scores(path, manifest, is_long, warn) as source:
        corrector = Corrector(source, form := output_format(output or "", source.table))
        tally = Tally(manifest, corrector.code, is_long)

        def results() -> Iterator[tuple[Block, Matrix]]:
            for block in source.blocks():
                given, corrected = corrector.correct(block)
                tally.add(block.scores, corrected, given, as_scores(corrected, block, manifest))
                yield block, corrected
                progress(len(corrected), source.rows)

        if output is not None and not is_dry:
            write_scores(output, source, results())
        else:
            deque(source.written(results(), for_text=False) if is_long else results(), maxlen=0)
    tally.added_rows = source.added_rows if isinstance(source, LongScores) else 0
    if output and form == "npy" and len(source.table.schema) > manifest.labels.count:
        warn(Diagnostic("warning", "a .npy file holds only the scores, so the other columns are left out", output))
    return tally


def explain_row(manifest: Manifest, path: str, row: int, is_long: bool, warn: Warn) -> str:
    """Explains what `apply_to_file` does to the row, when it writes the format that it reads."""
    with open_scores(path, manifest, is_long, warn) as source:
        block, place = source.block_of(row)
    corrector, note = Corrector(source, source.table.format), ""
    given, corrected = corrector.correct(block)
    if block.annotated is not None and block.annotated.any():
        # The reasons are those of the scores, before they became labels again.
        scored = corrector.code(torch.from_numpy(given)).numpy()
        if (scored != corrected).any():
            note = "\n\nThese are annotations, so each is written as its label, 0 or 1."
        corrected = scored
    explanation = repair_of(manifest).explain(
        Row(manifest, corrector.code, torch.from_numpy(given[0]), torch.from_numpy(corrected[0]))
    )
    return f"Row {row}{f' ({place})' if place else ''}: {explanation}{note}"
