"""Appends a shield to an output of a user's ONNX model."""

import os
from collections.abc import Iterator

import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper

from ...runtime.files import file_error, reading
from ...runtime.stored.embedded import ONNX_KEY
from ...runtime.stored.format_rules import format_name
from ...runtime.stored.manifest import Manifest, encode
from ...runtime.text import abridged
from ..circuit.definition import Definition
from ..circuit.routines import Routine
from ..repairs import repair_of
from ..support.writing import replacing
from ..targets.onnx.graph import PREFIX, Graph
from ..targets.onnx.model import LEAST_OPSET, MASK, OUTPUTS
from ..targets.onnx.routines import add_routine
from ..targets.onnx.sequences import add_sequence_shield

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
# What the last node of a model says of its scores.
_SCORES_FROM = {
    **dict.fromkeys(("Sigmoid", "Softmax"), "probabilities"),
    **dict.fromkeys(("Gemm", "MatMul", "Conv", "ConvTranspose"), "logits"),
}
_KEEP_VALUES = ("Identity", "Cast", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Resize")
# A protobuf message holds 2 GiB. This leaves room for all but the weights.
_MOST_EMBEDDED_BYTES = 1800 << 20
_MOST_NAMED = 8
# Before this one, every constant had to be an input of its graph too.
_LEAST_IR_VERSION = 4


class _ModelError(Exception):
    """A problem with the model. `attach` adds the path to the message."""


def attach(path: str, manifest: Manifest, output: str | None, dim: int | None, out_path: str) -> tuple[str, list[str]]:
    """Writes the model with a shield on one output, and returns that output's name and any warnings.

    The output keeps its name and its shape. Other outputs, and what they read, stay as they were.
    """
    try:
        model = _load(path)
        chosen = _chosen_output(model.graph, output, manifest.labels.count, dim)
        warnings = list(_warnings(model.graph, chosen, manifest.settings.scores))
        _append(model, chosen, repair_of(manifest).lower(), _labels_last(chosen, manifest.labels.count, dim))
    except _ModelError as error:
        raise file_error(path, str(error)) from None
    is_first = all(entry.key != ONNX_KEY for entry in model.metadata_props)
    model.metadata_props.add(key=ONNX_KEY if is_first else f"{ONNX_KEY}.{chosen.name}", value=encode(manifest).decode())
    _save(model, out_path)
    return chosen.name, warnings


def _save(model: ModelProto, path: str) -> None:
    """Writes one file if the model fits, and else its weights beside it in `path`.data."""
    weights = [tensor for graph in _graphs(model.graph) for tensor in graph.initializer if tensor.HasField("raw_data")]
    if sum(len(tensor.raw_data) for tensor in weights) > _MOST_EMBEDDED_BYTES:
        with replacing(f"{path}.data") as stream:
            offset = 0
            # Shape inference reads small tensors, and cannot if they are outside.
            for tensor in (each for each in weights if len(each.raw_data) > 1024):
                size = stream.write(tensor.raw_data)
                onnx.external_data_helper.set_external_data(tensor, f"{os.path.basename(path)}.data", offset, size)
                tensor.ClearField("raw_data")
                offset += size
    with replacing(path) as stream:
        stream.write(model.SerializeToString(deterministic=True))


def _load(path: str) -> ModelProto:
    with reading(path) as stream:
        try:
            model = onnx.load_model_from_string(stream.read())
        except DecodeError:
            model = ModelProto()
    if not model.graph.output:
        raise _ModelError("this is not an ONNX model; the model comes first, and then the shield")
    try:
        onnx.load_external_data_for_model(model, os.path.dirname(path))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise _ModelError(f"cannot read the weights that it keeps in another file: {error}") from None
    return model


def _chosen_output(graph: GraphProto, name: str | None, width: int, dim: int | None) -> ValueInfoProto:
    outputs = [output for output in graph.output if name in (None, output.name)]
    if name is None and len(outputs) > 1:
        tensors = [output for output in outputs if output.type.tensor_type.elem_type in _FLOATS]
        outputs = [each for each in tensors if _size(each, -1 if dim is None else dim) in (None, width)] or tensors
        outputs = outputs or [each for each in graph.output if each.type.HasField("sequence_type")]
    if len(outputs) != 1:
        cause = f"it has no output {format_name(name)}" if name else "it has several outputs"
        names = abridged([format_name(output.name) for output in graph.output], _MOST_NAMED)
        raise _ModelError(f"{cause}; give --output with one of {names}")
    if outputs[0].type.tensor_type.elem_type not in _FLOATS:
        is_sequence = outputs[0].type.HasField("sequence_type")
        advice = "; with skl2onnx, convert with the option zipmap=False" if is_sequence else ""
        raise _ModelError(f"the output {format_name(outputs[0].name)} is not a tensor of floats{advice}")
    return outputs[0]


def _sizes(output: ValueInfoProto) -> list[int | None] | None:
    """Returns the shape. None stands for a size, or a rank, that is known only when the model runs."""
    tensor = output.type.tensor_type
    sizes = [size.dim_value if size.dim_value > 0 else None for size in tensor.shape.dim]
    return sizes if tensor.HasField("shape") else None


def _size(output: ValueInfoProto, dim: int) -> int | None:
    sizes = _sizes(output)
    return None if sizes is None else sizes[dim] if -len(sizes) <= dim < len(sizes) else 0


def _labels_last(output: ValueInfoProto, width: int, dim: int | None) -> list[int] | None:
    """Returns the permutation of axes that puts the labels last, or None if they already are."""
    sizes, name = _sizes(output), format_name(output.name)
    if sizes is None:
        if dim not in (None, -1):
            raise _ModelError(f"the model does not say how many axes {name} has, so its labels must be on the last")
        return None
    size = _size(output, -1 if dim is None else dim)
    matching = [axis for axis, each in enumerate(sizes) if each == width]
    if size != width and (size is not None or (matching and dim is None)):
        shape = ", ".join(str(each or "?") for each in sizes)
        advice = f"; if they lie along axis {matching[-1]}, give --dim {matching[-1]}" if matching else ""
        raise _ModelError(f"the shield has {width:,} labels, but {name} has the shape ({shape}){advice}")
    axis = (-1 if dim is None else dim) % len(sizes)
    return None if axis == len(sizes) - 1 else [*range(axis), *range(axis + 1, len(sizes)), axis]


def _warnings(graph: GraphProto, output: ValueInfoProto, scores: str) -> Iterator[str]:
    name = format_name(output.name)
    producers = {each: node for node in graph.node for each in node.output}
    node = producers.get(output.name)
    for _ in graph.node:  # Not while: a damaged graph may have a cycle.
        if node and node.op_type in _KEEP_VALUES:
            node = producers.get(node.input[0])
    found = _SCORES_FROM.get(node.op_type if node else "", "logits" if "logit" in output.name.lower() else scores)
    if found == "probabilities" != scores:
        raise _ModelError(
            f"{name} holds probabilities, but the shield takes logits; compile it without --scores logits"
        )
    # The other way round is not certain, and the shield itself returns NaN for a score that is no probability.
    if found != scores:
        yield f"{name} seems to hold {found}, but the shield takes {scores}; compile it with --scores {found}"
    if output.type.tensor_type.elem_type != TensorProto.FLOAT:
        yield f"{name} becomes float32, the type that the shield's margins are made for"
    if others := [
        format_name(each.name) for each in graph.output if each.name != output.name and not _is_shielded(graph, each)
    ]:
        yield f"the shield does not correct the other outputs: {abridged(others, _MOST_NAMED)}"


def _prefix(output: ValueInfoProto) -> str:
    return f"{PREFIX}{output.name}/"


def _is_shielded(graph: GraphProto, output: ValueInfoProto) -> bool:
    return any(name.startswith(_prefix(output)) for node in graph.node for name in node.output)


def _append(model: ModelProto, output: ValueInfoProto, definition: Definition, order: list[int] | None) -> None:
    if _is_shielded(model.graph, output):
        raise _ModelError(f"{format_name(output.name)} already has a shield; attach to the model as it was exported")
    if all(output.name not in node.output for node in model.graph.node):
        raise _ModelError(f"no node computes {format_name(output.name)}; give --output with an output of scores")
    _raise_ir_version(model)
    graph, raw = Graph(_opset(model), _prefix(output)), f"{_prefix(output)}raw"
    _rename(model.graph, output.name, raw)
    scores = (
        raw if output.type.tensor_type.elem_type == TensorProto.FLOAT else graph.node("Cast", raw, to=TensorProto.FLOAT)
    )
    is_known_matrix = len(_sizes(output) or ()) == 2 and _size(output, order[-1] if order else -1) is not None

    def add(graph: Graph, routine: Routine, scores: str, name: str) -> None:
        scores = graph.node("Transpose", scores, perm=tuple(order)) if order else scores
        if is_known_matrix:
            result = add_routine(graph, routine, scores)
        else:
            # The 0 keeps the number of rows, so that scores of another width are an error when the model runs.
            rows = graph.node("Reshape", graph.node("Flatten", scores, axis=-1), graph.constant([0, definition.width]))
            leading = graph.node("Slice", graph.node("Shape", scores), graph.constant([0]), graph.constant([-1]))
            shape = graph.concat([leading, graph.constant([len(routine.results)])])
            result = graph.node("Reshape", add_routine(graph, routine, rows), shape, allowzero=1)
        if order:
            result = graph.node("Transpose", result, perm=tuple(map(order.index, range(len(order)))))
        graph.write(model.graph, {name: result})

    if definition.scan:
        graph.write(
            model.graph,
            {output.name: add_sequence_shield(graph, definition, definition.scan, scores, _mask(model, output, order))},
        )
    else:
        add(graph, definition.guard.around(definition.correct), scores, output.name)
    output.type.tensor_type.elem_type = TensorProto.FLOAT
    if definition.outputs:
        name = _new_name(model, output, OUTPUTS)
        second = model.graph.output.add(name=name, type=output.type)
        if _sizes(second):
            second.type.tensor_type.shape.dim[order[-1] if order else -1].dim_value = len(definition.outputs.results)
        add(Graph(_opset(model), _prefix(second)), definition.outputs, output.name, name)


def _new_name(model: ModelProto, output: ValueInfoProto, suffix: str) -> str:
    name = f"{output.name}_{suffix}"
    if any(name in node.output or name in node.input for node in model.graph.node):
        raise _ModelError(f"the shield needs the name {format_name(name)}, which the model uses; rename that")
    return name


def _mask(model: ModelProto, output: ValueInfoProto, order: list[int] | None) -> str:
    """Adds an input for the steps to keep. An attention mask would not do, since it keeps every piece of a word."""
    if order or len(_sizes(output) or ()) != 3:
        raise _ModelError(f"the rules link steps, so {format_name(output.name)} must be (batch, steps, labels)")
    mask = model.graph.input.add(name=_new_name(model, output, MASK), type=output.type)
    mask.type.tensor_type.elem_type = TensorProto.BOOL
    del mask.type.tensor_type.shape.dim[-1]
    return str(mask.name)


def _opset(model: ModelProto) -> int:
    versions = [each.version for each in model.opset_import if each.domain in ("", "ai.onnx")]
    if not versions:  # As in a model of trees, which has only the operators of ai.onnx.ml.
        model.opset_import.append(helper.make_opsetid("", LEAST_OPSET))
    elif max(versions) < LEAST_OPSET:
        raise _ModelError(
            f"it has opset {max(versions)}, and a shield needs {LEAST_OPSET} or later; export it with that, "
            f"or convert it with onnx.version_converter.convert_version(model, {LEAST_OPSET})"
        )
    return int(max(versions, default=LEAST_OPSET))


def _raise_ir_version(model: ModelProto) -> None:
    if model.ir_version < _LEAST_IR_VERSION:
        model.ir_version = _LEAST_IR_VERSION
        # Left among the inputs, the weights would now be defaults, which a runtime cannot fold.
        for graph in _graphs(model.graph):
            constants = {tensor.name for tensor in graph.initializer}
            for each in [each for each in graph.input if each.name in constants]:
                graph.input.remove(each)


def _rename(top: GraphProto, old: str, new: str) -> None:
    for graph in _graphs(top):
        for names in (each for node in graph.node for each in (node.input, node.output)):
            if old in names:
                names[:] = [new if name == old else name for name in names]
        for value in (*graph.value_info, *(() if graph is top else graph.output)):
            value.name = new if value.name == old else value.name


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute):
        for inner in (*attribute.graphs, *([attribute.g] if attribute.HasField("g") else [])):
            yield from _graphs(inner)
