"""Which modules may import which."""

import ast
from importlib.util import resolve_name

import pytest
from support import ROOT


def imported_by(path):
    """The full dotted name of all that a file imports, inside functions too."""
    package = ".".join(["shieldc", *path.relative_to(ROOT).parts[:-1]])
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (each.value for each in node.args[:1] if isinstance(each, ast.Constant))


PROOF = "interpreter,symbolic,boolean_circuit,proofs,numeric_tests,rule_checker,*_proof,*_circuit,stored_script,windows"
MANIFEST = "shieldc.runtime.stored.manifest"
# Each may import only from those before it, and from the runtime.
FLOORS = [
    *("support", "frontend", "passes", "diagrams", "circuit", "repairs", "targets", "backends", "driver"),
    *("audit", "scores", "hierarchies", "evaluation", "suggestions", "compat", "cli"),
]
RULES = {
    "the runtime needs no compiler": (["runtime/**/*.py"], ["shieldc.compiler", "shieldc.compat"], []),
    **{
        f"{floor} imports from no later floor": (
            [f"compiler/{floor}/**/*.py"],
            [f"shieldc.{'compat' if later == 'compat' else f'compiler.{later}'}" for later in FLOORS[number + 1 :]],
            [],
        )
        for number, floor in enumerate(FLOORS[:-1])
    },
    "a shield needs no training helper": (
        ["runtime/*.py", "runtime/stored/*.py", "compiler/backends/*.py"],
        ["shieldc.runtime.training"],
        ["shieldc.runtime.training.profiler.Cost", "shieldc.runtime.training.profiler.Profiler"],  # For old pickles.
    ),
    "the front and middle end need no torch": (
        [f"compiler/{folder}/*.py" for folder in ("frontend", "passes", "diagrams", "circuit")],
        ["torch"],
        [],
    ),
    "a target knows no repair and no option": (
        ["compiler/targets/**/*.py", "compiler/backends/*.py"],
        ["shieldc.compiler.repairs", MANIFEST],
        [f"{MANIFEST}.digest"],
    ),
    "the proof shares nothing with what it checks": (
        [f"compiler/audit/{name}.py" for name in PROOF.split(",")],
        [f"shieldc.compiler.{folder}" for folder in ("circuit", "repairs", "targets", "passes", "diagrams")],
        [],
    ),
}


def is_within(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


@pytest.mark.parametrize("rule", RULES)
def test_the_source_keeps_its_layers(rule):
    patterns, forbidden, allowed = RULES[rule]
    assert all(any(ROOT.glob(pattern)) for pattern in patterns)
    imports = [(path.name, name) for pattern in patterns for path in ROOT.glob(pattern) for name in imported_by(path)]
    assert [(file, name) for file, name in imports if is_within(name, forbidden) and not is_within(name, allowed)] == []


def test_every_module_of_the_compiler_is_on_a_floor():
    assert {path.relative_to(ROOT).parts[1] for path in ROOT.glob("compiler/**/*.py")} == {*FLOORS, "__init__.py"}


def test_nothing_imports_a_test_module():
    tests = ROOT / "tests"
    test_modules = {path.stem for path in tests.rglob("test_*.py")}
    assert "test_import_rules" in test_modules
    imports = [(path.name, name) for path in tests.rglob("*.py") for name in imported_by(path)]
    assert [(file, name) for file, name in imports if test_modules.intersection(name.split("."))] == []
