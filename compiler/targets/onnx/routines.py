"""Translates a shield's steps and maps into ONNX nodes."""

from itertools import chain

import numpy as np

from ...circuit.definition import Definition
from ...circuit.exclusions import by_doubling
from ...circuit.formulas import Formula
from ...circuit.routines import Map, Routine
from .constants import FloatConstants
from .graph import Graph
from .ops import add_formula
from .slot_refs import Ref, in_one_matrix, matrix_of, pick, pool, refs_in, stack

_STEPS = {"min": "Min", "max": "Max", "not": "Sub", "add": "Sum", "sub": "Sub"}
# Up to this many results, a node for each beats copying their operands together.
_MOST_SINGLE_RESULTS = 10
# Past this many operands, one gather and a reduction beat a gather for each.
_MOST_SEPARATE_OPERANDS = 24
# From this share of a matrix's slots on, a formula of all of them beats copying out those that are wanted.
_LEAST_SHARE = 0.9


def add_shield(graph: Graph, definition: Definition, scores: str) -> str:
    """Adds the shield's nodes, and returns the corrected scores. Both have the shape (batch, labels)."""
    return add_routine(graph, definition.guard.around(definition.correct), scores)


def add_routine(graph: Graph, routine: Routine, scores: str) -> str:
    width = len(routine.columns)
    transposed = graph.node("Transpose", scores, perm=(1, 0))
    # The shape stays. Without this, ONNX Runtime moves the transposition past a formula, and then does it twice.
    columns = refs_in(graph.node("Reshape", transposed, graph.constant([width, -1])), width)
    table = {slot: columns[column] for slot, column in enumerate(routine.columns)}
    floats = FloatConstants(graph, pick(graph, columns[:1]))
    total = floats.matrix([[routine.total]])
    for step in chain.from_iterable(map(by_doubling, routine.steps)):
        operands = [[table[slot] for slot in arg] for arg in step.args]
        if isinstance(step, Map):
            table.update(
                zip(step.out, _add_map(floats, step.formula, operands, len(step.out), columns[0]), strict=True)
            )
        else:
            table.update(enumerate(_add_step(graph, step.op, operands, total), step.out))
    return graph.node("Transpose", stack(graph, [table[slot] for slot in routine.results]), perm=(1, 0))


def _add_map(floats: FloatConstants, formula: Formula, operands: list[list[Ref]], size: int, any_ref: Ref) -> list[Ref]:
    graph = floats.graph
    read = {value.name for value in formula.without("straight_through").uses if value.op == "input"}
    whole = [refs for name, refs in zip(formula.inputs, operands, strict=True) if name in read and len(refs) == size]
    is_uniform = all(value.is_scalar for value in formula.uses if value.op == "constant")
    if is_uniform and len(operands) == len(whole) == 1 and _is_most_of_a_matrix(whole[0]):
        matrix, _, height = whole[0][0]
        result = add_formula(floats, formula, [matrix], np.arange(height)[:, None])
        return [(result, number, height) for _, number, _ in whole[0]]
    # Elements go in the order in which the least scattered operand lies, which often spares copying it.
    leader = min(whole, key=lambda refs: len(set(map(matrix_of, refs))), default=[any_ref] * size)
    order = sorted(range(size), key=leader.__getitem__)
    inputs = [stack(graph, [refs[each] for each in order] if len(refs) == size else refs) for refs in operands]
    result = add_formula(floats, formula, inputs, np.array(order)[:, None])
    if not whole:
        result = graph.node("Expand", result, graph.node("Shape", stack(graph, leader)))
    return [(result, number, size) for number in np.argsort(order).tolist()]


def _is_most_of_a_matrix(refs: list[Ref]) -> bool:
    _, _, height = refs[0]
    return in_one_matrix(refs) and len(refs) >= _LEAST_SHARE * height


def _add_step(graph: Graph, op: str, operands: list[list[Ref]], total: str) -> list[Ref]:
    size, is_min_max = len(operands[0]), op in ("min", "max")

    def combine(inputs: list[str]) -> str:
        # Padding repeats an operand of a minimum or maximum.
        return graph.node(
            _STEPS[op], *([total] if op == "not" else []), *(dict.fromkeys(inputs) if is_min_max else inputs)
        )

    def reduce(stacked: str, keepdims: int) -> list[Ref]:
        return refs_in(graph.reduce(_STEPS[op], stacked, keepdims), size)

    matrix, _, height = operands[0][0]
    if is_min_max and size == 1 and len(operands) == height > 2 and sorted(chain(*operands)) == refs_in(matrix, height):
        return reduce(matrix, keepdims=1)
    if len(operands) <= _MOST_SEPARATE_OPERANDS:
        if size <= _MOST_SINGLE_RESULTS and not all(map(in_one_matrix, operands)):
            return [(combine([pick(graph, [ref]) for ref in refs]), 0, 1) for refs in zip(*operands, strict=True)]
        return refs_in(combine([stack(graph, operand) for operand in operands]), size)
    if is_min_max:
        matrix, place = pool(graph, chain(*operands))
        return reduce(graph.gather(matrix, [[place[ref] for ref in operand] for operand in operands]), keepdims=0)
    # One half is added to the other, since the order in which ReduceSum rounds depends on the size of the batch.
    half = len(operands) // 2
    sums = _add_step(graph, op, [list(chain(*operands[:half])), list(chain(*operands[half : 2 * half]))], total)
    halved = [sums[start : start + size] for start in range(0, len(sums), size)]
    return _add_step(graph, op, halved + operands[2 * half :], total)
