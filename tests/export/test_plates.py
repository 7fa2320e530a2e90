"""Mattes and clean plates."""

import json
import os
import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image
from staged_run import StagedRun, make_splats

from geodgs import GeodgsError, load_run, train_run
from geodgs.capture import Frame
from geodgs.geometry.lens import Distortion
from geodgs_export.bake import bake
from geodgs_export.plates.clean import CleanPlates
from geodgs_export.plates.matte import refine
from trainers import SMALL, WALL_Y, film, toy_camera, write_toy_video

LENS = Distortion(width=192, height=144, fx=195, fy=195, cx=96, cy=72, k1=-0.2)
TIMES = np.linspace(0.4, 0.6, 5)


def iou(first, second):
    return ((first > 127) & (second > 127)).sum() / ((first > 127) | (second > 127)).sum()


def psnr(found, truth, where):
    error = (found[..., :3].astype(float) - truth[..., :3])[where]
    return 10 * np.log10(255**2 / np.mean(error**2))


def read(folder, name, index):
    return np.array(Image.open(folder / name / f"frame_{index:04d}.png"))


def blurred_ball():
    """A picture, and the true coverage of its ball, whose edge is out of focus."""
    y, x = np.mgrid[:480, :854]
    alpha = ((60 - np.hypot(x - 400, y - 200)) / 3 + 0.5).clip(0, 1)[..., None]
    noise = np.random.default_rng(0).normal(0, 3, (480, 854, 3))
    picture = alpha * [200, 60, 40] + (1 - alpha) * [40, 110, 160] + noise
    return picture.astype(np.uint8), 255 * alpha[..., 0]


@pytest.mark.parametrize("shrink", [1, 2])
def test_a_rough_mask_becomes_the_true_coverage(shrink):
    picture, truth = blurred_ball()
    mask = np.roll(255 * (truth > 127).astype(np.uint8), 1, axis=1)[::shrink, ::shrink].copy()
    matte = refine(picture, mask, keep_outline=False)
    plain = cv2.resize(mask, (854, 480))
    assert np.abs(matte - truth).sum() < 0.5 * np.abs(plain - truth).sum()
    assert iou(matte, truth) > iou(plain, truth)
    assert matte[200, 400] == 255 and not matte[:130].any()


def test_a_given_outline_is_softened_but_not_moved():
    picture, truth = blurred_ball()
    mask = np.roll(255 * (truth > 127).astype(np.uint8), 1, axis=1)
    matte = refine(picture, mask, keep_outline=True)
    assert iou(matte, mask) == 1
    assert ((matte > 20) & (matte < 235)).sum() > 2 * np.pi * 60


@pytest.mark.parametrize("level", [0, 255])
def test_a_mask_without_an_outline_is_its_own_matte(level):
    mask = np.full((480, 854), level, np.uint8)
    assert (refine(blurred_ball()[0], mask, keep_outline=False) == level).all()


def clean_plates(shots, times, depth_error=0.0):
    """The static layer is the toy video's wall, as a splat in every other pixel."""
    wide = toy_camera(0.5, (256, 192)).replace(fx=130, fy=130)
    colours = film(wide, 0, centres=[])[0][::2, ::2, :3].reshape(-1, 3) / 255
    pixels = wide.pixel_centres()[::2, ::2].reshape(-1, 2)
    points = wide.unproject(pixels, np.full(len(pixels), 4 + WALL_Y + depth_error))
    wall = make_splats(points, 0.04, colours, 0.7)
    frames = [Frame(source_index=i, time=i, camera=toy_camera(t)) for i, t in enumerate(times)]
    run = SimpleNamespace(frames=frames, moving_count=0, splats=lambda time: wall)
    footage = SimpleNamespace(
        size=(128, 96),
        masked=list(range(len(times))),
        picture=lambda index: shots[index][0],
        mask=lambda index: shots[index][1],
    )
    return CleanPlates(run, footage, lambda progress: None)


def shadowed(t, gain):
    """The disc crosses the wall, with a shadow below it. Also gives where either of them is."""
    camera, centre = toy_camera(t), np.array([3.6 * (t - 0.5), 0, 0.4])
    rgba, mask = film(camera, t, gain, [centre])
    shadow = np.roll(mask, 28, axis=0) > mask
    rgba[shadow, :3] = rgba[shadow, :3] * 0.55
    return rgba, mask, shadow


def test_the_subject_and_its_shadow_give_way_to_the_real_wall_as_the_exposure_drifts():
    times = np.linspace(0, 1, 17)
    shots = [shadowed(t, 0.9 + 0.2 * t) for t in times]
    plates, errors = clean_plates(shots, times, depth_error=0.15), []
    for index in 7, 8, 9:
        (rgba, mask, shadow), t = shots[index], times[index]
        clean, truth = plates.at(index), film(toy_camera(t), t, 0.9 + 0.2 * t, centres=[])[0]
        assert psnr(clean, truth, mask > 0) > 30 and psnr(clean, truth, shadow) > 30
        untouched = clean[..., 3] == 0
        assert untouched.mean() > 0.6 and (clean[untouched, :3] == rgba[untouched, :3]).all()
        errors.append((clean[..., :3].astype(float) - truth[..., :3])[mask > 0].mean())
    assert np.ptp(errors) < 1  # no flicker


def test_what_no_frame_saw_is_filled_smoothly_and_steadily():
    shots = [film(toy_camera(0.5), 0.5)] * 3
    plates, inside = clean_plates(shots, [0.5] * 3), shots[0][1] > 0
    clean, wall = plates.at(1)[..., :3].astype(float), film(toy_camera(0.5), 0, centres=[])[0]
    assert np.abs(clean[inside].mean(0) - wall[inside, :3].mean(0)).max() < 12
    assert np.abs(np.gradient(clean, axis=(0, 1))).max(0)[inside].mean() < 2
    assert (plates.at(2)[..., :3] == clean).all()


def through_lens(camera, t):
    """OpenCV says which ray each pixel of the source sees."""
    matrix = np.array([[LENS.fx, 0, LENS.cx], [0, LENS.fy, LENS.cy], [0, 0, 1]])
    wide = camera.replace(width=768, height=576, fx=600, fy=600, cx=384, cy=288)
    rays = cv2.undistortPoints(
        LENS.pixel_centres().reshape(-1, 1, 2), matrix, np.r_[LENS.k1, 0, 0, 0]
    )
    places = (rays.reshape(144, 192, 2) * 600 + (383.5, 287.5)).astype(np.float32)
    shot = film(wide, t, centres=[np.array([0.9, 0, 4 * (t - 0.5)])])
    return [cv2.remap(pixels, places, None, cv2.INTER_NEAREST) for pixels in shot]


@pytest.fixture(scope="module")
def filmed(tmp_path_factory):
    """Through a lens, and trained at half the size on every other frame."""
    folder = tmp_path_factory.mktemp("filmed")
    given = write_toy_video(folder, TIMES, (192, 144), through_lens)
    cameras = json.loads(given["cameras"].read_text()) | {"distortion": {"k1": LENS.k1}}
    given["cameras"].write_text(json.dumps(cameras))
    options = {"preset": "draft", "steps": 1, "settings": SMALL, "max_size": 96, "frames": "::2"}
    return train_run(output=folder / "run", **given, **options).folder


def test_every_frame_has_a_matte_at_the_footages_size_on_both_grids(filmed, tmp_path):
    manifest = bake(load_run(filmed), tmp_path, matte=True, layers="none", speed=0.5)
    assert (manifest.matte, manifest.layers) == ("matte/frame_####.png", [])
    assert manifest.lens.matte == "source_matte/frame_####.png"
    assert json.loads((tmp_path / "manifest.json").read_text())["version"] == 2
    assert len(manifest.frames) == 9
    for frame in manifest.frames:
        t = TIMES[frame.source_index]
        on_source = through_lens(toy_camera(t, (192, 144)), t)[1]
        assert iou(read(tmp_path, "source_matte", frame.index), on_source) > 0.93
        assert iou(read(tmp_path, "matte", frame.index), LENS.undistort(on_source)) > 0.93


def test_the_patch_covers_the_subject_in_the_original_footage(filmed, tmp_path):
    manifest = bake(load_run(filmed), tmp_path, frames="1:3", plate=True, clean_plate=True)
    assert manifest.file_names() == {
        path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.p[nl][gy]")
    }
    for index in 1, 2:
        mask = through_lens(toy_camera(TIMES[index], (192, 144)), TIMES[index])[1][::2, ::2] > 0
        patch, clean = (read(tmp_path, name, index) for name in ("clean_patch", "clean_plate"))
        assert (patch[mask, 3] == 255).all() and not patch[:, :10].any()
        assert (clean[:, :10] == read(tmp_path, "plate", index)[:, :10]).all()
        assert abs(patch[mask, 0].mean() - patch[mask, 1].mean()) < 25  # the disc's is about 75


def test_without_its_source_a_run_gives_a_matte_at_the_trained_size(filmed, tmp_path, caplog):
    run = load_run(filmed)
    run.record = run.record.replace(source=run.record.source.replace(path=str(tmp_path / "gone")))
    bake(run, tmp_path / "b", frames=":1", matte=True)
    assert read(tmp_path / "b", "matte", 0).shape == (72, 96)
    assert "trained size, 96x72" in caplog.text


@pytest.mark.skipif(os.name == "nt", reason="making a link needs a privilege")
def test_a_linked_mask_is_not_read(filmed, tmp_path):
    mask = shutil.copytree(filmed, tmp_path / "theirs") / "footage" / "mask_0000.png"
    mask.unlink()
    mask.symlink_to(filmed / "footage" / "mask_0000.png")
    with pytest.raises(GeodgsError, match="is a link"):
        bake(load_run(tmp_path / "theirs"), tmp_path / "b", matte=True)


def test_a_run_without_footage_is_baked_without_them(tmp_path, caplog):
    run = StagedRun(tmp_path / "run")
    run.plate = lambda index: None
    manifest = bake(run, tmp_path / "b", frames=":1", matte=True, clean_plate=True)
    assert (manifest.matte, manifest.clean_plate) == (None, None)
    assert "no footage, so the bake gets no matte and no clean plate" in caplog.text
