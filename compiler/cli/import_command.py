"""`shieldc import`."""

import shlex
from typing import Any, get_args

import click

from ...runtime.text import counted
from ..hierarchies.importing import import_hierarchy
from ..hierarchies.table import Layout
from ..support.diagnostics import Diagnostic
from ..support.writing import check_writable, replacing
from .paths import echo_summary, refuse_to_overwrite, refuse_to_read_twice

_MOST_WARNINGS = 10


@click.command("import")
@click.argument("hierarchy")
@click.option("-o", "--output", required=True, metavar="RULES", help="The rule file to write.")
@click.option("--labels", metavar="FILE", help="The model's labels: keep only these columns, in this order.")
@click.option(
    "--layout", type=click.Choice(get_args(Layout)), help="What a row or entry holds, where the file does not show it."
)
@click.option("--child", metavar="COLUMN", help="The column or JSON field of children: a heading, or a number from 1.")
@click.option("--parent", metavar="COLUMN", help="Likewise, that of parents.")
@click.option("--separator", metavar="TEXT", help="What splits a path or a code, or else a row; \\t is a tab.")
@click.option("--part-of", is_flag=True, help="In an OBO ontology, follow part_of as well as is_a.")
@click.option("--disjoint", is_flag=True, help="In an OBO ontology, make a rule of each disjoint_from.")
@click.option("--exclusive-siblings", is_flag=True, help="Allow at most one child of a parent, and one top label.")
@click.option("--ancestors", is_flag=True, help="Add an output for each ancestor that --labels lacks.")
@click.option("--softmax", is_flag=True, help="With --ancestors: the model's labels are the classes of one softmax.")
def command(hierarchy: str, output: str, **options: Any) -> None:
    """Turn a HIERARCHY of labels into a rule file.

    It may be a table, a list of paths or codes, an indented list, JSON, a Clus ARFF file, or an OBO ontology.
    """
    if options["softmax"] and not options["ancestors"]:
        raise click.UsageError("--softmax needs --ancestors, since no class of a softmax can imply another")
    if options["ancestors"] and options["labels"] is None:
        raise click.UsageError("--ancestors needs --labels, to tell which labels the model has")
    refuse_to_read_twice(hierarchy, options["labels"])
    refuse_to_overwrite(output, hierarchy, options["labels"])
    check_writable(output)
    warnings: list[Diagnostic] = []
    options["separator"] = options["separator"] and options["separator"].replace("\\t", "\t")
    imported = import_hierarchy(
        hierarchy, warn=warnings.append, command=_retyped(hierarchy, output, options), **options
    )
    with replacing(output) as stream:
        stream.write(imported.text.encode())
    # Those about a whole file come first, so that many about single lines cannot hide them.
    for warning in sorted(warnings, key=lambda warning: warning.line)[:_MOST_WARNINGS]:
        click.echo(warning.headline, err=True)
    if rest := warnings[_MOST_WARNINGS:]:
        click.echo(f"{hierarchy}: note: and {counted(len(rest), 'more warning')}", err=True)
    counts = f"{output}: {counted(len(imported.names), 'label')}, {counted(imported.rule_count, 'rule')}"
    counts += f", {counted(imported.output_count, 'output')}" if options["ancestors"] else ""
    echo_summary(output, "\n  ".join([counts, *imported.summary]))


def _retyped(hierarchy: str, output: str, options: dict[str, Any]) -> str:
    """The user's command, less the options that say how to read the file."""
    labels = ["--labels", options["labels"]] if options["labels"] else []
    flags = [f"--{flag.replace('_', '-')}" for flag, value in options.items() if value is True]
    return shlex.join(["shieldc", "import", hierarchy, "-o", output, *labels, *flags])
