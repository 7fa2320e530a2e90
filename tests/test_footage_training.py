"""Training on video: a patterned disc rises in front of a wall, at known depths."""

import logging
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
from geodgs.evaluate.metrics import psnr
from geodgs.render import rasterize
from geodgs.render.images import from_pixels, over
from trainers import (
    DISC_RADIUS,
    WALL_Y,
    advance,
    disc_centre,
    film,
    subject_iou,
    toy_trainer,
    toy_video,
    write_toy_video,
)

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "robot.mp4"


def colours(rgba):
    return from_pixels(rgba, torch.device("cpu"))[:3]


@pytest.fixture
def train_on(monkeypatch, tmp_path, toy_dataset, no_plots):
    """Trains a run on a capture that is already in memory, and returns it with its test PSNR."""

    def train(capture, name="run", steps=300, **settings):
        for module in "train.launch", "run.inputs":
            monkeypatch.setattr(f"geodgs.{module}.load_dataset", lambda *_, **__: capture)
        train_run(toy_dataset, tmp_path / name, preset="draft", steps=steps, settings=settings)
        run = load_run(tmp_path / name, "cpu")
        return run, evaluate_run(run)["psnr"]

    return train


def test_motion_earns_its_place_and_the_wall_stays_still(video_run, train_on):
    run = load_run(video_run, "cpu")
    frozen, score = train_on(toy_video(masks=True), motion="none")
    assert frozen.moving_count == 0 and evaluate_run(run)["psnr"] > score + 2
    early, late = (run.splats(run.frames[i].time) for i in (0, -1))
    away = (early.position[0].abs() > 0.3 + 2 * DISC_RADIUS) & (early.opacity_logit[0] > -2)
    assert (
        away.sum() > 200 and ((early.position - late.position)[:, away] == 0).float().mean() > 0.98
    )
    assert 0 < run.moving_count < len(early)


@pytest.mark.parametrize("index", [4, 12, 20])
def test_the_subject_stands_alone_and_is_sharp_in_a_held_out_frame(video_run, index):
    run = load_run(video_run, "cpu")
    frame = run.frames[index]
    rgba, mask = film(frame.camera, index / 23)
    assert frame in run.test_frames and subject_iou(run, frame, mask) > 0.9
    inside, truth = torch.from_numpy(mask > 0), colours(rgba)
    ours = run.render(frame.camera, frame.time).rgba[:3]
    # Twice as near as the true picture of the frame before, and with the truth's fine detail.
    before = colours(film(frame.camera, (index - 1) / 23)[0])
    assert psnr(ours[:, inside], truth[:, inside]) > psnr(before[:, inside], truth[:, inside]) + 6
    pairs = inside[:, 1:] & inside[:, :-1]
    assert 0.7 < ours.diff()[:, pairs].std() / truth.diff()[:, pairs].std() < 1.3


def test_a_step_on_a_large_picture_draws_some_of_its_very_pixels():
    trainer = toy_trainer(toy_video(masks=True, frames=4, size=(67, 50)), coarse_pixels=400)
    whole, look = trainer.priors.pictures.pixels[1], LOOKS["blender"]
    splats = trainer.model.player(np.linspace(0, 1, 4))(1 / 3, "blender")
    full = render_splats(splats, trainer.samples.cameras[1], look).blended
    for place in range(9):
        sample, (top, left) = trainer.samples.sample(1, (place + 0.5) / 9), divmod(place, 3)
        pixels = from_pixels(whole[top::3, left::3].copy(), "cpu")
        torch.testing.assert_close(sample.rgba, pixels)
        drawn = rasterize(splats, sample.view, look.thinned(sample.stride)).blended
        assert (drawn - full[:, top::3, left::3]).abs().mean() < 1e-4


def test_a_large_picture_coarsens_the_background_and_keeps_the_subject_sharp():
    capture, scores, counts = toy_video(masks=True, frames=8, size=(256, 192)), [], []
    for pixels in None, 128 * 96:
        trainer = advance(toy_trainer(capture, steps=160, coarse_pixels=pixels))
        middle = capture.train[trainer.schedule.from_middle[0]]
        drawn = trainer.model.player(np.array([0, 1, 2, 3, 5, 6, 7]) / 7)(3 / 7, "blender")
        rgba = render_splats(drawn, trainer.samples.cameras[3], LOOKS["blender"]).rgba
        errors = (rgba - from_pixels(middle.pixels(), "cpu"))[:3, middle.subject(256, 192) > 0]
        scores.append(-10 * errors.square().mean().log10())
        counts.append([trainer.model.layers[n].table.shape[1] for n in ("subject", "static")])
    assert counts[1][0] > 0.7 * counts[0][0] and counts[1][1] < 0.5 * counts[0][1]
    assert scores[1] > max(scores[0] - 3, 28)


def test_the_static_layer_fills_in_behind_the_subject(video_run):
    run = load_run(video_run, "cpu")
    frame = run.frames[12]
    still = render_splats(run.splats(0)[run.moving_count :], frame.camera, LOOKS["blender"])
    with_disc, mask = film(frame.camera, 12 / 23)
    ours, wall, disc = (
        picture[:, torch.from_numpy(mask > 0)]
        for picture in (
            still.rgba,
            colours(film(frame.camera, 0, centres=[])[0]),
            colours(with_disc),
        )
    )
    assert ours[3].min() > 0.8 and psnr(ours[:3], wall) > max(psnr(ours[:3], disc) + 8, 23)


def test_what_the_subject_always_hides_does_not_take_on_its_colours():
    capture = toy_video(masks=True, tripod=True, frames=24, size=(320, 240))
    capture = replace(capture, train=capture.train[9:13])
    trainer = toy_trainer(capture, steps=40, others_from=1)
    table, camera = trainer.model.layers["static"].table, trainer.priors.cameras[0]
    x, y = camera.project(table[:3].T.numpy())[0].astype(int).clip(0, (319, 239)).T
    is_hidden = np.all([image.subject(320, 240)[y, x] for image in capture.train], axis=0)
    before = table.clone()
    advance(trainer)
    changes = (table - before)[13:16].abs().amax(0)
    assert is_hidden.sum() > 5 and changes[is_hidden].max() < 0.05 < changes[~is_hidden].median()


def test_without_masks_or_the_model_the_subject_is_outlined_from_its_motion(
    tmp_path, caplog, no_plots
):
    times = np.linspace(0.2, 0.55, 9)
    given = write_toy_video(tmp_path, times) | {"masks": None}
    run = train_run(output=tmp_path / "run", preset="draft", steps=100, **given)
    assert caplog.text.count("from its motion alone") == 1
    assert subject_iou(run, run.frames[4], film(run.frames[4].camera, times[4])[1]) > 0.6


def test_on_a_tripod_the_subject_stands_at_its_distance_before_the_background(train_on):
    run, score = train_on(toy_video(masks=True, tripod=True), steps=200)
    frame = run.frames[12]
    depth = run.render(frame.camera, frame.time, depth=True).depth[0].numpy()
    mask = film(frame.camera, 12 / 23)[1] > 0
    assert np.median(depth[mask]) == pytest.approx(
        np.linalg.norm(disc_centre(0.5) + np.array([0, 4, 0])), rel=0.1
    )
    assert np.median(depth[~mask]) > 5 and score > 26


def test_a_tripod_s_background_seeds_keep_their_order_in_single_precision():
    """On one exact sphere, rounding alone would decide which splat a renderer draws in front."""
    trainer = toy_trainer(toy_video(masks=True, tripod=True, frames=8))
    camera, layers = trainer.priors.cameras[0], trainer.model.layers
    wall, disc = (layers[name].table[:3].T.double().numpy() for name in ("static", "subject"))
    first, second = KDTree(wall).query_pairs(0.4, output_type="ndarray").T

    def distances(points, kind=np.float64):
        return np.linalg.norm(points.astype(kind) - camera.position.astype(kind), axis=1)

    exact, rounded = distances(wall), distances(wall, np.float32)
    agree = np.sign(exact[first] - exact[second]) == np.sign(rounded[first] - rounded[second])
    assert len(agree) > 300 and agree.mean() > 0.99
    assert distances(disc).max() < np.quantile(exact, 0.2)  # the nearest is the ground


def test_exposure_and_a_wrong_pose_are_corrected(train_on):
    capture = toy_video(masks=True, flicker=0.3)
    true = capture.train[9].frame
    tilt = np.array(
        [[1, 0, 0], [0, np.cos(0.006), -np.sin(0.006)], [0, np.sin(0.006), np.cos(0.006)]]
    )
    wrong = true.replace(camera=true.camera.turned(tilt, true.camera.position))
    train = [replace(shot, frame=wrong) if shot.frame is true else shot for shot in capture.train]
    run, _ = train_on(replace(capture, train=train), pose_rate=1e-3, exposure_rate=2e-2)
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
    trainer = advance(toy_trainer(capture, steps=16, others_above=0.01))
    assert len(trainer.model.layers) == 3 and trainer.preview().isfinite().all()


def test_a_clip_in_which_nothing_moves_says_so_and_trains_as_static(tmp_path, caplog, no_plots):
    given = write_toy_video(
        tmp_path, np.linspace(0.3, 0.7, 9), shoot=lambda c, t: film(c, t, centres=[])
    )
    with caplog.at_level(logging.INFO):
        options = given | {"masks": None, "holdout": 8}
        run = train_run(output=tmp_path / "run", preset="draft", steps=100, **options)
    assert "Nothing was seen to move" in caplog.text
    assert run.subject_count == 0 and run.moving_count < 0.01 * len(run.model)
    assert evaluate_run(run)["psnr"] > 24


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


@pytest.mark.sam
def test_from_a_video_file_to_a_run_that_stands_alone(tmp_path, caplog):
    clip = shutil.copy(EXAMPLE, tmp_path / "a clip (1).mp4")
    options = {"frames": "0:20", "holdout": 8, "max_size": 240}
    train_run(clip, tmp_path / "run", preset="draft", steps=200, **options)
    clip.unlink()
    run = load_run((tmp_path / "run").rename(tmp_path / "moved"))
    assert "motion alone" not in caplog.text
    assert [frame.source_index for frame in run.test_frames] == [4, 12]
    scores = evaluate_run(run)
    assert (run.record.camera_motion, run.fps) == ("moving", 30) and scores["psnr"] > 22
    assert Image.open(run.folder / "report.png").width == 1500
    # The robot moves: the last picture is far from the first moment, seen by the last camera.
    last, truth = run.frames[-1], colours(np.array(Image.open(run.plate(19)).convert("RGBA")))
    subject = run.splats(last.time)[: run.subject_count]
    inside = render_splats(subject, last.camera).alpha[0] > 0.5
    then, now = (
        psnr(run.render(last.camera, time).rgba[:3, inside], truth[:, inside])
        for time in (0, last.time)
    )
    assert 0.03 < inside.float().mean() < 0.25 and now > then + 5


@pytest.mark.parametrize("layout", ["colmap", "nerfies"])
def test_other_tools_captures_train(shared_data, layout):
    trainer = toy_trainer(shared_data / "formats" / layout, steps=60, budget=1500)
    truth = trainer.samples.sample(trainer.schedule.from_middle[0]).rgba[:3]
    before = psnr(over(trainer.preview(), 0.5), truth)
    advance(trainer, 60)
    assert psnr(over(trainer.preview(), 0.5), truth) > before + 2
    assert (trainer.preview()[3] < 0.5).float().mean() < 0.01  # even where there were no seeds


def test_a_huge_splat_is_cut_down_unless_it_is_as_far_as_the_sky():
    trainer = toy_trainer(toy_video(frames=8), steps=8, others_from=1)
    static = trainer.model.layers["static"]
    static.table[:3, -1], static.pixel_size[0, -1] = torch.tensor([0, 100, 0]), 104 / 130
    static.table[9:12, -2:] = 1
    advance(trainer)
    near, sky = static.table[9:12, -2:].exp().T
    assert near.max() < 1 and sky.min() > 2
