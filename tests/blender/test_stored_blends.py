"""A .blend that a release saved opens whole, in the Blender that saved it and in a newer one."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from plyfile import PlyData
from pxr import Usd
from stored_blends import CONTROLS, FIXTURES, PANEL

CASES = [
    (path.name, which)
    for path in sorted(FIXTURES.glob("*.blend"))
    for which in dict.fromkeys([path.stem.rpartition("-")[2], "newest"])
]
FRAMES = [5, 6, 7, 9]  # at half speed and ping-pong: the first, halfway, the second, the first


def check_it_plays(result, blend):
    assert set(result["names"]) >= set(json.loads(blend.with_suffix(".json").read_text()))
    assert result["controls"].items() >= CONTROLS.items()
    stage = Usd.Stage.Open(str(FIXTURES / "bake-usd" / "splats.usdc"))
    points = stage.GetPrimAtPath("/Motion/subject").GetAttribute("points")
    expected = np.array([points.Get(time) for time in (0, 0.5, 1, 0)])
    assert np.abs(expected[0] - expected[2]).max() > 1e-3
    np.testing.assert_allclose(result["positions"]["usd subject"], expected, atol=1e-5)
    for layer, name in ("ply moving", "frame_0001.ply"), ("ply static", "static.ply"):
        rows = PlyData.read(FIXTURES / "bake-ply" / name)["vertex"]
        expected = np.stack([rows[axis] for axis in "xyz"], 1)
        np.testing.assert_allclose(result["positions"][layer][0], expected, atol=1e-5)
    plate = np.array(Image.open(FIXTURES / "bake-ply" / "plate" / "frame_0001.png")) / 255
    np.testing.assert_allclose(np.load(result["plate"])[..., :3], plate[..., :3], atol=0.01)


@pytest.mark.parametrize(("name", "which"), CASES)
def test_it_plays_without_the_addon_and_keeps_its_settings(installed, name, which, tmp_path):
    blender, folder = installed(which), shutil.copytree(FIXTURES, tmp_path / "moved")
    blend, again = folder / name, folder / "saved without the add-on.blend"
    bare = blender.call("stored.open_bare", addon=False, blend=blend, frames=FRAMES, save_as=again)
    check_it_plays(bare, blend)
    for path in blend, again:
        result = blender.call("stored.open_with_addon", blend=path, frames=FRAMES, panel=[*PANEL])
        check_it_plays(result, blend)
        assert result["panel"] == PANEL
        assert result["pointers"] == ["frame_0000.png", "subject"]
        assert result["shot"] == ["ORIGINAL", PANEL["source"]]
        assert result["problems"] == {}
        assert "geodgs Passes" in result["view_layers"]
