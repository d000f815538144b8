"""`shieldc check`, and how long or hopeless compilations end."""

import itertools
import os
import random
import re
import select
import signal
import subprocess
import sys

import pytest
import reference
from random_rules import as_disjunction, random_statement, sudoku
from reference import holds
from support import run_on_rules

import shieldc
from shieldc.compiler.passes.sat import forced_literals
from shieldc.compiler.support import limits

RUN = "from shieldc.compiler.cli.main import main; main()"


def headlines(text):
    return re.findall(r"(?:rules\.txt|<text>):(\d+):\d+: \w+: (.*)", text)


def test_reports_redundant_rules_forced_labels_and_size(tmp_path):
    result = run_on_rules(tmp_path, "labels a b c d\na :- b\nb :- b\nnot b or a\na :- b, c\nd :- c\nnot d :- c\n")
    assert result.exit_code == 0
    assert headlines(result.stderr) == [
        ("3", "this rule is always true, so it changes nothing"),
        ("4", "this rule is a duplicate of line 2"),
        ("5", "this rule is subsumed by line 2"),
        ("5", "the rules force c always off"),
    ]
    assert result.stdout.endswith(
        "satisfiable; 4 labels, 6 statements; nearest repair, a circuit of 8 nodes in 5 steps\n"
    )
    assert os.listdir(tmp_path) == ["rules.txt"]


def test_many_warnings_are_summarised(tmp_path):
    text = "0 :- 1\n" * 200
    checked = run_on_rules(tmp_path, text)
    assert len(headlines(checked.stderr)) == 10
    assert "199 duplicate rules in all" in checked.stderr
    compiled = run_on_rules(tmp_path, text, "-o", str(tmp_path / "shield.py"), "--order", "given", command="compile")
    assert "199 duplicate rules in all" in compiled.stderr
    assert compiled.stderr.count("\n") == compiled.stdout.count("\n") == 1


def test_check_never_imports_torch(tmp_path):
    (tmp_path / "rules.txt").write_text("0 :- 1\n1 :- 2")
    code = f"import sys; sys.modules['torch'] = None; {RUN}"
    output = subprocess.check_output(
        [sys.executable, "-c", code, "check", "rules.txt", "--order", "compact"], cwd=tmp_path
    )
    assert b"satisfiable" in output


@pytest.mark.parametrize("seed", range(40))
def test_conflicts_are_minimal_and_forced_labels_exact(seed, tmp_path):
    rng = random.Random(seed)
    clauses = [
        [(label, rng.random() < 0.5) for label in rng.sample(range(6), rng.randint(2, 3))] for _ in range(10 + seed)
    ]
    result = run_on_rules(tmp_path, "\n".join(map(as_disjunction, clauses)), "--num-labels", "6")
    models = reference.models(clauses, 6)
    if len(models):
        forced = {(label, state) for label in range(6) for state in (True, False) if (models[:, label] == state).all()}
        found = re.findall(r"force y_(\d) always (on|off)", result.stderr)
        assert {(int(label), state == "on") for label, state in found} == forced
        return
    assert result.exit_code == 1
    cited = [clauses[int(line) - 1] for line, message in headlines(result.stderr) if "contradict" in message]
    assert not len(reference.models(cited, 6))
    assert all(len(reference.models(cited[:i] + cited[i + 1 :], 6)) for i in range(len(cited)))


def test_a_contradiction_is_found_where_resolution_would_blow_up():
    with pytest.raises(shieldc.ShieldError, match="contradict each other"):
        shieldc.compile(text=sudoku(3) + "\n0\n1")


def test_a_refusal_names_the_limit_the_label_its_rules_and_an_order(tmp_path):
    hub = "\n".join(f"hub :- {i}\n{i + 20} :- hub" for i in range(20))
    text = "labels " + " ".join(f"a{i}" for i in range(40)) + " hub\n" + hub
    result = run_on_rules(tmp_path, text, "--max-rules", "100", "--repair", "ordered")
    assert result.exit_code == 1
    (line, message), *notes = headlines(result.stderr)
    assert (line, len(notes)) == ("2", 5)
    assert "limit of 100 rules (--max-rules) at hub, which has 20 raising rules and 20 lowering rules" in message
    assert (
        run_on_rules(
            tmp_path, text, "--max-rules", "100", *re.search(r"(--order) (\S+) fits", message).groups()
        ).exit_code
        == 0
    )


def test_a_file_past_the_size_limit_is_refused(tmp_path):
    with open(tmp_path / "huge.txt", "wb") as stream:
        stream.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(shieldc.ShieldError, match="limit of 64 MiB"):
        shieldc.compile(tmp_path / "huge.txt")


def test_a_terminal_gets_progress_and_ctrl_c_ends_cleanly(tmp_path):
    termios = pytest.importorskip("termios")
    (tmp_path / "rules.txt").write_text(sudoku(3))
    (tmp_path / "shield.py").write_text("old")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    # A shell's background jobs inherit an ignored SIGINT.
    code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {RUN}"
    arguments = [sys.executable, "-c", code, "compile", "rules.txt", "-o", "shield.py"]

    def read_until(words):
        shown = b""
        while words not in shown:
            assert select.select([ours], [], [], 60)[0], shown
            shown += os.read(ours, 4096)
        return shown

    with subprocess.Popen(arguments, cwd=tmp_path, stderr=theirs) as process:
        read_until(b"resolving")
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in read_until(b"interrupted")
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 130
    assert sorted(os.listdir(tmp_path)) == ["rules.txt", "shield.py"]
    assert (tmp_path / "shield.py").read_text() == "old"


@pytest.mark.parametrize("repair", ["ordered", "optimal"])
@pytest.mark.parametrize(
    ("text", "option", "says"),
    [
        ("not 0", "--detection-threshold=0.3", "the rules force y_0 always off"),
        ("not 0", "--detection-forced", "the rules force y_0 always off"),
        ("0 :-\nnot 0", "--detection-label", "the rules force <detection score> always off"),
    ],
)
def test_warnings_number_labels_as_written_with_detection(text, option, says, repair, tmp_path):
    result = run_on_rules(tmp_path, text, option, "--repair", repair)
    assert headlines(result.stderr) == [("1", says)]


@pytest.mark.parametrize("seed", range(100))
def test_forced_literals_are_those_of_every_valid_labelling(seed):
    rng = random.Random(seed)
    statements = [random_statement(rng, line, 6) for line in range(rng.randint(1, 6))]
    valid = [row for row in itertools.product([False, True], repeat=6) if all(holds(each, row) for each in statements)]
    expected = [literal for literal in range(12) if valid and all(row[literal // 2] != literal % 2 for row in valid)]
    assert sorted(forced_literals(statements, 6)) == expected
