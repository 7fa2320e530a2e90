import os

import pytest
from blender_harness import Blender, find_blender_python


@pytest.fixture(scope="session")
def blender(tmp_path_factory):
    python = find_blender_python()
    if python is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("No Python with bpy: create .venv-blender or set GEODGS_BLENDER_PYTHON")
    return Blender.install(python, tmp_path_factory.mktemp("blender"))


@pytest.fixture(scope="session")
def render_bake(blender):
    """`render_bake(bake_dir, shots, samples=16)`: see `Blender.render_bake`."""
    return blender.render_bake
