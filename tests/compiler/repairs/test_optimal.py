"""`repair="optimal"` against enumeration and against a MaxSAT solver."""

import copy
import random

import pytest
import reference
import torch
from near_thresholds import around, random_thresholds
from pysat.examples.rc2 import RC2Stratified
from pysat.formula import CNF, WCNF
from random_rules import awkward_scores, plain_scores, random_hierarchy, random_rule_set, random_statement, sudoku
from reference import holds
from support import as_target, compiled, data_file, run_on_rules

import shieldc
from shieldc.runtime.stored.format_rules import format_statement
from shieldc.runtime.stored.rules import Labels

KINDS = ["probabilities", "logits"]


def optimal(rules, **options):
    return compiled(rules, repair="optimal", **options)


def by_enumeration(models, logits):
    """The definition: the best sum with each label true, less the best with it false."""
    sums = (logits @ models.T.double()).unsqueeze(2)
    true, false = (sums.where(side, -torch.inf).amax(1) for side in (models, ~models))
    return (true - false).clamp(-30, 30)


def gradient(out, scores):
    return torch.autograd.grad((out * torch.arange(1, out.shape[-1] + 1)).sum(), scores)[0]


def test_worked_example(target, tmp_path):
    shield = as_target(shieldc.compile(text="not 0 or not 1", repair="optimal"), target, tmp_path)
    assert shield(torch.tensor([0.6, 0.9])).tolist() == pytest.approx([1 / 7, 6 / 7])


@pytest.mark.sample(5)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(16))
def test_scores_gradients_and_loss_equal_enumeration(seed, kind, tmp_path):
    rules = random_rule_set(seed)
    shield = as_target(optimal(rules, scores=kind), ["shield", "pt", "py"][seed % 3], tmp_path)
    models, ruled = reference.models(rules.clauses, rules.num_labels), reference.mentioned(rules.clauses)
    scores = plain_scores(30, rules.num_labels, torch.float64, kind, seed).requires_grad_()
    for _ in range(3):
        logits = scores if kind == "logits" else scores.logit()
        expected = by_enumeration(models, logits)
        expected = expected if kind == "logits" else expected.sigmoid()
        out = shield(scores)
        torch.testing.assert_close(out, expected)
        assert torch.equal(out, shield(scores.detach()))
        slopes = [
            torch.autograd.grad(each[:, ruled].sin().sum(), scores, retain_graph=True)[0] for each in (out, expected)
        ]
        torch.testing.assert_close(*slopes)

        p = logits.sigmoid().unsqueeze(1)
        by_sum = -torch.where(models, p, 1 - p).prod(2).sum(1).log().mean()
        loss = shield.loss(scores, "semantic")
        torch.testing.assert_close(loss, by_sum)
        torch.testing.assert_close(*(torch.autograd.grad(each, scores)[0] for each in (loss, by_sum)))
    torch.testing.assert_close(shield(scores.detach().float()), expected.float(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(80))
def test_groups_compile_to_exactly_their_labellings(seed):
    rng = random.Random(seed)
    statements = [random_statement(rng, line, 7) for line in range(rng.randint(1, 5))]
    options = {"text": "\n".join(format_statement(each, Labels(7)) for each in statements), "num_labels": 7}
    table = reference.truth_table(7)
    models = table[[all(holds(each, row) for each in statements) for row in table.tolist()]]
    if not len(models):
        with pytest.raises(shieldc.ShieldError, match="no labelling obeys"):
            shieldc.compile(**options, repair="optimal")
        return
    logits = (table.double() - 0.5) * (1 + plain_scores(128, 7, torch.float64, seed=seed))
    shield = shieldc.compile(**options, repair="optimal", scores="logits")
    torch.testing.assert_close(shield(logits), by_enumeration(models, logits))


@pytest.mark.sample(38)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(16))
def test_guarantees_hold_on_ties_and_extremes(seed, kind, dtype):
    rules = random_hierarchy(seed) if seed % 4 == 0 else random_rule_set(seed)
    shield, cut = optimal(rules, scores=kind), reference.threshold(kind)
    scores = awkward_scores(rules.num_labels, dtype, kind, seed)
    out = shield(scores)
    probabilities = out.sigmoid() if kind == "logits" else out
    for labels in (out > cut, out >= cut, probabilities > 0.5, probabilities >= 0.5):
        assert reference.obeys(rules.clauses, labels).all()
    valid = reference.obeys(rules.clauses, scores > cut)
    assert torch.equal(out[valid] > cut, scores[valid] > cut)
    free = sorted(set(range(rules.num_labels)) - set(reference.mentioned(rules.clauses)))
    assert torch.equal(out[:, free], scores[:, free])
    assert torch.equal(out[3::7], shield(scores[3::7]))
    assert torch.equal(out, shield(scores.clone().requires_grad_()))

    for (a, a_positive), (b, b_positive) in (clause for clause in rules.clauses if len(clause) == 2):
        if a_positive != b_positive:
            assert (out[:, a if a_positive else b] >= out[:, b if a_positive else a]).all()
        else:
            excess = out[:, a].double() + out[:, b].double() - 2 * cut
            assert ((excess if a_positive else -excess) >= -torch.finfo(dtype).eps).all()


@pytest.mark.sample(5)
def test_logits_past_the_limit_still_decide(target, dtype, tmp_path):
    rules = {"text": "exactly 1 of 0, 1, 2", "repair": "optimal"}
    shield, most = as_target(shieldc.compile(**rules, scores="logits"), target, tmp_path), torch.finfo(dtype).max
    rows = [
        [45, 31, 0],
        [-31, -45, -50],
        [most, most / 2, most / 4],
        [torch.inf, most, 0],
        [-most, -torch.inf, -torch.inf],
    ]
    logits = torch.tensor(rows, dtype=dtype)
    for turn in range(3):
        assert torch.equal(shield(logits.roll(turn, 1)) > 0, (torch.arange(3) == turn).expand(len(rows), 3))
    out = shield(row := logits[0].clone().requires_grad_())
    assert out.tolist() == [14, -14, -30]
    assert torch.autograd.grad(out[0], row)[0].tolist() == [1, -1, 0]
    tiny = torch.tensor([[1e-15, 1e-20, 0], [0, 1e-20, 1e-15], [0, 1e-30, 0]])
    assert as_target(shieldc.compile(**rules), target, tmp_path)(tiny).argmax(1).tolist() == [0, 2, 1]


@pytest.mark.parametrize("scale", [20, 1e4, 1e12, 1e37])
@pytest.mark.parametrize("seed", range(6))
def test_the_labels_are_the_best_at_any_scale(seed, scale):
    rules = random_rule_set(seed)
    models, logits = (
        reference.models(rules.clauses, rules.num_labels),
        plain_scores(60, rules.num_labels, kind="logits"),
    )
    best = models[(logits.double() @ models.T.double()).argmax(1)]
    assert torch.equal(optimal(rules, scores="logits")(logits * scale) > 0, best)


def test_a_fixed_label_outweighs_any_logits():
    shield = shieldc.compile(text="1 :- 0\n2 :- 0", repair="optimal", scores="logits", fixed=[0])
    assert (shield(torch.tensor([[1e-3, -3e38, -3e38], [1e-3, -torch.inf, -1e10]])) > 0).all()


def test_a_nan_comes_back_at_its_label_and_stays_in_its_row():
    shield = shieldc.compile(text="0\n1 :- 2", num_labels=4, repair="optimal")
    clean = plain_scores(5, 4)
    out = shield(clean.clone().fill_diagonal_(torch.nan))
    assert out.diagonal().isnan().all()
    assert torch.equal(out[4], shield(clean)[4])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_thresholds(seed, kind, dtype):
    rules = random_rule_set(seed)
    thresholds = random_thresholds(seed, rules.num_labels)
    shield = optimal(rules, threshold=thresholds, scores=kind)
    rounded = torch.tensor(thresholds, dtype=torch.float64).to(dtype)
    cuts = rounded.double().logit() if kind == "logits" else rounded.double()
    scores = around(cuts.to(dtype), awkward_scores(rules.num_labels, dtype, kind, seed), seed)
    out = shield(scores)
    probabilities = out.sigmoid() if kind == "logits" else out
    assert (
        reference.obeys(rules.clauses, probabilities > rounded)
        & reference.obeys(rules.clauses, probabilities >= rounded)
    ).all()
    valid = reference.obeys(rules.clauses, scores.double() > cuts)
    assert torch.equal(out[valid].double() > cuts, scores[valid].double() > cuts)


@pytest.mark.parametrize("seed", range(30))
def test_fixed_labels_are_given(seed):
    rules = random_rule_set(seed)
    models, fixed = reference.models(rules.clauses, rules.num_labels), rules.order[:2]
    if len(models[:, fixed].unique(dim=0)) < 4:
        with pytest.raises(
            shieldc.ShieldError, match=r"<text>:\d+:\d+: error: a fixed label would have to be corrected"
        ):
            optimal(rules, fixed=fixed)
        return
    shield = optimal(rules, fixed=fixed, scores="logits")
    logits = plain_scores(12, rules.num_labels, torch.float64, "logits", seed).requires_grad_()
    free = [label for label in range(rules.num_labels) if label not in fixed]
    for row, out in zip(logits, shield(logits), strict=True):
        given = models[(models[:, fixed] == (row[fixed] > 0)).all(1)]
        expected = row.clone()
        expected[free] = by_enumeration(given, row[None])[0, free]
        torch.testing.assert_close(out, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(each.sum(), logits, retain_graph=True)[0] for each in (out, expected))
        )
        chances = torch.where(given, row.sigmoid(), 1 - row.sigmoid())[:, free].prod(1)
        torch.testing.assert_close(shield.loss(row, "semantic"), -chances.sum().log())
    assert shield.satisfied(shield(awkward_scores(rules.num_labels, torch.bfloat16, "logits"))).all()


@pytest.mark.parametrize("file", ["road-r/dimacs.txt", "sudoku/sudoku_4.cnf"])
def test_the_labelling_is_as_good_as_a_maxsat_solvers(file):
    cnf = CNF(from_file=str(data_file(file)))
    shield = shieldc.compile(data_file(file), repair="optimal", scores="logits")
    # Few distinct weights: the solver can take hours otherwise. They also make for many ties.
    logits = (plain_scores(20, cnf.nv) * 8).floor() - 3.5
    out = shield(logits)
    assert shield.satisfied(out).all()
    for row, labels in zip(logits, out > 0, strict=True):
        problem = WCNF()
        problem.extend(cnf.clauses)
        for variable, logit in enumerate(row.tolist(), 1):
            problem.append([variable if logit > 0 else -variable], weight=round(abs(logit) * 2))
        with RC2Stratified(problem, adapt=True, exhaust=True, minz=True) as solver:
            best = torch.tensor(solver.compute()) > 0
        assert row[labels].sum().item() == pytest.approx(row[best].sum().item(), abs=1e-3)


@pytest.mark.sample(1)
@pytest.mark.parametrize(("bound", "count", "size"), [("exactly", 1, 1000), ("at most", 5, 200)])
def test_large_groups_keep_the_surest_labels(bound, count, size, target, tmp_path):
    text = f"{bound} {count} of " + " ".join(map(str, range(size)))
    shield = as_target(shieldc.compile(text=text, repair="optimal"), target, tmp_path)
    scores = plain_scores(4, size)
    assert torch.equal(shield(scores) > 0.5, scores >= scores.topk(count).values[:, -1:])
    assert ((shield(torch.full((size,), 0.75)) > 0.5).sum() == count).all()


def test_a_tree_costs_work_linear_in_its_size_at_a_depth_that_follows_its_own():
    def measure(depth):
        text = "\n".join(f"{child // 2} :- {child}" for child in range(2, 2**depth))
        program = shieldc.compile(text=text, repair="optimal")._manifest.plan.correct
        return program.slots / 2**depth, sum(map(len, program.strata)) / depth

    assert all(large < 1.25 * small for small, large in zip(measure(6), measure(10), strict=True))


def test_a_last_layer_of_zeros_has_a_gradient():
    shield = shieldc.compile(text="0 :- 1\nexactly 1 of 2, 3", repair="optimal", scores="logits")
    logits = torch.zeros(4, requires_grad=True)
    assert gradient(shield(logits), logits).any()
    assert torch.autograd.grad(shield.loss(logits, "semantic"), logits)[0].tolist() == pytest.approx(
        [-1 / 6, 1 / 6, 0, 0]
    )


def test_the_semantic_loss_works_in_log_space():
    shield = shieldc.compile(text="\n".join(map(str, range(100))), repair="optimal")
    assert shield.loss(torch.zeros(100), "semantic").item() == pytest.approx(3000)
    assert shield.loss(torch.zeros(0, 100), "semantic").item() == 0


def test_goals_and_strata_point_to_the_semantic_loss(target, tmp_path):
    shield = as_target(shieldc.compile(text="0 :- 1", repair="optimal"), target, tmp_path)
    for options in ({"goal": torch.ones(2)}, {"strata": 1}):
        with pytest.raises((ValueError, torch.jit.Error), match="'semantic'"):
            shield(torch.rand(2), **options)
    with pytest.raises(shieldc.ShieldError, match="--repair optimal"):
        shieldc.compile(text="0 :- 1", repair="ordered").loss(torch.rand(2), "semantic")


def test_it_survives_copying_loading_and_graph_capture(tmp_path):
    shield = shieldc.compile(text="0 :- 1\n:- 1, 2", repair="optimal", detection_threshold=0.3)
    shield.save(tmp_path / "shield.pt")
    scores = plain_scores(6, 4).view(2, 3, 4)
    for other in (
        copy.deepcopy(shield),
        shieldc.load(tmp_path / "shield.pt"),
        torch.compile(shield, backend="aot_eager", fullgraph=True),
    ):
        assert torch.equal(other(scores), shield(scores))
    assert shield(scores[:0]).shape == (0, 3, 4)


def test_a_component_past_the_limit_is_named(tmp_path):
    result = run_on_rules(tmp_path, "70 :- 71\n" + sudoku(2), "--repair", "optimal", "--max-rules", "500")
    assert result.exit_code == 1
    assert "rules.txt:2:1: error: the component of 64 labels (y_0, " in result.stderr
    # No order of these rules fits ordered repair.
    assert "500 nodes (--max-rules); a short trial of ordered repair did not fit either" in result.stderr


@pytest.mark.parametrize(("kind", "row"), [("probabilities", [0.7, 0.2, 1.0]), ("logits", [0.8, -1.4, torch.inf])])
def test_a_certain_score_leaves_the_others_their_gradient(kind, row):
    scores = torch.tensor(row, requires_grad=True)
    shield = shieldc.compile(text="1 :- 0\n2 :- 1", repair="optimal", scores=kind)
    nearly = scores.detach().clamp(max=1 - 1e-6 if kind == "probabilities" else 20).requires_grad_()
    found, expected = (torch.autograd.grad(shield(each)[:2].sum(), each)[0] for each in (scores, nearly))
    assert expected[:2].abs().min() > 0
    torch.testing.assert_close(found, expected)
