"""The scan of circuit/scan.py as ONNX nodes, for scores of shape (batch, steps, labels) and a mask of bools."""

import numpy as np
from onnx import GraphProto, TensorProto, helper

from ...circuit.definition import Definition
from ...circuit.scan import ChainTables, Scan
from .graph import Graph, Subgraph
from .routines import add_routine, add_shield

_FLOAT, _INT, _BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def add_sequence_shield(graph: Graph, definition: Definition, scan: Scan, scores: str, mask: str) -> str:
    node, constant = graph.node, graph.constant
    # One more sequence and one more step, which are masked, since runtimes fail to scan over nothing.
    padded = node("Pad", scores, constant([0, 0, 0, 1, 1, 0]))
    ones = node("Pad", node("Cast", mask, to=_FLOAT), constant([0, 0, 1, 1]))
    kept = node("Cast", node("Unsqueeze", ones, constant([2])), to=_BOOL)
    shape = graph.concat([node("Shape", ones), constant([-1])])
    rows = add_shield(graph, definition, node("Flatten", padded, axis=2))
    costs = node("Reshape", add_routine(graph, scan.costs, rows), shape)
    nans = node("Where", kept, node("Gather", costs, constant([-1]), axis=2), constant(0, np.float32))
    zeros = node("ConstantOfShape", node("Shape", kept))
    decisions = node("Expand", zeros, constant([1, 1, len(scan.decided) + 1]))
    for number, chain in enumerate(scan.chains):
        states = _best_path(graph, number, chain, node("Gather", costs, constant(chain.costs), axis=2), kept)
        true = node("Gather", constant(chain.true), node("Squeeze", states, constant([2])))
        all_ones = node("Expand", constant(1, np.float32), node("Shape", true))
        decisions = node("ScatterElements", decisions, true, all_ones, axis=2)
    decisions = node("Slice", decisions, *map(constant, ([0], [-1], [2])))
    nan = node("Add", zeros, node("ReduceSum", nans, constant([1])))
    columns = node("Concat", node("Reshape", rows, shape), decisions, nan, axis=2)
    held = node("Reshape", add_routine(graph, scan.held, node("Flatten", columns, axis=2)), shape)
    return node("Slice", node("Where", kept, held, padded), constant([0, 0]), constant([-1, -1]))


def _best_path(graph: Graph, number: int, chain: ChainTables, costs: str, kept: str) -> str:
    """The state at each step, of shape (batch, steps, 1)."""
    batch = graph.concat([graph.gather(graph.node("Shape", costs), [0]), graph.constant([1])])
    barred = np.full((len(chain.sets) + 1, len(chain.costs)), np.inf, np.float32)
    for row, states in zip(barred, [*chain.sets, chain.first], strict=True):
        row[list(states)] = 0

    step = graph.inner(f"forward_{number}")
    entry, cost, is_kept = step.inputs("entry", "cost", "is_kept")
    total = step.node("Unsqueeze", step.node("Add", entry, cost), step.constant([1]))
    within = step.node("Add", total, step.constant(barred[:-1], np.float32))
    choices = step.node("ArgMin", within, axis=2)
    least = step.node("Flatten", step.node("GatherElements", within, choices, axis=2))
    ahead = step.node("Sub", *(step.node("Gather", least, step.constant(at), axis=1) for at in (chain.after, [-1])))
    results = step.node("Where", is_kept, ahead, entry), step.node("Flatten", choices)
    body = _body(step, {entry: _FLOAT, cost: _FLOAT, is_kept: _BOOL}, results, (_FLOAT, _INT))
    start = graph.node("Expand", graph.constant(barred[-1:], np.float32), batch)
    axes = {"num_scan_inputs": 2, "scan_input_axes": (1, 1), "scan_output_axes": (1,)}
    all_choices = graph.node("Scan", start, costs, kept, body=body, **axes)

    step = graph.inner(f"back_{number}")
    wanted, choices, is_kept = step.inputs("wanted", "choices", "is_kept")
    state = step.node("GatherElements", choices, wanted, axis=1)
    earlier = step.node("Where", is_kept, step.node("Gather", step.constant(chain.after), state), wanted)
    body = _body(step, {wanted: _INT, choices: _INT, is_kept: _BOOL}, (earlier, state), (_INT, _INT))
    end = graph.node("Expand", graph.constant(chain.last), batch)
    backwards = {"scan_input_directions": (1, 1), "scan_output_directions": (1,)}
    return graph.node("Scan", end, all_choices, kept, body=body, **axes, **backwards)


def _body(step: Graph, inputs: dict[str, int], results: tuple[str, str], types: tuple[int, int]) -> Subgraph:
    """Its results are the state to carry on, and this step's output."""
    outputs = {f"{result}_out": result for result in results}
    given, made = (
        [helper.make_tensor_value_info(name, kind, [None, None]) for name, kind in each]
        for each in (inputs.items(), zip(outputs, types, strict=True))
    )
    proto = GraphProto(name=results[0], input=given, output=made)
    step.write(proto, outputs)
    return Subgraph(proto)
