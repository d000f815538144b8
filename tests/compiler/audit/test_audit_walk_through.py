"""The commands in docs/audit.md work as written."""

import re
import shlex
import shutil

from click.testing import CliRunner
from support import ROOT

from shieldc.compiler.cli.main import main


def test_the_walk_through_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("street.txt", "street_scores.csv"):
        shutil.copy(ROOT / "examples" / name, name)
    outputs = {}
    for command in re.findall(r"^shieldc (.*)", (ROOT / "docs" / "audit.md").read_text(), re.MULTILINE):
        result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        outputs[command.split()[0]] = result.stdout
    assert outputs["verify"].endswith("shield.pt: verified\n")
    assert outputs["diff"] == "logically equal\n"
    assert "vehicle :- bus" in outputs["explain"]
    assert (tmp_path / "corrected.csv").read_text().startswith("frame,person")
    assert (tmp_path / "report.html").stat().st_size > 1000
