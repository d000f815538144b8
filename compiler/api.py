"""`shieldc.compile`."""

import os
import warnings
from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any, ParamSpec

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

_Parameters = ParamSpec("_Parameters")


def _compile(
    path: StrPath | None = None, *, text: str | None = None, backend: Backend = "torch", **given: Any
) -> Shield:
    if isinstance(path, str) and (":-" in path or "\n" in path) and not os.path.exists(path):
        raise ShieldError('the first argument is the path of a rule file; pass the rules themselves as text="..."')
    if path is not None and text is None:
        source = read_source(path)
    elif path is None and isinstance(text, str):
        source = text_source("<text>", text)
    else:
        raise ShieldError('give either the path of a rule file or text="..."')
    found: list[Diagnostic] = []
    manifest = compile_source(source, Options(**given), Observer(found.append))
    for line in briefly(found):
        warnings.warn(line, ShieldWarning, stacklevel=3)
    return Shield(manifest, backend)


def _compiling(declaration: Callable[_Parameters, Shield]) -> Callable[_Parameters, Shield]:
    """A function's body cannot tell a default from an equal argument, and only the argument overrides a rule file."""

    @wraps(declaration)
    def call(*args: _Parameters.args, **keywords: _Parameters.kwargs) -> Shield:
        return _compile(**signature(declaration).bind(*args, **keywords).arguments)

    return call


@_compiling
def compile(  # type: ignore[empty-body]  # The decorator supplies it.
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
    repair: Repair = "nearest",
    range_check: bool = True,
    max_rules: int = DEFAULT_MAX_RULES,
    backend: Backend = "torch",
    strict: bool = False,
) -> Shield:
    """Compile the rule file at `path`, or the rules in `text`.

    The options are those of `shieldc compile`, and take the same strings. `labels`, `order`, `threshold` and
    `fixed` also take Python lists, `labels` a `label2id` or an `id2label`, and `threshold` a dict or a pandas
    Series by label. An option that is passed overrides the rules' `option` line, and `order`, `seed` or `coherency`
    selects ordered repair. Raises `ShieldError` on bad input, and warns with `ShieldWarning`, or raises if `strict`.
    """
