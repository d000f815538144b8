"""shieldc.compat, by itself and beside PiShield."""

import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from support import data_file
from torch import nn

import shieldc
from shieldc import ShieldError, compat

RULES = "1 :- 0\n2 :- 1\nn3 :- 2\n3 :- n0 n2\n"
# Five labels, the last in no rule, and a column past them.
SCORES = torch.rand(10, 6, generator=torch.Generator().manual_seed(0))
LABELS = torch.tensor([[1.0, 1, 1, 0, 0, 1], [0, 0, 0, 1, 1, 0]] * 5)


@pytest.fixture
def rules(tmp_path):
    path = tmp_path / "rules.txt"
    path.write_text(RULES)
    return str(path)


@pytest.fixture(scope="module")
def pishield():
    def module(name):
        return pytest.importorskip(f"pishield.{name}")

    module("propositional_requirements.profiler").Profiler.disable()
    util = module("propositional_requirements.util")
    return SimpleNamespace(
        build_shield_layer=module("shield_layer").build_shield_layer,
        DetectionThreshold=module("propositional_requirements.detection_threshold").DetectionThreshold,
        train=util.train,
        test=util.test,
    )


def program(library, rules, choice, ordering):
    """What a user of PiShield might write. Returns all that it computes."""
    torch.manual_seed(0)
    layer = library.build_shield_layer(5, rules, choice, ordering, "propositional")
    model = nn.Sequential(nn.Linear(6, 6), nn.Sigmoid())
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(SCORES, LABELS), batch_size=4)
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    for ratio in (0.0, 0.6, 1.0, 1.5):
        library.train(loader, model, layer, nn.BCELoss(), optimizer, "cpu", ratio=ratio)
    slicer = layer.slicer(0.6)
    rows, put_back = library.DetectionThreshold(0.4).cutter(SCORES)(SCORES)
    numbers = {
        "weights": model.state_dict(),
        "test": library.test(loader, model, layer, nn.BCELoss(), "cpu"),
        "corrected": layer(SCORES, iterative=False),
        "with goal": layer(SCORES, goal=LABELS),
        "sliced": slicer.slice_atoms(layer(SCORES, slicer=slicer)),
        "detected": put_back(layer(rows)),
    }
    return numbers, (layer.core, layer.strata, layer.gradual_prefix(0.8), slicer.slice_modules("abc"), model.training)


@pytest.mark.parametrize("choice", ["custom", "rev-custom"])
def test_a_program_gives_the_same_results_with_either_library(pishield, rules, choice, capsys):
    numbers, structure = program(compat, rules, choice, "0,1,2,3,4")
    assert capsys.readouterr() == ("", "")
    expected_numbers, expected_structure = program(pishield, rules, choice, "0,1,2,3,4")
    torch.testing.assert_close(numbers, expected_numbers, atol=1e-6, rtol=1e-6)
    assert structure == expected_structure


def test_a_pishield_checkpoint_loads_strictly_and_changes_no_rule(pishield, rules):
    old = nn.Sequential(nn.Linear(6, 6), pishield.build_shield_layer(5, rules, "custom", "3,2,1,0", "propositional"))
    new = nn.Sequential(nn.Linear(6, 6), compat.build_shield_layer(5, rules))
    before = new[1](SCORES)
    new.load_state_dict(old.state_dict())
    assert torch.equal(new[0].weight, old[0].weight)
    assert torch.equal(new[1](SCORES), before)
    with pytest.raises(RuntimeError, match=r"Unexpected key.*1\.stray"):
        new.load_state_dict({**old.state_dict(), "1.stray": SCORES})


@pytest.mark.parametrize(
    ("choice", "custom", "order"),
    [
        (None, None, "given"),
        ("rev", None, "rev-given"),
        ("given", "2, 0, 3, 1", [2, 0, 3, 1]),
        ("custom", torch.tensor([2, 0, 3, 1]), [2, 0, 3, 1]),
        ("given_rev", [2, 0, 3, 1], [1, 3, 0, 2]),
        ("rev-custom", "2,0,3,1", [1, 3, 0, 2]),
        ("rev_katz", "2,0,3,1", "rev-katz"),
    ],
)
def test_orderings(rules, choice, custom, order):
    layer = compat.ShieldLayer(6, rules, choice, custom)
    expected = shieldc.compile(rules, num_labels=6, order=order, coherency="pishield")
    assert layer.strata == [set(heads) for heads in expected.strata]
    assert torch.equal(layer(SCORES), expected(SCORES))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rules: compat.build_shield_layer(5, rules, "best"), "ordering_choice among"),
        (lambda rules: compat.build_shield_layer(5, rules, "custom"), "needs a custom_ordering"),
        (lambda rules: compat.build_shield_layer(5, rules, "custom", {2, 0, 1}), "a set has no order"),
        (lambda rules: compat.build_shield_layer(5, rules, "rev-custom", {0: 1, 1: 0}), "found a mapping"),
        (lambda rules: compat.build_shield_layer(5, rules, requirements_type="linear"), "not supported"),
        (lambda rules: compat.ShieldLayer(5, [rules]), "path of a rule file"),
        (lambda rules: compat.ShieldLayer(5, rules)(SCORES[:, :4]), r"shape \(\.\.\., 5\)"),
        (lambda rules: compat.build_shield_loss(5, rules, "hamacher"), "tnorm_choice among"),
    ],
)
def test_mistakes_are_named(rules, call, message):
    with pytest.raises(ShieldError, match=message):
        call(rules)


@pytest.mark.parametrize("unknown", [-1, float("nan")])
def test_the_loops_leave_out_unknown_labels(rules, unknown):
    def run(labels):
        torch.manual_seed(0)
        layer, model = compat.ShieldLayer(5, rules), nn.Sequential(nn.Linear(6, 6), nn.Sigmoid())
        loader = [(SCORES[: len(labels)], labels)]
        loss = compat.train(loader, model, layer, nn.BCELoss(), torch.optim.SGD(model.parameters(), 0.5), "cpu")
        return loss, model.state_dict(), compat.test(loader, model, layer, nn.BCELoss(), "cpu")

    torch.testing.assert_close(run(torch.cat([LABELS[:7], torch.full([3, 6], unknown)])), run(LABELS[:7]))


def test_ranges_are_not_checked(rules):
    assert compat.ShieldLayer(5, rules)(torch.tensor([[2.0, -1, 0.25, 4, 5]])).tolist() == [[2, 2, 2, -1, 5]]


@pytest.mark.parametrize(("tnorm", "truth"), [("godel", 0.3), ("product", 1 - 0.9 * 0.7), ("lukasiewicz", 0.4)])
def test_losses_equal_their_formulas(tmp_path, tnorm, truth):
    (tmp_path / "rule.txt").write_text("1 :- 0")
    scores = torch.tensor([[0.9, 0.3, 7.0]])
    assert compat.build_shield_loss(2, tmp_path / "rule.txt", tnorm)(scores).item() == pytest.approx(1 - truth)
    method = getattr(compat.ShieldLoss(2, tmp_path / "rule.txt"), f"{tnorm}_disjunctions_sparse")
    assert method(scores).item() == pytest.approx(1 - truth)


def test_the_loss_follows_its_input_and_exposes_no_shield(rules):
    loss = compat.build_shield_loss(5, rules)
    assert loss(SCORES) == shieldc.compile(rules, num_labels=6).loss(SCORES)
    assert loss(SCORES.to("meta")).is_meta
    assert list(loss.modules()) == [loss]


def test_replicas_on_other_devices_do_not_move_the_loss_under_a_running_call(rules):
    loss, interruptions = compat.build_shield_loss(5, rules), []
    expected, replica = loss(SCORES), loss._replicate_for_data_parallel()

    class Interrupting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            if function is torch.cat:
                interruptions.append(replica(SCORES.to("meta")))
            return function(*arguments, **(keywords or {}))

    with Interrupting():
        found = loss(SCORES)
    assert interruptions
    assert found == expected


def test_the_loss_takes_rules_too_large_to_resolve():
    loss = compat.build_shield_loss(729, data_file("sudoku/sudoku_9.cnf"), "product")
    digits = torch.tensor([(row * 3 + row // 3 + column) % 9 for row in range(9) for column in range(9)])
    assert loss(nn.functional.one_hot(digits).float().view(1, 729)) == 0
    unsure = torch.full((2, 729), 0.5, requires_grad=True)
    loss(unsure).backward()
    assert (unsure.grad > 0).all()


def test_pickles_open_in_a_fresh_process(rules):
    layer, loss = compat.build_shield_layer(5, rules), compat.build_shield_loss(5, rules)
    saved = pickle.dumps((layer, loss, layer.slicer(1), SCORES, layer(SCORES), loss(SCORES)))
    script = """
import pickle, sys, shieldc
assert "torch" not in sys.modules
kind = shieldc.compat.ShieldLayer
layer, loss, slicer, scores, corrected, value = pickle.load(sys.stdin.buffer)
assert type(layer) is kind and layer(scores, slicer=slicer).equal(corrected) and loss(scores) == value
"""
    result = subprocess.run([sys.executable, "-c", script], input=saved, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


def test_only_detected_boxes_are_corrected_and_all_keep_their_gradient():
    boxes = torch.tensor([[[0.9, 0.25], [0.5, 0.25]]], requires_grad=True)
    rows, put_back = compat.DetectionThreshold(0.5).cutter(boxes)(boxes)
    merged = put_back(3 * rows)
    merged.sum().backward()
    assert merged[..., 1].tolist() == [[0.75, 0.25]]
    assert boxes.grad.tolist() == [[[1, 3], [1, 1]]]


@pytest.mark.parametrize(("labels", "show"), [(1, False), (3, True)])
def test_draw_classes_overlays_saves_and_shows(labels, show, tmp_path, monkeypatch):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    drawn, shown = [], []
    monkeypatch.setattr(pyplot, "show", lambda: shown.append(pyplot.gcf()))
    path = tmp_path / "classes.png"
    figure = compat.draw_classes(nn.Linear(2, labels), lambda ax, label: drawn.append((label, ax)), path, show=show)
    assert drawn == list(enumerate(figure.axes))
    assert len(drawn) == labels
    assert path.read_bytes().startswith(b"\x89PNG")
    assert shown == ([figure] if show else [])
    assert not pyplot.get_fignums()
