"""The files that shieldc writes: reproducible, standalone, and safe to open."""

import hashlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import warnings
import zipfile

import pytest
import torch
from click.testing import CliRunner
from random_rules import random_rule_set
from support import ROOT, compile_ordered, compiled, require_torchscript

import shieldc
from shieldc.compiler.cli.main import main

RULES = "labels cat animal dog\nc7 animal :- cat\n:- cat, dog\n"
ROW, CORRECTED = [0.75, 0.125, 0.625], [0.75, 0.75, 0.25]
MANIFEST = "extra/manifest.json"
OTHER_OP = {"min": "max", "max": "min"}


@pytest.fixture
def saved(tmp_path):
    compile_ordered(text=RULES).save(tmp_path / "shield.pt")
    return tmp_path / "shield.pt"


def python(program, *args, cwd, **environment):
    command = [sys.executable, "-c", program, *args]
    result = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def rezipped(path, contents):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in contents.items():
            archive.writestr(f"archive/{name}", data)
    return path


def edit_manifest(path, edit):
    contents = members(path)
    manifest = json.loads(contents[MANIFEST])
    edit(manifest)
    return rezipped(path, contents | {MANIFEST: json.dumps(manifest)})


def assert_refused(path, says):
    with pytest.raises(shieldc.ShieldError, match=says) as caught:
        shieldc.load(path)
    assert str(caught.value).startswith(f"{path}: error: ")
    assert str(caught.value).count(": error: ") == 1


@pytest.mark.slow
def test_same_bytes_in_another_folder_and_hash_seed(tmp_path):
    program = """
import os, sys
from shieldc.compiler.cli.main import main
for order in ("compact", "eigenvector", "as-written"):
    for suffix in (".pt", ".py"):
        output = f"{sys.argv[1]}-{order}{suffix}"
        options = ["--repair", "ordered", "--order", order, "-o", output]
        main(["compile", os.path.abspath("street.txt"), *options], standalone_mode=False)
"""
    builds = []
    for name, seed in (("first", "1"), ("the second", "2")):
        folder = tmp_path / name
        folder.mkdir()
        shutil.copy(ROOT / "examples" / "street.txt", folder)
        python(program, name, cwd=folder, PYTHONHASHSEED=seed)
        builds.append([path.read_bytes() for path in sorted(folder.glob(f"{name}-*"))])
    assert len(builds[0]) == 6
    assert builds[0] == builds[1]
    # This process has built other shields before, which must not show either.
    shieldc.compile(ROOT / "examples" / "street.txt", repair="ordered", order="as-written").save(tmp_path / "here.pt")
    assert (tmp_path / "here.pt").read_bytes() == builds[0][0]


@pytest.mark.parametrize("suffix", [".pt", ".py"])
def test_same_bytes_twice_and_after_loading(saved, suffix, tmp_path):
    used = compile_ordered(text=RULES).half()
    used(torch.tensor(ROW))
    shields = [compile_ordered(text=RULES), used, shieldc.load(saved), pickle.loads(pickle.dumps(used))]
    for number, shield in enumerate(shields):
        shield.save(tmp_path / f"{number}{suffix}")
    assert len({(tmp_path / f"{number}{suffix}").read_bytes() for number in range(len(shields))}) == 1


def test_file_carries_its_rules_and_versions(saved):
    manifest = json.loads(members(saved)[MANIFEST])
    assert manifest["text"] == RULES
    assert manifest["sha256"] == hashlib.sha256(RULES.encode()).hexdigest()
    assert manifest["labels"]["names"] == ["cat", "animal", "dog"]
    assert {"shieldc", "torch"} <= manifest["versions"].keys()
    assert b"animal :- cat" in members(saved)["extra/shield.py"]


def test_compile_and_save_give_no_warning(tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        compile_ordered(text=RULES).save(tmp_path / "shield.pt")
    assert [str(warning.message) for warning in caught] == []


def test_load_gives_no_warning_and_imports_no_parser_or_pass(saved):
    program = f"""
import sys, warnings, torch
warnings.simplefilter("error")
import shieldc
assert shieldc.load("shield.pt")(torch.tensor({ROW})).tolist() == {CORRECTED}
print(*sys.modules)
"""
    unwanted = ("lark", "networkx", "pysat", "shieldc.compiler.passes", "shieldc.compiler.frontend")
    assert [name for name in python(program, cwd=saved.parent).split() if name.startswith(unwanted)] == []


def test_load_ignores_the_stored_code_and_pickles(saved, tmp_path):
    marker = tmp_path / "ran"
    source = f"open({str(marker)!r}, 'w').close()\n"
    pickled = f"cbuiltins\nopen\n(V{marker}\nVw\ntR."
    contents = members(saved)
    code = {name: source for name in contents if name.endswith(".py")}
    pickles = {name: pickled for name in contents if name.endswith("pkl")}
    assert code
    assert pickles
    shield = shieldc.load(rezipped(saved, contents | code | pickles))
    assert shield(torch.tensor(ROW)).tolist() == CORRECTED
    assert not marker.exists()


@pytest.mark.parametrize(
    "shape", ["\n{}\n#", "\r{}\r#", "\n        {}\n#", '"""\n{}\n"""', '"+str({})+"', "{{{{ {} }}}}"]
)
def test_text_in_the_manifest_never_runs(saved, shape, tmp_path):
    marker = tmp_path / "ran"
    text = shape.format(f"open({str(marker)!r}, 'w').close()")

    def plant(manifest):
        manifest["text"], manifest["sha256"] = text, hashlib.sha256(text.encode()).hexdigest()
        manifest["labels"]["names"] = [f"{text}{label}" for label in range(3)]
        manifest["versions"] = {text: text}
        manifest["settings"]["order"] = text
        manifest["includes"] = {text: text}
        manifest["statements"][0][6:10] = [text] * 4  # Its tag, name, file and formula.

    shield = shieldc.load(edit_manifest(saved, plant))
    # A file written from it holds that text in comments, where it must stay.
    shield.save(tmp_path / "again.py")
    namespace = {}
    exec(compile((tmp_path / "again.py").read_bytes(), "again.py", "exec"), namespace)
    for module in (shield, namespace["Shield"]()):
        assert module(torch.tensor(ROW)).tolist() == CORRECTED
    assert not marker.exists()


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (("format",), 0),
        (("text",), "animal :- dog"),
        (("labels", "count"), 2),
        (("labels", "count"), "3"),
        (("settings", "scores"), "print()"),
        (("settings", "detection_threshold"), "print()"),
        (("settings", "thresholds"), [0.3]),
        (("plan",), None),
        (("plan", "correct", "slots"), 10**12),
        (("plan", "correct", "columns"), [0, 0, 1]),
        (("plan", "correct", "strata", 0, 0, 0), "print"),
        (("plan", "correct", "strata", 0, 0, 1), 999),
    ],
)
def test_damaged_manifest_is_refused(saved, keys, value):
    def damage(part):
        for key in keys[:-1]:
            part = part[key]
        part[keys[-1]] = value

    assert_refused(edit_manifest(saved, damage), "manifest is damaged")


@pytest.mark.parametrize("keys", [(), ("settings",), ("labels",), ("plan",), ("plan", "correct"), ("statements", 0)])
def test_an_unknown_field_is_refused(saved, keys):
    def extend(part):
        for key in keys:
            part = part[key]
        part.append(1) if isinstance(part, list) else part.update(novelty=1)

    assert_refused(edit_manifest(saved, extend), "unknown field `novelty`.*upgrade|length")


def as_format_1(manifest):
    manifest["format"] = 1
    del manifest["seal"]


@pytest.mark.parametrize("repair", ["ordered", "optimal"])
@pytest.mark.parametrize("seed", range(4))
def test_a_plan_that_is_not_that_of_its_rules_is_refused(seed, repair, tmp_path):
    rules, path = random_rule_set(seed), tmp_path / "shield.pt"
    compiled(rules, repair=repair).save(path)
    contents = members(path)
    manifest = json.loads(contents[MANIFEST])
    steps = [step for steps in manifest["plan"]["correct"]["strata"] for step in steps if step[0] in OTHER_OP]
    assert steps
    for step in steps:
        step[0] = OTHER_OP[step[0]]
        assert_refused(rezipped(path, contents | {MANIFEST: json.dumps(manifest)}), "not that of its rules")
        step[0] = OTHER_OP[step[0]]


@pytest.mark.parametrize("program", ["correct", "with_goal"])
def test_a_plan_of_format_1_is_checked_for_its_structure(saved, program):
    def edit(manifest):
        manifest["plan"][program]["strata"][-1][-1][1] = 999

    assert shieldc.load(edit_manifest(saved, as_format_1))(torch.tensor(ROW)).tolist() == CORRECTED
    assert_refused(edit_manifest(saved, edit), "the parts do not fit together")


def test_verify_finds_an_edit_to_a_plan_of_format_1(saved, monkeypatch):
    def edit(manifest):
        as_format_1(manifest)
        step = manifest["plan"]["correct"]["strata"][-1][-1]
        step[0] = OTHER_OP[step[0]]

    require_torchscript()
    monkeypatch.chdir(edit_manifest(saved, edit).parent)
    assert CliRunner().invoke(main, ["convert", "shield.pt", "-o", "new.pt"]).exit_code == 0
    result = CliRunner().invoke(main, ["verify", "new.pt"], catch_exceptions=False)
    assert (result.exit_code, "can break" in result.output) == (1, True)


@pytest.mark.parametrize("part", ["plan", "statements", "text", "names"])
def test_every_command_refuses_an_edited_manifest(saved, part, tmp_path, monkeypatch):
    def edit(manifest):
        if part == "plan":
            step = manifest["plan"]["correct"]["strata"][-1][-1]
            step[0] = OTHER_OP[step[0]]
        elif part == "statements":
            manifest["statements"][0][2][0] ^= 1
        elif part == "names":
            manifest["labels"]["names"].reverse()
        else:
            manifest["text"] = RULES + "dog"
            manifest["sha256"] = hashlib.sha256(manifest["text"].encode()).hexdigest()

    monkeypatch.chdir(tmp_path)
    (tmp_path / "scores.csv").write_text("0.1,0.2,0.3\n")
    edit_manifest(saved, edit)
    for command in ["apply shield.pt scores.csv -o out.csv", "convert shield.pt -o out.py", "diff shield.pt shield.pt"]:
        result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
        assert (result.exit_code, "its manifest is damaged" in result.stderr) == (1, True)


def test_newer_format_asks_for_an_upgrade(saved):
    def renew(manifest):
        manifest.update(format=manifest["format"] + 1, plan="laid out differently")

    assert_refused(edit_manifest(saved, renew), "format version .* upgrade shieldc")


@pytest.mark.parametrize("share", [0.001, 0.1, 0.5, 0.99])
def test_truncated_file_is_refused(saved, share):
    data = saved.read_bytes()
    saved.write_bytes(data[: int(share * len(data))])
    assert_refused(saved, "truncated")


def test_a_flipped_bit_is_refused_or_harmless(saved):
    data = saved.read_bytes()
    refusals = 0
    for position in range(0, len(data), 37):
        saved.write_bytes(data[:position] + bytes([data[position] ^ 4]) + data[position + 1 :])
        try:
            shield = shieldc.load(saved)
        except shieldc.ShieldError:
            refusals += 1
        else:
            assert shield(torch.tensor(ROW)).tolist() == CORRECTED
    assert refusals > 0


def write_other_torchscript(path):
    module = torch.jit.ScriptModule()
    module.define("def forward(self, x):\n    return x\n")
    path.write_bytes(module.save_to_buffer())


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_text(RULES),
        lambda path: torch.save(torch.nn.Linear(2, 2).state_dict(), path),
        lambda path: torch.save(compile_ordered(text=RULES), path),
        write_other_torchscript,
    ],
    ids=["empty", "text", "checkpoint", "pickled_shield", "torchscript"],
)
def test_foreign_file_is_refused(write, tmp_path):
    write(tmp_path / "other.pt")
    assert_refused(tmp_path / "other.pt", "not a compiled shield")


def test_missing_file_is_refused(tmp_path):
    assert_refused(tmp_path / "missing.pt", "cannot read")


@pytest.mark.parametrize(
    ("suffix", "opening"), [(".pt", "torch.jit.load('alone.pt')"), (".py", "__import__('alone').Shield()")]
)
def test_runs_without_shieldc(suffix, opening, tmp_path):
    if suffix == ".pt":
        require_torchscript()
    compile_ordered(text=RULES).save(tmp_path / f"alone{suffix}")
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["shieldc", "lark", "msgspec", "pysat", "click"]))
import torch
shield = {opening}
scores = torch.tensor({ROW}, requires_grad=True)
corrected = shield(scores)
corrected.sum().backward()
print([each.tolist() for each in (corrected, scores.grad, shield.satisfied(scores), shield.satisfied(corrected))])
"""
    assert python(program, cwd=tmp_path).strip() == str([CORRECTED, [1.0, 0.0, 0.0], [False, False], [True, True]])
