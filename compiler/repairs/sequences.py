"""Splits off the rules that `previous` and `next` link, and compiles them to automata.

    softmax of O, B, I                          states O, B and I
    I -> previous B or previous I       ->      I may follow B or I, and cannot come first

The other rules go to a repair as usual, and hold step by step.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from operator import or_

import numpy as np
from numpy.typing import NDArray

from ...runtime.stored.manifest import Settings
from ...runtime.stored.rules import (
    EXISTS,
    NEXT,
    PREVIOUS,
    REMEMBERED,
    Labels,
    Statement,
    is_negated,
    label_of,
    links_steps,
    literal_of,
    written_rules,
)
from ...runtime.stored.sequences import MOST_STATES, Chain, SequenceRules
from ...runtime.text import counted
from ..diagrams.compiling import Effort, Oversized, compile_diagram, components
from ..frontend.ir import RuleSet, columns_in, labels_in
from ..passes.resolve import Contradiction
from ..support.bit_sets import bit_set, members_of
from ..support.diagnostics import CompileError
from ..support.limits import Budget

_Bits = NDArray[np.bool_]
_State = frozenset[int]
# Of the sets of states that the search for an impossible input meets.
_MOST_REACHED = 100_000
_COUNTED_PAST = 15


def split_sequence(rules: RuleSet, settings: Settings, budget: Budget) -> RuleSet:
    temporal = [origin for origin, each in enumerate(rules.statements) if links_steps([each])]
    if not temporal:
        return rules
    for is_refused, message in (
        (
            settings.repair == "ordered",
            "ordered repair decides each row on its own, so it cannot enforce a rule between steps; "
            "leave out --repair ordered, and any order, seed or coherency",
        ),
        (settings.has_detection_column, "a rule between steps cannot be combined with a detection score"),
        (bool(rules.outputs), "a rule between steps cannot be combined with `output` lines"),
    ):
        if is_refused:
            raise rules.error(message, temporal[:1], "")
    parts, fixed = written_rules(rules.statements), set(settings.fixed)
    # A rule that asks only whether there is a neighbouring step can go with any label.
    scopes = [columns_in(rules.statements[each.start : each.stop]) or {0} for each in parts]
    scopes += (set(head.classes) for head in rules.labels.softmax)
    chains, linked = [], set[int]()
    for group in components([Statement(0, 0, tuple(map(literal_of, scope))) for scope in scopes], fixed):
        origins = [origin for number in group if number < len(parts) for origin in parts[number]]
        if own := sorted(set(origins).intersection(temporal)):
            compiler = _ChainCompiler(rules, [rules.statements[each] for each in origins], fixed, own, budget)
            chains.append(compiler.chain(set().union(*map(scopes.__getitem__, group))))
            linked.update(origins)
    others = tuple(each for origin, each in enumerate(rules.statements) if origin not in linked)
    return replace(rules, statements=others, sequence=SequenceRules(rules.statements, tuple(chains)))


def in_three_steps(statements: Sequence[Statement], width: int) -> list[Statement]:
    """Over one row with a step's labels, then those before it, then those after it: each followed by `it exists`."""
    places = {each: divmod(each, PREVIOUS) for each in labels_in(statements)}
    columns = {each: step * (width + 1) + min(label, width) for each, (step, label) in places.items()}
    return [each.with_labels(columns) for each in statements]


def _shifts(statement: Statement) -> set[int]:
    return {label - label % PREVIOUS for label in statement.labels}


@dataclass
class _ChainCompiler:
    """For linked `statements`. Errors cite the `origins`."""

    rules: RuleSet
    statements: list[Statement]
    fixed: set[int]
    origins: list[int]
    budget: Budget

    def chain(self, columns: set[int]) -> Chain:
        heads = [head.statement for head in self.rules.labels.softmax if not columns.isdisjoint(head.classes)]
        columns |= labels_in(heads)
        # What holds of any input, and so is all that limits the values of the fixed labels.
        given = [each for each in (*heads, *self.rules.assumed) if each.labels <= columns & self.fixed]
        statements, remembered = self._over_two_steps(heads)
        labels = [*sorted(columns), *remembered]
        states = self._labellings(
            [*heads, *given, *(each for each in statements if _shifts(each) <= {0, REMEMBERED})], labels
        )
        values = {label: np.array([label in state for state in states], bool) for label in labels}
        values[EXISTS] = np.ones(len(states), bool)

        # The last row stands for the start of a sequence, and the last column for its end.
        moves = np.ones((len(states) + 1,) * 2, bool)
        for statement in statements:
            if PREVIOUS in _shifts(statement):
                _forbid(moves[:, :-1], statement, PREVIOUS, values)
            elif NEXT in _shifts(statement):
                _forbid(moves.T[:, :-1], statement, NEXT, values)
        self._check_every_input(moves, states, self._labellings(given, sorted(columns & self.fixed)))
        before = [tuple(np.flatnonzero(column).tolist()) for column in moves[:-1].T]
        sets = {each: number for number, each in enumerate(dict.fromkeys(before[:-1]))}
        if sum(map(len, sets)) > self.budget.rules:
            raise self._error(f"the table of moves passes the limit of {self.budget.rules:,} entries (--max-rules)")
        first, true = tuple(np.flatnonzero(moves[-1, :-1]).tolist()), tuple(tuple(sorted(each)) for each in states)
        return Chain(tuple(labels), true, tuple(sets), tuple(map(sets.__getitem__, before[:-1])), first, before[-1])

    def _over_two_steps(self, heads: Sequence[Statement]) -> tuple[list[Statement], list[int]]:
        """In a rule with `previous` and `next`, a label that remembers the step before stands in for the first."""
        wide = [each for each in self.statements if _shifts(each) >= {PREVIOUS, NEXT}]
        memory = {label: label - PREVIOUS + REMEMBERED for label in labels_in(wide) if PREVIOUS <= label < NEXT}
        statements = [each.with_labels(memory) if each in wide else each for each in self.statements]
        for pair in memory.items():
            statements += (
                Statement(0, 0, (literal_of(one),), (literal_of(other),)) for one, other in (pair, pair[::-1])
            )
        for head in heads:  # Or there would be a state for every set of its classes.
            classes = sorted(memory[label + PREVIOUS] for label in head.labels if label + PREVIOUS in memory)
            statements += [Statement(0, 0, tuple(map(literal_of, classes)), bound="at most")] if classes else []
        return statements, sorted(memory.values())

    def _labellings(self, statements: Sequence[Statement], labels: Sequence[int]) -> list[_State]:
        """Those that obey the statements, each as its true labels."""
        if not labels:
            return [frozenset()]
        places = {label: place for place, label in enumerate(labels)}
        local = RuleSet(self.rules.source, Labels(len(labels)), tuple(each.with_labels(places) for each in statements))
        too_many = f"one step has more than the limit of {MOST_STATES:,} valid labellings of the linked labels"
        if any(not each.labels and not each.is_tautology for each in statements):
            raise self._impossible([frozenset()])
        try:
            effort = Effort(self.budget, _COUNTED_PAST)
            compiled = compile_diagram(local, components(local.statements), places.values(), effort)
        except Contradiction:
            raise self._impossible([frozenset()]) from None
        except Oversized:
            raise self._error(too_many) from None
        found: dict[int, list[_State]] = {}
        for part in compiled.diagram.below(compiled.root):
            kind, args = compiled.diagram.parts[part]
            if kind == "literal":
                found[part] = [frozenset([] if is_negated(args[0]) else [labels[label_of(args[0])]])]
                continue
            first, second = found[args[0]], found[args[1]]
            if (len(first) * len(second) if kind == "both" else len(first) + len(second)) > MOST_STATES:
                raise self._error(too_many)
            found[part] = [one | other for one, other in product(first, second)] if kind == "both" else first + second
        # At a tie the earlier state wins: the one with fewer true labels, and then with earlier ones.
        return sorted(found[compiled.root], key=lambda state: (len(state), sorted(state)))

    def _check_every_input(self, moves: _Bits, states: Sequence[_State], inputs: Sequence[_State]) -> None:
        """A search of the sets of states that a sequence can end in, for each length and any fixed labels."""
        following = [bit_set(row) for row in moves]
        fitting = {each: bit_set(np.array([state & self.fixed == each for state in states])) for each in inputs}
        waiting, seen = deque([(following[-1], tuple[_State, ...]())]), {following[-1]}
        while waiting:
            allowed, earlier = waiting.popleft()
            for given, fits in fitting.items():
                then = reduce(or_, map(following.__getitem__, members_of(allowed & fits)), 0)
                if not then >> len(states):
                    raise self._impossible([*earlier, given])
                if then not in seen:
                    seen.add(then)
                    waiting.append((then, (*earlier, given)))
            if len(seen) * len(inputs) > _MOST_REACHED:
                raise self._error("a short search could not show that every input has a valid sequence")

    def _impossible(self, inputs: Sequence[_State]) -> CompileError:
        message = f"no sequence of {counted(len(inputs), 'step')} obeys these rules"
        if self.fixed & columns_in(self.statements):
            steps = (self.rules.literals_as_written(map(literal_of, sorted(each))) or "none" for each in inputs)
            message += f" if the fixed labels that are true are, step by step: {'; '.join(steps)}"
        return self._error(message)

    def _error(self, message: str) -> CompileError:
        return self.rules.error(message, self.origins, "this rule links the steps too", 5)


def _forbid(moves: _Bits, statement: Statement, shift: int, values: dict[int, _Bits]) -> None:
    """`moves` has a column for each state of a step, and a row for each state of its neighbour, or for none."""

    def tallies(is_neighbour: bool) -> NDArray[np.int64]:
        """For each state, how many of the literals are true, or -1 if the condition is false."""

        def truths(literals: Iterable[int]) -> Iterable[_Bits]:
            for literal in (each for each in literals if (shift <= label_of(each) < shift + PREVIOUS) == is_neighbour):
                own = values[label_of(literal) - (shift if is_neighbour else 0)]
                yield (np.append(own, False) if is_neighbour else own) ^ is_negated(literal)

        none = np.zeros(moves.shape[not is_neighbour], np.int64)
        return np.where(sum(truths(statement.escapes), none) > 0, -1, sum(truths(statement.literals), none))

    theirs, ours = tallies(True), tallies(False)
    for one, other in product(set(theirs.tolist()) - {-1}, set(ours.tolist()) - {-1}):
        if one + other not in statement.allowed:
            moves[np.ix_(theirs == one, ours == other)] = False
