"""shieldc.train_epoch, shieldc.evaluate and shieldc.plot_scores."""

import copy
import itertools
import math
import pickle
import sys
import warnings
from functools import partial

import pytest
import torch
from support import compile_ordered
from torch import nn
from torch.nn.functional import binary_cross_entropy as bce
from torch.nn.functional import binary_cross_entropy_with_logits as bce_with_logits

import shieldc
from shieldc import ShieldError, ShieldWarning

RULES = "labels cat animal toy\n\nanimal :- cat\nnot toy :- animal\n"
LABELS = torch.tensor([[1, 1, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0], [1, 1, 0]])
INPUTS = torch.rand(5, 2, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def shield():
    return compile_ordered(text=RULES)


def network(*last, labels=3):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, labels), *last)


def uneven(inputs, labels):
    return [(inputs[:4], labels[:4]), (inputs[:0], labels[:0]), (inputs[4:], labels[4:])]


def train(model, shield, batches, loss_fn=bce, **options):
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    return shieldc.train_epoch(model, shield, batches, loss_fn=loss_fn, optimizer=optimizer, **options)


@pytest.mark.parametrize("label_dtype", [torch.float64, torch.int64, torch.bool])
@pytest.mark.parametrize(("ratio", "covered"), [(0.0, 1), (0.7, 2), (1.0, 3)])
def test_an_epoch_equals_the_loop_written_out(shield, ratio, covered, label_dtype, capsys):
    model = network(nn.Sigmoid()).eval()
    twin = copy.deepcopy(model)
    optimizer, total = torch.optim.SGD(twin.parameters(), 0.5), 0.0
    for inputs, labels in uneven(INPUTS, LABELS.float())[::2]:
        loss = bce(shield(twin(inputs), labels, covered - 1)[:, :covered], labels[:, :covered])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item() * len(labels)
    with warnings.catch_warnings(action="error", category=ShieldWarning):
        assert train(model, shield, uneven(INPUTS, LABELS.to(label_dtype)), ratio=ratio) == pytest.approx(total / 5)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert model.training
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("threshold", [0.5, 0.2, 0.9])
@pytest.mark.parametrize("scores", ["probabilities", "logits"])
def test_one_warning_names_the_rules_that_the_labels_break(scores, threshold):
    shield = compile_ordered(text=RULES, scores=scores, threshold=threshold)
    model, loss_fn = (network(), bce_with_logits) if scores == "logits" else (network(nn.Sigmoid()), bce)
    labels = LABELS.clone()
    labels[[0, 4], 1] = 0
    with pytest.warns(ShieldWarning) as caught:
        train(model, shield, uneven(INPUTS, labels), loss_fn)
    (warning,) = caught
    assert str(warning.message).splitlines()[1:] == ["  line 3: animal :- cat  (2 of 5 rows)"]
    assert warning.filename == __file__


def test_the_warning_stays_short():
    shield = compile_ordered(text="".join(f"{label} :- 0\n" for label in range(1, 14)))
    with pytest.warns(ShieldWarning, match=r"(?s)break 13 rules.*and 3 more$"):
        train(network(nn.Sigmoid(), labels=14), shield, [(INPUTS[:1], torch.eye(14)[:1])])


def test_nothing_is_read_back_until_the_last_batch(shield):
    # Reading any value from a tensor on the meta device raises.
    def batches():
        yield from uneven(INPUTS, LABELS)
        raise EOFError

    model, shield = network(nn.Sigmoid()).to("meta"), copy.deepcopy(shield).to("meta")
    with pytest.raises(EOFError):
        train(model, shield, batches(), ratio=0.7)
    with pytest.raises(EOFError):
        shieldc.evaluate(model, shield, batches(), loss_fn=bce)


def test_evaluation_reports_shielded_and_raw_scores(shield, capsys):
    scores = torch.tensor([[0.9, 0.2, 0.1], [0.1, 0.8, 0.7], [0.1, 0.2, 0.9], [0.6, 0.3, 0.1], [0.9, 0.9, 0.1]])
    result = shieldc.evaluate(nn.Identity(), shield, uneven(scores, LABELS), loss_fn=bce)
    assert result.rows == 5
    assert result.loss == pytest.approx(bce(shield(scores), LABELS.float()).item())
    assert result.raw_loss == pytest.approx(bce(scores, LABELS.float()).item())
    assert (result.accuracy, result.raw_accuracy) == ((0.8, 0.8, 1.0), (0.8, 0.8, 0.8))
    assert (result.violations, result.raw_violations) == ((0, 0), (2, 1))
    assert pickle.loads(pickle.dumps(result)) == result
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("scores", ["probabilities", "logits"])
def test_accuracy_is_read_at_the_shields_thresholds_over_any_leading_shape(scores):
    shield = compile_ordered(text="1 :- 0", scores=scores, threshold=[0.2, 0.8], detection_threshold=0.3)
    values = torch.tensor([[[0.4, 0.1, 0.7], [0.9, 0.3, 0.9]]])
    values, loss_fn = (values.logit(), bce_with_logits) if scores == "logits" else (values, bce)
    labels = torch.tensor([[[True, False, False], [True, True, True]]])
    result = shieldc.evaluate(nn.Identity(), shield, [(values, labels)], loss_fn=loss_fn)
    assert (result.rows, result.accuracy, result.raw_accuracy) == (2, (1, 1, 1), (1, 1, 1))


def test_evaluation_turns_dropout_off_and_restores_each_mode(shield):
    model = network(nn.BatchNorm1d(3).eval(), nn.Dropout(), nn.Sigmoid())
    modes = [module.training for module in model.modules()]
    first, second = (shieldc.evaluate(model, shield, [(INPUTS, LABELS)], loss_fn=bce) for _ in range(2))
    assert first == second
    assert [module.training for module in model.modules()] == modes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batches": iter(())}, "no rows"),
        ({"batches": [INPUTS]}, "a pair"),
        ({"batches": [(INPUTS, LABELS[:, :2])]}, r"shape \[5, 3\], found \[5, 2\]"),
        ({"loss_fn": nn.BCELoss(reduction="none")}, "one number"),
        ({"shield": nn.Identity()}, "expected a Shield"),
    ],
)
@pytest.mark.parametrize("helper", [train, shieldc.evaluate])
def test_mistakes_are_named(shield, helper, changes, message):
    arguments = {"shield": shield, "batches": [(INPUTS, LABELS)], "loss_fn": bce} | changes
    with pytest.raises(ShieldError, match=message):
        helper(network(nn.Sigmoid()), **arguments)


def test_a_ratio_that_covers_nothing_is_refused():
    with pytest.raises(ShieldError, match="covers no label"):
        train(network(nn.Sigmoid(), labels=1), compile_ordered(text="0 :-"), [(INPUTS, LABELS[:, :1])], ratio=0.5)


def step(shield, scores, labels, loss_fn=bce, **options):
    """The loss of one batch, and its gradient with respect to the scores."""
    model = nn.Embedding.from_pretrained(torch.as_tensor(scores).clone(), freeze=False)
    loss = train(model, shield, [(torch.arange(len(scores)), torch.as_tensor(labels))], loss_fn, **options)
    return loss, model.weight.grad


def smoothed_bce(logits, labels, reduction="mean"):
    return bce_with_logits(logits, 0.05 + 0.9 * labels, reduction=reduction)


def written_out_bce(scores, labels, reduction="mean"):
    terms = -(labels * scores.log() + (1 - labels) * (1 - scores).log())
    return terms.mean() if reduction == "mean" else terms


@pytest.mark.parametrize("repair", ["ordered", "optimal"])
@pytest.mark.parametrize("unknown", [-1, -100, math.nan])
@pytest.mark.parametrize(
    ("kind", "loss_fn"),
    [
        ("probabilities", bce),
        ("probabilities", written_out_bce),
        ("probabilities", partial(bce, weight=torch.tensor([1.0, 2, 7]))),
        ("logits", partial(bce_with_logits, pos_weight=torch.tensor([1.0, 2, 7]))),
        ("logits", smoothed_bce),
    ],
)
def test_the_loss_is_the_mean_over_the_known_labels(kind, loss_fn, unknown, repair):
    shield = shieldc.compile(text="0 :- 1", num_labels=3, scores=kind, repair=repair)
    scores = torch.tensor([[0.9, 0.6, 0.3], [0.8, 0.1, 0.4], [0.7, 0.2, 0.6], [0.6, 0.4, 0.2]])
    scores = (scores.logit() if kind == "logits" else scores).requires_grad_()
    labels = torch.tensor([[1, 1, unknown], [1, 0, 1], [unknown] * 3, [1, unknown, 0]])
    known = labels >= 0
    mean, raw = (
        loss_fn(each, (labels == 1).float(), reduction="none")[known].mean() for each in (shield(scores), scores)
    )
    expected = mean.item()

    loss, gradient = step(shield, scores.detach(), labels, loss_fn)
    assert loss == pytest.approx(expected, rel=1e-5)
    torch.testing.assert_close(gradient, torch.autograd.grad(mean, scores)[0])
    assert not gradient[2].any()
    assert gradient[0, 2] == 0
    batches = list(zip(scores.detach().split([2, 1, 1]), labels.split([2, 1, 1]), strict=True))
    result = shieldc.evaluate(nn.Identity(), shield, batches, loss_fn=loss_fn)
    assert (result.loss, result.raw_loss) == pytest.approx((expected, raw.item()), rel=1e-5)
    assert (result.rows, result.accuracy, result.raw_accuracy) == (4, (1, 1, 0.5), (1, 1, 0.5))


@pytest.mark.parametrize("threshold", [0.5, 0.3])
@pytest.mark.parametrize("kind", ["probabilities", "logits"])
@pytest.mark.parametrize("order", ["given", "rev-given"])
@pytest.mark.parametrize(
    ("labels", "goal"),
    [([1, -1, -1, -1], [1, 1, 1, 1]), ([-1, -1, 0, -1], [0, 0, 0, 0]), ([-1, 1, -1, 1], [0, 1, 1, 1])],
)
def test_the_goal_is_filled_in_to_obey_the_rules(labels, goal, order, kind, threshold):
    shield = shieldc.compile(text="1 :- 0\n2 :- 1\n3 :- 2", order=order, scores=kind, threshold=threshold)
    scores, loss_fn = torch.tensor([[0.8, 0.4, 0.6, 0.2]]), bce_with_logits if kind == "logits" else bce
    labels, goal = torch.tensor([labels]), torch.tensor([goal]).float()
    with warnings.catch_warnings(action="error", category=ShieldWarning):
        loss, gradient = step(shield, scores, labels, loss_fn)
    expected = loss_fn(shield(scores.requires_grad_(), goal)[labels >= 0], goal[labels >= 0])
    assert loss == pytest.approx(expected.item())
    torch.testing.assert_close(gradient, torch.autograd.grad(expected, scores)[0])


def test_a_row_with_no_valid_goal_is_trained_uncorrected():
    # Label 2 needs 0 or 1, and nothing says which.
    loss, gradient = step(compile_ordered(text="0 or 1 or not 2"), [[0.1, 0.1, 0.5]], [[-1, -1, 1]])
    assert (loss, gradient.tolist()) == (pytest.approx(math.log(2)), [[0, 0, -2]])


@pytest.mark.parametrize("detected", [1, 0, -1])
def test_the_goal_is_filled_in_wherever_the_model_detects_an_object(detected):
    shield = compile_ordered(text="0 :- 1", detection_threshold=0.3)
    loss, _ = step(shield, [[0.5, 0.25, 0.75]], [[detected, -1, 1]])
    assert loss == pytest.approx(math.log(4) if detected < 0 else (math.log(4) + math.log(2)) / 2)


@pytest.mark.parametrize(
    "options", [{}, {"detection_label": True}, {"detection_threshold": 0.3}, {"repair": "optimal"}]
)
@pytest.mark.parametrize(
    "rule",
    ["0 :- 1, n2", ":- 0, 1", "at most 1 of 0, 1, n2", "exactly 2 of 0, 1, 2 :- 3", "at least 3 of 0, 1 :- 2, 3"],
)
def test_a_rule_is_broken_only_if_no_unknown_label_can_mend_it(rule, options):
    shield = compile_ordered(text=rule, num_labels=4, **options)
    width = shield._manifest.labels.count
    labels = torch.tensor(list(itertools.product([-1.0, 0, 1], repeat=width)))
    whole = labels[(labels >= 0).all(1)]
    completes = ((labels.unsqueeze(1) == whole) | (labels.unsqueeze(1) < 0)).all(2)
    broken = (~(completes & shield.satisfied(whole)[:, 0]).any(1)).sum()
    with pytest.warns(ShieldWarning, match=rf"\({broken} of {len(labels)} rows\)"):
        step(shield, torch.full(labels.shape, 0.25), labels)


@pytest.mark.parametrize(("ratio", "row"), [(1.0, [-1, -1, -1]), (0.0, [-1, 1, 0])])
def test_a_batch_with_no_known_label_takes_no_step(shield, ratio, row):
    def run(batches):
        model = network(nn.Sigmoid())
        optimizer = torch.optim.AdamW(model.parameters(), 0.1)
        loss = shieldc.train_epoch(model, shield, batches, loss_fn=bce, optimizer=optimizer, ratio=ratio)
        return loss, model.state_dict()

    blank = (INPUTS[:1], torch.tensor([row]))
    torch.testing.assert_close(run([(INPUTS, LABELS), blank]), run([(INPUTS, LABELS)]), rtol=0, atol=0)
    with pytest.warns(ShieldWarning, match="every training label is unknown"):
        assert math.isnan(run([blank])[0])


def test_a_column_with_no_known_label_has_no_accuracy():
    shield = compile_ordered(text="0 or 2")
    scores = torch.tensor([[0.25, math.nan, 0.75]])
    result = shieldc.evaluate(nn.Identity(), shield, [(scores, torch.tensor([[0, -100, 0]]))], loss_fn=bce)
    assert result.raw_accuracy == pytest.approx((1, math.nan, 0), nan_ok=True)
    assert result.raw_loss == pytest.approx(-math.log(0.75 * 0.25) / 2)


@pytest.mark.parametrize("label_device", ["cpu", "meta"])
def test_unknown_labels_do_not_make_the_host_wait(shield, label_device):
    def batches():
        yield INPUTS, (LABELS - 1).to(label_device)
        raise EOFError

    model, shield = network(nn.Sigmoid()).to("meta"), copy.deepcopy(shield).to("meta")
    with pytest.raises(EOFError):
        train(model, shield, batches(), ratio=0.7)
    with pytest.raises(EOFError):
        shieldc.evaluate(model, shield, batches(), loss_fn=bce)


def pictures(figure):
    return [panel.images[0].get_array().tolist() for panel in figure.axes]


def test_the_first_input_runs_across_and_the_second_up():
    figure = shieldc.plot_scores(nn.Identity(), names=["across", "up"], resolution=2)
    assert pictures(figure) == [[[0.25, 0.75], [0.25, 0.75]], [[0.25, 0.25], [0.75, 0.75]]]
    assert [(panel.get_title(), panel.images[0].origin) for panel in figure.axes] == [
        ("across", "lower"),
        ("up", "lower"),
    ]


def test_a_logit_shield_is_plotted_as_corrected_probabilities(tmp_path):
    shield = compile_ordered(text='labels "$a_^$" b\nb :- "$a_^$"', scores="logits")
    figure = shieldc.plot_scores(nn.Identity(), shield, resolution=2)
    torch.testing.assert_close(torch.tensor(pictures(figure)[1]), torch.tensor([[0.25, 0.75], [0.75, 0.75]]).sigmoid())
    assert [panel.get_title() for panel in figure.axes] == ["$a_^$", "b"]
    figure.savefig(tmp_path / "scores.png")


@pytest.mark.parametrize(("labels", "last"), [(1, nn.Flatten(0)), (1, nn.Identity()), (7, nn.Identity())])
def test_each_label_has_one_panel(labels, last):
    model = network(nn.Sigmoid(), last, labels=labels).double()
    figure = shieldc.plot_scores(model, resolution=3)
    assert [panel.get_title() for panel in figure.axes] == [f"y_{label}" for label in range(labels)]
    assert model.training


def test_plotting_without_matplotlib_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ShieldError, match=r'pip install "\.\[plot\]"'):
        shieldc.plot_scores(nn.Identity())
