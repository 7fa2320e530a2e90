"""A rig's cameras in Blender, each before its own plate."""

import numpy as np
import pytest
from PIL import Image

from export.staged_run import StagedRun, looking_from
from geodgs.run.views import RigView
from geodgs_export.bake import bake


@pytest.mark.parametrize("mode", ["SPLATS", "ORIGINAL"])
def test_each_camera_sees_the_splats_before_its_own_plate(blender, tmp_path, mode):
    """The second is upright and travels, and its name is no file's."""
    run = StagedRun(tmp_path / "ball")
    cameras = [looking_from((2 + 0.3 * i, -2, 0.9), 40, 56) for i in range(5)]
    aside = StagedRun(tmp_path / "aside", cameras=cameras)
    run.views = [
        RigView(name, each.frames, [*map(each.plate, range(5))], False)
        for name, each in (("front", run), ("../ü {0}", aside))
    ]
    for frames in ":2", "2:":
        manifest = bake(run, tmp_path / "bake", frames=frames, plate=True)
    assert [view.name for view in manifest.views] == ["../ü {0}"]
    given = {"bake_dir": tmp_path / "bake", "folder": tmp_path, "mode": mode}
    renders = blender.call("shots.through_each_view", **given)
    assert renders.keys() == {"ball camera", "ball ../ü {0}"}
    for name, each in ("ball camera", run), ("ball ../ü {0}", aside):
        wanted = np.array(Image.open(each.plate(2))) / 255
        assert np.abs(np.load(renders[name])[..., :3] - wanted).mean() < 0.025
