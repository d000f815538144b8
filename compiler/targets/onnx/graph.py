"""Collects the nodes and constants of an ONNX graph. Values are known by their names."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import GraphProto, helper, numpy_helper


class Graph:
    """Equal nodes and equal constants are made once."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[str, tuple[str, ...], tuple[tuple[str, object], ...]], str] = {}
        self._constants: dict[tuple[str, tuple[int, ...], bytes], str] = {}

    def node(self, op: str, *inputs: str, **attributes: object) -> str:
        return self._nodes.setdefault((op, inputs, tuple(attributes.items())), f"{op.lower()}_{len(self._nodes)}")

    def constant(self, values: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        array = np.asarray(values, dtype)
        key = (array.dtype.str, array.shape, array.tobytes())
        return self._constants.setdefault(key, f"constant_{len(self._constants)}")

    def gather(self, value: str, indices: ArrayLike) -> str:
        return self.node("Gather", value, self.constant(indices, np.int64))

    def concat(self, values: list[str]) -> str:
        return values[0] if len(values) == 1 else self.node("Concat", *values, axis=0)

    def write(self, proto: GraphProto, result: str, output: str) -> None:
        """Adds what `result` needs and no more, under the name `output`."""
        needed = {result}
        for (_, inputs, _), name in reversed(self._nodes.items()):
            if name in needed:
                needed.update(inputs)
        for (op, inputs, attributes), name in self._nodes.items():
            if name in needed:
                options = [helper.make_attribute(*each) for each in attributes]
                proto.node.add(op_type=op, input=inputs, output=[name], attribute=options)
        proto.node.add(op_type="Identity", input=[result], output=[output])
        for (dtype, shape, data), name in self._constants.items():
            if name in needed:
                proto.initializer.append(numpy_helper.from_array(np.frombuffer(data, dtype).reshape(shape), name))
