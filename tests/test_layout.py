"""Imports run one way, down the layers that docs/development.md lists."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("anonlib", "mr")
    for path in (ROOT / package).rglob("*.py")
}


def imported_by(module):
    """Also inside functions, and for type checkers."""
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            found |= {name if (name := f"{node.module}.{one.name}") in MODULES else node.module for one in node.names}
        elif isinstance(node, ast.Import):
            found |= {one.name for one in node.names}
    if module == "anonlib.policy.domain_parser":
        found.remove("anonlib.io.readers")  # the one import that runs upwards, when a policy names a hierarchy's file
    return found - {module, "anonlib"}  # the package itself loads nothing but its version


def part(module):
    return ".".join(module.split(".")[:2])


def test_no_modules_import_each_other():
    TopologicalSorter({module: imported_by(module) & MODULES.keys() for module in MODULES}).prepare()


def test_each_part_imports_only_those_below_it():
    layout = (ROOT / "docs/development.md").read_text().partition("## Layout")[2].partition("\n## ")[0]
    order = []
    for row in re.findall(r"^\| (`(?:mr|anonlib)/.*?) \|", layout, re.M):
        package = row[1:].partition("/")[0]
        order += [f"{package}.{name}" for name in re.findall(r"(\w+)(?:\.py)?`", row)]
    assert set(order) == set(map(part, MODULES)) - {"anonlib", "mr"}
    for module in MODULES.keys() - {"anonlib", "mr"}:
        for other in imported_by(module):
            assert not (module.startswith("anonlib") and other.startswith("mrjob")), module
            if part(other) in order:
                assert order.index(part(module)) <= order.index(part(other)), f"{module} imports {other}"


def test_a_feature_imports_only_the_public_names_of_another():
    features = "app raw_risk hardening attacks drafting explaining synthesis estimation anonymity checking aggregation"
    features = {f"anonlib.{name}" for name in (*features.split(), "releasing", "domains")}
    for module in (module for module in MODULES if part(module) in features):
        for node in ast.walk(ast.parse(MODULES[module].read_text())):
            if isinstance(node, ast.ImportFrom) and part(node.module) in features - {part(module)}:
                assert node.module == part(node.module), f"{module} imports from {node.module}"
                public = re.findall(r"\w+", MODULES[node.module].read_text())
                assert all(one.name in public for one in node.names), f"{module} imports a private name"
