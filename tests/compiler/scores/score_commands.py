"""Saves a shield in the current folder, and runs a command on it."""

from click.testing import CliRunner
from support import compile_ordered

from shieldc.compiler.cli.main import main


def saved(rules, **options):
    shield = compile_ordered(text=rules, **options)
    shield.save("shield.c")
    return shield


def run(arguments, status=0, command="apply"):
    result = CliRunner().invoke(main, [command, "shield.c", *arguments.split()], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
