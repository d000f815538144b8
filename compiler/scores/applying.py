"""Runs a shield on a file of scores: to correct all of it, or to explain one row."""

from collections import deque
from collections.abc import Callable, Iterator

import torch

from ...runtime.files import reading
from ...runtime.stored.manifest import Manifest
from ..driver.score_values import Matrix
from ..repairs import repair_of
from ..repairs.explained_row import Row
from ..support.diagnostics import Diagnostic, Warn
from ..support.threads import on_one_thread
from ..support.writing import replacing
from .blocks import Block
from .correcting import Corrector, as_scores
from .long_scores import LongFile
from .opening import open_scores
from .saving import Output, output_named, write_scores
from .tally import Tally


def apply_to_file(
    manifest: Manifest,
    path: str,
    output: str | None,
    is_long: bool,
    is_dry: bool,
    warn: Warn,
    report_bytes: Callable[[int], object],
) -> Tally:
    """`report_bytes` is told how far the work has got, in bytes of the input."""
    target = Output() if output is None else output_named(output, is_long)
    with on_one_thread(), reading(path) as stream, open_scores(stream, path, manifest, is_long=is_long) as source:
        corrector = Corrector(source, target.format)
        tally = Tally(manifest, corrector.code, is_long)

        def results() -> Iterator[tuple[Block, Matrix]]:
            for block in source.blocks():
                given, corrected = corrector.correct(block)
                tally.add(block.scores, corrected, given, as_scores(corrected, block, manifest))
                yield block, corrected
                if stream.seekable():
                    report_bytes(stream.tell())

        if output is not None and not is_dry:
            with replacing(output) as file:
                write_scores(file, target, source, results())
        elif isinstance(source, LongFile):
            source.edits(results())
        else:
            deque(results(), maxlen=0)
    tally.added_rows = source.added_rows if isinstance(source, LongFile) else 0
    for message in source.warnings:
        warn(Diagnostic("warning", message, path))
    if output and target.format == "npy" and source.others:
        warn(Diagnostic("warning", "a .npy file holds only the scores, so the other columns are left out", output))
    return tally


def explain_row(manifest: Manifest, path: str, row: int, is_long: bool, warn: Warn) -> str:
    """Explains what `apply_to_file` does to the row, when it writes the format that it reads."""
    with reading(path) as stream, open_scores(stream, path, manifest, is_long=is_long) as source:
        block, place = source.scores_of(row)
    for message in source.warnings:
        warn(Diagnostic("warning", message, path))
    annotated = None if block.annotated is None else block.annotated[-1:]
    corrector, block = Corrector(source, None), Block(row, block.scores[-1:], annotated)
    given, corrected = corrector.correct(block)
    note = ""
    if annotated is not None and annotated.any():
        # The reasons are those of the scores, before they became labels again.
        scored = corrector.code(torch.from_numpy(given)).numpy()
        note = (
            "\n\nThese are annotations, so each is written as its label, 0 or 1." if (scored != corrected).any() else ""
        )
        corrected = scored
    explanation = repair_of(manifest).explain(
        Row(manifest, corrector.code, torch.from_numpy(given[0]), torch.from_numpy(corrected[0]))
    )
    return f"Row {row}{f' ({place})' if place else ''}: {explanation}{note}"
