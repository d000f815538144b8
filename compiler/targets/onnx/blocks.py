"""Runs a large batch in blocks of rows. Each node is a pass over its operands, and those of a block stay in cache.

Only the `.onnx` file does. Inside a user's model a shield keeps to plain nodes: that model may be bound for a GPU or
a runtime without control flow, and torch's newer exporter takes no subgraph.
"""

import math

from onnx import GraphProto, TensorProto, helper

from ...circuit.definition import Definition
from .graph import Graph, Subgraph
from .routines import add_shield

# With fewer labels, a batch of thousands of rows is in cache as it is.
_LEAST_WIDTH = 128
# A block has about so many scores, and more in a long graph, so that starting its nodes costs little.
_BLOCK_SCORES, _BLOCK_SCORES_A_NODE = 125_000, 600
# A larger one would leave the cache.
_MOST_BLOCK_SCORES = 600_000
# A block's rows are a multiple of this, which vector loops take without a tail.
_ROW_STEP = 32
# A smaller batch saves less than it costs to copy it into blocks and to fill the last.
_LEAST_BLOCKS = 6


def add_shield_in_blocks(graph: Graph, definition: Definition, scores: str) -> str:
    """Gives the same values as `add_shield`."""
    width, plain = definition.width, add_shield(graph, definition, scores)
    _, nodes = graph.needed(plain)
    size = max(_BLOCK_SCORES, _BLOCK_SCORES_A_NODE * len(nodes))
    if width < _LEAST_WIDTH or size > _MOST_BLOCK_SCORES:
        return plain
    rows = _ROW_STEP * math.ceil(size / width / _ROW_STEP)
    whole, blocks = graph.inner("whole"), graph.inner("blocks")
    at_once = _subgraph(whole, [], add_shield(whole, definition, scores), width)
    in_blocks = _subgraph(blocks, [], _scanned(blocks, definition, scores, rows), width)
    is_small = graph.node("Less", graph.node("Size", scores), graph.constant(_LEAST_BLOCKS * rows * width))
    return graph.node("If", is_small, then_branch=at_once, else_branch=in_blocks)


def _scanned(graph: Graph, definition: Definition, scores: str, rows: int) -> str:
    """Scans over the blocks. Zeros pad the last, since with one known size a runtime plans its nodes once."""
    batch = graph.node("Shape", scores, end=1)
    pads = graph.node("Mod", graph.node("Mul", batch, graph.constant([0, 0, -1, 0])), graph.constant(rows))
    blocks = graph.node("Reshape", graph.node("Pad", scores, pads), graph.constant([-1, rows, definition.width]))
    each = graph.inner("each")
    body = _subgraph(each, ["block"], add_shield(each, definition, "block"), definition.width)
    padded = graph.node("Flatten", graph.node("Scan", blocks, body=body, num_scan_inputs=1), axis=2)
    return graph.node("Slice", padded, graph.constant([0]), batch)


def _subgraph(graph: Graph, inputs: list[str], result: str, width: int) -> Subgraph:
    output = f"{result}_out"
    *given, made = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width]) for name in (*inputs, output))
    proto = GraphProto(name=output, input=given, output=[made])
    graph.write(proto, {output: result})
    return Subgraph(proto)
