"""Runs the benchmarks and prints Markdown tables: python benchmarks/run.py [SECTION]..."""

import platform
from importlib import import_module

import click
import torch

SECTIONS = ("inference", "training", "native", "targets", "compiling", "memory", "applying", "repair", "maxsat", "gpu")


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(SECTIONS))
def main(sections: tuple[str, ...]) -> None:
    torch.set_num_threads(1)
    capability = torch.backends.cpu.get_cpu_capability()
    print(f"torch {torch.__version__}, Python {platform.python_version()}, {capability}, one thread, float32")
    for section in sections or SECTIONS:
        import_module(section).run()


if __name__ == "__main__":
    main()
