"""The `.onnx` target: float32 `scores` of shape (batch, labels) to `corrected`. It is built without torch."""

from onnx import TensorProto, helper

from ....runtime.stored.embedded import ONNX_KEY
from ...circuit.definition import Definition
from .graph import Graph
from .routines import add_shield

# Fixed, so that a newer onnx package does not write files that older runtimes refuse.
_OPSET = 18
_IR_VERSION = 8

_INPUT, _OUTPUT = "scores", "corrected"


def onnx_bytes(definition: Definition, manifest: bytes) -> bytes:
    shape: list[str | int] = ["batch", definition.width]
    inputs, outputs = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in (_INPUT, _OUTPUT))
    model = helper.make_model(
        helper.make_graph([], "shield", inputs, outputs),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        producer_name="shieldc",
    )
    graph = Graph()
    graph.write(model.graph, add_shield(graph, definition, _INPUT), _OUTPUT)
    helper.set_model_props(model, {ONNX_KEY: manifest.decode()})
    data: bytes = model.SerializeToString(deterministic=True)
    return data
