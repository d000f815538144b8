"""The rule losses, and the three ways of adding a detection score."""

import math
import random

import pytest
import reference
import torch
from random_rules import awkward_scores, plain_scores, random_rule_set, random_statement
from support import as_target, compile_ordered, compiled

import shieldc
from shieldc.runtime.stored.format_rules import format_statement
from shieldc.runtime.stored.rules import Labels

TNORMS = ["godel", "product", "lukasiewicz"]


def truth(statement, row, tnorm):
    def value(literal):
        return 1 - row[literal // 2] if literal % 2 else row[literal // 2]

    def at_least(count, values):
        if count <= 0:
            return 1
        return (
            [*sorted(values, reverse=True), *[0] * count][count - 1]
            if tnorm == "godel"
            else min(1, sum(values) / count)
        )

    escapes = {literal ^ 1 for literal in statement.condition}
    if statement.bound:
        values = list(map(value, statement.literals))
        least, most = (
            at_least(statement.count, values),
            at_least(len(values) - statement.count, [1 - v for v in values]),
        )
        joined = [
            {"at least": least, "at most": most, "exactly": min(least, most)}[statement.bound],
            *map(value, escapes),
        ]
    else:
        joined = list(map(value, escapes.union(statement.literals)))
    return {"godel": max(joined), "lukasiewicz": min(1, sum(joined)), "product": 1 - math.prod(1 - v for v in joined)}[
        tnorm
    ]


def satisfiable_statements(seed):
    rng = random.Random(seed)
    while True:
        statements = [random_statement(rng, line, 7) for line in range(5)]
        text = "\n".join(format_statement(each, Labels(7)) for each in statements)
        try:
            compile_ordered(text=text, num_labels=7)
        except shieldc.ShieldError:
            continue
        return [each for each in statements if not each.is_tautology], text


@pytest.mark.sample(22)
@pytest.mark.parametrize("seed", range(25))
def test_losses_equal_their_formulas(seed, target, tmp_path):
    statements, text = satisfiable_statements(seed)
    kind = "logits" if seed % 3 == 0 else "probabilities"
    shield = as_target(compile_ordered(text=text, num_labels=7, scores=kind), target, tmp_path)
    scores = torch.cat([plain_scores(6, 7, torch.float64, seed=seed), plain_scores(4, 7, torch.float64).round()])
    for tnorm in TNORMS:
        truths = [truth(each, row, tnorm) for each in statements for row in scores.tolist()]
        loss = shield.loss((scores.logit() if kind == "logits" else scores).view(2, 5, 7), tnorm)
        assert loss.shape == ()
        assert loss.item() == pytest.approx(1 - sum(truths) / len(truths), abs=1e-12)


@pytest.mark.parametrize("tnorm", TNORMS)
def test_gradcheck_passes_three_times_in_a_row(tnorm, target, tmp_path):
    text = "0 :- 1 n2\n1 or 2 or 3 or n4 or 5\nexactly 2 of 0 1 2 3 :- 4\nat most 1 of 3 4 5"
    shield = as_target(compile_ordered(text=text), target, tmp_path)
    scores = plain_scores(4, 6, torch.float64).requires_grad_()
    for _ in range(3):
        assert torch.autograd.gradcheck(lambda x: shield.loss(x, tnorm), scores)


@pytest.mark.parametrize("tnorm", TNORMS)
def test_a_large_batch_keeps_its_dtype_and_accuracy(tnorm, dtype):
    shield, scores = compile_ordered(text="0 :- 1\n:- 1, 2"), plain_scores(400_000, 3, dtype)
    loss = shield.loss(scores, tnorm)
    assert loss.dtype == dtype
    assert loss.item() == pytest.approx(shield.loss(scores.double(), tnorm).item(), rel=8 * torch.finfo(dtype).eps)


@pytest.mark.parametrize(("text", "rows"), [("0 :- 1", 0), ("0 :- 0 1", 3)])
def test_nothing_to_break_gives_zero(text, rows, target, tmp_path):
    scores = torch.rand(rows, 2, requires_grad=True)
    loss = as_target(compile_ordered(text=text), target, tmp_path).loss(scores)
    loss.backward()
    assert loss.item() == 0
    assert not scores.grad.any()


def test_an_unknown_tnorm_is_named():
    with pytest.raises(shieldc.ShieldError, match="found goedel"):
        compile_ordered(text="0 :- 1").loss(torch.rand(2), "goedel")


@pytest.mark.sample(8)
@pytest.mark.parametrize("forced", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_a_detection_label_joins_every_clause(seed, forced, target, tmp_path):
    rules = random_rule_set(seed)
    clauses = [[(label + 1, positive) for label, positive in clause] + [(0, False)] for clause in rules.clauses]
    clauses += [[(0, True), (label + 1, False)] for label in reference.mentioned(rules.clauses) if forced]
    shield = as_target(compiled(rules, detection_label=True, detection_forced=forced), target, tmp_path)
    scores = plain_scores(60, rules.num_labels + 1, torch.float64, seed=seed)
    boxes = scores.view(4, 15, -1)
    expected = reference.correct(clauses, [0, *(label + 1 for label in rules.order)], scores)
    torch.testing.assert_close(shield(boxes), expected.view_as(boxes))
    assert torch.equal(shield.satisfied(boxes).all(-1).flatten(), reference.obeys(clauses, scores > 0.5))
    assert reference.obeys(clauses, shield(awkward_scores(rules.num_labels + 1, torch.bfloat16)) >= 0.5).all()


@pytest.mark.sample(9)
@pytest.mark.parametrize("kind", ["probabilities", "logits"])
@pytest.mark.parametrize("seed", range(4))
def test_a_detection_threshold_passes_the_other_rows_through(seed, kind, target, tmp_path):
    rules = random_rule_set(seed)
    plain = compiled(rules, scores=kind)
    shield = as_target(compiled(rules, scores=kind, detection_threshold=0.25), target, tmp_path)
    probabilities = plain_scores(60, rules.num_labels + 1, torch.float64, seed=seed)
    probabilities[:5, 0], probabilities[0, 1:] = 0.25, 0.5
    detected = (probabilities[:, :1] > 0.25).view(4, 15, 1)
    boxes = (probabilities.logit() if kind == "logits" else probabilities).view(4, 15, -1).requires_grad_()
    labels = boxes[..., 1:]
    for goal in (None, probabilities.flip(0).view_as(boxes)):
        corrected = plain(labels, None if goal is None else goal[..., 1:])
        expected = torch.cat([boxes[..., :1], torch.where(detected, corrected, labels)], -1)
        out = shield(boxes, goal)
        assert torch.equal(out, expected)
        assert torch.equal(*(torch.autograd.grad(each.sum(), boxes)[0] for each in (out, expected)))
    assert torch.equal(shield.satisfied(boxes), plain.satisfied(labels) | ~detected)
    torch.testing.assert_close(shield.loss(boxes), plain.loss(labels[detected[..., 0]]) * detected.double().mean())


def test_the_two_kinds_of_detection_do_not_mix():
    with pytest.raises(shieldc.ShieldError, match="either"):
        compile_ordered(text="0 :- 1", detection_label=True, detection_threshold=0.5)


@pytest.mark.parametrize(
    ("text", "options", "says"),
    [
        ("not 0", {"fixed": "0"}, "y_0 is fixed, but .* `not y_0 :- <detection score>`"),
        ("labels a\nnot a", {"fixed": "a"}, "a is fixed, but .* `not a :- <detection score>`"),
        ("labels a\nnot 1", {"fixed": "1", "num_labels": 2}, "y_1 is fixed, but .* `not y_1 :- <detection score>`"),
        ("1 :- 0", {"fixed": "0", "detection_forced": True}, "y_0 is fixed, .* `not y_0 :- not <detection score>`"),
        ("2 :- 0\nn2 :- 1", {"max_rules": 2}, " at y_2, which has"),
        ("exactly 1 of 0, 1, 2", {"max_rules": 2, "repair": "optimal"}, r"of 3 labels \(y_0, y_1, y_2\)"),
        (
            'labels "<detection score>"\nnot 0',
            {"fixed": "0"},
            '`not "<detection score>" :- <detection score>`',
        ),
    ],
)
def test_errors_number_labels_as_written_with_a_detection_label(text, options, says):
    with pytest.raises(shieldc.ShieldError, match=says):
        compile_ordered(text=text, detection_label=True, **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (":- 0, 1", {"fixed": "0,1"}),
        (":- 0, 1", {"fixed": "0,1", "repair": "optimal"}),
        ("2 :- 0\nn2 :- 1", {"max_rules": 2}),
        ("exactly 1 of 0, 1, 2", {"max_rules": 2, "repair": "optimal"}),
    ],
)
def test_a_detection_threshold_does_not_change_an_error(text, options):
    with pytest.raises(shieldc.ShieldError) as plain:
        compile_ordered(text=text, **options)
    with pytest.raises(shieldc.ShieldError) as detecting:
        compile_ordered(text=text, detection_threshold=0.3, **options)
    assert str(detecting.value) == str(plain.value)
