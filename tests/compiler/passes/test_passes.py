"""Golden cases: each file in golden/ holds options, rule text, and all that `shieldc check` prints for them.

UPDATE_GOLDEN=1 rewrites the expected part. Read the diff before keeping it.
"""

import os
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from shieldc.compiler.cli.main import main
from shieldc.compiler.driver.pipeline import PASSES

CASES = sorted((Path(__file__).parent / "golden").glob("*.txt"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_golden(case, tmp_path, monkeypatch):
    stored = case.read_text("utf-8")
    given = stored.partition("=== exit")[0]
    options, rules = given.partition("=== options\n")[2].split("=== rules.txt\n")
    monkeypatch.chdir(tmp_path)
    Path("rules.txt").write_text(rules, "utf-8")

    result = CliRunner().invoke(main, ["check", "rules.txt", *shlex.split(options)], catch_exceptions=False)

    found = f"{given}=== exit {result.exit_code}\n=== stdout\n{result.stdout}=== stderr\n{result.stderr}"
    if os.environ.get("UPDATE_GOLDEN") == "1":
        case.write_text(found, "utf-8")
    assert found == case.read_text("utf-8")


@pytest.mark.parametrize("name", PASSES)
def test_every_pass_has_a_golden_case(name):
    assert any(f"# after {name}\n" in case.read_text("utf-8") for case in CASES)
