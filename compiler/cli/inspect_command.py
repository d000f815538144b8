"""`shieldc inspect`."""

import click

from ...runtime.files import file_error
from ...runtime.stored.archive import Artefact
from ..audit.inspecting import json_text, source_text, strata_text, summary_text
from ..support.garbage_collector import collector_paused
from ..support.writing import check_writable, replacing
from .paths import echo_summary, refuse_to_overwrite


@click.command("inspect")
@click.argument("shield")
@click.option("--code", is_flag=True, help="Print the commented source.")
@click.option("--strata", is_flag=True, help="Print each stratum's rules, with the lines that they come from.")
@click.option("--json", "as_json", is_flag=True, help="Print the labels, options, rules and strata as JSON.")
@click.option("--html", metavar="FILE", help="Verify the shield, and write a self-contained report.")
@collector_paused()
def command(shield: str, code: bool, strata: bool, as_json: bool, html: str | None) -> None:
    """Show what SHIELD holds: by default, a summary."""
    if code + strata + as_json + (html is not None) > 1:
        raise click.UsageError("choose one of --code, --strata, --json and --html")
    artefact = Artefact(shield)
    if html is not None:
        refuse_to_overwrite(html, shield)
        _write_page(artefact, html)
        return
    manifest = artefact.manifest
    if code:
        _print_source(artefact)
    elif as_json:
        # As bytes, because JSON is UTF-8 whatever the terminal's encoding.
        click.echo(json_text(manifest).encode())
    else:
        click.echo(strata_text(manifest) if strata else summary_text(manifest))


def _print_source(shield: Artefact) -> None:
    from ..audit.byte_comparison import is_from_this_version
    from ..driver.saving import python_source

    advice = "--strata shows its rules, and `shieldc convert SHIELD -o shield.py` writes them as code"
    if shield.source is None:
        raise file_error(shield.name, f"the file holds no commented source; {advice}")
    source = python_source(shield.manifest) if shield.members else shield.source
    note = "this is the code of its manifest; `shieldc verify` checks that the TorchScript in the file is the same"
    if source != shield.source:
        if is_from_this_version(shield):
            raise file_error(shield.name, f"its commented source was altered, and is not the code that runs; {advice}")
        note = "another version wrote this file; this is the code that shieldc.load and `shieldc convert` make of it"
    click.echo(source_text(source), nl=False)
    if shield.members:
        click.echo(f"note: {note}", err=True)


def _write_page(shield: Artefact, output: str) -> None:
    from ..audit.page import html_page
    from ..audit.verify import verify_artefact

    check_writable(output)
    verdict = verify_artefact(shield)
    with replacing(output) as stream:
        stream.write(html_page(shield, verdict).encode())
    if not verdict.passed:
        raise file_error(shield.name, f"verification failed; {output} has the details")
    echo_summary(output, f"{output}: verification passed")
