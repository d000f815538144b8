"""`explain`, `inspect`, `apply`, `profile` and `train_epoch` on a shield with optimal repair."""

import json
import math

import numpy as np
import pytest
import reference
import torch
from click.testing import CliRunner
from random_rules import awkward_scores, plain_scores, random_rule_set

import shieldc
from shieldc.compiler.cli.main import main

RULES = "labels cat dog animal free\nnot cat or not dog\nanimal :- cat\n"


def optimal(text=RULES, **options):
    return shieldc.compile(text=text, repair="optimal", **options)


def output(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    path = tmp_path_factory.mktemp("shields") / "pets.pt"
    optimal(order="rev-given", coherency="pishield", fixed=["dog"]).save(path)
    return path


def test_explain_gives_the_broken_rules_and_the_cost_of_each_flip():
    explanation = optimal().explain(torch.tensor([0.6, 0.9, 0.8, 0.3]))
    flip, *moves = explanation.changes
    assert (flip.label, flip.cause, flip.lines) == (0, "flip", ((2, "not cat or not dog"),))
    assert flip.cost == explanation.cost == pytest.approx(math.log(1.5))
    assert explanation.broken == flip.lines
    assert (moves[0].label, moves[0].cause, moves[0].cost) == (1, "margin", 0)
    text = str(explanation)
    assert text.startswith("1 rule broken; 1 label flipped, at a total cost of 0.4055.\n\nbroken:\n  line 2: not cat")
    assert "flipped to false, at a cost of 0.4055" in text
    assert "moved without flipping:\n  dog: 0.9 -> 0.857" in text


def test_explain_says_when_a_flip_follows_from_the_others():
    explanation = optimal("1 :- 0\n2 :- 1", scores="logits").explain(torch.tensor([9.0, -1.0, -2.0]))
    assert [(change.label, change.cost) for change in explanation.changes] == [(2, 2), (1, 1), (0, 0)]
    assert "flipped to true, at a cost of 2\n  in no broken rule" in str(explanation)


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
@pytest.mark.parametrize("seed", range(3))
def test_the_explained_cost_is_the_least_of_any_valid_labelling(seed, kind):
    rules = random_rule_set(seed)
    shield = optimal(rules.text, num_labels=rules.num_labels, scores=kind)
    models, cut = reference.models(rules.clauses, rules.num_labels), reference.threshold(kind)
    awkward = awkward_scores(rules.num_labels, torch.float64, kind, seed)
    for row in [*plain_scores(8, rules.num_labels, torch.float64, kind, seed), *awkward[:: len(awkward) // 12]]:
        explanation, out = shield.explain(row), shield(row)
        sizes = reference.finite_logits(row if kind == "logits" else row.logit(), rules.clauses).abs()
        least = sizes.where(models != (row > cut), 0).sum(1).min().item()
        assert explanation.cost == pytest.approx(least, rel=1e-12, abs=1e-9)
        assert {change.label: change.cause for change in explanation.changes} == {
            label: "margin" if (row[label] > cut) == (out[label] > cut) else "flip"
            for label in (row != out).nonzero().flatten().tolist()
        }
        assert bool(explanation.broken) != bool(reference.obeys(rules.clauses, row[None] > cut))


def test_explain_measures_costs_from_each_threshold():
    shield = optimal("not 0 or not 1", threshold=[0.2, 0.8], scores="logits")
    flip, move = shield.explain(torch.tensor([0.0, 2.0])).changes
    assert (flip.label, flip.cause, move.cause) == (1, "flip", "margin")
    assert flip.cost == pytest.approx(2 - math.log(4))


def test_explain_passes_an_undetected_row():
    explanation = optimal(detection_threshold=0.5).explain(torch.tensor([0.1, 0.9, 0.9, 0.1, 0.1]))
    assert (explanation.changes, explanation.broken, explanation.cost) == ((), (), 0)
    assert str(explanation).startswith("no rule is broken, and no label flipped. Column 0 does not exceed")


def test_apply_counts_changed_labels_apart_from_moved_scores(tmp_path):
    shield, scores, out = tmp_path / "shield.pt", tmp_path / "scores.csv", tmp_path / "out.csv"
    optimal("not 0 or not 1").save(shield)
    scores.write_text("0.6,0.9\n0.4,0.9\n0.5,0.5\n")
    summary = output("apply", shield, scores, "-o", out)
    assert "labels changed in 1 of 3 rows (1 label); scores moved in 3 (" in summary
    assert "; 1 row broke a rule" in summary
    corrected = np.loadtxt(out, delimiter=",", dtype=np.float32)
    assert corrected[0] == pytest.approx([1 / 7, 6 / 7])
    assert (corrected[2] < 0.5).all()
    assert output("explain", shield, scores, "--row", 0).startswith("Row 0 (line 1 of the file): 1 rule broken;")
    assert "no rule is broken" in output("explain", shield, scores, "--row", 1)


def test_inspect_describes_a_circuit_and_no_order(pets):
    view, summary = json.loads(output("inspect", pets, "--json")), output("inspect", pets)
    steps = [step for stratum in shieldc.load(pets)._manifest.plan.correct.strata for step in stratum]
    nodes = sum(step.size for step in steps)
    assert (view["options"]["repair"], view["order"], view["strata"]) == ("optimal", [], [])
    assert view["size"]["nodes"] == sum(stage["nodes"] for stage in view["circuit"]) == nodes
    assert view["size"]["steps"] == sum(stage["steps"] for stage in view["circuit"]) == len(steps)
    assert view["core"] == ["dog", "free"]
    assert shieldc.load(pets).core == [1, 3]
    assert f"a circuit of {nodes} nodes in {len(steps)} steps" in summary
    assert not any(word in summary for word in ("order", "coherency", "head"))
    strata = output("inspect", pets, "--strata")
    assert strata.startswith("core: 2 labels, corrected by no rule\n  dog\n  free\n\noptimal repair decides the")
    assert "  animal :- cat  # line 3" in strata


def test_the_report_promises_only_what_optimal_repair_does(pets, tmp_path):

    output("inspect", pets, "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    guarantees = page[page.index('<section id="guarantees">') : page.index('<section id="circuit">')]
    for promise in ("Valid", "without a fixed label sum to at least 1", "largest sum of logits", "scores may move"):
        assert promise in guarantees
    assert not any(word in guarantees for word in ("Least change", "Exact", "G5", "pishield"))
    assert 'id="strata"' not in page


def test_profile_times_each_stage(pets):
    lines = output("profile", pets, "--batch-size", 2).splitlines()
    assert lines[0].split() == ["stage", "steps", "nodes", "forward", "backward"]
    assert [line.split()[0] for line in lines[1:]] == ["costs", "choices", "max-marginals", "in", "total", "peak"]


def test_train_epoch_trains_through_the_shield_with_no_goal():
    torch.manual_seed(0)
    shield, model, loss_fn = optimal(scores="logits"), torch.nn.Linear(4, 4), torch.nn.BCEWithLogitsLoss()
    labels = (shield(torch.randn(32, 4)) > 0).float()
    options = {"loss_fn": loss_fn, "optimizer": torch.optim.Adam(model.parameters(), 0.1)}
    first = loss_fn(shield(model(labels)), labels).item()
    losses = [shieldc.train_epoch(model, shield, [(labels, labels)], **options) for _ in range(20)]
    assert losses[0] == pytest.approx(first)
    assert losses[-1] < first / 2
    with pytest.raises(shieldc.ShieldError, match=r"optimal repair has no strata.*'semantic'"):
        shieldc.train_epoch(model, shield, [(labels, labels)], ratio=0.99, **options)
