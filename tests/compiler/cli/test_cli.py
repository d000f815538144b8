"""`shieldc compile` as a user runs it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from support import import_py

import shieldc
from shieldc.compiler.cli.main import main

OLD = b"an earlier shield"


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*args):
    return CliRunner().invoke(main, args, catch_exceptions=False)


def compiled(text, *options):
    Path("rules.txt").write_text(text)
    result = run("compile", "rules.txt", "-o", "shield.pt", *options)
    assert result.exit_code == 0, result.stderr
    return shieldc.load("shield.pt")


def corrects(shield, scores):
    return pytest.approx(shield(torch.tensor(scores, dtype=torch.float64)).tolist())


def folder():
    return {path: path.read_bytes() if path.is_file() else None for path in Path().rglob("*")}


def refused(*args, status=1):
    """The diagnostics of a command that must fail and leave the folder as it was."""
    before = folder()
    result = run(*args)
    assert (result.exit_code, result.stdout) == (status, "")
    assert folder() == before
    return result.stderr


def test_replaces_the_output_and_reports_its_size():
    Path("rules.txt").write_text("1 :- 0\n")
    Path("shield.pt").write_bytes(OLD)
    Path("shield.pt").chmod(0o640)
    result = run("compile", "rules.txt", "-o", "shield.pt")
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout == "shield.pt: 2 labels, 1 statement; nearest repair, 1 compiled rule in 1 stratum\n"
    assert sorted(os.listdir()) == ["rules.txt", "shield.pt"]
    assert Path("shield.pt").stat().st_mode & 0o777 == 0o640
    assert corrects(shieldc.load("shield.pt"), [0.9, 0.2]) == [0.9, 0.9]


def test_suffix_picks_the_python_target():
    Path("rules.txt").write_text("1 :- 0\n")
    assert run("compile", "rules.txt", "-o", "shield.py").exit_code == 0
    assert corrects(import_py("shield.py"), [0.9, 0.2]) == [0.9, 0.9]


def test_num_labels_adds_columns_that_pass_through():
    assert corrects(compiled("1 :- 0", "--num-labels", "3"), [0.9, 0.2, 0.3]) == [0.9, 0.9, 0.3]


@pytest.mark.parametrize("order", ["1,0", "1", "y_1,y_0", "rev-given", "@order.txt"])
def test_order_decides_which_label_yields(order):
    Path("order.txt").write_text("1\n0\n")
    assert corrects(compiled("1 :- 0", "--order", order), [0.9, 0.2]) == [0.2, 0.2]


def test_seed_changes_a_random_order():
    shields = [compiled("1 :- 0", "--order", "random", "--seed", str(seed)) for seed in range(6)]
    assert {shield(torch.tensor([0.75, 0.25]))[0].item() for shield in shields} == {0.25, 0.75}


@pytest.mark.parametrize(
    ("options", "one_sign", "both_signs"),
    [
        (("--repair", "ordered"), 0.9, 0.6),
        (("--coherency", "strong"), 0.9, 0.6),
        (("--coherency", "pishield"), 0.6, 0.6),
        (("--coherency", "none"), 0.9, 0.8),
    ],
)
def test_coherency(options, one_sign, both_signs):
    assert corrects(compiled("2 :- 0\n2 :- 1", *options), [0.9, 0.6, 0.1]) == [0.9, 0.6, one_sign]
    assert corrects(compiled("3 :- 0 1\nn3 :- n0 2", *options), [0.9, 0.8, 0.6, 0.1]) == [0.9, 0.8, 0.6, both_signs]


def test_scores_may_be_logits():
    assert corrects(compiled("n1 :- 0\n2 :-", "--scores", "logits"), [3.0, 5.0, -2.0]) == [-1.0, 1.0, 30.0]


def test_range_check_is_on_unless_turned_off():
    with pytest.raises(shieldc.ShieldError, match="--scores logits"):
        compiled("1 :- 0")(torch.tensor([1.5, 0.2]))
    assert corrects(compiled("1 :- 0", "--no-range-check"), [1.5, 0.2]) == [1.5, 1.5]


def test_max_rules_is_inclusive():
    assert "3 compiled rules" in repr(compiled("2 :- 0\nn2 :- 1", "--max-rules", "3", "--order", "given"))
    assert "--max-rules" in refused("compile", "rules.txt", "-o", "shield.pt", "--max-rules", "2", "--order", "given")


def test_warnings_go_to_standard_error_and_do_not_fail():
    Path("rules.txt").write_text("5 0 :- 1\n")
    result = run("compile", "rules.txt", "-o", "shield.py")
    assert result.exit_code == 0
    assert result.stderr.startswith("rules.txt:1:1: warning:")
    assert "warning" not in result.stdout


@pytest.mark.parametrize(
    ("text", "options", "place", "line", "says"),
    [
        ("1 :- 0\n2 :- 1 $ 0", [], "rules.txt:2:8", "2 :- 1 $ 0", "unexpected `$`"),
        ("1 :- 0\r\n3 or\r\n", [], "rules.txt:2:5", "3 or", "expected a label"),
        ("1 :- 0\n2 :- n3", ["--num-labels", "3"], "rules.txt:2:6", "2 :- n3", "out of range"),
        ("1 :- 0", ["--order", "best"], "--order:1:1", "best", "given, as-written"),
        ("1 :- 0", ["--order", "1,0,1"], "--order:1:5", "1,0,1", "twice"),
        ("1 :- 0", ["--order", "1,7"], "--order:1:3", "1,7", "7"),
        ("labels cat dog\n:- cat, dog", ["--order", "cat,dgo"], "--order:1:5", "cat,dgo", "dgo"),
        ("ordering y_0 y_0\n1 :- 0", [], "rules.txt:1:14", "ordering y_0 y_0", "twice"),
        ("2 :- 1\n0 :-\nnot y_0", [], "rules.txt:2:1", "0 :-", "contradict"),
        ("2 :- 0\nn2 :- 1", ["--max-rules", "2", "--order", "given"], "rules.txt:1:1", "2 :- 0", "--max-rules"),
        ("1 :- 0\n2 :- 1\n3 :- 2", ["--max-rules", "2", "--order", "given"], "rules.txt:3:1", "3 :- 2", "--max-rules"),
    ],
)
def test_bad_input_gets_a_located_error(text, options, place, line, says):
    Path("rules.txt").write_bytes(text.encode())
    Path("shield.pt").write_bytes(OLD)
    headline, excerpt, caret, *_ = refused("compile", "rules.txt", "-o", "shield.pt", *options).splitlines()
    assert headline.startswith(f"{place}: error: ")
    assert says in headline
    assert excerpt == f"    {line}"
    assert caret == "    " + "^".rjust(int(place.rpartition(":")[2]))


@pytest.mark.parametrize(
    ("args", "culprit", "says"),
    [
        ("missing.txt -o shield.pt", "missing.txt", "cannot read"),
        ("folder.pt -o shield.pt", "folder.pt", "cannot read"),
        ("rules.txt -o shield.pt --order @missing.txt", "missing.txt", "cannot read"),
        ("rules.txt -o missing/shield.pt", "missing/shield.pt", "cannot write"),
        ("rules.txt -o rules.txt/shield.pt", "rules.txt/shield.pt", "cannot write"),
        ("rules.txt -o folder.pt", "folder.pt", "cannot write"),
        ("rules.txt -o shield.pth", "shield.pth", ".pt, .py"),
        ("rules.txt -o shield", "shield", ".pt, .py"),
        ("rules.py -o rules.py", "rules.py", "overwrite an input"),
        ("rules.txt -o link.pt", "link.pt", "overwrite an input"),
        ("rules.txt -o order.py --order @order.py", "order.py", "overwrite an input"),
        ("rules.txt -o shield.pt --num-labels 0", "--num-labels", "whole number"),
        ("rules.txt -o shield.pt --max-rules 0", "--max-rules", "whole number"),
    ],
)
def test_bad_path_or_value_is_named(args, culprit, says):
    for name in ("rules.txt", "rules.py"):
        Path(name).write_text("1 :- 0\n")
    Path("order.py").write_text("1\n0\n")
    Path("shield.pt").write_bytes(OLD)
    Path("folder.pt").mkdir()
    Path("link.pt").symlink_to("rules.txt")
    message = refused("compile", *args.split())
    assert message.startswith(f"{culprit}: error: ")
    assert says in message


def test_binary_rule_file_is_refused():
    Path("rules.txt").write_bytes(b"1 :- 0\n\xff\xfe\x00\x80")
    assert refused("compile", "rules.txt", "-o", "shield.pt").startswith("rules.txt:")


@pytest.mark.parametrize("locked", ["out", "out/shield.pt"])
def test_read_only_output_is_refused(locked):
    Path("rules.txt").write_text("1 :- 0\n")
    Path("out").mkdir()
    Path("out/shield.pt").write_bytes(OLD)
    Path(locked).chmod(0o555)
    if os.access(locked, os.W_OK):
        pytest.skip("permissions do not bind this user")
    assert refused("compile", "rules.txt", "-o", "out/shield.pt").startswith("out/shield.pt: error: cannot write")


@pytest.mark.parametrize(
    ("fault", "status", "says"),
    [(KeyboardInterrupt(), 130, "interrupted"), (OSError(28, "No space left on device"), 1, "No space left")],
)
def test_failure_while_writing_keeps_the_old_output(fault, status, says, monkeypatch):
    def fail(descriptor):
        raise fault

    Path("rules.txt").write_text("1 :- 0\n")
    Path("shield.py").write_bytes(OLD)
    monkeypatch.setattr(os, "fsync", fail)
    assert says in refused("compile", "rules.txt", "-o", "shield.py", status=status)


@pytest.mark.parametrize(
    "args",
    [
        "",
        "build rules.txt",
        "compile",
        "compile rules.txt",
        "compile rules.txt more.txt -o shield.pt",
        "compile rules.txt -o shield.pt --fast",
        "compile rules.txt -o shield.pt --coherency weak",
        "compile rules.txt -o shield.pt --scores odds",
        "compile rules.txt -o shield.pt --num-labels many",
    ],
)
def test_wrong_usage_exits_2(args):
    Path("rules.txt").write_text("1 :- 0\n")
    assert "Usage:" in refused(*args.split(), status=2)


@pytest.mark.parametrize(
    ("args", "says"), [("--help", "compile"), ("compile --help", "--max-rules"), ("check rules.txt", "satisfiable")]
)
def test_answers_without_importing_torch(args, says):
    Path("rules.txt").write_text("1 :- 0\n")
    program = (
        "import sys; from shieldc.compiler.cli.main import main; "
        "main(standalone_mode=False); assert 'torch' not in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", program, *args.split()], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert says in result.stdout
