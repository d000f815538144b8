"""`c 1 name` lines name the columns, and other comments do not."""

import pytest
from click.testing import CliRunner

import shieldc
from shieldc.compiler.cli.main import main
from shieldc.compiler.frontend.reader import read_rules
from shieldc.compiler.frontend.source import text_source

NAMED = "c 1 tools\nc 2 saws\np cnf 2 1\n1 -2 0\n"


def labels_of(text, names=(), count=None, warning=""):
    warnings = []
    labels = read_rules(text_source("rules", text), names, count, warnings.append).labels
    assert [warning in each.message for each in warnings] == [True] * bool(warning)
    return labels.count, labels.names


def test_scores_are_matched_by_those_names(tmp_path):
    (tmp_path / "scores.csv").write_text("saws,tools\n0.9,0.2\n")
    shield = shieldc.compile(text=NAMED, order="saws,tools")
    shield.save(tmp_path / "shield.pt")
    paths = [str(tmp_path / name) for name in ("shield.pt", "scores.csv", "out.csv")]
    assert CliRunner().invoke(main, ["apply", *paths[:2], "-o", paths[2]]).exit_code == 0
    assert (shield.labels, (tmp_path / "out.csv").read_text()) == (["tools", "saws"], "saws,tools\n0.9,0.9\n")


@pytest.mark.parametrize(
    ("text", "count", "names"),
    [
        ("c 2 variables\nc 1 clause\nc 2024 edition\n" + NAMED, 2, ("tools", "saws")),
        ('p cnf 2 1\nC  2\thand  saws \nc 1 = "tools"\n1 -2 0\n', 2, ("tools", "hand saws")),
        ("h 1 -2 0\nc 1 tools\nc 2$ saws\n", 2, ("tools", "saws")),
        (NAMED.replace("cnf 2", "cnf 4"), 4, ("tools", "saws")),
        ("c 3 clauses\np cnf 3 3\n1 0\n2 0\n3 0\n", 3, ()),
        ("c 2 variables\nc 1 clause\np cnf 2 1\n1 -2 0\n", 2, ()),
        ("c 1 clause\np cnf 1 1\n1 0\n", 1, ()),
        ("c 1 solution\nc 4 queens\np cnf 16 1\n1 0\n", 16, ()),
        ("c 1 every cell has a value\nc 2 no row repeats one\np cnf 9 1\n1 0\n", 9, ()),
        ("p cnf 2 1\nc 1 2 0\nc 2 -1 0\n1 -2 0\n", 2, ()),
        ("p cnf 2 2\nc 1 first\n1 0\nc 2 second\n2 0\n", 2, ()),
    ],
)
def test_names_are_told_from_other_comments(text, count, names):
    assert labels_of(text) == (count, names)


@pytest.mark.parametrize("comments", ["c 0 a\nc 1 b\nc 2 c\n", "c 1 a\nc 3 c\n", "c 1 a\nc 2 b\nc 2 c\nc 3 d\n"])
def test_names_that_do_not_fit_get_a_warning(comments):
    text = comments + "p cnf 3 1\n1 0\n"
    assert labels_of(text, warning="these comments name no columns") == (3, ())
    assert labels_of(text, ("a", "b", "c")) == (3, ("a", "b", "c"))


def test_options_go_before_comments():
    assert labels_of(NAMED, ("a", "b", "c")) == (3, ("a", "b", "c"))
    assert labels_of(NAMED, ("saws", "tools"), warning="calls variable 1 tools") == (2, ("saws", "tools"))
    assert labels_of(NAMED, count=5) == (5, ("tools", "saws"))
    assert labels_of(NAMED.replace("1 -2", "1"), count=1) == (1, ("tools",))
