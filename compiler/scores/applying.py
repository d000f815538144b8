"""Runs a shield on a file of scores: to correct all of it, or to explain one row."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from ...runtime.files import file_error
from ...runtime.stored.format_rules import format_name, in_quotes
from ...runtime.stored.manifest import Manifest
from ..circuit.outputs import answering_heads
from ..driver.column_names import SAYS_SCORES, HeadingMatcher
from ..driver.explaining_steps import explain_sequence
from ..driver.score_values import Matrix
from ..driver.sequence_rows import IdColumns, check_sequence
from ..repairs import repair_of
from ..repairs.explained_row import Row
from ..support.diagnostics import Diagnostic, Warn
from ..support.threads import on_one_thread
from .added_columns import AddedColumns
from .correcting import Corrector
from .long import LongScores, is_long_header
from .opening import open_table
from .saving import check_output, output_format, write_scores
from .tables import Format
from .tally import Tally
from .wide import Block, WideScores, as_scores, label_columns


@contextmanager
def open_scores(
    path: str, manifest: Manifest, is_long: bool, warn: Warn, sequence: IdColumns = None, holds_truth: bool = False
) -> Iterator[WideScores | LongScores]:
    if not manifest.sequence:
        check_sequence(manifest, sequence is not None, "--sequence")
    matcher = HeadingMatcher(manifest.labels, "header", manifest.settings.has_detection_column)
    with open_table(path, partial(is_long_header, matcher) if is_long else matcher.is_header) as table:
        source = (
            LongScores(table, manifest, holds_truth)
            if is_long
            else WideScores(table, manifest, label_columns(table, matcher), sequence)
        )
        sets = {} if is_long else matcher.complete_sets(table.schema.names)
        if "*" in sets and (others := [each for each in sets if SAYS_SCORES.search(each) and sets[each] != sets["*"]]):
            advice = f"if the scores are the columns {in_quotes(others[0])}, drop the others"
            source.warnings.append(f"the columns with the labels' bare names were taken for the scores; {advice}")
        yield source
    for message in source.warnings:
        warn(Diagnostic("warning", message, path))


def apply_to_file(
    manifest: Manifest,
    path: str,
    output: str | None,
    is_long: bool,
    sequence: IdColumns,
    is_dry: bool,
    confidence: float | None,
    warn: Warn,
    progress: Callable[[int, int | None], object],
) -> Tally:
    """`progress` is told the number of rows in each block, and about how many there are in all."""
    check_output(output or "", is_long)
    with on_one_thread(), open_scores(path, manifest, is_long, warn, sequence) as source:
        corrector = Corrector(source, form := output_format(output or "", source.table))
        if output and not is_dry:
            _add_columns(source, corrector.code, confidence, form, output, warn)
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


def _add_columns(
    source: WideScores | LongScores, code: Any, confidence: float | None, form: Format, output: str, warn: Warn
) -> None:
    manifest, heads = source.manifest, dict[int, str]()
    if confidence is not None:
        if not (numbers := answering_heads(manifest)):
            raise file_error(output, "--most-specific needs a softmax head, and among several an output of its classes")
        heads = {each: f"most_specific_{manifest.labels.softmax[each].name or each}" for each in numbers}
        heads = heads if len(heads) > 1 else dict.fromkeys(heads, "most_specific")
    if not (heads or manifest.outputs):
        return
    if isinstance(source, LongScores) or form == "npy":
        problem = "only a table with a column for each label can take more columns"
        if heads:
            raise file_error(output, f"{problem}; for --most-specific, write .csv or .parquet, without --long")
        warn(Diagnostic("warning", f"{problem}, so the outputs are left out", output))
        return
    source.added = AddedColumns(manifest, code, heads, confidence or 0.0, form == "text")
    if taken := set(source.added.names).intersection(source.table.schema.names):
        raise source.table.error(f"the shield adds the column {format_name(min(taken))}; rename or drop the file's own")


def explain_row(manifest: Manifest, path: str, row: int, is_long: bool, sequence: IdColumns, warn: Warn) -> str:
    """Explains what `apply_to_file` does to the row, when it writes the format that it reads."""
    with open_scores(path, manifest, is_long, warn, sequence) as source:
        block, place = source.block_of(row)
    corrector, note = Corrector(source, source.table.format), ""
    given, corrected = corrector.correct(block)
    if block.annotated is not None and block.annotated.any():
        # The reasons are those of the scores, before they became labels again.
        scored = corrector.code(torch.from_numpy(given)).numpy()
        if (scored != corrected).any():
            note = "\n\nThese are annotations, so each is written as its label, 0 or 1."
        corrected = scored
    old, new = torch.from_numpy(given), torch.from_numpy(corrected)
    if manifest.sequence:
        place = ", ".join(filter(None, [place, f"step {row - block.first_row} of its sequence"]))
        explanation = explain_sequence(manifest, corrector.code.module, old, new)
    else:
        explanation = repair_of(manifest).explain(Row(manifest, corrector.code.module, old[0], new[0]))
    return f"Row {row}{f' ({place})' if place else ''}: {explanation}{note}"
