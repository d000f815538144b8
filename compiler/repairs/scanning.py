"""Lowers the chains of a manifest to a scan: the most probable valid labelling of the whole sequence."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from msgspec import structs

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.plan import Program
from ...runtime.stored.rules import Labels, label_of, literal_of
from ...runtime.stored.sequences import Chain, SequenceRules
from ..circuit.decoding import satisfied_routine
from ..circuit.formulas import Value, number, select
from ..circuit.guard import guard_of
from ..circuit.routines import Builder, Routine
from ..circuit.scale import Scale
from ..circuit.scan import ChainTables, Scan
from ..circuit.softmax import Heads
from ..circuit.sums import add_sums
from .optimal.likelihood import literal_logs
from .optimal.weights import SCALE, bound_weights, weigh_scores
from .sequences import in_three_steps


def lower_scan(manifest: Manifest, sequence: SequenceRules) -> Scan:
    classes, fixed = manifest.labels.classes, set(manifest.settings.fixed)
    linked, program = sequence.columns, manifest.plan.correct
    # Sigmoid labels first, and then whole heads.
    columns = [*sorted(linked.difference(classes)), *(each for each in classes if each in linked)]
    decided = [column for column in columns if column not in fixed]
    others = [column for column in program.columns[: program.ruled] if column not in linked]
    spans = pairwise(accumulate((len(chain.states) for chain in sequence.chains), initial=0))
    return Scan(
        chains=[_tables(chain, range(*span), decided) for chain, span in zip(sequence.chains, spans, strict=True)],
        decided=decided,
        costs=_costs(manifest, sequence, columns, others),
        held=_held(manifest, decided, [column for column in others if column not in fixed]),
        log_costs=_log_costs(manifest, sequence),
        satisfied=_satisfied(manifest, sequence),
        guarded=[*columns, *others],
    )


def _tables(chain: Chain, costs: range, decided: Sequence[int]) -> ChainTables:
    place = {column: at for at, column in enumerate(decided)}
    true = [[place[label] for label in state if label in place] for state in chain.states]
    padded = [own + [len(decided)] * (max(1, *map(len, true)) - len(own)) for own in true]
    every = tuple(range(len(costs)))
    sets = [*(each for each in dict.fromkeys([*chain.sets, chain.last]) if each != every), every]
    numbers = {each: number for number, each in enumerate(sets)}
    after = [numbers[chain.sets[each]] for each in chain.after]
    return ChainTables(costs, chain.first, sets, after, numbers[chain.last], padded)


def _builder(manifest: Manifest, first: Sequence[int], extra: int = 0) -> tuple[Builder, Heads]:
    """It loads these sigmoid labels and heads, then the other columns, and then some that are no scores."""
    width, classes = manifest.labels.count, set(manifest.labels.classes)
    columns = tuple(dict.fromkeys([*first, *range(width + extra)]))
    sigmoid = [column for column in first if column not in classes]
    build = Builder(Program(len(columns), columns, len(sigmoid), ()), len(columns), Scale(manifest.settings, sigmoid))
    build.widens = True
    return build, Heads(build, manifest, range(len(sigmoid), len(first)))


def _state_terms(manifest: Manifest, sequence: SequenceRules, slot_of: Mapping[int, int]) -> list[list[int]]:
    """For each state, the slots of its literals. Of a head, only the class that is true counts."""
    classes, width, terms = set(manifest.labels.classes), manifest.labels.count, []
    for chain in sequence.chains:
        sigmoid = [label for label in chain.labels if label < width and label not in classes]
        for state in chain.states:
            own = sorted({*sigmoid, *classes.intersection(state)})
            terms.append([slot_of[literal_of(label, label not in state)] for label in own])
    return terms


def _costs(manifest: Manifest, sequence: SequenceRules, columns: Sequence[int], others: Sequence[int]) -> Routine:
    def cost_if_false(weight: Value) -> Value:
        """A label costs the size of its weight if it goes against it."""
        return weight.at_least(0)

    def cost_if_true(weight: Value) -> Value:
        return (-weight).at_least(0)

    def barred(cost: Value) -> Value:
        """No path goes against a fixed label."""
        return select(cost > 0, number(math.inf), cost)

    build, heads = _builder(manifest, columns)
    weights = build.spare(len(columns))
    weigh_scores(build, build.scale, weights[: len(build.ruled)], build.ruled)
    heads.weigh(weights[len(build.ruled) :], SCALE)
    bound_weights(build, weights, columns, ())
    slot_of = dict(zip(map(literal_of, columns), build.new(cost_if_true, weights), strict=True))
    false = build.new(cost_if_false, weights[: len(build.ruled)])
    slot_of.update((literal_of(column, True), slot) for column, slot in zip(columns, false, strict=False))
    fixed = [literal for literal in slot_of if label_of(literal) in manifest.settings.fixed]
    slot_of.update(zip(fixed, build.new(barred, [slot_of[each] for each in fixed]), strict=True))
    routine = build.routine(add_sums(build, _state_terms(manifest, sequence, slot_of)))
    guard = guard_of(manifest, routine, len(columns), others)
    assert guard.nan is not None
    return replace(guard.around(routine), after=(), results=(*routine.results, guard.nan))


def _held(manifest: Manifest, decided: Sequence[int], others: Sequence[int]) -> Routine:
    def nan_if_invalid(value: Value, nan: Value) -> Value:
        """One invalid step leaves the whole sequence without an answer."""
        return (value - nan).straight_through(value)

    width, (build, heads) = manifest.labels.count, _builder(manifest, decided, len(decided) + 1)
    decisions, sigmoid = range(width, width + len(decided)), build.ruled
    if sigmoid:
        with build.centred():
            build.map(build.scale.with_margin, sigmoid, sigmoid, decisions[: len(sigmoid)])
    heads.promote(decisions[len(sigmoid) :])
    slot_of, corrected = {column: slot for slot, column in enumerate(build.program.columns)}, [*decided, *others]
    found = build.new(nan_if_invalid, [slot_of[column] for column in corrected], [decisions.stop])
    slot_of.update(zip(corrected, found, strict=True))
    return build.routine([slot_of[column] for column in range(width)])


def _log_costs(manifest: Manifest, sequence: SequenceRules) -> Routine:
    build, ways = literal_logs(manifest)
    logs = add_sums(build, [terms for way in ways for terms in _state_terms(manifest, sequence, way)])
    return build.routine(build.new(lambda log: -log, logs))


def _satisfied(manifest: Manifest, sequence: SequenceRules) -> Routine:
    """The three steps' labels, as 0 and 1, are the columns of a plainer shield."""
    size, statements = manifest.labels.count + 1, in_three_steps(sequence.statements, manifest.labels.count)
    settings = structs.replace(manifest.settings, scores="probabilities", thresholds=())
    return satisfied_routine(structs.replace(manifest, labels=Labels(3 * size), settings=settings), statements)
