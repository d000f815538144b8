"""`shieldc attach`."""

from pathlib import Path

import click

from ...runtime.files import file_error
from ..audit.written import read_faithful_manifest
from ..diagnostics import Diagnostic
from ..outputs import check_writable
from ..repairs.notes import describe_size
from ..spelling import spell_name
from ..targets.choosing import target_for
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
    from ..tools.attaching import attach, save

    manifest = read_faithful_manifest(shield)
    attached = attach(model, manifest, output, dim)
    save(attached.model, path)
    for warning in attached.warnings:
        click.echo(Diagnostic("warning", warning, model).headline, err=True)
    echo_summary(path, f"{path}: the output {spell_name(attached.output)} has a shield of {describe_size(manifest)}")
