"""The add-on's reader, under the trainer's Python, which also shows that it needs no bpy."""

import runpy

import pytest
from blender_harness import REPOSITORY
from synthetic_bakes import camera_at, write_counting_bake

reader = runpy.run_path(str(REPOSITORY / "blender_addon" / "bake.py"))
read_bake, BakeError = reader["read_bake"], reader["BakeError"]


def layers(**changes):
    return {"layers": [{"name": "splats", "format": "ply", "prefix": "frame_", **changes}]}


def frames(*indices, **camera_changes):
    camera = {**camera_at((0, 0, 0)), **camera_changes}
    return {"frames": [{"index": index, "camera": camera} for index in indices]}


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"format": "other"}, "must be 'geodgs-bake'"),
        ({"version": 2, "layers": None}, "version 2.*update the add-on"),
        ({"version": "1"}, '"version" has the wrong type'),
        ({"fps": 0}, '"fps" must be positive'),
        ({"fps": float("nan")}, '"fps" must be a finite number'),
        ({"run": {}}, '"name" is missing'),
        ({"run": {"name": "a\0b"}}, '"name" is not valid text'),
        ({"axes": {"up": "+X"}}, '"up" must be'),
        (layers(format="spz"), "must be 'ply', not 'spz'"),
        (layers(prefix="../bake/frame_"), "inside the bake folder"),
        (layers(prefix="/frame_"), "inside the bake folder"),
        (layers(prefix="..\\frame_"), "inside the bake folder"),
        (layers(prefix="C:frame_"), "inside the bake folder"),
        (frames(), '"frames" is empty'),
        (frames(1, 0), "sorted by index"),
        (frames(1, 1), "without repeats"),
        (frames(-1), '"index" must be from 0'),
        (frames(0, camera_to_world=[[1, 0, 0, 0]] * 3), "4 rows of 4 numbers"),
        (frames(0, 7, 8), "missing 2 of its 3 frame files, starting with frame_0007.ply"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(tmp_path, overrides, cause):
    with pytest.raises(BakeError, match=cause):
        read_bake(write_counting_bake(tmp_path / "bake", **overrides))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b'{"format": ', "not valid JSON"), (b"[]", '"format" is missing'), (b"\xff\xfe", "utf-8")],
)
def test_an_unreadable_manifest_is_refused(tmp_path, content, cause):
    (tmp_path / "manifest.json").write_bytes(content)
    with pytest.raises(BakeError, match=cause):
        read_bake(tmp_path)


def test_a_folder_without_a_manifest_is_refused(tmp_path):
    with pytest.raises(BakeError, match=r"No manifest\.json in"):
        read_bake(tmp_path)


def test_a_path_that_does_not_exist_is_not_taken_for_its_parent(tmp_path):
    with pytest.raises(BakeError, match=r"Cannot read .*typo"):
        read_bake(write_counting_bake(tmp_path / "bake") / "typo")
