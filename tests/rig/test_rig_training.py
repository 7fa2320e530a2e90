"""Training on several cameras, judged by a camera that it never saw and by the true ball."""

import threading

import numpy as np
import pytest
import torch
from synthetic_rig import FPS, RADIUS, centre, ring, write_clips, write_rig_file

from geodgs import evaluate_run, load_run, train_run

POSES, STARTS = ring(6), [0, 0.4, 0, -0.3, 0, 0]
OPTIONS = {"preset": "draft", "frames": "4:10", "max_size": 128, "test_cameras": "cam2"}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = write_clips(tmp_path_factory.mktemp("rig"), POSES, 36, STARTS)
    starts = {f"cam{i}": {"start": start / FPS} for i, start in enumerate(STARTS)}
    write_rig_file(folder / "cameras.json", POSES, **starts)
    return folder


@pytest.fixture(scope="module")
def run(rig, tmp_path_factory):
    train_run(rig, folder := tmp_path_factory.mktemp("run"), steps=150, device="cpu", **OPTIONS)
    return load_run(folder, "cpu")


def test_a_held_out_camera_sees_the_room_and_the_ball(run):
    scores = evaluate_run(run)
    assert len(scores["frames"]) == 6
    assert scores["psnr"] > 22 and scores["subject_psnr"] > 26


@pytest.mark.parametrize("frame", [5, 6.5, 8])
def test_the_subject_lies_on_the_true_ball_between_moments_too(run, frame):
    splats = run.splats(frame / FPS)[: run.subject_count]
    solid = splats.position[:, splats.opacity_logit[0] > -1].T.numpy() - centre(frame / FPS)
    misses = np.abs(np.linalg.norm(solid, axis=1) - RADIUS)
    assert np.median(misses) < 0.2 * RADIUS  # three pixels
    assert 1.7 * RADIUS < np.ptp(solid[:, 0]) < 2.4 * RADIUS


def test_what_is_just_before_a_lens_is_not_drawn(run):
    camera, nearest = run.test_frames[0].camera, []
    for gap in 0.25, 1:
        pose = np.array(camera.camera_to_world)
        pose[:3, 3] = centre(6 / FPS) - (RADIUS + gap) * camera.forward
        depth = run.render(camera.replace(camera_to_world=pose), 6 / FPS, depth=True).depth
        nearest.append(float(depth[depth > 0].min()))
    assert nearest[0] > 0.35 and nearest[1] == pytest.approx(1, abs=0.25)


def test_every_camera_comes_with_its_plates(run):
    assert [(view.name, view.is_held_out) for view in run.views] == [
        (f"cam{i}", i == 2) for i in range(6)
    ]
    assert run.views[0].frames == run.frames and run.views[0].plates[3] == run.plate(3)
    for view, pose, start in zip(run.views, POSES, STARTS, strict=True):
        frame = view.frames[view.nearest(6 / FPS)]
        assert frame.time == pytest.approx((6 + start) / FPS)
        assert frame.camera.camera_to_world == pytest.approx(pose, abs=1e-6)
        assert len(view.plates) == len(view.frames) and all(p.is_file() for p in view.plates)


def test_a_stopped_run_resumes_to_the_same_model(rig, run, tmp_path):
    stop = threading.Event()

    def report(progress):
        if progress.stage == "train":
            stop.set()

    options = {"steps": 150, "device": "cpu", "report": report, "stop": stop}
    assert not train_run(rig, tmp_path, **options, **OPTIONS).is_finished
    resumed = train_run(rig, tmp_path, resume=True, device="cpu")
    torch.testing.assert_close(resumed.model.tensors(), run.model.tensors())
