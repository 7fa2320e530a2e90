"""Datasets as other tools really export them."""

import json
import shutil

import numpy as np
import pycolmap
import pytest
from dataset_writers import numbers, write_colmap, write_nerfies, write_transforms
from synthetic_footage import arc, looking, numbered, poses_of, write_images

from geodgs.capture import Selection, describe_source, load_capture
from geodgs.capture.centring import find_normalisation
from geodgs.capture.datasets import colmap_child
from geodgs.errors import GeodgsError

NAMES = [f"{i:03d}.png" for i in range(6)]
CUBE = np.random.default_rng(0).uniform(-1, 1, (60, 3))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


@pytest.fixture
def project(tmp_path):
    write_images(tmp_path / "images", numbered(6))
    write_colmap(tmp_path / "sparse" / "0", NAMES, points=CUBE)
    return tmp_path


@pytest.fixture
def read_here(monkeypatch, tmp_path):
    """What the child process runs, without the wait for one."""
    (tmp_path / "scratch").mkdir()
    monkeypatch.chdir(tmp_path / "scratch")
    return colmap_child.read_model


def test_a_flat_export_takes_its_own_pictures_and_names_the_missing(project, caplog):
    export = write_images(project / "Łukasz 田中", numbered(6)[:0:-1], NAMES[:5])
    write_colmap(export, NAMES)
    assert numbers(load_capture(export / "images.txt").train) == [5, 4, 3, 2, 1]
    assert "missing: Łukasz 田中/005.png" in caplog.text


@pytest.mark.parametrize("spelling", ["{}.JPEG", "C:\\My shots\\{}.png"])
def test_pictures_are_found_in_another_format_or_place(project, spelling):
    write_colmap(project / "sparse" / "0", [spelling.format(name[:3]) for name in NAMES])
    assert numbers(load_capture(project).train) == list(range(6))


def test_a_mask_beside_the_pictures_does_not_stand_in_for_a_missing_one(tmp_path):
    names = [name.replace("png", "jpg") for name in NAMES]
    write_images(write_images(tmp_path, numbered(6)), numbered(5), names[:5])
    write_transforms(tmp_path / "transforms.json", names)
    assert len(load_capture(tmp_path).train) == 5


def test_a_text_model_is_read_as_editors_and_exporters_leave_it(project, read_here):
    model = project / "sparse" / "0"
    write_colmap(model, [f"take 2 {name}" for name in NAMES])
    text = (model / "images.txt").read_text().replace("\n\n", "\n1.5 2 7 3 4 -1\n", 2)
    (model / "images.txt").write_text(
        text.replace("\n\n", "\n").strip(), "utf-8-sig", newline="\r\n"
    )
    (model / "points3D.txt").write_text("7 1 2 3 255 0 51 0.5 99 0\n")  # picture 99 was deleted
    pictures, points = read_here(model / "images.txt")
    names, _, poses, *_ = zip(*sorted(pictures, key=lambda row: row[0]), strict=True)
    assert list(names) == [f"take 2 {name}" for name in NAMES]
    assert np.array(poses) == pytest.approx(np.array(arc(6)))
    assert points.tolist() == [[1, 2, 3, 255, 0, 51]]
    (model / "points3D.txt").unlink()
    assert len(read_here(model / "images.txt")[1]) == 0


def test_a_picture_that_was_deleted_from_the_list_is_left_out(project, read_here):
    model = project / "sparse" / "0"
    pycolmap.Reconstruction(model).write_text(model)  # which adds rigs.txt and frames.txt
    lines = (model / "images.txt").read_text().splitlines()
    (model / "images.txt").write_text("\n".join(line for line in lines if "003.png" not in line))
    assert sorted(row[0] for row in read_here(model / "images.txt")[0]) == NAMES[:3] + NAMES[4:]


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
@pytest.mark.parametrize("part", ["cameras", "images", "points3D", "rigs", "frames"])
def test_a_truncated_colmap_file_is_named(project, read_here, part, kept):
    model = project / "sparse" / "0"
    pycolmap.Reconstruction(model).write_binary(model)
    data = (model / f"{part}.bin").read_bytes()
    (model / f"{part}.bin").write_bytes(data[: int(kept * len(data))])
    with pytest.raises(GeodgsError, match=rf"{part}\.bin is truncated"):
        read_here(model / "images.bin")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 OPENCV 64 48 60 60 32 24 0.1", "has 5 parameters, and OPENCV needs 8: fx, fy, cx"),
        ("1 BROWN 64 48 60", "no camera model BROWN"),
        ("1 EQUIRECTANGULAR 64 32 64 32", "EQUIRECTANGULAR lens of camera 1 is not supported"),
        ("2 PINHOLE 64 48 60 60 32 24", "Camera or rig with ID 1 does not exist"),
        ("1 PINHOLE 64 48 0 60 32 24", "cameras.txt: fx"),
    ],
)
def test_a_bad_colmap_camera_is_named(project, read_here, line, cause):
    (project / "sparse" / "0" / "cameras.txt").write_text(line)
    with pytest.raises(GeodgsError, match=cause):
        read_here(project / "sparse" / "0" / "images.txt")


@pytest.mark.parametrize(
    "name", sorted(set(pycolmap.CameraModelId.__members__) - {"INVALID", "EQUIRECTANGULAR"})
)
def test_every_colmap_lens_projects_as_in_colmap(project, read_here, name):
    camera = pycolmap.Camera.create_from_model_name(1, name, 1200, 1920, 1080)
    params, extra = camera.params.copy(), camera.extra_params_idxs()
    small = [0.05, -0.02, 0.003, -0.002, 0.001, 0.002, -0.001, 0.001, 0.001, 0, -0.001, 0]
    params[extra] = {"FOV": [0.9], "EUCM": [0.6, 1.1]}.get(name, small[: len(extra)])
    camera.params = params
    model = project / "sparse" / "0"
    write_colmap(model, NAMES, f"{name} 1920 1080 {' '.join(map(str, params))}")
    lens = read_here(model / "images.txt")[0][0][1]
    rays = np.c_[CUBE[:, :2] * (0.8, 0.45), np.ones(len(CUBE))]
    assert lens.project(rays) == pytest.approx(camera.img_from_cam(rays), abs=0.05)


@pytest.mark.parametrize("form", ["terms", "list", "list in each frame"])
def test_nerfstudios_k4_is_the_eighth_power(tmp_path, form):
    terms = {"k1": -0.1, "k2": 0.08, "k3": -0.06, "k4": 0.05, "p1": 0.01, "p2": 0}
    stated = terms if form == "terms" else {"distortion_params": list(terms.values())}
    path = write_images(tmp_path, numbered(6)) / "transforms.json"
    write_transforms(path, NAMES)
    frames = [frame | stated for frame in json.loads(path.read_bytes())["frames"]]
    edit_json(path, **({"frames": frames} if "frame" in form else stated))
    x, gain = 0.8, 1 - 0.1 * 0.8**2 + 0.08 * 0.8**4 - 0.06 * 0.8**6 + 0.05 * 0.8**8
    pixel = load_capture(tmp_path).distortion.project(np.array([x, 0, 1]))
    assert pixel == pytest.approx([32 + 64 * x * gain, 24 + 64 * 0.01 * x**2])


def test_blendernerfs_test_cameras_without_pictures_give_no_split(tmp_path):
    write_images(tmp_path / "train", numbered(6))
    for split in "train", "test":
        write_transforms(tmp_path / f"transforms_{split}.json", [f"{split}/{n}" for n in NAMES])
    capture = load_capture(tmp_path)
    assert (numbers(capture.train), capture.test) == (list(range(6)), [])


@pytest.mark.parametrize("lists_training", [True, False])
def test_holdout_works_on_nerfies_without_validation(tmp_path, lists_training):
    ids = [f"0_{i:05d}" for i in range(8)]
    splits = {"train_ids": ids, "val_ids": []} if lists_training else {}
    write_nerfies(tmp_path, ids, [{"warp_id": i} for i in range(8)], **splits)
    assert len(load_capture(tmp_path).train) == (8 if lists_training else 2)
    held = load_capture(tmp_path, Selection(holdout=4))
    assert (numbers(held.train), numbers(held.test)) == ([0, 1, 3, 4, 5, 7], [2, 6])


def test_nerfies_with_integer_ids_and_skew(tmp_path):
    write_nerfies(tmp_path, ["000", "001", "002"], [{"warp_id": i} for i in range(3)])
    edit_json(tmp_path / "dataset.json", ids=[0, 1, 2], val_ids=[1])
    for path in tmp_path.glob("camera/*"):
        edit_json(path, skew=4, pixel_aspect_ratio=1.2)
    capture = load_capture(tmp_path)
    assert (numbers(capture.train), numbers(capture.test)) == ([0, 2], [1])
    pixel = capture.distortion.resized(128, 96).project(np.array([0.2, 0.3, 1]))
    assert pixel == pytest.approx([100 * 0.2 + 4 * 0.3 + 60, 120 * 0.3 + 50])


def test_layouts_are_recognised_by_content(tmp_path):
    write_images(tmp_path, numbered(6))
    (tmp_path / "dataset.json").write_text('{"labels": null, "ids": [1]}')
    assert describe_source(tmp_path)["kind"] == "images"
    write_transforms(tmp_path / "Shot 4.JSON", NAMES)
    assert describe_source(tmp_path)["kind"] == "transforms"
    shutil.copy(tmp_path / "Shot 4.JSON", tmp_path / "other.json")
    with pytest.raises(GeodgsError, match="give one of them"):
        describe_source(tmp_path)
    write_nerfies(folder := tmp_path / "n", ["0", "1"], [{"warp_id": 0}, {"warp_id": 1}])
    (folder / "dataset.json").rename(folder / "split.json")
    assert describe_source(folder)["kind"] == "nerfies"


def walk(folder, poses, points=None):
    names = [f"{i:03d}.png" for i in range(len(poses))]
    write_images(folder, numbered(len(poses)))
    if points is None:
        write_transforms(folder / "transforms.json", names, poses=poses)
    else:
        write_colmap(folder, names, points=points, poses=poses)
    return load_capture(folder)


@pytest.mark.parametrize("points", [CUBE, None], ids=["points", "none"])
@pytest.mark.parametrize("away", [22, 5000])
def test_a_stray_camera_moves_neither_centre_nor_scale(tmp_path, caplog, points, away):
    poses = list(arc(20))
    clean = find_normalisation(walk(tmp_path / "clean", poses, points))
    assert not caplog.text
    poses[7][:3, 3] += [0.6 * away, 0.8 * away, 0]
    capture = walk(tmp_path / "stray", poses, points)
    found = find_normalisation(capture)
    assert (*found.origin, found.scale) == pytest.approx((*clean.origin, clean.scale), abs=0.05)
    if away > 100:
        assert "far outside the scene: stray/007.png" in caplog.text
        assert np.abs(poses_of(capture)).max() < 10 and len(capture.train) == 19


def test_a_camera_that_waits_and_then_leaves_is_no_stray(tmp_path):
    poses = [looking((max(i - 17, 0), -4, 1), (0, 0, 0)) for i in range(20)]
    assert len(walk(tmp_path, poses).train) == 20


@pytest.mark.parametrize(
    ("turn", "points", "motion"), [(0.1, None, "pan"), (0, None, "fixed"), (0.1, CUBE, "pan")]
)
def test_cameras_at_one_position_are_a_pan_or_a_tripod(tmp_path, turn, points, motion):
    rounding = np.random.default_rng(0).uniform(-1e-6, 1e-6, (6, 3))
    poses = [looking((0, -7, 0) + rounding[i], (turn * (i - 3), 0, 0)) for i in range(6)]
    capture = walk(tmp_path, poses, points)
    assert (capture.camera_motion, capture.is_sequence) == (motion, True)
    ahead = -3 if points is None else np.quantile(CUBE[:, 1], 0.3)
    assert find_normalisation(capture).origin == pytest.approx((0, ahead, 0), abs=0.05)
    assert load_capture(tmp_path, Selection(subject_distance=2)).subject_distance == 2


def test_a_very_small_orbit_is_no_pan(tmp_path):
    poses = list(arc(6))
    for pose in poses:
        pose[:3, 3] = 1e-3 * pose[:3, 3] + 100
    assert walk(tmp_path, poses).camera_motion == "posed"
