"""`shieldc attach`."""

from pathlib import Path

import click

from ...runtime.files import file_error
from ...runtime.stored.format_rules import format_name
from ..audit.source_rules import read_checked_manifest
from ..driver.saving import target_for
from ..driver.summary import describe_size
from ..support.diagnostics import Diagnostic
from ..support.writing import check_writable
from .paths import echo_summary, refuse_to_overwrite, refuse_to_read_twice


@click.command("attach")
@click.argument("model")
@click.argument("shield")
@click.option("-o", "path", required=True, metavar="OUT.onnx", help="The model to write.")
@click.option("--output", metavar="NAME", help="The model's output to correct, if more than one could be meant.")
@click.option("--dim", type=int, help="The axis of the labels in that output.  [default: the last]")
def command(model: str, shield: str, path: str, output: str | None, dim: int | None) -> None:
    """Append a compiled SHIELD, of any target, to an output of an ONNX MODEL."""
    refuse_to_read_twice(model, shield)
    refuse_to_overwrite(path, model, shield)
    if Path(path).suffix.lower() not in ("", ".onnx"):
        raise file_error(path, "the result is an ONNX model; end the name in .onnx")
    check_writable(path)
    target_for(path, ".onnx")  # Says how to install onnx, if it is missing.
    from ..driver.attaching import attach

    manifest = read_checked_manifest(shield)
    name, warnings = attach(model, manifest, output, dim, path)
    for warning in warnings:
        click.echo(Diagnostic("warning", warning, model).headline, err=True)
    summary = f"{path}: the output {format_name(name)} has a shield of {describe_size(manifest)}"
    mask = f"\nThe new input {format_name(f'{name}_mask')} takes a bool for each step: false to skip it."
    echo_summary(path, summary + mask * bool(manifest.sequence))
