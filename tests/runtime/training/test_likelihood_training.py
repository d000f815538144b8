"""The training helpers with loss_fn="nll", nearest repair and softmax heads."""

import copy
import math
import warnings

import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as bce_with_logits

import shieldc
from shieldc import ShieldError, ShieldWarning

CHAIN = "labels cat mammal animal\nmammal :- cat\nanimal :- mammal\n"
HEADS = "labels tame\nsoftmax kind: cat, dog, wolf\nnot tame :- wolf\n"
LABELS = torch.tensor([[1, 1, 1], [0, 1, 1], [0, 0, 1], [0, 0, 0], [1, 1, 1]])
INPUTS = torch.rand(5, 2, generator=torch.Generator().manual_seed(0))

pytestmark = pytest.mark.filterwarnings("error::shieldc.ShieldWarning")


def compiled(text, repair="nearest"):
    return shieldc.compile(text=text, scores="logits", repair=repair)


def network(labels=3):
    torch.manual_seed(0)
    return nn.Linear(2, labels)


def train(model, shield, batches, loss_fn="nll", **options):
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    return shieldc.train_epoch(model, shield, batches, loss_fn=loss_fn, optimizer=optimizer, **options)


@pytest.mark.parametrize("repair", ["nearest", "optimal"])
@pytest.mark.parametrize("loss_fn", ["nll", bce_with_logits])
@pytest.mark.parametrize("label_dtype", [torch.float32, torch.int64, torch.bool])
def test_an_epoch_equals_the_loop_written_out(repair, loss_fn, label_dtype):
    shield, model = compiled(CHAIN, repair), network()
    twin = copy.deepcopy(model)
    optimizer, total = torch.optim.SGD(twin.parameters(), 0.5), 0.0
    batches = list(zip(INPUTS.split(4), LABELS.to(label_dtype).split(4), strict=True))
    for inputs, labels in batches:
        scores, goal = twin(inputs), labels if repair == "nearest" else None
        loss = shield.nll(scores, labels) if loss_fn == "nll" else loss_fn(shield(scores, goal), labels.float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item() * len(labels)
    assert train(model, shield, batches, loss_fn) == pytest.approx(total / 5)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize("unknown", [-1.0, math.nan])
def test_unknown_labels_are_summed_out(unknown):
    """At logits of 0 the chain's four labellings are equally likely, and two have a mammal."""
    labels = torch.tensor([[unknown, 1, unknown], [0, 0, 0], [unknown] * 3])
    result = shieldc.evaluate(nn.Identity(), compiled(CHAIN), [(torch.zeros(3, 3), labels)], loss_fn="nll")
    assert result.loss == result.raw_loss == pytest.approx((math.log(2) + math.log(4)) / 2)


def test_with_no_known_label_there_is_no_step():
    model = network()
    before = copy.deepcopy(model.state_dict())
    with pytest.warns(ShieldWarning, match="every training label is unknown"):
        assert math.isnan(train(model, compiled(CHAIN), [(INPUTS, -torch.ones(5, 3))]))
    torch.testing.assert_close(model.state_dict(), before)


def test_goals_that_break_the_rules_are_reported_alone_or_together():
    batches = [(INPUTS[:4], torch.tensor([[1, 0, 0], [1, -1, 0], [1, -1, 0], [1, -1, -1]]))]
    with pytest.warns(ShieldWarning) as caught:
        train(network(), compiled(CHAIN), batches)
    assert [str(each.message).splitlines() for each in caught] == [
        [
            "the training labels break 1 rule, so those rows add nothing to nll:",
            "  line 2: mammal :- cat  (1 of 4 rows)",
            "in 2 of 4 rows the known training labels break the rules taken together, and add nothing to nll",
        ]
    ]
    assert caught[0].filename == __file__
    with pytest.warns(ShieldWarning, match="the true labels break 1 rule"):
        shieldc.evaluate(network(), compiled(CHAIN), batches, loss_fn="nll")


@pytest.mark.parametrize("loss_fn", ["nll", bce_with_logits])
@pytest.mark.parametrize("last", [[1, 0, 1, 0], [1, -1, -1, -1], [-1, 0, -1, -1]])
def test_a_head_without_one_true_class_is_reported(loss_fn, last):
    labels = torch.tensor([[1, 1, 1, 0], [0, 0, 0, 0], [1, 0, 0, 1], [0, 0, 0, 1], last])
    with pytest.warns(ShieldWarning) as caught:
        train(network(4), compiled(HEADS), [(INPUTS, labels)], loss_fn)
    assert str(caught[0].message).splitlines()[1:] == [
        "  line 2: softmax kind has one true class  (2 of 5 rows)",
        "  line 3: not tame :- kind:wolf  (1 of 5 rows)",
    ]


def test_heads_are_learned_and_read_by_their_largest_score():
    shield, model = compiled(HEADS), nn.Linear(3, 4)
    batches = [(torch.eye(3), torch.tensor([[1, 1, 0, 0], [1, 0, 1, 0], [0, 0, 0, 1]]))]
    losses = [train(model, shield, batches) for _ in range(40)]
    assert losses[-1] < losses[0] / 4
    with torch.no_grad():
        model.bias[1:] -= 50  # Every class is far below the threshold.
    result = shieldc.evaluate(model, shield, batches, loss_fn="nll")
    assert (result.accuracy, result.raw_accuracy[1:]) == ((1.0,) * 4, (1.0,) * 3)


def test_a_plot_shows_the_classes_of_a_head_as_a_softmax():
    figure = shieldc.plot_scores(network(4), compiled(HEADS), resolution=4)
    assert sum(panel.images[0].get_array().data for panel in figure.axes[1:]) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize(
    ("repair", "options", "message"),
    [
        ("ordered", {}, "nll"),
        ("optimal", {"ratio": 0.5}, "no strata"),
        ("nearest", {"loss_fn": "bce"}, """or "nll"; found 'bce'"""),
    ],
)
def test_what_cannot_be_trained_is_an_error(repair, options, message):
    with warnings.catch_warnings(action="ignore"), pytest.raises(ShieldError, match=message):
        train(network(), compiled(CHAIN, repair), [(INPUTS, LABELS)], **options)
