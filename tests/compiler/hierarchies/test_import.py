"""`shieldc import` as a user runs it."""

import csv
import itertools
import random
import re
import subprocess
import sys
import unicodedata
from pathlib import Path

import networkx as nx
import pytest
import torch
from click.testing import CliRunner
from support import ROOT, data_file

import shieldc
from shieldc.compiler.cli.main import main
from shieldc.compiler.frontend.reader import read_rules
from shieldc.compiler.frontend.source import text_source
from shieldc.compiler.hierarchies.importing import import_hierarchy

PAIRS = "child,parent\nanimal,\nbig cat,animal\ncafé,animal\nlion,big cat\n"
PAIR_RULES = ['labels animal "big cat" café lion', 'animal :- "big cat"', "animal :- café", '"big cat" :- lion']
PATHS = "a/b c/é\na/d\ne\n"
ARFF = "@RELATION r\n@ATTRIBUTE x numeric\n@ATTRIBUTE class hierarchical {}\n@DATA\n1,a\n"
DAG = ARFF.format("root/a,root/é,a/c,é/c")
OBO = """format-version: 1.2

[Term]
id: X:1
name: cell

[Term]
id: X:2
name: nerve céll
is_a: X:1 {source="a"} ! cell

[Term]
id: X:3
name: axon
relationship: part_of X:2 ! nerve cell
relationship: regulates X:1

[Term]
id: X:4
is_a: X:1
is_obsolete: true

[Typedef]
id: part_of
is_a: overlaps
"""


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(content, *options):
    Path("in").write_bytes(content if isinstance(content, bytes) else content.encode())
    Path("out").write_text("old")
    return CliRunner().invoke(main, ["import", "in", "-o", "out", *options], catch_exceptions=False)


def imported(content, *options, warning=""):
    result = run(content, *options)
    assert result.exit_code == 0, result.stderr
    # What an ontology leaves out is noted, and has tests of its own.
    said = "".join(
        line for line in result.stderr.splitlines() if not re.match(r"in: note: .*(part_of|regulates)", line)
    )
    assert warning in said if warning else not said
    return [line for line in Path("out").read_text("utf-8").split("\n") if line and not line.startswith("#")]


def parsed():
    return read_rules(text_source("out", Path("out").read_text("utf-8")), (), None, lambda warning: None)


def model(*names):
    Path("labels").write_text("\n".join(names) + "\n")
    return "--labels", "labels"


def table(pairs):
    return "child,parent\n" + "".join(f"{child},{parent}\n" for child, parent in pairs)


def test_the_example_becomes_a_shield():
    result = run((ROOT / "examples" / "road_users.csv").read_bytes(), "--exclusive-siblings")
    assert result.stdout.splitlines() == [
        "out: 9 labels, 11 rules",
        "  2 roots: vehicle, person",
        "  depth: 3 levels",
        "  car implies vehicle",
        '  bicycle implies "two-wheeler"',
        '  "police officer" implies person',
    ]
    on = shieldc.compile("out", repair="ordered")(torch.full((9,), 0.9)) > 0.5
    assert list(itertools.compress(parsed().labels.names, on)) == ["vehicle", "car", "taxi"]


@pytest.mark.parametrize(
    "text",
    [
        PAIRS,
        PAIRS.replace(",", ";"),
        PAIRS.replace(",", "\t"),
        PAIRS.replace(",", " , "),
        PAIRS.replace("\n", ",,\n,,\n"),
        "Animals, by kind\n\n" + PAIRS + PAIRS,
        PAIRS.replace("big cat", '"big cat" '),
        "Parent ID,Child ID\n,animal\nanimal,big cat\nanimal,café\nbig cat,lion\n",
        "id,name,parent\n1,animal,\n2,big cat,animal\n3,café,animal\n4,lion,big cat\n",
    ],
)
def test_tables_of_pairs(text):
    assert imported(text) == PAIR_RULES


def test_layout_settles_what_the_file_does_not_show():
    assert imported("b,a\nc,a", "--layout", "child-parent") == ["labels b a c", "a :- b", "a :- c"]
    assert imported("b,a\nc,a", "--layout", "parent-child") == ["labels b a c", "b :- a", "c :- a"]
    assert imported("a/b\nb/c", "--layout", "parent-child") == ["labels a b c", "a :- b", "b :- c"]
    assert imported(ARFF.format("a/b,b/c"), "--layout", "paths")[0] == 'labels a "a/b" b "b/c"'


@pytest.mark.parametrize(
    "text", [PATHS, "Title\nid;Path\n1;/a/b c/é\n2;a / d/\n3;e", ARFF.format("a, 'a/b c/é',\n  a/d,e % no, more")]
)
def test_paths_name_their_labels_and_add_ancestors(text):
    assert imported(text) == [
        'labels a "a/b c" "a/b c/é" "a/d" e',
        'a :- "a/b c"',
        'a :- "a/d"',
        '"a/b c" :- "a/b c/é"',
    ]


def test_arff_pairs():
    assert imported(DAG) == ["labels root a é c", "root :- a", "root :- é", "a :- c", "é :- c"]


@pytest.mark.parametrize("text", [OBO, OBO.replace("\n\n", "\n"), OBO.replace("\n", "\n\n  ")])
def test_obo(text):
    is_a = ["labels X:1 X:2 X:3", "X:1 :- X:2  # cell :- nerve céll"]
    assert imported(text) == is_a
    assert imported(text, "--part-of") == [*is_a, "X:2 :- X:3  # nerve céll :- axon"]


@pytest.mark.parametrize("text", [PAIRS, PATHS, DAG, OBO], ids=["pairs", "paths", "arff", "obo"])
def test_how_a_file_was_saved_changes_nothing(text):
    expected = imported(text)
    retyped = [text.replace("\n", end) for end in ("\r\n", "\r")] + [text.replace(" ", gap) for gap in ("\xa0", "  ")]
    encoded = [text.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")]
    for content in [*retyped, *encoded, text.rstrip(), unicodedata.normalize("NFD", text)]:
        assert imported(content) == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", (), "in: error: found no hierarchy"),
        ("child,parent\n", (), "in: error: the hierarchy has no labels"),
        ("cat,animal\n", (), "in:1:1: error: cannot tell the child from the parent"),
        ("a/b\nb/c\n", (), "in:1:1: error: these entries could be paths or pairs"),
        (ARFF.format("a/b,c/d"), (), "in:3:31: error: these entries could be paths or pairs"),
        (ARFF.format("a,a//b"), (), "in:3:33: error: this entry has an empty name"),
        ("@relation r\n@data\n", (), "in: error: the header has no"),
        (PAIRS, ("--layout", "parent-child"), "in:1:1: error: the header says child-parent"),
        (PAIRS + "a,b,c\n", (), "in:6:1: error: this row has 3 cells"),
        (PAIRS + '"a,b\nc,d\n', (), "in:6:1: error: cannot read this row"),
        (table(["ab", "bc", "ca", "da"]), (), "in:4:1: error: this link closes a cycle, from child to parent: c -> a"),
        ("[Term]\nname: a\n", (), "in:1:1: error: this term has no id"),
        ("[Term]\nid: a\nid: b\n", (), "in:3:1: error: this term already has an id"),
        ("[Term]\nid: a\nrelationship: part_of\n", (), "in:3:1: error: expected `relationship: type id`"),
        pytest.param("a/" * 20_000, (), "in:1:1: error: the names pass the limit", id="deep path"),
    ],
)
def test_errors_are_located_and_keep_the_old_output(text, options, message):
    result = run(text, *options)
    assert (result.exit_code, result.stdout, Path("out").read_text()) == (1, "", "old")
    assert result.stderr.startswith(message)


@pytest.mark.parametrize(
    ("text", "options", "warning", "labels"),
    [
        (table(["aa", "ba"]), (), "in:2:1: warning: a is its own parent", "a b"),
        (table(["ba", "cA"]), (), "in:3:1: warning: A looks like a", "b a c A"),
        (table([("a", "NULL"), "ba"]), (), "in:2:1: warning: the parent NULL is read as an empty cell", "a b"),
        (table(["ba", ("Total", "")]), (), "in:3:1: warning: Total has no parent and no child", "b a Total"),
        ("x,y\nb,a\n", ("--layout", "child-parent"), "in:1:1: warning: this row is read as labels", "x y b a"),
        ("[Term]\nid: a\nis_a: b\n", (), "in:2:1: warning: the parent b has no [Term]", "a b"),
        (OBO + "[Term]\nid: a\nis_a: X:4\n", (), "the parent X:4 is obsolete", "X:1 X:2 X:3 a"),
    ],
)
def test_doubtful_rows_get_a_warning(text, options, warning, labels):
    assert imported(text, *options, warning=warning)[0] == f"labels {labels}"


def test_labels_keep_their_columns_and_implications():
    lines = imported(PAIRS, *model("lion", "rock", "animal"), warning="lacks 1 label, left without rules: rock")
    assert lines == ["labels lion rock animal", "animal :- lion"]
    assert "none of these labels is in the hierarchy" in run(PAIRS, *model("rock", "tree")).stderr


def test_a_long_chain_of_missing_labels():
    tops = [f"top{level}" for level in range(5_000)]
    chain = [(f"m{level}", parent) for level, top in enumerate(tops) for parent in (f"m{level + 1}", top)]
    imported(table(chain), *model("m0", *tops))
    assert [(rule.literals, rule.condition) for rule in parsed().statements] == [
        ((2 * column,), (0,)) for column in range(1, len(tops) + 1)
    ]


@pytest.mark.parametrize("seed", range(24))
def test_random_dags_keep_implications_and_exclude_only_disjoint_siblings(seed):
    rng = random.Random(seed)
    upward = nx.DiGraph([(b, a) for a, b in itertools.combinations("abcdefghij", 2) if rng.random() < 0.25])
    names = rng.sample(sorted(upward), len(upward) - seed % 3)
    imported(table(upward.edges), *model(*names), "--exclusive-siblings")
    written, excluded = nx.empty_graph(names, nx.DiGraph), set()
    for rule in parsed().statements:
        heads, body = ([names[literal // 2] for literal in part] for part in (rule.literals, rule.condition))
        if rule.bound:
            excluded.update(
                map(frozenset, itertools.product(heads, body) if body else itertools.combinations(heads, 2))
            )
        else:
            written.add_edge(*body, *heads)
    for name in names:
        assert nx.descendants(written, name) == nx.descendants(upward, name) & set(names)
    below = {name: nx.ancestors(upward, name) | {name} for name in names}
    parents = {name: set(written[name]) or {None} for name in names}
    assert excluded == {
        frozenset((a, b))
        for a, b in itertools.combinations(names, 2)
        if parents[a] & parents[b] and not below[a] & below[b]
    }


def test_names_stay_text():
    names = ["or", "n3", "7", 'a" :- "b', "x # y", "back\\", "\x1b[2J", "\u202eab", "p cnf 1 1", "c7", "a:-b", "1.5"]
    with open("table", "w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([("child", "parent"), *itertools.pairwise(names)])
    imported(Path("table").read_bytes())
    assert (parsed().labels.names, len(parsed().statements)) == (tuple(names), len(names) - 1)
    assert all(line.isprintable() for line in imported(OBO.replace("nerve", "\x1b\u2028not X:1\x85")))
    assert len(parsed().statements) == 1


def test_arbitrary_bytes_give_readable_rules_or_an_error():
    rng = random.Random(0)
    statuses = set()
    for _ in range(200):
        data = bytearray(rng.choice([PAIRS, PATHS, DAG, OBO, ""]).encode())
        for _ in range(rng.randint(1, 5)):
            at = rng.randint(0, len(data))
            noise = rng.choice([rng.randbytes(rng.randint(0, 6)), bytes(rng.choices(b'\n\t ,;/"\\:!{}[]@', k=2))])
            data[at : at + rng.randint(0, 6)] = noise
        result = run(bytes(data), *rng.choice([(), ("--part-of", "--exclusive-siblings"), ("--layout", "paths")]))
        statuses.add(result.exit_code)
        assert "error: " in result.stderr if result.exit_code else parsed().labels.names
    assert statuses == {0, 1}


def test_torch_is_not_imported():
    Path("in").write_text(OBO)
    script = (
        "import sys; from shieldc.compiler.cli.main import main;"
        "main(['import', 'in', '-o', 'out'], standalone_mode=False); print('torch' in sys.modules)"
    )
    first, *_, last = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert (first, last) == ("out: 3 labels, 1 rule", "False")


@pytest.mark.parametrize(
    ("kind", "numbered", "label_count", "rule_count"), [("FUN", "funcat.txt", 499, 481), ("GO", "go.txt", 4126, 5827)]
)
def test_public_hierarchies(kind, numbered, label_count, rule_count):
    paths = sorted(data_file("hmc").glob(f"cellcycle_{kind}.*.arff"))
    hierarchy = import_hierarchy(paths[0])
    assert (len(hierarchy.names), len(hierarchy.edges)) == (label_count, rule_count)
    upward = nx.empty_graph(label_count, nx.DiGraph)
    upward.add_edges_from(hierarchy.edges)

    # The numbered files put parents first and break ties by name; a tree's paths already come in that order.
    order = list(nx.lexicographical_topological_sort(upward.reverse(), key=hierarchy.names.__getitem__))
    assert (order == sorted(order)) == (kind == "FUN")
    published = [line.split() for line in data_file(f"hmc/{numbered}").read_text().splitlines()]
    assert set(hierarchy.edges) == {(order[int(child)], order[int(parent)]) for _, parent, _, child in published}

    closed = {name: [label, *nx.descendants(upward, label)] for label, name in enumerate(hierarchy.names)}
    rows = [row for path in paths for row in path.read_text().split("@DATA")[1].split()]
    truth = torch.zeros(len(rows), label_count)
    for number, row in enumerate(rows):
        truth[number, [label for name in row.rpartition(",")[2].split("@") for label in closed[name]]] = 1
    shield = shieldc.compile(text=hierarchy.text)
    assert shield.satisfied(truth).all()
    assert not shield.satisfied(1 - truth[:1]).all()
