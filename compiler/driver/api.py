"""`shieldc.compile`."""

import inspect
import os
import warnings
from typing import Unpack

from ...runtime.errors import ShieldError, ShieldWarning
from ...runtime.files import StrPath
from ..backends import Backend
from ..frontend.source import read_source, text_source
from ..repairs.job import Observer
from ..support.diagnostics import Diagnostic, briefly
from .options import DEFAULTS, Options, checked
from .pipeline import compile_source
from .shield import Shield


def compile(
    path: StrPath | None = None, *, text: str | None = None, backend: Backend = "torch", **options: Unpack[Options]
) -> Shield:
    """Compile the rule file at `path`, or the rules in `text`.

    The options are those of `shieldc compile`, and take the same strings. `labels`, `order`, `threshold` and
    `fixed` also take Python lists, `labels` a `label2id` or an `id2label`, and `threshold` a dict or a pandas
    Series by label. An option that is passed overrides the rules' `option` line, and `order`, `seed` or `coherency`
    selects ordered repair. Raises `ShieldError` on bad input, and warns with `ShieldWarning`, or raises if `strict`.
    """
    if isinstance(path, str) and (":-" in path or "\n" in path) and not os.path.exists(path):
        raise ShieldError('the first argument is the path of a rule file; pass the rules themselves as text="..."')
    if path is not None and text is None:
        source = read_source(path)
    elif path is None and isinstance(text, str):
        source = text_source("<text>", text)
    else:
        raise ShieldError('give either the path of a rule file or text="..."')
    found: list[Diagnostic] = []
    manifest = compile_source(source, checked(options), Observer(found.append))
    for line in briefly(found):
        warnings.warn(line, ShieldWarning, stacklevel=2)
    return Shield(manifest, backend)


# So that help() and notebooks show each option with its default.
*_named, _ = inspect.signature(compile).parameters.values()
_named += (inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value) for name, value in DEFAULTS.items())
vars(compile)["__signature__"] = inspect.Signature(_named, return_annotation=Shield)
