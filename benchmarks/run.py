"""Runs the benchmarks and prints Markdown tables: python benchmarks/run.py [SECTION]..."""

import platform
from importlib import import_module
from pathlib import Path

import click
import torch

SECTIONS = (
    "inference",
    "training",
    "circuits",
    "options",
    "threads",
    "hierarchies",
    "outputs",
    "sequences",
    "targets",
    "compiling",
    "scale",
    "memory",
    "applying",
    "accuracy",
    "suggesting",
    "maxsat",
    "gpu",
)


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(SECTIONS))
@click.option("--plot", type=Path, metavar="PNG", help="Draw the inference times.")
def main(sections: tuple[str, ...], plot: Path | None) -> None:
    torch.set_num_threads(1)
    capability = torch.backends.cpu.get_cpu_capability()
    print(f"torch {torch.__version__}, Python {platform.python_version()}, {capability}, one thread, float32")
    for section in sections or SECTIONS:
        import_module(section).run(*[plot] * (section == "inference"))


if __name__ == "__main__":
    main()
