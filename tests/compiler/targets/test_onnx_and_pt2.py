"""The `.onnx` and `.pt2` targets against the TorchScript path."""

import math
import os
import subprocess
import sys
import zipfile

import pytest
import torch
from near_thresholds import cuts_of, hard_scores
from random_rules import random_rule_set
from support import ROOT, as_target, compile_ordered, data_file, exported_as, require_pt2

import shieldc

pytestmark = pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")

OPTIONS = {
    "probabilities": {},
    "logits": {"scores": "logits"},
    "threshold": {"threshold": 0.3, "coherency": "pishield"},
    "logit_threshold": {"scores": "logits", "threshold": 0.8},
    "detection": {"detection_threshold": 0.3, "coherency": "none"},
    "logit_detection": {"scores": "logits", "detection_threshold": 0.6, "threshold": 0.1},
    "forced": {"detection_forced": True, "range_check": False},
}


def assert_agrees(shield, kind, folder):
    settings, width = shield._manifest.settings, shield._manifest.labels.count
    # Where torch has no torch.jit.load, a Shield runs the same code.
    scripted = as_target(shield, "pt" if hasattr(torch.jit, "load") else "shield", folder)
    exported = exported_as(shield, kind, folder)
    scores = hard_scores(shield)
    cut = cuts_of(settings.thresholds or 0.5, settings)
    expected, found = scripted(scores), exported(scores)
    assert torch.equal(found > cut, expected > cut)
    assert torch.equal(found >= cut, expected >= cut)
    assert torch.equal(found, expected)
    for rows in (0, 1):
        assert torch.equal(exported(scores[:rows]), found[:rows])

    labels = torch.arange(0, width, math.ceil(width / 64))
    rows = torch.arange(len(labels))
    spoiled = scores[-70:].clone()
    spoiled[rows, labels] = math.nan
    result = exported(spoiled)
    assert result[rows, labels].isnan().all()
    assert torch.equal(result[len(rows) :], found[-70:][len(rows) :])


def random_shield(seed, options):
    rules = random_rule_set(seed)
    return shieldc.compile(text=rules.text, num_labels=rules.num_labels, order=rules.order, **options)


@pytest.mark.sample(4)
@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize(("kind", "seeds"), [("onnx", 6), ("pt2", 1)])
def test_random_rules(kind, seeds, name, tmp_path):
    first = 6 * list(OPTIONS).index(name)
    for seed in range(first, first + seeds):
        assert_agrees(random_shield(seed, OPTIONS[name]), kind, tmp_path)


@pytest.mark.sample(4)
@pytest.mark.parametrize(
    ("kind", "file", "width", "name", "order"),
    [
        *(("onnx", "road-r/rules.txt", 41, name, "given") for name in OPTIONS),
        ("onnx", "hmc/funcat.txt", 499, "logit_threshold", "given"),
        ("onnx", "hmc/funcat.txt", 499, "probabilities", "as-written"),
        ("onnx", "hmc/go.txt", 4126, "probabilities", "given"),
        ("onnx", "hmc/go.txt", 4126, "logits", "as-written"),
        ("pt2", "road-r/rules.txt", 41, "probabilities", "given"),
        ("pt2", "hmc/funcat.txt", 499, "logit_detection", "as-written"),
        ("pt2", "hmc/go.txt", 4126, "logits", "given"),
    ],
)
def test_public_rules(kind, file, width, name, order, tmp_path):
    assert_agrees(shieldc.compile(data_file(file), num_labels=width, order=order, **OPTIONS[name]), kind, tmp_path)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("", {"num_labels": 3}),
        ("", {"num_labels": 3, "threshold": 0.2}),
        ("0 :-", {}),
        ("1 :- 0\nn2 :- 1", {"num_labels": 4, "threshold": [0.1, 0.5, 0.9, 0.3]}),
        ("1 :- 0\nn2 :- 1", {"num_labels": 4, "threshold": [0.1, 0.5, 0.9, 0.3], "scores": "logits"}),
        ("".join(f"{40 + child % 2} :- {child}\n" for child in range(40)), {}),
        (" or ".join(f"y_{label}" for label in range(40)), {}),
    ],
    ids=["empty", "empty_threshold", "one_label", "thresholds", "logit_thresholds", "many_children", "long_clause"],
)
def test_unusual_shapes_in_onnx(text, options, tmp_path):
    assert_agrees(compile_ordered(text=text, **options), "onnx", tmp_path)


def test_pt2_refuses_a_dtype_in_which_its_margins_would_round_away(tmp_path):
    exported = exported_as(compile_ordered(text="1 :- 0"), "pt2", tmp_path)
    with pytest.raises(RuntimeError, match="dtype"):
        exported(torch.rand(3, 2).half())


def test_an_old_torch_is_told_what_pt2_needs(monkeypatch, tmp_path):
    monkeypatch.setattr(torch, "__version__", "2.4.1+cu121")
    with pytest.raises(shieldc.ShieldError, match=r"needs torch 2.8 or later, and this is 2.4.1\+cu121; write a .pt"):
        compile_ordered(text="1 :- 0").save(tmp_path / "shield.pt2")


@pytest.mark.slow
def test_another_process_writes_the_same_bytes_and_needs_no_torch_for_onnx(tmp_path):
    require_pt2()
    rules = tmp_path / "rules.txt"
    rules.write_text("0 :- 1 n2\nn3 :- 0\n")
    program = """
import sys
from shieldc.compiler.cli.main import main
for suffix in ("onnx", "pt2"):
    assert "torch" not in sys.modules
    main(["compile", "rules.txt", "--scores=logits", "--threshold=0.3", f"-othere.{suffix}"], standalone_mode=False)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": "1"}, check=True)
    shield = shieldc.compile(rules, scores="logits", threshold=0.3)
    for suffix in ("onnx", "pt2"):
        with torch.no_grad():
            shield.save(tmp_path / f"here.{suffix}")
        assert (tmp_path / f"here.{suffix}").read_bytes() == (tmp_path / f"there.{suffix}").read_bytes()
    with zipfile.ZipFile(tmp_path / "here.pt2") as archive:
        contents = b"".join(map(archive.read, archive.namelist()))
    assert [text for text in (str(ROOT), str(tmp_path), sys.prefix, "stack_trace") if text.encode() in contents] == []
