"""Every target and back end gives what the torch code gives."""

import ctypes
import math
import pickle

import numpy as np
import onnx
import pytest
import torch
from c_support import STRICT, build, needs_compiler, use_style
from click.testing import CliRunner
from onnx import TensorProto, helper
from sequence_reference import satisfiable_rules
from support import as_target, require_torchscript

import shieldc
from shieldc import ShieldError
from shieldc.compiler.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")
BIO = "labels O B I\ntags BIO"


def in_onnx(shield, folder):
    shield.save(folder / "shield.onnx")
    onnx.checker.check_model(folder / "shield.onnx", full_check=True)
    session = pytest.importorskip("onnxruntime").InferenceSession(folder / "shield.onnx")
    return lambda scores, mask: torch.from_numpy(session.run(None, {"scores": scores.numpy(), "mask": mask.numpy()})[0])


def in_c(shield, folder):
    shield.save(folder / "shield.c")
    build(*STRICT, "-O1", "-shared", "-fPIC", folder / "shield.c", "-o", folder / "shield.so")
    library = ctypes.CDLL(str(folder / "shield.so"))
    library.shield_sequence.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_size_t, ctypes.c_void_p]

    def call(scores, mask):
        size = library.shield_sequence_workspace_bytes(ctypes.c_size_t(scores.size(1)))
        corrected, workspace = scores.clone(), ctypes.create_string_buffer(b"\xff" * (size + 65))
        for row, kept in zip(corrected, mask, strict=True):
            pointers = row.data_ptr(), None if kept.all() else kept.data_ptr(), row.data_ptr()
            assert library.shield_sequence(*pointers, len(row), ctypes.addressof(workspace) + 1) == 0
        assert workspace.raw[size + 1 : -1] == b"\xff" * 64
        return corrected

    return call


def natively(shield, folder):
    shield.save(folder / "shield.py")
    return shieldc.load(folder / "shield.py", "native")._sequence_kernel


def opened(kind, shield, folder):
    if kind in ("pt", "py"):
        module = as_target(shield, kind, folder)
        return lambda scores, mask: module(scores, mask=mask)
    return {"onnx": in_onnx, "c": in_c, "native": natively}[kind](shield, folder)


KINDS = ["pt", "py", "onnx", *(pytest.param(kind, marks=needs_compiler) for kind in ("c", "native"))]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 9))])
def test_targets_agree(kind, seed, tmp_path, monkeypatch):
    use_style(monkeypatch, ["inline", "looped"][seed % 2])
    rules = satisfiable_rules(seed)
    call = opened(kind, rules.shield, tmp_path)
    for batch, steps in (20, 37), (1, 1), (3, 2):
        scores = rules.scores(batch, steps).float()
        mask = (
            torch.rand(batch, steps, generator=torch.Generator().manual_seed(0))
            < torch.arange(1, batch + 1)[:, None] / 9
        )
        scores[0, 0], scores[-1, -1] = math.nan, math.nan
        torch.testing.assert_close(call(scores, mask), rules.shield(scores, mask=mask), equal_nan=True)
        tied = rules.scores(batch, steps, tied=True).float()
        assert rules.shield.satisfied(call(tied, mask), mask=mask).all()


@pytest.mark.parametrize("kind", KINDS)
def test_long_and_empty_sequences(kind, tmp_path):
    shield = shieldc.compile(text=BIO, scores="logits")
    call = opened(kind, shield, tmp_path)
    scores = torch.randn(1, 5000, 3, generator=torch.Generator().manual_seed(0))
    exact = shield.decode(scores.double())
    assert torch.equal(call(scores, torch.ones(1, 5000, dtype=torch.bool)).argmax(2), exact.int().argmax(2))
    for shape in [(0, 3), (2, 0), (0, 0)] if kind != "native" else ():
        assert call(torch.zeros(*shape, 3), torch.ones(shape, dtype=torch.bool)).shape == (*shape, 3)


@pytest.mark.parametrize("backend", [pytest.param("native", marks=needs_compiler), "triton"])
def test_back_ends_leave_the_rest_to_the_torch_code(backend):
    plain, shield = (shieldc.compile(text=BIO, backend=each) for each in ("torch", backend))
    scores = torch.rand(4, 6, 3, generator=torch.Generator().manual_seed(0))
    mask = (scores[..., 0] > 0.2).long()
    for each in scores, scores.double(), scores.clone().requires_grad_(), scores[:, :0]:
        own = mask[:, : each.size(1)]
        found = pickle.loads(pickle.dumps(shield))(each.transpose(1, 2), dim=1, mask=own)
        torch.testing.assert_close(found.transpose(1, 2), plain(each, mask=own))
        assert found.requires_grad == each.requires_grad
    with pytest.raises(ShieldError, match="integers 0 and 1"):
        shield(scores, mask=2 * mask)
    with pytest.raises(ShieldError, match=r"\[0, 1\]"):
        shield(2 * scores)


def test_what_cannot_loop_says_so(tmp_path):
    shield = shieldc.compile(text=BIO)
    with pytest.raises(ShieldError, match=r"cannot loop over the steps .* write a \.pt"):
        shield.save(tmp_path / "shield.pt2")
    assert not list(tmp_path.iterdir())
    with pytest.raises(ShieldError, match="link steps"):
        shieldc.evaluate(torch.nn.Identity(), shield, [], loss_fn=torch.nn.BCELoss())
    with pytest.raises(ShieldError, match="semantic"):
        shield.loss(torch.rand(2, 3))


@pytest.mark.parametrize("kind", ["shield", "py"])
def test_a_model_can_be_scripted_but_not_traced(kind, tmp_path):
    require_torchscript()
    model = torch.nn.Sequential(as_target(shieldc.compile(text=BIO), kind, tmp_path))
    scores = torch.rand(2, 9, 3, generator=torch.Generator().manual_seed(0))
    assert torch.equal(torch.jit.script(model)(scores), model(scores))
    with pytest.raises(ValueError, match="only this length"):
        torch.jit.trace(model, scores)


@pytest.mark.parametrize("opset", [14, 18])
def test_attach_adds_a_mask_input(opset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "steps", 3]) for name in ("x", "logits"))
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["logits"])], "tagger", [x], [y])
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset)]), "model.onnx")
    (shield := shieldc.compile(text=BIO, scores="logits")).save("shield.py")
    result = CliRunner().invoke(main, ["attach", "model.onnx", "shield.py", "-o", "both.onnx"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert "logits_mask" in result.output
    onnx.checker.check_model("both.onnx", full_check=True)
    scores = torch.randn(4, 9, 3, generator=torch.Generator().manual_seed(0))
    mask, session = scores[..., 0] < 1, pytest.importorskip("onnxruntime").InferenceSession("both.onnx")
    (found,) = session.run(None, {"x": scores.numpy(), "logits_mask": mask.numpy()})
    np.testing.assert_allclose(found, shield(-scores, mask=mask), atol=1e-5)
