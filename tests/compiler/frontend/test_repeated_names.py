"""Two columns may share a name, until a rule or an option uses it."""

import json
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from support import as_target

import shieldc
from shieldc.compiler.cli.main import main

NAMES = ["crane", "heron", "crane"]
SCORES = torch.tensor([0.25, 0.125, 0.75])
REFUSAL = "crane names columns 0 and 2; write y_0 or y_2 instead"


@pytest.fixture(autouse=True)
def _in_folder_with_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("labels").write_text("crane\nheron\ncrane\n")
    Path("rules").write_text("heron :- y_2\n")


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_check_counts_every_column():
    result = run("check", "rules", "--labels", "labels")
    assert result.exit_code == 0
    assert "3 labels" in result.output


@pytest.mark.parametrize(
    "rule",
    ["heron :- crane", "if crane then heron", "ordering crane", "softmax of heron, crane", "any of heron..crane"],
)
def test_a_rule_cannot_use_the_name(rule):
    with pytest.raises(shieldc.ShieldError, match=f":2:[0-9]+: error: {REFUSAL}"):
        shieldc.compile(text=f"heron\n{rule}", labels="labels")
    assert shieldc.compile(text=f"heron\n{rule.replace('crane', 'y_2')}", labels="labels").labels == NAMES


@pytest.mark.parametrize(
    ("option", "value"),
    [("fixed", lambda name: name), ("order", lambda name: [name]), ("threshold", lambda name: {name: 0.3})],
)
def test_an_option_cannot_use_the_name(option, value):
    with pytest.raises(shieldc.ShieldError, match=REFUSAL):
        shieldc.compile("rules", labels=NAMES, **{option: value("crane")})
    assert shieldc.compile("rules", labels=NAMES, **{option: value("y_2")}).labels == NAMES


def test_a_class_cannot_use_the_name():
    with pytest.raises(shieldc.ShieldError, match="1:15: error: in --labels, crane names columns 0 and 2; rename"):
        shieldc.compile(text="softmax bird: crane, heron", labels=NAMES)


def test_label2id_holds_one_id_of_the_name():
    config = {"id2label": dict(enumerate(NAMES)), "label2id": {"crane": 2, "heron": 1}}
    Path("config.json").write_text(json.dumps(config))
    for labels in ("config.json", config["id2label"]):
        assert shieldc.compile("rules", labels=labels).labels == NAMES
    for wrong in ({"crane": 1, "heron": 2}, {"crane": 0}):
        with pytest.raises(shieldc.ShieldError, match="disagree"):
            shieldc.compile("rules", labels=config | {"label2id": wrong})


def test_a_labels_line_repeats_a_name_in_quotes():
    with pytest.raises(
        shieldc.ShieldError, match='already names column 0; if two columns share this name, write "crane"'
    ):
        shieldc.compile(text="labels crane heron crane\nheron")
    assert shieldc.compile(text='labels crane heron "crane"\nheron', labels="labels").labels == NAMES


def test_a_stored_shield_keeps_the_names_and_spells_rules_by_index(tmp_path):
    shield = shieldc.compile("rules", labels="labels", order="as-written")
    shield.save("shield.pt")
    for each in (shieldc.load("shield.pt"), as_target(shield, "py", tmp_path)):
        assert (each.labels, each.rules, each(SCORES).tolist()) == (NAMES, ["heron :- y_2"], [0.25, 0.75, 0.75])
    assert run("verify", "shield.pt").exit_code == run("diff", "shield.pt", "rules").exit_code == 0


def test_audits_tell_the_columns_apart():
    shieldc.compile("rules", labels="labels").save("shield.pt")
    Path("other").write_text("heron :- y_0\n")
    assert "not logically equal" in run("diff", "shield.pt", "other").output
    assert run("verify", "shield.pt", "rules").exit_code == 0
    assert run("verify", "shield.pt", "other").exit_code == 1
