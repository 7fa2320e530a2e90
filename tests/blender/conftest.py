import os
from functools import cache

import pytest
from blender_harness import BLENDERS, Blender, find_blender_python

from export.staged_run import StagedRun
from geodgs_export.bake import bake


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    @cache
    def install(which):
        python = find_blender_python(which)
        if python is None:
            stop = pytest.fail if os.environ.get("CI") else pytest.skip
            stop("No Python with bpy: set {} or create {}".format(*BLENDERS[which]))
        return Blender.install(python, tmp_path_factory.mktemp(which))

    return install


@pytest.fixture(scope="session")
def blender(installed):
    """The newest Blender, which has native splats."""
    return installed("newest")


@pytest.fixture(scope="session", params=BLENDERS)
def each_blender(installed, request):
    return installed(request.param)


@pytest.fixture(scope="session")
def render_bake(blender):
    """`render_bake(bake_dir, shots, samples=16)`: see `Blender.render_bake`."""
    return blender.render_bake


@pytest.fixture(scope="session")
def ball_run(tmp_path_factory):
    return StagedRun(tmp_path_factory.mktemp("ball") / "ball")


@pytest.fixture(scope="session")
def ball_bake(ball_run):
    """What the panel bakes, of a ball that rolls over a floor."""
    folder = ball_run.folder.with_name("Säule 日本 {0} %")
    bake(ball_run, folder, file_format="usd", plate=True, proxy=True)
    return folder
