"""Which modules may import which."""

import ast

from support import ROOT


def imported_by(path):
    """The dotted name of all that a file imports, inside functions too. A relative name keeps its leading dots."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (package + alias.name for alias in node.names)


def test_nothing_imports_a_test_module():
    tests = ROOT / "tests"
    test_modules = {path.stem for path in tests.rglob("test_*.py")}
    assert "test_import_rules" in test_modules
    imports = [(path.name, name) for path in tests.rglob("*.py") for name in imported_by(path)]
    assert [(file, name) for file, name in imports if test_modules.intersection(name.split("."))] == []
