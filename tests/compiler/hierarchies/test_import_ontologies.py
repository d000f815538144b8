"""`shieldc import` of OBO ontologies and ARFF headers, and its matching of a model's labels."""

import itertools
import random
from pathlib import Path

import networkx as nx
import pytest
from click.testing import CliRunner

import shieldc
from shieldc.compiler.cli.main import main
from shieldc.compiler.frontend.reader import read_rules
from shieldc.compiler.frontend.source import read_source

SHAPES = """format-version: 1.2
ontology: x

[Term]
id: X:1
name: shape

[Term]
id: X:2
name: round
alt_id: X:9
is_a: X:1
disjoint_from: X:3

[Term]
id: X:3
name: square
is_a: X:1
"""
CONDITIONAL = """format-version: 1.4
ontology: x

[Term]
id: X:1
name: shape

[Term]
id: X:2
name: round
is_a: X:1{source="a"}

[Term]
id: X:3
name: wheel
is_a: X:2 {gci_relation="part_of", gci_filler="X:7"} ! only inside X:7
"""
LINKS = ["X:1 :- X:2", "X:1 :- X:3"]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(text, *options, labels=()):
    Path("in").write_text(text)
    Path("labels").write_text("\n".join(labels) + "\n")
    arguments = ["import", "in", "-o", "out", *options, *["--labels", "labels"] * bool(labels)]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def imported(text, *options, labels=()):
    """The names, the rules, and the notes and warnings."""
    result = run(text, *options, labels=labels)
    assert result.exit_code == 0, result.stderr
    names = read_rules(read_source("out"), (), None, lambda warning: None).labels.names
    lines = [line.partition("  #")[0] for line in Path("out").read_text().splitlines()]
    rules = [line for line in lines if line and not line.startswith(("#", "labels"))]
    return (
        list(names),
        rules,
        [line for line in result.stderr.splitlines() if ": note: " in line or ": warning: " in line],
    )


def term(name, *lines):
    return "\n".join(["[Term]", f"id: {name}", *lines, ""])


def test_disjoint_from_is_a_rule_or_a_note():
    note = "in: note: left out 1 disjoint_from line, at line 13; give --disjoint to make them rules"
    assert imported(SHAPES) == (["X:1", "X:2", "X:3"], LINKS, [note])
    assert imported(SHAPES, "--disjoint") == (["X:1", "X:2", "X:3"], [*LINKS, "not X:2 or not X:3"], [])


def test_an_alt_id_stands_for_its_term():
    labels = ["X:1", "X:9", "X:3"]
    rules = ["X:1 :- X:9", "X:1 :- X:3", "not X:9 or not X:3"]
    assert imported(SHAPES, "--disjoint", labels=labels) == (labels, rules, [])
    older = SHAPES + term("X:9", "is_obsolete: true") + term("X:4", "is_a: X:9")
    assert imported(older)[:2] == (["X:1", "X:2", "X:3", "X:4"], [*LINKS, "X:2 :- X:4"])


def test_two_ids_of_a_term_imply_each_other():
    _, rules, notes = imported(SHAPES, "--disjoint", labels=["X:9", "X:1", "X:2"])
    assert rules == ["X:9 :- X:2", "X:1 :- X:9", "X:1 :- X:2", "X:2 :- X:9"]
    assert notes == ["labels: note: X:9 and X:2 are ids of one term, so each implies the other"]
    assert shieldc.compile("out").labels == ["X:9", "X:1", "X:2"]


def test_an_alt_id_of_two_terms_stands_for_neither():
    _, rules, notes = imported(SHAPES + term("X:4", "alt_id: X:9"), "--disjoint", labels=["X:1", "X:9", "X:3"])
    assert rules == ["X:1 :- X:3"]
    assert "X:9 is an alt_id of X:2 too" in notes[-1]


def test_a_conditional_link_is_no_rule():
    names, rules, (note,) = imported(CONDITIONAL)
    assert (names, rules) == (["X:1", "X:2", "X:3"], ["X:1 :- X:2"])
    assert "left out 1 conditional link, at line 16" in note


@pytest.mark.parametrize(
    ("line", "is_rule"),
    [
        ('is_a: a {note="no gci_relation=x here"} ! nor {gci_filler="y"}', True),
        ("is_a: a!tight", True),
        ('relationship: BFO:0000050 a{source="b"}', True),
        ('is_a: a {note="odd } and ! and \\" here", gci_filler="y"}', False),
        ('relationship: part_of a {gci_relation="r", gci_filler="y"}', False),
        ('relationship: part_of a {cardinality="1"}', True),
        ('relationship: part_of a {minCardinality="1", maxCardinality="2"}', True),
        ('relationship: part_of a {cardinality="0"}', False),
        ('relationship: part_of a {maxCardinality="1"}', False),
        ('relationship: part_of a {all_only="true"}', False),
        ('disjoint_from: a {gci_relation="r", gci_filler="y"}', False),
    ],
)
def test_qualifiers(line, is_rule):
    names, rules, notes = imported(term("a") + term("b", line), "--part-of", "--disjoint")
    assert (names, rules, len(notes)) == (["a", "b"], ["a :- b"] * is_rule, 1 - is_rule)


def test_one_note_counts_each_kind_that_is_left_out():
    lines = ["relationship: part_of a", "relationship: regulates a", "relationship: has_part a", "disjoint_from: z"]
    lines += ["intersection_of: a", "intersection_of: part_of a", "union_of: a", "equivalent_to: a"]
    text = "owl-axioms: SubClassOf(a b)\n" + term("a") + "".join(term(f"t{each}", *lines) for each in range(20))
    _, rules, notes = imported(text + term("old", "is_obsolete: true", *lines), "--disjoint")
    assert not rules
    assert [note.removeprefix("in: note: left out ").partition(",")[0] for note in notes] == [
        "20 part_of links",
        "20 disjoint_from lines",
        "40 other relationships",
        "40 intersection_of lines",
        "20 union_of lines",
        "20 equivalent_to lines",
        "1 owl-axioms line",
    ]
    assert notes[2].endswith("not from regulates, has_part")


def test_disjointness_never_forces_a_part_off():
    text = SHAPES + term("X:4", "is_a: X:2", "relationship: part_of X:3")
    assert "not X:2 or not X:3" in imported(text, "--disjoint")[1]
    _, rules, (note,) = imported(text, "--disjoint", "--part-of")
    assert rules == [*LINKS, "X:2 :- X:4", "X:3 :- X:4"]
    assert note.endswith("would force a label off: at line 13, X:4 lies below both")


@pytest.mark.parametrize("seed", range(20))
def test_a_models_rules_allow_just_what_the_ontology_does(seed):
    rng = random.Random(seed)
    down = nx.DiGraph((rng.randrange(child), child) for child in range(1, 9) for _ in range(rng.choice([1, 1, 2])))
    below = {each: nx.descendants(down, each) | {each} for each in down}
    apart = [
        pair for pair in itertools.permutations(down, 2) if not below[pair[0]] & below[pair[1]] and rng.random() < 0.2
    ]
    text = "".join(
        term(
            f"t{each}",
            *(f"is_a: t{a}" for a in down.pred[each]),
            *(f"disjoint_from: t{b}" for a, b in apart if a == each),
        )
        for each in down
    )
    kept = rng.sample(sorted(down), 5)
    imported(text, "--disjoint", labels=[f"t{each}" for each in kept])
    clauses = [each.literals + each.escapes for each in read_rules(read_source("out"), (), None, print).statements]
    for values in itertools.product([0, 1], repeat=5):
        on = set(itertools.compress(kept, values))
        implied = {each for each in down if below[each] & on}
        is_valid = implied & set(kept) == on and not any(a in implied and b in implied for a, b in apart)
        assert all(any(values[each // 2] != each % 2 for each in clause) for clause in clauses) == is_valid


def test_a_models_names_may_repeat_outside_the_hierarchy():
    labels = ["X:1", "crane", "X:2", "crane", *["a long name " * 9 + "twice"] * 3]
    assert imported(SHAPES, labels=labels)[:2] == (labels, ["X:1 :- X:2"])
    assert shieldc.compile("out", labels="labels", strict=True).labels == labels
    assert "labels: error: X:2 names columns 0 and 2" in run(SHAPES, labels=["X:2", "X:1", "X:2"]).stderr


@pytest.mark.parametrize(
    ("entry", "name"),
    [
        (r"'toys/kid\'s kite'", "kid's kite"),
        ("'toys/kid''s kite'", "kid's kite"),
        ("'toys/kid's kite' % as typed", "kid's kite"),
        (r"'toys/kids\', too'", "kids', too"),
        (r"'toys/kids\''", "kids'"),
        (r'"toys/9\" kite"', '9" kite'),
        (r"'toys/5\% \\'", "5% \\"),
        (r"'toys/a\b'", r"a\b"),
    ],
)
def test_arff_escapes(entry, name):
    text = f"@RELATION toys\n@ATTRIBUTE size numeric\n@ATTRIBUTE class hierarchical 'toys',{entry}\n@DATA\n1,'toys'\n"
    names, rules, notes = imported(text)
    assert (names, len(rules), notes) == (["toys", f"toys/{name}"], 1, [])
