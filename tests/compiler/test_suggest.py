"""`shieldc suggest` and `shieldc.suggest_rules`."""

import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from support import run

import shieldc
from shieldc import ShieldError, suggest_rules

PLANTED = {
    "tree": "0 :- 2\n0 :- 3\n1 :- 4\n1 :- 5\n2 :- 6\n2 :- 7",
    "dag": "0 :- 2\n1 :- 2\n0 :- 3\n2 :- 4\n3 :- 4\n1 :- 5\n6 :- 5\n6 :- 7",
    "exclusive tree": "exactly 1 of 0, 1\n0 <-> 2 or 3 or 4\n1 :- 5\n1 :- 6\nat most 1 of 2..6\n2 :- 7",
    "groups": "exactly 1 of 0..2\nat most 1 of 3..6",
    "crossed groups": "exactly 1 of 0..2\nexactly 1 of 3..6\n0 :- 3",
    "some": "at least 1 of 0..2\nat least 1 of 3, 4",
    "exclusions": "not 0 or not 1\nnot 1 or not 2\nnot 2 or not 3\nnot 0 or not 3\n4 <-> 5",
}
EVERY_ROW = torch.tensor(list(itertools.product([0.0, 1.0], repeat=8)))
NAMES = ["animal", "cat", "dog", "car"]
ANIMALS = np.array([[1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]] * 100)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def obeys(text, rows):
    return shieldc.compile(text=text, num_labels=rows.shape[1]).satisfied(torch.as_tensor(rows).float()).all(1)


def drawn(text, rows=3000, seed=0):
    valid = EVERY_ROW[obeys(text, EVERY_ROW)].numpy()
    return valid[np.random.default_rng(seed).integers(len(valid), size=rows)]


def rules_in(text):
    return [line.split("  #")[0] for line in text.splitlines() if "  # supported" in line and line[0] != "#"]


@pytest.mark.parametrize("unknown", [0, 0.2])
@pytest.mark.parametrize("name", PLANTED)
def test_planted_rules_come_back_with_none_to_spare(name, unknown):
    truth = drawn(PLANTED[name], 6000)
    truth[np.random.default_rng(1).random(truth.shape) < unknown] = np.nan
    found = rules_in(suggest_rules(truth))
    holds = shieldc.compile(text="\n".join(found), num_labels=8).satisfied(EVERY_ROW)
    assert torch.equal(holds.all(1), obeys(PLANTED[name], EVERY_ROW))
    assert holds[(~holds).sum(1) == 1].logical_not().any(0).all()  # Each rule is the only one to rule some row out.


def test_the_file_has_names_groups_and_support_with_the_best_first():
    text = suggest_rules(ANIMALS, NAMES)
    assert text.split("\n\n")[1:] == [
        "labels animal cat dog car",
        "exactly 1 of animal, car  # supported by 400 rows\n"
        "not cat or not dog  # supported by 200 rows\n"
        "animal :- cat  # supported by 100 rows\n"
        "animal :- dog  # supported by 100 rows\n",
    ]


def test_independent_labels_give_no_rule():
    generator, with_rules = np.random.default_rng(0), 0
    for _ in range(100):
        rows, labels = generator.choice([60, 200, 1000]), generator.choice([3, 8, 30])
        rates = generator.choice([0.01, 0.05, 0.2, 0.5, 0.9], labels) * generator.choice([0.3, 1])
        with_rules += bool(rules_in(suggest_rules(generator.random((rows, labels)) < rates)))
    assert with_rules <= 5


def test_an_unknown_label_is_evidence_for_nothing():
    truth = np.random.default_rng(0).integers(2, size=(2000, 2))
    truth[truth[:, 0] == 0, 1] = -1  # So 1 is only ever seen to be true where 0 is.
    assert rules_in(suggest_rules(truth)) == []


def test_rules_do_not_together_break_a_row_with_unknown_labels():
    truth = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1]] * 200 + [[0, -1, 1]])
    completed = np.array([[0, 0, 1], [0, 1, 1]])
    assert len(rules_in(text := suggest_rules(truth))) == 1
    assert obeys(text, completed).any()


@pytest.mark.parametrize("max_broken", [0.01, 0.03])
def test_few_new_rows_break_the_rules(max_broken):
    """Labels that go with a topic imply each other often, but not always."""
    generator = np.random.default_rng(0)
    rates = np.where(generator.random((30, 80)) < 0.06, 0.9, 0.004)
    truth = generator.random((20_400, 80)) < rates[generator.integers(30, size=20_400)]
    lax = suggest_rules(truth[:400], max_broken=1)
    assert 1 - obeys(lax, truth[400:]).float().mean() > 0.06
    text = suggest_rules(truth[:400], max_broken=max_broken)
    assert "No rules" in text or 1 - obeys(text, truth[400:]).float().mean() < 2 * max_broken
    assert "No rules" in text or obeys(text, truth[:400]).all()
    assert rules_in(text) or max_broken < 0.03


def test_classes_of_which_many_are_rare_exclude_each_other_but_are_not_all_known():
    truth = np.eye(300, dtype=bool)[np.random.default_rng(0).integers(300, size=900)]
    (rule,) = rules_in(suggest_rules(truth))
    assert rule.startswith("at most 1 of")


def test_too_few_rows_give_no_rules_and_the_reason():
    text = suggest_rules(ANIMALS[:40], NAMES)
    assert "too few rows" in text
    assert "49 labelled rows" in text
    with pytest.warns(shieldc.ShieldWarning, match="no rules"):
        shieldc.compile(text=text)


def test_a_rule_that_nearly_holds_is_a_comment_that_cites_the_rows():
    truth = ANIMALS.copy()
    truth[7], truth[20] = 0, [0, 1, 0, 1]
    text = suggest_rules(truth, NAMES)
    assert "\n# animal :- cat  # supported by 99 rows, but broken by row 20\n" in text
    assert "\n# at least 1 of animal, car  # supported by 399 rows, but broken by row 7\n" in text
    assert obeys(text, truth).all()


@pytest.mark.parametrize(
    "form",
    [
        torch.tensor,
        scipy.sparse.csr_array,
        lambda rows: rows.tolist(),
        lambda rows: rows.astype(bool),
        lambda rows: pd.Series([np.array(NAMES)[row > 0].tolist() for row in rows]),
        lambda rows: pd.DataFrame(rows, columns=NAMES)[NAMES[::-1]],
        lambda rows: [[name for name, value in zip(NAMES, row, strict=True) if value] for row in rows],
    ],
)
def test_truth_may_take_any_form(form):
    assert suggest_rules(form(ANIMALS), NAMES) == suggest_rules(ANIMALS, NAMES)


def test_a_bad_cell_is_reported_and_other_columns_are_listed():
    frame = pd.DataFrame(ANIMALS, columns=NAMES).assign(notes=np.nan, lon=-3.5, id=range(400))
    assert "not taken for labels: id, lon, notes.\n\nlabels animal cat dog car\n" in suggest_rules(frame)
    for cell in "2", "#DIV/0!":
        frame = frame.astype(str).assign(notes="")
        frame.loc[9, "dog"] = cell
        frame.to_csv("truth.csv", index=False)
        assert "row 9 (counted from 0), column dog" in run("suggest truth.csv -o rules.txt", 1)


def test_lists_of_names_are_split_one_way_or_refused():
    def labels_of(*cells):
        return shieldc.compile(text=suggest_rules(pd.DataFrame({"labels": cells * 100}))).labels

    assert labels_of("traffic light|car", "stop sign") == ["car", "stop sign", "traffic light"]
    assert labels_of("[10, 2]", "[1]") == ["1", "2", "10"]
    for cell, words in ("stop sign", "one name or several"), ("[1, 0, 1]", "lists of 0 and 1"):
        with pytest.raises(ShieldError, match=words):
            labels_of(cell, "car")


def test_names_stay_text():
    names = ["a\nb :- c", 'say "x"', "not", "# 1"]
    assert shieldc.compile(text=(text := suggest_rules(ANIMALS, names))).labels == names
    assert obeys(text, ANIMALS).all()


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
def test_scores_show_what_the_rules_gain(kind):
    logits = ANIMALS * 3 - 1.5 + np.random.default_rng(0).normal(0, 1.5, ANIMALS.shape)
    scores = logits if kind == "logits" else 1 / (1 + np.exp(-logits))
    headings = [f"{prefix}_{name}" for prefix in ("prob", "true") for name in NAMES]
    pd.DataFrame(np.hstack([scores, ANIMALS]), columns=headings).to_csv("both.csv")
    output, text = run("suggest both.csv --scores both.csv -o rules.txt"), Path("rules.txt").read_text()
    broken = ((logits[:, 1] > 0) & (logits[:, 0] <= 0)).sum()
    assert f"animal :- cat  # supported by 100 rows; the model breaks it in {broken}\n" in text
    report = shieldc.evaluate_scores("rules.txt", scores, ANIMALS)
    for name, figures in ("raw", report["raw"]), ("corrected", report["repairs"][0]):
        assert re.search(rf"{name} +{figures['f1']:.3f} +{figures['exact_match']:.3f}", output)
    assert ("option scores logits" in text) == (kind == "logits")


def test_rules_that_are_too_large_to_weigh_lose_their_at_least(monkeypatch):
    truth = drawn(PLANTED["crossed groups"])
    monkeypatch.setitem(shieldc.compiler.driver.options.DEFAULTS, "max_rules", 8)
    text = suggest_rules(truth)
    assert "too large to compile" in text
    assert rules_in(text.replace("y_", "")) == ["at most 1 of 0, 1, 2", "at most 1 of 3, 4, 5, 6", "0 :- 3"]


def test_bad_input_is_refused_and_nothing_is_written():
    Path("truth.csv").write_text("a,b\n1,0\n0,1\n")
    assert "overwrite an input" in run("suggest truth.csv -o truth.csv", 1)
    run("suggest truth.csv -o rules.txt --max-broken 2", 2)
    Path("labels.txt").write_text("a\nc\n")
    run("suggest truth.csv --labels labels.txt -o rules.txt", 1)
    assert not Path("rules.txt").exists()
    for truth, words in ([[0.3, 1]], "0 or 1"), ([[-1, -1]], "unknown"), (np.zeros((0, 3)), "no rows"), ([], "shape"):
        with pytest.raises(ShieldError, match=words):
            suggest_rules(truth)
    with pytest.raises(ShieldError, match="max_broken"):
        suggest_rules(ANIMALS, max_broken=0)
