"""A user's model, with a `Shield` as its last layer, through each of torch's ways to capture a graph."""

import io
import math
from collections import Counter
from types import SimpleNamespace

import onnx
import pytest
import torch
from random_rules import awkward_scores
from support import as_target, compile_ordered, jit_load, open_onnx, require_torch, require_torchscript, snippets_of

import shieldc
from shieldc.compiler.driver.attaching import attach

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)

RULES = "0 :- 1 n2\n3 :-\nn4 :- 0\nn4 :- 1\nn4 :- n2 3\n"
WIDTH = 5
DYNAMIC_BATCH = ({0: torch.export.Dim("batch", min=0)},)
OPTIONS = {"plain": {}, "everything": {"scores": "logits", "threshold": 0.3, "detection_threshold": 0.4}}


class Model(torch.nn.Module):
    """Its parameter needs a gradient but changes no value, so results can be compared exactly."""

    def __init__(self, options):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(WIDTH + ("detection_threshold" in options)))
        self.shield = compile_ordered(text=RULES, **options)

    def forward(self, features):
        return self.shield(features * self.scale)


@pytest.fixture(params=OPTIONS)
def model(request):
    return Model(OPTIONS[request.param]).eval()


def features(model):
    return awkward_scores(len(model.scale), kind=model.shield._manifest.settings.scores)


def assert_same_at_any_batch(captured, model, least=0):
    for rows in (0, 1, 3, 500)[least:]:
        batch = features(model)[:rows]
        torch.testing.assert_close(captured(batch), model(batch), rtol=torch.finfo().eps, atol=1e-15)


def assert_same_gradient(captured, model):
    batch = torch.rand(9, len(model.scale), generator=torch.Generator().manual_seed(0), requires_grad=True)
    torch.testing.assert_close(*(torch.autograd.grad(each(batch).square().sum(), batch) for each in (captured, model)))


def test_torch_export(model):
    program = torch.export.export(model, (features(model)[:4],), dynamic_shapes=DYNAMIC_BATCH)
    # The graphs of older releases refuse a batch of 0 or 1, whatever the model.
    assert_same_at_any_batch(program.module(), model, least=0 if torch.__version__ >= "2.8" else 2)
    assert_same_gradient(program.module(), model)


def onnx_of(model, example, dynamo, opset=18):
    if dynamo:
        require_torch("2.8")
        return torch.onnx.export(
            model, (example,), dynamic_shapes=DYNAMIC_BATCH, dynamo=True, verbose=False
        ).model_proto
    require_torchscript()
    stream, axes = io.BytesIO(), {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    legacy = {"dynamo": False} if torch.__version__ >= "2.5" else {}
    torch.onnx.export(model, (example,), stream, opset_version=opset, **axes, **legacy)
    return onnx.load_from_string(stream.getvalue())


@pytest.mark.sample(2)
@pytest.mark.parametrize(("dynamo", "opset"), [(True, 18), (False, 14), (False, 18)])
def test_onnx_export(model, dynamo, opset, tmp_path):
    proto = onnx_of(model, features(model)[:4], dynamo, opset)
    onnx.checker.check_model(proto, full_check=True)
    exported = open_onnx(proto.SerializeToString())
    assert_same_at_any_batch(exported, model)
    assert exported(torch.full((len(model.scale),) * 2, 0.75).fill_diagonal_(math.nan)).diagonal().isnan().all()
    model.shield.save(tmp_path / "shield.onnx")
    alone, inside = (
        Counter(node.op_type for node in each.graph.node) for each in (onnx.load(tmp_path / "shield.onnx"), proto)
    )
    assert all(node.name.startswith("shield/") for node in onnx.load(tmp_path / "shield.onnx").graph.node)
    del inside["Constant"], inside["Identity"]
    assert inside - alone <= Counter(["Mul", "Clip"])  # The exporter may join a Max and a Min.


@pytest.mark.parametrize("origin", ["attach", "dynamo", "legacy"])
@pytest.mark.sample(1)
def test_the_documented_call_quantises_the_network_and_not_its_shield(origin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shield = shieldc.compile(text=RULES, threshold=0.3)
    network = torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Sigmoid())
    rows = torch.randn(500, WIDTH, generator=torch.Generator().manual_seed(0))
    model = network if origin == "attach" else torch.nn.Sequential(network, shield)
    proto = onnx_of(model.eval(), rows[:4], dynamo=origin != "legacy")
    if origin == "attach":
        onnx.save(proto, "model.onnx")
        attach("model.onnx", shield._manifest, None, None, "attached.onnx")
        proto = onnx.load("attached.onnx")
    onnx.save(proto, "shielded.onnx")
    batches = iter([{proto.graph.input[0].name: rows.numpy()}, None])
    exec(
        snippets_of("deployment.md")["Quantising"]["python"],
        {"calibration_data_reader": SimpleNamespace(get_next=batches.__next__)},
    )
    # The input, the weights' product and the sigmoid.
    assert sum(node.op_type == "QuantizeLinear" for node in onnx.load("int8.onnx").graph.node) == 3
    assert shield.satisfied(open_onnx("int8.onnx")(rows)).all()


class Segmenter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.shield = shieldc.compile(text=RULES, repair="optimal", scores="logits")

    def forward(self, pixels):
        return self.shield(pixels, dim=1)


@pytest.mark.sample(1)
@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_export_with_channels_first(dynamo):
    model, pixels = Segmenter().eval(), torch.randn(7, WIDTH, 3, 2, generator=torch.Generator().manual_seed(0))
    exported = open_onnx(onnx_of(model, pixels[:2], dynamo).SerializeToString())
    torch.testing.assert_close(exported(pixels), model(pixels))


def test_the_legacy_onnx_exporter_refuses_the_code_whose_writes_it_would_drop(tmp_path):
    with pytest.raises(ValueError, match="dynamo=True"):
        onnx_of(as_target(Model({}).shield, "py", tmp_path), torch.rand(4, WIDTH), dynamo=False)


@pytest.mark.parametrize("how", ["script", "trace"])
def test_torchscript(model, how, tmp_path):
    require_torchscript()
    captured = torch.jit.script(model) if how == "script" else torch.jit.trace(model, features(model)[:4])
    captured.save(tmp_path / "model.pt")
    loaded = jit_load(tmp_path / "model.pt")
    assert_same_at_any_batch(loaded, model)
    assert_same_gradient(loaded, model)


@pytest.mark.parametrize("repair", ["ordered", "optimal"])
def test_a_frozen_model_keeps_its_shield(repair, target, tmp_path):
    require_torchscript()
    model = Model({"repair": repair}).eval()
    batch, expected = features(model), model(features(model))
    model.shield = as_target(model.shield, target, tmp_path)
    assert torch.equal(torch.jit.optimize_for_inference(torch.jit.script(model.eval()))(batch), expected)


def test_a_shield_exports_on_its_own():
    shield, scores = compile_ordered(text="0 :- 1"), torch.tensor([[0.25, 0.75]] * 3)
    assert torch.equal(torch.export.export(shield, (scores,)).module()(scores), torch.full((3, 2), 0.25))
