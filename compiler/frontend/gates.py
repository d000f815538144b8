"""Turns the formulas of outputs into `and` and `or` gates. Unlike clauses, these stay as small as the formula."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from ...runtime.stored.outputs import Gate
from ...runtime.stored.rules import PREVIOUS, label_of, literal_of
from .clauses import Node, TooLarge
from .names import BadLabel

_MOST_GATES = 1_000_000


class _Input(NamedTuple):
    is_gate: bool
    literal: int

    def negated(self) -> "_Input":
        return _Input(self.is_gate, self.literal ^ 1)


class GateList:
    def __init__(self) -> None:
        self.gates: list[Gate] = []
        self._inputs: dict[Node, _Input] = {}

    def add_output(self, node: Node, name: str, formula: str, line: int, file: str) -> Node:
        """Returns the node that the name stands for from now on."""
        known, own = len(self.gates), self._input(node)
        if len(self.gates) == known or own != _Input(True, literal_of(len(self.gates) - 1)):
            own = self._gate(True, [own])
        self.gates[-1] = structs.replace(self.gates[-1], name=name, formula=formula, line=line, file=file)
        # Not the node itself, which another name may stand for too.
        named = replace(node) if node.args else Node("or", (node,), depth=1)
        self._inputs[named] = own
        return named

    def _input(self, node: Node) -> _Input:
        if node.op == "literal":
            if label_of(node.literal) >= PREVIOUS:
                raise BadLabel("an output cannot read `previous` or `next`")
            return _Input(False, node.literal)
        if node not in self._inputs:
            self._inputs[node] = self._converted(node, list(map(self._input, node.args)))
        return self._inputs[node]

    def _converted(self, node: Node, args: list[_Input]) -> _Input:
        if node.op == "not":
            return args[0].negated()
        if node.op == "implies":
            return self._gate(True, [args[0].negated(), args[1]])
        if node.op == "xor":
            odd, *others = args
            for arg in others:
                odd = self._gate(
                    True, [self._gate(False, each) for each in ([odd, arg.negated()], [odd.negated(), arg])]
                )
            return odd
        if node.op != "count":
            return self._gate(node.op == "or", args)
        fewest, too_many = node.allowed.start, node.allowed.stop
        if fewest > len(args) or (fewest == 0 and too_many > len(args)):
            return self._gate(fewest == 0, [args[0], args[0].negated()])
        sides = [self._at_least(fewest, args)] if fewest else []
        sides += [self._at_least(too_many, args).negated()] if too_many <= len(args) else []
        return self._gate(False, sides) if len(sides) > 1 else sides[0]

    def _at_least(self, count: int, args: Sequence[_Input]) -> _Input:
        if count in (1, len(args)):
            return self._gate(count == 1, args)
        # reached[k] says that more than k of the args so far are true.
        reached: list[_Input] = []
        for arg in args:
            more = [arg, *(self._gate(False, [each, arg]) for each in reached[: count - 1])]
            reached = [self._gate(True, [each, *reached[k : k + 1]]) for k, each in enumerate(more)]
        return reached[-1]

    def _gate(self, is_or: bool, inputs: Sequence[_Input]) -> _Input:
        if len(self.gates) == _MOST_GATES:
            raise TooLarge(f"the limit of {_MOST_GATES:,} operators")
        labels, gates = (tuple(each.literal for each in inputs if each.is_gate == kind) for kind in (False, True))
        self.gates.append(Gate(is_or, labels, gates))
        return _Input(True, literal_of(len(self.gates) - 1))
