"""Hands the nodes of the `.onnx` target to either of torch's ONNX exporters."""

import math
from typing import Any

import torch
from onnx import shape_inference
from torch import Tensor

from ....runtime.errors import ShieldError
from ...circuit.definition import Definition
from ...support.versions import require_version
from .graph import Graph
from .model import INPUT, LEAST_OPSET, OPSET, standalone
from .routines import add_shield


def exported(definition: Definition, rows: Tensor) -> Tensor:
    """Returns the symbolic value of the corrected rows, while a model is exported."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
        # This exporter names nodes after their scope, which is a class and a variable.
        tracer = torch._C._get_tracing_state()
        tracer.push_scope("Shield::shield")
        traced: Tensor = _Traced.apply(rows, definition)  # type: ignore[no-untyped-call]
        tracer.pop_scope()
        return traced
    require_version("torch", torch.__version__, "2.8", "a shield in this exporter", "pass dynamo=False")
    graph = Graph(OPSET)
    result = add_shield(graph, definition, INPUT)
    inferred = shape_inference.infer_shapes(standalone(definition.width, graph, result), data_prop=True)
    types = {value.name: value.type.tensor_type for value in inferred.graph.value_info}
    constants, nodes = graph.needed(result)
    values = {name: torch.tensor(array, device=rows.device) for name, array in constants.items()} | {INPUT: rows}
    for name, (op, inputs, attributes) in nodes.items():
        values[name] = torch.onnx.ops.symbolic(
            f"::{op}",
            [values[each] for each in inputs],
            {key: list(value) if isinstance(value, tuple) else value for key, value in attributes},
            dtype=types[name].elem_type,
            shape=[size.dim_value or rows.size(0) for size in types[name].shape.dim],
            metadata_props={"shieldc": name},  # This exporter takes no name.
        )
    return values[result]


class _Traced(torch.autograd.Function):
    """For the exporter that `dynamo=False` picks, which is the only one in older releases of torch."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, definition: Definition) -> Tensor:
        # Never part of the graph. If it were, it must not pass for a result.
        return torch.full_like(rows, math.nan)

    @staticmethod
    def symbolic(context: Any, rows: Any, definition: Definition) -> Any:
        if context.opset < LEAST_OPSET:
            raise ShieldError(f"a shield needs opset_version={LEAST_OPSET} or later")
        graph = Graph(context.opset)
        result = add_shield(graph, definition, INPUT)
        constants, nodes = graph.needed(result)
        values = {name: context.op("Constant", value_t=torch.tensor(array)) for name, array in constants.items()}
        values[INPUT] = rows
        for name, (op, inputs, attributes) in nodes.items():
            typed = {f"{key}_{'f' if isinstance(value, float) else 'i'}": value for key, value in attributes}
            values[name] = context.op(op, *(values[each] for each in inputs), **typed)
        return values[result].setType(rows.type())
