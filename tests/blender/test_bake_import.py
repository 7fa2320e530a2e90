import json

import pytest
from synthetic_bakes import splat, write_counting_bake, write_splats

LOOP, PING_PONG = 1, 2


def xs(positions):
    return [position and position[0] for position in positions]


@pytest.fixture
def bake(tmp_path):
    return write_counting_bake(tmp_path / "bake")


def test_frames_play_from_the_scene_start_and_hold_outside(each_blender, bake):
    frames = [-5, 9, 10, 11, 12, 13, 500, 10.75, 11.25]
    shown = each_blender.call(
        "scenarios.play", imports=[{"filepath": bake}], frames=frames, frame_start=10
    )
    # A motion blur shutter stays inside one file, while the camera moves on.
    assert xs(shown["toy splats"]) == [0, 0, 0, 1, 2, 2, 2, 1, 1]
    assert xs(shown["toy camera"]) == [0, 0, 0, 1, 2, 2, 2, 0.75, 1.25]


def test_gaps_hold_the_previous_frame(blender, tmp_path):
    bake = write_counting_bake(tmp_path / "bake", [4, 6, 7, 50, 12345])
    frames = [-3, -2, -1, 0, 1, 2, 43, 44, 12338, 12339]
    imports = [{"filepath": bake, "start_frame": -2}]
    shown = blender.call("scenarios.play", imports=imports, frames=frames)
    assert xs(shown["toy splats"]) == [4, 4, 4, 6, 7, 7, 7, 50, 50, 12345]
    assert xs(shown["toy camera"]) == xs(shown["toy splats"])


def test_each_sequence_has_its_own_timing_and_takes_its_camera_along(each_blender, bake, ball_bake):
    timings = {
        "late": ({"start_frame": 4}, [0, 0, 0, 0, 0, 1, 2]),
        "fast": ({"speed": 2.0}, [0, 0, 2, 2, 2, 2, 2]),
        "loop": ({"ends": LOOP}, [2, 0, 1, 2, 0, 1, 2]),
        "swing": ({"ends": PING_PONG}, [1, 0, 1, 2, 1, 0, 1]),
    }
    paths = bake, bake / "manifest.json", bake / "frame_0001.ply", bake
    imports = [
        {"filepath": path, "title": title, "controls": controls}
        for path, (title, (controls, _)) in zip(paths, timings.items(), strict=True)
    ]
    imports.append({"filepath": ball_bake, "controls": {"speed": 0.5}})
    shown = each_blender.call("scenarios.play", imports=imports, frames=list(range(7)))
    for title, (_, expected) in timings.items():
        assert xs(shown[f"{title} splats"]) == xs(shown[f"{title} camera"]) == expected
    assert xs(shown["ball moving"]) == [-1, -1, -0.75, -0.5, -0.25, 0, 0.25]
    assert xs(shown["ball camera"]) == [-0.2, -0.2, -0.15, -0.1, -0.05, 0, 0.05]
    assert xs(shown["ball static"]) == [0] * 7


def test_the_parent_the_density_and_the_crop_box(each_blender, ball_bake):
    result = each_blender.call("scenarios.move_thin_and_crop", filepath=ball_bake)
    assert result["thinned"] / result["all"] == pytest.approx(0.25, abs=0.04)
    low, high = result["bounds"]
    assert [*low, *high] == pytest.approx([1, 0, 10, 3, 4, 10], abs=0.3)
    assert result["moved"]["ball camera"] == [[0, -7, 14.4]]


def test_a_viewer_bake_is_turned_upright_with_all_layers_and_its_camera(blender, tmp_path):
    layers = [{"name": name, "files": "frame_####.ply"} for name in ("a", "b")]
    bake = write_counting_bake(tmp_path / "bake", axes={"up": "-Y"}, layers=layers)
    shown = blender.call("scenarios.play", imports=[{"filepath": bake}], frames=[2])
    assert shown == {"toy a": [[1, 3, -2]], "toy b": [[1, 3, -2]], "toy camera": [[1, 0, 4]]}


def test_another_tools_sequence_plays_in_numeric_order(each_blender, tmp_path):
    for number in {*range(1, 13)} - {4}:
        rows = [dict(reversed(splat((number, 2, 3)).items()), label=7)] * number
        rows = [{key: row[key] for key in row if not key.startswith("n")} for row in rows]
        write_splats(tmp_path / f"{{number}} ü#{number}_b.ply", rows, text=number % 2)
    imports = [{"filepath": tmp_path / "{number} ü#10_b.ply", "title": "other", "up": "+Z"}]
    shown = each_blender.call("scenarios.play", imports=imports, frames=list(range(1, 14)))
    assert xs(shown["other splats"]) == [1, 2, 3, 3, 5, 6, 7, 8, 9, 10, 11, 12, 12]


def test_other_tools_own_files_open(each_blender, shared_data):
    paths = sorted((shared_data / "formats" / "splats").glob("*.ply"))
    shown = each_blender.call(
        "scenarios.play", imports=[{"filepath": p} for p in paths], frames=[1]
    )
    assert [position is not None for [position] in shown.values()] == [True] * len(paths)


def test_scene_settings_and_an_existing_scene_camera_are_kept(each_blender, ball_bake):
    result = each_blender.call("scenarios.import_twice", filepath=ball_bake)
    before, once, twice = result["states"]
    assert before == once == twice
    assert result["scene_cameras"] == ["ball camera", "ball camera"]


def test_undo_removes_everything_and_redo_plays_again(each_blender, ball_bake):
    result = each_blender.call("scenarios.undo_and_redo", filepath=ball_bake)
    assert result["shot_is_undone"]
    assert result["left"] == []
    assert xs(result["redone"]["ball moving"]) == [-0.5]


def test_the_menu_entry_and_handlers_come_and_go_with_the_addon(blender):
    enabled, disabled = blender.call("scenarios.hooks_on_and_off")
    assert enabled > disabled == 0


def test_only_what_does_not_match_is_reported(blender, bake, tmp_path):
    odd = write_counting_bake(tmp_path / "odd", [0, 3, 5], fps=29.97, blending="srgb")
    plain, warning = blender.call("scenarios.reports", filepaths=[bake, odd])
    assert plain == "Info: Imported toy on frames 1 to 3"
    for words in ("Warning", "no frame 1 to 2", "29.97 fps", "24 fps", "--for blender"):
        assert words in warning


def test_a_broken_last_camera_is_one_error_and_leaves_nothing(blender, bake):
    manifest = json.loads((bake / "manifest.json").read_text("utf-8"))
    manifest["frames"][-1]["camera"]["fy"] = 0
    (bake / "manifest.json").write_text(json.dumps(manifest))
    result = blender.call("scenarios.failed_import", filepath=bake)
    assert result["error"].endswith('is not a valid bake manifest: "fy" must be positive')
    assert result["left"] == []
