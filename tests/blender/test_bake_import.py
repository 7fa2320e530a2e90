import json
import shutil

import pytest
from synthetic_bakes import write_counting_bake

ODD_TEXT = "Säule 日本 {0} #%"


def xs(positions):
    return [position and position[0] for position in positions]


@pytest.fixture
def bake(tmp_path):
    return write_counting_bake(tmp_path / "bake")


def test_frames_play_from_the_scene_start_and_hold_outside(blender, bake):
    frames = [-5, 9, 10, 11, 12, 13, 500]
    shown = blender.call(
        "scenarios.play", imports=[{"filepath": bake}], frames=frames, frame_start=10
    )
    assert xs(shown["toy splats"]) == xs(shown["toy camera"]) == [0, 0, 0, 1, 2, 2, 2]


def test_gaps_hold_the_previous_frame(blender, tmp_path):
    bake = write_counting_bake(tmp_path / "bake", [4, 6, 7, 50, 12345])
    frames = [-3, -2, -1, 0, 1, 2, 43, 44, 12338, 12339]
    imports = [{"filepath": bake, "start_frame": -2}]
    shown = blender.call("scenarios.play", imports=imports, frames=frames)
    assert xs(shown["toy splats"]) == [4, 4, 4, 6, 7, 7, 7, 50, 50, 12345]
    assert xs(shown["toy camera"]) == xs(shown["toy splats"])


def test_a_motion_blur_shutter_stays_inside_one_file(blender, bake):
    shown = blender.call("scenarios.play", imports=[{"filepath": bake}], frames=[1.75, 2.25])
    assert xs(shown["toy splats"]) == [1, 1]
    assert xs(shown["toy camera"]) == [0.75, 1.25]


def test_imports_by_folder_manifest_and_frame_are_independent(blender, bake):
    imports = [
        {"filepath": path, "start_frame": start, "add_camera": False}
        for start, path in enumerate([bake, bake / "manifest.json", bake / "frame_0001.ply"])
    ]
    assert blender.call("scenarios.play", imports=imports, frames=[2]) == {
        "toy splats": [[2, 2, 3]],
        "toy splats.001": [[1, 2, 3]],
        "toy splats.002": [[0, 2, 3]],
    }


def test_a_viewer_bake_is_turned_upright_with_all_layers_and_its_camera(blender, tmp_path):
    layers = [{"name": name, "format": "ply", "prefix": "frame_"} for name in ("a", "b")]
    bake = write_counting_bake(tmp_path / "bake", axes={"up": "-Y"}, layers=layers)
    shown = blender.call("scenarios.play", imports=[{"filepath": bake}], frames=[2])
    assert shown == {"toy a": [[1, 3, -2]], "toy b": [[1, 3, -2]], "toy camera": [[1, 0, 4]]}


def test_odd_names_stay_text_through_save_as(blender, tmp_path):
    bake = write_counting_bake(tmp_path / ODD_TEXT, prefix="{index} ü#", run={"name": ODD_TEXT})
    blends = [tmp_path / "first.blend", tmp_path / "other" / "deeper" / "second.blend"]
    blends[1].parent.mkdir(parents=True)
    blender.call("scenarios.import_and_save", bake_dir=bake, blends=blends, save_first=False)
    shown = blender.call("scenarios.reopen", addon=False, blend=blends[1], frames=[1, 3])
    assert xs(shown[f"{ODD_TEXT} splats"]) == [0, 2]


@pytest.mark.parametrize("save_first", [False, True])
def test_a_project_folder_can_be_moved_after_save_as(blender, tmp_path, save_first):
    project = tmp_path / "project"
    bake = write_counting_bake(project / ODD_TEXT)
    (project / "shots").mkdir()
    blends = [project / "first.blend", project / "shots" / "second.blend"]
    blender.call("scenarios.import_and_save", bake_dir=bake, blends=blends, save_first=save_first)
    blend = project.rename(tmp_path / "moved") / "shots" / "second.blend"
    shown = blender.call("scenarios.reopen", addon=False, blend=blend, frames=[1, 3])
    assert xs(shown["toy splats"]) == [0, 2]


def test_a_blend_can_be_moved_without_its_bake(blender, bake, tmp_path):
    blend = tmp_path / "scene.blend"
    blender.call("scenarios.import_and_save", bake_dir=bake, blends=[blend], save_first=False)
    (tmp_path / "elsewhere").mkdir()
    moved = shutil.move(blend, tmp_path / "elsewhere")
    shown = blender.call("scenarios.reopen", addon=False, blend=moved, frames=[1, 3])
    assert xs(shown["toy splats"]) == [0, 2]


def test_scene_settings_and_an_existing_scene_camera_are_kept(blender, tmp_path):
    bake = write_counting_bake(tmp_path / "bake", fps=60)
    result = blender.call("scenarios.import_twice", filepath=bake)
    before, once, twice = result["states"]
    assert before == once == twice
    assert result["scene_cameras"] == ["toy camera", "toy camera"]


def test_undo_removes_everything_and_redo_plays_again(blender, bake):
    result = blender.call("scenarios.undo_and_redo", filepath=bake)
    assert result["undone"] == []
    assert xs(result["redone"]["toy splats"]) == [1]


def test_the_menu_entry_comes_and_goes_with_the_addon(blender):
    assert blender.call("scenarios.menu_entries_on_and_off") == [1, 0]


def test_a_matching_scene_gets_no_warning(blender, bake):
    report = blender.call("scenarios.report", filepath=bake, view_transform="Standard")
    assert report.strip() == "Info: Imported toy on frames 1 to 3 (shot at 32 x 32)"


def test_mismatches_are_reported(blender, tmp_path):
    bake = write_counting_bake(tmp_path / "bake", fps=29.97, blending="srgb")
    report = blender.call("scenarios.report", filepath=bake, view_transform="AgX")
    for words in ("Warning", "29.97 fps", "24 fps", "--for blender", "AgX"):
        assert words in report


def test_a_missing_frame_is_one_error_and_leaves_nothing(blender, bake):
    (bake / "frame_0002.ply").unlink()
    result = blender.call("scenarios.failed_import", filepath=bake)
    assert result["error"].strip() == (
        f"Error: {bake.resolve()} is missing 1 of its 3 frame files, starting with frame_0002.ply"
    )
    assert result["left"] == []


def test_a_broken_last_camera_leaves_nothing(blender, bake):
    manifest = json.loads((bake / "manifest.json").read_text("utf-8"))
    manifest["frames"][-1]["camera"]["fy"] = 0
    (bake / "manifest.json").write_text(json.dumps(manifest))
    result = blender.call("scenarios.failed_import", filepath=bake)
    assert '"fy" must be positive' in result["error"]
    assert result["left"] == []
