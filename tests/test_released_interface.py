"""Nothing goes from the released interface, or changes: its names, signatures, commands and flags.

formats/interface.txt lists it, one fact a line. Each release adds its own facts, which this file prints when run:

python tests/test_released_interface.py
"""

import dataclasses
import inspect
import tempfile
from pathlib import Path

import click
import pytest
import torch

import shieldc
from shieldc import compat
from shieldc.compiler.cli.main import main

LISTING = Path(__file__).parent / "formats" / "interface.txt"
# The one kind of fact that binds the caller: it may go, and may not be added to what was released.
REQUIRES = "requires "


def signature_facts(function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, parameter in enumerate(parameters):
        name, kind = parameter.name, parameter.kind
        if name.startswith("_"):
            continue
        if kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"takes any {kind.description} arguments"
            continue
        yield f"takes {name} ({kind.description}{'' if kind == parameter.KEYWORD_ONLY else f', at {position}'})"
        yield REQUIRES + name if parameter.default is parameter.empty else f"has {name}={parameter.default!r}"


def is_ours(kind):
    return kind.__module__.partition(".")[0] == "shieldc"


def member_facts(owner, kind):
    members = {name for base in kind.__mro__ if is_ours(base) for name in vars(base) if not name.startswith("_")}
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    yield from ((owner, f"has the attribute {name}") for name in fields if not name.startswith("_"))
    for name in sorted(members.difference(fields)):
        if callable(member := getattr(kind, name)) and inspect.isroutine(member):
            yield f"{owner}.{name}", "is a method"
            yield from ((f"{owner}.{name}", fact) for fact in signature_facts(member))
        else:
            yield owner, f"has the attribute {name}"
    if hasattr(kind, "__enter__") and hasattr(kind, "__exit__"):
        yield owner, "is a context manager"


def name_facts(module):
    for name in module.__all__:
        owner, value = f"{module.__name__}.{name}", getattr(module, name)
        if inspect.ismodule(value):
            yield owner, "is a module"
        elif inspect.isclass(value):
            yield owner, "is a class"
            yield from ((owner, f"extends {base.__name__}") for base in value.__mro__[:-1] if not is_ours(base))
            if inspect.isfunction(value.__init__):
                yield from ((owner, fact) for fact in signature_facts(value.__init__))
            yield from member_facts(owner, value)
        else:
            yield owner, "is a function"
            yield from ((owner, fact) for fact in signature_facts(value))


def instance_facts():
    """What only an object shows: the attributes that it is given, and the classes that a call returns."""
    with tempfile.TemporaryDirectory() as folder:
        rules = Path(folder, "rules.txt")
        rules.write_text("1 :- 0\n")
        layer, loss = compat.ShieldLayer(2, rules), compat.ShieldLoss(2, rules)
    with shieldc.Profiler() as profiler, shieldc.region("step"):
        explanation = layer.shield.explain(torch.tensor([0.9, 0.1]))
    yield from member_facts("Shield.explain(row)", type(explanation))
    yield from member_facts("Shield.explain(row).changes[i]", type(explanation.changes[0]))
    yield from member_facts("Profiler.regions[path]", type(profiler.regions["step",]))
    for value in (profiler, layer, loss, layer.slicer(1), compat.DetectionThreshold(0.5)):
        names = {name for name in dir(value) if not name.startswith("_")} - {*dir(type(value)), "training"}
        yield from ((f"{type(value).__name__}(...)", f"has the attribute {name}") for name in sorted(names))


def parameter_facts(parameter, position):
    info = parameter.to_info_dict()
    if isinstance(parameter, click.Argument):
        name = f"argument {position}"
        yield f"takes {name} ({parameter.name.upper()})"
    else:
        name, *aliases = sorted(parameter.opts + parameter.secondary_opts, key=len, reverse=True)
        yield f"takes {name} {'as a flag' if parameter.is_flag else 'with a value'}"
        yield from (f"takes {alias} for {name}" for alias in aliases)
    if parameter.required:
        yield REQUIRES + name
    elif info.get("is_flag"):
        yield f"has {name} {'on' if bool(info['default']) == bool(info['flag_value']) else 'off'} by default"
    elif not parameter.multiple:
        yield f"has {name}={info['default']!r}"
    if parameter.multiple:
        yield f"takes {name} more than once"
    yield from (f"takes {name} {choice}" for choice in info["type"].get("choices", ()))


def command_facts(command, context):
    owner, parameters = f"$ {context.command_path}", command.get_params(context)
    yield owner, "is a command"
    arguments = [each for each in parameters if isinstance(each, click.Argument)]
    for position, parameter in enumerate(arguments + [each for each in parameters if each not in arguments]):
        yield from ((owner, fact) for fact in parameter_facts(parameter, position))
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        subcommand = command.get_command(context, name)
        yield from command_facts(subcommand, click.Context(subcommand, context, name))


def facts():
    commands = command_facts(main, click.Context(main, info_name="shieldc", **main.context_settings))
    return [*name_facts(shieldc), *name_facts(compat), *instance_facts(), *commands]


def breaches():
    released = [tuple(line.split(": ", 1)) for line in LISTING.read_text().splitlines()]
    current, owners = facts(), {owner for owner, _ in released}
    gone = [(owner, fact) for owner, fact in released if (owner, fact) not in current and not fact.startswith(REQUIRES)]
    added = [(owner, fact) for owner, fact in current if (owner, fact) not in released and owner in owners]
    return [f"{owner} no longer {fact}" for owner, fact in gone] + [
        f"{owner} now {fact}" for owner, fact in added if fact.startswith(REQUIRES)
    ]


def test_the_released_interface_is_intact():
    assert breaches() == []


@pytest.mark.parametrize(
    ("load", "breach"),
    [
        (lambda file, backend="torch": None, "no longer takes path (positional or keyword, at 0)"),
        (lambda path, /, backend="torch": None, "no longer takes path (positional or keyword, at 0)"),
        (lambda path, new=0, backend="torch": None, "no longer takes backend (positional or keyword, at 1)"),
        (lambda path, *, backend="torch": None, "no longer takes backend (positional or keyword, at 1)"),
        (lambda path, backend="native": None, "no longer has backend='torch'"),
        (lambda path, backend="torch", *, new: None, "now requires new"),
    ],
)
def test_a_changed_signature_is_noticed(load, breach, monkeypatch):
    monkeypatch.setattr(shieldc, "load", load)
    assert f"shieldc.load {breach}" in breaches()


def test_lost_names_are_noticed(monkeypatch):
    monkeypatch.setattr(compat, "__all__", [name for name in compat.__all__ if name != "train"])
    monkeypatch.delattr(shieldc.Shield, "save")
    found = breaches()
    assert "shieldc.compat.train no longer is a function" in found
    assert "shieldc.Shield.save no longer is a method" in found


@pytest.fixture
def compile_command():
    return main.get_command(click.Context(main), "compile")


def option(command, flag):
    return next(parameter for parameter in command.params if flag in parameter.opts)


@pytest.mark.parametrize(
    ("flag", "attribute", "value", "breach"),
    [
        ("--seed", "opts", ["--random-seed"], "no longer takes --seed with a value"),
        ("--output", "opts", ["--output"], "no longer takes -o for --output"),
        ("--coherency", "default", "none", "no longer has --coherency='strong'"),
        ("--repair", "type", click.Choice(["ordered"]), "no longer takes --repair optimal"),
        ("--labels", "required", True, "now requires --labels"),
    ],
)
def test_a_changed_flag_is_noticed(flag, attribute, value, breach, compile_command, monkeypatch):
    monkeypatch.setattr(option(compile_command, flag), attribute, value)
    assert f"$ shieldc compile {breach}" in breaches()


def test_additions_pass(compile_command, monkeypatch):
    before = breaches()
    monkeypatch.setattr(shieldc, "load", lambda path=None, backend="torch", new=0, *, newer=1: None)
    monkeypatch.setattr(shieldc.Shield, "new", lambda self, needed: None, raising=False)
    repair = option(compile_command, "--repair")
    monkeypatch.setattr(repair, "type", click.Choice([*repair.type.choices, "new"]))
    monkeypatch.setattr(compile_command, "params", [click.Option(["--new"]), *compile_command.params])
    assert breaches() == before


if __name__ == "__main__":
    print("\n".join(f"{owner}: {fact}" for owner, fact in facts()))
