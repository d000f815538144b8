"""What `previous`, `next` and `tags` mean, what is refused, and how audits treat them."""

import json
from itertools import product
from pathlib import Path

import pytest
import torch
from msgspec import structs
from sequence_reference import satisfiable_rules
from support import require_torchscript, run

import shieldc
from shieldc import ShieldError, compat
from shieldc.compiler.repairs import scanning
from shieldc.runtime.stored.integrity import seal_of

pytestmark = pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")
RULES = """\
softmax phase: prepare, cut, close
labels scalpel tool alarm
cut -> previous prepare or previous cut
previous close -> close
previous cut and next cut -> cut
scalpel -> cut
tool :- alarm
"""


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rules.txt").write_text(RULES)


def is_well_tagged(tags, scheme):
    """By reading the entities off, from left to right."""
    inside = None
    for letter, _, kind in (tag.partition("-") for tag in tags):
        if (letter in "IEL" and inside != kind) or (letter in "OBSU" and inside is not None and scheme != "BIO"):
            return False
        inside = kind if letter in "BI" else None
    return inside is None or scheme == "BIO"


@pytest.mark.parametrize(("scheme", "letters"), [("BIO", "BI"), ("BIOES", "BIES"), ("bilou", "BILU")])
def test_tagging_schemes(scheme, letters):
    tags = [f"{letter}-{kind}" for letter in letters for kind in ("PER", "WORK-OF-ART")] + ["O"]
    shield = shieldc.compile(text=f"tags {scheme}", labels=tags)
    paths = torch.tensor(list(product(range(len(tags)), repeat=3)))
    expected = [is_well_tagged([tags[each] for each in path], scheme) for path in paths]
    scores = torch.eye(len(tags))[paths]
    assert shield.satisfied(scores).flatten(1).all(1).tolist() == expected
    assert (shield(scores) == scores).flatten(1).all(1).tolist() == expected


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("b <-> previous a", [0, 1, 0]),
        ("b <-> next a", [0, 1, 0]),
        ("b <-> not previous a", [1, 0, 1]),
        ("b <-> previous not a", [0, 0, 1]),
        ("b <-> next (a or not a)", [1, 1, 0]),
        ("b :- previous a", [0, 1, 0]),
        ("next b :- a, next not a", [0, 1, 0]),
        ("define was = previous a\nb <-> was", [0, 1, 0]),
        ("next not a or not next not a", [0, 0, 0]),
    ],
)
def test_the_ends_of_a_sequence(rule, expected):
    shield = shieldc.compile(text=f"labels a b\noption fixed a\n{rule}")
    assert shield.decode(torch.tensor([[0.9, 0.4], [0.1, 0.4], [0.9, 0.4]]))[:, 1].tolist() == expected


def test_labels_may_be_named_like_the_keywords():
    shield = shieldc.compile(text="labels next previous tags\nnext :- previous\ntags or next")
    assert shield.decode(torch.tensor([0.1, 0.9, 0.1])).tolist() == [True, True, False]


def test_thresholds_and_assumptions():
    text = "labels a b c\noption fixed a, b\nassume never a and b\nc <-> previous a\nprevious b -> not c"
    shield = shieldc.compile(text=text, threshold=[0.2, 0.5, 0.9])
    scores = torch.tensor([[0.3, 0.1, 0.95], [0.1, 0.6, 0.8], [0.1, 0.1, 0.95]])
    assert shield.decode(scores)[:, 2].tolist() == [False, True, False]
    with pytest.raises(ShieldError, match="assumption"):
        shield(scores + torch.tensor([0.3, 0, 0]))


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("labels a\na <-> not previous a\nnext a or a", {}, "2:1: error: no sequence of 2 steps"),
        ("labels a b\nb -> previous a", {"fixed": ["b"]}, "1 step .* step by step: b"),
        ("labels a b\na -> next b", {"repair": "ordered"}, "ordered repair decides each row on its own"),
        ("labels a b\nordering b, a\na -> next b", {}, "ordered repair"),
        ("labels a b\na -> next b", {"detection_threshold": 0.5}, "detection"),
        ("labels a b\na -> next previous b", {}, "do not nest"),
        ("labels a b\noutput c = next b", {}, "output cannot read"),
        ("labels a b\noption fixed a, b\nassume a -> next b", {}, "one step"),
        (" or ".join(f"next {label}" for label in range(13)) + " or 0", {}, "limit of 4,096"),
        ("tags BIO", {"num_labels": 3}, "no label is a tag"),
        ("tags IOB3", {"labels": ["O", "B-X"]}, "BIO, BIOES, BILOU"),
        ("tags BIO", {"labels": ["O", "B-X", "S-X"]}, "no tag of BIO; write `tags BIOES`"),
        ("tags BIOES", {"labels": ["O", "B-X", "M-X", "E-X", "S-X"]}, "no tag of BIOES; write `tags BMES`"),
        ("tags BIO", {"labels": ["O", "B-X", "B_X"]}, "repeats the tag"),
        ("tags BIO", {"labels": ["PAD", "O", "B-X"]}, "list them all in a `softmax` line"),
        ("tags BIO", {"labels": ["O", "I-X"]}, "never be true.*IOB1"),
    ],
)
def test_refusals(text, options, words):
    with pytest.raises(ShieldError, match=words):
        shieldc.compile(text=text, **options)


@pytest.mark.parametrize("kind", [compat.ShieldLayer, compat.ShieldLoss])
def test_pishield_classes_refuse_them(kind):
    Path("rules.txt").write_text("0 :- previous 1\n")
    with pytest.raises(ShieldError, match="between steps"):
        kind(2, "rules.txt")


def test_explain_names_the_step_and_the_rule():
    scores = torch.tensor([[9, 9, 9, 0, 0, 0], [3, 6, 1, 1, 1, 1], [1, 8, 1, 9, 2, 8]]) / 10
    explanation = shieldc.compile("rules.txt").explain(scores, torch.tensor([False, True, True]))
    assert "step 1:\n  breaks line 3: cut -> previous prepare or previous cut\n" in str(explanation)
    assert "step 0" not in str(explanation)
    assert "tool :- alarm" in str(explanation).partition("step 2:")[2]
    assert {(each.step, each.label) for each in explanation.changes} >= {(1, 0), (1, 1), (2, 4)}


def test_inspect_and_diff():
    run("compile rules.txt -o shield.py")
    assert "along steps" in run("inspect shield.py")
    assert "never first" in run("inspect shield.py --strata")
    view = json.loads(run("inspect shield.py --json"))
    assert [[each["line"] for each in view[key]] for key in ("statements", "linked")] == [[7], [3, 4, 5, 6]]
    Path("same.txt").write_text(RULES.replace("previous close -> close", "close -> not next not close"))
    run("diff shield.py same.txt")
    Path("other.txt").write_text(RULES.replace("previous close -> close", "previous close -> not cut"))
    report = run("diff rules.txt other.txt", 1)
    assert "rules.txt:4: previous close -> close\n    broken by step" in report
    assert "of the sequence:" in report


def test_verify_compares_with_the_rule_file():
    require_torchscript()
    run("compile rules.txt -o shield.pt")
    assert "tables of moves allow exactly" in run("verify shield.pt")
    run("inspect shield.pt --html page.html")
    assert "previous close" in Path("page.html").read_text("utf-8")
    for new, status, words in (
        ("close -> not next not close", 0, "verified"),
        ("", 1, "enforces more than these rules"),
        ("previous close -> close\nclose -> previous cut or previous close", 1, "can break other.txt:5"),
    ):
        Path("other.txt").write_text(RULES.replace("previous close -> close", new))
        assert words in run("verify shield.pt other.txt", status)
    Path("plain.txt").write_text("\n".join(line for line in RULES.splitlines() if "previous" not in line))
    run("compile plain.txt -o plain.pt")
    assert "each row on its own" in run("verify plain.pt rules.txt", 1)
    run("verify shield.pt plain.txt", 1)


@pytest.mark.sample(2)
@pytest.mark.parametrize("seed", range(8))
def test_verify_passes_random_rules(seed):
    require_torchscript()
    satisfiable_rules(seed).shield.save("shield.pt")
    run("verify shield.pt")


@pytest.mark.parametrize(
    ("field", "edit", "words"),
    [
        ("first", lambda chain: tuple(range(len(chain.states))), "can break"),
        ("last", lambda chain: chain.last[1:], "enforces more"),
        ("sets", lambda chain: tuple(tuple(range(len(chain.states))) for _ in chain.sets), "can break"),
    ],
)
def test_verify_finds_a_wrong_table(field, edit, words):
    require_torchscript()
    manifest = shieldc.compile("rules.txt")._manifest
    (chain,) = manifest.sequence.chains
    chains = (structs.replace(chain, **{field: edit(chain)}),)
    edited = structs.replace(manifest, sequence=structs.replace(manifest.sequence, chains=chains))
    shieldc.Shield(edited).save("edited.pt")
    with pytest.raises(ShieldError, match="damaged"):
        shieldc.load("edited.pt")
    shieldc.Shield(structs.replace(edited, seal=seal_of(edited))).save("edited.pt")
    assert words in run("verify edited.pt", 1)


@pytest.mark.parametrize(
    "text",
    [
        "a -> previous b\noption fixed a",
        "a <-> not previous a\nnext a or a",
        "a -> next b\nnot a or b and not b\noption fixed a",
    ],
)
def test_verify_finds_an_input_with_no_valid_sequence(text, monkeypatch):
    require_torchscript()
    monkeypatch.setattr("shieldc.compiler.repairs.sequences._ChainCompiler._check_every_input", lambda *_: None)
    shieldc.compile(text=f"labels a b\n{text}").save("shield.pt")
    assert "no sequence obeys the rules" in run("verify shield.pt", 1)


def test_verify_finds_a_wrong_scan(monkeypatch):
    require_torchscript()
    monkeypatch.setattr("shieldc.compiler.repairs.scanning._tables", _without_start)
    run("compile rules.txt -o shield.pt")
    assert "the output breaks" in run("verify shield.pt", 1)


def _without_start(chain, *others, tables=scanning._tables):
    return tables(structs.replace(chain, first=tuple(range(len(chain.states)))), *others)


@pytest.mark.parametrize(("scheme", "tags"), [("BMES", "BMES"), ("IOBES", "BIES")])
def test_word_segmentation_has_no_outside_tag(scheme, tags):
    shield = shieldc.compile(text=f"tags {scheme}", labels=list(tags))
    steps = torch.eye(4)[torch.tensor([[0, 1, 2, 3], [1, 2, 0, 3]])]
    assert shield.satisfied(steps).all(-1).tolist() == [[True] * 4, [False, True, False, True]]
