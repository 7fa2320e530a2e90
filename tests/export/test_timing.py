"""Everything keeps its length in time, however the source's frames are spaced."""

import av
import numpy as np
import pytest
from staged_run import StagedRun, looking_from, storable_splats

from geodgs import GeodgsError, render_splats
from geodgs.evaluate.movies import render_frames
from geodgs.io.frame_grid import fit_grid
from geodgs_export.bake import bake
from geodgs_export.ply import read_ply


def run_at(folder, places):
    """`places` are in 25ths of a second."""
    cameras = [looking_from((0.01 * place, -3.5, 2.2)) for place in places]
    run = StagedRun(folder / "run", storable_splats(9, 0), moving_count=9, cameras=cameras)
    run.frames = [f.replace(time=place / 25) for f, place in zip(run.frames, places, strict=True)]
    run.render = lambda camera, time, target: render_splats(run.splats(time), camera)
    return run


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("count", [3, 20, 600])
def test_jitter_shifts_no_frame(count, seed):
    jitter = np.random.default_rng(seed).uniform(-0.4, 0.4, count)
    assert fit_grid((np.arange(count) + jitter) / 30, 30) == (30, list(range(count)))


@pytest.mark.parametrize("jitter", [0, 0.02, 0.3])
@pytest.mark.parametrize("fps", [24, 30000 / 1001])
def test_dropped_frames_leave_their_places(fps, jitter):
    places = np.delete(np.arange(300), [5, 6, 7, 150, 298])
    noise = np.random.default_rng(0).uniform(-jitter, jitter, len(places))
    assert fit_grid((places + noise) / fps, fps) == (fps, places.tolist())


def test_a_clip_a_little_off_its_stated_rate_gets_no_new_frames():
    assert fit_grid(np.arange(600) / 29.8, 30) == (pytest.approx(29.8), list(range(600)))


@pytest.mark.parametrize("stated", [15, 20.2, 30])
def test_a_change_of_rate_takes_the_higher_one(stated):
    places = [*range(20), *range(20, 80, 2)]
    assert fit_grid(np.round(np.divide(places, 30), 3), stated) == (30, places)


def test_one_early_or_late_frame_does_not_raise_the_rate():
    assert fit_grid([0, 0.0666, 0.0667, 0.1, 0.1333], 30) == (30, [0, 1, 2, 3, 4])
    times = np.insert(np.delete(np.arange(100.0), 51), 51, 50.2) / 30
    assert fit_grid(times, 30) == (30, list(range(100)))


@pytest.mark.parametrize("seed", range(10))
def test_any_spacing_gives_each_frame_its_own_place_near_its_time(seed):
    times = np.cumsum(np.random.default_rng(seed).uniform(0.012, 0.08, 60))
    fps, places = fit_grid(times, 59 / np.ptp(times))
    assert np.diff(places).min() >= 1 and fps < 100
    assert np.abs((times - times[0]) * fps - places).max() <= 1


def test_the_views_of_a_still_scene_follow_each_other():
    assert fit_grid([0, 0, 0], 30) == (30, [0, 1, 2])
    assert fit_grid([2.5], 30) == (30, [0])


@pytest.mark.parametrize(
    ("places", "nearest"), [([0, 1, 4, 5], [0, 1, 1, 2, 2, 3]), ([0, 2, 4], [0, 0, 1, 1, 2])]
)
def test_a_bake_fills_the_gaps_between_the_runs_frames(tmp_path, places, nearest):
    run = run_at(tmp_path, places)
    manifest = bake(run, tmp_path / "b", plate=True)
    assert (manifest.fps, manifest.speed) == (25, None)
    assert [frame.source_index - 2 for frame in manifest.frames] == nearest
    for i, frame in enumerate(manifest.frames):
        moved = read_ply(tmp_path / "b" / f"frame_000{i}.ply").position - run.rest.position
        assert [frame.time, frame.camera.position[0]] == pytest.approx([i / 25, 0.01 * i])
        assert moved[0].tolist() == pytest.approx([0.5 * i] * 9, abs=1e-5)
        plate = (tmp_path / "b" / "plate" / f"frame_000{i}.png").read_bytes()
        assert plate == (run.folder / f"{nearest[i]}.png").read_bytes()


def test_a_bake_of_a_variable_rate_has_every_frame_at_its_own_time(tmp_path):
    run = run_at(tmp_path, [0, 0.5, 1, 1.5, 2.5, 3.5, 4.5])
    manifest = bake(run, tmp_path / "b", file_format="usd")
    assert (manifest.fps, len(manifest.frames)) == (50, 10)
    for frame in run.frames:
        baked = manifest.frames[round(frame.time * 50)]
        assert (baked.time, baked.source_index) == (frame.time, frame.source_index)


def test_frames_of_two_timelines_never_share_a_folder(tmp_path):
    bake(run_at(tmp_path, [0, 1, 2, 3.3]), tmp_path / "b")
    with pytest.raises(GeodgsError, match="--overwrite"):
        bake(run_at(tmp_path, [0, 1, 2, 4]), tmp_path / "b", frames="3:")


@pytest.mark.parametrize(
    ("places", "frames_long"),
    [(range(6), 6), (range(0, 10, 2), 10), ([4, 12, 20], 24), ([0, 1, 2, 6, 7, 9], 10)],
)
def test_a_rendered_video_shows_each_frame_at_its_time(tmp_path, places, frames_long):
    run = run_at(tmp_path, places)
    render_frames(run, run.frames, tmp_path / "a.mp4")
    with av.open(str(tmp_path / "a.mp4")) as container:
        assert container.duration / av.time_base == pytest.approx(frames_long / 25, abs=1e-3)
        times = [frame.time for frame in container.decode(video=0)]
    assert times == pytest.approx([(place - places[0]) / 25 for place in places])
