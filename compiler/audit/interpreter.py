"""Runs stored TorchScript methods by walking their syntax trees.

The same walk serves the proof, on symbolic tensors, and the numeric tests, on real ones.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .stored_script import StoredScript, Unverifiable

# TorchScript writes a dtype as its number.
DTYPE_NUMBERS = {
    torch.bool: 11,
    torch.int64: 4,
    torch.float16: 5,
    torch.float32: 6,
    torch.float64: 7,
    torch.bfloat16: 15,
}

# torch.ops finds an overload by trying each and wording why it does not fit, which is too slow for the strata.
_DIRECT: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in ("add", "amax", "amin", "index_select", "maximum", "minimum", "sub")},
    "select": torch.ops.aten.select.int,
    "slice": torch.ops.aten.slice.Tensor,
    "view": torch.ops.aten.view.default,
}
_PLAIN_OPERATORS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "neg", "pow", "eq", "ne", "lt", "le", "gt", "ge")
    },
    "floordiv": operator.floordiv,
    "__not__": operator.not_,
    "__range_length": lambda start, stop, step: len(range(start, stop, step)),
    "__derive_index": lambda index, start, step: start + index * step,
    "format": lambda text, *values: text,
    "__contains__": operator.contains,
    "is_grad_enabled": torch.is_grad_enabled,
    "extend": list.extend,
    "len": len,
    "list": list,
    "slice": lambda values, start=None, stop=None, step=1: values[start:stop:step],
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "torch.__is__": operator.is_,
    "torch.__isnot__": operator.is_not,
    "torch.append": list.append,
    "bool": bool,
    "float": float,
    "int": int,
    "range": range,
    "ops.prim.min": min,
    "ops.prim.max": max,
    "ops.prim.dtype": lambda tensor: DTYPE_NUMBERS[tensor.dtype],
    "ops.prim.device": lambda tensor: torch.device("cpu"),
    "ops.prim.is_cpu": lambda tensor: True,
    "ops.prim.requires_grad": lambda tensor: tensor.requires_grad,
}


class Interpreter:
    """`replaced` maps the names of methods to functions that are called in their place."""

    def __init__(self, script: StoredScript, replaced: Mapping[str, Callable[..., Any]] | None = None) -> None:
        self.script = script
        self._replaced = replaced or {}

    def run(self, method: str, *arguments: Any) -> Any:
        try:
            return self.call(method, arguments)
        except Unverifiable:
            raise
        except Exception as error:  # The code of an altered plan can fail in any way.
            reason = (str(error).strip().splitlines() or [""])[0]
            raise Unverifiable(f"its `{method}` fails ({type(error).__name__}: {reason})") from error

    def solve(self, rows: torch.Tensor, depth: int) -> Any:
        """The working table for these rows, once the first `depth` strata have run."""
        return self.run("_solve", rows, depth, False, [])

    def call(self, name: str, arguments: Sequence[Any]) -> Any:
        if name in self._replaced:
            return self._replaced[name](*arguments)
        method = self.script.methods[name]
        parameters = [parameter.arg for parameter in method.args.args[1:]]
        defaults = [self._value(default, {}) for default in method.args.defaults]
        variables = dict(zip(parameters[::-1], defaults[::-1], strict=False))
        variables.update(zip(parameters, arguments, strict=False))
        *body, last = method.body
        if not isinstance(last, ast.Return) or last.value is None:
            raise _unexpected(last)
        self.execute(body, variables)
        return self._value(last.value, variables)

    def execute(self, statements: Sequence[ast.stmt], variables: dict[str, Any]) -> None:
        for statement in statements:
            match statement:
                case (
                    ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=ast.expr() as value)
                ):
                    _assign(target, self._value(value, variables), variables)
                case ast.Expr(value=value):
                    self._value(value, variables)
                case ast.If(test=test):
                    self.execute(statement.body if self._value(test, variables) else statement.orelse, variables)
                case ast.For(target=target, iter=values, body=body):
                    for item in self._value(values, variables):
                        _assign(target, item, variables)
                        self.execute(body, variables)
                case ast.While(test=test, body=body):
                    while self._value(test, variables):
                        self.execute(body, variables)
                case ast.Pass():
                    pass
                case _:
                    raise _unexpected(statement)

    def operate(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if name in _FUNCTIONS:
            return _FUNCTIONS[name](*arguments)
        if name == "ops.prim.RaiseException":
            raise ValueError(arguments[0])
        short = name.removeprefix("torch.")
        on_tensors = any(isinstance(each, torch.Tensor) for each in arguments)
        if short in _PLAIN_OPERATORS and not on_tensors:
            return _PLAIN_OPERATORS[short](*arguments)
        return (_DIRECT.get(short) or getattr(torch.ops.aten, short))(*arguments, **keywords)

    def _value(self, node: ast.expr, variables: dict[str, Any]) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id="inf"):
                return math.inf
            case ast.Name(id=name):
                return variables[name]
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                return self.script.attributes[name]
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._value(item, variables) for item in items]
            case ast.Dict(keys=keys, values=items):
                return {
                    ast.literal_eval(key or ""): self._value(item, variables)
                    for key, item in zip(keys, items, strict=True)
                }
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._value(operand, variables)
            case ast.Subscript(value=values, slice=index):
                return self._value(values, variables)[self._value(index, variables)]
            case ast.Call(func=ast.Name(id="annotate" | "unchecked_cast"), args=[_, operand]):
                return self._value(operand, variables)
            case ast.Call(func=ast.Attribute(value=ast.Name(id="self"), attr=name), args=items, keywords=[]):
                return self.call(name, [self._value(item, variables) for item in items])
            case ast.Call(func=function, args=items, keywords=named):
                arguments = [self._value(item, variables) for item in items]
                keywords = {str(each.arg): self._value(each.value, variables) for each in named}
                return self.operate(_name_of(function), arguments, keywords)
        raise _unexpected(node)


def _name_of(node: Any) -> str:
    return f"{_name_of(node.value)}.{node.attr}" if isinstance(node, ast.Attribute) else str(node.id)


def _assign(target: ast.expr, value: Any, variables: dict[str, Any]) -> None:
    if isinstance(target, ast.Name):
        variables[target.id] = value
    elif isinstance(target, ast.Tuple):
        for part, item in zip(target.elts, value, strict=True):
            _assign(part, item, variables)
    else:
        raise _unexpected(target)


def _unexpected(node: ast.stmt | ast.expr) -> Unverifiable:
    return Unverifiable(f"line {node.lineno} of its code has a construct that no shield needs")
