"""Compressed files open. Formats that shieldc does not read are refused by name, and no others are."""

import bz2
import gzip
import io
import lzma
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner

import shieldc
from shieldc.compiler.cli.main import main
from shieldc.compiler.frontend.label_files import read_label_file
from shieldc.compiler.frontend.other_formats import refuse_other_formats
from shieldc.compiler.frontend.source import decode_source, text_source

COMPRESSIONS = {"gzip": gzip.compress, "bzip2": bz2.compress, "xz": lzma.compress}


def zipped(*members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for member in members:
            archive.writestr(member, "x")
    return stream.getvalue()


REFUSED = [
    ("OWL or RDF", '<?xml version="1.0"?>\n<!DOCTYPE rdf:RDF []>\n<rdf:RDF xmlns="urn:x">\n</rdf:RDF>\n'),
    ("OWL or RDF", '<?xml version="1.0"?>\n<Ontology xmlns="urn:x"/>\n'),
    ("OWL or RDF", "# tools\n@prefix : <urn:x#> .\n:saw rdfs:subClassOf :tool .\n"),
    ("OWL or RDF", "<urn:saw> <urn:subClassOf> <urn:tool> .\n"),
    ("OWL or RDF", "Prefix(:=<urn:x#>)\nOntology(\nSubClassOf(:saw :tool)\n)\n"),
    ("OWL or RDF", "Prefix: : <urn:x#>\nClass: saw\n  SubClassOf: tool\n"),
    ("OWL or RDF", "PREFIX skos: <urn:skos#>\n:saw skos:broader :tool .\n"),
    ("XML", '<?xml version="1.0"?>\n<tools><saw/></tools>\n'),
    ("YAML", "tools:\n  - saws\n  - drills\n"),
    ("YAML", "path: data\nnames:\n  0: saws\n  1: drills\n"),
    ("YAML", "nc: 2\nnames: [saws, drills]\n"),
    ("YAML", "- id: 1\n  name: tools\n- id: 2\n  parent: 1\n"),
    ("YAML", "---\nsaws: tools\n"),
    ("an Excel spreadsheet (xlsx)", zipped("[Content_Types].xml", "xl/workbook.xml")),
    ("an OpenDocument spreadsheet (ods)", zipped("mimetype", "content.xml")),
    ("an Excel spreadsheet (xls)", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504)),
]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.mark.parametrize("kind", COMPRESSIONS)
def test_compressed_files_open(kind):
    files = {"rules": 'include "more"\n', "more": "a :- é\n", "labels": "a\né\n", "tree": "child,parent\né,a\n"}
    for name, text in files.items():
        Path(name).write_bytes(COMPRESSIONS[kind](text.encode("utf-16")))
    assert shieldc.compile("rules", labels="labels").rules == ["a :- é"]
    assert run("import", "tree", "--labels", "labels", "-o", "out").exit_code == 0
    assert run("diff", "rules", "out", "--labels", "labels").exit_code == 0


@pytest.mark.parametrize("kind", COMPRESSIONS)
def test_damage_and_size_are_reported(kind):
    data = COMPRESSIONS[kind](b"0 :- 1\n" * 200_000)
    for damaged in (data[:-9], data[:30] + bytes(8) + data[38:]):
        with pytest.raises(shieldc.ShieldError, match="rules: error: this compressed file is cut short or damaged"):
            decode_source("rules", damaged)
    with pytest.raises(shieldc.ShieldError, match="limit of 1 MiB once it is decompressed"):
        decode_source("rules", data, 1 << 20)


@pytest.mark.parametrize(("kind", "content"), REFUSED, ids=[kind for kind, _ in REFUSED])
def test_other_formats_get_one_line(kind, content):
    Path("in").write_bytes(content if isinstance(content, bytes) else content.encode())
    Path("rules").write_text("0 :- 1\n")
    for command in ("check in", "diff in rules", "check rules --labels in", "import in -o out"):
        result = run(*command.split())
        assert result.exit_code != 0
        assert result.stderr.startswith(f"in: error: this is {kind}, which shieldc does not read; ")
        assert result.stderr.count("\n") == 1


def test_a_suffix_settles_only_flat_yaml():
    assert read_label_file(text_source("names.txt", "0: saws\n1: drills\n")) == ("0: saws", "1: drills")
    with pytest.raises(shieldc.ShieldError, match="YAML"):
        read_label_file(text_source("names.yaml", "0: saws\n1: drills\n"))
    Path("rules.yaml").write_text("first: 0 or 1\nsecond: 1 -> 2\n")
    assert shieldc.compile("rules.yaml").rules == ["first", "second"]


@pytest.mark.parametrize(
    ("role", "text"),
    [
        ("rules", "aml:\n  0 -> 1\nkyc:\n  1 or 2\n"),
        ("rules", "labels sdd L\nsdd :- L\n"),
        ("labels", "<unk>\n<s>\n@prefix\n---\n"),
        ("labels", "Genre: rock\nSize: [small]\nOntology\n"),
        ("labels", "PK\nBZh9\n"),
        ("hierarchy", "- tools\n  - saws\n  - drills: corded\n"),
        ("hierarchy", "tools:\n  saws:\n    hacksaws\n    jigsaws\n"),
        ("hierarchy", "<urn:saw> <urn:tool>\n<urn:drill> <urn:tool>\n"),
        ("hierarchy", "format-version: 1.2\nontology: x\n\n[Term]\nid: X:1\n"),
    ],
)
def test_lookalikes_are_let_through(role, text):
    assert refuse_other_formats(decode_source("in", text.encode()), role) is None
