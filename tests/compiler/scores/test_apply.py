"""`shieldc apply`."""

import csv
import io
import json
import os
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from click.testing import CliRunner
from random_rules import awkward_scores, plain_scores, random_rule_set
from support import compile_ordered

import shieldc
from shieldc.compiler.cli.main import main
from shieldc.compiler.scores import tables

RULES = "labels cat dog café\nnot cat or not dog\ncafé :- cat\n"
BEFORE = 'id,dog,note,café,cat\n#1,0.625,"a, ""b""\nc",0.250,0.75\n007,1e-1, Zoë ,0.30,0.2\n'
AFTER = BEFORE.replace("0.625", "0.25").replace("0.250", "0.75")


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    path = tmp_path_factory.mktemp("shields") / "pets.pt"
    compile_ordered(text=RULES).save(path)
    return str(path)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(shield, scores="in", output="out"):
    return CliRunner().invoke(main, ["apply", shield, scores, "-o", output], catch_exceptions=False)


def applied(shield, data):
    Path("in").write_bytes(data)
    result = run(shield)
    assert result.exit_code == 0, result.stderr
    return Path("out").read_bytes()


def saved(text, **options):
    shield = compile_ordered(text=text, **options)
    shield.save("shield.pt")
    return shield


def cells(text, delimiter=","):
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_the_other_cells_and_the_encoding_are_kept(pets, encoding, ending):
    found = applied(pets, BEFORE.replace("\n", ending).rstrip().encode(encoding))
    assert found.startswith("id".encode(encoding))
    assert cells(found.decode(encoding)) == cells(AFTER.replace("\n", ending))


@pytest.mark.parametrize(
    ("save", "delimiter"),
    [
        (lambda text: text.replace(",", "\t"), "\t"),
        (lambda text: text.replace(",", "|"), "|"),
        (lambda text: text.replace(",", ";").replace(".", ","), ";"),
        (lambda text: text.replace("dog", " DOG ").replace("cat", '"cat"').replace("café", "cafe\u0301"), ","),
        (lambda text: text.replace("dog", "1").replace("cat", "y_0").replace("café", "2"), ","),
    ],
)
def test_only_the_changed_scores_are_rewritten(pets, save, delimiter):
    assert cells(applied(pets, save(BEFORE).encode()).decode(), delimiter) == cells(save(AFTER), delimiter)


def test_titles_comments_and_repeated_headers_are_left_out(pets):
    found = applied(pets, f"Scores, run 7\n\n{BEFORE},,,,\n# the end\n\ufeff{BEFORE}".encode())
    assert cells(found.decode()) == cells(AFTER) + cells(AFTER)[1:]


def test_bytes_of_any_code_page_pass_through_however_late_they_come(pets):
    rows = b"cat,dog,caf\xc3\xa9,note\n" + b"0.5e-1,0,1,a\n" * 2000
    assert applied(pets, rows + "0,0,0,、東京\n".encode("cp932")) == rows + "0,0,0,、東京\n".encode("cp932")
    Path("in").write_bytes(rows + "0,0,0,Zoë\n".encode("cp1252"))
    assert run(pets, "in", "out.parquet").exit_code == 0
    assert pq.read_table("out.parquet")["note"][-1].as_py() == "Zoë"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("0.75,0.625,0.9\n", "0.75,0.25,0.9\n"),
        ("Title\n0.75 0.625 0.9\n", "0.75 0.25 0.9\n"),
        ("# dog,cat,café\n0.625,0.75,0.9\n", "# dog,cat,café\n0.25,0.75,0.9\n"),
        ("# dog cat café\n0.625 0.75 0.9\n", "# dog cat café\n0.25 0.75 0.9\n"),
        (",0,1,2\n0,0.75,0.625,0.9\n", ",0,1,2\n0,0.75,0.25,0.9\n"),
        ('"cat" "dog" "café"\n"1" 0.75 0.625 0.9\n', '"cat" "dog" "café"\n1 0.75 0.25 0.9\n'),
        ('"0,75","0,625",0\n', '"0,75","0,25","0,75"\n'),
        ("1;0;0\n0,75;0;0\n", "1;0;1\n0,75;0;0,75\n"),
        ("cat,dog,café\n0.75,0.625,0.9,\n", "cat,dog,café\n0.75,0.25,0.9,\n"),
        (
            'cat,dog,café,a,b\n0,0,0,"Hi" there,"x,""y"" z"\n',
            'cat,dog,café,a,b\n"0","0","0","""Hi"" there","x,""y"" z"\n',
        ),
        ("cat,dog,café\n", "cat,dog,café\n"),
        ('id,cat,dog,café,x\n# 7,1,0,0,"a\nb"\n', 'id,cat,dog,café,x\n"# 7","1","0","1","a\nb"\n'),
    ],
)
def test_other_layouts(pets, before, after):
    assert applied(pets, before.encode()).decode() == after


def test_the_summary_ranks_broken_rules(pets):
    Path("in").write_text("0.9,0.8,0.1\n0.9,0.1,0.1\n,,\n0.3,0.1,0.2\n0.1,0.1,0.2\n")
    result = run(pets)
    assert result.stdout.splitlines() == [
        "wrote out: 3 of 4 rows changed (5 scores); 2 rows broke a rule",
        "most broken, of 2 broken rules:",
        "  2 rows, line 3: café :- cat",
        "  1 row, line 2: not cat or not dog",
    ]
    assert "1 empty row" in result.stderr


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            "cat,dog,café\n0.1,0.2,0.3\n\n0.1,nan,0.3\n",
            "in:4:5: error: row 1 (counted from 0), column dog: the score is NaN",
        ),
        ("0.1,,0.3\n", "row 0 (counted from 0), column dog: the score is missing"),
        ("cat,dog,café\n0.1,0.2\n", "in:2:1: error: this row has 2 cells, not 3"),
        ("0.1,0.2,0.3\n" * 40 + "0.1,1.5,0.3\n", "row 40 (counted from 0), column dog: 1.5 is not a probability"),
        ("0.1,-0.02,0.3\n", "-0.02 is not a probability in [0, 1]; clip or rescale scores such as cosines"),
        ("0.1,0.2,0.3\n0.1,0_1,0.3\n", "expected a number, found `0_1`"),
        ("#DIV/0!,0.2,0.3\n0.1,0.2,0.3\n", "row 0 (counted from 0), column cat: expected a number"),
        ("0.1,0.2,0.3\n#N/A,#N/A,#N/A\n", "found `#N/A`"),
        ("0.1,,\n0.1,0.2,0.3\n", "row 0 (counted from 0), column dog: the score is missing"),
        ("cat,dog,café\n10%,20%,30%\n", "10% is a percentage"),
        ("cat,dog,café\n0,1,0,2,0,3\n", "has 6 cells, not 3"),
        ("cat,dgo,café\n0.1,0.2,0.3\n", "no column for dog; is dgo a misspelling?"),
        ("a,b,c\n0.1,0.2,0.3\n", "no column for cat, dog, café"),
        ("cat,dog,café,dog\n", "names dog twice"),
        ("0.1,0.2,0.3,0.4\n", "4 cells for 3 labels"),
        ("1,2,3\n0.1,0.2,0.3\n", "counts from 1"),
        ('cat,dog,café,note\n0.1,0.2,0.3,"open\n0.1,0.2,0.3,x\n', "in:2:1: error: cannot read this row: a double"),
        ('cat,dog,café,note\n0.1,0.2,0.3,"open\n0.1,0.2,0.3,"x"\n', "a double quote in it is never closed"),
        ("", "no header and no scores"),
        ("PK\x03\x04", "a zip archive"),
        ("ab\x00\x01", "binary data"),
        (np.array([[0.1, 0.2, 0.3]] * 20 + [[0.1, 0.2, np.nan]]), "row 20 (counted from 0), column café"),
        (np.zeros((2, 4)), "shape (..., 3), found (2, 4)"),
        (np.array([[None] * 3]), "Python objects"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "array",
)
def test_faults_are_named_and_leave_the_old_output(pets, data, message, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_VALUES", 1)
    monkeypatch.setattr(tables, "FEWEST_ROWS", 16)
    with open("in", "wb") as stream:
        stream.write(data.encode()) if isinstance(data, str) else np.save(stream, data)
    Path("out").write_text("old")
    result = run(pets)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert (Path("out").read_text(), sorted(os.listdir())) == ("old", ["in", "out"])


def test_damaged_arrays_and_overwriting_are_refused(pets):
    np.save("whole.npy", np.zeros((4, 3)))
    whole = Path("whole.npy").read_bytes()
    for data, message in ((whole[:-1], "cut short"), (whole[:20], "damaged"), (whole * 2, "more data")):
        Path("in").write_bytes(data)
        assert message in run(pets).stderr
    assert "overwrite an input" in run(pets, "whole.npy", "whole.npy").stderr


def test_ambiguous_files_are_refused():
    saved("1 :- 0", scores="logits")
    assert applied("shield.pt", b"1,0\n-inf,2.5\n") == b"1,0\n2.5,2.5\n"
    for text, message in (("0,1\n1,1\n", "a header or scores"), ('0.5,2.5\n"1,234",1.5\n', "1,234 is ambiguous")):
        Path("in").write_text(text)
        assert message in run("shield.pt").stderr


@pytest.mark.parametrize(
    ("shape", "stored", "order"),
    [
        ((50, 3), "<f2", "C"),
        ((50, 3), ">f4", "F"),
        ((5, 9, 3), "<f8", "C"),
        ((5, 9, 3), "<f8", "F"),
        ((3,), "<f4", "C"),
        ((0, 3), "<f4", "C"),
    ],
)
def test_arrays_come_back_as_the_shield_gives_them(pets, shape, stored, order, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_VALUES", 1)
    monkeypatch.setattr(tables, "FEWEST_ROWS", 16)
    scores = np.random.default_rng(0).random(shape).round(1).astype(stored[1:])
    np.save("in.npy", scores.astype(stored, order=order))
    assert run(pets, "in.npy", "out.npy").exit_code == 0
    expected = shieldc.load(pets)(torch.from_numpy(scores)).numpy()
    np.testing.assert_array_equal(np.load("out.npy"), expected, strict=True)


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
@pytest.mark.parametrize(
    "options", [{}, {"threshold": 0.3}, {"detection_forced": True}, {"detection_threshold": 0.3}], ids=str
)
def test_text_obeys_the_rules_in_float32_and_float64(kind, options):
    rules = random_rule_set(len(str(options)) + len(kind))
    shield = saved(rules.text, num_labels=rules.num_labels, order=rules.order, scores=kind, **options)
    width = rules.num_labels + any(name.startswith("detection") for name in options)
    cut = torch.tensor(options.get("threshold") or options.get("detection_threshold", 0.5), dtype=torch.float64)
    close = (cut.logit() if kind == "logits" else cut) + (plain_scores(300, width, torch.float64) - 0.5) * 2e-7
    mixed = torch.where(plain_scores(300, width, seed=1) < 0.5, close, plain_scores(300, width, torch.float64, kind, 2))
    scores = torch.cat([awkward_scores(width, torch.float64, kind), close, mixed])
    applied("shield.pt", "".join(",".join(map(repr, row)) + "\n" for row in scores.tolist()).encode())

    summary = json.loads(CliRunner().invoke(main, ["apply", "shield.pt", "in", "--dry-run", "--json"]).stdout)
    assert [rule["rows"] for rule in summary["rules"]] == (~shield.satisfied(scores)).sum(0).tolist()
    written = torch.from_numpy(np.loadtxt("out", delimiter=","))
    assert shield.satisfied(written).all()
    assert shield.satisfied(written.float()).all()
    torch.testing.assert_close(written, shield(scores), rtol=0, atol=1e-6)
    far = (written - close[0, 0]).abs().minimum((written - (0.0 if kind == "logits" else 0.5)).abs()) > 1e-6
    assert torch.equal(written[far], shield(scores)[far])


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
def test_written_names_are_no_formulas_and_are_read_back(suffix):
    names = ["=1+1", "'=1+1", "</script><b>", '"); x = (', "-a", " @b", "c;+d", "two\nlines", "y_9"]
    saved(f"labels {' '.join(map(json.dumps, names))}\n1 :- 0\n2 :- 1", num_labels=10)
    np.save("in.npy", plain_scores(20, 10).numpy())
    for scores, output in (("in.npy", f"a{suffix}"), (f"a{suffix}", "back.npy"), ("in.npy", "direct.npy")):
        assert run("shield.pt", scores, output).exit_code == 0
    with open(f"a{suffix}", newline="") as stream:
        header = next(csv.reader(stream, delimiter="," if suffix == ".csv" else "\t"))
    assert header == ["'=1+1", "''=1+1", *names[2:4], "'-a", "' @b", "c;'+d", *names[7:], "'y_9"]
    np.testing.assert_array_equal(np.load("back.npy"), np.load("direct.npy"))


def test_memory_does_not_grow_with_the_file(pets, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_VALUES", 1500)
    monkeypatch.setattr(tables, "FEWEST_ROWS", 16)
    peaks = []
    applied(pets, b"0.1,0.2,0.3")  # Loads the modules.
    for rows in (1500, 15_000):
        Path("in").write_text("0.75,0.625,0.1\n" * rows)
        tracemalloc.start()
        assert run(pets).exit_code == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize("delimiter", "\t;|,")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_random_cells_keep_their_text_across_batches(pets, delimiter, quoting, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_VALUES", 1)
    monkeypatch.setattr(tables, "FEWEST_ROWS", 7)
    rng, pieces = random.Random(delimiter), [*'\t;|, "\n\r#é', "\r\n", "END", "0.5", "NA", "007"]
    notes = [["".join(rng.choices(pieces, k=rng.randrange(5))) for _ in range(3)] for _ in range(600)]
    rows = [["id", "cat", "a", "dog", "café", "b"], *([a, "0.750", b, "1e-1", "0.9", c] for a, b, c in notes)]
    csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(rows)
    assert cells(applied(pets, text.getvalue().encode()).decode(), delimiter) == rows
