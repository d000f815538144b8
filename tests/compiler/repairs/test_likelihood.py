"""`nll`, `marginals` and the semantic loss, against brute force."""

import math

import nearest_reference as plain
import pytest
import torch
from nearest_reference import random_case
from random_rules import awkward_scores, plain_scores
from support import as_target

import shieldc

KINDS = ["probabilities", "logits"]
SETTINGS = [("optimal", False), ("nearest", False), ("nearest", True)]


def goals(case, rows, seed):
    """Valid, broken and partly unknown."""
    generator = torch.Generator().manual_seed(seed)
    goal = case.valid[torch.randint(len(case.valid), (rows,), generator=generator)].double()
    goal[::5] = torch.randint(2, goal[::5].shape, generator=generator).double()
    is_unknown = torch.rand(goal.shape, generator=generator) < torch.arange(rows)[:, None] % 3 / 3
    return goal.where(~is_unknown, torch.tensor([-1, math.nan])[torch.arange(rows)[:, None] % 2])


@pytest.mark.sample(14)
@pytest.mark.parametrize(("repair", "with_heads"), SETTINGS)
@pytest.mark.parametrize("seed", range(24))
def test_they_equal_enumeration(seed, repair, with_heads):
    case, kind = random_case(seed, with_heads), KINDS[seed // 6 % 2]
    shield = shieldc.compile(text=case.text, num_labels=case.width, repair=repair, scores=kind)
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        scores = torch.cat([case.scores(30, kind, seed).to(dtype), awkward_scores(case.width, dtype, kind, seed, 4)])
        goal, exact, eps = goals(case, len(scores), seed), scores.double(), max(torch.finfo(dtype).eps, 1e-3)
        close = {"rtol": eps, "atol": eps, "check_dtype": False}  # 1 - p has few digits at the limit.
        torch.testing.assert_close(shield.nll(scores, goal), plain.nll(case, exact, kind, goal), **close)
        torch.testing.assert_close(shield.marginals(scores), plain.marginals(case, exact, kind), **close)
        torch.testing.assert_close(shield.loss(scores, "semantic"), plain.semantic_loss(case, exact, kind), **close)
    scores, goal = scores[:30], goal[:30]
    torch.testing.assert_close(shield.nll(scores, goal), plain.nll(case, scores, kind, goal), rtol=1e-10, atol=1e-10)
    torch.testing.assert_close(shield.marginals(scores), plain.marginals(case, scores, kind), rtol=1e-10, atol=1e-10)


@pytest.mark.sample(5)
@pytest.mark.parametrize(("repair", "with_heads"), SETTINGS)
@pytest.mark.parametrize("seed", range(6))
def test_gradients(seed, repair, with_heads, tmp_path):
    case, kind = random_case(seed, with_heads), KINDS[seed % 2]
    shield = shieldc.compile(text=case.text, num_labels=case.width, repair=repair, scores=kind)
    shield = as_target(shield, ["shield", "pt", "py"][seed % 3], tmp_path)
    scores, goal = case.scores(6, kind, seed).requires_grad_(), goals(case, 6, seed)
    assert torch.autograd.gradcheck(lambda each: shield.nll(each, goal), scores, fast_mode=True)
    assert torch.autograd.gradcheck(shield.marginals, scores, fast_mode=True)
    extreme = awkward_scores(case.width, kind=kind).requires_grad_()
    assert torch.autograd.grad(shield.nll(extreme, goals(case, len(extreme), seed)), extreme)[0].isfinite().all()


@pytest.mark.parametrize(("repair", "with_heads"), SETTINGS)
@pytest.mark.parametrize("seed", range(4))
def test_a_large_batch_of_whole_goals_takes_a_shorter_way_to_the_same(seed, repair, with_heads):
    case, kind = random_case(seed, with_heads), KINDS[seed % 2]
    shield = shieldc.compile(text=case.text, num_labels=case.width, repair=repair, scores=kind)
    scores, goal = case.scores(300, kind, seed).requires_grad_(), (goals(case, 900, seed)[::3] > 0)
    found, expected = shield.nll(scores, goal), plain.nll(case, scores, kind, goal.double())
    torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-10)
    torch.testing.assert_close(torch.autograd.grad(found, scores), torch.autograd.grad(expected, scores))


@pytest.mark.parametrize("target", ["shield", "pt"])
def test_the_losses_have_second_derivatives_even_at_ties(target, tmp_path):
    shield = as_target(shieldc.compile(text="exactly 1 of 0 1 2\n3 :- 0", repair="optimal"), target, tmp_path)
    scores = torch.tensor([[0.5] * 4, [0.2, 0.7, 0.6, 0.4]], dtype=torch.float64, requires_grad=True)
    goal = torch.tensor([[1, 0, 0, 1], [0, -1, -1, -1]])
    assert torch.autograd.gradgradcheck(lambda each: shield.loss(each, "semantic"), scores)
    assert torch.autograd.gradgradcheck(lambda each: shield.nll(each, goal), scores)


def test_for_a_full_goal_it_is_cross_entropy_less_the_semantic_loss():
    shield = shieldc.compile(text="softmax of 0 1 2\nsoftmax of 5 6\n3 :- 0", num_labels=7, scores="logits")
    scores = torch.randn(2, 4, 7, generator=torch.Generator().manual_seed(0))
    goal = torch.tensor([1, 0, 0, 1, 0, 0, 1]).expand(2, 4, 7)
    entropy = -(scores[..., :3].log_softmax(-1)[..., 0] + scores[..., 5:].log_softmax(-1)[..., 1])
    entropy -= torch.nn.functional.logsigmoid(scores[..., 3:5] * torch.tensor([1, -1])).sum(-1)
    for each in (goal, goal.bool(), goal.half()):
        torch.testing.assert_close(shield.nll(scores, each), entropy.mean() - shield.loss(scores, "semantic"))
    assert shield.marginals(scores).shape == scores.shape
    assert shield.nll(scores[:0], goal[:0]) == 0


@pytest.mark.parametrize("repair", ["optimal", "nearest"])
def test_fixed_labels_are_given_and_undetected_rows_have_no_rules(repair):
    shield = shieldc.compile(text="1 :- 0", repair=repair, fixed=[0], detection_threshold=0.3)
    scores = torch.tensor([[0.8, 0.6, 0.25], [0.8, 0.4, 0.25], [0.2, 0.6, 0.25]])
    torch.testing.assert_close(shield.marginals(scores), torch.tensor([[0.8, 1, 1], [0.8, 0, 0.25], [0.2, 1, 0.25]]))
    found = torch.stack([shield.nll(row, torch.ones(3)) for row in scores])
    torch.testing.assert_close(found, -torch.tensor([0.8, 0.8 * 0.25, 0.2 * 0.25]).log())
    torch.testing.assert_close(shield.nll(scores[0], torch.zeros(3)), -torch.tensor(0.2 * 0.75).log())


@pytest.mark.parametrize("repair", ["optimal", "nearest"])
def test_a_result_that_the_rules_force_has_a_gradient_of_zero(repair, target, tmp_path):
    shield = as_target(shieldc.compile(text="0 :-\nnot 1 :-", repair=repair), target, tmp_path)
    scores = torch.tensor([[0.2, 0.7]], requires_grad=True)
    for call in (shield, shield.marginals):
        assert torch.autograd.grad(call(scores).sum(), scores)[0].tolist() == [[0, 0]]


def test_a_large_tree_with_exclusive_siblings_has_a_likelihood():
    size = 2000
    lines = [f"{(child - 1) // 8} :- {child}" for child in range(1, size)]
    lines += [f"at most 1 of {' '.join(map(str, range(first, min(first + 8, size))))}" for first in range(1, size, 8)]
    shield, logits = shieldc.compile(text="\n".join(lines), scores="logits"), plain_scores(1, size, kind="logits")[0]
    # A valid labelling is empty, or the path to one label.
    paths = torch.eye(size + 1, size, dtype=torch.float64)
    for child in range(1, size):
        paths[child] += paths[(child - 1) // 8]
    expected = -(paths @ logits.double()).log_softmax(0)[size - 1]
    torch.testing.assert_close(shield.nll(logits.double(), paths[size - 1]), expected)


def test_with_no_rules_they_are_those_of_independent_labels():
    with pytest.warns(shieldc.ShieldWarning):
        shields = [shieldc.compile(text="", num_labels=2, repair=repair) for repair in ("optimal", "nearest")]
    scores = torch.tensor([0.25, 0.5])
    for shield in shields:
        assert torch.equal(shield(scores), scores)
        torch.testing.assert_close(shield.marginals(scores), scores)
        torch.testing.assert_close(shield.nll(scores, torch.tensor([1, 0])), torch.tensor(8.0).log())


def test_rule_losses_read_a_head_of_logits_through_its_softmax():
    scores = torch.tensor([[2.0, 0.5, -1.0, 0.3], [math.inf, 0.0, -math.inf, -1.0]])
    shares = torch.cat([scores[:, :3].clamp(max=1e4).softmax(1), scores[:, 3:].sigmoid()], 1)
    on_logits, on_shares = (shieldc.compile(text="softmax of 0 1 2\n3 :- 0", scores=kind) for kind in KINDS[::-1])
    torch.testing.assert_close(on_logits.loss(scores, "product"), (shares[:, 0] * (1 - shares[:, 3])).mean())
    torch.testing.assert_close(on_shares.loss(shares, "product"), on_logits.loss(scores, "product"))


DENSE = "\n".join(f"{parent} :- {child}" for child in range(3, 1200) for parent in (child // 2, child // 3))


@pytest.mark.parametrize(
    ("text", "repair", "words"),
    [
        ("0 :- 1", "ordered", "needs a shield compiled with --repair optimal"),
        (DENSE, "nearest", "1,199 labels linked to line 1"),
    ],
    ids=["ordered", "no diagram"],
)
def test_they_say_why_they_cannot_run(text, repair, words, target, tmp_path):
    shield = shieldc.compile(text=text, repair=repair)
    scores = torch.full((shield._manifest.labels.count,), 0.25)
    shield = as_target(shield, target, tmp_path)
    calls = {"nll": lambda: shield.nll(scores, scores), "marginals": lambda: shield.marginals(scores)}
    for name, call in (calls | {"semantic loss": lambda: shield.loss(scores, "semantic")}).items():
        with pytest.raises((ValueError, torch.jit.Error), match=f"{name} .*{words}"):
            call()


def test_a_tree_of_any_size_has_a_diagram():
    shield = shieldc.compile(text="\n".join(f"{child // 3} :- {child}" for child in range(1, 2500)), repair="nearest")
    found = shield.marginals(torch.full((2500,), 0.4))
    assert (found[torch.arange(1, 2500) // 3] >= found[1:]).all()
    assert found[-1] < 0.4 < found[0]
