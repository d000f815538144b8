"""Checks PiShield's arguments."""

import os
from collections.abc import Iterable

from shieldc.runtime.errors import ShieldError

CustomOrdering = str | Iterable[int | str] | None


def check_requirements_type(requirements_type: str) -> None:
    if requirements_type not in ("auto", "propositional"):
        raise ShieldError(
            f'expected the requirements_type "auto" or "propositional", found {requirements_type!r}; '
            "linear and QFLRA requirements are not supported"
        )


def check_path(requirements: object) -> None:
    if not isinstance(requirements, str | os.PathLike):
        raise ShieldError(
            f"expected the path of a rule file, found {type(requirements).__name__}; "
            'for rules made in Python, use shieldc.compile(text="...")'
        )
