"""Tells whether a `.pt` holds, to the byte, what some release writes for its manifest.

A proof follows one path through the code. The others, for other batch sizes, shapes, devices and gradient modes,
are covered only because they are a release's own.
"""

import hashlib
import pickletools
import re
from collections.abc import Mapping
from itertools import zip_longest

from ...runtime.stored.archive import MANIFEST_MEMBER, SOURCE_MEMBER, Artefact, unpack
from ..targets.choosing import python_source
from .release_1 import Release1Source

CODE_MEMBER = "code/__torch__/shieldc.py"
_DATA_MEMBER = "data.pkl"

Members = Mapping[str, bytes]

# Positions in the source for error messages, and a hash of the rest.
_NEVER_RUN = re.compile(r".*\.debug_pkl|\.data/serialization_id")
_METHOD = re.compile(rb"^(?=  def \w+\()", re.MULTILINE)
# The first release shipped two sample files that were built shortly before it. These are hashes of all they hold.
_FIRST_SAMPLES = (
    "e19fe6352dea3a41fb9d672876719c6820ac2602e3e6357758a32dc9a2c50862",
    "3cd75af0285febb1c1046d2581b9563abfda6c0716f60ef6f3833d31e164ec46",
)


def has_own_source(shield: Artefact, current: bytes | None = None) -> bool:
    """Whether the commented source is the one that goes with the manifest. This needs no torch.

    `current` is what this release writes for the manifest, if that is at hand.
    """
    manifest = shield.unchecked_manifest
    return (
        shield.source == (current or python_source(manifest))
        or _is_first_sample(shield)
        or shield.source == Release1Source(manifest).module().encode()
    )


def is_from_first_release(shield: Artefact) -> bool:
    from ..targets.torch.script import scripted

    if shield.unchecked_manifest.format > 1:
        return False
    source = Release1Source(shield.unchecked_manifest)
    written = unpack(scripted(source.script(), source.buffers, source.lists, {}))
    return _is_first_sample(shield) or not difference(shield.members, written)


def difference(stored: Members, written: Members) -> str:
    """The first thing that torch would load and that is not as written, in words; empty if there is none."""
    for method, expected in zip_longest(*(_METHOD.split(each.get(CODE_MEMBER, b""))[1:] for each in (stored, written))):
        if method != expected:
            return f"its method `{(method or expected)[6:].partition(b'(')[0].decode()}`"
    for name in sorted({*stored, *written} - {MANIFEST_MEMBER, SOURCE_MEMBER}):
        is_same = stored.get(name) == written.get(name) or _NEVER_RUN.fullmatch(name)
        if not is_same and not (name == _DATA_MEMBER and _unmarked(stored.get(name, b"")) == _unmarked(written[name])):
            return f"its member {name}"
    return ""


def _unmarked(pickled: bytes) -> bytes:
    """Without the marks on objects that nothing refers to again, which later releases of torch write more of."""
    try:
        return pickletools.optimize(pickled)
    except (ValueError, KeyError):
        return pickled


def _is_first_sample(shield: Artefact) -> bool:
    return hashlib.sha256(repr(sorted(shield.members.items())).encode()).hexdigest() in _FIRST_SAMPLES
