"""Several cameras in one dataset."""

from pathlib import Path

import numpy as np
import pycolmap
import pytest
from dataset_writers import numbers, write_nerfies, write_transforms
from synthetic_footage import arc, numbered, write_images

from geodgs.capture import Selection, load_capture
from geodgs.capture.datasets.rigs import cameras_and_moments
from geodgs.capture.footage.clip import ticks_by_name

SHOTS = [(camera, moment) for moment in range(4) for camera in range(3)]
POSES = [arc(3)[camera] for camera, _ in SHOTS]


def shots(images):
    return [(image.frame.camera_id, round(30 * image.frame.time)) for image in images]


def write_rig(folder, names, pictures):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return write_images(folder, pictures, names)


@pytest.mark.parametrize(
    "pattern",
    [
        "cam{c}/{t:04d}",
        "{c:02d}/{c:02d}_{t:05d}",
        "{c}_{t:05d}",
        "{side}_{t}",
        "{t:04d}_{side}",
        "frame{t}_cam{c}",
        "{t:04d}/{c:02d}",
        "{t:04d}/{side}",
        "40000{c}_{t:04d}",
    ],
)
def test_names_tell_a_rigs_cameras_and_moments(pattern):
    names = [pattern.format(c=c, t=t + 7, side="abc"[c]) for c, t in SHOTS]
    cameras, moments = cameras_and_moments([Path("take 2", f"{name}.png") for name in names], POSES)
    assert list(zip(map(cameras.index, cameras), ticks_by_name(moments), strict=True)) == SHOTS


@pytest.mark.parametrize(
    "name",
    [
        lambda i: f"IMG_{i}",
        lambda i: f"camera_{i}",
        lambda i: f"{i:04d}/rgb",
        lambda i: f"20240101_1200{i // 3:02d}_{i % 3 * 333:03d}",
        lambda i: f"part{i // 6}_{i:03d}",
    ],
)
def test_one_cameras_names_are_no_rig(name):
    cameras, moments = cameras_and_moments([Path(f"{name(i)}.png") for i in range(12)], arc(12))
    assert (len(set(cameras)), ticks_by_name(moments)) == (1, list(range(12)))


def test_colmaps_frames_are_moments_whatever_the_names(tmp_path):
    names = [f"{i:03d}.png" for i in range(12)]
    model, rig = pycolmap.Reconstruction(), pycolmap.Rig(rig_id=1)
    for c, pose in enumerate(arc(3)):
        camera = pycolmap.Camera.create_from_model_name(c + 1, "PINHOLE", 60, 64, 48)
        model.add_camera(camera)
        if c:
            rig.add_sensor(camera.sensor_id, pycolmap.Rigid3d((np.linalg.inv(pose) @ POSES[0])[:3]))
        else:
            rig.add_ref_sensor(camera.sensor_id)
    model.add_rig(rig)
    for t in range(4):
        pose = pycolmap.Rigid3d(np.linalg.inv(POSES[0])[:3])
        frame = pycolmap.Frame(frame_id=9 - t, rig_id=1, rig_from_world=pose)
        images = [
            pycolmap.Image(image_id=i + 1, camera_id=i % 3 + 1, frame_id=9 - t, name=names[i])
            for i in range(3 * t, 3 * t + 3)
        ]
        for image in images:
            frame.add_data_id(image.data_id)
        model.add_frame(frame)
        for image in images:
            model.add_image(image)
    model.write(write_images(tmp_path, numbered(12)))
    capture = load_capture(tmp_path)
    assert (shots(capture.train), numbers(capture.train)) == (SHOTS, list(range(12)))
    poses = [image.frame.camera.camera_to_world for image in capture.train]
    assert np.array(poses) == pytest.approx(np.array(POSES))
    assert (len(capture.frames), capture.is_sequence) == (4, False)


def test_each_camera_gets_its_own_masks(tmp_path):
    names = [f"cam{c}/{t}.png" for c, t in SHOTS]
    masks = np.zeros((12, 48, 64), np.uint8)
    for i, mask in enumerate(masks):
        mask[20:30, 10 : 12 + i] = 255
    write_rig(tmp_path / "images", names, numbered(12))
    write_transforms(tmp_path / "transforms.json", [f"images/{n}" for n in names], poses=POSES)
    folder = write_rig(tmp_path / "masks", names[:6], masks[:6])
    capture = load_capture(tmp_path, Selection(masks=str(folder), frames="0:2"))
    assert shots(capture.train) == SHOTS[:6]
    assert np.array_equal([image.subject(64, 48) for image in capture.train], masks[:6])


def test_pictures_that_share_a_time_are_different_cameras(tmp_path):
    names = [f"{i:03d}.png" for i in range(12)]
    path = write_images(tmp_path, numbered(12)) / "transforms.json"
    write_transforms(path, names, [t for _, t in SHOTS], POSES)
    assert shots(load_capture(tmp_path).train) == SHOTS


def test_nerfies_states_its_cameras(tmp_path):
    ids = [f"{i:03d}" for i in range(6)]
    write_nerfies(
        tmp_path, ids, [{"warp_id": i, "camera_id": i % 2} for i in range(6)], train_ids=ids
    )
    capture = load_capture(tmp_path)
    assert (shots(capture.train), capture.is_sequence) == ([(i % 2, i) for i in range(6)], False)


@pytest.mark.parametrize(("tick", "camera"), [(1, 1), (2, 0)])
def test_a_test_picture_of_a_trained_moment_is_another_cameras(tmp_path, tick, camera):
    ids, moments = ["0", "1", "2", "3"], [{"warp_id": t, "camera_id": 0} for t in (0, 1, tick, 3)]
    write_nerfies(tmp_path, ids, moments, val_ids=["2"])
    assert shots(load_capture(tmp_path).test) == [(camera, tick)]
