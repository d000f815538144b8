"""The manifest: everything an artefact says about itself, as versioned JSON. docs/format.md describes it."""

import hashlib
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType, structs

from ..errors import ShieldError
from .group_rules import GroupRules, Run
from .outputs import Gate, are_well_formed
from .plan import MAX_LABELS, Nearest, Plan, Program
from .rules import Labels, Naturals, Statement, Strata, label_of
from .sequences import SequenceRules

FORMAT = 3
_MISFIT = "its manifest is damaged: the parts do not fit together"

Coherency = Literal["strong", "pishield", "none"]
Scores = Literal["probabilities", "logits"]
Repair = Literal["ordered", "optimal", "nearest"]
Probability = Annotated[float, Meta(gt=0, lt=1)]


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The options that shaped a shield, with files read and labels given as tensor columns."""

    order: str
    seed: int
    coherency: Coherency
    scores: Scores
    range_check: bool
    repair: Repair = "ordered"
    # One for each column, or none if all are 0.5.
    thresholds: tuple[Probability, ...] = ()
    fixed: Naturals = ()
    detection_label: bool = False
    detection_forced: bool = False
    detection_threshold: Probability | None = None

    @property
    def has_detection_column(self) -> bool:
        return self.detection_label or self.detection_threshold is not None

    @property
    def checks_range(self) -> bool:
        return self.range_check and self.scores != "logits"

    def threshold(self, column: int) -> float:
        if column == 0 and self.detection_threshold is not None:
            return self.detection_threshold
        return self.thresholds[column] if self.thresholds else 0.5


class Manifest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: int = FORMAT
    versions: dict[str, str]
    text: str
    sha256: str
    labels: Labels
    settings: Settings
    statements: tuple[Statement, ...]
    order: Naturals
    strata: Strata
    plan: Plan
    # From format 2 on: the text of each included file, by its path from the rule file's folder;
    includes: dict[str, str] = {}
    # what is taken to hold of the fixed labels; and the seal of integrity.py.
    assumed: tuple[Statement, ...] = ()
    seal: str | UnsetType = UNSET
    # From format 3 on.
    outputs: tuple[Gate, ...] = ()
    sequence: SequenceRules | None = None

    @property
    def written(self) -> tuple[Statement, ...]:
        """Every rule. `statements` leaves out those that link the steps of a sequence."""
        return self.sequence.statements if self.sequence else self.statements

    @property
    def linked(self) -> tuple[Statement, ...]:
        """The rules that the scan over the steps enforces."""
        if not self.sequence:
            return ()
        stepwise = set(self.statements)
        return tuple(each for each in self.sequence.statements if each not in stepwise)

    @property
    def decided_by_scan(self) -> list[int]:
        return sorted(self.sequence.columns.difference(self.settings.fixed)) if self.sequence else []

    @property
    def given(self) -> tuple[int, ...]:
        """The labels that the others yield to, whatever their scores."""
        return (
            (0, *self.settings.fixed)
            if self.plan.nearest and self.plan.nearest.keeps_detection
            else self.settings.fixed
        )

    @property
    def num_rules(self) -> int:
        return sum(len(head.rules) for stratum in self.strata for head in stratum)


class _Stored(Manifest, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """From format 2 on, these stand for some of the rules of the strata."""

    runs: tuple[Run, ...] | UnsetType = UNSET


class _Header(Struct):
    format: int


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def encode(manifest: Manifest) -> bytes:
    groups = GroupRules(manifest.statements if manifest.format > 1 else (), manifest.order)
    strata, runs = groups.packed(manifest.strata)
    fields = structs.asdict(structs.replace(manifest, strata=strata))
    return msgspec.json.encode(_Stored(**fields, runs=runs or UNSET))


def _unpacked(stored: _Stored) -> Manifest:
    fields = structs.asdict(stored)
    if runs := fields.pop("runs"):
        try:
            fields["strata"] = GroupRules(stored.statements, stored.order).unpacked(stored.strata, runs)
        except KeyError:
            raise ShieldError(_MISFIT) from None
    return Manifest(**fields)


def decode(data: bytes) -> Manifest:
    """Code is generated from the result, so every number that reaches a template is checked here."""
    try:
        version = msgspec.json.decode(data, type=_Header).format
        if version > FORMAT:
            raise ShieldError(
                f"it has format version {version}, and this shieldc reads up to {FORMAT}; upgrade shieldc"
            )
        manifest = _unpacked(msgspec.json.decode(data, type=_Stored))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        advice = "; if a later shieldc wrote it, upgrade shieldc" if "unknown field" in str(error) else ""
        raise ShieldError(f"its manifest is damaged: {error}{advice}") from error
    if version < 1 or (version == 1) != (manifest.seal is UNSET) or not _is_consistent(manifest):
        raise ShieldError(_MISFIT)
    return manifest


def _is_consistent(manifest: Manifest) -> bool:
    count, classes = manifest.labels.count, manifest.labels.classes
    heads = [head for stratum in manifest.strata for head in stratum]
    rules = [rule for head in heads for rule in head.rules]
    placed = [
        *manifest.statements,
        *manifest.written,
        *manifest.assumed,
        *(head.statement for head in manifest.labels.softmax),
    ]
    used = {*manifest.order, *manifest.settings.fixed, *classes}
    used.update(*(statement.labels for statement in manifest.statements + manifest.assumed))
    used.update(label for head in heads for label in (head.label, head.pivot or 0, *head.reads))
    used.update(label_of(rule.head) for rule in rules)
    return (
        max(used, default=0) < count <= MAX_LABELS + 1
        and manifest.sha256 == digest(manifest.text)
        and len(manifest.settings.thresholds) in (0, count)
        and all(origin < len(manifest.statements) for rule in rules for origin in rule.origins)
        and {each.file for each in placed} | {gate.file for gate in manifest.outputs} <= {"", *manifest.includes}
        and len(set(classes)) == len(classes)
        and are_well_formed(manifest.outputs, count - manifest.settings.has_detection_column)
        and (manifest.sequence is None or manifest.sequence.is_well_formed(count))
        and _has_fitting_plan(manifest)
    )


def _has_fitting_plan(manifest: Manifest) -> bool:
    correct, with_goal, count = manifest.plan.correct, manifest.plan.with_goal, manifest.labels.count
    nearest, repair = manifest.plan.nearest, manifest.settings.repair
    if (nearest is not None) != (repair == "nearest") or (manifest.labels.softmax and not nearest):
        return False
    if nearest and not _has_fitting_diagrams(manifest, nearest):
        return False
    if with_goal is None:
        return (
            _fits_weighing(manifest, nearest)
            if nearest
            else repair == "optimal" and _is_diagram_program(correct, count)
        )
    ops = ("min", "max", "not", *(["exclude"] if manifest.format > 1 else []))
    return repair != "optimal" and all(
        len(program.strata) == len(manifest.strata)
        and program.is_well_formed(count)
        and not program.constants
        and all(step.op in ops for steps in program.strata for step in steps)
        for program in (correct, with_goal)
    )


def _is_diagram_program(program: Program, count: int) -> bool:
    has_shape = len(program.columns) == count and len(program.strata) == len(program.constants) == 3
    return has_shape and program.cost not in range(program.ruled, count) and _can_be_moved(program, count)


def _can_be_moved(program: Program, count: int) -> bool:
    """Where it runs inside another routine, the columns that are in no rule have no slot."""
    unruled, steps = range(program.ruled, count), [step for stratum in program.strata for step in stratum]
    return (
        program.is_well_formed(count)
        and count not in program.columns[:count]
        and all(step.op != "exclude" for step in steps)
        and all(step.out >= count or step.out + step.size <= program.ruled for step in steps)
        and set(unruled).isdisjoint(slot for step in steps for arg in step.args for slot in arg)
    )


def _has_fitting_diagrams(manifest: Manifest, nearest: Nearest) -> bool:
    diagrams = filter(None, (nearest.decide, nearest.rest))
    return (
        manifest.format > 1
        and all(each.ruled and _is_diagram_program(each, manifest.labels.count) for each in diagrams)
        and (nearest.too_large is None or nearest.too_large[0] < len(manifest.statements))
    )


def _fits_weighing(manifest: Manifest, nearest: Nearest) -> bool:
    program, count, classes = manifest.plan.correct, manifest.labels.count, set(manifest.labels.classes)
    ruled, bounded = program.columns[: program.ruled], len(nearest.highest)
    forced, derive = slice(bounded, bounded + len(nearest.forced)), nearest.derive
    decided = nearest.decide.columns[: nearest.decide.ruled] if nearest.decide else ()
    reached = set(decided)
    heads = tuple(column for head in manifest.labels.softmax if head.classes[0] in reached for column in head.classes)
    sigmoid = len(ruled) - len(heads)
    return (
        _can_be_moved(program, count)
        and (len(program.columns), len(program.strata)) == (count, 1)
        and nearest.plain <= bounded == len(nearest.lowest) <= forced.stop <= sigmoid
        and all(slot < program.ruled or count <= slot < program.slots for slot in nearest.highest + nearest.lowest)
        and tuple(map(label_of, nearest.forced)) == ruled[forced]
        and classes.isdisjoint(ruled[:sigmoid])
        and heads == ruled[sigmoid:]
        and bounded <= nearest.plain + len(decided) - len(heads) <= sigmoid
        and decided == ruled[nearest.plain :][: len(decided) - len(heads)] + ruled[sigmoid:]
        and len(manifest.strata) == (len(derive.strata) - 1 if derive else 0)
        and (not derive or (_can_be_moved(derive, count) and set(ruled).issuperset(derive.columns[: derive.ruled])))
    )
