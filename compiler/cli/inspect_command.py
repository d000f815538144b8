"""`shieldc inspect`."""

import click

from ...runtime.archive import read_manifest
from ...runtime.files import file_error, replacing
from ...runtime.manifest import Manifest
from ..audit.inspecting import json_text, stored_source, strata_text, summary_text
from .common import refuse_to_overwrite


@click.command("inspect")
@click.argument("shield")
@click.option("--code", is_flag=True, help="Print the commented source.")
@click.option("--strata", is_flag=True, help="Print each stratum's rules, with the lines that they come from.")
@click.option("--json", "as_json", is_flag=True, help="Print the labels, options, rules and strata as JSON.")
@click.option("--html", metavar="FILE", help="Verify the shield, and write a self-contained report.")
def command(shield: str, code: bool, strata: bool, as_json: bool, html: str | None) -> None:
    """Show what SHIELD holds: by default, a summary."""
    if code + strata + as_json + (html is not None) > 1:
        raise click.UsageError("choose one of --code, --strata, --json and --html")
    manifest = read_manifest(shield)
    if html is not None:
        _write_page(shield, manifest, html)
    elif code:
        source = stored_source(shield)
        if source is None:
            advice = "--strata shows its rules, and `shieldc convert SHIELD -o shield.py` writes them as code"
            raise file_error(shield, f"the file holds no commented source; {advice}")
        click.echo(source, nl=not source.endswith("\n"))
    elif as_json:
        # As bytes, because JSON is UTF-8 whatever the terminal's encoding.
        click.echo(json_text(manifest).encode())
    else:
        click.echo(strata_text(manifest) if strata else summary_text(manifest))


def _write_page(shield: str, manifest: Manifest, output: str) -> None:
    from ..audit.page import html_page
    from ..audit.verify import verify

    refuse_to_overwrite(output, shield)
    # Opened first, so that a bad path is reported before a long proof.
    with replacing(output) as stream:
        verdict = verify(shield)
        stream.write(html_page(shield, manifest, verdict).encode())
    if not verdict.passed:
        raise file_error(shield, f"verification failed; {output} has the details")
    click.echo(f"{output}: verification passed")
