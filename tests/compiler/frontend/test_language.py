"""The rule language: names, groups, tags and DIMACS, and what is said when they are misused."""

import ast
import itertools
import random
import warnings

import pytest
import torch
from random_rules import awkward_scores, random_statement
from reference import holds, truth_table
from support import as_target, data_file

import shieldc
from shieldc.compiler.frontend.reader import read_rules
from shieldc.compiler.frontend.source import text_source
from shieldc.runtime.stored.format_rules import format_label, format_statement
from shieldc.runtime.stored.rules import Labels

AWKWARD_NAMES = [
    *("cat", "GO:0003674", "café", "猫", "बिल्ली", "traffic light", "two  spaces", "01/03", "3", "n3", "y_3"),
    *("not", "OR", "at most", "labels", "a:-b", "# no comment", 'say "hi"', "back\\slash", "line\nbreak", "a>=b"),
    *(
        "</script><b>",
        "=1+1",
        '"); x = (',
        "'''",
        '"""',
        "{{ 7*7 }}",
        "cr\rlf",
        "\u202eright",
        "x\u2028y",
        "*/",
        "\x00x",
    ),
]


def read(text):
    return read_rules(text_source("rules", text), (), None, lambda warning: None)


def error_of(text, **options):
    with pytest.raises(shieldc.ShieldError) as caught:
        shieldc.compile(text=text, **{"seed": 0} | options)  # Ordered repair spells groups out.
    return str(caught.value)


@pytest.mark.parametrize("seed", range(30))
def test_printing_then_parsing_is_the_identity(seed):
    rng = random.Random(seed)
    labels = Labels(8, tuple(rng.sample(AWKWARD_NAMES, 8)))
    statements = tuple(random_statement(rng, line, 8) for line in range(2, 14))
    declaration = "labels " + " ".join(format_label(label, labels) for label in range(8))
    rules = read("\n".join([declaration, *(format_statement(each, labels) for each in statements)]))
    assert (rules.labels, rules.statements) == (labels, statements)


@pytest.mark.parametrize("seed", range(120))
def test_groups_agree_with_a_truth_table(seed):
    rng = random.Random(seed)
    statements = [random_statement(rng, line, 5) for line in range(rng.randint(1, 4))]
    text = "\n".join(format_statement(each, Labels(5)) for each in statements)
    table = truth_table(5)
    expected = torch.tensor([[holds(each, row) for each in statements] for row in table.tolist()])
    assert [each.is_tautology for each in statements] == expected.all(0).tolist()
    if not expected.all(1).any():
        assert "no labelling obeys" in error_of(text, num_labels=5)
        return
    shield = shieldc.compile(text=text, num_labels=5, order="random", seed=seed)
    scores = table * 0.6 + 0.2
    assert torch.equal(shield.satisfied(scores), expected)
    # A labelling is kept exactly if it is valid, and every output is valid.
    assert torch.equal(((shield(scores) > 0.5) == table).all(1), expected.all(1))
    for row in (shield(awkward_scores(5, seed=seed)) > 0.5).tolist():
        assert all(holds(each, row) for each in statements)


@pytest.mark.parametrize(
    "spelling",
    [
        "2 :- 0 n1",
        "y_2 :- y_0, not y_1.",
        "0.014 2 :- 0 n1 ",
        "c7 y_2 or not y_0 or y_1",
        "2 OR NOT 0 Or not n1  # a comment",
        ":- n2, 0, n1",
        "at least 1 of 1, 2 :- 0",
        "AT  MOST 1 OF n1 n2:-0",
        'labels a b\nlabels "c d"\n"c d" :- a, not b',
        "c:-a,not b\nlabels a, b, c",
        "p cnf 3 1\n3 -1\n 2 0\n%\n0\n",
        "c comment\np wcnf 3 1 9\n9 -1 2 3 0",
        "c the form without a header\nh -1 2 3 0",
    ],
)
def test_every_spelling_means_the_same(spelling):
    assert shieldc.compile(text=spelling, repair="ordered")(torch.tensor([0.9, 0.25, 0.1])).tolist() == pytest.approx(
        [0.9, 0.25, 0.75]
    )


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("animal :- cat", "1:1", "declare names"),
        ("labels animal cat\nanimal :- cta", "2:11", "did you mean cat?"),
        ("labels animal cat\nAnimal :- cat", "2:1", "did you mean animal?"),
        ("labels a b a", "1:12", "already names column 0"),
        ("labels a n3", "1:10", 'write "n3"'),
        ("labels a or", "1:10", "keyword"),
        ("labels a b c\na b :- c", "2:1", "cannot be a tag"),
        ("labels a b c\na, b :- c", "2:2", "ambiguous"),
        ("labels traffic-light", "1:15", "double quotes"),
        ("labels \u201ctraffic light\u201d", "1:8", "straight double quotes"),
        ('labels "open', "1:8", "never closed"),
        ('labels "a\\q"', "1:8", "JSON's escapes"),
        ("y_0 - y_1 >= 0", "1:11", "linear constraints"),
        ("0 1", "1:1", "missing"),
        ("0 or", "1:5", "expected a label"),
        ("at most few of 0, 1", "1:9", "whole number"),
        ("at most 1 of 0, 1, y_0", "1:20", "twice"),
        ("ordering 0 1\nordering 1 0", "2:1", "already"),
        ("0 :- 99999999999", "1:6", "limit of 500,000 labels"),
        ("0 :- " + "9" * 5000, "1:6", "limit of 500,000 labels"),
        ("at most 50 of " + " ".join(map(str, range(100))), "1:1", "limit of 1,000,000 rules"),
        ("p cnf 2 1\n1 3 0", "2:3", "past the last"),
        ("p cnf 2 1\n1 x 0", "2:3", "expected a number"),
        ("p cnf 2 1\n1 2", "2:1", "no closing 0"),
        ("p cnf 2 2\n1 0\n0", "3:1", "can never hold"),
        ("p cnf two 1", "1:1", "expected `p cnf"),
        ("p wcnf 2 2 9\n9 1 0\n3 1 2 0", "3:1", "soft clause"),
        ("1 -2 0\n2 0", "1:1", "lacks its `p cnf` header"),
    ],
    ids=lambda value: value[:24],
)
def test_errors_point_at_the_cause(text, place, words):
    headline = error_of(text).splitlines()[0]
    assert headline.startswith(f"<text>:{place}: error: ")
    assert words in headline


def test_all_errors_are_reported_at_once():
    lines = error_of("labels a b\na or\nb :- c\n\na :- b\n:- ?\n").splitlines()
    assert [line.split(":")[1] for line in lines if "error" in line] == ["2", "3", "6"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("5 0 :- 1", "`5` is read as a tag"),
        ("rule 0 :- 1", "`rule` is read as a tag"),
        ("# nothing\n", "changes nothing"),
    ],
)
def test_doubtful_input_compiles_with_a_warning(text, words):
    with pytest.warns(shieldc.ShieldWarning, match=words):
        shield = shieldc.compile(text=text, num_labels=2)
    assert shield(torch.tensor([0.9, 0.2])).tolist() == pytest.approx([0.9, 0.2])


def test_a_dimacs_file_that_is_cut_short_is_refused():
    with pytest.raises(shieldc.ShieldError, match="promises 5 clauses, but there are 1"):
        shieldc.compile(text="p cnf 2 5\n1 -2 0")


@pytest.mark.sample(1)
def test_names_never_change_the_generated_code(tmp_path, target):
    rules = "\n".join(f"{label} :- {label + 1}" for label in range(len(AWKWARD_NAMES) - 1))
    named, plain = shieldc.compile(text=rules, labels=AWKWARD_NAMES), shieldc.compile(text=rules)
    scores = torch.rand(5, len(AWKWARD_NAMES))
    assert torch.equal(as_target(named, target, tmp_path)(scores), plain(scores))
    sources = []
    for shield in (named, plain):
        shield.save(tmp_path / "shield.py")
        sources.append((tmp_path / "shield.py").read_text(encoding="utf-8"))
    # Only the last three statements may differ, and they are lists of plain strings.
    (*code, labels, rules, outputs), (*plain_code, _, _, _) = (ast.parse(source).body for source in sources)
    assert list(map(ast.dump, code)) == list(map(ast.dump, plain_code))
    assert (ast.literal_eval(labels.value), ast.literal_eval(rules.value)) == (named.labels, named.rules)
    assert ast.literal_eval(outputs.value) == []
    assert "GO:0003674" in sources[0]
    assert all(line.isprintable() for line in sources[0].split("\n"))


def test_orders_take_names():
    text = 'labels animal "big cat"\nanimal :- "big cat"'
    for order in (["big cat"], "big cat, animal", '"big cat" 0', [1, "animal"]):
        assert shieldc.compile(text=text, order=order)(torch.tensor([0.25, 0.75])).tolist() == [0.75, 0.75]


def test_road_r_reads_the_same_in_its_three_forms(tmp_path):
    folder = data_file("road-r")
    rules, clauses, dimacs = (
        shieldc.compile(folder / name, labels=folder / "labels.txt")
        for name in ("rules.txt", "clauses.txt", "dimacs.txt")
    )
    scores = torch.rand(2000, 41, generator=torch.Generator().manual_seed(0))
    assert torch.equal(rules(scores), clauses(scores))
    assert dimacs.satisfied(dimacs(scores)).all()
    rules.save(tmp_path / "shield.py")
    assert "not Car :- Ped" in (tmp_path / "shield.py").read_text()


def test_small_sudoku_is_always_solved():
    cells = shieldc.compile(data_file("sudoku/sudoku_4.cnf"))(torch.rand(50, 64)).view(50, 4, 4, 4) > 0.5
    assert all((cells.sum(axis) == 1).all() for axis in (1, 2, 3))


@pytest.mark.parametrize("seed", range(8))
def test_arbitrary_bytes_compile_or_raise_shield_error(seed, tmp_path):
    rng = random.Random(seed)
    words = 'labels ordering a b "c" " \\ 0 1 -1 n2 y_1 1.5 :- : , . # or not at most exactly of p cnf wcnf h % [ ] é'
    pieces = [*(word.encode() for word in words.split()), *[b" "] * 20, b"\n", b"\r", b"\xff\xfe", b"\x00", b"\x81"]
    path = tmp_path / "input"
    refused = 0
    for _, role in itertools.product(range(40), ("path", "labels", "order", "threshold")):
        path.write_bytes(
            rng.randbytes(rng.randrange(40)) if seed == 0 else b"".join(rng.choices(pieces, k=rng.randrange(14)))
        )
        options = (
            {"path": path} if role == "path" else {"text": "0 :- 1", role: path if role == "labels" else f"@{path}"}
        )
        try:
            with warnings.catch_warnings(action="ignore", category=shieldc.ShieldWarning):
                shieldc.compile(**options)
        except shieldc.ShieldError as error:
            refused += "error: " in str(error)
    assert refused > 80
