"""--threshold and --fixed."""

import pytest
import reference
import torch
from near_thresholds import around, random_thresholds
from random_rules import awkward_scores, plain_scores, random_rule_set
from support import as_target, compile_ordered, compiled, data_file

import shieldc


@pytest.mark.sample(42)
@pytest.mark.parametrize("kind", ["probabilities", "logits"])
@pytest.mark.parametrize("seed", range(12))
def test_guarantees_hold_at_the_threshold(seed, kind, dtype):
    rules = random_rule_set(seed)
    thresholds = random_thresholds(seed, rules.num_labels)
    shield = compiled(rules, threshold=thresholds, scores=kind)
    rounded = torch.tensor(thresholds, dtype=torch.float64).to(dtype)
    cuts = rounded.double().logit() if kind == "logits" else rounded.double()
    scores = around(cuts.to(dtype), awkward_scores(rules.num_labels, dtype, kind, seed), seed)
    out = shield(scores)

    probabilities = out.sigmoid() if kind == "logits" else out
    expected = reference.least_change(rules.clauses, rules.order, scores.double() > cuts)
    ruled = reference.mentioned(rules.clauses)
    free = [label for label in range(rules.num_labels) if label not in ruled]
    assert torch.equal((probabilities > rounded)[:, ruled], expected[:, ruled])
    assert torch.equal((probabilities >= rounded)[:, ruled], expected[:, ruled])
    assert torch.equal(out[:, free], scores[:, free])
    assert shield.satisfied(out).all()
    assert torch.equal(shield.satisfied(scores).all(1), reference.obeys(rules.clauses, scores.double() > cuts))
    assert torch.equal(shield(scores.clone().requires_grad_()), out)


@pytest.mark.sample(11)
@pytest.mark.parametrize("seed", range(8))
def test_scores_and_gradients_follow_the_piecewise_map(seed, target, tmp_path):
    rules = random_rule_set(seed)
    thresholds = random_thresholds(seed, rules.num_labels)
    shield = as_target(compiled(rules, threshold=thresholds), target, tmp_path)
    t = torch.tensor(thresholds, dtype=torch.float64)
    scores = plain_scores(50, rules.num_labels, torch.float64, seed=seed).requires_grad_()
    centred = torch.where(scores > t, 0.5 + (scores - t) / (1 - t) / 2, scores / t / 2)
    corrected = reference.correct(rules.clauses, rules.order, centred)
    expected = torch.where(corrected > 0.5, t + (corrected - 0.5) * 2 * (1 - t), corrected * 2 * t)
    out = shield(scores)
    torch.testing.assert_close(out, expected)
    unmoved = corrected == centred
    assert torch.equal(out[unmoved], scores[unmoved])
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), scores)[0] for each in (out, expected)))


def test_a_hierarchy_stays_exact_at_one_threshold():
    scores = torch.rand(1000, 2, generator=torch.Generator().manual_seed(0))
    out = shieldc.compile(text="0 :- 1", order="as-written", threshold=0.3)(scores)
    assert torch.equal(out[:, 0], scores.amax(1))


def test_road_r_at_a_low_threshold_survives_half():
    path = data_file("road-r/rules.txt")
    shield = compile_ordered(path, threshold=0.3).half()
    assert reference.obeys(reference.read_clauses(path.read_text()), shield(plain_scores(5000, 41)) > 0.3).all()


def test_thresholds_from_a_file(tmp_path):
    (tmp_path / "thresholds").write_text("0.25\r\n0.75\r\n")
    shield = compile_ordered(text="1 :- 0", threshold=f"@{tmp_path / 'thresholds'}")
    assert shield(torch.tensor([0.625, 0.5])).tolist() == [0.625, 0.875]


@pytest.mark.parametrize("threshold", [0, 1, -0.2, 30, float("nan"), "0,3", "half", [0.3, 0.4, 0.5], None])
def test_bad_thresholds_are_refused(threshold):
    with pytest.raises(shieldc.ShieldError, match="--threshold"):
        compile_ordered(text="1 :- 0", threshold=threshold)


def test_a_threshold_that_rounds_to_one_is_refused():
    with pytest.raises(shieldc.ShieldError, match="rounds to 1 in bfloat16"):
        compile_ordered(text="1 :-", threshold=0.999)(torch.zeros(2, dtype=torch.bfloat16))


@pytest.mark.parametrize("order", ["given", "rev-given", "as-written", "compact", "random"])
def test_fixed_labels_are_never_corrected(order):
    shield = shieldc.compile(text="labels wet rain umbrella\nwet :- rain\nrain :- umbrella", fixed="rain", order=order)
    scores = plain_scores(200, 3)
    out = shield(scores)
    assert torch.equal(out[:, 1], scores[:, 1])
    assert shield.satisfied(out).all()


def test_fixed_labels_that_constrain_each_other_cite_the_rules():
    with pytest.raises(shieldc.ShieldError) as caught:
        compile_ordered(text="labels a b c d\nc :- a\nd :- c\nnot c :- b", fixed=["a", "b"])
    headlines = [line for line in str(caught.value).splitlines() if line.startswith("<text>")]
    assert [line.split(":")[1] for line in headlines] == ["2", "4"]
    assert "b is fixed" in headlines[0]
    assert "not b :- a" in headlines[0]


def test_a_tiny_threshold_survives_a_sigmoid_in_float16():
    out = compile_ordered(text="0 or 1", scores="logits", threshold=1e-6)(
        torch.linspace(-14, -13.6, 200).half().view(-1, 2)
    )
    probabilities, threshold = out.sigmoid(), torch.tensor(1e-6).half()
    assert (probabilities != threshold).all()
    assert (probabilities > threshold).any(1).all()


def test_a_list_of_thresholds_leaves_the_detection_column_alone():
    row = torch.tensor([0.7, 0.2])
    listed, single = (compile_ordered(text="0 :-", detection_label=True, threshold=each) for each in ([0.9], 0.9))
    assert listed(row)[1] > 0.9 > single(row)[1]
