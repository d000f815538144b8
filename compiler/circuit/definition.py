"""All that a shield computes. A target renders this, and never looks at a repair or an option."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.plan import Program
from ...runtime.stored.rules import Statement
from .floats import DTYPES, DType, rounded
from .formulas import Formula, Value, apply, select
from .routines import Builder, Routine
from .scale import Scale


@dataclass(frozen=True)
class Tracing:
    """For strata that only pick among scores, so that a target can find each result's source by running them on keys.

    A program may read one more column, which holds `certain`. Keys are made from scores that went through `centre`.
    """

    correct: Program
    with_goal: Program
    certain: float
    centre: Formula | None
    uncentre: Formula | None


@dataclass(frozen=True)
class Training:
    """What a repair offers to training. Without `tracing`, gradients come from following the routine itself."""

    tracing: Tracing | None = None
    # Its results add up to a row's semantic loss, if it is run in float64 with soft minima.
    semantic_loss: Routine | None = None
    # Why a call that needs one of those is refused.
    refusals: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Definition:
    width: int
    # What the scores are, in a word.
    scores: str
    statements: tuple[Statement, ...]
    correct: Routine
    training: Training
    # Why a score outside [0, 1] is refused, if it is, and why a dtype is.
    range_error: str
    dtype_errors: Mapping[DType, str]
    # Of a result and its score. It is needed where minima drop NaNs, or if the routine `loses_nan` anyway.
    keep_nan: Formula
    loses_nan: bool
    # Of every column's score: its label, and for rule losses its truth and that of its negation.
    is_true: Formula
    truth: Formula
    falsity: Formula
    # Of column 0's score: whether the rules apply to the row. The routine itself already heeds it.
    applies: Formula | None


def start(manifest: Manifest) -> Builder:
    program = manifest.plan.correct
    return Builder(program, manifest.labels.count, Scale(manifest.settings, program.columns[: program.ruled]))


def tracing_of(manifest: Manifest, with_goal: Program) -> Tracing:
    scale = Scale(manifest.settings, range(manifest.labels.count))
    centre, uncentre = (Formula.of(each) if scale.is_shifted else None for each in (scale.centred, scale.uncentred))
    return Tracing(manifest.plan.correct, with_goal, scale.certain, centre, uncentre)


def finish(manifest: Manifest, build: Builder, training: Training, loses_nan: bool) -> Definition:
    """Adds what is the same for every repair to the routine that one has built."""
    settings, width = manifest.settings, manifest.labels.count
    scale, detector = Scale(settings, range(width)), Scale(settings, [0])
    checks_range = settings.range_check and not scale.is_logits

    def pass_undetected(value: Value, given: Value, detection: Value) -> Value:
        """A row that holds no object passes through."""
        return select(detector.is_true(detection), value, given)

    def keep_nan(value: Value, score: Value) -> Value:
        """A NaN comes back at its own label."""
        # Selecting is slow in some runtimes, and a difference will do where no score is infinite.
        return value - (score - score) if checks_range else select(apply("is_nan", score), score, value)

    applies = None
    if settings.detection_threshold is not None:
        build.map(pass_undetected, build.ruled, build.ruled, build.given, [build.program.columns.index(0)])
        applies = Formula.of(detector.is_true, "is_detected", "Rows without an object pass, and count as satisfied.")
    return Definition(
        width=width,
        scores=settings.scores,
        statements=manifest.statements,
        correct=build.routine(),
        training=training,
        range_error="expected probabilities in [0, 1]; for logits, compile with --scores logits" * checks_range,
        dtype_errors={
            dtype: f"a threshold rounds to 1 in {dtype}, so no score can pass it; use float32"
            for dtype in DTYPES
            if rounded(max(settings.thresholds, default=0.5), dtype) == 1
        },
        keep_nan=Formula.of(keep_nan),
        loses_nan=loses_nan,
        is_true=Formula.of(scale.is_true),
        truth=Formula.of(scale.truth),
        falsity=Formula.of(scale.falsity),
        applies=applies,
    )
