"""`output` lines: probabilities of parents and of formulas, and the most specific answer."""

import ctypes
import json
import math
import random
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from c_support import STRICT, cc, needs_compiler, use_style
from click.testing import CliRunner
from msgspec import structs
from onnx import TensorProto, helper
from support import as_target, require_torch, require_torchscript, run, snippets_of

import shieldc
from shieldc import ShieldError
from shieldc.compiler.cli.main import main

RULES = """\
softmax kind: cat, dog, car, bus
labels parked
output animal = cat or dog
output big = dog or bus
output thing = animal or big or car
output busy = thing and not parked
never animal and parked
"""
SCORES = torch.tensor([[0.4, 0.35, 0.2, 0.05, 0.1], [0.1, 0.1, 0.7, 0.1, 0.9]])
OUTPUTS = torch.tensor([[0.75, 0.4, 1, 0.9], [0.2, 0.2, 1, 0.1]])
HEADINGS = ["cat", "dog", "car", "bus", "parked"]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rules.txt").write_text(RULES)


def imported(seed, **options):
    """A shield for a random tree or DAG, and for each output which classes lie below it. Some classes are inner."""
    pick, size = random.Random(seed), 60
    parents = {child: pick.sample(range(child), min(child, 1 + seed % 2 * pick.randrange(3))) for child in range(size)}
    inner = set().union(*parents.values())
    classes = [node for node in pick.sample(range(size), size) if node not in inner or pick.random() < 0.15]
    links = "".join(f"t{child},t{parent}\n" for child in parents for parent in parents[child])
    Path("links.csv").write_text(f"child,parent\n{links}")
    Path("labels.txt").write_text("".join(f"t{node}\n" for node in classes))
    run("import links.csv --labels labels.txt --ancestors --softmax -o imported.txt")
    shield, above = shieldc.compile("imported.txt", strict=True, **options), {}
    for node in parents:
        above[node] = {node}.union(*map(above.get, parents[node]))
    nodes = [int(name.removeprefix("any ")[1:]) for name in shield.output_labels]
    assert sorted(nodes) == sorted(inner)
    return shield, torch.tensor([[node in above[each] for node in nodes] for each in classes]).double()


def random_logits(rows, width):
    return torch.randn(rows, width, generator=torch.Generator().manual_seed(0), dtype=torch.float64) * 4


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
@pytest.mark.parametrize("seed", range(4))
def test_sums_gradients_and_answers_equal_a_dense_matrix(seed, kind):
    shield, below = imported(seed, scores=kind)
    logits = random_logits(200, len(below)).requires_grad_()
    scores = logits if kind == "logits" else logits.softmax(1)
    expected, found = logits.softmax(1) @ below, shield.outputs(scores)
    torch.testing.assert_close(found, expected)
    assert torch.equal(found, shield.outputs(scores.detach()))
    weights = random_logits(*found.shape)
    gradients = (torch.autograd.grad(each, logits, weights, retain_graph=True)[0] for each in (found, expected))
    torch.testing.assert_close(*gradients)

    held = torch.cat([torch.eye(len(below)), below], 1)
    for confidence in 0.0, 0.6, 0.95:
        fits = (held[logits.argmax(1)] > 0) & (logits.softmax(1) @ held >= confidence)
        answers = held.sum(0).where(fits, math.inf).argmin(1).where(fits.any(1), -1)
        assert torch.equal(shield.most_specific(scores, confidence), answers)


def test_a_class_that_is_swallowed_by_rounding_keeps_its_gradient():
    scores = torch.tensor([1.0, 0, 0, 0, 0], requires_grad=True)
    assert torch.autograd.grad(shieldc.compile("rules.txt").outputs(scores)[2], scores)[0].tolist() == [1, 1, 1, 1, 0]


@pytest.mark.parametrize("seed", range(2))
def test_a_parent_is_never_below_its_child(seed, dtype):
    shield, below = imported(seed)
    scores = random_logits(3000, len(below)).mul(2).softmax(1).to(dtype)
    found = shield.outputs(scores)
    assert found.dtype == dtype
    assert found.max() <= 1
    for name, line in enumerate(line for line in Path("imported.txt").read_text().splitlines() if line[:6] == "output"):
        children = [each.strip('"') for each in line.split(" = ")[1].split(" or ")]
        columns = [(shield.labels + shield.output_labels).index(child) for child in children]
        assert (found[:, name] >= torch.cat([scores, found], 1)[:, columns].amax(1)).all()


def test_the_manual_prints_what_it_says(capsys):
    page = snippets_of("outputs.md")["Outputs"]
    Path("rules.txt").write_text(page["text"])
    exec(page["python"], {"shieldc": shieldc, "torch": torch})
    assert capsys.readouterr().out.splitlines() == [line.split("  # ")[1] for line in page["python"].splitlines()[1:]]


def test_every_torch_target_has_them(target, tmp_path):
    shield = as_target(shieldc.compile("rules.txt"), target, tmp_path)
    assert shield.output_labels == ["animal", "big", "thing", "busy"]
    assert shield(SCORES).shape == SCORES.shape
    torch.testing.assert_close(shield.outputs(SCORES), OUTPUTS)
    torch.testing.assert_close(shield.outputs(SCORES.t()[None], dim=1), OUTPUTS.t()[None])
    assert [shield.most_specific(SCORES, each).tolist() for each in (0.4, 0.5, 0.8)] == [[0, 2], [5, 2], [7, 7]]
    assert shield.most_specific(SCORES.t()[None], 0.5, dim=1).tolist() == [[5, 2]]
    assert shield.outputs(SCORES[:0]).shape == (0, 4)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("a and not b", 0.2),
        ("a -> c", 0.8),
        ("b xor c", 0.4),
        ("at least 2 of (a, b, c)", 0.6),
        ("exactly 1 of (a, b, c)", 0.4),
        ("none of (a, b)", 0.3),
        ("b", 0.7),
        ("not pet", 0.25),
        ("pet or a", 0.75),
        ("cat or dog or a", 0.5),
        ("cat or (dog or cat)", 0.75),
        ("either", 0.75),
        ("cat or left", 0.9),
    ],
)
def test_other_formulas_take_maxima_and_minima(formula, expected):
    text = "labels a b c\nsoftmax kind: cat, dog, car\nsoftmax side: left, right\ndefine either = cat or dog\n"
    shield = shieldc.compile(text=f"{text}output pet = either\noutput it = {formula}")
    scores = torch.tensor([0.2, 0.7, 0.6, 0.5, 0.25, 0.25, 0.9, 0.1])
    assert shield.outputs(scores).tolist() == pytest.approx([0.75, expected])


def test_a_geofence_moves_the_probability_before_it_is_summed():
    text = "softmax s: lion, puma, deer\nlabels africa\noption fixed africa\noutput cat = lion or puma\ncat :- africa"
    shield = shieldc.compile(text=f"{text}\nnot lion :- not africa", detection_threshold=0.5)
    scores = torch.tensor([[0.9, 0.6, 0.2, 0.2, 0], [0.1, 0.6, 0.2, 0.2, 0]])
    assert shield.outputs(scores)[:, 0].tolist() == pytest.approx([0.5, 0.8])
    assert shield.most_specific(scores, 0.45).tolist() == [2, 1]


def test_with_several_heads_the_answer_needs_one_to_be_picked():
    text = "softmax a: p, q, r\nsoftmax b: x, y, z\noutput xy = x or y\n"
    scores = torch.tensor([0.1, 0.5, 0.4, 0.5, 0.4, 0.1])
    assert shieldc.compile(text=text).most_specific(scores, 0.8) == 6
    assert shieldc.compile(text=text).most_specific(scores, 0.95) == -1
    both = shieldc.compile(text=f"{text}output qr = q or r")
    assert both.most_specific(scores, 0.8, head=0) == 7
    with pytest.raises(ShieldError, match="head=0 or head=1"):
        both.most_specific(scores, 0.8)
    with pytest.raises(ShieldError, match="from 0 to 1"):
        both.most_specific(scores, 80.0, head=0)
    with pytest.raises(ShieldError, match="needs a softmax head"):
        shieldc.compile(text="0 :- 1").most_specific(scores[:2], 0.5)


@pytest.mark.parametrize("repair", ["nearest", "ordered", "optimal"])
def test_sigmoid_ancestors_take_the_largest_score_below(repair):
    Path("links.csv").write_text("child,parent\noutput,and\ndog,and\npug,dog\nand,if\ncar,if\n")
    Path("labels.txt").write_text("pug\ndog\noutput\ncar\n")
    assert "4 labels, 1 rule, 2 outputs" in run("import links.csv --labels labels.txt --ancestors -o imported.txt")
    shield, scores = shieldc.compile("imported.txt", repair=repair, scores="logits"), random_logits(50, 4)
    assert shield.output_labels == ["and", "if"]
    corrected = shield(scores).sigmoid()
    assert shield.outputs(scores)[:, 1].tolist() == pytest.approx(corrected[:, 1:].amax(1).tolist())
    run("import links.csv --ancestors -o imported.txt", 2)
    run("import links.csv --labels labels.txt --softmax -o imported.txt", 2)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("output cat = dog", "is a label"),
        ("output big = car", "already defined, at line 4"),
        ("output x = y", "unknown"),
    ],
)
def test_a_bad_line_is_located(line, words):
    with pytest.raises(ShieldError, match=f"(?s)<text>:8:.*{words}"):
        shieldc.compile(text=RULES + line)


BAD_ROWS = torch.tensor([[0.5, math.nan, 0.2, 0.3, 0.1], [4.0, -1, 0.2, 0.3, 0.1]])


def test_onnx_has_a_second_output_which_is_nan_for_an_invalid_row():
    for text in RULES, RULES.replace("never", "#"):
        shieldc.compile(text=text).save("shield.onnx")
        _, found = onnxruntime.InferenceSession("shield.onnx").run(
            ["corrected", "outputs"], {"scores": torch.cat([SCORES, BAD_ROWS]).numpy()}
        )
        np.testing.assert_allclose(found[:2], OUTPUTS, atol=1e-6)
        assert np.isnan(found[2:]).all()
    shieldc.compile(text="0 :- 1").save("shield.onnx")
    assert len(onnx.load("shield.onnx").graph.output) == 1


@pytest.mark.parametrize("shape", [["n", 5], ["n", 5, "w"]])
def test_attach_adds_them_to_the_model(shape):
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in "xy"]
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "model", *ends)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)]), "model.onnx")
    run("compile rules.txt -o shield.py")
    run("attach model.onnx shield.py --dim 1 -o both.onnx")
    onnx.checker.check_model("both.onnx", full_check=True)
    scores, expected = (each.t()[None] if len(shape) == 3 else each for each in (SCORES, OUTPUTS))
    np.testing.assert_allclose(
        onnxruntime.InferenceSession("both.onnx").run(["y_outputs"], {"x": scores.numpy()})[0], expected, atol=1e-6
    )


@needs_compiler
@pytest.mark.parametrize(("style", "kind"), [("inline", "probabilities"), ("looped", "logits")])
def test_the_c_file_has_a_second_function(style, kind, monkeypatch):
    use_style(monkeypatch, style)
    shield = shieldc.compile("rules.txt", scores=kind)
    shield.save("shield.c")
    cc(*STRICT, "-O2", "-shared", "-fPIC", "shield.c", "-o", name := Path(f"{style}.so").resolve())
    scores = torch.cat([random_logits(37, 5).float() if kind == "logits" else SCORES.repeat(9, 1), BAD_ROWS[:1]])
    library, found = ctypes.CDLL(str(name)), torch.empty(len(scores), 4)
    pointers = (ctypes.c_void_p(each.data_ptr()) for each in (scores, found))
    assert library.shield_outputs(*pointers, ctypes.c_size_t(len(scores)), None) == 0
    assert ctypes.c_size_t.in_dll(library, "shield_output_count").value == 4
    torch.testing.assert_close(found, shield.outputs(scores), equal_nan=True)
    assert found[-1].isnan().all()


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_apply_and_frames_add_columns(suffix):
    frame = pd.DataFrame(SCORES.double().numpy().round(3), columns=HEADINGS).assign(id=["a", "b"])
    frame.to_parquet("in.parquet") if suffix == "parquet" else frame.to_csv("in.csv", index=False)
    run("compile rules.txt -o shield.py")
    run(f"apply shield.py in.{suffix.replace('tsv', 'csv')} --most-specific 0.5 -o out.{suffix}")
    found = (
        pd.read_parquet("out.parquet")
        if suffix == "parquet"
        else pd.read_csv(f"out.{suffix}", sep=None, engine="python")
    )
    assert found.pop("most_specific").tolist() == ["animal", "kind:car"]
    pd.testing.assert_frame_equal(found, shieldc.load("shield.py").correct(frame))
    np.testing.assert_allclose(found[["animal", "big", "thing", "busy"]], OUTPUTS, atol=1e-6)
    assert "adds the column animal" in run(f"apply shield.py out.{suffix} -o again.csv", 1)
    with pytest.raises(ShieldError, match="adds the column animal"):
        shieldc.load("shield.py").correct(found)
    assert "outputs are left out" in run(f"apply shield.py in.{suffix.replace('tsv', 'csv')} -o out.npy")


def test_added_columns_keep_to_the_file_and_names_stay_text():
    Path("rules.txt").write_text('softmax of 0, 1, 2\noutput "=sum" = 0 or 1')
    Path("in.csv").write_text("y_0;y_1;y_2\n0,5;0,25;0,25\n0,25;0,25;0,5\n")
    run("compile rules.txt -o shield.py")
    run("apply shield.py in.csv --most-specific 0.7 -o out.csv")
    assert Path("out.csv").read_text() == (
        "y_0;y_1;y_2;'=sum;most_specific\n0,5;0,25;0,25;0,75;'=sum\n0,25;0,25;0,5;0,5;\n"
    )


def test_every_way_to_write_a_pt2_warns_that_it_has_none():
    require_torch("2.8")
    for command in "compile rules.txt -o shield.py", "compile rules.txt -o shield.pt2", "convert shield.py -o new.pt2":
        result = CliRunner().invoke(main, command.split())
        assert (result.exit_code, "the outputs are left out" in result.stderr) == (0, command.endswith("pt2"))
    with pytest.warns(shieldc.ShieldWarning, match="saved.pt2: warning: .* the outputs are left out"):
        shieldc.load("shield.py").save("saved.pt2")


def test_evaluate_shows_what_backing_off_gains():
    pd.DataFrame(SCORES.numpy(), columns=HEADINGS).to_csv("scores.csv", index=False)
    Path("truth.csv").write_text("kind,parked\ndog,0\ncar,1\n")
    answers = json.loads(run("evaluate rules.txt scores.csv truth.csv --json"))["most_specific"]
    figures = {each["confidence"]: (each["right"], each["leaf"]) for each in answers}
    assert (figures[0], figures[0.5], figures[0.9]) == ((0.5, 1), (1, 0.5), (1, 0))
    assert "most specific answer of kind" in run("evaluate rules.txt scores.csv truth.csv")


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
def test_audits_cover_them(kind):
    require_torchscript()
    run(f"compile rules.txt --scores {kind} -o shield.pt")
    assert "Each output is the probability" in run("verify shield.pt rules.txt")
    assert "big = dog or bus" in run("inspect shield.pt --strata")
    assert json.loads(run("inspect shield.pt --json"))["outputs"][1] == {
        "name": "big",
        "formula": "dog or bus",
        "line": 4,
    }
    for old, new, words in ("dog or bus", "car or bus", "big differs"), ("busy", "idle", "has the output idle"):
        Path("other.txt").write_text(RULES.replace(old, new))
        assert words in run("verify shield.pt other.txt", 1)
        assert words in run("diff rules.txt other.txt", 1)
    Path("other.txt").write_text(RULES.replace("dog or bus", "bus or dog"))
    run("diff shield.pt other.txt")


def test_verify_notices_wrong_code_and_load_an_edited_formula(monkeypatch):
    require_torchscript()
    manifest = shieldc.compile("rules.txt")._manifest
    edited = (structs.replace(manifest.outputs[0], literals=(0,)), *manifest.outputs[1:])
    shieldc.Shield(structs.replace(manifest, outputs=edited)).save("edited.pt")
    with pytest.raises(ShieldError, match="damaged"):
        shieldc.load("edited.pt")
    run("verify edited.pt", 1)
    monkeypatch.setattr(
        "shieldc.compiler.circuit.outputs._disjoint_parts", lambda whole, inner: ([], [min(whole.classes)])
    )
    run("compile rules.txt -o shield.pt")
    assert "not the probability that its formula gives" in run("verify shield.pt", 1)
