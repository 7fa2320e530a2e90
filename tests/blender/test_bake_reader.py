"""The add-on's reader, under the trainer's Python, which also shows that it needs no bpy."""

import sys

import pytest
from blender_harness import REPOSITORY
from synthetic_bakes import camera_at, splat, write_counting_bake, write_splats

sys.path.append(str(REPOSITORY))
from blender_addon.errors import Problem
from blender_addon.io.sources import open_bake


def layers(**changes):
    return {"layers": [{"name": "splats", "files": "frame_####.ply", **changes}]}


def frames(*indices, **camera_changes):
    camera = {**camera_at((0, 0, 0)), **camera_changes}
    return {
        "frames": [{"index": index, "source_index": index, "camera": camera} for index in indices]
    }


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"format": "other"}, "must be 'geodgs-bake'"),
        ({"version": 3, "layers": None}, "version 3.*update the add-on"),
        ({"version": "1"}, '"version" has the wrong type'),
        ({"fps": 0}, '"fps" must be positive'),
        ({"fps": float("nan")}, '"fps" must be a finite number'),
        ({"run": {}}, '"name" is missing'),
        ({"run": {"name": "a\0b"}}, '"name" is not valid text'),
        ({"axes": {"up": "+X"}}, '"up" must be'),
        ({"sh_degree": 4}, "from 0 to 3"),
        ({"plate": "../plate.png"}, "inside the bake folder"),
        (layers(motion_prim="/Motion/splats"), 'no "usd"'),
        (layers(files="../bake/frame_####.ply"), "inside the bake folder"),
        (layers(files="/frame_####.ply"), "inside the bake folder"),
        (layers(files="..\\frame_####.ply"), "inside the bake folder"),
        (layers(files="C:frame_####.ply"), "inside the bake folder"),
        (frames(), '"frames" is empty'),
        (frames(1, 0), "sorted by index"),
        (frames(1, 1), "without repeats"),
        (frames(-1), '"index" must be from 0'),
        (frames(0, camera_to_world=[[1, 0, 0, 0]] * 3), "4 rows of 4 numbers"),
        (frames(0, 7, 8), "missing 2 of its 3 files, starting with frame_0007.ply"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(tmp_path, overrides, cause):
    with pytest.raises(Problem, match=cause):
        open_bake(write_counting_bake(tmp_path / "bake", **overrides))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b'{"format": ', "not valid JSON"), (b"[]", '"format" is missing'), (b"\xff\xfe", "utf-8")],
)
def test_an_unreadable_manifest_is_refused(tmp_path, content, cause):
    (tmp_path / "manifest.json").write_bytes(content)
    with pytest.raises(Problem, match=cause):
        open_bake(tmp_path)


def test_a_folder_without_a_manifest_is_refused(tmp_path):
    with pytest.raises(Problem, match=r"No manifest\.json and no PLY"):
        open_bake(tmp_path)


def test_a_path_that_does_not_exist_is_not_taken_for_its_parent(tmp_path):
    with pytest.raises(Problem, match=r"Cannot read .*typo"):
        open_bake(write_counting_bake(tmp_path / "bake") / "typo")


@pytest.mark.parametrize(
    ("names", "numbers"),
    [
        (["a10", "a2", "a1", "b3", "a007"], [1, 2, 10]),
        (["v2_0010", "v2_0009", "v2_12345", "v3_0001"], [9, 10, 12345]),
        (["alone", "other"], [0]),
    ],
)
def test_a_sequence_is_the_files_that_differ_in_their_last_number(tmp_path, names, numbers):
    for name in names:
        write_splats(tmp_path / f"{name}.ply", [splat((0, 0, 0))])
    assert [frame.index for frame in open_bake(tmp_path / f"{names[0]}.ply").frames] == numbers


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"x": 0, "y": 0, "z": 0}, "holds no Gaussian splats"),
        ({k: v for k, v in splat((0, 0, 0)).items() if k != "scale_2"}, "two scales"),
        ({"packed_position": 0}, "compressed"),
        (splat((0, 0, 0), rest=[(0, 0, 0)] * 3), "differ in their spherical harmonics"),
        (splat((0, 0, 0), rest=[(0, 0, 0)]), "no SH degree"),
    ],
)
def test_a_sequence_with_an_unusable_file_is_refused(tmp_path, second, cause):
    write_splats(tmp_path / "1.ply", [splat((0, 0, 0))])
    write_splats(tmp_path / "2.ply", [second])
    with pytest.raises(Problem, match=cause):
        open_bake(tmp_path)
