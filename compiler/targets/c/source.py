"""Renders a manifest as C: the `.c` target, and the library behind `backend="native"`, which extends it."""

import re

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import CERTAIN, Program
from ..c_optimal import fixed_slots, optimal_context
from ..cuts import detection_cut, float32_thresholds
from ..notes import strata_notes, summary
from ..rendering import render
from .steps import DOUBLE, FLOAT, CProgram, index_type

_WIDEST_VECTOR_BYTES = 64
# Half the smallest default stack of a thread, which is musl's.
_MOST_STACK_BYTES = 64 << 10
_EPSILON = {FLOAT: 2.0**-23, DOUBLE: 2.0**-52}


def c_file(manifest: Manifest) -> str:
    """The `.c` target."""
    correct = _correcting(manifest)
    table_bytes = correct.slots * _WIDEST_VECTOR_BYTES
    return render(
        "c/shield.c.j2",
        **_context(manifest, correct),
        header=[_comment(f"{name + ':':14}{value}") for name, value in summary(manifest)],
        notes=[[_comment(line) for line in lines] for lines in strata_notes(manifest)],
        # One more vector leaves room to align the table.
        workspace_bytes=table_bytes + _WIDEST_VECTOR_BYTES if table_bytes > _MOST_STACK_BYTES else 0,
    )


def can_trace(manifest: Manifest) -> bool:
    """Whether the library serves goals and gradients. A key has no room for a score centred in float64."""
    return manifest.settings.repair == "ordered" and not manifest.settings.thresholds


def library_source(manifest: Manifest) -> str:
    """The source is rendered from checked numbers alone; no text of the manifest's gets into it."""
    plan, correct = manifest.plan, _correcting(manifest)
    tracing = {}
    if can_trace(manifest) and plan.with_goal is not None:
        tracing = {
            "plain": CProgram("apply_strata_to_keys", plan.correct, DOUBLE, 0.0),
            "goal": CProgram("apply_goal_strata", plan.with_goal, DOUBLE, 0.0),
        }
    return render(
        "c/library.c.j2",
        **_context(manifest, correct),
        notes=[],
        tracing=tracing,
        with_goal=plan.with_goal,
        goal_slot_of=[] if plan.with_goal is None else _slot_of(plan.with_goal),
        most_slots=max(program.slots for program in (correct, *tracing.values())),
    )


def _correcting(manifest: Manifest) -> CProgram:
    settings = manifest.settings
    program, element = manifest.plan.correct, DOUBLE if settings.thresholds else FLOAT
    if settings.repair == "optimal":
        return CProgram("apply_strata", program, element, 0.0, kept=len(fixed_slots(manifest)))
    return CProgram("apply_strata", program, element, 0.0 if settings.scores == "logits" else 1.0)


def _context(manifest: Manifest, correct: CProgram) -> dict[str, object]:
    settings, program = manifest.settings, manifest.plan.correct
    logits = settings.scores == "logits"
    logit = _logit if logits else None
    detection = settings.detection_threshold
    return {
        "width": manifest.labels.count,
        "depth": len(program.strata),
        "optimal": optimal_context(manifest, correct.element) if settings.repair == "optimal" else None,
        "logits": logits,
        "checks_range": settings.range_check and not logits,
        "certain": CERTAIN[settings.scores],
        "epsilon": _EPSILON[correct.element],
        "correct": correct,
        "ruled": program.ruled,
        "slot_of": _slot_of(program),
        "column_type": index_type(manifest.labels.count + 1),
        "thresholds": float32_thresholds(settings.thresholds, logit),
        "detection_cut": None if detection is None else detection_cut(detection, logit),
        "double": DOUBLE,
    }


def _slot_of(program: Program) -> list[int]:
    return sorted(range(len(program.columns)), key=program.columns.__getitem__)


def _logit(probabilities: list[float]) -> list[float]:
    import torch  # Its logarithm and Python's can differ in the last bit.

    return torch.tensor(probabilities, dtype=torch.float64, device="cpu").logit().tolist()


def _comment(line: str) -> str:
    """A printable line, escaped so that after `//` it holds no trigraph and does not continue on the next."""
    return re.sub(r"(?<=\?)\?|\\(?= *$)", lambda found: f"\\u{ord(found[0]):04x}", line)
