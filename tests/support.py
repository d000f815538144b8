"""Functions shared by the test modules."""

import contextlib
import importlib.util
import io
import itertools
import os
import re
import warnings
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

import shieldc
from shieldc.compiler.cli.main import main

ROOT = Path(__file__).resolve().parent.parent

_serial = itertools.count()


def run(command, status=0):
    """What a shieldc command prints. It must exit with `status`."""
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def data_file(relative):
    """The path of a public data file or folder; skips the test when it is missing."""
    path = Path(os.environ.get("SHIELDC_DATA") or ROOT.parent / "shared" / "data") / relative
    if not path.exists():
        pytest.skip(f"public data not found: {relative} (set SHIELDC_DATA)")
    return path


def snippets_of(page):
    """For each heading of a page of the docs, its code blocks by language."""
    _, *parts = re.split(r"^##? (.*)$", (ROOT / "docs" / page).read_text("utf-8"), flags=re.MULTILINE)
    return {
        heading: dict(re.findall(r"```(\w+)\n(.*?)```", body, re.DOTALL))
        for heading, body in zip(parts[::2], parts[1::2], strict=True)
    }


def compile_ordered(path=None, **options):
    """A seed selects ordered repair, unless the options name another or the rules have a softmax head."""
    return shieldc.compile(path, **{"seed": 0} | options)


def compiled(rules, **options):
    """The shield for a rule set of random_rules.py, in its order."""
    return shieldc.compile(text=rules.text, num_labels=rules.num_labels, order=rules.order, **options)


def require_torchscript():
    if not hasattr(torch.jit, "load"):
        pytest.skip(f"torch {torch.__version__} has no torch.jit.load")


def require_torch(version):
    if torch.__version__ < version:  # torch's own kind of string compares as a version.
        pytest.skip(f"needs torch {version}")


HAS_PT2 = torch.__version__ >= "2.8"


def require_pt2():
    require_torch("2.8")


def jit_load(path):
    """Open a .pt file with torch alone; skips the test where torch cannot."""
    require_torchscript()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r".*torch\.jit\.load.*")
        return torch.jit.load(str(path))


def import_py(path):
    """An instance of the `Shield` class in a generated .py file."""
    spec = importlib.util.spec_from_file_location(f"generated_shield_{next(_serial)}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Shield()


def open_onnx(model):
    """An ONNX model, given as a path or as bytes, as a function from a tensor to a tensor."""
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda scores: torch.from_numpy(session.run(None, {session.get_inputs()[0].name: scores.numpy()})[0])


def as_target(shield, kind, tmp_path):
    """The shield itself ("shield"), or what a user gets by saving it as "pt" or "py" and opening that."""
    if kind == "shield":
        return shield
    if kind == "pt":
        require_torchscript()
    # A fresh name each time, so that Python's bytecode cache cannot serve an earlier shield.
    path = tmp_path / f"shield_{next(_serial)}.{kind}"
    shield.save(path)
    return {"pt": jit_load, "py": import_py}[kind](path)


def peer_layer(num_labels, path, order=None):
    """PiShield's layer for a rule file, as a function of the scores. `order` lists indices; ascending by default."""
    ordering = ",".join(map(str, range(num_labels) if order is None else order))
    with contextlib.redirect_stdout(io.StringIO()):
        layers = pytest.importorskip("pishield.propositional_requirements.shield_layer")
        pytest.importorskip("pishield.propositional_requirements.profiler").Profiler.disable()
        layer = layers.ShieldLayer(num_labels, str(path), "custom", ordering)

    def call(scores, **options):
        with contextlib.redirect_stdout(io.StringIO()):
            return layer(scores.clone(), **options)

    return call


def exported_as(shield, kind, folder):
    """What a user gets by saving the shield as "pt2" or "onnx" and opening that."""
    if kind == "pt2":
        require_pt2()
    path = folder / f"shield.{kind}"
    shield.save(path)
    if kind == "pt2":
        return torch.export.load(path).module()
    pytest.importorskip("onnx").checker.check_model(path, full_check=True)
    return open_onnx(path)


def run_on_rules(tmp_path, text, *arguments, command="check"):
    (tmp_path / "rules.txt").write_text(text)
    return CliRunner().invoke(main, [command, str(tmp_path / "rules.txt"), *arguments], catch_exceptions=False)
