"""Which repair a shield gets when none is named."""

import random

import pytest
import torch
from support import data_file, run_on_rules

import shieldc
from shieldc import compat

# A graph with no small diagram, whose rules all point one way, and one rule that links it to weighing.
_RNG = random.Random(0)
TANGLE = (
    "".join(f"{_RNG.randrange(child)} :- {child}\n" for child in range(1, 600) for _ in range(3))
    + "y_597 or y_598 or y_599"
)


def repair_of(shield):
    return repr(shield).partition("; ")[2].split()[0]


@pytest.mark.parametrize(
    ("lines", "options", "repair"),
    [
        ("", {}, "nearest"),
        ("", {"order": "given"}, "ordered"),
        ("", {"seed": 0}, "ordered"),
        ("", {"coherency": "strong"}, "ordered"),
        ("ordering y_1 y_0", {}, "ordered"),
        ("option order as-written", {}, "ordered"),
        ("option order as-written", {"repair": "nearest"}, "nearest"),
        ("softmax of 2 3", {"order": "given"}, "nearest"),
    ],
)
def test_what_only_ordered_repair_heeds_selects_it(lines, options, repair):
    assert repair_of(shieldc.compile(text=f"{lines}\n0 :- 1", **options)) == repair


def test_compat_uses_ordered_repair_whatever_the_file_says(tmp_path):
    (tmp_path / "rules.txt").write_text("option repair nearest\n0 :- 1")
    assert compat.ShieldLayer(2, tmp_path / "rules.txt")(torch.tensor([[0.25, 0.75]])).tolist() == [[0.25, 0.25]]


def test_rules_with_no_small_diagram_get_ordered_repair_and_a_warning(tmp_path):
    with pytest.warns(
        shieldc.ShieldWarning, match=r"<text>:1798:1: warning: falling back to ordered repair \(--order as-written\)"
    ):
        shield = shieldc.compile(text=TANGLE)
    scores = torch.rand(20, 600, generator=torch.Generator().manual_seed(0))
    assert torch.equal(shield(scores), shieldc.compile(text=TANGLE, order="as-written")(scores))
    with pytest.raises(shieldc.ShieldError, match=r"falling back to ordered repair.*--strict"):
        shieldc.compile(text=TANGLE, strict=True)
    result = run_on_rules(tmp_path, TANGLE)
    assert "600 labels (y_0, y_1, y_2, y_3, y_4, ...)" in result.stderr
    assert "ordered repair" in result.stdout


def test_the_given_order_is_the_last_resort():
    # As written, the hub is decided last, and resolving it pairs each of its raising rules with each lowering one.
    hub = "".join(f"0 :- {one}\nnot 0 :- {one + 20}\n" for one in range(1, 21))
    with pytest.warns(shieldc.ShieldWarning, match="--order given"):
        shieldc.compile(text=hub + "y_1 or y_2 or y_3", max_rules=60)


def test_rules_that_fit_no_repair_are_refused_with_both_reasons(tmp_path):
    result = run_on_rules(tmp_path, "at most 2000 of 0..3999")
    assert result.exit_code == 1
    assert "as clauses passes the limit" in result.stderr
    assert "under nearest repair, this group takes at least 4,000,000 nodes" in result.stderr


@pytest.mark.slow
def test_a_large_tree_with_exclusive_siblings_is_weighed():
    lines = [f"{(child - 1) // 4} :- {child}" for child in range(1, 4001)]
    lines += [f"exactly 1 of {4 * parent + 1}..{4 * parent + 4} :- {parent}" for parent in range(1000)]
    assert repair_of(shieldc.compile(text="\n".join(lines))) == "nearest"


@pytest.mark.slow
def test_the_gene_ontology_with_a_wide_clause_still_compiles():
    text = data_file("hmc/go.txt").read_text() + "\n" + " or ".join(f"y_{label}" for label in range(100, 4000, 97))
    with pytest.warns(shieldc.ShieldWarning, match="falling back to ordered repair"):
        assert repair_of(shieldc.compile(text=text)) == "ordered"


def test_a_pass_that_did_not_run_is_named(tmp_path):
    assert "nearest repair ran no pass resolve" in run_on_rules(tmp_path, "0 :- 1", "--print-after", "resolve").stderr
