"""Pipes, standard streams, full disks and signals, mostly with `shieldc` as a real process."""

import io
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pysolvers
import pytest
from click.testing import CliRunner

import shieldc
from shieldc.compiler.cli.main import main
from shieldc.compiler.scores import opening
from shieldc.compiler.scores.applying import open_scores
from shieldc.runtime.stored.archive import read_manifest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/fd and /dev/full")

RULES = "labels cat animal\nanimal :- cat\n"
SCORES = "cat,animal\n0.9,0.2\n0.1,0.3\n"
CORRECTED = "cat,animal\n0.9,0.9\n0.1,0.3\n"
ARRAY = np.array([[0.9, 0.2], [0.1, 0.3]])
CORRECTED_ARRAY = [[0.9, 0.9], [0.1, 0.3]]
MAIN = "from shieldc.compiler.cli.main import main; main()"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    texts = {
        "rules.txt": RULES,
        "numbered.txt": "1 :- 0\n",
        "labels.txt": "cat\nanimal\n",
        "thresholds.txt": "0.3\n0.4\n",
        "fixed.txt": "cat\n",
        "scores.csv": SCORES,
        "tree.csv": "child,parent\ncat,animal\n",
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    np.save(folder / "scores.npy", ARRAY)
    np.save(folder / "fortran.npy", np.asfortranarray(ARRAY))
    for name in ("shield.pt", "shield.py"):
        shieldc.compile(text=RULES).save(folder / name)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(autouse=True)
def _among_inputs(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, data in inputs.items():
        Path(name).write_bytes(data)


@pytest.fixture
def piped():
    """Makes what a shell's <(cat FILE) does."""
    feeders = []

    def pipe(name):
        feeders.append(subprocess.Popen(["cat", name], stdout=subprocess.PIPE))
        return f"/dev/fd/{feeders[-1].stdout.fileno()}"

    yield pipe
    for feeder in feeders:
        feeder.stdout.close()
        feeder.wait()


def run(command):
    return CliRunner().invoke(main, command.split(), catch_exceptions=False)


def shell(script):
    defined = f'shieldc() {{ "$0" -c "{MAIN}" "$@"; }}; set -o pipefail; {script}'
    return subprocess.run(
        ["bash", "-c", defined, sys.executable], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
    )


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    "command",
    [
        "compile <numbered.txt --labels <labels.txt --order @<labels.txt -o out.py",
        "compile rules.txt --threshold @<thresholds.txt --fixed @<fixed.txt -o out.py",
        "check <numbered.txt --labels <labels.txt --fixed @<fixed.txt",
        "convert <shield.pt -o out.c",
        "import <tree.csv --labels <labels.txt -o out.txt",
        "apply <shield.pt <scores.csv -o out.csv",
        "apply <shield.py <scores.npy -o out.npy",
        "apply shield.py <fortran.npy -o out.npy",
        "explain <shield.pt <scores.csv --row 0",
        "inspect <shield.pt",
        "inspect <shield.pt --code",
        "inspect <shield.py --code",
        "inspect <shield.pt --html out.html",
        "verify <shield.pt <rules.txt",
        "diff rules.txt <rules.txt",
        "diff <shield.pt <numbered.txt --labels <labels.txt",
    ],
)
def test_a_pipe_gives_what_its_file_gives(command, piped):
    def outcome(words):
        result = run(" ".join(words))
        assert result.exit_code == 0, result.output
        return [result.stdout.encode(), *(path.read_bytes() for path in Path().glob("out.*"))]

    words = [word.partition("<") for word in command.split()]
    expected = outcome(start + name for start, _, name in words)
    pipes = [piped(name) if name else "" for _, _, name in words]
    found = outcome(start + pipe for (start, _, _), pipe in zip(words, pipes, strict=True))
    if "--html" not in command:  # The page shows the file's name.
        for (_, _, name), pipe in zip(words, pipes, strict=True):
            found = [data.replace(pipe.encode(), name.encode()) for data in found]
        assert found == expected


def test_profile_takes_a_pipe(piped):
    assert run(f"profile {piped('shield.py')} --batch-size 1").exit_code == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", None])
def test_scores_may_arrive_a_byte_at_a_time(encoding, monkeypatch):
    data = io.BytesIO(SCORES.encode(encoding) if encoding else Path("scores.npy").read_bytes())

    class Trickle(io.RawIOBase):
        def readable(self):
            return True

        def readinto(self, buffer):
            return data.readinto(memoryview(buffer)[:1])

    monkeypatch.setattr(opening, "reading", lambda _: io.BufferedReader(Trickle()))
    with open_scores("pipe", read_manifest("shield.py"), False, print) as source:
        assert [block.scores.tolist() for block in source.blocks()] == [ARRAY.tolist()]


@pytest.mark.slow
def test_commands_chain_through_dashes_with_summaries_on_standard_error():
    result = shell(
        "shieldc import - -o - < tree.csv | shieldc compile - -o - --target py --print-after parse"
        " | shieldc convert - -o - --target c | tee shield.c | shieldc apply - scores.csv -o -"
    )
    assert (result.returncode, result.stdout) == (0, CORRECTED), result.stderr
    for says in ("-: 2 labels, 1 rule", "# after parse", "-: 2 labels, 1 statement", "wrote -: 1 of 2 rows"):
        assert says in result.stderr
    assert "#include" in Path("shield.c").read_text()
    assert not Path("-").exists()


@pytest.mark.parametrize(
    ("script", "says"),
    [
        ("shieldc check numbered.txt --labels - --fixed cat < labels.txt", "satisfiable"),
        ("shieldc check rules.txt --order @- --print-after order <<< animal", "ordering animal cat"),
        ("cat shield.pt | shieldc inspect -", "animal"),
        ("cat shield.pt | shieldc diff - rules.txt", "equal"),
    ],
)
def test_dash_is_standard_input(script, says):
    Path("-").write_text("not this file")
    result = shell(script)
    assert result.returncode == 0, result.stderr
    assert says in result.stdout


def test_the_page_goes_to_standard_output_alone():
    result = shell("cat shield.pt | shieldc inspect - --html -")
    assert result.returncode == 0, result.stderr
    assert result.stdout.rstrip().endswith("</html>")
    assert "verification passed" in result.stderr


@pytest.mark.parametrize(
    "command",
    [
        "compile - --labels - -o out.py",
        "check rules.txt --order @- --threshold @-",
        "import - --labels - -o out.txt",
        "apply - - -o out.csv",
        "explain - - --row 0",
        "diff - -",
        "diff rules.txt - --labels -",
        "verify - -",
    ],
)
def test_only_one_input_can_be_a_dash(command):
    result = run(command)
    assert result.exit_code == 2
    assert "only one input can be `-`" in result.stderr


def test_one_pipe_cannot_be_two_inputs():
    result = shell("cat rules.txt | shieldc check - --labels /dev/stdin")
    assert result.returncode == 2
    assert "the same pipe" in result.stderr


def test_in_python_a_dash_names_a_file():
    assert run("check rules.txt").exit_code == 0
    Path("-").write_text(RULES)
    assert "2 labels" in repr(shieldc.compile("-"))
    Path("-").write_bytes(Path("shield.py").read_bytes())
    assert "2 labels" in repr(shieldc.load("-"))


@pytest.mark.parametrize("command", ["compile rules.txt", "convert shield.pt"])
def test_target_option_stands_in_for_the_suffix(command):
    result = run(f"{command} -o -")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "--target" in result.stderr
    assert run(f"{command} -o out.c --target py").exit_code == 2
    assert run(f"{command} -o out --target py").exit_code == run(f"{command} -o out.py --target py").exit_code == 0
    assert Path("out").read_bytes() == Path("out.py").read_bytes()


@pytest.mark.parametrize("output", ["-", "/dev/stdout", "/dev/fd/3 3>&1", "link"])
@pytest.mark.parametrize("redirection", [">", ">>"])
def test_a_descriptor_is_written_where_it_stands(output, redirection):
    Path("log").write_text("old\n")
    Path("link").symlink_to("/dev/stdout")
    assert run("import tree.csv -o out.txt").exit_code == 0
    result = shell(f"{{ echo before; shieldc import tree.csv -o {output}; echo after; }} {redirection} log")
    assert result.stderr.endswith(": 2 labels, 1 rule\n  1 root: animal\n  depth: 2 levels\n  cat implies animal\n")
    assert Path("log").read_text() == "old\n" * (redirection == ">>") + f"before\n{Path('out.txt').read_text()}after\n"


def test_a_device_stays_a_device():
    result = run("compile rules.txt -o /dev/null --target py")
    assert result.stdout.startswith("/dev/null: 2 labels")
    assert Path("/dev/null").is_char_device()


@pytest.mark.parametrize("scores", ["scores.csv", "scores.npy"])
def test_an_array_goes_down_a_fifo(scores):
    os.mkfifo("out.npy")
    # Open for writing too, so that neither side waits for the other.
    with open("out.npy", "r+b", buffering=0) as fifo:
        assert run(f"apply shield.py {scores} -o out.npy").exit_code == 0
        assert Path("out.npy").is_fifo()
        assert np.load(io.BytesIO(fifo.read(4096))).tolist() == CORRECTED_ARRAY


def test_an_array_is_appended_whole():
    Path("log").write_bytes(b"old")
    with open("log", "ab") as log:
        assert run(f"apply shield.py scores.npy -o /dev/fd/{log.fileno()}").exit_code == 0
    with open("log", "rb") as log:
        assert (log.read(3), np.load(log).tolist(), log.read()) == (b"old", CORRECTED_ARRAY, b"")


@pytest.mark.parametrize("script", ["tree.csv -o - >> tree.csv", "- -o tree.csv < tree.csv"])
def test_a_standard_stream_does_not_hide_that_the_output_is_an_input(script, inputs):
    assert "overwrite an input" in shell(f"shieldc import {script}").stderr
    assert Path("tree.csv").read_bytes() == inputs["tree.csv"]


@pytest.mark.parametrize("output", ["new/", "new.py/", "new/."])
@pytest.mark.parametrize(
    "command",
    [
        "compile rules.txt -o",
        "convert shield.py -o",
        "import tree.csv -o",
        "apply shield.py scores.csv -o",
        "inspect shield.pt --html",
    ],
)
def test_a_folder_is_no_output(command, output, inputs):
    result = run(f"{command} {output}")
    assert result.exit_code == 1
    assert result.stderr.startswith(f"{output}: error: cannot write the file: this names a folder")
    assert set(os.listdir()) == set(inputs)


@pytest.mark.sample(2)
@pytest.mark.parametrize(
    "command", ["--help", "--version", "check --help", "check rules.txt", "inspect shield.py", "import tree.csv -o -"]
)
def test_standard_output_that_takes_nothing_gives_no_traceback(command, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    full = shell(f"shieldc {command} > /dev/full")
    assert full.returncode == 1
    assert full.stderr.endswith("No space left on device\n")
    assert full.stderr.count("\n") == 1

    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        closed = subprocess.run([sys.executable, "-c", MAIN, *command.split()], stdout=pipe, stderr=subprocess.PIPE)
    assert (closed.returncode, closed.stderr) == (1, b"")


def test_apply_streams_until_its_reader_leaves():
    result = shell("yes 0.9,0.2 | shieldc apply shield.py - -o - | head -1")
    assert (result.stdout, result.stderr) == ("0.9,0.9\n", "")


@pytest.mark.sample(1)
@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, -15), (signal.SIGHUP, -1), (signal.SIGINT, 130)])
def test_a_signal_leaves_no_temporary_file(number, status, inputs):
    # The test run itself may have been started with these ignored.
    defaults = "import signal as s; s.signal(s.SIGHUP, s.SIG_DFL); s.signal(s.SIGINT, s.default_int_handler); "
    command = [sys.executable, "-c", defaults + MAIN, "apply", "shield.py", "-", "-o", "scores.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b"0.9,0.2\n" * 2000)
        process.stdin.flush()
        wait_for(lambda: any(Path().glob(".shieldc-*")))
        process.send_signal(number)
        assert process.wait(60) == status
        assert b"Traceback" not in process.stderr.read()
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == inputs


def test_an_ignored_hangup_stays_ignored():
    hanging_up = "import os, signal as s; s.signal(1, s.SIG_IGN); os.fsync = lambda _: s.raise_signal(s.SIGHUP); "
    subprocess.run([sys.executable, "-c", hanging_up + MAIN, "import", "tree.csv", "-o", "out.txt"], check=True)
    assert "animal :- cat" in Path("out.txt").read_text()


def test_saving_leaves_signal_handlers_alone_and_works_in_a_thread():
    shield, before = shieldc.load("shield.py"), signal.getsignal(signal.SIGTERM)
    shield.save("out.py")
    assert signal.getsignal(signal.SIGTERM) is before
    with ThreadPoolExecutor() as pool:
        pool.submit(shield.save, "thread.py").result()
    assert Path("thread.py").read_bytes() == Path("out.py").read_bytes()


def test_ctrl_c_inside_the_cardinality_encoder_gives_no_traceback():
    Path("group.txt").write_text(f"at least 500 of {', '.join(map(str, range(1000)))}\n")
    program = f"""
import os, signal, subprocess, pycard
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupted(*args, encode=pycard.encode_atleast):
    with subprocess.Popen(f"sleep 0.02; kill -INT {{os.getpid()}}", shell=True):
        return encode(*args)
pycard.encode_atleast = interrupted
{MAIN}
"""
    command = [sys.executable, "-c", program, "check", "group.txt", "--repair", "optimal"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (130, "interrupted\n")


@pytest.mark.parametrize("call", ["minisat22_solve_lim", "minisat22_solve"])
def test_ctrl_c_inside_the_solver_is_a_keyboard_interrupt_and_works_again(call, monkeypatch):
    def interrupted(*args):  # What the solver's own handler leaves behind.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        raise pysolvers.error("Caught keyboard interrupt")

    monkeypatch.setattr(pysolvers, call, interrupted)
    result = run("check rules.txt --repair optimal --fixed cat")
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    assert (result.exit_code, result.stderr) == (130, "interrupted\n")
