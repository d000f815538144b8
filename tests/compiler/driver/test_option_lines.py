"""`option` lines: their spellings, what overrides them, and the files that they name."""

import inspect
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

import shieldc
from shieldc import compat
from shieldc.compiler.cli.main import main
from shieldc.compiler.driver import pipeline
from shieldc.compiler.driver.options import DEFAULTS, Options
from shieldc.compiler.frontend.source import text_source
from shieldc.compiler.repairs.job import Observer
from shieldc.runtime.stored.archive import Artefact

RULES = "labels a b c\nnot b :- a\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("project").mkdir()


def outcome(lines="", **options):
    job = pipeline.read(text_source("rules", RULES + lines), Options(**options), Observer(pytest.fail))
    return job.settings, job.order, job.budget, job.rules.labels


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_the_defaults_are_those_of_the_signature():
    parameters = inspect.signature(shieldc.compile).parameters
    assert {name: parameters[name].default for name in Options.__annotations__} == DEFAULTS
    with pytest.raises(TypeError, match="repiar"):
        shieldc.compile(text=RULES, repiar="optimal")


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("option repair ordered", "repair", "ordered"),
        ("  OPTION --repair=optimal.  # why", "repair", "optimal"),
        ('option scores: "logits"', "scores", "logits"),
        ("option coherency none", "coherency", "none"),
        ("option threshold 0.3", "threshold", 0.3),
        ("option threshold .3, .4, .5", "threshold", [0.3, 0.4, 0.5]),
        ('option threshold {"b": 0.3}', "threshold", {"b": 0.3}),
        ("option detection-forced", "detection_forced", True),
        ("option detection_label true", "detection_label", True),
        ("option detectionthreshold 0.2", "detection_threshold", 0.2),
        ('option fixed a, "c"', "fixed", ["a", "c"]),
        ("option no-range-check", "range_check", False),
        ("option range_check False", "range_check", False),
        ("option order as-written", "order", "as-written"),
        ("option order b..c a", "order", [1, 2, 0]),
        ("option seed 7", "seed", 7),
        ("option num-labels 5", "num_labels", 5),
        ("option max-rules 9", "max_rules", 9),
    ],
)
def test_a_line_is_the_option_and_even_its_default_overrides_it(line, name, value):
    assert outcome(line) == outcome(**{name: value}) != outcome()
    assert outcome(line, **{name: DEFAULTS[name]}) == outcome(**{name: DEFAULTS[name]})


def test_one_kind_of_detection_overrides_the_other():
    assert outcome("option detection-forced", detection_threshold=0.2) == outcome(detection_threshold=0.2)
    assert outcome("option detection-threshold 0.2", detection_label=True) == outcome(detection_label=True)


def test_every_caller_overrides_only_what_it_gives():
    Path("rules.txt").write_text(f"option repair optimal\noption threshold 0.3\n{RULES}")
    for arguments, options, repair in ([], {}, "optimal"), (["--repair", "ordered"], {"repair": "ordered"}, "ordered"):
        assert run("compile", "rules.txt", "-o", "command.py", *arguments).exit_code == 0
        shieldc.compile("rules.txt", **options).save("python.py")
        assert Path("command.py").read_bytes() == Path("python.py").read_bytes()
        settings = Artefact("command.py").manifest.settings
        assert (settings.repair, settings.thresholds) == (repair, (0.3,) * 3)


def test_the_compatible_layer_takes_the_order_of_the_file():
    Path("rules.txt").write_text("option order as-written\n0 :- 1")
    assert compat.build_shield_layer(2, "rules.txt")(torch.tensor([[0.25, 0.75]])).tolist() == [[0.75, 0.75]]


@pytest.mark.parametrize(
    ("lines", "place", "words"),
    [
        ("option repiar nearest", "3:8", "did you mean repair?"),
        ("option output shield.pt", "3:8", "cannot set it"),
        ("option repair best", "3:15", "expected one of ordered, optimal, nearest"),
        ("option repair", "3:14", "expected a value"),
        ("option seed x", "3:13", "whole number"),
        ("option seed 1\noption --seed 1", "4:8", "already set, at line 3"),
        ("option detection-label 0", "3:24", "true, false or no value"),
        ("option detection-label\noption detection-threshold 0.2", "4:28", "choose either"),
        ("option detection-threshold 2", "3:28", "a threshold is a probability"),
        ("option threshold 0.3 7 0.3", "3:22", "a threshold is a probability"),
        ("option fixed a, d", "3:17", "unknown label d"),
        ("option order backwards", "3:14", "no order and no label"),
        ("option num-labels 2", "3:19", "3 declared names"),
        ("option labels absent.txt", "3:15", "absent.txt: cannot read the file"),
        ("option threshold @absent.txt", "3:18", "absent.txt: cannot read the file"),
    ],
)
def test_errors_point_at_the_line(lines, place, words):
    with pytest.raises(shieldc.ShieldError) as caught:
        outcome(lines)
    headline = str(caught.value).splitlines()[0]
    assert headline.startswith(f"rules:{place}: error: ")
    assert words in headline


def test_an_error_in_a_named_file_cites_both_files():
    Path("cuts.txt").write_text("a,0.3\nd,0.3")
    with pytest.raises(shieldc.ShieldError, match=r"(?s)cuts.txt:2:1: error: unknown label d.*rules:3:18: note"):
        outcome("option threshold @cuts.txt")


def test_files_lie_beside_the_rules_and_a_shield_does_without_them():
    files = {"my names.txt": "a\nb\nc", "cuts.txt": "b..c,0.3", "order.txt": "c\nb"}
    for name, text in files.items():
        Path("project", name).write_text(text)
    Path("project/rules.txt").write_text(
        'option labels "my names.txt"\noption threshold @cuts.txt\noption order @order.txt\na :- b'
    )
    assert run("compile", "project/rules.txt", "-o", "shield.pt").exit_code == 0
    manifest = Artefact("shield.pt").manifest
    assert (manifest.labels.names, manifest.order) == (("a", "b", "c"), (2, 1, 0))
    assert manifest.settings.thresholds == (0.5, 0.3, 0.3)
    assert run("diff", "project/rules.txt", "project/rules.txt").exit_code == 0
    refused = run("compile", "project/rules.txt", "-o", "project/cuts.txt", "--target", "py")
    assert "would overwrite an input" in refused.stderr

    for name in files:
        Path("project", name).unlink()
    Path("scores.csv").write_text("a,b,c\n0.1,0.9,0.5\n")
    for command in "verify shield.pt", "apply shield.pt scores.csv -o -", "convert shield.pt -o shield.py":
        assert run(*command.split()).exit_code == 0
    assert run("diff", "shield.pt", "shield.py").exit_code == 0
    shieldc.compile("project/rules.txt", labels=["a", "b"], threshold=0.5, order="given")


def test_diff_notes_other_option_lines():
    Path("old.txt").write_text(f"{RULES}option detection-forced")
    Path("same.txt").write_text(f"option --detection_forced true\n{RULES}")
    Path("new.txt").write_text(RULES)
    assert run("diff", "old.txt", "same.txt").stdout == "logically equal\n"
    assert "the `option` lines differ" in run("diff", "old.txt", "new.txt").stdout
