"""Renders a manifest as torch code. TorchScript files, `.py` files and `Shield` all run this same code."""

from dataclasses import dataclass

from ....runtime.stored.manifest import Manifest, digest
from ....runtime.stored.plan import CERTAIN, OPS, Program
from ..notes import strata_notes, summary
from ..rendering import render
from .replay import optimal_context
from .steps import Listing, listing, stratum_code
from .tables import Tables
from .truth import truth_tables

# Values in a block's table: about the size of a core's own cache.
_CACHED_VALUES = 1 << 18
# A deep, narrow program does better on longer blocks, so that an average step covers this many values...
_VALUES_PER_STEP = 1 << 16
# ...as long as the table stays this small.
_MOST_VALUES = 1 << 23

# The time that TorchScript takes to optimise a method grows faster than its length.
_MOST_STEPS_WRITTEN_OUT = 800

# A key fills the 53 bits of a float64: 20 for the fraction that names its column, 32 for the score, and one
# for the goal. The logarithms of two float32 values differ by 2**-24 or more, and span less than 210.
_KEY_TAGS = 2.0**20
_KEY_SCALE = 9 * 2.0**21
_GOAL_LIFT = 2.0**32

_THRESHOLD_RADIX = 1 << 40
_ROUNDS_TO_ONE_FROM = {"bfloat16": 1 - 2.0**-9 - 2.0**-25, "float16": 1 - 2.0**-12 - 2.0**-25}


@dataclass(frozen=True)
class _Sweep:
    """A program, with its tables named and its steps turned into lines or, if they are many, a listing."""

    slots: int
    loaded: int
    ruled: int
    columns: str
    results: str
    limits: list[tuple[str, str, range]]
    strata: list[list[str]]
    listing: Listing | None


class TorchSource:
    """The torch code for a manifest, and the `tables` that it indexes with."""

    def __init__(self, manifest: Manifest) -> None:
        self.tables = Tables()
        self.anchor = anchor_name(manifest)
        self._manifest = manifest
        settings, plan, width = manifest.settings, manifest.plan, manifest.labels.count
        logits = settings.scores == "logits"
        truth = truth_tables(manifest.statements, width, self.tables)
        self._context = {
            "anchor": self.anchor,
            "settings": settings,
            "width": width,
            "depth": len(plan.correct.strata),
            "ops": OPS,
            "optimal": optimal_context(manifest, self.tables) if settings.repair == "optimal" else None,
            "logits": logits,
            "middle": 0.0 if logits else 0.5,
            "certain": CERTAIN[settings.scores],
            "checks_range": settings.range_check and not logits,
            "thresholds": _thresholds(manifest, self.tables),
            "keys": {
                "tags": _KEY_TAGS,
                "scale": _KEY_SCALE,
                "lift": _GOAL_LIFT,
                "certain": _GOAL_LIFT - 1 + (width + 1) / _KEY_TAGS,
            },
            "correct": _sweep(plan.correct, width, self.tables),
            "with_goal": plan.with_goal and _sweep(plan.with_goal, width, self.tables),
            "truth": truth,
            "block_rows": _program_rows(plan.correct, _CACHED_VALUES),
            "key_rows": _program_rows(plan.with_goal or plan.correct, _CACHED_VALUES // 2),
            "truth_rows": max(16, _CACHED_VALUES * 4 // (truth.reads + width)),
        }

    def script(self) -> str:
        """The methods alone, for TorchScript."""
        return self._methods(scripted=True, notes=[], error="ValueError")

    def module(self, *, commented: bool = True, error: str = "ValueError") -> str:
        """A Python module that defines `Shield`. Unless `commented`, it holds none of the manifest's text."""
        methods = self._methods(scripted=False, notes=strata_notes(self._manifest) if commented else [], error=error)
        header = summary(self._manifest) if commented else []
        return render("torch/module.py.j2", header=header, methods=methods, anchor=self.anchor, tables=self.tables)

    def _methods(self, **flavour: object) -> str:
        return render("torch/methods.py.j2", **self._context, **flavour).rstrip() + "\n"


def anchor_name(manifest: Manifest) -> str:
    """The name of the one buffer. It follows the rules, so that a checkpoint of other rules does not match."""
    rules = [(each.literals, each.condition, each.bound, each.count) for each in manifest.statements]
    return f"rules_{digest(str((manifest.labels.count, rules)))[:8]}"


def _sweep(program: Program, width: int, tables: Tables) -> _Sweep:
    slot_of = {column: slot for slot, column in enumerate(program.columns)}
    floors = range(len(program.columns), len(program.columns) + len(program.floors))
    ceilings = range(floors.stop, floors.stop + len(program.ceilings))
    is_long = sum(map(len, program.strata)) > _MOST_STEPS_WRITTEN_OUT
    return _Sweep(
        slots=program.slots,
        loaded=len(program.columns),
        ruled=program.ruled,
        columns=tables.vector("columns", program.columns),
        results=tables.vector("slots", (slot_of[label] for label in range(width))),
        limits=[
            (op, tables.vector("columns", labels), slots)
            for op, labels, slots in (("sub", program.floors, floors), ("add", program.ceilings, ceilings))
            if labels
        ],
        strata=[] if is_long else [stratum_code(steps, tables) for steps in program.strata],
        listing=listing(program.strata, tables) if is_long else None,
    )


def _program_rows(program: Program, cached_values: int) -> int:
    """How many rows of scores go in a block."""
    reads = [step.size * len(step.args) for steps in program.strata for step in steps]
    amortising = _VALUES_PER_STEP * len(reads) // (sum(reads) + 4 * program.slots)
    largest = _MOST_VALUES // (program.slots + max(reads, default=0))
    rows = min(max(cached_values // program.slots, amortising, 128), max(largest, 16))
    # An odd multiple of 16: vectors stay whole, and slots do not all map to the same cache lines.
    return (rows // 16 | 1) * 16


def _thresholds(manifest: Manifest, tables: Tables) -> dict[str, object] | None:
    thresholds, program = manifest.settings.thresholds, manifest.plan.correct
    if not thresholds:
        return None
    fixed_point = [divmod(int(threshold * _THRESHOLD_RADIX**2), _THRESHOLD_RADIX) for threshold in thresholds]
    ruled = set(program.columns[: program.ruled])
    return {
        "radix": float(_THRESHOLD_RADIX),
        "high": tables.vector("thresholds", (high for high, _ in fixed_point)),
        "low": tables.vector("thresholds", (low for _, low in fixed_point)),
        "ruled": tables.vector("ruled", (int(label in ruled) for label in range(len(thresholds)))),
        "unusable": [dtype for dtype, limit in _ROUNDS_TO_ONE_FROM.items() if max(thresholds) >= limit],
    }
