"""The note that `compile` and `check` print when the default repair may surprise."""

import warnings

import pytest
from support import run_on_rules

import shieldc
from shieldc.compiler import advice

NEAREST, AS_WRITTEN, EVALUATE = "`option repair nearest`", "`--order as-written`", "`shieldc evaluate`"


def notes(tmp_path, text, *arguments, command="check"):
    result = run_on_rules(tmp_path, text, *arguments, command=command)
    assert result.exit_code == 0
    return [line.partition("rules.txt:")[2] for line in result.stderr.splitlines() if ": note: " in line]


@pytest.mark.parametrize(
    ("text", "arguments", "start", "suggested"),
    [
        ("0 :- 1\nexactly 1 of 1..3", [], "2:1: note: by default the earlier", [NEAREST]),
        ("not 1 :- 0", [], "1:1: note: by default the earlier", [NEAREST]),
        (":- 0, 1, 2", ["--detection-label"], "1:1: note: by default the earlier", [NEAREST]),
        ("p cnf 2 1\n-1 -2 0", [], "2:1: note: by default the earlier", ["`--repair nearest`"]),
        ("labels pet cat\npet :- cat", [], "2:1: note: by default this rule corrects cat in", [NEAREST, AS_WRITTEN]),
        ("0 :- 1, 2\n1 or 2", [], "1:1: note: by default this rule corrects y_2 in", [NEAREST, AS_WRITTEN]),
        ("0 :- 1", ["--detection-forced"], "1:1: note: by default this rule corrects y_1 in", [NEAREST, AS_WRITTEN]),
        ("1 :- 0\n0 :- 1", [], "2:1: note: by default this rule corrects y_1 in", [NEAREST]),
    ],
)
def test_what_is_advised_works(text, arguments, start, suggested, tmp_path):
    (note,) = notes(tmp_path, text, *arguments)
    assert note.startswith(start)
    assert [f"`{each}`" for each in note.split("`")[1::2]] == [*suggested, EVALUATE]
    assert notes(tmp_path, text, *arguments, "-o", str(tmp_path / "shield.py"), command="compile") == [note]
    for each in (each.strip("`") for each in suggested):
        followed = (text, *each.split()) if each.startswith("--") else (f"{text}\n{each}",)
        assert notes(tmp_path, *followed, *arguments) == []


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("1 :- 0\n2 :- 1, not 0\n0 or 2\nnot 3", []),
        ("at most 2 of 0, 1", []),
        ("not 1 :- 0", ["--fixed", "0"]),
        ("0 :- 1", ["--fixed", "0"]),
        ("not 0", ["--detection-label"]),
        (":- 0, 1", ["--repair", "ordered"]),
        (":- 0, 1", ["--order", "given"]),
        (":- 0, 1\noption repair ordered", []),
        (":- 0, 1\noption order 1, 0", []),
        (":- 0, 1\nordering 0 1", []),
        (":- 0, 1\nsoftmax of 2..3", []),
    ],
)
def test_no_advice_after_a_choice_or_without_cause(text, arguments, tmp_path):
    assert notes(tmp_path, text, *arguments) == []


def test_what_does_not_compile_is_not_advised(tmp_path, monkeypatch):
    monkeypatch.setattr(advice, "_TRIAL_STEPS", 0)
    monkeypatch.setattr(advice, "_TRIAL_STEPS_PER_RULE", 0)
    (note,) = notes(tmp_path, "exactly 1 of 0..3")
    assert note.split("`")[1::2] == ["shieldc evaluate"]


def test_python_is_silent(capsys):
    with warnings.catch_warnings(action="error", category=shieldc.ShieldWarning):
        shieldc.compile(text="exactly 1 of 0..3")
    assert capsys.readouterr() == ("", "")
