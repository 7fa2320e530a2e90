import shutil

import numpy as np
import pytest
from synthetic_bakes import write_counting_bake

ODD_TEXT = "Säule 日本 {0} #%"


def xs(shown, name):
    return [position and position[0] for position in shown[name]]


def test_a_moved_project_renders_without_the_addon(each_blender, ball_run, ball_bake, tmp_path):
    project = tmp_path / "project"
    bake = shutil.copytree(ball_bake, project / ball_bake.name)
    (project / "shots").mkdir()
    blends = [project / "first.blend", project / "shots" / "second.blend"]
    each_blender.call("scenarios.import_and_save", bake_dir=bake, blends=blends)
    blend = project.rename(tmp_path / "farm") / "shots" / "second.blend"
    pictures = each_blender.pictures("shots.farm", addon=False, blend=blend, frames=[1, 3, 5])
    for frame, picture in pictures.items():
        index = int(frame) - 1
        solid = ball_run.picture(index)[..., 3] > 0.99
        errors = [np.abs(picture - ball_run.picture(i))[solid].mean() for i in range(5)]
        assert np.argmin(errors) == index
        assert errors[index] < 0.02
        assert picture[0, 0] == pytest.approx((0, 0, 0.2 + 0.15 * index, 1), abs=0.01)


def test_save_as_and_save_copy_keep_relative_paths(each_blender, tmp_path):
    project = tmp_path / "project"
    bake = write_counting_bake(project / ODD_TEXT, run={"name": ODD_TEXT})
    names = ["first.blend", "a/second.blend", "a/b/copy.blend"]
    (project / "a" / "b").mkdir(parents=True)
    *blends, copy = (project / name for name in names)
    each_blender.call(
        "scenarios.import_and_save", bake_dir=bake, blends=blends, save_first=True, copy=copy
    )
    moved = project.rename(tmp_path / "moved")
    blends = [moved / name for name in names]
    results = each_blender.call("scenarios.reopen", addon=False, blends=blends, frames=[1, 3])
    assert [xs(shown, f"{ODD_TEXT} splats") for shown in results] == [[0, 2]] * 3


def test_a_ply_bake_is_found_from_a_blend_that_moved_alone(each_blender, tmp_path):
    bake, blend = write_counting_bake(tmp_path / "bake"), tmp_path / "scene.blend"
    each_blender.call("scenarios.import_and_save", bake_dir=bake, blends=[blend])
    (tmp_path / "a" / "b").mkdir(parents=True)
    moved, again = shutil.move(blend, tmp_path / "a"), tmp_path / "a" / "b" / "again.blend"
    [shown] = each_blender.call(
        "scenarios.reopen", addon=False, blends=[moved], frames=[1, 3], save_as=again
    )
    assert xs(shown, "toy splats") == [0, 2]


def test_missing_files_are_reported_and_can_be_located(each_blender, ball_bake, tmp_path):
    result = each_blender.call(
        "scenarios.lose_and_find_files",
        bake_dir=shutil.copytree(ball_bake, tmp_path / "bake"),
        blend=tmp_path / "scene.blend",
        elsewhere=tmp_path / "elsewhere",
    )
    assert "manifest.json is missing" in result["on_load"]
    assert result["problems"] == {}
    assert xs(result["shown"], "ball moving") == [-1, 0]
    assert "proxy/moving_0004.ply" in result["on_render"]
