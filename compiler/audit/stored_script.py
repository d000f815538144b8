"""Reads the methods and tables that a TorchScript archive really holds, as data.

`torch.jit.load` would run any `__setstate__` in the file, and torch 2.16 no longer has it.
"""

import ast
import io
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .recognition import CODE_MEMBER

_NO_CONSTANTS = b"\x80\x02)."


class Unverifiable(Exception):
    """The file holds something that shieldc does not generate, so nothing can be proved about it."""


@dataclass(frozen=True)
class StoredScript:
    methods: dict[str, ast.FunctionDef]
    # Arrays, lists of numbers, and dictionaries of arrays.
    attributes: dict[str, Any]


def read_script(members: Mapping[str, bytes]) -> StoredScript:
    if [name for name in members if name.startswith("code/") and not name.endswith(".debug_pkl")] != [CODE_MEMBER]:
        raise Unverifiable("the archive does not hold exactly one file of code")
    if members.get("constants.pkl") != _NO_CONSTANTS or members.get("byteorder") != b"little":
        raise Unverifiable("the archive holds constants, or an unexpected byte order")
    try:
        state = vars(_TableUnpickler(members).load())
        (module,) = ast.parse(members[CODE_MEMBER]).body
    except Unverifiable:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        raise Unverifiable(f"its code or tables cannot be read ({error})") from error
    return StoredScript(_methods(module), state)


def _methods(module: ast.stmt) -> dict[str, ast.FunctionDef]:
    if not isinstance(module, ast.ClassDef):
        raise Unverifiable("its code is not one class")
    methods: dict[str, ast.FunctionDef] = {}
    for item in module.body:
        if isinstance(item, ast.FunctionDef) and not item.name.startswith("__") and item.name not in methods:
            methods[item.name] = item
        elif not (
            (isinstance(item, ast.AnnAssign) and item.value is None)
            or (isinstance(item, ast.Assign) and ast.unparse(item.targets[0]) in ("__parameters__", "__buffers__"))
        ):
            raise Unverifiable(f"line {item.lineno} of its code is a hook, a constant or a repeated method")
    return methods


class _Module:
    pass


class _TableUnpickler(pickle.Unpickler):
    """Admits one module and its tensors, and maps each to a stand-in of ours."""

    def __init__(self, members: Mapping[str, bytes]) -> None:
        super().__init__(io.BytesIO(members["data.pkl"]))
        self._members = members

    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {
            "__torch__.shieldc.Shield": _Module,
            "torch._utils._rebuild_tensor_v2": lambda *arguments: _table(*arguments[:4]),
            "torch.LongStorage": "<i8",
            "torch.FloatStorage": "<f4",
            "torch.DoubleStorage": "<f8",
            "torch.jit._pickle.build_intlist": lambda numbers: [int(number) for number in numbers],
            "torch.jit._pickle.restore_type_tag": lambda value, kind: value,
            "collections.OrderedDict": dict,
        }
        if f"{module}.{name}" not in stand_ins:
            raise Unverifiable(f"its data refers to {module}.{name}")
        return stand_ins[f"{module}.{name}"]

    def persistent_load(self, pid: Any) -> np.ndarray:
        _, dtype, key, _, size = pid
        return np.frombuffer(self._members[f"data/{key}"], dtype, size)


def _table(storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
    table = storage.reshape(shape)
    if offset or (table.size and tuple(table.itemsize * stride for stride in strides) != table.strides):
        raise Unverifiable("one of its tables is not stored plainly")
    return table
