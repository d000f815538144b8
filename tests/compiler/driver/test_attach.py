"""`shieldc attach` on small ONNX models."""

import onnx
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from near_thresholds import hard_scores
from onnx import TensorProto, helper, numpy_helper
from support import compile_ordered

import shieldc
from shieldc.compiler.cli.main import main
from shieldc.compiler.driver import attaching

pytestmark = pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")

WIDE = " or ".join(f"y_{label}" for label in range(40))
PETS = "labels animal cat dog\nanimal :- cat\nnot cat or not dog\n"


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model_of(shape, opset=14, op="Identity", dtype=TensorProto.FLOAT, twin=False):
    """Its value `min_0` is named as the nodes of a shield are."""
    nodes = [helper.make_node(op, ["x"], ["min_0"]), helper.make_node("Cast", ["min_0"], ["y"], to=dtype)]
    outputs = [helper.make_tensor_value_info("y", dtype, shape)]
    if twin:
        nodes.append(helper.make_node("Identity", ["y"], ["twin"]))
        outputs.append(helper.make_tensor_value_info("twin", dtype, shape))
    graph = helper.make_graph(nodes, "model", [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)], outputs)
    return helper.make_model(graph, ir_version=7 if opset < 19 else 10, opset_imports=[helper.make_opsetid("", opset)])


def attach(model, shield, *options, **saving):
    onnx.save(model, "model.onnx", **saving)
    shield.save("shield.onnx")
    arguments = ["attach", "model.onnx", "shield.onnx", "-o", "out.onnx", *options]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def run(scores):
    return list(map(torch.from_numpy, onnxruntime.InferenceSession("out.onnx").run(None, {"x": scores.numpy()})))


@pytest.mark.parametrize("opset", [14, 17, 18, 21])
@pytest.mark.parametrize(
    ("text", "options"), [(WIDE, {}), (PETS, {"threshold": 0.3}), (PETS, {"repair": "optimal", "scores": "logits"})]
)
def test_any_opset_gives_what_the_shield_gives(opset, text, options):
    shield = compile_ordered(text=text, **options)
    scores = hard_scores(shield)
    result = attach(model_of(["batch", scores.size(1)], opset), shield)
    assert (result.exit_code, result.stderr) == (0, "")
    onnx.checker.check_model("out.onnx", full_check=True)
    assert [each.version for each in onnx.load("out.onnx").opset_import] == [opset]
    assert torch.equal(run(scores)[0], shield(scores))
    assert shieldc.load("out.onnx").rules == shield.rules


@pytest.mark.parametrize(
    ("shape", "sizes", "dim"),
    [
        ([3], [3], -1),
        (["batch", "time", 3], [2, 5, 3], -1),
        (["batch", "time", 3], [2, 0, 3], -1),
        (["batch", "labels"], [0, 3], -1),
        (None, [2, 4, 3], -1),
        ([3, "batch"], [3, 5], 0),
        (["batch", 3, "height", "width"], [2, 3, 4, 5], 1),
    ],
)
def test_any_rank_keeps_its_axes(shape, sizes, dim):
    shield, model = compile_ordered(text=PETS), model_of(shape)
    assert attach(model, shield, *([] if dim == -1 else ["--dim", str(dim)])).exit_code == 0
    assert onnx.load("out.onnx").graph.output == model.graph.output
    scores = torch.rand(sizes, generator=torch.Generator().manual_seed(0))
    assert torch.equal(run(scores)[0], shield(scores, dim=dim))


def test_a_width_that_shows_only_at_run_time_is_checked_then():
    attach(model_of(["batch", "labels"]), compile_ordered(text=PETS))
    with pytest.raises(Exception, match="Reshape"):
        run(torch.rand(3, 4))


def test_other_outputs_read_the_raw_scores():
    shield, scores = compile_ordered(text=PETS), torch.tensor([[0.25, 0.75, 0.875]])
    result = attach(model_of(["batch", 3], twin=True), shield, "--output", "y")
    assert result.stderr == "model.onnx: warning: the shield does not correct the other outputs: twin\n"
    corrected, twin = run(scores)
    assert (corrected.tolist(), twin.tolist()) == (shield(scores).tolist(), scores.tolist())
    assert "y already has a shield" in attach(onnx.load("out.onnx"), shield, "--output", "y").stderr
    assert attach(onnx.load("out.onnx"), shield, "--output", "twin").stderr == ""
    assert torch.equal(run(scores)[1], shield(scores))


def test_a_float16_output_becomes_float32():
    shield = compile_ordered(text=PETS)
    assert "y becomes float32" in attach(model_of(["batch", 3], dtype=TensorProto.FLOAT16), shield).stderr
    scores = hard_scores(shield)
    assert torch.equal(run(scores)[0], shield(scores.half().float()))


def test_a_model_of_ir_version_3_stays_valid_and_keeps_its_weights_constant():
    shield, model = compile_ordered(text=PETS), model_of(["batch", 3])
    model.ir_version = 3
    model.graph.node[0].CopyFrom(helper.make_node("Mul", ["x", "half"], ["min_0"]))
    model.graph.initializer.append(helper.make_tensor("half", TensorProto.FLOAT, [], [0.5]))
    model.graph.input.append(helper.make_tensor_value_info("half", TensorProto.FLOAT, []))
    assert attach(model, shield).exit_code == 0
    onnx.checker.check_model("out.onnx", full_check=True)
    assert [each.name for each in onnx.load("out.onnx").graph.input] == ["x"]
    scores = hard_scores(shield)
    assert torch.equal(run(scores)[0], shield(scores / 2))


def test_a_shield_of_logits_is_refused_after_a_sigmoid(tmp_path):
    result = attach(model_of(["batch", 3], op="Sigmoid"), compile_ordered(text=PETS, scores="logits"))
    assert result.exit_code == 1
    assert "y holds probabilities, but the shield takes logits; compile it without --scores logits" in result.stderr
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("limit", [1 << 30, 0])
def test_weights_in_a_file_of_their_own(limit, monkeypatch, tmp_path):
    monkeypatch.setattr(attaching, "_MOST_EMBEDDED_BYTES", limit)
    shield, weights = compile_ordered(text=WIDE), torch.eye(40).flip(0)
    model = model_of(["batch", 40])
    model.graph.node[0].CopyFrom(helper.make_node("MatMul", ["x", "weights"], ["min_0"]))
    model.graph.initializer.append(numpy_helper.from_array(weights.numpy(), "weights"))
    assert attach(model, shield, save_as_external_data=True, location="weights.bin").exit_code == 0
    (tmp_path / "weights.bin").unlink()
    assert (tmp_path / "out.onnx.data").exists() == (limit == 0)
    scores = torch.rand(9, 40, generator=torch.Generator().manual_seed(0)) / 2
    assert torch.equal(run(scores)[0], shield(scores.flip(1)))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (model_of(["batch", 3], opset=13), [], "it has opset 13, and a shield needs 14 or later"),
        (model_of(["batch", 4]), [], "the shield has 3 labels, but y has the shape (?, 4)\n"),
        (model_of(["batch", 3, "height", "width"]), [], "if they lie along axis 1, give --dim 1"),
        (model_of(["batch", 3]), ["--dim", "2"], "give --dim 1"),
        (model_of(["batch", 3], twin=True), [], "it has several outputs; give --output with one of y, twin"),
        (model_of(["batch", 3]), ["--output", "z"], "it has no output z"),
        (model_of(["batch", 3], dtype=TensorProto.INT64), [], "y is not a tensor of floats"),
        (onnx.ModelProto(), [], "this is not an ONNX model"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(model, options, message, tmp_path):
    result = attach(model, compile_ordered(text=PETS), *options)
    assert (result.exit_code, (tmp_path / "out.onnx").exists()) == (1, False)
    assert result.stderr.startswith("model.onnx: error: ")
    assert message in result.stderr


def test_a_shield_of_probabilities_after_a_linear_layer_gets_a_warning_and_gives_nan():
    model = model_of([None, 3])
    model.graph.node[0].CopyFrom(helper.make_node("MatMul", ["x", "weights"], ["min_0"]))
    model.graph.initializer.append(numpy_helper.from_array(torch.eye(3).numpy(), "weights"))
    assert "compile it with --scores logits" in attach(model, shieldc.compile(text=PETS)).stderr
    assert run(torch.tensor([[-2.0, 3.0, 0.5]]))[0].isnan().all()
