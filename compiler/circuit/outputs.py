"""From corrected scores to the probabilities of the outputs, and to the most specific answer.

    output animal = cat or dog                  animal = cat + dog
    output thing = animal or car        ->      thing = animal + car
    output busy = thing and not parked          busy = min(thing, 1 - parked)

Classes of one head exclude each other, so an `or` of them is their sum.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.outputs import ClassSet, class_sets, heads_with_outputs
from ...runtime.stored.rules import is_negated, label_of
from .decoding import nan_or_zero
from .formulas import Value, constant, number, select
from .guard import check_nan, check_range
from .nodes import Circuit
from .routines import Builder, Routine
from .scale import Scale
from .softmax import Heads
from .sums import add_circuit, added


@dataclass(frozen=True)
class MostSpecific:
    """For one head. The routine loads one more column, the confidence, and its result is a place in `answers`."""

    routine: Routine
    answers: tuple[int, ...]


def outputs_routine(manifest: Manifest) -> Routine:
    outputs = _Outputs(manifest, manifest.labels.count)
    return outputs.build.routine(outputs.results)


def answering_heads(manifest: Manifest) -> list[int]:
    """The number of each head that has outputs, or of the only one."""
    if len(manifest.labels.softmax) == 1:
        return [0]
    sets = class_sets(manifest.outputs, manifest.labels, manifest.settings.has_detection_column)
    return heads_with_outputs(manifest.outputs, sets)


def most_specific_routines(manifest: Manifest) -> dict[int, MostSpecific]:
    return {
        head: _Outputs(manifest, manifest.labels.count + 1).most_specific(head) for head in answering_heads(manifest)
    }


class _Outputs:
    """Builds a routine that loads the sigmoid labels first, then the classes, and then any further column."""

    def __init__(self, manifest: Manifest, loaded: int) -> None:
        self._manifest, self._gates, width = manifest, manifest.outputs, manifest.labels.count
        self._shift, classes = manifest.settings.has_detection_column, manifest.labels.classes
        self._sets = class_sets(self._gates, manifest.labels, self._shift)
        self._named = [number for number, gate in enumerate(self._gates) if gate.name]
        columns = [*sorted(set(range(width)).difference(classes)), *classes, *range(width, loaded)]
        self.build = build = Builder.on_columns(manifest, columns)
        build.widens = True
        build.run((), 1.0)
        sigmoid, self._classes = range(width - len(classes)), range(width - len(classes), width)
        self._heads = Heads(build, manifest, self._classes)

        read = {label_of(each) + self._shift for gate in self._gates for each in gate.literals}
        checked = [slot for slot, column in enumerate(columns[:width]) if column in read or slot in self._classes]
        checks = build.new(check_range if manifest.settings.checks_range else check_nan, checked)
        (self._nan,) = build.new(nan_or_zero, build.reduce("add", [checks]), note="NaN for an invalid row, and else 0.")
        probabilities: Sequence[int] = range(width)
        if (scale := Scale(manifest.settings, [])).is_logits:
            shares = self._heads.probabilities(build.spare(len(classes)), self._classes) if classes else ()
            probabilities = [*build.new(lambda logit: scale.truth(scale.limited(logit)), sigmoid), *shares]
        self._probabilities = dict(zip(columns, probabilities, strict=False))
        scores = self._formulas(self._sums(self._probabilities))
        self.results = build.new(_reported, scores, [self._nan])

    def most_specific(self, head: int) -> MostSpecific:
        build, labels, classes = self.build, self._manifest.labels, self._manifest.labels.softmax[head].classes
        is_top = dict(zip(labels.classes, self._heads.is_top, strict=True))
        has_top = self._sums(is_top)
        # The fewest classes first. At a tie the earlier output wins, which the later may be made of.
        found = sorted(
            (len(each.classes), labels.count + place, has_top[gate], self.results[place])
            for place, gate in enumerate(self._named)
            if (each := self._sets.get(gate)) and each.head == head
        )
        leaves = [(1, column, is_top[column], self._probabilities[column]) for column in classes]
        _, answers, tops, probabilities = zip(*leaves, *found, strict=True)

        def rank(has_top: Value, probability: Value, confidence: Value) -> Value:
            """0 unless it holds the top class and is sure enough. A more specific answer ranks higher."""
            countdown = constant("specificity", lambda _: range(len(answers), 0, -1))
            return select(confidence > probability, number(0), has_top * countdown)

        best = build.reduce("max", [build.new(rank, tops, probabilities, [labels.count])])
        return MostSpecific(build.routine(build.new(lambda rank, nan: rank + nan, best, [self._nan])), answers[::-1])

    def _sums(self, slot_of: Mapping[int, int]) -> dict[int, int]:
        """For each gate that is an `or` of classes, the slot of the sum of theirs."""
        circuit, sums, raised = Circuit(), dict[int, int](), dict[int, int]()
        depths: dict[int, int] = {}
        for gate, whole in self._sets.items():
            inner = sorted({label_of(each) for each in self._gates[gate].gates})
            parts, others = _disjoint_parts(whole, {each: self._sets[each] for each in inner})
            terms = [*map(sums.__getitem__, parts), *(circuit.leaf("score", slot_of[each]) for each in others)]
            sums[gate] = added(circuit, terms, depths)
            # Rounding could leave a sum below that of a set which it overlaps, and so was not made from.
            below = [raised[each] for each in inner if each not in parts or raised[each] != sums[each]]
            raised[gate] = circuit.combine("max", [sums[gate], *below])
        slots = add_circuit(self.build, circuit, [*sums.values(), *raised.values()])
        found: Sequence[int] = slots[: len(sums)]
        if raised != sums:
            found = self.build.new(lambda raised, total: raised.straight_through(total), slots[len(sums) :], found)
        return dict(zip(sums, found, strict=True))

    def _formulas(self, sums: Mapping[int, int]) -> list[int]:
        """The slot of each output."""
        circuit, nodes = Circuit(), list[int]()

        def operand(literal: int, node: int) -> int:
            return circuit.negation(node) if is_negated(literal) else node

        for place, gate in enumerate(self._gates):
            if gate.name and place in sums:
                nodes.append(circuit.leaf("score", sums[place]))
                continue
            slots = (self._probabilities[label_of(each) + self._shift] for each in gate.literals)
            operands = [*map(operand, gate.literals, (circuit.leaf("score", slot) for slot in slots))]
            operands += (operand(each, nodes[label_of(each)]) for each in gate.gates)
            nodes.append(circuit.combine("max" if gate.is_or else "min", operands))
        return add_circuit(self.build, circuit, [nodes[gate] for gate in self._named])


def _disjoint_parts(whole: ClassSet, inner: Mapping[int, ClassSet]) -> tuple[list[int], Iterable[int]]:
    """The largest inner gates that share no class, and the classes that those leave."""
    parts, left = [], set(whole.classes)
    for gate in sorted(inner, key=lambda gate: -len(inner[gate].classes)):
        if left >= inner[gate].classes:
            left -= inner[gate].classes
            parts.append(gate)
    return parts, sorted(left)


def _reported(probability: Value, nan: Value) -> Value:
    """A sum may round to just over 1."""
    return (probability.at_least(0).at_most(1) + nan).straight_through(probability)
