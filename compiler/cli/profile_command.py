"""`shieldc profile`."""

import os

import click

from ...runtime.stored.archive import read_manifest


@click.command("profile")
@click.argument("shield")
@click.option("--batch-size", type=click.IntRange(1), default=64, show_default=True, metavar="N", help="Rows a call.")
@click.option("--device", default="cpu", show_default=True, help="A torch device, such as cuda.")
def command(shield: str, batch_size: int, device: str) -> None:
    """Show what each stratum of SHIELD costs, forward and backward."""
    manifest = read_manifest(shield)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or torch's profiler logs each start and stop.
    from ..evaluation.stratum_costs import stratum_costs

    click.echo(stratum_costs(manifest, batch_size, device))
