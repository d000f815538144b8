"""Reads the methods and tables of a TorchScript archive as data, since torch 2.16 has no `torch.jit.load`."""

import ast
import io
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .byte_comparison import CODE_MEMBER


class Unverifiable(Exception):
    """The code is not of a form that the proof can follow."""


@dataclass(frozen=True)
class StoredScript:
    methods: dict[str, ast.FunctionDef]
    attributes: dict[str, Any]


def read_script(members: Mapping[str, bytes]) -> StoredScript:
    """The archive must be one that this version of shieldc wrote."""
    methods = (node for node in ast.walk(ast.parse(members[CODE_MEMBER])) if isinstance(node, ast.FunctionDef))
    return StoredScript({method.name: method for method in methods}, vars(_TableUnpickler(members).load()))


class _TableUnpickler(pickle.Unpickler):
    def __init__(self, members: Mapping[str, bytes]) -> None:
        super().__init__(io.BytesIO(members["data.pkl"]))
        self._members = members

    def find_class(self, module: str, name: str) -> Any:
        return {
            "Shield": type("Module", (), {}),
            "_rebuild_tensor_v2": lambda storage, offset, shape, *_: torch.tensor(storage.reshape(shape)),
            "LongStorage": "<i8",
            "FloatStorage": "<f4",
            "DoubleStorage": "<f8",
            "build_intlist": list,
            "restore_type_tag": lambda value, kind: value,
            "OrderedDict": dict,
        }[name]

    def persistent_load(self, pid: Any) -> np.ndarray:
        _, dtype, key, _, size = pid
        return np.frombuffer(self._members[f"data/{key}"], dtype, size)
