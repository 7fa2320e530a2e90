"""The add-on's imports point one way, and part of it runs without Blender."""

import ast
import importlib
import sys

import pytest
from blender_harness import REPOSITORY

ADDON = REPOSITORY / "blender_addon"
LAYERS = ["errors", "io", "extension", "paths", "nodes", "scene", "jobs", "ui", "__init__"]
MODULES = sorted(p.relative_to(ADDON) for p in ADDON.rglob("*.py") if p.name != "build.py")
sys.path.append(str(REPOSITORY))


def imports(path):
    """Every import's full name, also those inside functions."""
    for node in ast.walk(ast.parse((ADDON / path).read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = [ADDON.name, *path.parts][: -node.level] if node.level else []
            module = node.module.split(".") if node.module else []
            yield from ([*package, *module, alias.name] for alias in node.names)


def test_imports_point_one_way():
    for path in MODULES:
        rank = LAYERS.index(path.with_suffix("").parts[0])
        used = {name[1] for name in imports(path) if name[0] == ADDON.name}
        assert used <= {*LAYERS[: rank + 1]}, path


@pytest.mark.parametrize("path", [path for path in MODULES if path.parts[0] == "io"], ids=str)
def test_io_needs_only_pythons_own_library(path):
    assert {name[0] for name in imports(path)} <= {*sys.stdlib_module_names, ADDON.name}
    importlib.import_module(".".join([ADDON.name, *path.with_suffix("").parts]))
