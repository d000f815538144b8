"""Collects the nodes and constants of an ONNX graph. Values are known by their names."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, helper, numpy_helper


class Graph:
    """Equal nodes and equal constants are made once."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._names: dict[object, str] = {}

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        key = (op, inputs, repr(attributes))
        if key not in self._names:
            self._names[key] = f"{op.lower()}_{len(self.nodes)}"
            self.nodes.append(helper.make_node(op, inputs, [self._names[key]], **attributes))
        return self._names[key]

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> str:
        array = np.asarray(values, dtype)
        key = (array.dtype.str, array.shape, array.tobytes())
        if key not in self._names:
            self._names[key] = f"constant_{len(self.constants)}"
            self.constants.append(numpy_helper.from_array(array, self._names[key]))
        return self._names[key]

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.node("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def gather(self, value: str, indices: ArrayLike) -> str:
        return self.node("Gather", value, self.constant(indices, np.int64))

    def concat(self, values: list[str]) -> str:
        return values[0] if len(values) == 1 else self.node("Concat", *values, axis=0)
