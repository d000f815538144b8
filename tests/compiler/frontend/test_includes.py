"""Rule files that include others."""

import shutil

import pytest
import torch
from click.testing import CliRunner

import shieldc
from shieldc.compiler.cli.main import main


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(**files):
        for name, text in files.items():
            path = tmp_path / "rules" / f"{name.replace('_', '/')}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-16" if "/" in str(path.relative_to(tmp_path / "rules")) else "utf-8")
        return tmp_path / "rules" / "main.txt"

    return write


def error_of(path):
    with pytest.raises(shieldc.ShieldError) as raised:
        shieldc.compile(path)
    return str(raised.value)


def test_a_shield_holds_every_included_file_and_no_absolute_path(write, tmp_path):
    path = write(
        main='include "shared/base.txt"\nlabels c\ninclude "shared\\more.txt"  # again\nc :- risky',
        shared_base='# include "none.txt"\nlabels a b\noption threshold @cuts.txt\ndefine risky = a and b',
        shared_more='include "base.txt"\nlabels a b\n\nb -> a',
        shared_cuts="0.3",
    )
    shield = shieldc.compile(path)
    assert shield.decode(torch.tensor([[0.4, 0.4, 0.1], [0.9, 0.1, 0.1]])).tolist() == [
        [True] * 3,
        [True, False, False],
    ]
    assert [(each.file, each.line) for each in shield._manifest.statements] == [("shared/more.txt", 4), ("", 4)]
    shield.save("shield.pt")
    assert str(tmp_path) not in repr(shieldc.load("shield.pt")._manifest)
    shutil.rmtree(path.parent)
    for arguments in (["verify", "shield.pt"], ["convert", "shield.pt", "-o", "shield.py"]):
        assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0


@pytest.mark.parametrize(
    ("other", "place", "words"),
    [
        ("\na :- x", "other.txt:2:6", "unknown label x"),
        ("labels b a", "other.txt:1:10", "a"),
        ("option repair best", "other.txt:1:15", "expected one of"),
        ("\n\nnot a", "other.txt:3:1", "part of the contradiction"),
        ('include "main.txt"', "other.txt:1:9", "main.txt -> other.txt -> main.txt"),
        ('include "./other.txt"', "other.txt:1:9", "other.txt -> other.txt"),
        ('include "../rules/main.txt"', "other.txt:1:9", "include each other"),
        ('include "missing.txt"', "other.txt:1:9", "there is no file"),
        ('include "."', "other.txt:1:9", "there is no file"),
        ('include "/etc/rules.txt"', "other.txt:1:9", "relative to this file"),
        ("include empty.txt", "other.txt:1:9", 'write `include "empty.txt"`'),
    ],
)
def test_an_error_names_the_file_that_it_is_in(other, place, words, write):
    lines = error_of(write(main='labels a\na\ninclude "other.txt"', other=other, empty="")).splitlines()
    assert any(place in line and words in line.partition(place)[2] for line in lines)


def test_an_included_file_is_never_overwritten(write):
    path = write(main='include "other.txt"', other="1 :- 0")
    result = CliRunner().invoke(main, ["compile", str(path), "-o", "rules/other.txt", "--target", "py"])
    assert result.exit_code != 0
    assert (path.parent / "other.txt").read_text() == "1 :- 0"


def test_names_agree_however_each_file_stores_spaces_and_accents(write):
    path = write(main='labels "big cat" café\ninclude "other.txt"', other='labels "big\xa0cat" cafe\u0301\ncafé')
    assert shieldc.compile(path).labels == ["big cat", "café"]
    assert len(shieldc.compile(path.with_name("other.txt"), labels=["big cat", "café"]).labels) == 2
