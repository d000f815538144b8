"""The guarantees on random rule sets, against a truth table and the reference evaluator."""

import functools
import itertools
import math

import pytest
import reference
import torch
from random_rules import awkward_scores, plain_scores, random_hierarchy, random_rule_set
from support import as_target, compile_ordered

import shieldc

# The random rule sets are untidy on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")

MODES = ["strong", "pishield", "none"]
KINDS = ["probabilities", "logits"]
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
ORDERS = ["given", "degree", "eigenvector", "katz", "closeness", "betweenness", "as-written", "compact", "random"]
SEEDS = range(24)

each_mode = pytest.mark.parametrize("mode", MODES)
each_kind = pytest.mark.parametrize("kind", KINDS)


def build(rules, mode, kind, order=None, **options):
    return compile_ordered(
        text=rules.text, num_labels=rules.num_labels, order=order or rules.order, coherency=mode, scores=kind, **options
    )


@functools.cache
def compiled(seed, mode, kind):
    rules = random_rule_set(seed)
    return rules, build(rules, mode, kind)


def cases(mode, kind, dtype, seeds=SEEDS):
    for seed in seeds:
        rules, shield = compiled(seed, mode, kind)
        yield rules, shield, awkward_scores(rules.num_labels, dtype, kind, seed)


def bits(scores):
    return scores.detach().view({2: torch.int16, 4: torch.int32, 8: torch.int64}[scores.element_size()])


def step(dtype):
    """The gap between floats in [0.5, 1), which is what a complement can lose."""
    return torch.finfo(dtype).eps / 2


def near_threshold(scores, kind):
    """The scores that may move although no rule moves them."""
    if kind == "logits":
        return scores.abs() < 4 * torch.finfo(scores.dtype).eps
    return (scores >= 0.5 - step(scores.dtype)) & (scores <= 0.5 + 2 * step(scores.dtype))


def close(a, b, tolerance):
    return torch.isclose(a.double(), b.double(), rtol=0, atol=tolerance)


def saturated(scores):
    """A fact stops at a logit of 30, so past that all logits are equally sure."""
    return scores.double().clamp(-reference.FACT_LOGIT, reference.FACT_LOGIT)


def assert_rows(holds, rules, scores, out):
    """On failure, show the first bad row with all that is needed to reproduce it."""
    bad = (~holds).reshape(len(scores), -1).any(1).nonzero().flatten().tolist()
    assert not bad, f"{rules.text}order {rules.order}\nin  {scores[bad[0]].tolist()}\nout {out[bad[0]].tolist()}"


def assert_valid(rules, scores, out, kind):
    assert (out.shape, out.dtype) == (scores.shape, scores.dtype)
    threshold = reference.threshold(kind)
    readings = [out > threshold, out >= threshold]
    if kind == "logits":
        readings += [out.sigmoid() > 0.5, out.sigmoid() >= 0.5]
    for labels in readings:
        assert_rows(reference.obeys(rules.clauses, labels), rules, scores, out)
    distance = (out[:, reference.mentioned(rules.clauses)].double() - threshold).abs()
    assert_rows(distance >= 4 * torch.finfo(out.dtype).eps if kind == "logits" else distance > 0, rules, scores, out)


def assert_pairs_agree(rules, scores, out, kind):
    held = saturated(out)
    least = 0 if kind == "logits" else 1 - step(out.dtype)
    for clause in reference.normalise(rules.clauses):
        if len(clause) == 2:
            a, b = (held[:, i] if positive else reference.complement(held[:, i], kind) for i, positive in clause)
            assert_rows(a + b >= least, rules, scores, out)


def jacobian(function, scores):
    """The output, and its derivatives with shape (rows, outputs, inputs)."""
    scores = scores.clone().requires_grad_()
    out = function(scores)
    picks = torch.eye(out.shape[1], dtype=out.dtype)
    rows = [torch.autograd.grad(out, scores, pick.expand_as(out), retain_graph=True)[0] for pick in picks]
    return out.detach(), torch.stack(rows, 1).double()


def assert_gradient_names_the_source(rules, shield, scores, kind):
    out, slopes = jacobian(shield, scores)
    eps = torch.finfo(scores.dtype).eps
    outputs, inputs = out.double()[:, :, None], scores.double()[:, None, :]
    tolerance = torch.where(near_threshold(scores, kind), 4 * eps, 0 if kind == "logits" else eps / 2)[:, None, :]

    def equals(source):
        return (outputs == source) | ((outputs - source).abs() <= tolerance)

    copies, negates = equals(inputs), equals(reference.complement(inputs, kind))
    assert_rows((slopes == 0) | ((slopes > 0) & copies) | ((slopes < 0) & negates), rules, scores, out)
    constants = [-math.inf, -30, 30, math.inf] if kind == "logits" else [0, 1]
    constant = torch.isin(out.double(), torch.tensor(constants, dtype=torch.float64))
    total = slopes.abs().sum(2)
    assert_rows(((total - 1).abs() <= 4 * eps) | (constant & (total <= 1)), rules, scores, out)


EXAMPLES = [
    # rules, order, input, then the output in each of MODES
    ("1 :- 0", [0, 1], [0.9, 0.2], [[0.9, 0.9]] * 3),
    ("1 :- 0", [1, 0], [0.9, 0.2], [[0.2, 0.2]] * 3),
    ("2 :- 0\n2 :- 1", "given", [0.9, 0.6, 0.1], [[0.9, 0.6, 0.9], [0.9, 0.6, 0.6], [0.9, 0.6, 0.9]]),
    ("2 :- 0\nn2 :- 1", "given", [0.9, 0.8, 0.4], [[0.9, 0.1, 0.9]] * 3),
    ("3 :- 0 1\nn3 :- n0 2", "given", [0.9, 0.8, 0.6, 0.1], [[0.9, 0.8, 0.6, last] for last in (0.6, 0.6, 0.8)]),
    ("1 :- 1\n1 :- 0", "given", [0.9, 0.1], [[0.9, 0.9]] * 3),
    ("0 :-\n1 :- 0", "given", [0.2, 0.3], [[1, 1]] * 3),
]


@each_mode
@pytest.mark.parametrize(("text", "order", "row", "outputs"), EXAMPLES)
def test_worked_examples(text, order, row, outputs, mode):
    scores = torch.tensor([row], dtype=torch.float64)
    expected = pytest.approx(outputs[MODES.index(mode)], abs=1e-15)
    assert shieldc.compile(text=text, order=order, coherency=mode)(scores)[0].tolist() == expected
    listed = list(range(len(row))) if order == "given" else order
    assert reference.correct(reference.read_clauses(text), listed, scores, mode)[0].tolist() == expected


def test_the_random_rule_sets_cover_the_awkward_shapes():
    sets = [random_rule_set(seed) for seed in SEEDS]
    assert all(reference.read_clauses(rules.text) == rules.clauses for rules in sets)
    assert any(len(clause) == 1 for rules in sets for clause in rules.clauses)
    assert any(not reference.normalise([clause]) for rules in sets for clause in rules.clauses)
    assert any(len(set(map(frozenset, rules.clauses))) < len(rules.clauses) for rules in sets)
    assert any(reference.compact(tidy) != tidy for tidy in (reference.normalise(rules.clauses) for rules in sets))
    assert any(len(reference.mentioned(rules.clauses)) < rules.num_labels for rules in sets)


@each_mode
@each_kind
def test_scores_equal_the_reference(mode, kind, dtype):
    for rules, shield, scores in cases(mode, kind, dtype):
        out = shield(scores)
        expected, crossed = reference.evaluate(rules.clauses, rules.order, scores, mode, kind)
        # Negating a logit is exact. A probability may be moved off the threshold by two steps.
        tolerance = 0 if kind == "logits" else 2 * step(dtype)
        # Where a logit is surer than a fact and crosses it, only the part up to a fact's logit is specified.
        agrees = close(out, expected, tolerance) | (crossed[:, None] & (saturated(out) == saturated(expected)))
        assert_rows(agrees, rules, scores, out)


@each_mode
@each_kind
def test_g1_labels_obey_every_rule(mode, kind, dtype):
    for rules, shield, scores in cases(mode, kind, dtype):
        assert_valid(rules, scores, shield(scores), kind)


@pytest.mark.sample(6)
@pytest.mark.parametrize("order", ORDERS + [f"rev-{name}" for name in ORDERS])
def test_g1_g2_g3_hold_in_every_named_order(order):
    first = 100 + 6 * ORDERS.index(order.removeprefix("rev-"))
    for seed, (mode, kind) in enumerate(itertools.product(MODES, KINDS), first):
        rules = random_rule_set(seed)
        shield = build(rules, mode, kind, order, seed=seed)
        for dtype in DTYPES:
            scores = awkward_scores(rules.num_labels, dtype, kind, seed)
            out = shield(scores)
            assert_valid(rules, scores, out, kind)
            if mode != "pishield":
                assert_pairs_agree(rules, scores, out, kind)
            before, after = scores > reference.threshold(kind), out > reference.threshold(kind)
            assert_rows((before == after).all(1) | ~reference.obeys(rules.clauses, before), rules, scores, out)


@pytest.mark.parametrize("mode", ["strong", "none"])
@each_kind
def test_g2_two_literal_clauses_agree(mode, kind, dtype):
    for rules, shield, scores in cases(mode, kind, dtype):
        assert_pairs_agree(rules, scores, shield(scores), kind)


@pytest.mark.parametrize("mode", ["strong", "none"])
@each_kind
def test_g2_a_parent_is_never_below_its_child(mode, kind):
    for seed, order in enumerate([None, None, None, "given", "as-written", "rev-as-written", "compact"]):
        rules = random_hierarchy(seed)
        shield = build(rules, mode, kind, order)
        parents, children = zip(*((parent, child) for (parent, _), (child, _) in rules.clauses), strict=True)
        for dtype in DTYPES:
            scores = awkward_scores(rules.num_labels, dtype, kind, seed)
            out = shield(scores)
            assert_rows(out[:, parents] >= out[:, children], rules, scores, out)


@each_mode
@each_kind
def test_g3_a_label_flips_only_when_earlier_labels_leave_no_choice(mode, kind):
    threshold = reference.threshold(kind)
    for dtype in DTYPES:
        # Each dtype takes its share of the rule sets: the truth table is slow.
        for rules, shield, awkward in cases(mode, kind, dtype, SEEDS[DTYPES.index(dtype) :: len(DTYPES)]):
            table = reference.truth_table(rules.num_labels)
            margins = 0.05 + 0.4 * plain_scores(*table.shape)
            scores = torch.cat([awkward, (threshold + torch.where(table, margins, -margins)).to(dtype)])
            out = shield(scores)
            expected = reference.least_change(rules.clauses, rules.order, scores > threshold)
            assert_rows((out > threshold) == expected, rules, scores, out)


@each_mode
@each_kind
def test_g4_unmoved_scores_return_bit_for_bit(mode, kind, dtype):
    for rules, shield, scores in cases(mode, kind, dtype):
        out = shield(scores)
        unmoved = ~near_threshold(scores, kind)
        # A bound may be computed exactly or in the input's dtype; it must leave the score alone either way.
        for precision in {dtype, torch.float64}:
            expected, crossed = reference.evaluate(rules.clauses, rules.order, scores, mode, kind, precision)
            unmoved &= (expected == scores) & ~crossed[:, None]
        unmoved[:, sorted(set(range(rules.num_labels)) - set(reference.mentioned(rules.clauses)))] = True
        assert unmoved.any()
        assert_rows((bits(out) == bits(scores)) | ~unmoved, rules, scores, out)


@each_mode
@each_kind
def test_g4_shielding_twice_equals_shielding_once(mode, kind, dtype):
    for rules, shield, scores in cases(mode, kind, dtype):
        once = shield(scores)
        twice = shield(once)
        assert_rows(close(twice, once, 0 if kind == "logits" else step(dtype)), rules, once, twice)


@each_mode
@each_kind
def test_g4_rows_are_independent_and_the_input_is_untouched(mode, kind, dtype):
    for rules, shield, scores in cases(mode, kind, dtype, SEEDS[:8]):
        before = scores.clone()
        out = shield(scores)
        shield(scores.detach().requires_grad_())
        assert_rows(bits(shield(scores.flip(0)).flip(0)) == bits(out), rules, scores, out)
        for row in range(0, len(scores), 37):
            assert torch.equal(bits(shield(scores[row : row + 1])), bits(out[row : row + 1]))
        out.zero_()  # Would reach the input if the two shared memory.
        assert torch.equal(bits(scores), bits(before))


@each_kind
def test_g4_a_large_batch_equals_its_parts(kind, dtype):
    for _, shield, scores in cases("strong", kind, dtype, SEEDS[:2]):
        assert torch.equal(bits(shield(scores.repeat(401, 1))), bits(shield(scores)).repeat(401, 1))


@each_mode
@each_kind
def test_a_nan_stays_in_its_row_and_at_its_label(mode, kind, dtype):
    for rules, shield, scores in cases(mode, kind, dtype, SEEDS[:12]):
        holed = scores.clone()
        rows = torch.arange(0, len(scores), 2)
        holed[rows, torch.arange(len(rows)) % rules.num_labels] = math.nan
        for out in (shield(holed), shield(holed.clone().requires_grad_())):
            assert_rows(out.isnan() | ~holed.isnan(), rules, holed, out)
            assert torch.equal(bits(out[1::2]), bits(shield(scores)[1::2]))


@each_mode
@each_kind
def test_g5_asking_for_gradients_changes_no_output(mode, kind, dtype):
    for rules, shield, scores in cases(mode, kind, dtype):
        out = shield(scores.clone().requires_grad_())
        assert_rows(bits(out) == bits(shield(scores)), rules, scores, out)


@each_mode
@each_kind
def test_g5_gradients_equal_the_reference_away_from_ties(mode, kind):
    for seed in SEEDS[:12]:
        rules, shield = compiled(seed, mode, kind)
        scores = plain_scores(64, rules.num_labels, torch.float64, kind, seed)
        out, slopes = jacobian(shield, scores)
        correct = functools.partial(reference.correct, rules.clauses, rules.order, coherency=mode, kind=kind)
        assert_rows(close(slopes, jacobian(correct, scores)[1], 1e-12), rules, scores, out)


@each_mode
@each_kind
def test_g5_gradients_at_ties_sum_to_one(mode, kind, dtype):
    for rules, shield, scores in cases(mode, kind, dtype, SEEDS[:12]):
        assert_gradient_names_the_source(rules, shield, scores, kind)


@each_kind
def test_g5_a_zeroed_last_layer_still_trains(kind, dtype):
    shield = compile_ordered(text="1 :- 0\nn2 :- 0 1\n2 :- 3", num_labels=5, scores=kind)
    out, slopes = jacobian(shield, torch.full((1, 5), reference.threshold(kind), dtype=dtype))
    assert (out[0, :4] < reference.threshold(kind)).all()
    assert (slopes >= 0).all()
    assert slopes.sum(2).tolist() == [[1] * 5]


@each_mode
@each_kind
@pytest.mark.parametrize("saved", ["pt", "py"])
def test_saved_targets_equal_the_shield(saved, mode, kind, tmp_path):
    seed = 2 * MODES.index(mode) + KINDS.index(kind)
    for rules, shield in [compiled(seed + offset, mode, kind) for offset in ([0] if saved == "pt" else [0, 6, 12])]:
        module = as_target(shield, saved, tmp_path)
        for dtype in DTYPES:
            scores = awkward_scores(rules.num_labels, dtype, kind, seed)
            out = module(scores)
            assert_rows(bits(out) == bits(shield(scores)), rules, scores, out)


@each_kind
def test_g5_holds_on_repeated_calls_of_each_target(target, kind, tmp_path):
    rules, shield = compiled(0, "strong", kind)
    module = as_target(shield, target, tmp_path)
    scores = awkward_scores(rules.num_labels, torch.float32, kind)
    # TorchScript profiles the first calls, then swaps in an optimised graph with derivatives of its own.
    for _ in range(3):
        assert_gradient_names_the_source(rules, module, scores, kind)
    assert torch.equal(bits(module(scores.clone().requires_grad_())), bits(shield(scores)))
