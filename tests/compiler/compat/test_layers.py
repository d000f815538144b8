"""Modules, and layers from files, clauses and hand-built strata, beside PiShield's."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from both_libraries import assert_alike, model, pishield, random_clauses, random_constraints, scores
from support import data_file
from torch import nn

import shieldc
from shieldc import ShieldError, compat
from shieldc.compat import Clause, ClausesGroup, Constraint, ConstraintsGroup, ShieldLayer
from shieldc.compiler.audit.verify import verify


def goals(seed):
    """Most break some rule."""
    return (scores(seed + 100) > 0.5).float()


def described(layer, seed):
    given, slicer = scores(seed), layer.slicer(0.8)
    outputs = [layer(given), layer(given, goals(seed)), layer(given, goals(seed), slicer=slicer)]
    minimal = layer.to_minimal(given), layer.from_minimal(layer.to_minimal(given) / 2, given)
    return outputs, minimal, layer.atoms.data, layer.core, layer.strata, vars(slicer), len(layer.module_list)


@pytest.mark.parametrize("seed", range(10))
def test_a_module_applies_any_rules_at_once(seed):
    def program(library):
        module = library.ConstraintsModule(random_constraints(library, seed, count=5), 8)
        given = scores(seed)
        few, goal = module.to_minimal(given), module.to_minimal(goals(seed))
        outputs = module(given), module(given, goals(seed)), module.apply(few, True), module.apply_goal(few, goal, True)
        moved = module.from_minimal(few / 2, given), module.to_symmetric(few), module.from_symmetric(few)
        return outputs, moved, module.atoms.data, module.heads, module.dimensions(few), module.active_constraints(goal)

    assert_alike(program)


@pytest.mark.parametrize("seed", range(8))
def test_hand_built_strata_are_applied_as_given(seed):
    """They read labels that they correct later, or at the same time, and correct some twice."""

    def program(library):
        strata = [random_constraints(library, 3 * seed + each, count=2) for each in range(3)]
        layer = library.ShieldLayer(8, [*strata, library.ConstraintsGroup([])])
        given = scores(seed)
        early = [layer(given, slicer=library.Slicer([0], count)) for count in range(4)]
        return early, layer(given), layer(given, goals(seed)), layer.module_list[1](given), layer.core, layer.strata

    assert_alike(program)


@pytest.mark.parametrize("seed", range(10))
def test_a_layer_from_clauses(seed):
    def program(library):
        clauses = random_clauses(library, seed)
        layer = library.ShieldLayer.from_clauses_group(8, clauses, ["katz", "rev-degree"][seed % 2])
        corrected = library.run_layer(layer, scores(seed))
        assert clauses.coherent_with(corrected.numpy()).all()
        return described(layer, seed), corrected, layer.constraints

    assert_alike(program)


def test_a_layer_of_no_strata():
    assert_alike(lambda library: described(library.ShieldLayer(8, []), 0))
    assert_alike(lambda library: library.run_cm(library.ConstraintsModule(library.ConstraintsGroup([]), 8), scores(0)))


@pytest.mark.parametrize("seed", range(8))
def test_a_file_takes_pishields_centrality_order(seed, tmp_path):
    rules = [str(each.fix_head(min(each))) for each in random_clauses(compat, seed, fewest=2).compacted()]
    (tmp_path / "rules.txt").write_text("\n".join(rules))

    def program(library):
        choice = ("rev-" if seed >= 4 else "") + ["degree", "katz", "closeness", "betweenness"][seed % 4]
        layer = library.ShieldLayer(8, str(tmp_path / "rules.txt"), choice)
        return layer(scores(seed)), layer.core, layer.centrality, layer.ordering_choice

    assert_alike(program)


def test_road_r_by_katz_as_a_file_and_as_clauses():
    path, given = str(data_file("road-r/rules.txt")), scores(0, 41, 300)
    clauses = ClausesGroup.from_constraints_group(ConstraintsGroup(path))
    theirs, ours = pishield().ShieldLayer(41, path, "katz"), ShieldLayer(41, path, "katz")
    assert torch.equal(ours(given), expected := theirs(given))
    assert torch.equal(ShieldLayer.from_clauses_group(41, clauses, "katz")(given), expected)
    assert ours.strata == theirs.strata
    assert [set(map(str, each)) for each in ours.stratified_constraints] == [
        set(map(str, each)) for each in theirs.stratified_constraints
    ]
    assert not torch.equal(shieldc.compile(path, order="katz").decode(given), expected > 0.5)


@pytest.mark.parametrize(("most", "words"), [(20_000, "eigenvalue 10"), (50, "past 50 labels")])
def test_where_pishield_has_no_order_the_layer_says_so_and_takes_its_own(most, words, monkeypatch, tmp_path):
    monkeypatch.setattr(compat.orders, "_MOST_NODES", most)
    # Whether the solver sees that this graph's matrix is singular depends on how it rounds.
    monkeypatch.setattr(np.linalg, "solve", lambda matrix, _: np.linalg.inv(0 * matrix))
    (tmp_path / "rules.txt").write_text(" or ".join(map(str, range(100))))
    with pytest.warns(shieldc.ShieldWarning, match=f"{words}.*shieldc's own katz order"):
        assert ShieldLayer(100, tmp_path / "rules.txt", "katz").strata == [{99}]


def trained(library, ratio):
    torch.manual_seed(0)
    layer = library.ShieldLayer(8, random_clauses(library, 3, fewest=2).stratify("degree"))
    network = nn.Sequential(nn.Linear(8, 8), nn.Sigmoid())
    labels = torch.tensor([[*map(bool, model(3)), False]] * 40).float()
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(scores(3), labels), batch_size=16)
    library.train(loader, network, layer, nn.BCELoss(), torch.optim.SGD(network.parameters(), 0.5), "cpu", ratio)
    return network.state_dict(), library.test(loader, network, layer, nn.BCELoss(), "cpu")


@pytest.mark.parametrize("ratio", [0.7, 1.0])
def test_training_through_hand_built_strata(ratio):
    torch.testing.assert_close(trained(compat, ratio), trained(pishield(), ratio), atol=1e-6, rtol=1e-6)


def test_run_layer_takes_the_gradient_if_asked():
    layer, given = ShieldLayer(2, [ConstraintsGroup([Constraint("1 :- 0")])]), torch.tensor([[0.75, 0.25]])
    assert compat.run_layer(layer, given, backward=True).tolist() == [[0.75, 0.75]]
    assert not compat.run_layer(layer, given.requires_grad_(), backward=True).requires_grad
    assert given.grad.tolist() == [[2, 0]]


def test_only_complete_strata_have_a_shield_to_save(tmp_path):
    clauses = ClausesGroup([Clause("n0 2"), Clause("n1 n2"), Clause("3")])
    by_hand = ShieldLayer(4, clauses.stratify("degree"))
    by_hand(scores(0, 4))
    with pytest.raises(ShieldError, match="no guarantee"):
        by_hand.shield.save(tmp_path / "shield.pt")
    assert not hasattr(by_hand, "shield")
    assert not any(isinstance(each, shieldc.Shield) for each in [*by_hand.modules(), *by_hand.module_list.modules()])

    layer = ShieldLayer.from_clauses_group(4, clauses, "degree")
    layer.shield.save(tmp_path / "shield.pt")
    assert verify(tmp_path / "shield.pt").passed
    assert torch.equal(shieldc.load(tmp_path / "shield.pt")(scores(0, 4)), layer(scores(0, 4)))


def test_they_behave_as_modules():
    def network(library):
        group = random_constraints(library, 0, count=3)
        layer = library.ShieldLayer.from_clauses_group(8, random_clauses(library, 0), "degree")
        return nn.Sequential(library.ConstraintsModule(group, 8), layer)

    ours, visited = network(compat), []
    expected = ours(scores(0))
    ours.load_state_dict(network(pishield()).state_dict())
    assert ours.state_dict() == {}
    assert ours.apply(visited.append) is ours
    assert len(visited) == 3
    assert b"shieldc.compat." not in pickle.dumps(ours)
    for other in (pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours).double()):
        assert torch.equal(other(scores(0)), expected)
    assert ours(scores(0).to("meta")).is_meta


def test_cut_and_uncut():
    def program(library):
        threshold, given = library.DetectionThreshold(0.4), scores(0)
        mask = given[:, 3] > 0.5
        rows, put_back = threshold.cut(given, mask)
        return rows, put_back(rows / 2), threshold.uncut(given, mask, rows / 4), given

    assert_alike(program)


def test_the_loss_has_its_rules_as_matrices_and_no_weights(tmp_path):
    (tmp_path / "rules.txt").write_text("1 :- 0 n2\nn2 :- 1\n")
    loss, given = compat.ShieldLoss(4, tmp_path / "rules.txt", "product", weighted_literals=True), scores(0, 4)
    assert loss.Cplus.tolist() == [[0, 1, 1, 0], [0, 0, 0, 0]]
    assert loss.Cminus.tolist() == [[1, 0, 0, 0], [0, 1, 1, 0]]
    falsity = ((1 - given[:, None] * loss.Cplus) * (1 - (1 - given[:, None]) * loss.Cminus)).prod(2)
    torch.testing.assert_close(loss(given), falsity.mean())
    assert loss.product_disjunctions_sparse(given, weighted_literals=True) == loss(given)


def test_a_shield_imports_none_of_it(tmp_path):
    shieldc.compile(text="1 :- 0").save(tmp_path / "shield.pt")
    code = "import sys, shieldc; shieldc.load(sys.argv[1]); print([x for x in sys.modules if 'shieldc.compat' in x])"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "shield.pt"], text=True) == "[]\n"
