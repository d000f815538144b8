"""Rules between steps, against brute force and against pytorch-crf."""

import math

import numpy as np
import pytest
import torch
from sequence_reference import satisfiable_rules
from support import as_target, require_torchscript
from torchcrf import CRF

import shieldc
from shieldc import ShieldError

pytestmark = pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


@pytest.fixture(scope="module")
def bio():
    return shieldc.compile(text="tags BIO", labels=TAGS, scores="logits")


@pytest.mark.sample(16)
@pytest.mark.parametrize("seed", range(60))
def test_random_rules_against_brute_force(seed):
    rules = satisfiable_rules(seed)
    shield, steps = rules.shield, 4 if rules.head else 3
    scores = torch.cat([rules.scores(5, steps + 1), rules.scores(3, steps + 1, tied=True)])
    mask = torch.tensor([[rules.pick.random() < 0.8 for _ in range(steps + 1)] for _ in scores])
    mask[mask.all(1), rules.pick.randrange(steps)] = False
    corrected, marginals = shield(scores, mask=mask), shield.marginals(scores, mask=mask)
    assert torch.equal(corrected[~mask], scores[~mask])
    assert np.array_equal(shield.decode(scores, mask=mask), rules.read(corrected))
    for dtype in torch.float16, torch.bfloat16, torch.float32:
        assert shield.satisfied(shield(scores.to(dtype), mask=mask), mask=mask).all()
    goal, total = torch.zeros_like(scores), 0.0
    for row, kept in enumerate(mask):
        if not kept.any():
            continue
        own, labels = scores[row, kept], rules.read(corrected[row, kept])
        given, valid = rules.read(own), rules.valid(rules.read(own))
        assert np.array_equal(shield.satisfied(scores, mask=mask)[row, kept], rules.holds(given))
        assert (valid == labels).all((1, 2)).any()
        assert not rules.holds(given).all() or np.array_equal(labels, given)
        # Other rules work step by step, and there a rule raises its head.
        logs, linked = rules.logs(own, valid), shield.strata[-1]
        rivals = np.delete(valid == labels, linked, -1).all((1, 2))
        assert rules.logs(own, labels) >= logs[rivals].max() - 1e-9
        chances = logs.softmax(0)
        torch.testing.assert_close(marginals[row, kept], torch.tensordot(chances, torch.from_numpy(valid).double(), 1))
        wanted = torch.from_numpy(valid[rules.pick.randrange(len(valid))]).double()
        wanted[rules.pick.randrange(len(wanted)), rules.pick.choice([[], [3], [0, 1, 2]])] = -1
        goal[row, kept] = wanted
        total -= chances[((torch.from_numpy(valid) == wanted) | (wanted < 0)).all(2).all(1)].sum().log().item()
    assert shield.nll(scores, goal, mask=mask).item() == pytest.approx(total / mask.sum().item(), abs=1e-6)


def crf_for(tags):
    crf = CRF(len(tags), batch_first=True).double().requires_grad_(False)
    is_inside = torch.tensor([tag.startswith("I-") for tag in tags])
    is_same = torch.tensor([[one[2:] == other[2:] for other in tags] for one in tags])
    crf.transitions.copy_(-1e4 * (is_inside & ~is_same))
    crf.start_transitions.copy_(-1e4 * is_inside)
    crf.end_transitions.zero_()
    return crf


def test_it_equals_pytorch_crf(bio, target, tmp_path):
    shield, crf, generator = as_target(bio, target, tmp_path), crf_for(TAGS), torch.Generator().manual_seed(0)
    scores = (3 * torch.randn(12, 20, 5, generator=generator, dtype=torch.float64)).requires_grad_()
    mask = torch.arange(20) < torch.randint(1, 21, (12, 1), generator=generator)
    paths = shield.decode(scores, mask=mask).int().argmax(-1)
    assert [path[kept].tolist() for path, kept in zip(paths, mask, strict=True)] == crf.decode(scores, mask)
    tags = paths.flip(0).where(mask.flip(0), 0)
    ours = shield.nll(scores, torch.nn.functional.one_hot(tags, 5), mask=mask.long())
    theirs = -crf(scores, tags, mask, reduction="token_mean")
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(each, scores)[0] for each in (ours, theirs)))


def test_it_equals_the_unrolled_rules():
    rules = ["not a{t} or not b{t}", "not a{t} or b{u}", "not b{t} or not b{u} or a{t}"]
    lines = [rule.format(t=step, u=step + 1) for step in range(4) for rule in rules]
    names = [f"{name}{step}" for step in range(5) for name in "ab"]
    unrolled = shieldc.compile(text="\n".join([*lines, "not a4"]), labels=names, repair="optimal")
    shield = shieldc.compile(text="labels a b\nnever a and b\na -> next b\nb and next b -> a")
    scores = torch.rand(200, 5, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    assert torch.equal(shield.decode(scores).flatten(1), unrolled.decode(scores.flatten(1)))
    torch.testing.assert_close(shield.marginals(scores).flatten(1), unrolled.marginals(scores.flatten(1)))
    torch.testing.assert_close(5 * shield.loss(scores, "semantic"), unrolled.loss(scores.flatten(1), "semantic"))


def test_labels_survive_casts_and_rounding():
    shield = shieldc.compile(text="labels O B I x\nsoftmax of O, B, I\ntags BIO\nx -> next x or B")
    scores = torch.rand(300, 6, 4, generator=torch.Generator().manual_seed(0))
    scores[..., :3] = (5 * scores[..., :3]).softmax(-1)
    corrected, labels = shield(scores), shield.decode(scores)
    changed = corrected != scores
    for narrowed in corrected.half(), corrected.round(decimals=6):
        read = torch.cat([narrowed[..., :3] == narrowed[..., :3].amax(-1, True), narrowed[..., 3:] > 0.5], -1)
        assert torch.equal(read[changed], labels[changed])
    torch.testing.assert_close(corrected[..., :3].sum(-1), torch.ones(300, 6))


def test_shapes_dim_and_gradients(bio):
    scores = torch.randn(2, 3, 4, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    mask = scores[..., 0] < 1
    corrected = bio(scores, mask=mask)
    assert torch.equal(corrected[1, 2], bio(scores[1, 2], mask=mask[1, 2]))
    assert torch.equal(bio(scores.movedim(-1, 1), dim=1, mask=mask), corrected.movedim(-1, 1))
    assert torch.equal(bio.decode(scores.movedim(-1, 1), 1, mask), bio.decode(scores, mask=mask).movedim(-1, 1))
    assert torch.autograd.gradcheck(lambda each: bio.marginals(each, mask=mask[0]), scores[0].requires_grad_())
    scores = scores.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(bio(scores, mask=mask).sum(), scores)
    assert gradient.isfinite().all()
    assert (gradient[~mask] == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["forward", "nll", "marginals"])
def test_memory_is_linear_in_the_length(bio, method):
    def allocated(steps):
        scores = torch.randn(steps, 5, requires_grad=True)
        goal = [bio.decode(scores)] * (method == "nll")
        with torch.profiler.profile(profile_memory=True) as profile:
            getattr(bio, method)(scores, *goal).sum().backward()
        return sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())

    assert allocated(200) < 2.2 * allocated(100)


@pytest.mark.parametrize("shape", [(0, 5), (3, 0, 5), (0, 4, 5), (2, 4, 5)])
def test_nothing_to_correct(bio, shape, target, tmp_path):
    shield, scores = as_target(bio, target, tmp_path), torch.randn(shape, requires_grad=True)
    mask = torch.zeros(shape[:-1], dtype=torch.bool)
    assert torch.equal(shield(scores, mask=mask), scores)
    assert shield.decode(scores, mask=mask).shape == shape
    assert torch.equal(shield.satisfied(scores, mask=mask), torch.ones(*shape[:-1], 2, dtype=torch.bool))
    assert torch.equal(shield.marginals(scores, mask=mask), torch.zeros(shape))
    for loss in shield.nll(scores, torch.zeros(shape), mask=mask), shield.loss(scores, "semantic", mask=mask):
        assert loss == 0
        loss.backward()


def test_a_nan_spoils_its_own_sequence_unless_it_is_masked(bio):
    scores = torch.randn(3, 4, 5, generator=torch.Generator().manual_seed(0))
    clean, mask = bio(scores), torch.ones(3, 4, dtype=torch.bool)
    scores[:2, 1, 0], mask[1, 1] = math.nan, False
    found = bio(scores, mask=mask)
    assert found[0].isnan().all()
    assert found[1].isnan().sum() == 1
    assert torch.equal(found[2], clean[2])
    assert bio.marginals(scores, mask=mask)[0].isnan().all()
    assert bio.nll(scores, bio.decode(clean), mask=mask).isnan()
    assert bio.nll(scores[1:], bio.decode(clean)[1:], mask=mask[1:]).isfinite()
    assert bio.decode(scores[1:], mask=mask[1:])[mask[1:]].any(1).all()
    with pytest.raises(ShieldError, match="NaN"):
        bio.decode(scores, mask=mask)


def test_certain_scores_and_impossible_goals(bio, tmp_path):
    scores = torch.full((2, 6, 5), -math.inf).index_fill(2, torch.tensor([2]), math.inf)
    scores[1, ::2] = torch.finfo(torch.float32).max
    assert bio.satisfied(bio(scores)).all()
    assert bio.marginals(scores).sum(-1).allclose(torch.ones(2, 6))
    require_torchscript()
    bio.save(tmp_path / "shield.pt")
    for shield in bio, torch.jit.load(tmp_path / "shield.pt"):
        with pytest.warns(UserWarning, match="goal breaks a rule"):
            assert shield.nll(torch.randn(6, 5), scores[0] > 0) == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"scores": torch.zeros(5)}, r"\(..., steps, 5\)"),
        ({"mask": torch.ones(3, 2)}, "mask of shape"),
        ({"mask": torch.ones(2, 3)}, "mask of bools"),
        ({"mask": torch.full((2, 3), -100)}, "integers 0 and 1"),
        ({"mask": [[1, 1, 1]] * 2}, "torch.Tensor"),
        ({"dim": torch.ones(2, 3)}, "pass a mask by name"),
    ],
)
def test_bad_arguments(bio, arguments, words):
    for method in bio, bio.decode, bio.satisfied, bio.marginals:
        with pytest.raises(ShieldError, match=words):
            method(**{"scores": torch.zeros(2, 3, 5)} | arguments)


def test_other_shields_refuse_a_mask():
    shield, arguments = shieldc.compile(text="0 :- 1"), (torch.zeros(3, 2),)
    for method in shield, shield.decode, shield.satisfied, shield.marginals, shield.loss, shield.explain:
        with pytest.raises(ShieldError, match="no rule uses `previous`"):
            method(*arguments, mask=torch.ones(3, dtype=torch.bool))
