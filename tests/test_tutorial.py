"""Follows docs/tutorial.md as it is written, in one process, and checks what the page says of the results."""

import contextlib
import re
import shlex
import shutil

import pandas as pd
import pytest
from click.testing import CliRunner
from huggingface_hub import snapshot_download
from support import ROOT, require_torch, snippets_of

from shieldc.compiler.cli.main import main

PAGE = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
STEPS = snippets_of("tutorial.md")
SCORE, EXPORT, SERVE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def run_commands(script):
    output = ""
    for line in script.splitlines():
        result = CliRunner().invoke(main, shlex.split(line)[1:])
        assert result.exit_code == 0, result.output
        output += result.output
    return output


def figures(table, row):
    return [float(cell) for cell in re.search(rf"^{row} +(\d.*)", table, re.MULTILINE)[1].split()]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    """The reader's variables once the tickets are scored. Their folder is the working one."""
    require_torch("2.8")
    try:
        snapshot_download(re.search(r'NAME = "(.*)"', PAGE)[1], allow_patterns=["*.json", "*.safetensors"])
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    folder, variables = tmp_path_factory.mktemp("tutorial"), {}
    shutil.copy(ROOT / "examples" / "tickets.csv", folder)
    (folder / "rules.txt").write_text(STEPS["Write the rules"]["text"])
    with contextlib.chdir(folder):
        exec(SCORE, variables)
        yield variables


def test_the_shield_gains_what_the_page_shows(session):
    report = run_commands(STEPS["Evaluate"]["sh"])
    for row in "raw", "nearest":
        assert figures(report, row) == pytest.approx(figures(STEPS["Evaluate"]["text"], row), abs=0.01)
    top_topic = pd.read_csv("scores.csv").loc[:, "address":].idxmax(axis=1)
    assert (top_topic == session["tickets"].topic).mean() == pytest.approx(0.81, abs=0.01)


def test_the_suggested_rules_are_the_written_ones(session):
    run_commands(STEPS["Or let shieldc find them"]["sh"])
    assert run_commands("shieldc diff rules.txt suggested.txt").endswith("logically equal\n")


def test_the_shield_verifies_and_moves_the_first_ticket(session):
    changes = re.findall(r"^(\w+): (\S+) -> (\S+)$", run_commands(STEPS["Compile and check"]["sh"]), re.MULTILINE)
    flips = {label: float(after) > 0 for label, before, after in changes if float(before) * float(after) < 0}
    assert flips == {"account": False, "shipping": True, "address": True}


@pytest.mark.slow
def test_the_shipped_model_prints_what_the_page_shows(session, capsys):
    exec(EXPORT, session)
    run_commands(STEPS["Compile and check"]["sh"] + STEPS["Ship"]["sh"])
    capsys.readouterr()
    exec(SERVE, session)
    assert capsys.readouterr().out == STEPS["Ship"]["text"]
