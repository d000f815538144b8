"""A file gives the same shield however an editor or a spreadsheet saved it."""

import unicodedata

import pytest
import torch

import shieldc

RULES = 'labels café "traffic light" red\ncafé or not red\n"traffic light" :- not café\nat most 1 of red, café\n'
UNDECLARED = RULES.partition("\n")[2]
LABEL_FILES = {
    "lines": "café\ntraffic light\nred\n",
    "header": "café,traffic light,red\n",
    "scores": 'Export, March\n\ncafé;"traffic light";red;\n0,1;0,2;0,3;\n',
    "json": '[\n  "café",\n  "traffic light",\n  "red"\n]\n',
}
FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "tabs": lambda text: text.replace("traffic light", "@").replace(" ", "\t").replace("@", "traffic light").encode(),
    "non-breaking spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "doubled spaces": lambda text: text.replace(" ", "  ").encode(),
    "padded lines": lambda text: text.replace("\n", " \n\n ").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "upper case": lambda text: text.replace(" or ", " OR ").replace("not ", "NOT ").encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "half decomposed": lambda text: text.replace("é", "e\u0301", 1).encode(),
}
SCORES = torch.rand(100, 3, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def expected():
    return shieldc.compile(text=RULES)(SCORES)


@pytest.mark.parametrize("form", FORMS)
def test_rule_files(form, tmp_path, expected):
    (tmp_path / "rules.cnf").write_bytes(FORMS[form](RULES))
    assert torch.equal(shieldc.compile(tmp_path / "rules.cnf")(SCORES), expected)


@pytest.mark.parametrize("form", FORMS)
def test_dimacs_files(form, tmp_path, expected):
    (tmp_path / "rules.txt").write_bytes(FORMS[form]("c café\np cnf 3 3\n1 -3 0\n2 1 0\n-3 -1 0\n"))
    assert torch.equal(shieldc.compile(tmp_path / "rules.txt")(SCORES), expected)


@pytest.mark.parametrize("layout", LABEL_FILES)
@pytest.mark.parametrize("form", FORMS)
def test_label_files(form, layout, tmp_path, expected):
    (tmp_path / "labels").write_bytes(FORMS[form](LABEL_FILES[layout]))
    assert torch.equal(shieldc.compile(text=UNDECLARED, labels=tmp_path / "labels")(SCORES), expected)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('#\n##s\n# a comment\n12" pipe\n', ["#", "##s", '12" pipe']),
        ('sep=;\n" a,b ";c\n', ["a,b", "c"]),
        ('"two\nlines",b\n0.1,0.2\n', ["two\nlines", "b"]),
        ("a,b,a\n0.1\t0.2\t0.3\n", ["a", "b", "a"]),
    ],
)
def test_awkward_label_files(text, names, tmp_path):
    (tmp_path / "labels").write_text(text)
    assert shieldc.compile(text="0 :- 1", labels=tmp_path / "labels").labels == names


def test_names_may_hold_commas_and_brackets(tmp_path):
    (tmp_path / "labels").write_text("[PAD]\ntench, Tinca tinca\ngoldfish\n")
    shield = shieldc.compile(text='not "[PAD]" :- "tench, Tinca tinca"', labels=tmp_path / "labels")
    assert shield(torch.tensor([0.75, 0.75, 0.75])).tolist() == pytest.approx([0.49, 0.49, 0.75])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("n01,cat\nn02,dog\n", "several columns"),
        ("Animals\ncat,dog\n", "several columns"),
        (",cat,dog\n0,0.1,0.2\n", "column 0 has no name"),
        ('cat\n"dog\nbird\n', "labels:2:1: error: cannot read this row"),
        ("cat,dog\n-,-\n0.1,0.2\n", "labels:2:1: error: this row or one above it could be the header"),
        ('{"0": "cat"}', "JSON list"),
        ('["cat",]', "not valid JSON"),
        ("\n", "no labels"),
    ],
)
def test_ambiguous_label_files_are_refused(text, words, tmp_path):
    (tmp_path / "labels").write_text(text)
    with pytest.raises(shieldc.ShieldError, match=words):
        shieldc.compile(text="0 :- 1", labels=tmp_path / "labels")


def test_declared_and_given_labels_must_agree():
    with pytest.raises(shieldc.ShieldError, match="column 0 is a here and b there"):
        shieldc.compile(text="labels a b\na :- b", labels=["b", "a"])
