"""A row that no shield can vouch for never looks clean, in any target."""

import math
from functools import partial

import pytest
import torch
from c_support import Built
from click.testing import CliRunner
from nearest_reference import random_case
from random_rules import plain_scores
from support import as_target, exported_as
from torch.autograd import forward_ad

import shieldc
from shieldc.compiler.cli.main import main

RULES = """\
labels free vip new approve decline review other
option fixed vip, new
assume never vip and new
approve :- vip
decline :- new
never approve and decline
review :- other
"""
CLEAN = [0.2, 0.9, 0.1, 0.3, 0.8, 0.1, 0.7]
ERRORS = (ValueError, torch.jit.Error)


def with_value(column, value):
    return [value if at == column else score for at, score in enumerate(CLEAN)]


def never_raising(shield, kind, folder):
    if kind == "c":
        return partial(Built(shield, folder), status=1)
    if kind == "compiled":
        return torch.compile(shield, backend="eager", fullgraph=True)
    return exported_as(shield, kind, folder)


@pytest.mark.sample(3)
@pytest.mark.parametrize(
    ("kind", "repair"),
    [
        *((kind, repair) for kind in ("onnx", "c") for repair in ("nearest", "ordered", "optimal")),
        ("pt2", "ordered"),
        ("compiled", "nearest"),
    ],
)
def test_a_target_that_cannot_raise_gives_nan(kind, repair, tmp_path):
    shield = shieldc.compile(text=RULES, repair=repair)
    faults = [(2, 0.9), (1, math.nan), (6, math.nan), (0, 2.0), (1, -0.0011), (5, 1.0011), (3, math.inf)]
    harmless = [CLEAN, with_value(0, math.nan), with_value(0, 1.001), with_value(6, 1.001), with_value(5, -0.001)]
    scores = torch.tensor([*(with_value(*fault) for fault in faults), *harmless])
    found, bad = never_raising(shield, kind, tmp_path)(scores), len(faults)
    assert found[:bad, 3:].isnan().all()
    torch.testing.assert_close(found[:bad, :3], scores[:bad, :3], rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(found[bad:], shield(scores[bad:].clamp(0, 1)), equal_nan=True)


@pytest.mark.sample(33)
@pytest.mark.parametrize("seed", range(24))
def test_a_nan_spoils_its_own_row_and_no_other(seed, dtype):
    case, kind = random_case(seed, with_heads=seed % 4 == 3), ["probabilities", "logits"][seed // 12]
    extra = [{}, {"threshold": 0.3}, {"detection_threshold": 0.4}][seed // 4 % 3]
    repair = ["ordered", "optimal", "nearest", "nearest"][seed % 4]
    shield = shieldc.compile(text=case.text, num_labels=case.width, repair=repair, scores=kind, **extra)
    width, program = len(shield.labels), shield._manifest.plan.correct
    ruled = list(program.columns[: program.ruled])
    scores = plain_scores(width + 3, width, dtype, kind, seed)
    expected = shield(scores).fill_diagonal_(math.nan)
    for row in ruled + [0] * ("detection_threshold" in extra):
        expected[row, ruled] = math.nan
    scores.fill_diagonal_(math.nan)
    for given in (scores, scores.clone().requires_grad_()):
        torch.testing.assert_close(shield(given).detach(), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.sample(2)
@pytest.mark.parametrize("kind", ["probabilities", "logits"])
def test_a_nan_satisfies_no_rule_and_has_no_labels(kind, target, tmp_path):
    text = "labels fraud\nsoftmax action: approve, decline, hold\nlabels a b free\noption fixed fraud\n"
    shield = as_target(shieldc.compile(text=text + "decline :- fraud\na :- b", scores=kind), target, tmp_path)
    scores = torch.tensor([[1, 0.8, 0.1, 0.1, 0.9, 0.9, math.nan], [1, 0.8, 0.1, math.nan, 0.9, 0.9, 0]])
    assert shield(scores)[1].isnan().tolist() == [False] + [True] * 5 + [False]
    assert shield(scores)[1, 0] == 1
    assert shield.satisfied(shield(scores)).tolist() == [[True, True], [False, False]]
    assert shield.satisfied(torch.tensor([0, 0.8, 0.1, math.nan, 0.9, 0.9, 0])).tolist() == [False, True]
    assert shield.marginals(scores)[1, 1:6].isnan().all()
    assert shield.decode(scores[0])[:6].sum() == 4
    with pytest.raises(ERRORS, match=r"row 1 .* has a NaN"):
        shield.decode(scores)


@pytest.mark.parametrize("options", [{}, {"detection_threshold": 0.5}])
def test_a_statement_that_reads_a_nan_is_false_whatever_else_it_reads(options):
    shield = shieldc.compile(text="0 :- 1\nat most 2 of 0 1 2\n2 :- 3", **options)
    scores = torch.tensor([0.1] * bool(options) + [math.nan, 0.1, 0.1, 0.1])
    assert shield.satisfied(scores).tolist() == [False, False, True]
    with pytest.raises(shieldc.ShieldError, match="NaN"):
        shield.correct(scores.numpy())


@pytest.mark.parametrize("range_check", [True, False])
def test_a_broken_assumption_is_an_error_that_names_its_line(range_check, target, tmp_path):
    shield = as_target(shieldc.compile(text=RULES, range_check=range_check), target, tmp_path)
    scores = torch.tensor([CLEAN, with_value(2, 0.9)])
    for call in (shield, shield.decode, shield.marginals, lambda rows: shield.nll(rows, rows)):
        with pytest.raises(ERRORS, match=r"row 1 \(counted from 0\) break the assumption at line 3"):
            call(scores)


@pytest.mark.sample(15)
@pytest.mark.parametrize("seed", range(12))
def test_assumptions_are_read_as_the_rules_would_be(seed, dtype):
    case, kind = random_case(seed, with_heads=seed % 2), ["probabilities", "logits"][seed // 6]
    lines = [line if line.startswith("softmax") else f"assume ({line})" for line in case.text.splitlines()]
    lines = [line.replace("(", "").replace(")", "") if " of " in line else line for line in lines]
    options = {"num_labels": case.width + 1, "scores": kind, "threshold": 0.3}
    shield = shieldc.compile(text="\n".join([*lines, f"not y_{case.width}"]), fixed=range(case.width), **options)
    scores = plain_scores(200, case.width + 1, dtype, kind, seed)
    obeys = shieldc.compile(text=case.text, **options).satisfied(scores)
    assert shield._generated.broken_assumptions(scores).tolist() == (~obeys).nonzero().tolist()
    guarded = shield._generated._correct_blocks(scores, 9, True)
    assert torch.equal(guarded[:, -1].isnan(), ~obeys.all(1))


def test_the_c_file_and_the_native_back_end_report_a_broken_assumption(tmp_path, monkeypatch):
    monkeypatch.setenv("SHIELDC_CACHE", str(tmp_path / "cache"))
    shield, scores = shieldc.compile(text=RULES, backend="native"), torch.tensor([CLEAN, with_value(2, 0.9)])
    built = Built(shield, tmp_path)
    for rows, status in ((scores[:1], 0), (scores, 1), (torch.tensor([with_value(0, 1.0005)]), 0)):
        built(rows, status=status)
    for call in (shield, lambda rows: shield(rows, rows), lambda rows: shield.nll(rows, rows)):
        with pytest.raises(shieldc.ShieldError, match="line 3"):
            call(scores)


def test_losses_of_logits_are_nan_in_a_captured_graph():
    shield = shieldc.compile(text="0 :- 1")
    both = torch.compile(lambda rows: (shield.loss(rows), shield.satisfied(rows)), backend="eager", fullgraph=True)
    loss, satisfied = both(torch.tensor([[3.0, -2.0]]))
    assert (loss.isnan().item(), satisfied.item()) == (True, False)


@pytest.mark.parametrize("command", [["apply", "-o", "out.csv"], ["explain", "--row", "1"]])
def test_a_score_file_with_a_broken_assumption_is_refused(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shieldc.compile(text=RULES).save("shield.py")
    rows = [with_value(0, 1.0005), with_value(2, 0.9)]
    (tmp_path / "scores.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    result = CliRunner().invoke(main, [command[0], "shield.py", "scores.csv", *command[1:]])
    assert (result.exit_code, (tmp_path / "out.csv").exists()) == (1, False)
    assert "row 1 (counted from 0): the fixed labels break the assumption at line 3: assume never" in result.stderr


def test_training_labels_need_not_obey_the_assumptions():
    shield = shieldc.compile(text="option fixed 0 1\nassume y_0 or y_1\n2 :- 0\n3 :- 2")
    model, inputs = torch.nn.Sequential(torch.nn.Linear(1, 4), torch.nn.Sigmoid()), torch.zeros(2, 1)
    torch.nn.init.ones_(model[0].bias)
    options = {"loss_fn": torch.nn.BCELoss(), "optimizer": torch.optim.SGD(model.parameters(), 0.1)}
    for labels in ([0.0, 0, 1, 1], [-1.0, -1, 1, -1]):
        assert math.isfinite(shieldc.train_epoch(model, shield, [(inputs, torch.tensor([labels] * 2))], **options))


@pytest.mark.parametrize("repair", ["nearest", "ordered", "optimal"])
def test_forward_mode_gives_the_gradient_of_backward_mode(repair, target, tmp_path):
    shield = as_target(shieldc.compile(text="0 :- 1\n:- 1, 2", repair=repair), target, tmp_path)
    scores, direction = torch.tensor([[0.2, 0.9, 0.7]]), torch.tensor([[1.0, 2.0, 4.0]])
    expected = torch.autograd.functional.jacobian(shield, scores)[0, :, 0] @ direction[0]
    assert expected.any()
    for _ in range(3):  # TorchScript optimises from the second call on.
        with forward_ad.dual_level():
            found = forward_ad.unpack_dual(shield(forward_ad.make_dual(scores, direction))).tangent
        torch.testing.assert_close(found[0], expected)


@pytest.mark.sample(1)
@pytest.mark.parametrize("repair", ["nearest", "ordered", "optimal"])
def test_no_loss_of_an_invalid_row_looks_clean_in_a_captured_graph(repair):
    shield = shieldc.compile(text=RULES, repair=repair)

    def losses(scores, goal):
        with_goal = [] if repair == "optimal" else [shield(scores, goal).sum()]
        likelihoods = [] if repair == "ordered" else [shield.nll(scores, goal), shield.loss(scores, "semantic")]
        return torch.stack([*with_goal, *likelihoods, shield.loss(scores)])

    torch.compiler.reset()
    compiled, goal = torch.compile(losses, backend="eager", fullgraph=True), torch.tensor([CLEAN]).round()
    assert compiled(torch.tensor([CLEAN]), goal).isfinite().all()
    for fault in (2, 0.9), (1, math.nan), (6, 3.0):
        assert compiled(torch.tensor([with_value(*fault)]), goal).isnan().all()


def test_a_nan_in_a_head_that_no_rule_mentions_has_no_labels():
    shield = shieldc.compile(text="labels a b\nsoftmax k: p, q\na :- b")
    with pytest.raises(shieldc.ShieldError, match="has a NaN"):
        shield.decode(torch.tensor([0.1, 0.9, math.nan, 0.2]))
