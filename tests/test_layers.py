"""Imports point one way, including those inside functions and those only for type checkers."""

import ast
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_INSIDE = "errors limits progress io kernels geometry render capture priors model run evaluate"
LAYERS = [*(f"geodgs.{name}" for name in [*_INSIDE.split(), "train", "cli"]), "geodgs_export"]
# The package's front door hands out names from every layer up to this one.
FRONT_DOOR = LAYERS.index("geodgs.train")


def rank(module):
    """None for other people's modules."""
    for index, layer in enumerate(LAYERS):
        if f"{module}.".startswith(f"{layer}."):
            return index
    return FRONT_DOOR if module.partition(".")[0] == "geodgs" else None


def imports(source, module):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = module.split(".")[: -node.level] if node.level else []
            home = ".".join(filter(None, [*parents, node.module]))
            yield from (f"{home}.{alias.name}" for alias in node.names)


def upward_imports(source, module):
    return [name for name in imports(source, module) if (rank(name) or 0) > rank(module)]


def test_imports_point_one_way():
    found = {}
    for package in ROOT / "geodgs", ROOT / "exporters" / "geodgs_export":
        for path in package.rglob("*.py"):
            module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
            if module != "geodgs.__main__":
                found[module] = upward_imports(path.read_text("utf-8"), module)
    assert len(found) > 100
    assert {module: names for module, names in found.items() if names} == {}


def test_everything_in_the_package_has_a_layer():
    names = {f"geodgs.{path.stem}" for path in (ROOT / "geodgs").glob("[a-z]*")}
    assert names - {"geodgs.py"} <= set(LAYERS)  # py.typed


def test_every_way_of_importing_upwards_is_seen():
    for source in (
        "import geodgs.train.api",
        "def late():\n    from geodgs.model.scene import SceneModel",
        "from geodgs import train",
        "from geodgs import load_run",
        "from ..run import record",
        "from geodgs_export import bake",
    ):
        assert upward_imports(source, "geodgs.render.view"), source
    downwards = "import torch\nfrom geodgs.io import files\nfrom . import looks"
    assert not upward_imports(downwards, "geodgs.render.view")
