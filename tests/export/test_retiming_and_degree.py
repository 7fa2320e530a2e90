from dataclasses import replace

import numpy as np
import pytest
from staged_run import StagedRun, looking_from, storable_splats

from geodgs import GeodgsError, render_splats
from geodgs.evaluate.metrics import psnr
from geodgs_export.bake import bake
from geodgs_export.manifest import Manifest
from geodgs_export.ply import read_ply


def small_run(folder, degree=0, cameras=None):
    return StagedRun(folder / "run", storable_splats(60, degree), moving_count=30, cameras=cameras)


@pytest.mark.parametrize(
    ("options", "fps", "places"),
    [
        ({"fps": 50}, 50, np.arange(9) / 2),
        ({"fps": 10}, 10, [0, 2.5]),
        ({"speed": 0.25}, 25, np.arange(17) / 4),
        ({"fps": 50, "speed": 3}, 50, [0, 1.5, 3]),
    ],
)
def test_splats_cameras_and_plate_are_retimed_together(tmp_path, options, fps, places):
    """`places` are in frames of the run."""
    run = small_run(tmp_path)
    manifest = bake(run, tmp_path / "b", plate=True, **options)
    assert manifest.fps == fps
    for frame, place in zip(manifest.frames, places, strict=True):
        moved = (
            read_ply(tmp_path / "b" / f"frame_{frame.index:04d}.ply").position - run.rest.position
        )
        assert moved[0].tolist() == pytest.approx([0.5 * place] * 30 + [0] * 30, abs=1e-5)
        true = looking_from((0.1 * (place - 2), -3.5, 2.2))
        np.testing.assert_allclose(frame.camera.camera_to_world, true.camera_to_world, atol=1e-4)
        nearest = int(np.ceil(place - 0.5))
        assert frame.source_index == nearest + 2
        plate = tmp_path / "b" / "plate" / f"frame_{frame.index:04d}.png"
        assert plate.read_bytes() == (run.folder / f"{nearest}.png").read_bytes()


def test_separate_views_are_not_joined_into_a_path(tmp_path):
    cameras = [looking_from(eye) for eye in ((0, -4, 1), (4, 0, 1))]
    frames = bake(small_run(tmp_path, cameras=cameras), tmp_path / "b", speed=1 / 3).frames
    assert [frame.camera for frame in frames] == [cameras[0]] * 2 + [cameras[1]] * 2


def test_ranges_count_retimed_frames_and_never_mix_with_another_timing(tmp_path):
    run = small_run(tmp_path)
    for frames in "6:", ":6":
        bake(run, tmp_path / "b", frames=frames, fps=50)
    times = [frame.time for frame in Manifest.read(tmp_path / "b" / "manifest.json").frames]
    assert times == pytest.approx(np.arange(9) / 50)
    for other in {}, {"fps": 50, "speed": 2}, {"fps": 50, "sh_degree": 1}:
        with pytest.raises(GeodgsError, match="other settings"):
            bake(run, tmp_path / "b", **other)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fps": 0}, "fps"),
        ({"fps": float("nan")}, "fps"),
        ({"speed": -1}, "speed"),
        ({"fps": 1e4, "speed": 1e-3}, "limit is 50,000"),
        ({"sh_degree": 4}, "sh_degree"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(tmp_path, options, cause):
    with pytest.raises(GeodgsError, match=cause):
        bake(small_run(tmp_path), tmp_path / "b", **options)
    assert not (tmp_path / "b").exists()


def test_a_higher_degree_changes_no_colour(tmp_path):
    run = small_run(tmp_path, degree=1)
    assert bake(run, tmp_path / "b", frames=":1", sh_degree=3).sh_degree == 3
    splats, camera = read_ply(tmp_path / "b" / "frame_0000.ply"), run.frames[0].camera
    assert splats.sh_degree == 3
    assert psnr(*(render_splats(s, camera).blended for s in (splats, run.rest))) > 80


@pytest.mark.parametrize("degree", [0, 1])
def test_a_lower_degree_keeps_the_colours_that_the_cameras_saw(tmp_path, degree):
    run = small_run(tmp_path, degree=3)
    [frame] = bake(run, tmp_path / "b", frames="2:3", sh_degree=degree, target="viewer").frames
    full = run.splats(frame.time)
    kept = full.sh_rest.unflatten(0, (3, 15))[:, : (degree + 1) ** 2 - 1].flatten(0, 1)
    truth, cut = (
        render_splats(s, run.frames[2].camera).blended for s in (full, replace(full, sh_rest=kept))
    )
    splats = read_ply(tmp_path / "b" / "frame_0002.ply")
    assert splats.sh_degree == degree
    assert psnr(render_splats(splats, frame.camera).blended, truth) > psnr(cut, truth) + 25
