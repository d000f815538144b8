"""Runs `shieldc import` in the current folder, and reads back what it wrote or advised."""

import shlex
from pathlib import Path

from click.testing import CliRunner

from shieldc.compiler.cli.main import main
from shieldc.compiler.frontend.reader import read_rules
from shieldc.compiler.frontend.source import text_source


def run(text, *options):
    Path("in").write_text(text, "utf-8", newline="")
    return CliRunner().invoke(main, ["import", "in", "-o", "out", *options], catch_exceptions=False)


def written():
    """The labels, and the links as (parent, child)."""
    rules = read_rules(text_source("out", Path("out").read_text("utf-8")), (), None, lambda warning: None)
    names = rules.labels.names
    return set(names), {(names[each.literals[0] // 2], names[each.condition[0] // 2]) for each in rules.statements}


def advised(result):
    """What each command of a refusal writes, with the line that describes it."""
    lines = result.stderr.splitlines()
    for at, line in enumerate(lines):
        if line.startswith("  shieldc import "):
            followed = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
            assert followed.exit_code == 0, followed.stderr
            yield written(), lines[at + 1].strip()


def hierarchy(spelled):
    """In `a>b; c`, c has no link. A name's own > is written as a guillemet."""
    entries = [tuple(name.replace("»", ">") for name in entry.split(">")) for entry in spelled.split("; ")]
    return {name for entry in entries for name in entry}, {entry for entry in entries if len(entry) == 2}
