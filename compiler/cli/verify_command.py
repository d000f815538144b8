"""`shieldc verify`."""

import textwrap

import click

from ..support.garbage_collector import collector_paused
from .paths import refuse_to_read_twice


@click.command("verify")
@click.argument("shield")
@click.argument("rules", required=False)
@collector_paused()
def command(shield: str, rules: str | None) -> None:
    """Prove that the code in SHIELD enforces exactly RULES, or the rules that it carries."""
    refuse_to_read_twice(shield, rules)
    from ..audit.verify import verify

    verdict = verify(shield, rules)
    sections = {
        "Failed": verdict.failures,
        "Proved": verdict.proved,
        "Only tested": verdict.tested,
        "Limits": verdict.caveats,
    }
    for title, items in sections.items():
        if items:
            click.echo(f"{title}:")
        for item in items:
            click.echo("  - " + textwrap.indent(item, "      ").lstrip())
    click.echo(f"{shield}: {'verified' if verdict.passed else 'NOT verified'}")
    raise SystemExit(0 if verdict.passed else 1)
