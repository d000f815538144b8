"""shieldc works once installed outside the checkout. An editable install would hide files that a wheel lacks."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import ROOT

PACKAGE_FOLDERS = ("compiler", "runtime", "templates", "grammars")

# Runs the installed command and then the example in one process, to see where every module came from.
USE = """
import runpy, sys
from pathlib import Path

site = Path(sys.argv[1])
sys.argv = ["shieldc", "compile", "street.txt", "-o", "shield.pt"]
try:
    runpy.run_path(str(site / "bin" / "shieldc"), run_name="__main__")
except SystemExit as stop:
    assert not stop.code
sys.argv = ["correct_scores.py", "shield.pt"]
runpy.run_path("correct_scores.py", run_name="__main__")
from shieldc.compat import build_shield_loss
build_shield_loss(12, "street.txt")
for name, module in sys.modules.items():
    if name.partition(".")[0] == "shieldc":
        assert Path(module.__file__).is_relative_to(site), module
"""


def run(*command, cwd, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    result = subprocess.run(command, cwd=cwd, env=inherited | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the working tree, because a build litters the folder that it runs in."""
    copy = tmp_path_factory.mktemp("source") / "project"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist"))
    shutil.copy(ROOT / ".gitignore", copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    output = tmp_path_factory.mktemp("dist")
    # By way of an sdist, so that a file missing from either shows.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", output, cwd=source)
    (path,) = output.glob("*.whl")
    return path


@pytest.fixture
def git_url(source):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    for args in (("init",), ("add", "."), (*identity, "commit", "-m", "Snapshot")):
        run("git", *args, cwd=source, GIT_CONFIG_GLOBAL=os.devnull)
    return f"git+{source.as_uri()}"


@pytest.mark.slow
def test_wheel_holds_the_package_and_nothing_else(source, wheel):
    expected = {"__init__.py", "py.typed"}
    for folder in PACKAGE_FOLDERS:
        files = (path for path in (source / folder).rglob("*") if path.suffix in (".py", ".j2", ".lark"))
        expected.update(path.relative_to(source).as_posix() for path in files)
    with zipfile.ZipFile(wheel) as archive:
        found = {name for name in archive.namelist() if not Path(name).parts[0].endswith(".dist-info")}
    assert found == {f"shieldc/{name}".replace("/compiler/compat/", "/compat/") for name in expected}


@pytest.mark.parametrize("origin", ["wheel", "git_url"])
@pytest.mark.sample(1)
def test_installed_copy_compiles_and_runs_the_example(origin, request, tmp_path):
    site = tmp_path / "site"
    options = ("--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", site)
    run(sys.executable, "-m", "pip", "install", *options, request.getfixturevalue(origin), cwd=tmp_path)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"shieldc", "bin"}

    for name in ("street.txt", "correct_scores.py"):
        shutil.copy(ROOT / "examples" / name, tmp_path)
    report = run(sys.executable, "-c", USE, site, cwd=tmp_path, PYTHONPATH=str(site))
    assert report.startswith("shield.pt: 12 labels")
    assert report.endswith("rules broken: 4 before, 0 after\n")
