"""`--long`: rows of (id, label, score)."""

import gzip
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from random_rules import random_rule_set
from score_commands import run, saved

import shieldc
from shieldc.compiler.scores import tables

RULES = 'labels "X:1" "X:2" "X:3"\nX:1 :- X:2\nX:1 :- X:3\n'
CAFA = "AUTHOR none\nMODEL 1\np1\tX:2\t0.90\np2\tX:3\t0.40\nEND\n"
PROPAGATED = "AUTHOR none\nMODEL 1\np1\tX:2\t0.90\np1\tX:1\t0.90\np2\tX:3\t0.40\np2\tX:1\t0.40\nEND\n"


@pytest.fixture(autouse=True)
def _beside_a_shield(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(RULES, order="as-written")


def applied(data):
    Path("in").write_bytes(data)
    run("in --long -o out")
    return Path("out").read_bytes()


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\t", " ").replace("MODEL 1", "MODEL 1\nKEYWORDS de novo, homolog.").encode(),
        lambda text: text.replace("MODEL 1", "MODEL\t1\nACCURACY\t1\tPR=0.7;\tRC=0.3").encode(),
        lambda text: text.replace("\t", ";").replace(".", ",").replace("p2", "Zoë").encode("cp1252"),
        lambda text: text.replace("MODEL 1", "protein\tterm\tp").replace("\t", ",").encode(),
        lambda text: text.removesuffix("END\n").replace("p1", "END").encode(),
    ],
)
def test_raised_labels_are_added_and_the_rest_is_kept(save):
    assert applied(save(CAFA)) == save(PROPAGATED)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a,X:2,0.7\nb,X:1,0.1\na,X:1,0.200\nb,X:3,0.25\n", "a,X:2,0.7\nb,X:1,0.25\na,X:1,0.7\nb,X:3,0.25\n"),
        ("a,X:2,0.7\nb,X:1,0.1\na,X:2,0.70\n", "a,X:2,0.7\nb,X:1,0.1\na,X:2,0.70\na,X:1,0.70\n"),
        ("X:2,1,0.7\n", "X:2,1,0.7\nX:1,1,0.7\n"),
        ("a,X:2,0.7\nb,x:2,0.1\n", "a,X:2,0.7\na,X:1,0.7\nb,x:2,0.1\nb,X:1,0.1\n"),
        ("7,2,0.7\n", "7,2,0.7\n7,0,0.7\n"),
        ("by,score,label,id\nme,0.7,X:2,a\n", "by,score,label,id\nme,0.7,X:2,a\n,0.7,X:1,a\n"),
        ("a,X:2,1\nb,X:3,TRUE\n", "a,X:2,1\na,X:1,1\nb,X:3,TRUE\nb,X:1,TRUE\n"),
        ("a,X:2,0.50\n", "a,X:2,0.50\na,X:1,0.50\n"),
        ("a,X:2,1e-12\n", "a,X:2,1e-12\na,X:1,1e-12\n"),
        ("id,label,score\n", "id,label,score\n"),
    ],
)
def test_other_rows(before, after):
    assert applied(before.encode()).decode() == after


def test_unknown_labels_are_kept_with_a_warning():
    unknown = "p0\tY:1\t0.5\n" * 150
    assert applied((unknown + CAFA).encode()).decode() == PROPAGATED.replace("p1", unknown + "p1", 1)
    result = run("in --long --dry-run")
    assert '150 rows with a label that the shield lacks; the first is "Y:1", in row 0' in result.stderr
    assert "2 of 3 ids changed (2 scores); 2 rows added; 1 id broke a rule" in result.stdout
    assert json.loads(run("in --long --dry-run --json").stdout)["added_rows"] == 2


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,X:2,0.7\nb,X:2,1.7\n", "in:2:7: error: row 1 (counted from 0), column score: 1.7 is not a probability"),
        ("a,X:2,0.7\nb,X:2,high\n", "in:2:7: error: row 1 (counted from 0), column score: expected a number"),
        ("a,X:2,0.7\nb,X:2,0,7\n", "this row has 4 cells, not 3"),
        ("a,X:2,0.7\n,X:2,0.7\n", "the id is missing"),
        ("a,Y:2,0.7\n", 'the shield has none of these labels, of which the first is "Y:2"'),
        ("MODEL 1\na,X:2,0.7\nMODEL 2\nb,X:2,0.7\n", "in:3:1: error: a second model"),
        ("0.7,X:1,X:2\n", "could be read in two ways; head the columns id, label and score"),
        ("a,X:2\n", "found no rows of an id, a label and a score"),
    ],
)
def test_faults_are_named(rows, message):
    Path("in").write_text(rows)
    assert message in run("in --long -o out", 1).stderr
    assert not Path("out").exists()


def test_the_wrong_kind_of_file_or_shield_is_refused():
    Path("in").write_text(CAFA)
    np.save("in.npy", np.zeros((1, 3)))
    assert "add --long" in run("in -o out", 1).stderr
    assert "leave out --long" in run("in.npy --long -o out", 1).stderr
    assert "an array cannot hold" in run("in --long -o out.npy", 1).stderr
    saved(RULES, scores="logits")
    assert "--long takes probabilities" in run("in --long -o out", 1).stderr


@pytest.mark.parametrize("repair", ["ordered", "optimal", "nearest"])
@pytest.mark.parametrize("threshold", [0.5, 0.3])
def test_what_is_written_is_the_shields_result_and_obeys_the_rules(repair, threshold, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_VALUES", 500)
    monkeypatch.setattr(tables, "FEWEST_ROWS", 16)
    rules, rng = random_rule_set(3), np.random.default_rng(0)
    shield = saved(rules.text, num_labels=rules.num_labels, repair=repair, threshold=threshold)
    scores = rng.random((200, rules.num_labels)).round(1) * (rng.random((200, rules.num_labels)) < 0.5)
    scores[:, 0] = scores[:, 0].clip(0.1)
    ids, labels = rng.permutation(np.argwhere(scores)).T
    frame = pd.DataFrame({"id": ids, "label": labels, "score": scores[ids, labels]})
    frame.to_csv("in.csv", index=False)
    frame.to_parquet("in.parquet")
    for given, output in (("in.csv", "out.csv"), ("in.parquet", "out.csv"), ("in.csv", "out.parquet")):
        run(f"{given} --long -o {output}")
        found = pd.read_csv(output, engine="pyarrow") if "csv" in output else pd.read_parquet(output)
        assert not found.duplicated(["id", "label"]).any()
        dense = np.zeros_like(scores)
        dense[found["id"], found["label"]] = found["score"]
        written = torch.from_numpy(dense)
        for read in (written, written.float(), (written + 1e-15).clamp(max=1)):
            assert shield.satisfied(read).all()
        torch.testing.assert_close(written, shield(torch.from_numpy(scores)), rtol=0, atol=1e-6)


def test_parquet_keeps_its_types_and_converts():
    columns = {"protein": [2, 1], "term": pd.Categorical(["X:2", "X:3"]), "p": np.float32([0.9, 0.4]), "by": ["a", "b"]}
    pd.DataFrame(columns).to_parquet("in.parquet")
    run("in.parquet --long -o out.parquet")
    found = pd.read_parquet("out.parquet")
    assert list(map(str, found.dtypes[:3])) == ["int64", "category", "float32"]
    run("in.parquet --long -o out.csv")
    expected = "protein,term,p,by\n2,X:2,0.9,a\n2,X:1,0.9,\n1,X:3,0.4,b\n1,X:1,0.4,\n"
    assert found.to_csv(index=False) == Path("out.csv").read_text() == expected
    Path("in.txt.gz").write_bytes(gzip.compress(CAFA.replace("\t", " ").encode()))
    run("in.txt.gz --long -o out.tsv")
    assert Path("out.tsv").read_text() == PROPAGATED


def test_parquet_with_string_views():
    pytest.importorskip("pyarrow", "21", "older releases cannot write them")
    views = [pa.array([text], pa.string_view()) for text in ("p1", "X:2")]
    pq.write_table(pa.table([*views, [True]], ["id", "label", "score"]), "in.parquet")
    run("in.parquet --long -o out.csv")
    assert Path("out.csv").read_text() == "id,label,score\np1,X:2,True\np1,X:1,True\n"


def test_explain_and_evaluate():
    Path("in").write_text(CAFA + "p4\tX:1\t0.8\n")
    explanation = run("in --long --row 1", command="explain").stdout
    assert explanation.startswith('Row 1 (all of the id "p2"): 1 score changed')
    assert "X:1: 0 -> 0.4" in explanation.replace("0.0", "0")
    Path("truth").write_text("EntryID\tterm\taspect\np2\tX:1\tF\np3\tX:1\tF\np1\tX:1\tF\np1\tX:2\tF\n")
    result = run("in truth --long --json", command="evaluate")
    scores, truth = [[0, 0, 0.4], [0, 0, 0], [0, 0.9, 0]], [[1, 0, 0], [1, 0, 0], [1, 1, 0]]
    assert json.loads(result.stdout) == shieldc.evaluate_scores("shield.c", scores, truth)
    assert "left out 1 id that truth lacks" in result.stderr
    assert "every score is 0 for 1 id" in result.stderr


def test_memory_does_not_hold_every_label_of_every_id():
    ids, labels = 4000, 2000
    saved("1 :- 0", num_labels=labels, order="as-written")
    applied(b"a,0,0.9\n")  # Loads the modules.
    tracemalloc.start()
    written = applied("".join(f"p{number},0,0.9\n" for number in range(ids)).encode())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert written.count(b",1,0.9\n") == ids
    assert peak < ids * labels * 8 / 3


def test_the_highest_of_repeated_scores_counts():
    saved("labels tool saw\ntool :- saw\n", repair="nearest")
    assert applied(b"p1\tsaw\t0.6\np1\ttool\t0.2\np1\tsaw\t0.3\n") == b"p1\tsaw\t0.6\np1\ttool\t0.6\np1\tsaw\t0.6\n"
    assert "1 repeat of an id and a label; the highest score counts" in run("in --long --dry-run").stderr
