"""Collects the nodes and constants of an ONNX graph. Values are known by their names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import GraphProto, helper, numpy_helper

# From this opset on, ReduceMin and ReduceMax take their axes as an input.
_AXES_AS_INPUT = 18
# In the name of every node, so that a user can keep a quantiser off them.
PREFIX = "shield/"


class Node(NamedTuple):
    op: str
    inputs: tuple[str, ...]
    attributes: tuple[tuple[str, Any], ...]


@dataclass(frozen=True, eq=False)
class Subgraph:
    """A graph as an attribute. From outer graphs it may read only inputs, since `needed` does not look inside."""

    proto: GraphProto


class Graph:
    """Equal nodes and equal constants are made once. A node comes after its inputs."""

    def __init__(self, opset: int, prefix: str = PREFIX) -> None:
        self._opset, self._prefix = opset, prefix
        self._nodes: dict[Node, str] = {}
        self._constants: dict[tuple[str, tuple[int, ...], bytes], str] = {}

    def inner(self, name: str) -> "Graph":
        """Starts a subgraph, whose names differ from those around it."""
        return Graph(self._opset, f"{self._prefix}{name}/")

    def inputs(self, *names: str) -> list[str]:
        return [self._prefix + name for name in names]

    def node(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"{self._prefix}{op.lower()}_{len(self._nodes)}"
        return self._nodes.setdefault(Node(op, inputs, tuple(attributes.items())), name)

    def constant(self, values: ArrayLike, dtype: DTypeLike = np.int64) -> str:
        array = np.asarray(values, dtype)
        key = (array.dtype.str, array.shape, array.tobytes())
        return self._constants.setdefault(key, f"{self._prefix}constant_{len(self._constants)}")

    def gather(self, value: str, indices: ArrayLike) -> str:
        return self.node("Gather", value, self.constant(indices))

    def concat(self, values: list[str]) -> str:
        return values[0] if len(values) == 1 else self.node("Concat", *values, axis=0)

    def reduce(self, op: str, value: str, keepdims: int) -> str:
        """Reduces along the first axis."""
        if self._opset < _AXES_AS_INPUT:
            return self.node(f"Reduce{op}", value, axes=(0,), keepdims=keepdims)
        return self.node(f"Reduce{op}", value, self.constant([0]), keepdims=keepdims)

    def needed(self, *results: str) -> tuple[dict[str, NDArray[Any]], dict[str, Node]]:
        """Returns the constants and the nodes that the results depend on, by their names."""
        names = set(results)
        for node, name in reversed(self._nodes.items()):
            if name in names:
                names.update(node.inputs)
        constants = {
            name: np.frombuffer(data, dtype).reshape(shape)
            for (dtype, shape, data), name in self._constants.items()
            if name in names
        }
        return constants, {name: node for node, name in self._nodes.items() if name in names}

    def write(self, proto: GraphProto, outputs: Mapping[str, str]) -> None:
        """Adds what some results need and no more. `outputs` has each by the name that it gets."""
        constants, nodes = self.needed(*outputs.values())
        for name, (op, inputs, attributes) in nodes.items():
            options = [
                helper.make_attribute(key, each.proto if isinstance(each, Subgraph) else each)
                for key, each in attributes
            ]
            # A scan with a state returns that first.
            has_state = any(isinstance(each, Subgraph) and len(each.proto.output) > 1 for _, each in attributes)
            made = [f"{name}_state", name] if has_state else [name]
            proto.node.add(name=name, op_type=op, input=inputs, output=made, attribute=options)
        for output, result in outputs.items():
            proto.node.add(
                name=f"{self._prefix}result_{len(proto.node)}", op_type="Identity", input=[result], output=[output]
            )
        proto.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
