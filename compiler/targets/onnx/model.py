"""The `.onnx` target: float32 `scores` of shape (batch, labels) to `corrected`. It is built without torch."""

from onnx import TensorProto, helper

from ....runtime.stored.embedded import ONNX_KEY
from ....runtime.stored.manifest import Manifest, encode
from ..onnx_optimal import OptimalNodes
from ..onnx_scores import ScoreNodes
from .graph import Graph
from .steps import stack, translate

# Fixed, so that a newer onnx package does not write files that older runtimes refuse.
_OPSET = 18
_IR_VERSION = 8

_INPUT, _OUTPUT = "scores", "corrected"


def onnx_bytes(manifest: Manifest) -> bytes:
    graph = Graph()
    corrected = _corrected(graph, manifest)
    nodes = [*graph.nodes, helper.make_node("Identity", [corrected], [_OUTPUT])]
    shape: list[str | int] = ["batch", manifest.labels.count]
    inputs, outputs = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in (_INPUT, _OUTPUT))
    # ONNX Runtime warns of a constant that nothing reads.
    read = {name for node in nodes for name in node.input}
    constants = [constant for constant in graph.constants if constant.name in read]
    model = helper.make_model(
        helper.make_graph(nodes, "shield", inputs, outputs, constants),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        producer_name="shieldc",
    )
    helper.set_model_props(model, {ONNX_KEY: encode(manifest).decode()})
    data: bytes = model.SerializeToString(deterministic=True)
    return data


def _corrected(graph: Graph, manifest: Manifest) -> str:
    program, width = manifest.plan.correct, manifest.labels.count
    scores = ScoreNodes(graph, manifest.settings, width)
    loaded = scores.loaded(scores.centred(_INPUT), program)
    if manifest.settings.repair == "optimal":
        table = OptimalNodes(graph, manifest.settings).repaired(program, loaded)
    else:
        table = translate(graph, program, loaded, scores.total)
    slot_of = {column: slot for slot, column in enumerate(program.columns)}
    result = graph.node("Transpose", stack(graph, [table[slot_of[label]] for label in range(width)]), perm=[1, 0])
    ruled = set(program.columns[: program.ruled])
    result = scores.restored(result, _INPUT, ruled)
    return scores.with_nans(scores.where_detected(result, _INPUT, ruled), _INPUT)
