"""`--sequence`: rules between steps on the rows of files and frames."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import run

import shieldc
from shieldc import ShieldError

TAGS = ["O", "B", "I"]
LENGTHS = [1, 7, 300, 2, 2, 210, 1, 33, 700, 5]


@pytest.fixture
def shield(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Batches of 256 rows, so that sequences cross them.
    monkeypatch.setattr("shieldc.compiler.scores.tables.BATCH_VALUES", 1)
    Path("rules.txt").write_text("labels O B I\ntags BIO")
    (shield := shieldc.compile("rules.txt")).save("shield.py")
    return shield


@pytest.fixture
def frame():
    scores = np.random.default_rng(0).dirichlet([1, 1, 2], sum(LENGTHS))
    return pd.DataFrame(scores, columns=TAGS).assign(text=pd.Categorical(np.repeat(list("abcdefghij"), LENGTHS)))


def one_by_one(method, frame):
    return torch.cat(list(map(method, torch.tensor(frame[TAGS].to_numpy()).split(LENGTHS))))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_apply_and_correct(shield, frame, suffix):
    getattr(frame, f"to_{suffix}")(f"in.{suffix}", index=False)
    summary = json.loads(run(f"apply shield.py in.{suffix} --sequence text -o out.{suffix} --json"))
    assert summary["invalid_rows"] == summary["rules"][0]["rows"] == (~one_by_one(shield.satisfied, frame)).sum()
    for found in getattr(pd, f"read_{suffix}")(f"out.{suffix}"), shield.correct(frame, sequence="text"):
        np.testing.assert_allclose(found[TAGS], one_by_one(shield, frame), atol=1e-12)
        assert found["text"].tolist() == frame["text"].tolist()


def test_an_array_has_an_axis_of_steps(shield, frame):
    np.save("in.npy", scores := frame[TAGS].to_numpy()[:1200].reshape(2, 6, 100, 3))
    run("apply shield.py in.npy -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), shield.correct(scores), atol=1e-12)
    np.save("flat.npy", scores.reshape(-1, 3))
    assert "(sequences, steps, labels)" in run("apply shield.py flat.npy -o out.npy", 1)


def test_explain_takes_the_sequence_of_a_row(shield, frame):
    frame.to_csv("in.csv", index=False)
    expected = shield.explain(torch.tensor(frame[TAGS].to_numpy()[8:308]))
    found = run("explain shield.py in.csv --sequence text --row 260")
    assert found == f"Row 260 (line 262 of the file, step 252 of its sequence): {expected}\n"


def test_evaluate(shield, frame):
    truth = pd.DataFrame(one_by_one(shield.decode, frame).int(), columns=TAGS)
    frame.to_csv("in.csv", index=False)
    truth.to_csv("truth.csv", index=False)
    report = json.loads(run("evaluate shield.py in.csv truth.csv --sequence text --json"))
    assert [(each["exact_match"], each["invalid_rows"]) for each in report["repairs"]] == [(1, 0)]
    assert report["raw"]["invalid_rows"] == (~one_by_one(shield.satisfied, frame)).sum()
    assert report["broken_by_truth"] == []
    arrays = frame[TAGS].to_numpy(), truth.to_numpy()
    for found in (
        shieldc.evaluate_scores("rules.txt", frame, truth, sequence="text"),
        shieldc.evaluate_scores(shield, *arrays, sequence=frame["text"]),
    ):
        assert found["repairs"][0]["log_loss"] == pytest.approx(report["repairs"][0]["log_loss"])
    truth = torch.eye(3)[torch.tensor([[1, 2, 0, 2], [2, 2, 0, 2]])]
    truth[1, 2] = -1
    with pytest.warns(shieldc.ShieldWarning, match="kept 1 step with no true label"):
        (broken,) = shieldc.evaluate_scores(shield, torch.rand(2, 4, 3), truth)["broken_by_truth"]
    assert (broken["place"], broken["rows"]) == ("line 2", 2)
    with pytest.raises(ShieldError, match="each row's id"):
        shieldc.evaluate_scores(shield, *arrays)
    assert "row by row" in run("evaluate shield.py in.csv truth.csv --sequence text --tune-thresholds t.txt", 1)


@pytest.mark.parametrize("command", ["apply {} in.csv --dry-run", "evaluate {} in.csv truth.csv"])
def test_mistakes(shield, command):
    Path("in.csv").write_text("id,gap,O,B,I\n1,a,.1,.8,.1\n2,,.1,.8,.1\n1,b,.1,.1,.8\n")
    Path("truth.csv").write_text("O,B,I\n0,1,0\n0,1,0\n0,1,0\n")
    shieldc.compile(text="labels O B I\nB :- I").save("plain.py")
    assert "leave out --sequence" in run(command.format("plain.py") + " --sequence id", 1)
    command = command.format("shield.py")
    assert "give --sequence" in run(command, 1)
    assert "named sentence; the columns are id, gap, O" in run(f"{command} --sequence sentence", 1)
    assert "in.csv:3:3: error: row 1" in run(f"{command} --sequence gap", 1)
    assert "a row for each step" in run(f"{command} --long", 1)
    assert "sort the rows" in run(f"{command} --sequence id")


def test_rows_sorted_by_time_get_a_warning_in_python_too(shield):
    frame = pd.DataFrame({"track": [7, 8, 7], "O": 0.1, "B": 0.8, "I": 0.1})
    scores = frame[["O", "B", "I"]].to_numpy()
    with pytest.warns(shieldc.ShieldWarning, match="7.* comes back after other rows"):
        shield.correct(frame, sequence="track")
    with pytest.warns(shieldc.ShieldWarning, match="7.* comes back after other rows"):
        shieldc.evaluate_scores(shield, scores, scores > 0.5, sequence=frame["track"])


def test_a_sequence_named_by_two_columns(shield):
    frame = pd.DataFrame({"doc": ["a", "a", "b"], "line": 0, "O": 0.1, "B": [0.7, 0.2, 0.2], "I": [0.2, 0.7, 0.7]})
    frame.to_csv("in.csv", index=False)
    run("apply shield.py in.csv --sequence doc --sequence line -o out.csv")
    for found in pd.read_csv("out.csv"), shield.correct(frame, sequence=["doc", "line"]):
        assert found[TAGS].idxmax(axis=1).tolist() == ["B", "I", "B"]
    with pytest.raises(ShieldError, match="named lin; the columns are doc, line"):
        shield.correct(frame, sequence="lin")


def test_evaluate_skips_the_steps_that_training_ignores(shield):
    scores, truth = torch.eye(3)[torch.tensor([[1, 0, 2], [2, 2, 2]])], torch.full((2, 3, 3), -100)
    truth[0, ::2] = torch.eye(3)[1:].long()
    Path("in.csv").write_text("id,O,B,I\n1,.1,.8,.1\n1,.8,.1,.1\n1,.1,.1,.8\n")
    Path("truth.csv").write_text("labels\nB\n-100\nI\n")
    from_files = json.loads(run("evaluate shield.py in.csv truth.csv --sequence id --json"))
    for report in shieldc.evaluate_scores(shield, scores, truth), from_files:
        assert (report["rows"], report["repairs"][0]["f1"]) == (2, 1)
    with pytest.warns(shieldc.ShieldWarning, match="kept 4 steps with no true label; write -100"):
        assert shieldc.evaluate_scores(shield, scores, truth.clamp(min=-1))["repairs"][0]["f1"] < 1


def test_no_rows_and_frames_without_ids(shield, frame):
    Path("in.csv").write_text("id,O,B,I\n")
    run("apply shield.py in.csv --sequence id -o out.csv")
    assert Path("out.csv").read_text() == "id,O,B,I\n"
    assert shield.correct(frame[:0], sequence="text").empty
    with pytest.raises(ShieldError, match="give `sequence`"):
        shield.correct(frame)
