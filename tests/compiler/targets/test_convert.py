"""`shieldc convert`, and the other commands on targets other than `.pt`."""

import sys
from pathlib import Path

import onnx
import pytest
import torch
from click.testing import CliRunner
from support import HAS_PT2, compile_ordered

import shieldc
from shieldc.compiler.cli.main import main

RULES = 'labels animal cat "café ☕"\nanimal :- cat\nnot cat or not "café ☕"\n'
ROW = torch.tensor([0.25, 0.75, 0.125])
CORRECTED = [0.25, 0.25, 0.125]
OTHERS = ["py", *["pt2"] * HAS_PT2, "onnx", "c"]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    shield = compile_ordered(text=RULES)
    for suffix in ["pt", *OTHERS]:
        shield.save(folder / f"shield.{suffix}")
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(autouse=True)
def _among_shields(compiled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(torch.jit, "load", raising=False)
    for name, data in compiled.items():
        Path(name).write_bytes(data)


def run(*args, status=0):
    result = CliRunner().invoke(main, args, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


@pytest.mark.parametrize("suffix", OTHERS)
def test_converting_either_way_gives_the_bytes_of_compiling(suffix, compiled):
    run("convert", "shield.pt", "-o", f"there.{suffix}")
    assert Path(f"there.{suffix}").read_bytes() == compiled[f"shield.{suffix}"]
    run("convert", f"there.{suffix}", "-o", "back.pt")
    assert Path("back.pt").read_bytes() == compiled["shield.pt"]


@pytest.mark.parametrize("suffix", OTHERS)
def test_every_target_is_read_by_its_content_and_without_onnx(suffix, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    Path(f"shield.{suffix}").rename("unnamed")
    Path("rules.txt").write_text(RULES, "utf-8")
    Path("scores.csv").write_text("0.25,0.75,0.125\n")
    for flags in ([], ["--strata"], ["--json"]):
        assert run("inspect", "unnamed", *flags) == run("inspect", "shield.pt", *flags)
    assert run("diff", "unnamed", "rules.txt") == "logically equal\n"
    run("apply", "unnamed", "scores.csv", "-o", "corrected.csv")
    assert Path("corrected.csv").read_text().splitlines()[-1] == "0.25,0.25,0.125"
    assert shieldc.load("unnamed")(ROW).tolist() == CORRECTED


@pytest.mark.parametrize("suffix", OTHERS)
def test_only_a_pt_file_is_verified(suffix):
    assert "only a .pt file can be verified" in run("verify", f"shield.{suffix}", status=1)
    assert "only a .pt file can be verified" in run("inspect", f"shield.{suffix}", "--html", "page.html", status=1)
    assert not Path("page.html").exists()


@pytest.mark.parametrize("suffix", ["py", "c"])
def test_the_code_of_a_source_file_is_itself_without_the_manifest(suffix):
    code = run("inspect", f"shield.{suffix}", "--code")
    assert "animal" in code
    assert "shieldc manifest" not in code
    assert Path(f"shield.{suffix}").read_text("utf-8").startswith(code)


@pytest.mark.parametrize("suffix", ["pt2"] * HAS_PT2 + ["onnx"])
def test_a_graph_has_no_code_to_show(suffix):
    assert "shieldc convert" in run("inspect", f"shield.{suffix}", "--code", status=1)


def test_loading_an_edited_source_file_runs_none_of_it(compiled):
    planted = b"open('ran', 'w').close()\n"
    Path("shield.py").write_bytes((planted + compiled["shield.py"] + planted).replace(b"\n", b"\r\n"))
    assert shieldc.load("shield.py")(ROW).tolist() == CORRECTED
    assert not Path("ran").exists()


@pytest.mark.parametrize("suffix", OTHERS)
def test_a_truncated_file_is_refused(suffix, compiled):
    Path("cut").write_bytes(compiled[f"shield.{suffix}"][:-40])
    assert "truncated or damaged" in run("convert", "cut", "-o", "out.py", status=1)
    assert not Path("out.py").exists()


def test_an_onnx_model_is_a_shield_as_long_as_it_keeps_the_manifest():
    model = onnx.load("shield.onnx")
    model.metadata_props.add(key="owner", value="someone")
    onnx.save(model, "annotated.onnx")
    assert run("inspect", "annotated.onnx") == run("inspect", "shield.pt")
    del model.metadata_props[0]
    onnx.save(model, "bare.onnx")
    assert "not a compiled shield" in run("inspect", "bare.onnx", status=1)


@pytest.mark.parametrize("command", [("convert", "shield.pt"), ("compile", "rules.txt")])
@pytest.mark.parametrize(
    ("output", "advice"), [("out.onnx", 'pip install ".[onnx]"'), ("out.tflite", ".pt, .py, .pt2, .onnx, .c")]
)
def test_a_target_that_cannot_be_written_says_what_to_do(command, output, advice, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    Path("rules.txt").write_text(RULES, "utf-8")
    assert advice in run(*command, "-o", output, status=1)
    assert not Path(output).exists()


def test_the_input_is_not_overwritten():
    assert "would overwrite an input" in run("convert", "shield.py", "-o", "shield.py", status=1)
