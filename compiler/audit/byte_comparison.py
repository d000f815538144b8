"""Tells whether a `.pt` holds, to the byte, what this version of shieldc writes for its manifest.

A proof follows one path through the code. The others, for other batch sizes, shapes, devices and gradient modes,
are covered only because they are shieldc's own.
"""

import pickletools
import re
import shlex
from collections.abc import Mapping
from importlib import metadata
from itertools import zip_longest

from ...runtime.stored.archive import MANIFEST_MEMBER, SOURCE_MEMBER, Artefact
from ...runtime.text import printable

CODE_MEMBER = "code/__torch__/shieldc.py"
_DATA_MEMBER = "data.pkl"

Members = Mapping[str, bytes]

# Positions in the source for error messages, and a hash of the rest.
_NEVER_RUN = re.compile(r".*\.debug_pkl|\.data/serialization_id")
_METHOD = re.compile(rb"^(?=  def \w+\()", re.MULTILINE)


def is_from_this_version(shield: Artefact) -> bool:
    """By its manifest's own word."""
    return shield.unchecked_manifest.versions.get("shieldc") == metadata.version("shieldc")


def not_recognised(shield: Artefact, part: str) -> str:
    return printable(
        f"{part} is not what shieldc {metadata.version('shieldc')} writes for these rules, so the file cannot be "
        "verified. That is no sign of tampering, nor of soundness: other versions of shieldc and torch write "
        f"other code. `shieldc convert {shlex.quote(shield.name)} -o new.pt` writes a file that can be verified."
    )


def difference(stored: Members, written: Members) -> str:
    """The first part that is not as written, in words; empty if there is none."""
    for method, expected in zip_longest(*(_METHOD.split(each.get(CODE_MEMBER, b""))[1:] for each in (stored, written))):
        if method != expected:
            return f"its method `{(method or expected)[6:].partition(b'(')[0].decode(errors='replace')}`"
    for name in sorted({*stored, *written} - {MANIFEST_MEMBER, SOURCE_MEMBER}):
        is_same = stored.get(name) == written.get(name) or _NEVER_RUN.fullmatch(name)
        if not is_same and not (name == _DATA_MEMBER and _unmarked(stored.get(name, b"")) == _unmarked(written[name])):
            return f"its member {name}"
    return "" if stored.get(SOURCE_MEMBER) == written[SOURCE_MEMBER] else "its commented source"


def _unmarked(pickled: bytes) -> bytes:
    """Without the marks on objects that nothing refers to again, which later releases of torch write more of."""
    try:
        return pickletools.optimize(pickled)
    except Exception:  # A damaged pickle can raise anything.
        return pickled
