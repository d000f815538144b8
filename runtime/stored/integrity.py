"""Detects damage and edits to a manifest by its seal, a hash. Only `shieldc verify` detects a forgery."""

import hashlib

import msgspec

from ..errors import ShieldError
from .manifest import Manifest


def seal_of(manifest: Manifest) -> str:
    """A hash of all that decides what the shield computes. Text, which only a parser can check, is left out."""
    statements = [
        [(each.literals, each.condition, each.bound, each.count, each.continues) for each in listed]
        for listed in (manifest.written, manifest.assumed)
    ]
    settings = msgspec.structs.replace(manifest.settings, order="")
    labels = manifest.labels.count, [head.classes for head in manifest.labels.softmax]
    gates = ((gate.is_or, gate.literals, gate.gates, bool(gate.name)) for gate in manifest.outputs)
    chains = manifest.sequence.chains if manifest.sequence else ()
    parts = labels, settings, statements, manifest.order, manifest.strata, manifest.plan, *gates, *chains
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()


def check_plan(manifest: Manifest) -> None:
    """Format 1 has no seal, and gets only the structural checks of `decode`."""
    if manifest.format > 1 and manifest.seal != seal_of(manifest):
        raise ShieldError("its manifest is damaged: its plan is not that of its rules; compile them again")
