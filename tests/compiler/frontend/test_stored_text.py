"""A shield of an older format enforces its stored statements, also where its text reads differently today."""

import pickle
from pathlib import Path

import pytest
import torch
from msgspec import UNSET
from msgspec.structs import replace
from support import require_torchscript, run

import shieldc
from shieldc.compiler.audit.source_rules import stored_rules
from shieldc.runtime.stored.archive import read_manifest
from shieldc.runtime.stored.manifest import digest

# The stored text, its statements' tags, and what it meant then.
CASES = {
    "never": ("never 1 :- 0\n2 :- 1", ["never", ""], "      1 :- 0\n2 :- 1"),
    "no": ("no 1 :- 0\n2 :- 1", ["no", ""], "   1 :- 0\n2 :- 1"),
    "assume": ("assume 1 :- 0\n2 :- 1", ["assume", ""], "       1 :- 0\n2 :- 1"),
    "indented": ("1 :-\n  2", ["", ""], "1.\n  2"),
    "dimacs": ("c 1 a\nc 2 b\np cnf 3 1\n-1 2 0", [""], "\n\n\nn0 or 1"),
}
OPTIONS = [{}, {"detection_forced": True}, {"detection_threshold": 0.3}, {"fixed": [0]}]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored(version, text, tags, meant, **options):
    manifest = shieldc.compile(text=meant, num_labels=3, repair="ordered", **options)._manifest
    tagged = (replace(each, tag=tag) for each, tag in zip(manifest.statements, tags, strict=False))
    statements = (*tagged, *manifest.statements[len(tags) :])
    seal = UNSET if version == 1 else manifest.seal
    old = replace(manifest, format=version, seal=seal, text=text, sha256=digest(text), statements=statements)
    shieldc.Shield(old).save("old.py")
    Path("meant.txt").write_text(meant)
    return old


@pytest.mark.sample(3)
@pytest.mark.parametrize(
    ("version", "case", "options"),
    [*((1, case, {}) for case in CASES), *((1, "never", options) for options in OPTIONS[1:]), (2, "no", {})],
)
def test_every_command_goes_by_the_stored_statements(version, case, options):
    require_torchscript()
    old = stored(version, *CASES[case], **options)
    run("convert old.py -o new.pt")
    assert read_manifest("new.pt") == old
    if case == "assume":
        run("verify new.pt")
    else:
        assert "does not give the rules that it enforces" in run("verify new.pt", status=1)
        run("verify new.pt meant.txt")
    assert run("diff old.py meant.txt").endswith("\nlogically equal\n" if options else "logically equal\n")
    run("inspect old.py --strata")
    row = [0.9] * (old.labels.count - 2) + [0.2, 0.1]
    Path("scores.csv").write_text(",".join(map(str, row)) + "\n")
    run("apply old.py scores.csv -o out.csv")
    assert float(Path("out.csv").read_text().split(",")[-2]) > 0.5
    scores, truth = torch.tensor([row] * 4), torch.ones(4, len(row))
    meant = shieldc.evaluate_scores(
        shieldc.compile("meant.txt", num_labels=3, repair="ordered", **options), scores, truth
    )
    for shield in ("old.py", pickle.loads(pickle.dumps(shieldc.load("old.py")))):
        found = shieldc.evaluate_scores(shield, scores, truth)
        assert found["best"] == meant["best"]
        assert found["repairs"] == meant["repairs"]


@pytest.mark.parametrize("order", ["given", "rev-given"])
def test_the_stored_order_stands_for_an_ordering_line(order):
    text, tags, meant = CASES["never"]
    old = stored(1, f"{text}\nordering 2 0 1", tags, f"{meant}\nordering 2 0 1", order=order)
    assert stored_rules(old, "old").ordering == (2, 0, 1)


def test_verify_does_not_take_todays_reading_for_the_rules():
    require_torchscript()
    stored(1, *CASES["never"])
    Path("today.txt").write_text(CASES["never"][0])
    run("convert old.py -o new.pt")
    run("verify new.pt meant.txt")
    assert "can break today.txt:1" in run("verify new.pt today.txt", status=1)


def test_in_the_current_format_the_text_must_give_the_statements():
    stored(shieldc.compile(text="0")._manifest.format, *CASES["never"])
    assert "its manifest is damaged" in run("convert old.py -o new.py", status=1)
