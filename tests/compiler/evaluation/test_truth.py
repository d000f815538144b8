"""The forms in which true labels come, with and without rules."""

import json
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner

import shieldc
from shieldc.compiler.cli.main import main
from shieldc.compiler.evaluation.truth import read_truth

RULES = "labels tool saw\ntool :- saw\n"
SCORES = [[0.4, 0.9], [0.1, 0.2], [0.8, 0.3]]
TRUTH = [[1, 1], [0, 0], [1, 0]]
HEAD = "labels tame\nsoftmax kind: cat, dog, wolf\nnot tame :- wolf\n"


@pytest.fixture(autouse=True)
def _beside_rules_and_scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rules.txt").write_text(RULES)
    Path("scores.csv").write_text("id,tool,saw\n1,0.4,0.9\n2,0.1,0.2\n3,0.8,0.3\n")


@pytest.fixture(scope="module")
def expected():
    return shieldc.evaluate_scores(RULES, SCORES, TRUTH)


def run(command, status=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def evaluated(truth, scores="scores.csv", status=0):
    Path("truth.csv").write_text(truth)
    output = run(f"evaluate rules.txt {scores} truth.csv --json", status)
    return output if status else json.loads(output)


def values(text, rules=RULES):
    Path("truth.csv").write_text(text)
    return read_truth("truth.csv", shieldc.compile(text=rules)._manifest.labels).values.tolist()


@pytest.mark.parametrize(
    "header",
    [
        "id,true_tool,true_saw,prob_tool,prob_saw",
        "id,tool,saw,p_tool,p_saw",
        "id,tool_y,saw_y,tool,saw",
        "id,tool,saw,tool.1,saw.1",
    ],
)
def test_scores_and_truth_come_from_one_file(header, expected):
    assert evaluated(f"{header}\n1,1,1,0.4,0.9\n2,0,0,0.1,0.2\n3,1,0,0.8,0.3\n", "truth.csv") == expected
    frame = pd.read_csv("truth.csv")
    assert shieldc.evaluate_scores(RULES, frame, frame) == expected


def test_one_file_may_hold_lists_or_predictions_too(expected):
    assert evaluated("tool,saw,labels\n0.4,0.9,tool saw\n0.1,0.2,\n0.8,0.3,tool\n", "truth.csv") == expected
    assert evaluated("pred_tool,pred_saw,true_tool,true_saw\n1,0,1,1\n0,0,0,0\n", "truth.csv")["raw"]["f1"] == 2 / 3
    assert "would be the same columns" in evaluated("tool,saw\n1,1\n0,0\n", "truth.csv", status=1)
    assert "each name every label" in evaluated("a_tool,a_saw,b_tool,b_saw\n1,1,0,0\n", "truth.csv", status=1)


@pytest.mark.parametrize(
    ("both", "none"),
    [("tool saw", ""), ("saw|tool", ""), ("Tool; saw", ""), ("['tool' 'saw']", "[]"), ('"[""tool"", ""saw""]"', "[]")],
)
@pytest.mark.parametrize("heading", ["labels", "what"])
def test_truth_as_lists_of_names(heading, both, none, expected):
    assert evaluated(f"id,{heading}\n1,{both}\n2,{none}\n3,tool\n") == expected


def test_lists_of_names_in_python_and_parquet(expected):
    lists = [["tool", "saw"], [], ["tool"]]
    pl.DataFrame({"tags": lists}).write_parquet("truth.parquet")
    for truth in (lists, pd.DataFrame({"tags": lists}), pl.DataFrame({"tags": lists}), "truth.parquet"):
        assert shieldc.evaluate_scores(RULES, SCORES, truth) == expected


def test_names_that_are_no_labels_are_refused():
    assert 'truth.csv:3:3: error: row 1 (counted from 0), column "labels": `swa` is no label' in evaluated(
        "id,labels\n1,tool\n2,tool swa\n3,\n", status=1
    )
    assert "`1` is no label" in evaluated("id,labels\n1,1\n2,0\n3,0\n", status=1)
    assert "could each hold the true labels" in evaluated("id,a,b\n1,tool,saw\n2,,\n3,,\n", status=1)


def test_truth_as_the_class_of_a_head():
    rows = [[1, 0, 1, 0], [0, 0, 0, 1], [0, -1, -1, -1]]
    assert values("tame,kind\n1,dog\n0,kind:wolf\n0,\n", HEAD) == values("kind,tame\n1,1\n2,0\n-1,0\n", HEAD) == rows
    assert values("label\n1\n0\n", "softmax kind: cat, dog\nnot cat or not dog") == [[0, 1], [1, 0]]
    with pytest.raises(shieldc.ShieldError, match="column kind: `3` is no class of this head"):
        values("tame,kind\n1,3\n", HEAD)


def test_rows_that_apply_would_skip(expected):
    found = evaluated("id,tool,saw\n1,1,1\n2,0,n/a\n3,1,0\n,,\n,,\n")
    assert (found["rows"], found["unknown"]) == (3, 1)
    assert evaluated("Truth\nid,tool,saw\n1,1,1\n,,\n# a remark\n2,0,0\nid,tool,saw\n3,1,0\n") == expected
    Path("gap.csv").write_text("tool,saw\n0.4,0.9\n,\n0.1,0.2\n0.8,0.3\n")
    assert evaluated("tool,saw\n1,1\n1,1\n0,0\n1,0\n", "gap.csv") == expected
    assert "empty rows in other places" in evaluated("tool,saw\n1,1\n1,1\n,\n1,0\n", "gap.csv", status=1)


def test_no_repair_is_advised_where_no_row_is_invalid():
    Path("scores.csv").write_text("tool,saw\n1,1\n0,0\n1,0\n1,1\n")
    found = evaluated("tool,saw\n1,1\n1,0\n1,1\n0,0\n")
    assert (found["raw"]["invalid_rows"], found["best"]["name"]) == (0, found["current"])
    assert "option repair" not in run("evaluate rules.txt scores.csv truth.csv")


def test_a_broken_assumption_is_an_error_that_cites_the_row():
    rules = "labels vip new approve decline\noption fixed vip, new\nassume never vip and new\n"
    Path("rules.txt").write_text(rules + "approve :- vip\ndecline :- new\nnever approve and decline\n")
    Path("scores.csv").write_text("vip,new,approve,decline\n1,1,0.9,0.9\n0,1,0.9,0.8\n")
    message = "row 0 (counted from 0): the fixed labels break the assumption at line 3: assume never vip and new"
    run("compile rules.txt -o shield.py")
    assert message in run("apply shield.py scores.csv -o out.csv", status=1)
    assert message in evaluated("1,0,1,0\n0,1,0,1\n", status=1)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (",id,saw,tool\n0,a,1,1\n1,b,0,0\n2,c,0,1\n", ("saw", "tool")),
        ("id;labels\n1;tool|saw\n2;\n3;tool\n", ("saw", "tool")),
        ("1,1\n0,0\n0,1\n", ()),
    ],
)
def test_truth_is_read_without_rules(text, names):
    Path("truth.csv").write_text(text)
    found = read_truth("truth.csv")
    assert (found.labels.names, found.values.tolist()) == (names, [[1, 1], [0, 0], [0, 1]])


def test_a_single_column_of_lists_and_a_fault_beside_one():
    found = values('labels\ntool saw\nsaw tool\n""\naxe\n', "labels tool saw axe\ntool :- saw")
    assert found == [[1, 1, 0], [1, 1, 0], [0, 0, 0], [0, 0, 1]]
    with pytest.raises(shieldc.ShieldError, match="found `maybe`"):
        values("tool,saw,class\n1,maybe,tool\n")
