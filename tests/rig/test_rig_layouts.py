"""A clip for each camera: layouts, calibrations, masks and held-out cameras."""

import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from synthetic_rig import ring, shot, table, write_rig_file

from capture.synthetic_footage import numbered, write_images, write_video
from geodgs.capture import Selection, describe_source, load_capture, source_fingerprint
from geodgs.capture.footage.clip import Clip
from geodgs.capture.rig.backgrounds import Background, survey
from geodgs.capture.rig.calibrations import owner
from geodgs.capture.rig.timeline import frames_at
from geodgs.errors import GeodgsError

POSES, NAMES, SIZE = ring(3), ["cam0", "cam1", "cam2"], (64, 40)
LENS = {"fx": 50.0, "fy": 50.0, "cx": 32.0, "cy": 20.0}


def pictures(camera):
    """Their brightness tells the camera and the frame."""
    return numbered(4 * camera + 4, SIZE)[4 * camera :]


def shown(images):
    return [divmod(round(image.pixels()[..., :3].mean() / 8), 4) for image in images]


def videos(folder):
    folder.mkdir(exist_ok=True)
    for i, name in enumerate(NAMES):
        write_video(folder / f"{name}.mp4", pictures(i))


def frames(folder, inner=""):
    for i, name in enumerate(NAMES):
        write_images(folder / name / inner, pictures(i))


def ours(folder, **more):
    own = {name: LENS | {"start": 0} | more.get(name, {}) for name in NAMES}
    return write_rig_file(folder / "rig.json", POSES, **own)


def bare_table(folder):
    entries = {
        name: LENS | {"world_to_camera": np.linalg.inv(pose).tolist()}
        for name, pose in zip(NAMES, POSES, strict=True)
    }
    (folder / "calibration.json").write_text(json.dumps(entries))


def llff(folder, poses=POSES):
    rows = [
        [*np.c_[p[:3, 1], p[:3, 0], -p[:3, 2], p[:3, 3], [80, 128, 100]].ravel(), 2, 6]
        for p in poses
    ]
    np.save(folder / "poses_bounds.npy", rows)


def transforms(folder):
    entries = [
        {"file_path": f"{name}.jpg", "transform_matrix": (pose * [1, -1, -1, 1]).tolist()}
        for name, pose in zip(NAMES, POSES, strict=True)
    ]
    (folder / "transforms.json").write_text(json.dumps({"fl_x": 50, "frames": entries[::-1]}))


def colmap(folder):
    (model := folder / "sparse/0").mkdir(parents=True)
    (model / "cameras.txt").write_text("1 PINHOLE 64 40 50 50 32 20\n")
    lines = []
    for i, pose in enumerate(np.linalg.inv(POSES)):
        numbers = *Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True), *pose[:3, 3]
        lines.append(f"{9 - i} {' '.join(map(str, numbers))} 1 {NAMES[i]}/000.png\n\n")
    (model / "images.txt").write_text("".join(lines))


@pytest.mark.parametrize(
    ("clips", "calibrate"),
    [
        (videos, ours),
        (videos, llff),
        (lambda folder: videos(folder / "videos"), transforms),
        (frames, bare_table),
        (lambda folder: frames(folder, "images"), llff),
        (lambda folder: frames(folder / "images"), colmap),
    ],
)
def test_each_clip_gets_its_own_camera(tmp_path, clips, calibrate):
    clips(tmp_path)
    calibrate(tmp_path)
    capture = load_capture(tmp_path, Selection(frames="1:4"))
    assert shown(capture.train) == [(c, t) for t in (1, 2, 3) for c in range(3)]
    assert (capture.rig.names, len(capture.frames), capture.test) == (NAMES, 3, [])
    for image, (camera, _) in zip(capture.train, shown(capture.train), strict=True):
        assert image.frame.camera.camera_to_world == pytest.approx(POSES[camera], abs=1e-6)
        assert image.frame.camera.intrinsics == pytest.approx(LENS | {"width": 64, "height": 40})


@pytest.fixture
def rig(tmp_path):
    videos(folder := tmp_path / "rig")
    ours(folder)
    return folder


def test_info_names_the_cameras_and_the_fingerprint_covers_the_calibration(rig):
    write_images(rig, numbered(2), ["cam0.jpg", "cam1.jpg"])  # thumbnails
    facts, before = describe_source(rig), source_fingerprint(rig)
    assert (facts["kind"], facts["camera_names"], facts["frames"]) == ("rig", NAMES, 4)
    ours(rig, cam1={"fx": 51})
    assert source_fingerprint(rig) != before


def test_frames_with_two_previews_beside_them_are_one_cameras(rig):
    assert describe_source(write_images(rig, numbered(6)))["kind"] == "images"


def test_test_cameras_replace_the_files_own_split(rig):
    ours(rig, cam2={"split": "test"})
    assert {camera for camera, _ in shown(load_capture(rig).test)} == {2}
    capture = load_capture(rig, Selection(test_cameras=" CAM0.mp4,"))
    assert shown(capture.test) == [(0, t) for t in range(4)]
    assert {camera for camera, _ in shown(capture.train)} == {1, 2}


def test_holdout_takes_whole_moments(rig):
    capture = load_capture(rig, Selection(holdout=2))
    assert shown(capture.test) == [(0, 1), (1, 1), (2, 1)]
    assert capture.rig.moments == pytest.approx([0, 0.08, 0.12])


def test_a_stated_start_moves_a_clip_in_time(rig):
    ours(rig, cam1={"start": -0.04}, cam2={"start": 0.01})
    images = load_capture(rig, Selection(frames="0:3")).train
    times = {pair: image.frame.time for pair, image in zip(shown(images), images, strict=True)}
    later = {(1, 1): 0, (1, 2): 0.04, (1, 3): 0.08, (2, 0): 0.01, (2, 1): 0.05}
    assert times == pytest.approx({(0, t): 0.04 * t for t in range(3)} | later)


def test_masks_come_from_a_folder_for_each_camera(rig, tmp_path):
    masks = np.zeros((3, 4, 40, 64), np.uint8)
    for c, t in np.ndindex(3, 4):
        masks[c, t, 10 : 12 + c, 20 : 22 + t] = 255
    for name, own in zip(NAMES, masks, strict=True):
        write_images(tmp_path / "masks" / name, own)
    images = load_capture(rig, Selection(masks=str(tmp_path / "masks"), frames="1:3")).train
    assert np.array_equal([i.subject(*SIZE) for i in images], [masks[p] for p in shown(images)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_cameras": "cam7"}, "names cam7, and the rig has cam0, cam1, cam2"),
        ({"test_cameras": "cam0,cam1"}, "at least two cameras"),
        ({"subject_height": 1.8}, "--subject-height is for one camera's"),
        ({"masks": "."}, "a folder for each camera"),
        ({"frames": "1:2"}, "needs a clip"),
    ],
)
def test_bad_options_are_named(rig, monkeypatch, options, message):
    monkeypatch.chdir(rig)
    with pytest.raises(GeodgsError, match=message):
        load_capture(rig, Selection(**options))


def test_bad_calibrations_are_named(rig):
    with pytest.raises(GeodgsError, match="--test-cameras is for a rig"):
        load_capture(rig / "cam0.mp4", Selection(test_cameras="cam0"))
    ours(rig, cam1={"width": 40, "height": 64})
    with pytest.raises(GeodgsError, match=r"cam1\.mp4 is 64x40, but its camera .* is for 40x64"):
        load_capture(rig)
    (rig / "rig.json").write_text(json.dumps({"left": table(POSES)["cam0"]}))
    with pytest.raises(GeodgsError, match="calibrates 0 of the cameras"):
        load_capture(rig)
    (rig / "rig.json").unlink()
    llff(rig, POSES[:2])
    with pytest.raises(GeodgsError, match="for each of the 3 cameras"):
        load_capture(rig)


@pytest.mark.parametrize(
    ("entry", "camera"),
    [
        ("cam1.png", "cam1"),
        ("images\\CAM10\\0001.jpg", "cam10"),
        ("cam1_0010.png", "cam1"),
        ("0001_cam10.png", "cam10"),
        ("cam100.png", None),
    ],
)
def test_an_entry_belongs_to_the_camera_that_it_names(entry, camera):
    assert owner(entry, ["cam1", "cam10"]) == camera


def test_any_rate_gives_each_moment_its_nearest_frame():
    rng, moments = np.random.default_rng(0), np.arange(20) / 30
    for rate in rng.uniform(15, 120, 30):
        times = np.arange(-9, 99) / rate + rng.uniform(0, 0.05)
        found = frames_at(times, moments)
        gaps = np.abs(np.subtract.outer(moments[2:-2], [*found.values()])).min(1)
        assert gaps.max() <= 0.5 / rate + 1e-3 and len(found) <= 20
        assert [*found.values()] == pytest.approx(times[[*found]], abs=1e-3)


def surveyed(shots):
    rgba = [np.dstack([picture, np.full_like(mask, 255)]) for picture, mask in shots]
    clip = Clip((256, 160), list(range(len(rgba))), 25, lambda at, _: (rgba[i] for i in at))
    return Background(**survey(clip)), rgba


@pytest.mark.parametrize(("seconds", "overlap"), [(2.5, 0.85), (0.12, 0.7)])
def test_a_fixed_camera_finds_the_whole_subject_even_if_it_stays_in_place(seconds, overlap):
    shots = [shot(POSES[0], time) for time in np.linspace(0, seconds, 21)]
    background, rgba = surveyed(shots)
    assert background.is_fixed
    for i in 0, 15:
        found = background.mask(np.uint8(rgba[i] * [0.85, 0.85, 0.85, 1])) > 127  # a new exposure
        truth = shots[i][1] > 0
        assert found[truth].mean() > 0.97
        assert (found & truth).sum() / (found | truth).sum() > overlap


def test_a_camera_that_sways_is_not_taken_for_fixed():
    sway = [Rotation.from_euler("y", 0.02 * np.sin(i)).as_matrix() for i in range(7)]
    poses = [
        np.r_[np.c_[POSES[0][:3, :3] @ turn, POSES[0][:3, 3]], [[0, 0, 0, 1]]] for turn in sway
    ]
    assert not surveyed([shot(pose, 0) for pose in poses])[0].is_fixed
