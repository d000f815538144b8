"""`shieldc.compile`."""

import os
import warnings

from ..runtime.backends import Backend
from ..runtime.errors import ShieldError, ShieldWarning
from ..runtime.files import StrPath
from ..runtime.shield import Shield
from ..runtime.stored.manifest import Coherency, Repair, Scores
from .diagnostics import Diagnostic, briefly
from .frontend.source import read_source, text_source
from .frontend.value_lists import LabelList, LabelSet, Thresholds
from .job import Observer
from .limits import DEFAULT_MAX_RULES
from .options import LabelNames, Options
from .pipeline import compile_source


def compile(
    path: StrPath | None = None,
    *,
    text: str | None = None,
    num_labels: int | None = None,
    labels: LabelNames | None = None,
    order: LabelList = "given",
    seed: int = 0,
    coherency: Coherency = "strong",
    scores: Scores = "probabilities",
    threshold: Thresholds = 0.5,
    fixed: LabelSet = (),
    detection_label: bool = False,
    detection_forced: bool = False,
    detection_threshold: float | None = None,
    repair: Repair = "ordered",
    range_check: bool = True,
    max_rules: int = DEFAULT_MAX_RULES,
    backend: Backend = "torch",
) -> Shield:
    """Compile the rule file at `path`, or the rules in `text`.

    The options are those of `shieldc compile`, and take the same strings. `labels`, `order`, `threshold` and
    `fixed` also take Python lists, `labels` a `label2id` or an `id2label`, and `threshold` a dict or a pandas
    Series by label. Raises `ShieldError` on bad input, and warns with `ShieldWarning`.
    """
    if isinstance(path, str) and (":-" in path or "\n" in path) and not os.path.exists(path):
        raise ShieldError('the first argument is the path of a rule file; pass the rules themselves as text="..."')
    if path is not None and text is None:
        source = read_source(path)
    elif path is None and isinstance(text, str):
        source = text_source("<text>", text)
    else:
        raise ShieldError('give either the path of a rule file or text="..."')
    options = Options(
        num_labels=num_labels,
        labels=labels,
        order=order,
        seed=seed,
        coherency=coherency,
        scores=scores,
        threshold=threshold,
        fixed=fixed,
        detection_label=detection_label,
        detection_forced=detection_forced,
        detection_threshold=detection_threshold,
        repair=repair,
        range_check=range_check,
        max_rules=max_rules,
    )
    found: list[Diagnostic] = []
    manifest = compile_source(source, options, Observer(found.append))
    for line in briefly(found):
        warnings.warn(line, ShieldWarning, stacklevel=2)
    return Shield(manifest, backend)
