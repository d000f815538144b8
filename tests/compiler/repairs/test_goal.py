"""Training with a goal and with a prefix of the strata."""

import copy
import pickle
import subprocess
import sys
from functools import reduce

import pytest
import reference
import torch
from random_rules import as_rule, awkward_scores, comparable_rule_sets, plain_scores, random_rule_set
from reference import negate
from support import as_target, compile_ordered, compiled, data_file, peer_layer, require_torchscript
from torch.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits

import shieldc

MODES = ["strong", "pishield", "none"]


def with_goal(rules, scores, goal, coherency):
    """The definition, a row and a rule at a time, with the rewrite spelled out."""
    resolved = reference.resolve(rules.clauses, rules.order)
    one = torch.ones((), dtype=scores.dtype)

    def correct(values, labels):
        def value(literal):
            return one if literal == reference.TRUE else values[literal[0]] if literal[1] else 1 - values[literal[0]]

        def strength(body, head):
            false = [each for each in body if each != reference.TRUE and labels[each[0]] != each[1]]
            as_usual = reduce(torch.minimum, map(value, body)) if not false else 0 * one
            left_out = reduce(torch.minimum, map(value, false), one) if labels[head[0]] != head[1] else 0 * one
            return torch.maximum(as_usual, left_out)

        for head in rules.order:
            raising, lowering = resolved[head]
            if coherency == "pishield" or (coherency == "strong" and raising and lowering):
                raising, lowering = reference.rewrite(raising, lowering, rules.order)
            lower = reduce(torch.maximum, (strength(body, (head, True)) for body in raising), 0 * one)
            upper = 1 - reduce(torch.maximum, (strength(body, negate((head, True))) for body in lowering), 0 * one)
            values[head] = torch.stack([values[head], lower, upper]).median()
        return torch.stack(values)

    return torch.stack([correct(list(row), labels) for row, labels in zip(scores, goal.tolist(), strict=True)])


def valid_goals(rules, rows, seed):
    models = reference.models(rules.clauses, rules.num_labels)
    return models[torch.randint(len(models), (rows,), generator=torch.Generator().manual_seed(seed))]


def gradient(out, scores):
    weights = torch.rand(out.shape, generator=torch.Generator().manual_seed(0)).to(out.dtype)
    return torch.autograd.grad((out * weights).sum(), scores)[0]


@pytest.mark.parametrize(("goal", "expected"), [([0, 1, 1], [0.9, 0.6, 0.6]), ([0, 0, 0], [0.9, 0.6, 0.9])])
@pytest.mark.parametrize("kind", [torch.float32, torch.float16, torch.int64, torch.uint8, torch.bool])
def test_worked_example_with_any_type_of_goal(goal, expected, kind, target, tmp_path):
    shield = as_target(compile_ordered(text="2 :- 0\n2 :- 1"), target, tmp_path)
    assert shield(torch.tensor([0.9, 0.6, 0.1]), torch.tensor(goal).to(kind)).tolist() == pytest.approx(expected)


@pytest.mark.sample(17)
@pytest.mark.parametrize("coherency", MODES)
@pytest.mark.parametrize("seed", range(16))
def test_values_and_gradients_follow_the_definition(seed, coherency):
    rules = random_rule_set(seed)
    goal = torch.cat([valid_goals(rules, 8, seed), plain_scores(8, rules.num_labels, seed=seed + 1) > 0.5])
    scores = plain_scores(16, rules.num_labels, [torch.float32, torch.float64][seed % 2], seed=seed).requires_grad_()
    out, expected = compiled(rules, coherency=coherency)(scores, goal), with_goal(rules, scores, goal, coherency)
    torch.testing.assert_close(out, expected)
    torch.testing.assert_close(gradient(out, scores), gradient(expected, scores))
    logits = scores.detach().logit()
    on_logits = compiled(rules, coherency=coherency, scores="logits")(logits, goal)
    torch.testing.assert_close(on_logits.sigmoid(), expected.detach())


def assert_equals_pishield(path, order, rows):
    shield = shieldc.compile(path, num_labels=len(order), order=order, coherency="pishield")
    goal = (shield(plain_scores(rows, len(order), seed=1)) > 0.5).float()
    scores = plain_scores(rows, len(order)).requires_grad_()
    out, expected = shield(scores, goal), peer_layer(len(order), path, order)(scores, goal=goal, iterative=True)
    assert not torch.equal(expected, scores)
    torch.testing.assert_close(out, expected, rtol=0, atol=1e-6)
    # Sums of many weights round differently with their order, hence the relative part.
    torch.testing.assert_close(gradient(out, scores), gradient(expected, scores), rtol=1e-6, atol=1e-6)


@pytest.mark.sample(1)
@pytest.mark.parametrize(("file", "order"), [("road-r/rules.txt", range(41)), ("hmc/funcat.txt", range(498, -1, -1))])
def test_public_rules_equal_pishield(file, order):
    assert_equals_pishield(data_file(file), list(order), 32)


@pytest.mark.parametrize(("clauses", "order"), list(comparable_rule_sets(40)))
def test_random_rules_equal_pishield(clauses, order, tmp_path):
    (tmp_path / "rules.txt").write_text("\n".join(f"0.0 {as_rule(clause)}" for clause in clauses))
    assert_equals_pishield(tmp_path / "rules.txt", order, 64)


@pytest.mark.sample(45)
@pytest.mark.parametrize("kind", ["probabilities", "logits"])
@pytest.mark.parametrize("seed", range(18))
def test_no_gradient_pushes_a_score_away_from_a_valid_goal(seed, kind, dtype):
    rules = random_rule_set(seed)
    scores = awkward_scores(rules.num_labels, dtype, kind, seed).clamp(-1e4, 1e4).requires_grad_()
    goal = valid_goals(rules, len(scores), seed)
    out = compiled(rules, coherency=MODES[seed % 3], scores=kind)(scores, goal)
    loss = binary_cross_entropy_with_logits if kind == "logits" else binary_cross_entropy
    (slope,) = torch.autograd.grad(loss(out.double(), goal.double(), reduction="sum"), scores)
    assert (slope[goal] <= 0).all()
    assert (slope[~goal] >= 0).all()
    assert slope.any()


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
def test_gradcheck_passes_three_times_in_a_row(kind, target, tmp_path):
    rules = random_rule_set(5)
    shield = as_target(compiled(rules, scores=kind), target, tmp_path)
    scores, goal = plain_scores(3, rules.num_labels, torch.float64, kind).requires_grad_(), valid_goals(rules, 3, 0)
    for _ in range(3):
        assert torch.autograd.gradcheck(lambda x: shield(x, goal), scores)
        assert torch.autograd.gradcheck(lambda x: shield(x, None, 1), scores)


def test_a_nan_comes_back_at_its_label_and_stays_in_its_row(dtype):
    rules = random_rule_set(1)
    shield, goal = compiled(rules), valid_goals(rules, rules.num_labels + 1, 0)
    clean = plain_scores(len(goal), rules.num_labels, dtype)
    out = shield(clean.clone().fill_diagonal_(torch.nan), goal)
    assert out.diagonal().isnan().all()
    assert torch.equal(out[-1], shield(clean, goal)[-1])


def test_blocks_and_leading_shapes_do_not_matter(target, tmp_path):
    rules = random_rule_set(2)
    shield = as_target(compiled(rules), target, tmp_path)
    scores, goal = plain_scores(60_000, rules.num_labels), valid_goals(rules, 60_000, 0)
    out = shield(scores.view(3, -1, rules.num_labels), goal.view(3, -1, rules.num_labels)).view(scores.shape)
    assert torch.equal(out[::997], shield(scores[::997], goal[::997]))
    assert shield(scores[:0], goal[:0]).shape == (0, rules.num_labels)
    with pytest.raises((ValueError, torch.jit.Error), match="expected a goal of shape"):
        shield(scores, goal[:1])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.sample(12)
def test_a_prefix_of_the_strata_corrects_only_its_labels(seed, target, tmp_path):
    rules = random_rule_set(seed)
    original = compiled(rules)
    shield = as_target(original, target, tmp_path)
    scores = plain_scores(40, rules.num_labels, seed=seed)
    for goal in (None, valid_goals(rules, 40, seed)):
        whole, expected = shield(scores, goal), scores.clone()
        for count, heads in enumerate([[], *original.strata, []]):
            expected[:, heads] = whole[:, heads]
            assert torch.equal(shield(scores, goal, count), expected)


def test_gradual_prefix_adds_whole_strata():
    shield = compile_ordered(text="1 :- 0\n2 :- 0\n3 :- 1\n4 :- 3", num_labels=10)
    assert (shield.core, shield.strata) == ([0, 5, 6, 7, 8, 9], [[1, 2], [3], [4]])
    assert [shield.gradual_prefix(ratio)[1] for ratio in (0, 0.7, 0.79, 0.8, 0.9, 1)] == [0, 0, 0, 1, 2, 3]
    assert shield.gradual_prefix(0.8)[0] == [0, 1, 2, 5, 6, 7, 8, 9]
    with pytest.raises(shieldc.ShieldError, match="ratio"):
        shield.gradual_prefix(80)
    with pytest.raises(shieldc.ShieldError, match="negative"):
        shield(torch.rand(10), strata=-1)


def problem():
    torch.manual_seed(0)
    inputs = torch.randn(256, 2)
    cat, red = (inputs > 0).unbind(1)
    return inputs, torch.stack([cat | red, cat, red, ~red], 1).float()


RULES = "0 :- 1\n0 :- 2\nexactly 1 of 2, 3"


@pytest.mark.parametrize("use_goal", [False, True])
def test_a_last_layer_of_zeros_learns(use_goal):
    inputs, labels = problem()
    layer, shield = torch.nn.Linear(2, 4), shieldc.compile(text=RULES, order="as-written")
    for parameter in layer.parameters():
        torch.nn.init.zeros_(parameter)
    optimiser = torch.optim.Adam(layer.parameters(), 0.2)
    for _ in range(100):
        optimiser.zero_grad()
        binary_cross_entropy(shield(layer(inputs).sigmoid(), labels if use_goal else None), labels).backward()
        optimiser.step()
    assert ((shield(layer(inputs).sigmoid()) > 0.5) == labels).float().mean() > 0.97


def test_a_step_under_bfloat16_autocast_has_finite_gradients(target, tmp_path):
    inputs, labels = problem()
    layer, shield = torch.nn.Linear(2, 4), as_target(compile_ordered(text=RULES, scores="logits"), target, tmp_path)
    for _ in range(3):
        with torch.autocast("cpu", torch.bfloat16):
            logits = layer(inputs * 100)
            loss = binary_cross_entropy_with_logits(shield(logits, labels), labels) + shield.loss(logits, "product")
        (slope,) = torch.autograd.grad(loss, layer.weight)
        assert slope.isfinite().all()
        assert slope.any()


DISTRIBUTED = """
import os, pickle, sys, torch
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", "file://" + os.path.abspath("meeting"), rank=rank, world_size=2)
model, inputs, labels = pickle.load(open("job", "rb"))
parallel = torch.nn.parallel.DistributedDataParallel(model)
# Two calls before one backward: DDP rewrites the shield's buffers in between.
outputs = torch.cat([parallel(half) for half in inputs[rank::2].chunk(2)])
torch.nn.functional.binary_cross_entropy(outputs, labels[rank::2]).backward()
torch.save(model[0].weight.grad, f"gradient{rank}")
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_two_processes_give_the_gradients_of_one(tmp_path):
    inputs, labels = problem()
    model = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.Sigmoid(), compile_ordered(text=RULES))
    (tmp_path / "job").write_bytes(pickle.dumps((copy.deepcopy(model), inputs, labels)))
    workers = [subprocess.Popen([sys.executable, "-c", DISTRIBUTED, str(rank)], cwd=tmp_path) for rank in (0, 1)]
    try:
        assert [worker.wait(120) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    binary_cross_entropy(model(inputs), labels).backward()
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"gradient{rank}"), model[0].weight.grad)


STEPS = """
import gc, sys, torch, shieldc
shield = {"shield": shieldc.load, "pt": getattr(torch.jit, "load", None)}[sys.argv[1]]("shield.pt")
layer, (inputs, labels) = torch.nn.Linear(2, 4), torch.load("batch")
def train(steps):
    for _ in range(steps):
        torch.nn.functional.binary_cross_entropy(shield(layer(inputs).sigmoid(), labels), labels).backward()
    gc.collect()
def pages():
    with open("/proc/self/statm") as stream:
        return stream.read().split()[1]
train(100)
# Listing the objects takes over a megabyte itself, so it stays outside the two readings of the pages.
print(len(gc.get_objects()), pages())
train(10_000)
print(pages(), len(gc.get_objects()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("kind", ["shield", "pt"])
@pytest.mark.slow
def test_memory_is_flat_over_ten_thousand_steps(kind, tmp_path):
    if kind == "pt":
        require_torchscript()
    compile_ordered(text=RULES).save(tmp_path / "shield.pt")
    torch.save([each[:16] for each in problem()], tmp_path / "batch")
    # In a process of its own: the resident size of this one depends on what earlier tests left in its heap.
    output = subprocess.check_output([sys.executable, "-W", "ignore", "-c", STEPS, kind], cwd=tmp_path)
    objects, pages, later_pages, later_objects = map(int, output.split())
    # Keeping even one tensor for each step would exceed these.
    assert later_pages - pages < 256
    assert later_objects - objects < 1000
