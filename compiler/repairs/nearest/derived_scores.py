"""Runs the program of deriving.py inside a routine, on slots of its own, with a goal or without.

With a goal the program runs twice. `if_true` sees each label that the goal makes false as certainly false, so a rule
counts only if the goal makes its whole body true. `if_false` sees each label that the goal makes true as certainly
true, so those drop out of the bodies. A head takes its score from the run that its own goal names.
"""

import math
from itertools import chain

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import Program
from ...circuit.definition import NO_GOAL
from ...circuit.formulas import Value, apply, number, select
from ...circuit.routines import Builder, written
from ...circuit.softmax import Heads


def _infinite(condition: Value) -> Value:
    """Not a product with infinity, which OpenVINO would multiply out to NaN."""
    return select(condition, number(math.inf), number(-math.inf))


class DerivedScores:
    def __init__(self, build: Builder, manifest: Manifest, program: Program) -> None:
        self._build, self._manifest, self._program = build, manifest, program
        self._labels, self._width = program.columns[: program.ruled], manifest.labels.count
        # One more slot holds the score of a certain label.
        self._inputs = build.spare(program.ruled + 1)
        self._slot_of = self._room(self._inputs)
        self._classes = range(len(build.scale.thresholds), len(build.ruled))
        self._fixed = set(manifest.given)
        self._score_slot = {column: slot for slot, column in enumerate(build.program.columns)}
        self._own_slot = {
            each: slot for each, slot in zip(self._labels, self._inputs, strict=False) if each not in self._fixed
        }

    @property
    def allowed_classes(self) -> list[int]:
        """For each class, a slot that is true unless it is ruled out. Empty if none can be."""
        slots = [self._own_slot.get(self._build.program.columns[slot], self._inputs[-1]) for slot in self._classes]
        return slots if set(slots) - {self._inputs[-1]} else []

    def add_steps(self, takes_goal: bool) -> None:
        """One stratum, after which the ruled slots hold the derived scores."""
        build, sigmoid = self._build, range(self._classes.start)
        build.map(lambda score: score, self._inputs, self._sources(), note="Heads are raised in slots of their own.")
        build.run((), build.scale.total)
        with build.stratum():
            if takes_goal:
                self._add_steps_with_goal()
            else:
                build.add_moved(chain(*self._program.strata), self._slot_of, is_on_logits=False)
            derived = [self._own_slot.get(build.program.columns[slot], slot) for slot in sigmoid]
            build.map(lambda score: score, sigmoid, derived, note="Back to the labels' slots.")

    def _room(self, inputs: range) -> list[int]:
        slot_of = self._build.room_for(self._program, inputs[:-1])
        if len(self._program.columns) > self._width:
            slot_of[self._width] = inputs[-1]
        return slot_of

    def _sources(self) -> list[int]:
        """What each input starts as. A class starts as allowed."""
        build, source = self._build, {label: self._score_slot[label] for label in self._labels}

        def given(score: Value) -> Value:
            """A fixed label is certain, and leaves the least of a body's other scores as it is."""
            return _infinite(score > build.scale.middle)

        def given_class(is_top: Value) -> Value:
            """So is a fixed class."""
            return _infinite(is_top > 0)

        (certain,) = build.spare(1)
        build.fill(certain, number(build.scale.certain), "The score of a certain label.")
        fixed = [label for label in self._labels if label in self._fixed and source[label] not in self._classes]
        fixed_classes = [label for label in self._labels if label in self._fixed and source[label] in self._classes]
        source.update(zip(fixed, build.new(given, [source[label] for label in fixed]), strict=True))
        if fixed_classes:
            is_top = Heads(build, self._manifest, self._classes).is_top
            tops = [is_top[self._classes.index(source[label])] for label in fixed_classes]
            source.update(zip(fixed_classes, build.new(given_class, tops), strict=True))
        return [certain if slot in self._classes else slot for slot in source.values()] + [certain]

    def _add_steps_with_goal(self) -> None:
        build, inputs = self._build, self._inputs

        def ceiling(goal: Value) -> Value:
            return _infinite(goal > 0)

        def if_false(score: Value, goal: Value) -> Value:
            return score.at_least(_infinite(goal > NO_GOAL))

        def by_goal(score: Value, goal: Value, if_true: Value, if_false: Value) -> Value:
            """A rule that the goal breaks binds fully, like a fact."""
            finite = select(apply("eq", if_false, math.inf), score.at_least(build.scale.certain), if_false)
            return select(goal > 0, if_true, finite)

        (no_goal,) = build.spare(1)
        build.fill(no_goal, number(NO_GOAL), "A goal has no say in fixed labels and classes.")
        has_goal = {label for label in self._own_slot if self._score_slot[label] not in self._classes}
        goals = [self._width + label if label in has_goal else no_goal for label in self._labels] + [no_goal]
        ceilings = build.new(ceiling, goals)
        true, false = build.step("min", [inputs, ceilings]), build.new(if_false, inputs, goals)
        true_slots, false_slots = self._room(true), self._room(false)
        for step in chain(*self._program.strata):
            build.add_moved([step], true_slots, is_on_logits=False)
            build.add_moved([step], false_slots, is_on_logits=False)
            # A head that the goal makes false stays so for those that read it.
            if (heads := written(step)).stop <= self._program.ruled:
                raised = true[heads.start : heads.stop]
                build.step("min", [raised, ceilings[heads.start : heads.stop]], raised)
        build.map(by_goal, inputs, inputs, goals, true, false)
