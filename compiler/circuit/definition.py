"""All that a shield computes. A target renders this, and never looks at a repair or an option."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.plan import Program
from ...runtime.stored.rules import Statement, first_parts, stratum_numbers
from .decoding import labels_routine, satisfied_routine, truths_routine
from .exclusions import has_cliques, in_closed_form
from .floats import DTYPES, DType, rounded
from .formulas import Formula, Value, select
from .guard import Guard, guard_of, nan_if_out_of_range
from .outputs import MostSpecific, most_specific_routines, outputs_routine
from .routines import Builder, Routine
from .scale import Scale
from .scan import Scan

NO_GOAL = 0.5
_RANGE_ERROR = (
    "expected probabilities in [0, 1]; clip or rescale scores such as cosines, "
    "or for logits, compile with --scores logits"
)


@dataclass(frozen=True)
class SourceGradient:
    """The gradient of strata that only take minima and maxima: each result has that of the one input that it equals.

    A target finds that input by running the strata on keys, which sort like the scores and also name their column.
    A program may read one more column, which holds `certain`. Keys are made from scores that went through `centre`.
    """

    correct: Program
    with_goal: Program
    certain: float
    centre: Formula | None
    uncentre: Formula | None


@dataclass(frozen=True)
class Likelihood:
    """The losses work in float32 or float64, and the marginals in float64."""

    # Its one result is minus the log of the probability that the rules hold.
    semantic_loss: Routine
    # It loads the scores and then the goal. Its results are the row's loss, and 1 if the goal breaks the rules.
    nll: Routine
    # The same in about half the time, for a goal with no unknown label.
    nll_of_whole_goal: Routine
    marginals: Routine


@dataclass(frozen=True)
class GoalRoutines:
    """Each loads the scores and then a goal of 1, 0 or `NO_GOAL` for each label."""

    all_strata: Routine
    # For a call that stops early, and so must put back each column whose stratum, below, is a later one.
    first_strata: Routine
    stratum_of: tuple[int, ...]


@dataclass(frozen=True)
class Training:
    """What a repair offers to training. Without `source_gradient`, gradients come from following the routine itself."""

    source_gradient: SourceGradient | None = None
    likelihood: Likelihood | None = None
    # Why a call that needs a "goal" is refused, or one that needs the "likelihood", whose name fills the braces.
    refusals: Mapping[str, str] = field(default_factory=dict)
    # How many strata a caller counts. With neither a source gradient nor these routines, a goal changes nothing.
    strata: int = 0
    goals: GoalRoutines | None = None


@dataclass(frozen=True)
class Definition:
    width: int
    # What the scores are, in a word.
    scores: str
    statements: tuple[Statement, ...]
    correct: Routine
    # Cliques run ahead of their strata, and so does what reads them. This is then each column's stratum, or 0 for the
    # core: a call that stops before it must put back what the strata found in that column's slot.
    stratum_of: tuple[int, ...]
    training: Training
    # Why a score outside [0, 1] is refused, if it is, and why a dtype is.
    range_error: str
    dtype_errors: Mapping[DType, str]
    guard: Guard
    # Where that error cannot be raised, the other methods read scores through this.
    in_range: Formula | None
    # Positive for each rule that a row obeys, if there are any. Likewise for the assumptions, with their lines.
    satisfied: Routine | None
    assumptions: Routine | None
    assumption_places: tuple[str, ...]
    # Of every column's score: its label, and for rule losses its truth and that of its negation.
    is_true: Formula
    truth: Formula
    falsity: Formula
    # Of column 0's score: whether the rules apply to the row. The routine itself already heeds it.
    applies: Formula | None
    # With softmax heads, which link the columns, these replace `is_true`, and `truth` and `falsity`.
    labels: Routine | None
    truths: Routine | None
    # These load corrected scores.
    outputs: Routine | None
    most_specific: Mapping[int, MostSpecific]
    # For rules between steps. It runs after all of the above, which holds step by step.
    scan: Scan | None = None

    def strata_by_slot(self, columns: Sequence[int]) -> list[int]:
        """`stratum_of`, for the slots that those columns are loaded into."""
        return [self.stratum_of[column] for column in columns[: len(self.stratum_of)]]


def start(manifest: Manifest) -> Builder:
    program, classes = in_closed_form(manifest.plan.correct), set(manifest.labels.classes)
    scale = Scale(manifest.settings, (label for label in program.columns[: program.ruled] if label not in classes))
    return Builder(program, manifest.labels.count, scale)


def source_gradient_of(manifest: Manifest, build: Builder, with_goal: Program) -> SourceGradient:
    scale = Scale(manifest.settings, range(manifest.labels.count))
    centre, uncentre = (Formula.of(each) if scale.is_shifted else None for each in (scale.centred, scale.uncentred))
    return SourceGradient(build.program, in_closed_form(with_goal), scale.certain, centre, uncentre)


def finished_routine(manifest: Manifest, build: Builder) -> Routine:
    def pass_undetected(value: Value, given: Value, detection: Value) -> Value:
        """A row that holds no object passes through."""
        return select(Scale(manifest.settings, [0]).is_true(detection), value, given)

    if manifest.settings.detection_threshold is not None:
        build.map(pass_undetected, build.ruled, build.ruled, build.given, [build.program.columns.index(0)])
    # bfloat16 counts no further.
    build.widens |= any(len(each.literals) > 256 for each in manifest.assumed)
    return build.routine()


def finish(manifest: Manifest, build: Builder, training: Training) -> Definition:
    """Adds what is the same for every repair to the routine that one has built."""
    settings, width = manifest.settings, manifest.labels.count
    scale, detector = Scale(settings, range(width)), Scale(settings, [0])
    correct = finished_routine(manifest, build)

    applies = None
    if settings.detection_threshold is not None:
        applies = Formula.of(detector.is_true, "is_detected", "Rows without an object pass, and count as satisfied.")
    return Definition(
        width=width,
        scores=settings.scores,
        statements=manifest.statements,
        correct=correct,
        stratum_of=_stratum_of(manifest) if has_cliques(manifest.plan.correct) else (),
        training=training,
        range_error=_RANGE_ERROR if settings.checks_range else "",
        dtype_errors={
            dtype: f"a threshold rounds to 1 in {dtype}, so no score can pass it; use float32"
            for dtype in DTYPES
            if rounded(max(settings.thresholds, default=0.5), dtype) == 1
        },
        guard=guard_of(manifest, correct, manifest.plan.correct.ruled),
        in_range=nan_if_out_of_range() if settings.checks_range else None,
        satisfied=satisfied_routine(manifest, manifest.statements, bool(applies)) if manifest.statements else None,
        assumptions=satisfied_routine(manifest, manifest.assumed) if manifest.assumed else None,
        assumption_places=tuple(map(place_in_code, first_parts(manifest.assumed))),
        is_true=Formula.of(scale.is_true),
        truth=Formula.of(scale.truth),
        falsity=Formula.of(scale.falsity),
        applies=applies,
        labels=labels_routine(manifest) if manifest.labels.softmax or manifest.sequence else None,
        truths=truths_routine(manifest) if manifest.labels.softmax else None,
        outputs=outputs_routine(manifest) if manifest.outputs else None,
        most_specific=most_specific_routines(manifest),
    )


def place_in_code(statement: Statement) -> str:
    """For a message in generated code, which names neither the rule nor its file."""
    return (
        f"line {statement.line}{' of an included file' if statement.file else ''}"
        if statement.line
        else "--detection-forced"
    )


def _stratum_of(manifest: Manifest) -> tuple[int, ...]:
    numbers = stratum_numbers(manifest.strata)
    return tuple(numbers.get(column, 0) for column in range(manifest.labels.count))
