"""Runs the snippets of docs/deployment.md as they are written, and the Dask example."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from random_rules import plain_scores
from support import HAS_PT2, ROOT, require_pt2, require_torchscript, snippets_of

import shieldc

CORRECTED = [0.75, 0.4375, 0.5625]
WITHOUT_SHIELDC = "import sys; sys.modules['shieldc'] = None\n"

SNIPPETS = snippets_of("deployment.md")


def run(folder, *command):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def numbers(output):
    return [float(number) for number in re.findall(r"\d\.\d+", output)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    (folder / "rules.txt").write_text(SNIPPETS["Deployment"]["text"])
    run(folder, "bash", "-ec", SNIPPETS["Deployment"]["sh"].replace(" pt2", " pt2" * HAS_PT2))
    return folder


@pytest.mark.parametrize("target", ["shield.pt", "Shield()", "shield.pt2"])
def test_pytorch_snippet(target, folder):
    """Each `print` runs alone, since not every torch has every target."""
    if target == "shield.pt":
        require_torchscript()
    if target == "shield.pt2":
        require_pt2()
    program = re.sub(rf"^print(?!.*{re.escape(target)}\W).*", "", SNIPPETS["PyTorch"]["python"], flags=re.MULTILINE)
    assert numbers(run(folder, sys.executable, "-c", WITHOUT_SHIELDC + program)) == CORRECTED


# test_export_in_a_model.py runs the one that quantises.
@pytest.mark.sample(1)
@pytest.mark.parametrize(
    "heading", [each for each in SNIPPETS if "python" in SNIPPETS[each] and each not in ("PyTorch", "Quantising")]
)
def test_python_snippet(heading, folder):
    opening = "" if heading == "Inside your own model" else WITHOUT_SHIELDC
    assert numbers(run(folder, sys.executable, "-c", opening + SNIPPETS[heading]["python"])) == CORRECTED


@pytest.mark.parametrize(("heading", "language", "compiler"), [("C", "c", "cc"), ("C++", "cpp", "g++")])
@pytest.mark.sample(1)
def test_compiled_snippet(heading, language, compiler, folder):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    header = Path(torch.__path__[0], "include/torch/csrc/jit/serialization/import.h")
    if language == "cpp" and not (header.exists() and "Module load(" in header.read_text("utf-8")):
        pytest.skip(f"torch {torch.__version__} has no torch::jit::load")
    (folder / f"main.{language}").write_text(SNIPPETS[heading][language])
    assert numbers(run(folder, "bash", "-ec", SNIPPETS[heading]["sh"])) == CORRECTED


@pytest.mark.slow
def test_dask_example(folder):
    pytest.importorskip("distributed")
    scores = plain_scores(25_000, 3)
    np.save(folder / "scores.npy", scores.numpy())
    run(folder, sys.executable, ROOT / "examples" / "dask_scoring.py", "shield.pt", "scores.npy", "corrected.npy")
    assert np.array_equal(np.load(folder / "corrected.npy"), shieldc.load(folder / "shield.pt")(scores).numpy())
