"""Input that is too large is refused before the work is done, with advice that was tried."""

import random
import re

import networkx as nx
import pytest
from support import run_on_rules

import shieldc
from shieldc.compiler.driver import pipeline
from shieldc.compiler.passes import centralities
from shieldc.compiler.support import limits

PAIRS = "".join(f"not y_{one} or not y_{(one * 7 + step) % 40}\n" for one in range(40) for step in (1, 2))


@pytest.mark.parametrize("repair", ["optimal", "nearest"])
def test_a_wide_group_is_refused_from_its_size_and_ordered_repair_is_not_advised(repair, tmp_path):
    result = run_on_rules(tmp_path, "at most 2000 of 0..3999", "--repair", repair)
    assert "rules.txt:1:1: error: this group takes at least 4,000,000 nodes" in result.stderr
    assert "too large for ordered repair too" in result.stderr


def test_a_group_that_other_rules_settle_is_not_refused_from_its_size():
    text = "at most 10 of 0..39\n" + "".join(f"not y_{label}\n" for label in range(28))
    assert len(shieldc.compile(text=text, repair="optimal", max_rules=250).labels) == 40


def test_the_advice_for_a_large_diagram_compiles(tmp_path):
    refused = run_on_rules(tmp_path, PAIRS, "--repair", "optimal", "--max-rules", "50")
    advice = re.search(r"try (--repair ordered --order \S+), with the default --max-rules", refused.stderr)
    assert run_on_rules(tmp_path, PAIRS, *advice[1].split()).exit_code == 0


@pytest.mark.parametrize(
    ("opening", "line"), [("", "0 :- {}  # why\n"), ("", "y_0 or y_{}\r\n"), ("p cnf 40 60\n", "1 -{} 0\n")]
)
def test_different_rules_are_counted_before_they_are_parsed(opening, line, monkeypatch):
    monkeypatch.setattr(pipeline, "DEFAULT_MAX_RULES", 29)
    text = opening + "".join(map(line.format, range(2, 32))) * 2
    with pytest.raises(shieldc.ShieldError, match=r"the file has 30 different rules, past the limit of 29 rules"):
        shieldc.compile(text=text)
    assert len(shieldc.compile(text=text, max_rules=30).rules) == 60


def test_a_limit_in_the_file_holds_too(monkeypatch):
    monkeypatch.setattr(pipeline, "DEFAULT_MAX_RULES", 2)
    assert len(shieldc.compile(text="option max-rules 9\n0 :- 1\n0 :- 2\n0 :- 3").rules) == 3


@pytest.mark.parametrize("measure", ["closeness", "betweenness"])
def test_a_large_component_gets_the_centralities_of_networkx(measure):
    graph = nx.connected_watts_strogatz_graph(centralities._MOST_NETWORKX_NODES + 1, 4, 0.2, seed=0)
    expected = getattr(nx, f"{measure}_centrality")(graph)
    assert centralities._centrality(graph, measure, 0) == pytest.approx(expected, rel=0, abs=1e-13)


def test_a_centrality_that_would_take_hours_is_refused_with_its_work(tmp_path):
    rng = random.Random(0)
    text = "".join(f"{rng.randrange(label)} :- {label}\n" for label in range(1, 8000))
    result = run_on_rules(tmp_path, text, "--order", "betweenness")
    assert re.search(
        r"rules.txt:1:1: error: the betweenness .* takes 63,9\d\d,\d\d\d steps, past the limit", result.stderr
    )
    assert "--order compact fits" in result.stderr


def test_the_lines_that_derived_rules_cite_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DEFAULT_MAX_RULES", 1000)
    monkeypatch.setattr(limits, "_STEPS_PER_RULE", 1000)
    chain = "".join(f"{label} :- {label + 1}\n" for label in range(500))
    refused = run_on_rules(tmp_path, chain, "--order", "degree", "--max-rules", "1000")
    assert re.search(r"rules.txt:\d+:1: error: .* 100,000 lines cited .* --order compact fits", refused.stderr)
    assert run_on_rules(tmp_path, chain, "--order", "compact", "--max-rules", "1000").exit_code == 0
    assert run_on_rules(tmp_path, chain, "--order", "degree", "--max-rules", "1300").exit_code == 0
