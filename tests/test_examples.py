"""The examples, run as a user runs them."""

import json
import random
import re
import runpy
import subprocess
import sys

import pytest
import torch
from huggingface_hub import snapshot_download
from matplotlib import image
from support import ROOT, snippets_of

import shieldc

EXAMPLES = ROOT / "examples"
TREE = "a,a/x,a/y,b,b/x,b/x/z"
RESULT = re.compile(r"^(\w+), seed 0: AU\(PRC\) ([\d.]+), child above parent in (\d+) of 50 rows$", re.MULTILINE)


def run_example(name, *arguments, cwd):
    result = subprocess.run([sys.executable, EXAMPLES / name, *arguments], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def write_arff(path, hierarchy, rows):
    header = ["@RELATION tiny", "@ATTRIBUTE u numeric", "@ATTRIBUTE v numeric", "@ATTRIBUTE kind {p,q}"]
    path.write_text("\n".join([*header, f"@ATTRIBUTE class hierarchical {hierarchy}", "", "@DATA", *rows]))
    return path


def learnable_rows(rng, count):
    """The signs of u and v decide the classes; `kind` is constant, and a few values are missing."""
    for row in range(count):
        u, v = rng.uniform(-1, 1), rng.uniform(-1, 1)
        classes = ("a/x" if v > 0 else "a/y") if u > 0 else ("b/x/z@a/x" if v > 0 else "b")
        yield f"{100 * u + 500:.2f},{'?' if row % 25 == 0 else v},p,{classes}"


def test_the_first_example_keeps_the_bus_as_the_readme_says(tmp_path):
    shieldc.compile(EXAMPLES / "street.txt").save(tmp_path / "shield.pt")
    lines = run_example("correct_scores.py", "shield.pt", cwd=tmp_path).splitlines()
    changes = [line.replace("->", "").split() for line in lines if "->" in line]
    assert {name: after for name, _, after in changes} == {
        "vehicle": "0.70",
        "moving": "0.60",
        "parked": "0.40",
    }
    assert lines[-1] == "rules broken: 4 before, 0 after"


def test_the_readme_corrects_its_row_as_it_says():
    readme = (ROOT / "README.md").read_text()
    rules = re.search(r"```text\n(.*?)```", readme, re.DOTALL)[1]
    shield = shieldc.compile(text=rules)
    scores, corrected = (json.loads(row) for row in re.findall(r"\[0\.[\d., ]+\]", readme))
    assert shield(torch.tensor(scores)).tolist() == pytest.approx(corrected, abs=1e-6)
    trusting = shieldc.compile(text=rules + re.search(r"`(option fixed \w+)`", readme)[1])
    assert trusting(torch.tensor(scores)).tolist() == pytest.approx([0.7, 0.7, 0, 0.6])


def test_softmax_heads_agree_behind_the_shield(tmp_path):
    row, table = run_example("softmax_heads.py", cwd=tmp_path).split("\n\n")
    true = [line.split()[0] for line in row.splitlines() if line.endswith("true")]
    assert true == ["waterproof", "footwear", "boot", "winter"]
    argmax, shielded, _, trained = ([float(cell) for cell in line.split()[-2:]] for line in table.splitlines()[1:])
    assert argmax[0] < min(shielded[0], trained[0])
    assert argmax[1] > shielded[1] == trained[1] == 0


@pytest.mark.slow
def test_unit_square_obeys_the_rules_only_behind_the_shield(tmp_path):
    output = run_example("unit_square.py", cwd=tmp_path)
    without, before, after = ([float(cell) for cell in line.split()[-4:]] for line in output.splitlines()[1:4])
    assert without[-1] > 0
    assert before[-1] > 0
    assert after[-1] == 0
    assert min(after[:-1]) > 0.85
    assert image.imread(tmp_path / "unit_square.png").std() > 0.1


@pytest.mark.slow
def test_hierarchical_learns_and_keeps_parents_above_children(tmp_path):
    rng = random.Random(0)
    train, valid, test = (
        write_arff(tmp_path / f"{name}.arff", TREE, learnable_rows(rng, count))
        for name, count in [("train", 120), ("valid", 40), ("test", 50)]
    )
    output = run_example("hierarchical.py", train, valid, "--test", test, "--epochs", "8", cwd=tmp_path)
    assert "training on 160 rows, scoring 50 test rows" in output
    results = {name: (float(area), int(broken)) for name, area, broken in RESULT.findall(output)}
    assert results["shielded"][0] > 0.9
    assert results["shielded"][1] == 0
    assert results["unshielded"][0] > 0.9
    assert results["unshielded"][1] > 0


@pytest.fixture(scope="module")
def read_split():
    return runpy.run_path(str(EXAMPLES / "arff_data.py"))["read_split"]


def test_a_class_in_a_dag_implies_every_ancestor(read_split, tmp_path):
    split = read_split(write_arff(tmp_path / "dag.arff", "root/a,root/b,a/c,b/c,b/d", ["1,?,q,c", "2,3,?,d"]))
    assert list(split.hierarchy) == ["root", "a", "b", "c", "d"]
    assert split.labels.tolist() == [[1, 1, 1, 1, 0], [1, 0, 1, 0, 1]]
    assert split.features.nan_to_num(-1).tolist() == [[1, -1, 0, 1], [2, 3, -1, -1]]


@pytest.mark.parametrize(
    ("row", "message"),
    [("1,2,p,c", "class 'c' is not in"), ("1,p,a", "expected 3 features, found 2"), ("1,2,r,a", "'r' is not one of")],
)
def test_a_bad_row_is_located(read_split, tmp_path, row, message):
    with pytest.raises(ValueError, match=f"bad.arff:8: {message}"):
        read_split(write_arff(tmp_path / "bad.arff", TREE, [row]))


@pytest.mark.slow
def test_resnet_backs_off_as_the_manual_shows(tmp_path):
    try:
        snapshot_download("microsoft/resnet-50", allow_patterns=["*.json", "*.safetensors"])
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    shown = snippets_of("outputs.md")["With a pretrained model"]["console"]
    assert run_example("backing_off.py", cwd=tmp_path) == shown.partition("\n")[2]
