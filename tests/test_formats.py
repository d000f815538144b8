"""What any release wrote keeps opening, and gives the same results.

The files under formats/ are never rebuilt: a new format version adds its own, with formats/write.py. Only public
names are used here, so that no move of the code is a reason to touch these tests.
"""

import copy
import ctypes
import json
import lzma
import os
import pickle
import pickletools
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from support import ROOT, import_py, jit_load, open_onnx, require_pt2, require_torchscript

import shieldc
from shieldc import compat
from shieldc.compiler.cli.main import main

FORMATS = ROOT / "tests" / "formats"
CC = shlex.split(os.environ.get("CC") or "cc")
TARGETS = (".pt", ".py", ".c", ".onnx", ".pt2")
RESULTS = ("*explanation", "evaluation", "profiler", "*error", "warning", "slicer", "detection_threshold")
ROUNDING = 8 * torch.finfo(torch.float32).eps


def each(*patterns, but=(), of_sequences=False):
    """Runs a test on the stored files that match, in every version's folder."""
    names = {path.relative_to(FORMATS).as_posix().removesuffix(".xz") for path in FORMATS.glob("[0-9]*/**/*.*")}
    names = {name for name in names if ("/sequence/" in name) == of_sequences}
    matching = sorted(name for name in names if any(map(Path(name).match, patterns)))
    matching = [name for name in matching if not any(map(Path(name).match, but))]
    assert matching, patterns
    return pytest.mark.parametrize("path", matching, indirect=True)


each_target = each(*(f"*{suffix}" for suffix in TARGETS))


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = shutil.copytree(FORMATS, tmp_path_factory.mktemp("stored") / "formats")
    for packed in folder.rglob("*.xz"):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
    return folder


@pytest.fixture
def path(request, unpacked):
    return unpacked / request.param


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def require_compiler():
    if shutil.which(CC[0]) is None:
        pytest.skip(f"no C compiler: {CC[0]} is not on PATH")


def open_c(path):
    require_compiler()
    subprocess.run([*CC, "-shared", "-fPIC", path, "-o", path.with_suffix(".so")], check=True)
    library = ctypes.CDLL(str(path.with_suffix(".so")))
    library.shield.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
    workspace = ctypes.create_string_buffer(ctypes.c_size_t.in_dll(library, "shield_workspace_bytes").value)

    def call(scores):
        assert ctypes.c_size_t.in_dll(library, "shield_labels").value == scores.size(1)
        corrected = torch.empty_like(scores)
        assert library.shield(scores.data_ptr(), corrected.data_ptr(), len(scores), workspace) == 0
        return corrected

    return call


def gradient(call, scores):
    scores = scores.clone().requires_grad_()
    return torch.autograd.grad((call(scores) * torch.arange(1, scores.size(1) + 1)).sum(), scores)[0]


class Outputs:
    """What the release gave for the shield at `path`. A file need not have every kind of output."""

    def __init__(self, path):
        self.stored = json.loads(path.with_suffix(".json").read_text())
        self.scores, self.options = self.tensor("scores"), {"repair": "ordered"} | self.stored.get("options", {})
        # Thresholds and weighing take arithmetic, whose rounding is not promised. The rest only picks scores.
        self.is_recent = "2" not in path.parts[-3:]
        self.is_exact = self.stored.get("exact", False)

    def tensor(self, name, dtype=torch.float32):
        return torch.tensor(self.stored[name], dtype=dtype)

    def labels(self, scores):
        cuts = torch.tensor(self.stored.get("thresholds", 0.5), dtype=scores.dtype).double()
        labels = scores.double() > (cuts.logit() if self.options.get("scores") == "logits" else cuts)
        if "softmax" in self.stored.get("rules", ""):
            labels[:, :3] = scores[:, :3].double().argmax(1, keepdim=True) == torch.arange(3)
        return labels

    def margin(self):
        """How far a score of nearest repair may move, since format 2 left a margin of only one float."""
        if self.options["repair"] != "nearest" or self.is_recent:
            return 0
        return 0.04 if self.options.get("scores") == "logits" else 1 / 32 if "softmax" in self.stored["rules"] else 0.01

    def assert_scores(self, found, name, dtype=torch.float32):
        expected = self.tensor(name, dtype)
        # Rounding is relative to the largest score in the row, which may have been a term of a sum.
        sizes = torch.cat([self.scores, expected], 1).abs().nan_to_num(posinf=1).amax(1).clamp(min=1)
        step = 0 if self.is_exact else max(ROUNDING, torch.finfo(dtype).eps)
        for found_row, expected_row, size in zip(found, expected, sizes.tolist(), strict=True):
            torch.testing.assert_close(found_row, expected_row, rtol=0, atol=step * size + self.margin())

    def assert_corrected(self, shield, name="corrected", dtype=torch.float32):
        found = shield(self.scores.to(dtype))
        self.assert_scores(found, name, dtype)
        assert torch.equal(self.labels(found), self.labels(self.tensor(name, dtype)))

    def assert_gradient(self, call, name, is_exact):
        expected = self.tensor(name)
        tolerance = {"rtol": 0, "atol": 0} if is_exact else {"rtol": 1e-5, "atol": max(1e-5, self.margin())}
        torch.testing.assert_close(gradient(call, self.scores[: len(expected)]), expected, **tolerance)

    def assert_given_by(self, shield):
        stored, scores = self.stored, self.scores
        self.assert_corrected(shield)
        for name in stored.keys() & {"float16", "bfloat16", "float64"}:
            self.assert_corrected(shield, name, getattr(torch, name))
        assert torch.equal(shield.satisfied(scores), self.tensor("satisfied", torch.bool))
        torch.testing.assert_close(shield.loss(scores), self.tensor("loss"))
        for tnorm in stored.keys() & {"product", "lukasiewicz"}:
            torch.testing.assert_close(shield.loss(scores, tnorm), self.tensor(tnorm))
        if "semantic" in stored:
            untied = scores[: stored["untied_rows"]]
            torch.testing.assert_close(shield.loss(untied, "semantic"), self.tensor("semantic"))
        if "decoded" in stored:
            assert torch.equal(shield.decode(scores), self.tensor("decoded", torch.bool))
        if "nll" in stored:
            torch.testing.assert_close(shield.nll(untied, self.tensor("nll_goal")), self.tensor("nll"))
            torch.testing.assert_close(shield.marginals(untied), self.tensor("marginals"))
        if "outputs" in stored:
            torch.testing.assert_close(shield.outputs(untied), self.tensor("outputs"))
            assert torch.equal(shield.most_specific(untied, 0.7), self.tensor("most_specific", torch.int64))
        if "gradient" in stored:
            self.assert_gradient(shield, "gradient", self.is_exact)
            self.assert_gradient(lambda rows: shield.loss(rows, "product"), "loss_gradient", is_exact=False)
        if "goal" in stored:
            goal = self.tensor("goal", torch.int64)
            self.assert_scores(shield(scores, goal), "with_goal")
        if "goal_gradient" in stored:
            self.assert_gradient(lambda rows: shield(rows, goal[: len(rows)]), "goal_gradient", self.is_exact)
            self.assert_scores(shield(scores, None, min(1, stored["strata"])), "first_stratum")

    def assert_given_without_shieldc(self, path):
        if path.suffix in (".pt", ".py"):
            self.assert_given_by((jit_load if path.suffix == ".pt" else import_py)(path))
        else:
            self.assert_corrected((open_c if path.suffix == ".c" else open_onnx)(path))


def test_every_version_has_files(tmp_path):
    shieldc.compile(text="1 :- 0").save(tmp_path / "shield.pt")
    with zipfile.ZipFile(tmp_path / "shield.pt") as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/extra/manifest.json"))
        version = json.loads(archive.read(name))["format"]
    assert {int(path.parent.name) for path in FORMATS.glob("*/*.pt*")} >= set(range(1, version + 1))


@each_target
def test_it_loads(path):
    Outputs(path).assert_given_by(shieldc.load(path))


@pytest.mark.sample(7)
@each("*.pt", "*.py", "*.c", "*.onnx")
def test_it_runs_without_shieldc(path):
    Outputs(path).assert_given_without_shieldc(path)


@each("[12]/named.pt", "[12]/optimal_forced.pt", "2/nearest_heads.pt")
def test_verify_says_how_to_get_a_file_that_it_covers(path):
    result = CliRunner().invoke(main, ["verify", str(path)], catch_exceptions=False)
    assert (result.exit_code, result.stdout.count("\n  - ")) == (1, 1)
    assert "no sign of tampering, nor of soundness" in result.stdout
    assert f"`shieldc convert {path} -o new.pt`" in result.stdout


@pytest.mark.sample(4)
@each_target
def test_it_converts_to_a_file_that_verifies(path, tmp_path):
    run("convert", path, "-o", tmp_path / "again.pt")
    run("verify", tmp_path / "again.pt")
    Outputs(path).assert_given_by(shieldc.load(tmp_path / "again.pt"))
    Outputs(path).assert_given_without_shieldc(tmp_path / "again.pt")


@pytest.mark.sample(13)
@each("*.pt")
@pytest.mark.parametrize("suffix", [".py", ".c", ".onnx"])
def test_it_converts_to_the_other_targets(path, suffix, tmp_path):
    if suffix == ".onnx":
        pytest.importorskip("onnx")
    run("convert", path, "-o", tmp_path / f"again{suffix}")
    Outputs(path).assert_given_without_shieldc(tmp_path / f"again{suffix}")


@each_target
def test_it_can_be_inspected(path):
    assert f"{Outputs(path).scores.size(1)} labels" in run("inspect", path)
    assert json.loads(run("inspect", path, "--json")) == json.loads(run("inspect", path.with_suffix(".pt"), "--json"))
    assert run("inspect", path, "--strata") == run("inspect", path.with_suffix(".pt"), "--strata")


@each("*.pt", "*.py")
def test_its_code_can_be_read(path):
    assert "def forward(" in run("inspect", path, "--code")


# Options or included files are not stored for some, and nearest repair compiles to another plan than in format 2.
@each("*.pt", but=("1/ordered.pt", "1/optimal.pt", "2/nearest*", "*formulas.pt"))
def test_its_rules_compile_to_the_same_outputs(path):
    outputs = Outputs(path)
    if outputs.stored["rules"]:  # A decimal tag before names is now an error.
        shield = shieldc.compile(text=outputs.stored["rules"].replace("0.25 ", ""), **outputs.options)
    else:
        with pytest.warns(shieldc.ShieldWarning, match="no rules"):
            shield = shieldc.compile(text="", **outputs.options)
    outputs.assert_given_by(shield)


def unpickle(path):
    if path.stem == "native_shield":
        require_compiler()
    return torch.load(path, weights_only=False) if path.suffix == ".pth" else pickle.loads(path.read_bytes())


@pytest.fixture(params=["as stored", "pickled again"])
def value(request, path):
    return unpickle(path) if request.param == "as stored" else pickle.loads(pickle.dumps(unpickle(path)))


def outputs_beside(path, name):
    return Outputs(path.parent.parent / name)


@each("shield.*", of_sequences=True)
def test_rules_between_steps(path):
    stored = {name: torch.tensor(each) for name, each in json.loads((path.parent / "outputs.json").read_text()).items()}
    shield = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else shieldc.load(path)
    for name in "forward", "satisfied", "marginals":
        torch.testing.assert_close(getattr(shield, name)(stored["scores"], mask=stored["mask"]).float(), stored[name])


@each("*shield.pickle")
def test_a_pickled_shield(path, value):
    assert type(value) is shieldc.Shield
    outputs_beside(path, "nearest_heads" if path.stem == "nearest_shield" else "named").assert_given_by(value)


@each("model.pth")
def test_a_saved_model(path, value):
    assert list(value.state_dict()) == ["linear.weight", "linear.bias"]
    for name in ("named", "optimal_forced"):
        outputs_beside(path, name).assert_given_by(value[name])


@each("checkpoint.pth")
@pytest.mark.parametrize("load", [shieldc.load, jit_load])
def test_a_checkpoint_of_a_model_with_torchscript_shields(path, load):
    shields = {name: load(path.parent.parent / f"{name}.pt") for name in ("named", "optimal_forced")}
    model, checkpoint = torch.nn.ModuleDict({"linear": torch.nn.Linear(2, 6), **shields}), torch.load(path)
    model.load_state_dict(checkpoint)
    assert torch.equal(model["linear"].weight, checkpoint["linear.weight"])
    for name, shield in shields.items():
        outputs_beside(path, name).assert_given_by(shield)


@each("layer.pickle")
def test_a_pickled_layer(path, value):
    outputs = outputs_beside(path, "pishield")
    assert type(value) is compat.ShieldLayer
    assert (value.num_classes, value.core, value.strata) == (6, {0, 1, 5}, [{2}, {3}, {4}])
    outputs.assert_corrected(value)
    outputs.assert_scores(value(outputs.scores, outputs.tensor("goal")), "with_goal")
    outputs.assert_scores(value(outputs.scores, slicer=value.slicer(4 / 6)), "first_stratum")


@each("loss.pickle")
def test_a_pickled_loss(path, value):
    outputs = outputs_beside(path, "pishield")
    assert type(value) is compat.ShieldLoss
    for loss in (value, copy.deepcopy(value), copy.copy(value)):
        assert not list(loss.children())
        torch.testing.assert_close(loss(outputs.scores), outputs.tensor("product"))
        torch.testing.assert_close(loss.godel_disjunctions_sparse(outputs.scores), outputs.tensor("loss"))
        outputs.assert_gradient(loss, "loss_gradient", is_exact=False)


def assert_holds(found, stored):
    """In `stored`, a dict lists an object's attributes, and a list stands for a sequence or a dict's items."""
    if isinstance(stored, dict):
        for name, part in stored.items():
            assert_holds(getattr(found, name), part)
    elif isinstance(stored, list):
        for found_part, part in zip(found.items() if isinstance(found, dict) else found, stored, strict=True):
            assert_holds(found_part, part)
    else:
        assert found == stored


@each(*(f"{name}.pickle" for name in RESULTS))
def test_a_pickled_result(path, value):
    stored = json.loads(path.with_name("results.json").read_text())[path.stem]
    assert isinstance(value, getattr(shieldc if stored["class"] in shieldc.__all__ else compat, stored["class"]))
    assert_holds(value, stored["attributes"])
    if isinstance(value, shieldc.Profiler):
        # Its table is laid out afresh, and the layout may change.
        assert "forward" in str(value)
    elif stored["text"] is not None:
        assert str(value) == stored["text"]


@each("explanation.pickle")
def test_a_pickled_explanation_equals_a_new_one(path):
    shield = shieldc.load(path.parent.parent / "named.pt")
    assert shield.explain(torch.tensor([0.2, 0.9, 0.7, 0.85, 0.6, 0.4])) == unpickle(path)


# Forgets shieldc before each file, so that none can lean on a module that an earlier one imported.
UNPICKLE = """
import pickle, sys
for path in sys.argv[1:]:
    for name in [name for name in sys.modules if name.partition(".")[0] == "shieldc"]:
        del sys.modules[name]
    with open(path, "rb") as stream:
        print(type(pickle.load(stream)).__name__)
"""


@pytest.mark.slow
def test_pickles_open_before_shieldc_is_imported(tmp_path):
    # The native back end registers an operator with torch, which can be done only once.
    paths = sorted(path for path in FORMATS.glob("*/pickles/*.pickle") if path.stem != "native_shield")
    result = subprocess.run([sys.executable, "-c", UNPICKLE, *paths], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.split() == [type(unpickle(path)).__name__ for path in paths]


def private_names(pickled):
    """Those in a pickle of protocol 2, which spells out each class in one opcode."""
    public = {f"{module.__name__} {name}" for module in (shieldc, compat) for name in module.__all__}
    named = {argument for opcode, argument, _ in pickletools.genops(pickled) if opcode.name == "GLOBAL"}
    return {name for name in named if "shieldc" in name} - public


def test_a_private_name_is_noticed():
    assert private_names(pickle.dumps(type(main), 2)) == {f"{type(main).__module__} {type(main).__qualname__}"}


@pytest.mark.parametrize("module", [shieldc, compat], ids=lambda module: module.__name__)
def test_public_classes_pickle_under_public_names(module):
    classes = [found for name in module.__all__ if isinstance(found := getattr(module, name), type)]
    assert private_names(pickle.dumps(classes, 2)) == set()


@each("*.pickle", "model.pth")
def test_an_old_pickle_is_saved_again_under_public_names(path):
    assert private_names(pickle.dumps(unpickle(path), 2)) == set()


@pytest.mark.slow
def test_new_pickles_hold_only_public_names(tmp_path):
    require_pt2()
    require_compiler()
    require_torchscript()
    pytest.importorskip("onnx")
    subprocess.run([sys.executable, FORMATS / "write.py", tmp_path], check=True)
    found = {path.name: private_names(pickle.dumps(unpickle(path), 2)) for path in tmp_path.glob("pickles/*.pickle")}
    assert found == {path.name: set() for path in FORMATS.glob("*/pickles/*.pickle")}


def test_a_compile_error_keeps_its_text_and_notes():
    with pytest.raises(shieldc.ShieldError) as raised:
        shieldc.compile(text="0 :- :-\n1 or\n")
    raised.value.add_note("in the second job")
    pickled = pickle.dumps(raised.value, 2)
    assert private_names(pickled) == set()
    error = pickle.loads(pickled)
    assert (type(error), str(error), error.__notes__) == (shieldc.ShieldError, str(raised.value), ["in the second job"])
