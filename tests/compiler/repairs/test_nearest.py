"""Nearest repair and softmax heads, against a plain reference and brute force."""

import itertools
import math
import pickle
import random
import re

import nearest_reference as plain
import pytest
import torch
from nearest_reference import Case, random_case
from random_rules import awkward_scores, plain_scores, random_hierarchy
from reference import complement, mentioned, threshold
from support import as_target, require_torchscript

import shieldc

KINDS = ["probabilities", "logits"]
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def fixable(case, seed):
    """Labels in some rule, or a whole head, that can take any values."""
    labels = sorted(mentioned([clause for clause, _ in plain.simplified(case)[1]]))
    sigmoid = [label for label in labels if label not in case.classes]
    choices = [(list(each), 2**size) for size in (2, 1) for each in itertools.combinations(sigmoid, size)]
    choices += [(head, len(head)) for head in case.heads if head[0] in labels] * 3
    random.Random(seed).shuffle(choices)
    return next((each for each, values in choices if len(case.valid[:, each].unique(dim=0)) == values), [])


def nearest(case, **options):
    return shieldc.compile(text=case.text, num_labels=case.width, **options)


@pytest.mark.parametrize(
    ("text", "row", "expected"),
    [
        ("0 :- 1", [0.02, 0.91], [0.91, 0.91]),
        ("0 :- 1, 2", [0.1, 0.9, 0.6], [0.6, 0.9, 0.6]),
        ("not 0 or not 1", [0.6, 0.9], [0.35, 0.65]),
        ("exactly 1 of 0 1 2", [0.45, 0.3, 0.02], [0.51, 0.3, 0.02]),
        ("y_0 <-> y_1", [0.2, 0.9], [0.55, 0.55]),
        ("0 :- 1\nnot 0 or not 2", [0.1, 0.9, 0.7], [0.6, 0.6, 0.4]),
        ("softmax of 0 1 2 3\nnot 0", [0.7, 0.2, 0.06, 0.04], [0.0, 2 / 3, 0.2, 0.4 / 3]),
        ("softmax of 0 1 2\nnot 0", [1.0, 0.0, 0.0], [0.0, 0.5, 0.5]),
        ("option fixed 0\nnot 1 :- 0", [1.0, 0.95], [1.0, 0.0]),
        ("option fixed 0\nnot 1 :- 0\n1 :- 2, 3\n4 :- 1", [0.8, 0.1, 0.9, 0.7, 0.2], [0.8, 0.0, 0.9, 0.49, 0.2]),
        (
            "option fixed 0 1 2\nat most 2 of 0 1 2 3 4\nassume at most 2 of 0 1 2",
            [0.9, 0.1, 0.8, 0.7, 0.3],
            [0.9, 0.1, 0.8, 0, 0],
        ),
        ("0\n1 :- 0, 2\nnot 3 :- 0", [0.2, 0.1, 0.7, 0.9], [1.0, 0.7, 0.7, 0.0]),
        ("at least 1 of 0, not 1", [0.2, 0.9], [0.55, 0.55]),
        ("0 :- 1\ny_0 or not y_1 or y_2", [0.2, 0.505, 0.5001], [0.505, 0.505, 0.5001]),
    ],
)
def test_the_worked_examples(text, row, expected, target, tmp_path):
    shield = as_target(shieldc.compile(text=text), target, tmp_path)
    torch.testing.assert_close(shield(torch.tensor(row)), torch.tensor(expected))


@pytest.mark.parametrize("with_heads", [False, True])
@pytest.mark.parametrize("seed", range(36))
def test_scores_equal_the_reference(seed, with_heads):
    case, kind = random_case(seed, with_heads), KINDS[seed // 6 % 2]
    shield, scores = nearest(case, scores=kind), case.scores(200, kind, seed)
    expected, labels, lead = plain.repair(case, scores, kind)
    clear = lead > 1e-9
    torch.testing.assert_close(shield(scores)[clear], expected[clear], rtol=0, atol=1e-12)
    assert torch.equal(shield.decode(scores)[clear], labels[clear])
    if not with_heads:  # Whichever labelling wins a tie, the scores are the same.
        torch.testing.assert_close(shield(scores)[lead == math.inf], expected[lead == math.inf], rtol=0, atol=1e-12)
    clear = lead > 1e-3
    torch.testing.assert_close(shield(scores.float())[clear], expected.float()[clear], rtol=1e-5, atol=1e-5)


@pytest.mark.sample(14)
@pytest.mark.parametrize("with_heads", [False, True])
@pytest.mark.parametrize("seed", range(48))
def test_guarantees_hold_on_ties_and_extremes(seed, with_heads):
    case, kind = random_case(seed, with_heads), KINDS[seed // 6 % 2]
    fixed = fixable(case, seed) if seed >= 24 else []
    shield, sigmoid = (
        nearest(case, scores=kind, fixed=fixed),
        sorted(set(mentioned(case.clauses)).difference(case.classes)),
    )
    untouched = sorted(set(range(case.width)).difference(map(int, re.findall(r"y_(\d+)", case.text)), case.classes))
    is_class = torch.tensor([column in case.classes for column in range(case.width)])
    for dtype in DTYPES:
        scores, eps = awkward_scores(case.width, dtype, kind, seed), torch.finfo(dtype).eps
        scores = torch.cat([scores, (case.scores(50, "logits", seed) / 100 + threshold(kind)).to(dtype)])
        given, out = scores.clone(), shield(scores)
        before, labels = case.labels_of(scores, kind), case.labels_of(out, kind)
        assert torch.equal(scores, given)
        assert not out.isnan().any()
        assert plain.is_valid(case, labels).all()
        assert shield.satisfied(out).all()
        assert torch.equal(shield.decode(scores), labels)
        probabilities = out[:, sigmoid].sigmoid() if kind == "logits" else out[:, sigmoid]
        assert torch.equal(probabilities >= 0.5, labels[:, sigmoid])
        assert torch.equal(probabilities > 0.5, labels[:, sigmoid])
        was_valid = plain.is_valid(case, before)
        assert torch.equal(shield.satisfied(scores).all(1), was_valid)
        assert torch.equal(labels[was_valid], before[was_valid])
        assert torch.equal(out[:, untouched], scores[:, untouched])
        assert torch.equal(labels[:, fixed], before[:, fixed])
        for rounded in (out.half(), out.bfloat16(), out.double().round(decimals=2)):
            assert plain.is_valid(case, torch.where(is_class, labels, rounded > threshold(kind))).all()
        forced = plain.forced_in_rows(case, before, fixed)
        for (label, is_true), rows in forced.items():
            score = out[rows, label] if is_true else complement(out[rows, label], kind)
            assert label in case.classes or (score >= (30 if kind == "logits" else 1)).all()
        for pair in plain.two_literal_clauses(case, fixed):
            first, second = (
                out[:, label].double() if sign else complement(out[:, label].double(), kind) for label, sign in pair
            )
            assert (first >= complement(second, kind) - eps * (kind != "logits")).all()
        assert torch.equal(shield.decode(out), labels)
        assert torch.equal(torch.cat([shield(row[None]) for row in scores[::37]]), out[::37])
        for head in case.heads:
            is_out = torch.stack([forced[column, False] for column in head], 1)
            is_kept = (labels[:, head] == before[:, head]).all(1) & ~is_out.any(1)
            assert torch.equal(out[:, head][is_kept], scores[:, head][is_kept])
            if is_kept.all():
                continue
            moved = out[:, head][~is_kept].double()
            overtaken = out[:, head][~is_kept & ~is_out.any(1)].double().topk(2).values
            if kind == "logits":
                assert ((moved.amax(1, keepdim=True) - moved)[is_out[~is_kept]] > 29).all()
                assert (overtaken[:, 0] - overtaken[:, 1] >= 0.04 * (1 - 8 * eps) - 1e-6).all()
            else:
                assert not out[:, head][is_out].any()
                assert (overtaken[:, 0] >= 1.02 * overtaken[:, 1]).all()
                torch.testing.assert_close(moved.sum(1), torch.ones(len(moved)).double(), rtol=0, atol=2 * eps)
            assert (overtaken[overtaken[:, 0].abs() < 1e38].bfloat16().diff() < 0).all()


@pytest.mark.parametrize("seed", range(8))
def test_a_hierarchy_keeps_parents_above_children_exactly(seed, dtype):
    rules, kind = random_hierarchy(seed), KINDS[seed % 2]
    shield = shieldc.compile(text=rules.text, num_labels=rules.num_labels, repair="nearest", scores=kind)
    out = shield(awkward_scores(rules.num_labels, dtype, kind, seed))
    assert all((out[:, parent] >= out[:, child]).all() for (parent, _), (child, _) in rules.clauses)


def test_a_score_that_no_rule_moves_comes_back_bit_for_bit(dtype):
    shield = shieldc.compile(text="0 :- 1\n:- 1, 2\n3 :- 0, 2", repair="nearest")
    scores = torch.tensor([[0.3, 1e-7, 1e-12, 0.9], [0.99, 0.7, 0.001, 0.001]], dtype=dtype)
    assert torch.equal(shield(scores), scores)


def test_a_nan_comes_back_at_its_label_and_stays_in_its_row():
    case = random_case(1, with_heads=True)
    scores = case.scores(case.width + 1, "probabilities", 0).float()
    clean = nearest(case)(scores)
    out = nearest(case)(scores.fill_diagonal_(math.nan))
    assert out.diagonal().isnan().all()
    assert torch.equal(out[-1], clean[-1])


@pytest.mark.parametrize("with_heads", [False, True])
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.sample(8)
def test_gradients_are_those_of_the_agreed_scores(seed, with_heads, tmp_path):
    case, kind = random_case(seed, with_heads), KINDS[seed // 6]
    shield = as_target(nearest(case, scores=kind), ["shield", "pt", "py"][seed // 2 % 3], tmp_path)
    scores = case.scores(40, kind, seed).requires_grad_()
    weights = case.scores(40, "logits", seed + 1)
    sigmoid = sorted(set(range(case.width)).difference(case.classes))
    (expected,) = torch.autograd.grad((plain.agree(case, scores, kind) * weights)[:, sigmoid].sum(), scores)
    for _ in range(3):
        torch.testing.assert_close(
            torch.autograd.grad((shield(scores) * weights)[:, sigmoid].sum(), scores)[0], expected
        )
    is_free = (shield(scores) == plain.agree(case, scores, kind)).all(1) & bool(kind != "logits" or not with_heads)
    assert torch.autograd.gradcheck(shield, scores.detach()[is_free][:2].requires_grad_())


@pytest.mark.parametrize("kind", KINDS)
def test_a_class_that_was_raised_can_still_be_learned(kind):
    shield = shieldc.compile(text="softmax of 0 1 2\n3 :- 0\n:- 0, 3", scores=kind)
    scores = torch.tensor([0.6, 0.3, 0.1, 0.2], requires_grad=True)
    (gradient,) = torch.autograd.grad(shield(scores)[1], scores)
    assert gradient[1] > 0
    assert (gradient[[0, 2]] <= 0).all()


def test_a_large_head_does_not_depend_on_the_other_rows():
    shield = shieldc.compile(text=f"softmax of {' '.join(map(str, range(100)))}\nnot 0", repair="nearest")
    scores = torch.rand(100, 100, generator=torch.Generator().manual_seed(0)).index_fill(1, torch.tensor(0), 1)
    for size in (1, 7):
        assert torch.equal(torch.cat([shield(block) for block in scores.split(size)]), shield(scores))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_model_with_heads_can_be_scripted_and_pickled():
    require_torchscript()
    case = random_case(1, with_heads=True)
    model, scores = torch.nn.Sequential(nearest(case)), case.scores(6, "probabilities", 0).view(2, 3, -1)
    for copy in (torch.jit.script(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(copy(scores), model(scores))
        assert copy(scores[:0]).shape == (0, 3, case.width)


def test_a_head_is_weighed_from_its_largest_logit():
    shield = shieldc.compile(text="softmax of 0 1 2\n3 :- 0", scores="logits")
    assert shield.decode(torch.tensor([45.0, 31.0, 0.0, -13.0])).tolist() == [True, False, False, True]
    assert shield.decode(torch.tensor([45.0, 31.0, 0.0, -15.0])).tolist() == [False, True, False, False]


@pytest.mark.parametrize("with_heads", [False, True])
@pytest.mark.parametrize("seed", range(24))
def test_fixed_labels_are_given(seed, with_heads):
    case, kind = random_case(seed, with_heads), KINDS[seed // 6 % 2]
    fixed = case.heads[0] if with_heads and seed % 2 else [max(set(range(case.width)).difference(case.classes))]
    if len(case.valid[:, fixed].unique(dim=0)) < max(len(fixed), 2):
        with pytest.raises(shieldc.ShieldError, match="fixed label would have to be corrected"):
            nearest(case, fixed=fixed)
        return
    shield, scores = nearest(case, scores=kind, fixed=fixed), case.scores(100, kind, seed)
    expected, _, lead = plain.repair(case, scores, kind, fixed)
    torch.testing.assert_close(shield(scores)[lead > 1e-9], expected[lead > 1e-9], rtol=0, atol=1e-12)
    scores = awkward_scores(case.width, kind=kind)
    assert torch.equal(shield.decode(scores)[:, fixed], case.labels_of(scores, kind)[:, fixed])
    assert shield.satisfied(shield(scores)).all()


@pytest.mark.parametrize("with_heads", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_thresholds_move_the_middle(seed, with_heads):
    case, kind, rng = random_case(seed, with_heads), KINDS[seed // 6], random.Random(seed)
    cuts = torch.tensor([rng.choice([0.125, 0.25, 0.5, 0.875]) for _ in range(case.width)], dtype=torch.float64)
    shield = nearest(case, scores=kind, threshold=cuts.tolist())
    cuts[case.classes] = 0.5

    def uncentred(values):
        if kind == "logits":
            return values + cuts.logit()
        return torch.where(values > 0.5, 1 - (1 - values) * 2 * (1 - cuts), values * 2 * cuts)

    centred = case.scores(100, kind, seed)
    expected, labels, lead = plain.repair(case, centred, kind)
    clear = lead > 1e-9
    torch.testing.assert_close(shield(uncentred(centred))[clear], uncentred(expected)[clear], rtol=0, atol=1e-12)
    assert torch.equal(shield.decode(uncentred(centred))[clear], labels[clear])
    for dtype in DTYPES:
        scores = uncentred(awkward_scores(case.width, dtype, kind, seed).double()).to(dtype)
        assert plain.is_valid(case, shield.decode(scores)).all()


@pytest.mark.parametrize("with_heads", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_only_detected_rows_are_corrected(seed, with_heads):
    case = random_case(seed, with_heads)
    scores = torch.cat([torch.linspace(0, 1, 100).double()[:, None], case.scores(100, "probabilities", seed)], 1)
    out, is_detected = nearest(case, detection_threshold=0.3)(scores), scores[:, 0] > 0.3
    assert torch.equal(out[~is_detected], scores[~is_detected])
    assert torch.equal(out[is_detected, 1:], nearest(case)(scores[is_detected, 1:]))
    labels = nearest(case, detection_label=True).decode(scores)
    assert (plain.is_valid(case, labels[:, 1:]) | ~labels[:, 0]).all()


@pytest.mark.parametrize(
    ("option", "row", "expected"),
    [
        ("detection_label", [0.6, 0.1, 0.8, 0.9], [0.6, 0.8, 0.8, 0.49]),
        ("detection_label", [0.6, 0.1, 0.7, 0.9], [0.6, 0.49, 0.49, 0.9]),
        ("detection_label", [0.4, 0.1, 0.8, 0.9], [0.4, 0.1, 0.8, 0.9]),
        ("detection_forced", [0.9, 0.1, 0.8, 0.2], [0.9, 0.8, 0.8, 0.2]),
        ("detection_forced", [0.1, 0.1, 0.9, 0.2], [0.1, 0.0, 0.0, 0.0]),
    ],
)
def test_labels_yield_to_the_object_score(option, row, expected):
    shield = shieldc.compile(text="0 :- 1\n:- 0, 2", **{option: True})
    torch.testing.assert_close(shield(torch.tensor(row)), torch.tensor(expected))
    scores = torch.tensor(row, requires_grad=True)
    assert torch.autograd.grad(shield.nll(scores, torch.tensor([1, 1, 1, 0])), scores)[0][0] < 0


@pytest.mark.parametrize("size", [7, 37, 300])
def test_a_long_exclusive_group_agrees_as_its_pairs_would(size):
    shield = shieldc.compile(text=f"at most 1 of {' '.join(map(str, range(size)))}", repair="nearest")
    scores = Case(size, [], [], "").scores(50, "probabilities", size)
    others = scores[:, None].masked_fill(torch.eye(size, dtype=torch.bool), 0).amax(2)
    means = (scores + scores.minimum(1 - others)) / 2
    torch.testing.assert_close(shield(scores), torch.where(means > 0.5, means.clamp(min=0.51), means.clamp(max=0.49)))
    assert sum(step.size * len(step.args) for step in shield._manifest.plan.correct.strata[0]) < 12 * size


@pytest.mark.parametrize("seed", range(20))
def test_long_statements_are_counted_to_the_same_labellings(seed, monkeypatch):
    case = random_case(3 * seed + 1, with_heads=seed % 2)
    scores = case.scores(100, "logits", seed)
    monkeypatch.setattr("shieldc.compiler.repairs.nearest.compiling._COUNTED_PAST", 2)
    monkeypatch.setattr("shieldc.compiler.diagrams.compiling.LONGEST_SEARCHED", 2)
    torch.testing.assert_close(
        nearest(case, scores="logits").marginals(scores), plain.marginals(case, scores, "logits")
    )


@pytest.mark.sample(5)
@pytest.mark.parametrize("with_heads", [False, True])
@pytest.mark.parametrize("seed", range(1, 37, 2))
def test_a_goal_acts_on_the_implications(seed, with_heads, tmp_path):
    case, kind = random_case(seed, with_heads), KINDS[seed // 6 % 2]
    fixed, scores, valid = fixable(case, seed) * (seed > 18), case.scores(100, kind, seed), case.valid
    goal = valid[torch.randint(len(valid), [100], generator=torch.Generator().manual_seed(seed))]
    shield = as_target(nearest(case, scores=kind, fixed=fixed), ["shield", "pt", "py"][seed // 2 % 3], tmp_path)
    expected, _, lead = plain.repair(case, scores.requires_grad_(), kind, fixed, goal)
    clear = (lead > 1e-9) & (goal == case.labels_of(scores.detach(), kind))[:, fixed].all(1)
    torch.testing.assert_close(shield(scores, goal)[clear], expected[clear], rtol=0, atol=1e-12)
    sigmoid = sorted(set(range(case.width)).difference(case.classes))
    found, agreed = (
        torch.autograd.grad((each * case.scores(100, "logits", 0))[clear][:, sigmoid].sum(), scores)[0]
        for each in (shield(scores, goal), plain.agree(case, scores, kind, fixed, goal))
    )
    torch.testing.assert_close(found, agreed)


@pytest.mark.sample(25)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("beside", ["", ":- 24, 25"])
@pytest.mark.parametrize("seed", range(4))
def test_implications_alone_have_the_numbers_of_ordered_repair(seed, beside, kind, dtype):
    rules = random_hierarchy(seed)
    (first, _), (second, _) = rules.clauses[-1]
    text = "".join(f"{parent} :- {child}\n" for (parent, _), (child, _) in rules.clauses) + f"26 :- {first} {second}\n"
    options = {"num_labels": 27, "scores": kind}
    shield, ordered = (
        shieldc.compile(text=text + beside, **options),
        shieldc.compile(text=text, order="as-written", **options),
    )
    assert shield.strata == ordered.strata + [[24, 25]] * bool(beside)
    scores, columns = awkward_scores(27, dtype, kind, seed), [*range(24), 26]
    assert torch.equal(shield(scores)[:, columns], ordered(scores)[:, columns])
    scores = plain_scores(100, 27, torch.float64, kind, seed)
    # Most of these goals break rules.
    for goal, strata in itertools.product([None, scores.flip(0) > threshold(kind)], [None, 0, 1, 2]):
        assert torch.equal(shield(scores, goal, strata)[:, columns], ordered(scores, goal, strata)[:, columns])


def test_weighing_is_one_more_stratum(target, tmp_path):
    shield = shieldc.compile(text="labels a b c d e f u\nb :- a\nc :- b\n:- c, d\nnot e\nf :- u", fixed="u")
    assert (shield.core, shield.strata) == ([6], [[1, 4, 5], [2], [0, 1, 2, 3]])
    assert [shield.gradual_prefix(ratio) for ratio in (0, 0.8, 1)] == [
        ([0, 6], 0),
        ([0, 1, 4, 5, 6], 1),
        ([*range(7)], 3),
    ]
    scores = torch.tensor([0.9, 0.2, 0.1, 0.7, 0.8, 0.3, 0.6])
    expected = [
        scores.tolist(),
        [0.9, 0.9, 0.1, 0.7, 0, 1, 0.6],
        [0.9, 0.9, 0.9, 0.7, 0, 1, 0.6],
        [0.6, 0.6, 0.6, 0.4, 0, 1, 0.6],
    ]
    shield = as_target(shield, target, tmp_path)
    torch.testing.assert_close([shield(scores, None, count) for count in range(4)], list(torch.tensor(expected)))


@pytest.mark.parametrize("text", ["exactly 1 of 0 1 2", "0 :- 1\n:- 0, 2", "0\n2 :- 1", "softmax of 0 1\n2 :- 0"])
@pytest.mark.parametrize("ratio", [0, 0.5, 1])
def test_gradual_training_runs_though_weighing_leaves_no_core(text, ratio):
    shield, model = shieldc.compile(text=text, scores="logits"), torch.nn.Linear(2, 3)
    labels = shield.decode(plain_scores(8, 3, kind="logits")).float()
    labels[0, 1] = -1
    before, optimizer = model.weight.clone(), torch.optim.SGD(model.parameters(), 0.1)
    batches, loss_fn = [(plain_scores(8, 2), labels)], torch.nn.BCEWithLogitsLoss()
    assert 0 < shieldc.train_epoch(model, shield, batches, loss_fn=loss_fn, optimizer=optimizer, ratio=ratio) < math.inf
    assert not torch.equal(model.weight, before)


def test_an_explanation_names_each_bound_and_the_lines_between():
    text = "labels animal pet cat rock plant\nat least 1 of animal, not pet\nat least 1 of pet, not cat\n"
    text += ":- animal, rock\nnot plant"
    explanation = shieldc.compile(text=text, repair="nearest").explain(torch.tensor([0.5625, 0.25, 0.875, 0.0, 0.75]))
    found = {each.label: (each.cause, each.source, [line for line, _ in each.lines]) for each in explanation.changes}
    assert found == {
        0: ("agreement", 2, [2, 3]),
        1: ("agreement", 2, [3]),
        2: ("agreement", 1, [3]),
        4: ("fact", None, [5]),
    }
    assert [line for line, _ in explanation.broken] == [3, 5]
    assert "pet: 0.25 -> 0.5625\n  the mean of its own score and the score of cat (0.875), which implies it" in str(
        explanation
    )


@pytest.mark.parametrize("with_heads", [False, True])
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.sample(10)
def test_every_change_is_explained_by_a_source_that_gives_its_bound(seed, with_heads):
    case, kind = random_case(seed, with_heads), KINDS[seed // 6]
    shield = nearest(case, scores=kind)
    for row in [*case.scores(10, kind, seed), *awkward_scores(case.width, kind=kind, rows=2)]:
        out, changes = shield(row), shield.explain(row).changes
        assert {each.label for each in changes} >= set((out != row).nonzero().flatten().tolist())
        for each in changes:
            assert (each.old, each.new) == (row[each.label], out[each.label])
            if (
                each.cause == "agreement"
                and re.search(r"its own score and [a-z ]*the score of.*\n  (this|line)", str(each))
                and row.dtype == torch.float64
            ):
                bound = complement(row[each.source], kind) if "minus" in str(each).splitlines()[1] else row[each.source]
                assert each.new == pytest.approx((each.old + bound) / 2)
