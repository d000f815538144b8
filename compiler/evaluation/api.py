"""`shieldc.evaluate_scores`."""

import os
import warnings
from functools import partial
from typing import Any

from ...runtime.errors import ShieldError, ShieldWarning
from ...runtime.files import StrPath, file_error
from ..driver.options import checked
from ..driver.shield import Shield
from ..frontend.source import text_source
from ..repairs.job import Observer
from ..support.diagnostics import Diagnostic, briefly
from ..support.writing import check_writable
from .report import build_report
from .subject import subject_at, subject_in, subject_of


def evaluate_scores(
    rules: StrPath | Shield | None,
    scores: Any,
    truth: Any,
    /,
    *,
    text: str | None = None,
    tune_thresholds: StrPath | None = None,
    sequence: Any = None,
    **options: Any,
) -> dict[str, Any]:
    """Measure a model's scores against the true labels, raw and under each repair, as `shieldc evaluate --json` does.

    `rules` is a `Shield`, the path of a rule file or a shield, or None if the rules are in `text`. `scores` and `truth`
    are tensors, arrays, lists, frames or paths, of shape (..., labels); a negative or NaN truth is unknown.
    `options` are those of `shieldc.compile`, such as `scores="logits"`. `tune_thresholds` names a file to write.
    For rules between steps, `sequence` names a table's column of sequence ids, or holds the id of each row of an array.
    """
    if text is None and isinstance(rules, str) and (":-" in rules or "\n" in rules) and not os.path.exists(rules):
        rules, text = None, rules
    found: list[Diagnostic] = []
    given, observer = checked(options), Observer(found.append, opening=partial(_check_output, tune_thresholds))
    _check_output(tune_thresholds, rules, scores, truth, options.get("labels"))
    if rules is None and isinstance(text, str):
        subject = subject_in(text_source("<text>", text), given, observer)
    elif rules is None or text is not None:
        raise ShieldError('give either a Shield or a path as the rules, or None and text="..."')
    elif isinstance(rules, Shield):
        subject = subject_of(rules._manifest, given, observer)
    else:
        subject = subject_at(rules, given, observer)
    report = build_report(subject, scores, truth, tune_thresholds, sequence=sequence)
    for line in briefly(found):
        warnings.warn(line, ShieldWarning, stacklevel=2)
    return report


def _check_output(output: StrPath | None, *inputs: object) -> None:
    if output is None:
        return
    if not isinstance(output, str | os.PathLike):
        raise ShieldError(f"expected tune_thresholds to be the path of a file to write, found {output!r}")
    check_writable(output)
    if os.path.realpath(output) in (os.path.realpath(each) for each in inputs if isinstance(each, str | os.PathLike)):
        raise file_error(output, "the output would overwrite an input; choose another name")
