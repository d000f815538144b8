"""The guarantees on published rule sets, checked by a clause reader that is not the compiler's."""

import pytest
import reference
import torch
from random_rules import awkward_scores, plain_scores
from support import as_target, compile_ordered, data_file

import shieldc

# The published files hold tautologies and unused labels.
pytestmark = pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")

CCN_LABELS = {"arts": 26, "emotions": 6, "genbase": 27, "yeast": 14}


def assert_repaired(clauses, scores, out):
    assert not reference.obeys(clauses, scores > 0.5).all()
    assert reference.obeys(clauses, out > 0.5).all()
    assert reference.obeys(clauses, out >= 0.5).all()


@pytest.mark.parametrize(
    ("name", "mode", "kind"),
    [("rules", "strong", "pt"), ("rules", "strong", "shield"), ("rules", "pishield", "py"), ("clauses", "none", "py")],
)
def test_road_r_in_bfloat16_breaks_no_rule(name, mode, kind, tmp_path):
    path = data_file(f"road-r/{name}.txt")
    clauses = reference.read_clauses(path.read_text())
    assert len(clauses) == 243
    shield = as_target(shieldc.compile(path, coherency=mode), kind, tmp_path)
    scores = torch.cat([plain_scores(10_000, 41, torch.bfloat16), awkward_scores(41, torch.bfloat16)])
    assert_repaired(clauses, scores, shield(scores))


def test_every_ccn_file_is_covered():
    assert {path.stem for path in data_file("ccn").iterdir()} == set(CCN_LABELS)


@pytest.mark.parametrize(("name", "num_labels"), CCN_LABELS.items())
def test_ccn_files_compile_as_they_are_and_no_row_breaks_a_rule(name, num_labels):
    path = data_file(f"ccn/{name}.txt")
    clauses = reference.read_clauses(path.read_text())
    shield = compile_ordered(path, num_labels=num_labels)
    for dtype in (torch.bfloat16, torch.float32):
        scores = torch.cat([plain_scores(2000, num_labels, dtype), awkward_scores(num_labels, dtype)])
        assert_repaired(clauses, scores, shield(scores))


@pytest.mark.parametrize("order", ["given", "as-written"])
@pytest.mark.parametrize(("name", "num_labels", "num_rules"), [("funcat", 499, 481), ("go", 4126, 5827)])
def test_a_parent_is_never_below_its_child(name, num_labels, num_rules, order):
    path = data_file(f"hmc/{name}.txt")
    edges = [(parent, child) for (parent, _), (child, _) in reference.read_clauses(path.read_text())]
    assert len(edges) == num_rules
    parents, children = torch.tensor(edges).T
    shield = shieldc.compile(path, num_labels=num_labels, order=order)
    for dtype in (torch.bfloat16, torch.float32):
        # High powers give the small scores that 1 - (1 - x) would lose.
        scores = torch.cat([awkward_scores(num_labels, dtype, rows=8), plain_scores(16, num_labels, dtype) ** 12])
        out = shield(scores)
        assert (scores[:, parents] < scores[:, children]).any()
        assert (out[:, parents] >= out[:, children]).all()
