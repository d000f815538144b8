"""Checks PiShield's arguments, and reads the rule files that they name."""

import warnings
from collections.abc import Iterable

from shieldc.compiler.driver import pipeline
from shieldc.compiler.driver.options import Options
from shieldc.compiler.frontend.source import read_source
from shieldc.compiler.repairs.job import Job, Observer
from shieldc.compiler.support.diagnostics import Diagnostic, briefly
from shieldc.runtime.errors import ShieldError, ShieldWarning
from shieldc.runtime.files import StrPath

CustomOrdering = str | Iterable[int | str] | None


def check_requirements_type(requirements_type: str) -> None:
    if requirements_type not in ("auto", "propositional"):
        raise ShieldError(
            f'expected the requirements_type "auto" or "propositional", found {requirements_type!r}; '
            "linear and QFLRA requirements are not supported"
        )


def read_file(path: StrPath, options: Options) -> Job:
    """Parses a rule file. Call it from a constructor's helper, so that warnings point at the constructor's caller."""
    found: list[Diagnostic] = []
    job = pipeline.read(read_source(path), options, Observer(found.append))
    for line in briefly(found):
        warnings.warn(line, ShieldWarning, stacklevel=4)
    return job
