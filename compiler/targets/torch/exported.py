"""The `.pt2` target: the torch code as a `torch.export` graph, for float32 scores of shape (batch, labels)."""

import io

import torch
from torch import Tensor

from ....runtime.errors import ShieldError
from ...circuit.definition import Definition
from ...support.versions import require_version
from .module import module_of

# Where each node was traced: paths, and counters that depend on what the process exported before.
_PROVENANCE = ("stack_trace", "nn_module_stack", "source_fn_stack", "torch_fn", "from_node")


class _Inference(torch.nn.Module):
    def __init__(self, shield: Definition) -> None:
        super().__init__()
        self.shield = module_of(shield)

    def forward(self, scores: Tensor) -> Tensor:
        # The graph holds float32's margins, which would round away in a narrower dtype.
        torch.ops.aten._assert_tensor_metadata(scores, dtype=torch.float32)
        corrected: Tensor = self.shield(scores.detach())
        return corrected


def pt2_bytes(shield: Definition, extras: dict[str, str]) -> bytes:
    if shield.scan:
        raise ShieldError("a .pt2 graph cannot loop over the steps of a sequence; write a .pt, .py, .onnx or .c file")
    require_version("torch", torch.__version__, "2.8", "the .pt2 target", "write a .pt, .py or .onnx file instead")
    with torch.device("cpu"), torch.inference_mode(False), torch.autocast("cpu", enabled=False):
        module = _Inference(shield)
        # Two rows, since torch would take a size of 0 or 1 for a constant.
        example = torch.zeros(2, shield.width, dtype=torch.float32)
        program = torch.export.export(module, (example,), dynamic_shapes=({0: torch.export.Dim("batch", min=0)},))
    for node in program.graph.nodes:
        for key in _PROVENANCE:
            node.meta.pop(key, None)
    stream = io.BytesIO()
    torch.export.save(program, stream, extra_files=extras)
    return stream.getvalue()
