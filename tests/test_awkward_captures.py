"""Captures that users of other tools have seen fail, all the way through training."""

import json

import cv2
import numpy as np
import pytest
import trimesh
from PIL import Image

from capture.synthetic_footage import film as film_room
from capture.synthetic_footage import pan, write_video
from geodgs import evaluate_run, train_run
from geodgs.evaluate.metrics import psnr
from geodgs.render.images import from_pixels
from reference import look_at
from toy_scene import trace
from trainers import SMALL, film

QUICK = {"preset": "draft", "settings": SMALL | {"budget": 12_000}, "device": "cpu", "steps": 150}


def write_dataset(folder, pictures, cameras, **more):
    folder.mkdir()
    frames = []
    for i, (picture, camera) in enumerate(zip(pictures, cameras, strict=True)):
        Image.fromarray(picture).save(folder / f"{i}.png")
        pose = np.array(camera.camera_to_world) @ np.diag([1, -1, -1, 1])
        frames.append({"file_path": f"{i}.png", "time": 0, "transform_matrix": pose.tolist()})
    lens = {"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx, "cy": camera.cy}
    (folder / "transforms.json").write_text(json.dumps(lens | more | {"frames": frames}))
    return folder


def test_an_off_centre_stretched_distorting_lens_gives_the_true_scene(tmp_path):
    eyes = [(4 * np.cos(2.4 * i), 4 * np.sin(2.4 * i), i % 3) for i in range(16)]
    cameras = [look_at(eye, 48, 48).replace(fx=80, fy=64, cx=29, cy=19) for eye in eyes]
    matrix, terms = np.array([[80.0, 0, 29], [0, 64, 19], [0, 0, 1]]), np.array([1.5, 0, 0.02, 0])
    pixels = np.stack(np.meshgrid(np.arange(48.0), np.arange(48.0)), -1).reshape(-1, 1, 2) + 0.5
    lookup = cv2.undistortPoints(pixels, matrix, terms, P=matrix).reshape(48, 48, 2) - 0.5
    bent = [cv2.remap(trace(c, 0.5), lookup.astype("f4"), None, cv2.INTER_LINEAR) for c in cameras]
    scores = []
    for name, lens in ("right", {"k1": 1.5, "p1": 0.02}), ("centred", {"cx": 24, "cy": 24}):
        source = write_dataset(tmp_path / name, bent, cameras, **lens)
        run, fresh = (
            train_run(source, tmp_path / f"{name} run", **QUICK),
            look_at((3, 2, 2), 48, 48),
        )
        ours, true = run.render(fresh, 0).rgba, from_pixels(trace(fresh, 0.5), "cpu")
        scores.append(psnr(ours[:3] * ours[3:], true[:3] * true[3:]))
    assert scores[0] > 26 and scores[0] > scores[1] + 4


def test_seed_points_with_far_outliers_train_as_well_as_clean_ones(tmp_path):
    cameras = [
        look_at((x, -4, z), 48, 36, fx=80, fy=80) for x in (-1, -0.3, 0.3, 1) for z in (-1, 0, 1)
    ]
    wall = np.random.default_rng(0).uniform((-1.6, 0.6, -1.3), (1.6, 0.6, 1.3), (600, 3))
    pictures, scores = [film(camera, 9)[0] for camera in cameras], []
    for name, points in ("clean", wall), ("stray", np.vstack([wall, 1e4 * wall[:30]])):
        source = write_dataset(tmp_path / name, pictures, cameras, ply_file_path="seeds.ply")
        trimesh.PointCloud(points).export(source / "seeds.ply")
        run = train_run(source, tmp_path / f"{name} run", holdout=8, **QUICK)
        scores.append(evaluate_run(run)["psnr"])
    assert scores[0] > 22 and scores[1] == pytest.approx(scores[0], abs=0.5)


def test_a_pan_trains_with_a_turning_camera(tmp_path, caplog):
    clip = write_video(tmp_path / "pan.mp4", [film_room(pose) for pose in pan(9)])
    run = train_run(clip, tmp_path / "run", max_size=64, holdout=8, **QUICK)
    assert run.record.camera_motion == "pan" and "depth is not measured" in caplog.text
    first, last = run.frames[0].camera, run.frames[-1].camera
    assert np.linalg.norm(first.position - last.position) < 0.05
    assert np.degrees(np.arccos(first.forward @ last.forward)) == pytest.approx(33, abs=2)
    assert evaluate_run(run)["psnr"] > 21
