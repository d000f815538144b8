"""The `.onnx` target: float32 `scores` of shape (batch, labels) to `corrected` and any `outputs`. It needs no torch."""

from onnx import ModelProto, TensorProto, helper

from ....runtime.stored.embedded import ONNX_KEY
from ...circuit.definition import Definition
from .blocks import add_shield_in_blocks
from .graph import Graph
from .routines import add_routine
from .sequences import add_sequence_shield

# Fixed, so that a newer onnx package does not write files that older runtimes refuse.
OPSET = 18
_IR_VERSION = 8
# Of a model that a shield is added to.
LEAST_OPSET = 14

INPUT, MASK, _OUTPUT, OUTPUTS = "scores", "mask", "corrected", "outputs"


def onnx_bytes(definition: Definition, manifest: bytes) -> bytes:
    graph = Graph(OPSET)
    if definition.scan:
        result = add_sequence_shield(graph, definition, definition.scan, INPUT, MASK)
        model = standalone(definition.width, graph, result, ("batch", "steps"))
        model.graph.input.append(helper.make_tensor_value_info(MASK, TensorProto.BOOL, ["batch", "steps"]))
    else:
        model = standalone(definition.width, graph, add_shield_in_blocks(graph, definition, INPUT))
    if definition.outputs:
        inner, shape = graph.inner(OUTPUTS), ("batch", len(definition.outputs.results))
        inner.write(model.graph, {OUTPUTS: add_routine(inner, definition.outputs, _OUTPUT)})
        model.graph.output.append(helper.make_tensor_value_info(OUTPUTS, TensorProto.FLOAT, shape))
    helper.set_model_props(model, {ONNX_KEY: manifest.decode()})
    data: bytes = model.SerializeToString(deterministic=True)
    return data


def standalone(width: int, graph: Graph, result: str, axes: tuple[str, ...] = ("batch",)) -> ModelProto:
    shape: list[str | int] = [*axes, width]
    inputs, outputs = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in (INPUT, _OUTPUT))
    model = helper.make_model(
        helper.make_graph([], "shield", inputs, outputs),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="shieldc",
    )
    graph.write(model.graph, {_OUTPUT: result})
    return model
