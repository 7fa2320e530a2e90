"""Training on video: a patterned disc rises in front of a wall, at known depths."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial import KDTree

from geodgs import LOOKS, evaluate_run, load_run, render_splats, train_run
from geodgs.capture import FrameImage
from geodgs.capture.centring import find_normalisation
from geodgs.capture.types import read_pixels
from geodgs.evaluate.metrics import psnr
from geodgs.io.cache import StageCache
from geodgs.priors import Priors
from geodgs.priors.depth import lift
from geodgs.priors.tracks import follow_points
from geodgs.render.images import over
from trainers import DISC_RADIUS, SMALL, WALL_Y, disc_centre, film, toy_trainer, toy_video

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "robot.mp4"


def test_tracks_tell_the_disc_from_the_wall_and_measure_the_wall():
    capture = toy_video()
    tracks = follow_points(read_pixels(capture.train), StageCache(), lambda done: None)
    cameras = [shot.frame.camera for shot in capture.train]
    lifted = lift(
        tracks, cameras, np.zeros(len(tracks.lengths), bool), True, StageCache(), lambda done: None
    )
    masks = np.array([shot.subject(0, 0) for shot in toy_video(masks=True).train])
    on_disc = masks[tracks.view, *tracks.xy.T[::-1].astype(int)] > 0
    moves = lifted.moves[tracks.track]
    assert moves[on_disc].mean() > 0.85 and moves[~on_disc].mean() < 0.1
    assert np.median(np.abs(lifted.points[~moves, 1] - WALL_Y)) < 0.1


@pytest.fixture
def train_on(monkeypatch, tmp_path, toy_dataset):
    """Trains a run on a capture that is already in memory, and returns it with its test PSNR."""

    def train(capture, name="run", steps=300, **settings):
        for module in "train.launch", "run.inputs":
            monkeypatch.setattr(f"geodgs.{module}.load_dataset", lambda *_: capture)
        settings = SMALL | {"budget": 4000} | settings
        train_run(toy_dataset, tmp_path / name, preset="draft", steps=steps, settings=settings)
        run = load_run(tmp_path / name, "cpu")
        return run, evaluate_run(run)["psnr"]

    return train


def test_deformation_earns_its_place_and_the_wall_stays_still(train_on):
    run, score = train_on(toy_video())
    assert score > train_on(toy_video(), "frozen", motion="none")[1] + 2
    early, late = (run.splats(run.frames[i].time) for i in (0, -1))
    away = (early.position[0].abs() > 0.3 + 2 * DISC_RADIUS) & (early.opacity_logit[0] > -2)
    assert (
        away.sum() > 200 and ((early.position - late.position)[:, away] == 0).float().mean() > 0.98
    )
    assert 0 < run.moving_count < len(early) / 2


def test_masks_give_a_subject_that_stands_alone(train_on):
    run, _ = train_on(toy_video(masks=True))
    for index in 4, 20:
        frame = run.frames[index]
        subject = run.splats(frame.time)[: run.subject_count]
        alpha = render_splats(subject, frame.camera, LOOKS["blender"]).alpha[0].numpy() > 0.5
        mask = film(frame.camera, index / 23)[1] > 0
        assert (alpha & mask).sum() / (alpha | mask).sum() > 0.85


def test_on_a_tripod_the_subject_stands_at_its_distance_before_the_background(train_on):
    run, score = train_on(toy_video(tripod=True))
    frame = run.frames[12]
    depth = run.render(frame.camera, frame.time, depth=True).depth[0].numpy()
    mask = film(frame.camera, 12 / 23)[1] > 0
    assert np.median(depth[mask]) == pytest.approx(
        np.linalg.norm(disc_centre(0.5) + np.array([0, 4, 0])), rel=0.1
    )
    assert np.median(depth[~mask]) > 5 and score > 26


def test_a_tripod_s_background_seeds_keep_their_order_in_single_precision():
    """On one exact sphere, rounding alone would decide which splat a renderer draws in front."""
    capture = toy_video(tripod=True, frames=8)
    priors = Priors(capture, find_normalisation(capture))
    points, camera = priors.depth.points[priors.depth.anchor], priors.track_cameras[0]
    wall, disc = (points[chosen] for chosen in (~priors.depth.moves, priors.depth.moves))
    first, second = KDTree(wall).query_pairs(0.4, output_type="ndarray").T

    def distances(points, kind=np.float64):
        return np.linalg.norm(points.astype(kind) - camera.position.astype(kind), axis=1)

    exact, rounded = distances(wall), distances(wall, np.float32)
    agree = np.sign(exact[first] - exact[second]) == np.sign(rounded[first] - rounded[second])
    assert len(agree) > 300 and agree.mean() > 0.99
    assert distances(disc).max() < exact.min()


def test_exposure_and_a_wrong_pose_are_corrected(train_on):
    capture = toy_video(flicker=0.3)
    true = capture.train[9].frame
    tilt = np.array(
        [[1, 0, 0], [0, np.cos(0.006), -np.sin(0.006)], [0, np.sin(0.006), np.cos(0.006)]]
    )
    wrong = true.replace(camera=true.camera.turned(tilt, true.camera.position))
    train = [replace(shot, frame=wrong) if shot.frame is true else shot for shot in capture.train]
    run, _ = train_on(replace(capture, train=train), pose_rate=2e-4, exposure_rate=2e-3)
    gains = [
        float(run.reproduce(f)[:3].mean() / run.render(f.camera, f.time).rgba[:3].mean())
        for f in run.test_frames
    ]
    assert gains == pytest.approx([1 + 0.3 * (i / 23 - 0.5) for i in (4, 12, 20)], abs=0.04)

    def row_of_wall(camera):
        _, y, z, _ = camera.world_to_camera @ [0, WALL_Y, 0, 1]
        return camera.fy * y / z

    misses = [
        abs(row_of_wall(f.camera) - row_of_wall(true.camera)) for f in (wrong, run.train_frames[9])
    ]
    assert misses[1] < misses[0] / 2


def test_held_out_pixels_never_reach_training():
    def refuse(width, height):
        raise AssertionError("a held-out picture was read")

    capture = toy_video(masks=True)
    capture = replace(
        capture, test=[FrameImage(shot.frame, refuse, refuse) for shot in capture.test]
    )
    trainer = toy_trainer(capture, steps=16)
    assert (
        torch.stack([trainer.step() for _ in range(trainer.schedule.total_steps)]).isfinite().all()
    )


def test_a_clip_in_which_nothing_moves_trains_as_static(train_on):
    capture = toy_video()
    shots = [
        FrameImage(s.frame, lambda w, h, s=s: film(s.frame.camera, 9)[0]) for s in capture.train
    ]
    run, score = train_on(
        replace(capture, train=shots[:9] + shots[10:], test=[shots[9]]), steps=200
    )
    assert run.moving_count == 0 and score > 24


def test_the_frame_that_training_works_in_does_not_depend_on_stray_points():
    capture = toy_video()
    wall = np.random.default_rng(0).uniform([-2, WALL_Y, -2], [2, WALL_Y, 2], (500, 3))
    scales = [
        find_normalisation(replace(capture, points=p)).scale
        for p in (wall, [*wall, *wall[:9] * 1e4] * np.ones(3))
    ]
    assert scales[0] == pytest.approx(4.6 / 4, rel=0.08) and scales[1] == pytest.approx(
        scales[0], rel=0.01
    )


def test_from_a_video_file_to_a_run_that_stands_alone(tmp_path):
    clip = shutil.copy(EXAMPLE, tmp_path / "a clip (1).mp4")
    options = {"frames": "0:64:4", "holdout": 8, "max_size": 128, "settings": SMALL}
    train_run(clip, tmp_path / "run", preset="draft", steps=200, **options)
    clip.unlink()
    run = load_run((tmp_path / "run").rename(tmp_path / "moved"))
    assert [frame.source_index for frame in run.test_frames] == [16, 48]
    assert (run.record.camera_motion, run.fps) == ("moving", 30) and evaluate_run(run)["psnr"] > 22
    assert Image.open(run.folder / "report.png").width == 1500


@pytest.mark.parametrize("layout", ["colmap", "nerfies"])
def test_other_tools_captures_train(shared_data, layout):
    trainer = toy_trainer(shared_data / "formats" / layout, steps=200, budget=1500)
    truth = trainer.samples.sample(trainer.schedule.from_middle[0]).rgba[:3]
    before = psnr(over(trainer.preview(), 0.5), truth)
    for _ in range(200):
        trainer.step()
    assert psnr(over(trainer.preview(), 0.5), truth) > before + 2
    assert (trainer.preview()[3] < 0.5).float().mean() < 0.01  # even where there were no seeds


def test_a_huge_splat_is_cut_down_unless_it_is_as_far_as_the_sky():
    trainer = toy_trainer(toy_video(), track_steps=0.01, grow_from=1)
    gaussians = trainer.model.gaussians
    with torch.no_grad():
        gaussians["position"][:, -2:] = torch.tensor([[0, 2, 0], [0, 100, 0]]).T
        gaussians["log_scale"][:, -2:] = 0
    for _ in range(20):
        trainer.step()
    near, sky = gaussians["log_scale"].detach()[:, -2:].exp().T
    assert near.max() == pytest.approx(0.05 * 4.4, rel=0.01) and sky.min() > 0.7
