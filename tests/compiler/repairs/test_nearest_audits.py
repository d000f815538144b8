"""`explain`, `inspect`, `apply`, `profile` and `convert` on a shield with nearest repair, and damage to its plan."""

import json
import math
import random

import msgspec
import numpy as np
import pytest
import torch
from click.testing import CliRunner

import shieldc
from shieldc.compiler.circuit.routines import Map
from shieldc.compiler.cli.main import main
from shieldc.compiler.repairs import repair_of
from shieldc.runtime.stored.manifest import decode, encode

# Label 5 raises label 6, and 7 is in no rule.
RULES = "softmax of 0 1 2\n3 :- 0\nnot 4 :- 3\n6 :- 5\n"


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def nearest(text=RULES, **options):
    return shieldc.compile(text=text, repair="nearest", **options)


def output(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def explained(text, row, **options):
    return str(nearest(text, **options).explain(torch.tensor(row, dtype=torch.float64)))


def test_inspect_lists_the_heads_and_counts_every_stage():
    nearest(num_labels=8).save("shield.pt")
    view, summary = json.loads(output("inspect", "shield.pt", "--json")), output("inspect", "shield.pt")
    assert view["softmax"] == [{"name": None, "line": 1, "classes": ["y_0", "y_1", "y_2"], "columns": [0, 1, 2]}]
    assert view["core"] == ["y_5", "y_7"]
    assert f"nodes in {view['size']['steps']} steps" in summary
    assert "softmax     y_0, y_1, y_2 (columns 0-2)" in summary
    strata = output("inspect", "shield.pt", "--strata")
    assert strata.endswith("  softmax of y_0, y_1, y_2  # line 1\n")
    assert " 0 nodes" not in summary + strata
    assert "#     softmax of y_0, y_1, y_2  [line 1]" in output("inspect", "shield.pt", "--code")
    stages = [line.split()[0] for line in output("profile", "shield.pt", "--batch-size", 2).splitlines()[1:7]]
    assert stages == [stage["name"] for stage in view["circuit"]]


def test_the_summary_names_each_head_once():
    nearest("softmax kind: cat dog\nlabels on off\nsoftmax state of on, off\non :- cat").save("shield.pt")
    summary = output("inspect", "shield.pt")
    assert "softmax     kind:cat, kind:dog (columns 0-1)\nsoftmax     state: on, off (columns 2-3)\n" in summary
    assert "threshold" not in summary


def test_the_report_reads_heads_by_their_largest_score(tmp_path):
    nearest().save("shield.pt")
    output("inspect", "shield.pt", "--html", "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    for words in (
        "the one with the largest score is true",
        "Nearest repair decides the labels in these stages",
        "softmax of y_0, y_1, y_2",
    ):
        assert words in page
    assert "Optimal" not in page


@pytest.mark.parametrize("suffix", ["py", "c"])
def test_generated_code_opens_with_the_heads_and_the_rules(suffix, tmp_path):
    heads = "".join(f"softmax of {' '.join(map(str, range(start, start + 10)))}\n" for start in range(0, 300, 10))
    nearest(heads + "300 :- 0", fixed=[301], num_labels=302, detection_label=True, range_check=False).save("shield.pt")
    output("convert", "shield.pt", "-o", f"shield.{suffix}")
    opening = "\n".join((tmp_path / f"shield.{suffix}").read_text().splitlines()[:60])
    for words in ("y_16 and 4 more (columns 11-20)", "and 24 more heads", "[line 31]"):
        assert words in opening


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
def test_text_keeps_each_top_class_for_a_reader_of_float32(kind):
    shield = nearest(scores=kind)
    shield.save("shield.pt")
    values = [0.0, 1e-60, 0.3, 0.3 + 1e-12, 0.5, 1 - 1e-12, 1.0] + [-1e300, -1e299, 1e299, 1e300] * (kind == "logits")
    scores = np.random.default_rng(0).choice(values, (2000, 7))
    np.savetxt("scores.csv", scores, delimiter=",")
    summary = output("apply", "shield.pt", "scores.csv", "-o", "out.csv")
    given, written = torch.from_numpy(scores), torch.from_numpy(np.loadtxt("out.csv", delimiter=","))
    exact = shield(given)
    for each in (written, written.float()):
        assert torch.equal(each[:, :3].argmax(1), exact[:, :3].argmax(1))
        assert shield.satisfied(each).all()
    is_clear = (exact[:, :3].float() == exact[:, :3].float().amax(1, keepdim=True)).sum(1) == 1
    assert torch.equal(written[is_clear, :3], exact[is_clear, :3])
    invalid = ((given[:, :3].argmax(1) == 0) & ~(true := given > 0.5 * (kind != "logits"))[:, 3]) | true[:, 3:5].all(1)
    assert f"; {int((invalid | (true[:, 5] & ~true[:, 6])).sum()):,} rows broke a rule" in summary


def test_explain_covers_what_apply_moves_for_a_reader_of_float32(tmp_path):
    nearest(detection_threshold=0.3).save("shield.pt")
    (tmp_path / "scores.csv").write_text("0.9,0.1,0.45,0.450000000001,0,0,0,0\n0.3,1,0,0,0,0,0,0\n")
    assert "y_2: 0.45 -> 0.4499999" in (text := output("explain", "shield.pt", "scores.csv", "--row", 0))
    assert "near tie" in text
    nearest(detection_threshold=0.3, scores="logits").save("shield.pt")
    rows = np.array([[math.log(0.3 / 0.7) - gap, *[1] * 7] for gap in (0, 1e-9)])
    np.savetxt("scores.csv", rows, delimiter=",")
    assert "no rule applies" in output("explain", "shield.pt", "scores.csv", "--row", 1)


def test_explain_words_each_kind_of_change():
    text = explained("not 0 or not 1", [0.6, 0.9])
    assert "one minus the score of y_1 (0.9), which it excludes\n  this flips it to false" in text
    assert "each is measured from its threshold" in explained("y_1 <-> y_0", [0.5, 0.3], threshold=[0.2, 0.7])
    assert explained("not 0 or not 1", [0.2, 0.8]).endswith("\n\n1 score moved only by a rounding step.")
    assert explained("not 1 or not 0", [0.0, 0.75]) == "no rule is broken, and no score changed."
    assert "force it to be true\n  line 1: 0\n  line 2: 1 :- 0\n  line 3" in explained("0\n1 :- 0\n2 :- 1", [1, 1, 0])
    text = explained("softmax of 0 1\n2 :- 0\n:- 0, 2", [math.inf, 1, 0], scores="logits")
    assert "in place of y_0 (inf)" in text
    assert "1 other class lowered" in text
    text = explained("".join(f"y_0 <-> y_{child}\n" for child in range(1, 30)), [0.1] + [0.3] * 29)
    assert text.endswith("10 more scores moved less, without flipping.")
    text = explained("0 :- 1\nnot 0 or not 2", [0.1, 0.9, 0.7])
    assert (
        "y_0: 0.1 -> 0.6000000000000001\n  raised by the rule `y_0 :- y_1` to the score of y_1 (0.9)\n  then the mean"
        in text
    )
    text = explained("not 1 :- 0\n1 :- 2", [0.8, 0.9, 0.7], fixed=[0])
    assert "y_2: 0.7 -> 0.0\n  the fixed labels force it to be false\n  line 1: not 1 :- 0\n  line 2: 1 :- 2" in text
    assert "y_0: 0.7 -> 0.0\n  the facts force it to be false\n  line 2" in explained(
        "softmax of 0 1\nnot 0", [0.7, 0.3]
    )
    text = explained("softmax of 1 2 3\nnot 1\n2 :- 0", [1, 0.6, 0.1, 0.3], fixed=[0])
    assert "the facts force it to be false\n  line 2: not 1\n\n" in text
    assert "in place of y_1 (0.6), since that one is ruled out" in text
    assert "0.505 -> 0.51\n  moved away from the threshold" in explained("y_0 or y_1", [0.505, 0.9])


@pytest.mark.parametrize("view", ["--strata", "--code"])
def test_inspect_shows_derived_heads_with_their_rules(view):
    nearest("labels animal cat rock u\nanimal or not cat\n:- animal, rock\n:- u, cat", fixed="u").save("shield.pt")
    text = output("inspect", "shield.pt", view)
    expected = {
        "--strata": ["stratum 1: 1 head, 1 rule\n  animal\n    animal :- cat  # line 2"],
        "--code": [
            "# animal :- cat  [line 2]",
            "animal = max(animal, cat)",
            "cat = min(cat, max(1 - given(u), 1 - 1))",
        ],
    }
    assert [each for each in expected[view] if each not in text] == []


def numbers_in(value):
    """Where each whole number of some JSON is."""
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        if type(each) is int:
            yield value, key
        elif isinstance(each, dict | list):
            yield from numbers_in(each)


@pytest.mark.sample(1)
@pytest.mark.parametrize("text", [RULES + "8\n", "1 :- 0\n2 :- 1\n3 :- 3"])
def test_a_damaged_plan_is_refused_or_stays_inside_its_table(text):
    stored, rng, accepted = json.loads(encode(nearest(text, num_labels=10)._manifest)), random.Random(0), 0
    for holder, key in list(numbers_in([stored["plan"], stored["labels"]])):
        before = holder[key]
        for holder[key] in {0, before + 1, rng.randrange(12), 9, 500} - {before}:
            try:
                manifest = decode(msgspec.json.encode(stored))
            except shieldc.ShieldError:
                continue
            accepted += 1
            if accepted % 4 and isinstance(holder, list) and holder[key] != 9:
                continue
            definition = repair_of(manifest).lower()
            for routine in (definition.correct, definition.training.likelihood.marginals):
                for step in routine.steps:
                    out = step.out if isinstance(step, Map) else range(step.out, step.out + step.size)
                    assert {*out}.union(*step.args) <= set(range(routine.slots)), (key, holder[key])
        holder[key] = before
    assert accepted > 20


def test_a_plan_with_more_bounds_than_labels_is_refused():
    stored = json.loads(encode(nearest("y_1 <-> y_0")._manifest))
    stored["plan"]["nearest"].update(plain=50, highest=[0] * 50, lowest=[0] * 50)
    with pytest.raises(shieldc.ShieldError, match="damaged"):
        decode(msgspec.json.encode(stored))
