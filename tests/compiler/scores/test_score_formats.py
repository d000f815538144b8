"""`apply`, `explain` and `evaluate` on Parquet, gzip and annotations; and monitoring."""

import csv
import gzip
import io
import json
import os
import subprocess
import sys
import zipfile
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import dask.dataframe
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from random_rules import random_rule_set
from score_commands import run, saved

import shieldc
from shieldc.compiler.scores import tables

RULES = "labels tools saws\ntools :- saws\n"
SCORES = "id,tools,saws\n007,0.25,0.75\nb,0.375,0.125\n"
CORRECTED = SCORES.replace("0.25", "0.75")


@pytest.fixture(autouse=True)
def _beside_a_shield(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(RULES, order="as-written")


def applied(scores, output="out.csv"):
    Path("in.csv").write_bytes(scores.encode())
    run(f"in.csv -o {output}")
    return Path(output).read_bytes().decode()


def refusal(arguments):
    error = run(arguments, 1).stderr
    assert not any(Path().glob("out*"))
    return error


@pytest.mark.parametrize(
    "header",
    [
        "id,prob_tools,prob_saws",
        "id,tools_score,saws_score",
        "id,P(tools),P(saws)",
        "probId,probTools,probSaws",
        "id,score: Tools,score: SAWS",
        "Scores for tools\nprob_id,prob_tools,prob_saws",
    ],
)
def test_a_common_prefix_or_suffix_is_matched(header):
    assert applied(f"{header}\na,0.2,0.9\n") == f"{header.splitlines()[-1]}\na,0.9,0.9\n"


def test_prefixes_are_never_guessed():
    assert applied("p_tools,p_saws,saws,tools\n0,1,0.9,0.2\n").endswith("\n0,1,0.9,0.9\n")
    os.remove("out.csv")
    for header, message in (
        ("prob_tools,prob_saws,true_saws,true_tools", 'the columns "prob_*" and "true_*" each name every label'),
        ("prob_tools,prob_swas,c,d", "no column for saws"),
        ("toolshed,sawshed,c,d", "no column for tools, saws"),
        ("x_0,x_1,c,d", "no column for tools, saws"),
    ):
        Path("in.csv").write_text(f"{header}\n0.2,0.9,1,1\n")
        assert message in refusal("in.csv -o out.csv")
        pd.read_csv("in.csv").to_parquet("in.parquet")
        assert message in refusal("in.parquet -o out.csv")
    Path("in.csv").write_text("id,p_tools,p_saws\na,,0.9\n")
    assert "column tools: the score is missing" in refusal("in.csv -o out.csv")
    saved("0 :- 1", order="as-written")
    Path("in.csv").write_text("p0,p1,p2\n0.1,0.2,0.9\n")
    assert "no column for y_0, y_1" in refusal("in.csv -o out.csv")
    assert applied("LABEL_1,LABEL_0\n0.9,0.2\n") == "LABEL_1,LABEL_0\n0.9,0.9\n"


@pytest.mark.parametrize(("false", "true"), [("0", "1"), ("False", "True"), ("FALSE", "TRUE"), ("false", "true")])
def test_annotations_in_text_keep_their_spelling(false, true):
    assert applied(f"id,tools,saws\na,{false},{true}\n") == f"id,tools,saws\na,{true},{true}\n"
    run("in.csv -o out.parquet")
    assert pq.read_table("out.parquet").to_pylist() == [{"id": "a", "tools": 1, "saws": 1}]
    assert pq.read_schema("out.parquet").field("tools").type == (pa.int64() if true == "1" else pa.bool_())


@pytest.mark.parametrize("dtype", ["<i8", "u1", ">i2", "?"])
def test_annotations_come_back_in_their_type(dtype):
    np.save("in.npy", np.asfortranarray(np.array([[0, 1], [0, 0]], dtype)))
    for scores, output in (("in.npy", "a.npy"), ("in.npy", "a.parquet"), ("a.parquet", "b.npy"), ("in.npy", "a.csv")):
        run(f"{scores} -o {output}")
    expected = np.array([[1, 1], [0, 0]], dtype.lstrip(">"))
    for found in (np.load("a.npy"), np.load("b.npy"), pd.read_parquet("a.parquet").to_numpy()):
        np.testing.assert_array_equal(found, expected, strict=True)
    assert Path("a.csv").read_text().split()[1] == ("True,True" if dtype == "?" else "1,1")
    assert "tools: 0" in run("in.npy --row 0", command="explain").stdout


@pytest.mark.parametrize("repair", ["ordered", "optimal", "nearest"])
@pytest.mark.parametrize("options", [{}, {"scores": "logits"}, {"threshold": 0.9, "detection_label": True}], ids=str)
def test_corrected_annotations_obey_the_rules_and_valid_ones_stay(repair, options, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_VALUES", 500)
    monkeypatch.setattr(tables, "FEWEST_ROWS", 16)
    rules = random_rule_set(3)
    shield = saved(rules.text, num_labels=rules.num_labels, repair=repair, **options)
    given = np.random.default_rng(0).integers(0, 2, (300, len(shield.labels)))
    np.save("in.npy", given)
    summary = json.loads(run("in.npy -o out.npy --json").stdout)
    found = np.load("out.npy")
    is_logit = "scores" in options
    before, after = (shield.satisfied(torch.tensor(each - 0.5 * is_logit)).all(1).numpy() for each in (given, found))
    assert after.all()
    assert 0 < summary["invalid_rows"] == summary["changed_rows"] == (~before).sum()
    np.testing.assert_array_equal(found[before], given[before], strict=True)
    written = pd.DataFrame(given.astype(bool) if is_logit else given, columns=shield.labels).to_csv(index=False)
    assert applied(written) == pd.DataFrame(found.astype(bool if is_logit else int), columns=shield.labels).to_csv(
        index=False
    )


def test_what_only_looks_like_annotations():
    np.save("in.npy", np.array([[0, 1], [-1, 1]]))
    assert "row 1 (counted from 0), column tools: an annotation is 0 or 1, found -1" in refusal("in.npy -o out.npy")
    saved("softmax kind: a, b\nnot a or not b")
    np.save("in.npy", np.array([[0, 0]]))
    assert "one true class, found 0" in refusal("in.npy -o out.npy")
    saved("labels tools saws\ntools <-> saws", repair="nearest")
    assert applied("tools,saws\n0.25,0.5625\n0,1\n").split()[2] == "0.49,0.49"
    assert applied("tools,saws\n" + "0,0\n" * 200 + "0.25,0.5625\n").endswith("0,0\n0.40625,0.40625\n")
    run("in.csv -o out.parquet")
    assert pq.read_table("out.parquet")["saws"][-1].as_py() == 0.40625
    saved(RULES, scores="logits")
    Path("in.csv").write_text("tools,saws\n0,1\n")
    assert "read as a logit" in run("in.csv --dry-run").stderr


def rich_table():
    columns = {
        "saws": pa.array([0.75, 0.1], pa.float32()),
        "id": ["007", 'a, "b"\nc'],
        "seen": [datetime(2024, 1, 2, 3, 4, 5), None],
        "day": [date(2024, 1, 2), None],
        "took": [timedelta(days=1), None],
        "kind": pa.array(["x", "y"]).dictionary_encode(),
        "box": [[1, 2], None],
        "price": [Decimal("1.50"), None],
        "raw": [b"\xff", None],
        "n": pa.array([None, 3], pa.uint8()),
        "tools": [0.25, 1.0],
    }
    return pa.table(columns, metadata={"made": "here"})


def test_parquet_keeps_its_columns_types_and_metadata():
    pq.write_table(rich_table(), "in.parquet", row_group_size=1)
    run("in.parquet -o out.parquet")
    expected = pq.read_table("in.parquet").set_column(10, "tools", [[0.75, 1.0]])
    found = pq.read_table("out.parquet")
    assert (found.to_pylist(), found.schema, found.schema.metadata) == (
        expected.to_pylist(),
        expected.schema,
        {b"made": b"here"},
    )
    assert "tools: 0.25 -> 0.75" in run("in.parquet --row 0", command="explain").stdout
    assert "the file has 2 rows" in run("in.parquet --row 2", 1, "explain").stderr
    run("in.parquet -o out.csv.gz")
    expected_text = (
        "saws,id,seen,day,took,kind,box,price,raw,n,tools\n"
        '0.75,007,2024-01-02 03:04:05.000000,2024-01-02,"1 day, 0:00:00",x,"[1, 2]",1.50,ff,,0.75\n'
        '0.1,"a, ""b""\nc",,,,y,,,,3,1.0\n'
    )
    with gzip.open("out.csv.gz", "rt", newline="") as stream:
        assert list(csv.reader(stream)) == list(csv.reader(io.StringIO(expected_text)))
    assert "other columns are left out" in run("in.parquet -o out.npy").stderr
    pq.write_table(rich_table()[:0], "in.parquet")
    run("in.parquet -o out.parquet")
    assert pq.read_table("out.parquet").schema == expected.schema


@pytest.mark.parametrize("repair", ["ordered", "optimal", "nearest"])
@pytest.mark.parametrize("dtypes", [["f2"], ["f4"], ["f8"], ["f4", "f8", "?", "i1"]], ids=str)
def test_parquet_obeys_the_rules_in_every_type_and_as_text(repair, dtypes):
    rules = random_rule_set(3)
    shield = saved(rules.text, num_labels=rules.num_labels, repair=repair, threshold=0.3)
    values = np.random.default_rng(0).choice([0, 0.3, 0.3 + 1e-9, 0.3 - 1e-9, 0.5, 0.7, 1], (rules.num_labels, 200))
    columns = [column.astype(dtypes[label % len(dtypes)]) for label, column in enumerate(values)]
    pq.write_table(pa.table(columns, shield.labels), "in.parquet")
    run("in.parquet -o out.parquet")
    run("in.parquet -o out.csv")
    assert pq.read_schema("out.parquet") == pq.read_schema("in.parquet")
    stored, written = pd.read_parquet("out.parquet"), pd.read_csv("out.csv", engine="pyarrow")
    for frame, dtype in ((stored, dtypes[0]), (stored, "f8"), (written, "f4"), (written, "f8")):
        assert shield.satisfied(torch.from_numpy(frame.to_numpy(dtype).copy())).all()


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ([0.1, None], "row 1 (counted from 0), column tools: the score is missing"),
        ([0.1, 1.5], "row 1 (counted from 0), column tools: 1.5 is not a probability"),
        (["0.1", "0.2"], "the column tools holds string; cast it"),
        (np.zeros(2, "f2"), "cast the labels' columns to one type"),
    ],
)
def test_faults_in_parquet(tools, message):
    pq.write_table(pa.table({"tools": tools, "saws": [0.1, 0.2]}), "in.parquet")
    assert message in refusal("in.parquet -o out.parquet")


def test_text_becomes_parquet_with_the_types_that_lose_nothing(monkeypatch):
    monkeypatch.setattr(tables, "BATCH_VALUES", 1)
    monkeypatch.setattr(tables, "FEWEST_ROWS", 16)
    rows = "1,1,1.5,True,1.10,0.25,0.75,\n" * 150 + "007,,2.0,False,2,0.25,0.125,\n"
    Path("in.csv").write_text(f"# run 7\nid,n,x,ok,code,tools,saws,\n{rows}")
    run("in.csv -o out.parquet")
    found = pq.read_table("out.parquet")
    assert list(map(str, found.schema.types)) == [
        "string",
        "int64",
        "double",
        "bool",
        "string",
        "double",
        "double",
        "string",
    ]
    assert list(found.to_pylist()[0].values()) == ["1", 1, 1.5, True, "1.10", 0.75, 0.75, ""]
    assert list(found.to_pylist()[-1].values()) == ["007", None, 2.0, False, "2", 0.25, 0.125, ""]


@pytest.mark.parametrize("first", [".csv.zst", ".tsv.gz", ".parquet", ".npy.xz"])
@pytest.mark.parametrize("second", [".CSV.GZ", ".tsv", ".pq", ".npy"])
def test_every_format_becomes_every_other(first, second):
    Path("in").write_text(SCORES)
    run(f"in -o a{first}")
    run(f"a{first} -o b{second}")
    expected = pd.read_csv(io.StringIO(CORRECTED))
    if second == ".npy":
        np.testing.assert_array_equal(np.load("b.npy"), expected.iloc[:, 1:].to_numpy(), strict=True)
    else:
        found = pd.read_parquet("b.pq") if second == ".pq" else pd.read_csv(f"b{second}", sep=",\t"[second == ".tsv"])
        pd.testing.assert_frame_equal(found, expected.iloc[:, int("npy" in first) :])


def test_the_delimiter_follows_the_suffix():
    scores = '# a, b\nid;tools;saws\n"x;y";0,25;0,75\n'
    assert applied(scores, "out.tsv") == "id\ttools\tsaws\nx;y\t0,75\t0,75\n"
    run("out.tsv -o back.csv")
    assert Path("back.csv").read_text() == 'id,tools,saws\n"x;y","0,75","0,75"\n'
    for output in ("out.csv", "out.txt", "out.v2"):
        assert applied(scores, output) == 'id;tools;saws\n"x;y";"0,75";"0,75"\n'
    assert applied(SCORES.replace(",", "\t")) == CORRECTED.replace(",", "\t")


@pytest.mark.slow
def test_gzip_and_parquet_go_through_pipes():
    pd.read_csv(io.StringIO(SCORES)).to_parquet("in.parquet")
    program = "from shieldc.compiler.cli.main import main; main()"
    data = gzip.compress(Path("in.parquet").read_bytes())
    command = [sys.executable, "-c", program, "apply", "shield.c", "-", "-o", "-", "--json"]
    result = subprocess.run(command, input=data, capture_output=True, check=True)
    assert pd.read_parquet(io.BytesIO(result.stdout)).to_csv(index=False) == CORRECTED
    assert json.loads(result.stderr)["changed_rows"] == 1


def test_formats_that_are_not_read_or_written_are_named():
    Path("in").write_text(SCORES)
    for suffix, advice in ((".xlsx", ".csv"), (".json", ".parquet"), (".csv.zip", ".csv.gz"), (".parquet.gz", ".gz")):
        (line,) = refusal(f"in -o out{suffix}").splitlines()
        assert advice in line.partition(";")[2]
    for member, name in (("[Content_Types].xml", "Excel workbook"), ("opendocument.spreadsheet", "OpenDocument")):
        with zipfile.ZipFile("in", "w") as book:
            book.writestr(member, "")
        (line,) = refusal("in -o out.csv").splitlines()
        assert name in line
        assert "save the sheet as CSV" in line
    pq.write_table(rich_table(), "whole")
    for data, message in ((gzip.compress(SCORES.encode()), "cut short"), (Path("whole").read_bytes(), "Parquet file")):
        Path("in").write_bytes(data[:-9])
        assert message in refusal("in -o out.csv")


def test_evaluate_reads_parquet_and_gzip_and_checks_their_ids():
    scores, truth = pd.read_csv(io.StringIO(SCORES)), pd.DataFrame({"saws": [True, None], "tools": [1, 0]})
    scores.rename(columns={"tools": "p_tools", "saws": "p_saws"}).to_csv("scores.csv.gz", index=False)
    truth.assign(id=scores["id"]).to_parquet("truth.parquet")
    expected = shieldc.evaluate_scores("shield.c", scores, [[1, 1], [0, -1]])
    assert json.loads(run("scores.csv.gz truth.parquet --json", command="evaluate").stdout) == expected
    truth.assign(id=["7", "b"]).to_parquet("truth.parquet")
    assert "the column id holds `7`" in run("scores.csv.gz truth.parquet", 1, "evaluate").stderr


def test_a_dry_run_reports_what_a_real_one_does_and_writes_nothing():
    saved(RULES + "cheap: not tools or not saws\n", order="as-written")
    Path("in").write_text(SCORES)
    assert run("in --dry-run").stdout.startswith("wrote nothing (dry run): ")
    dry = json.loads(run("in -o out.csv --dry-run --json").stdout)
    assert sorted(os.listdir()) == ["in", "shield.c"]
    assert json.loads(run("in -o out.csv --json").stdout) == dry | {"output": "out.csv"}
    assert "--dry-run" in run("in", 2).stderr
    saved(RULES, order="as-written")
    assert json.loads(run("in --dry-run --json").stdout) == {
        "output": None,
        "rows": 2,
        "changed_rows": 1,
        "changed_scores": 1,
        "flipped_rows": 1,
        "flipped_labels": 1,
        "invalid_rows": 1,
        "rules": [{"place": "line 2", "rule": "tools :- saws", "rows": 1}],
        "labels": [{"label": "tools", "changed": 1, "flipped": 1}, {"label": "saws", "changed": 0, "flipped": 0}],
    }


def test_a_folder_of_partitioned_parquet_keeps_its_rows_in_order_and_its_partitions():
    for number, zone in ((10, "007"), (2, "007"), (1, "a%2Fb"), (3, "__HIVE_DEFAULT_PARTITION__")):
        (folder := Path(f"in/year=2024/zone={zone}")).mkdir(parents=True, exist_ok=True)
        columns = {"id": [number], "note": [None if number == 2 else "x"], "tools": [0.25], "saws": [0.75]}
        pq.write_table(pa.table(columns), folder / f"part.{number}.parquet")
        (folder / f".part.{number}.parquet.crc").write_text("crc")
    Path("in/_SUCCESS").touch()
    run("in -o out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {
        "id": [2, 10, 3, 1],
        "note": [None, "x", "x", "x"],
        "tools": [0.75] * 4,
        "saws": [0.75] * 4,
        "year": [2024] * 4,
        "zone": ["007", "007", None, "a/b"],
    }
    assert "a part of the input" in run("in -o in/out.parquet", 1).stderr
    Path("empty").mkdir()
    assert "a folder that holds only Parquet files" in run("empty --dry-run", 1).stderr


def test_a_folder_that_dask_wrote():
    frame = pd.DataFrame({"tools": 0.25, "saws": np.linspace(0.3, 0.9, 24)}).rename_axis("id")
    dask.dataframe.from_pandas(frame, npartitions=12).to_parquet("in", write_metadata_file=True)
    run("in -o out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), frame.assign(tools=frame["saws"]))


@pytest.mark.parametrize(
    ("unit", "moment"), [("us", "9999-12-31 23:59:59.999999"), ("ns", "2024-01-02 03:04:05.123456789")]
)
def test_int96_timestamps_keep_their_values(unit, moment):
    seen = pa.array([moment, None]).cast(pa.timestamp(unit))
    table = pa.table({"seen": seen, "tools": [0.25, 0], "saws": [0.75, 0]})
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    run("in.parquet -o out.parquet")
    run("in.parquet -o out.csv")
    assert pq.read_table("out.parquet")["seen"].chunk(0) == seen
    assert moment in Path("out.csv").read_text()


def test_a_named_range_index_is_kept():
    frame = pd.DataFrame({"tools": [0.25, 0.5], "saws": [0.75, 0.125]}, pd.RangeIndex(10, 14, 2, name="id"))
    frame.to_parquet("in.parquet", row_group_size=1)
    run("in.parquet -o out.parquet")
    run("in.parquet -o out.csv")
    for found in (pd.read_parquet("out.parquet"), pd.read_csv("out.csv", index_col="id")):
        pd.testing.assert_frame_equal(found, frame.replace(0.25, 0.75))


def test_parquet_needs_no_pandas():
    pq.write_table(rich_table(), "in.parquet")
    pd.DataFrame({"label": ["saws"], "score": [0.75]}).rename_axis("id").to_parquet("long.parquet")
    program = """
import sys
class NoPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoPandas())
from shieldc.compiler.cli.main import main
for words in ("in.parquet -o a.parquet", "in.parquet -o a.csv", "a.csv -o b.parquet", "long.parquet --long -o b.csv"):
    assert not main(["apply", "shield.c", *words.split()], standalone_mode=False)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert pq.read_table("b.parquet")["tools"].to_pylist() == [0.75, 1.0]
    assert Path("b.csv").read_text() == "label,score,id\nsaws,0.75,0\ntools,0.75,0\n"


def test_a_range_index_that_does_not_fit_the_rows_is_not_invented():
    frame = pd.DataFrame({"tools": 0.25, "saws": [0.75, 0.125], "part": ["b", "a"]}).rename_axis("id")
    pq.write_table(pa.table(frame)[1:], "in.parquet")
    run("in.parquet -o out.csv")
    assert Path("out.csv").read_text() == "tools,saws,part\n0.25,0.125,a\n"


def test_a_file_stays_in_one_encoding():
    saved("labels café thé\ncafé :- thé", order="as-written")
    Path("in.csv").write_text("café,thé,où\n0.25,0.75,là\n", "cp1252")
    run("in.csv -o out.tsv")
    assert Path("out.tsv").read_text("cp1252") == "café\tthé\toù\n0.75\t0.75\tlà\n"
    Path("in.csv").write_text("a,café,0.25\nb,thé,0.75\n", "cp1252")
    run("in.csv --long -o out.csv")
    assert Path("out.csv").read_text("cp1252") == "a,café,0.25\nb,thé,0.75\nb,café,0.75\n"
