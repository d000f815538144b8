"""The ways to correct scores. Each has a folder, and a class that compiles, lowers, describes and explains it."""

from importlib import import_module

from ...runtime.stored.manifest import Manifest
from .repair import Repair


def repair_named(name: str) -> type[Repair]:
    repair: type[Repair] = getattr(import_module(f".{name}", __name__), f"{name.title()}Repair")
    return repair


def repair_of(manifest: Manifest) -> Repair:
    return repair_named(manifest.settings.repair).of(manifest)
