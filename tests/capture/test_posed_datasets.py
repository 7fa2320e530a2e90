import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pycolmap
import pytest
from dataset_writers import numbers, write_colmap, write_nerfies, write_transforms
from PIL import ExifTags, Image
from plyfile import PlyData, PlyElement
from synthetic_footage import arc, looking, numbered, poses_of, write_images

from geodgs.capture import Selection, describe_source, load_capture, source_fingerprint
from geodgs.errors import GeodgsError


@pytest.fixture
def dnerf(tmp_path):
    folder = write_images(tmp_path / "Säule 日本" / "train", numbered(9)).parent
    names = [f"./train/{i:03d}" for i in range(9)]
    write_transforms(folder / "transforms_train.json", names, np.linspace(0, 1, 9).tolist())
    write_transforms(folder / "transforms_test.json", names[:2], [0.1, 0.9])
    return folder


def test_dnerf_gives_opencv_cameras_and_seconds_and_stores_nothing(dnerf, tmp_path):
    capture = load_capture(dnerf, store=tmp_path / "footage")
    assert poses_of(capture) == pytest.approx(np.array(arc(9)))
    assert capture.frames[0].camera.fx == pytest.approx(64)
    assert [frame.time for frame in capture.frames] == pytest.approx(np.arange(9) / 30)
    assert [shot.frame.time for shot in capture.test] == pytest.approx([0.8 / 30, 7.2 / 30])
    assert capture.camera_motion == "posed"
    assert not (tmp_path / "footage").exists()


def test_a_selection_applies_to_a_dataset(dnerf):
    part = load_capture(dnerf, Selection(frames="0:4", max_size=32))
    assert (numbers(part.train), numbers(part.test)) == ([0, 1, 2, 3], [0])
    assert part.train[0].pixels().shape == (24, 32, 4)
    held = load_capture(dnerf, Selection(holdout=4))
    assert (len(held.frames), len(held.train), numbers(held.test)) == (9, 7, [2, 6])


def test_a_name_is_found_however_its_accents_are_encoded(tmp_path):
    write_images(tmp_path, numbered(2), ["S\u00e4ule 1.png", "Sa\u0308ule 2.png"])
    write_transforms(tmp_path / "transforms.json", ["Sa\u0308ule 1", "S\u00e4ule 2.png"], [0, 1])
    assert numbers(load_capture(tmp_path).train) == [0, 1]


def test_a_missing_image_is_named_and_keeps_its_time(dnerf, caplog):
    (dnerf / "train" / "004.png").unlink()
    capture = load_capture(dnerf)
    assert [round(frame.time * 30) for frame in capture.frames] == [0, 1, 2, 3, 5, 6, 7, 8]
    assert numbers(capture.train) == [0, 1, 2, 3, 5, 6, 7, 8] and "train/004.png" in caplog.text
    shutil.rmtree(dnerf / "train")
    with pytest.raises(GeodgsError, match=r"000\.png is missing"):
        load_capture(dnerf)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"camera_angle_x": None}, "no focal length"),
        ({"frames": []}, "lists no frames"),
        ({"w": 48, "h": 64}, "is 64x48, but its camera is for 48x64"),
        ({"camera_model": "EQUIRECTANGULAR"}, "camera_model"),
        ({"frames": [{"file_path": "a", "transform_matrix": [[0] * 4] * 4}]}, "not a rotation"),
    ],
)
def test_a_bad_transforms_file_is_named(dnerf, change, message):
    write_transforms(dnerf / "transforms_train.json", ["train/000", "train/001"], **change)
    with pytest.raises(GeodgsError, match=message):
        load_capture(dnerf)


def test_nerfstudio_frames_are_ordered_by_name_with_their_points_and_split(tmp_path):
    write_images(tmp_path / "images", numbered(3), ["a (9).jpg", "a (10).jpg", "a (11).jpg"])
    names = ["images\\a (10).jpg", "images\\a (11).jpg", "images\\a (9).jpg"]
    layout = [(axis, "f4") for axis in "zyx"] + [(c, "u1") for c in ("red", "green", "blue")]
    cloud = np.array([(3, 2, 1, 255, 0, 51)], layout)
    PlyData([PlyElement.describe(cloud, "vertex")]).write(tmp_path / "p.ply")
    path = tmp_path / "transforms.json"
    write_transforms(path, names, ply_file_path="p.ply", test_filenames=names[:1])
    capture = load_capture(tmp_path)
    assert (numbers(capture.train), numbers(capture.test)) == ([0, 2], [1])
    assert [frame.time for frame in capture.frames] == pytest.approx([0, 1 / 30, 2 / 30])
    assert np.c_[capture.points, capture.point_colours].tolist() == [[1, 2, 3, 1, 0, 0.2]]


@pytest.mark.parametrize(
    ("model", "terms", "orientation"),
    [
        ("PINHOLE", [], 1),
        ("PINHOLE", [], 6),
        ("OPENCV", [0.2, -0.05, 0.01, -0.02], 3),
        ("OPENCV", [0.2, -0.05, 0.01, -0.02], 8),
        ("OPENCV_FISHEYE", [0.05, 0.01, 0, 0], 1),
        ("THIN_PRISM_FISHEYE", [0.05, 0.01, 0.01, -0.02, 0, 0, 0.03, -0.01], 8),
        ("FULL_OPENCV", [-0.2, 0.05, 0.01, 0.02, 0.01, 0.1, 0.02, 0.01], 6),
    ],
)
def test_a_point_lands_where_the_lens_put_it(tmp_path, model, terms, orientation):
    params = [200, 230, 144, 72, *terms]  # fx is not fy, and the centre is 10% off
    lens = pycolmap.Camera(model=model, width=240, height=180, params=params)
    point = np.array([-1.2, 0.4, -0.4, 1])
    x, y = lens.img_from_cam((np.linalg.inv(arc(2)[0]) @ point)[None, :3])[0]
    rows, columns = np.mgrid[:180, :240] + 0.5
    spot = 50 + 200 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    (tmp_path / "images").mkdir()
    for name in ("1.png", "2.png"):
        Image.fromarray(spot.round().astype(np.uint8)).save(tmp_path / "images" / name, exif=exif)
    camera_line = f"{model} 240 180 " + " ".join(map(str, params))
    write_colmap(tmp_path / "sparse" / "0", ["1.png", "2.png"], camera_line)

    capture = load_capture(tmp_path)
    camera, pixels = capture.frames[0].camera, capture.train[0].pixels()
    x, y, z, _ = camera.world_to_camera @ point
    moments = cv2.moments(pixels[..., 0].astype(float) - 50)
    found = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
    expected = [x / z * camera.fx + camera.cx, y / z * camera.fy + camera.cy]
    assert found == pytest.approx(expected, abs=0.1)
    assert (camera.width < camera.height) == (orientation in (6, 8))
    assert (capture.distortion is None) == (model == "PINHOLE")
    if capture.distortion:
        corners = np.array([[0.5, 0.5], [camera.width - 0.5, camera.height - 0.5]])
        rays = np.c_[(corners - [camera.cx, camera.cy]) / [camera.fx, camera.fy], [1, 1]]
        source = capture.distortion.project(rays)
        assert (source >= 0).all() and (source <= [camera.width, camera.height]).all()


@pytest.fixture
def colmap(tmp_path):
    names = [f"{i:03d}.png" for i in range(6)]
    write_images(tmp_path / "images", numbered(6))
    points = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (1e4, 0, 0)]
    write_colmap(tmp_path / "sparse" / "0", names[:2])
    write_colmap(tmp_path / "sparse" / "1", names, points=points)
    return tmp_path


@pytest.mark.parametrize("binary", [False, True])
def test_the_largest_colmap_model_is_read_without_its_outliers(colmap, binary):
    model = colmap / "sparse" / "1"
    if binary:
        pycolmap.Reconstruction(model).write_binary(model)
        (model / "images.txt").unlink()
    capture = load_capture(colmap)
    assert numbers(capture.train) == list(range(6))
    assert poses_of(capture) == pytest.approx(np.array(arc(6)))
    assert sorted(capture.points.tolist()) == [[0, 0, 0], [0, 1, 0], [1, 0, 0]]
    assert capture.point_colours.tolist() == [[1, 0, 0.2]] * 3
    assert len(load_capture(colmap / "sparse" / "0").frames) == 2


def test_a_datasets_fingerprint_covers_its_cameras_and_pictures(colmap):
    seen = {source_fingerprint(colmap)}
    (colmap / "sparse" / "1" / "cameras.txt").write_text("1 PINHOLE 64 48 61 70 30 25")
    seen.add(source_fingerprint(colmap))
    write_images(colmap / "images", numbered(6)[::-1])
    assert len(seen | {source_fingerprint(colmap)}) == 3


def test_masks_apply_to_a_dataset(colmap):
    masks = write_images(
        colmap / "masks", [np.full((48, 64), 255 * (i == 2), "u1") for i in range(6)]
    )
    capture = load_capture(colmap, Selection(masks=str(masks)))
    assert [shot.subject(4, 3).max() for shot in capture.train] == [0, 0, 255, 0, 0, 0]


def test_a_posed_dataset_loads_no_video_or_solver_library_into_this_process(colmap):
    script = (
        "import sys, pathlib; sys.modules.update(av=None, cv2=None, pycolmap=None);"
        "from geodgs.capture import load_capture;"
        "print(load_capture(pathlib.Path(sys.argv[1])).train[0].pixels().shape)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, colmap], text=True)
    assert output.strip() == "(48, 64, 4)"


def test_hypernerf_interpolation_scenes_use_the_papers_split(tmp_path):
    write_nerfies(tmp_path, [f"{i:06d}" for i in range(11)], [{"warp_id": i} for i in range(11)])
    capture = load_capture(tmp_path)
    assert (numbers(capture.train), numbers(capture.test)) == ([0, 4, 8], [2, 6])
    assert poses_of(capture) == pytest.approx(np.array(arc(11)))
    camera = capture.frames[0].camera
    assert (camera.fx, camera.cx, camera.cy) == (50, 30, 25)


def test_gaps_in_names_mean_nothing_where_times_are_stated(tmp_path, caplog):
    ids = ["0", "1", "2", "4", "5"]
    write_nerfies(tmp_path, ids, [{"warp_id": i} for i in range(5)], train_ids=ids)
    assert [30 * frame.time for frame in load_capture(tmp_path).frames] == pytest.approx(range(5))
    assert not caplog.text


def test_a_rigs_second_camera_is_the_test_split(tmp_path):
    ids = ["1_0", "1_1", "1_2", "0_0", "0_1", "0_2"]
    moments = [{"warp_id": 0, "time_id": i % 3} for i in range(6)]
    write_nerfies(tmp_path, ids, moments, train_ids=ids[3:], val_ids=ids[:3])
    (tmp_path / "extra.json").write_text('{"fps": 60}')
    np.save(tmp_path / "points.npy", np.eye(3, dtype=np.float32))
    capture = load_capture(tmp_path)
    assert (numbers(capture.train), numbers(capture.test)) == ([3, 4, 5], [0, 1, 2])
    assert capture.frames == [shot.frame for shot in capture.train]
    assert [shot.frame.time for shot in capture.test] == pytest.approx([0, 1 / 60, 2 / 60])
    assert capture.points.tolist() == np.eye(3).tolist()


def test_scattered_views_are_not_a_sequence(dnerf):
    assert load_capture(dnerf).is_sequence
    path = dnerf / "transforms_train.json"
    data = json.loads(path.read_bytes())
    for i, frame in enumerate(data["frames"]):
        frame["transform_matrix"] = looking((np.sin(2 * i), np.cos(2 * i), 1), (0, 0, 0)).tolist()
    path.write_text(json.dumps(data))
    assert not load_capture(dnerf).is_sequence


def test_one_real_capture_reads_alike_in_two_layouts(shared_data):
    colmap, nerfies = (load_capture(shared_data / "formats" / n) for n in ("colmap", "nerfies"))
    assert (len(colmap.train), len(colmap.points) > 1200) == (92, True)
    assert (len(nerfies.train), len(nerfies.test)) == (82, 5)
    assert [image.frame.camera_id for image in nerfies.train + nerfies.test] == [0] * 82 + [1] * 5
    ours, theirs = nerfies.train[0].frame.camera, colmap.frames[4].camera  # both are 000005.png
    assert np.allclose(ours.camera_to_world, theirs.camera_to_world, atol=1e-5)
    assert (ours.cx, ours.cy) == pytest.approx((theirs.cx, theirs.cy))


def test_real_json_files_load_once_they_have_pictures(shared_data, tmp_path):
    formats = shared_data / "formats"
    assert describe_source(formats / "nerfstudio")["missing_images"] == 111
    path = shutil.copy(formats / "nerfstudio" / "transforms.json", tmp_path / "transforms.json")
    names = [frame["file_path"] for frame in json.loads(path.read_bytes())["frames"]]
    (tmp_path / "images").mkdir()
    write_images(tmp_path, numbered(111), names)
    capture = load_capture(tmp_path)
    assert (len(capture.frames), capture.distortion.k1) == (111, pytest.approx(0.1084, abs=1e-4))

    folder, camera = tmp_path / "hypernerf", formats / "hypernerf-json/camera/000001.json"
    write_nerfies(folder, ["000001"], [{"warp_id": 0}])
    shutil.copyfile(camera, folder / "camera" / camera.name)
    described = json.loads(camera.read_bytes())
    size = [side // 8 for side in described["image_size"]]
    write_images(folder / "rgb" / "2x", numbered(1, size), ["000001.png"])
    assert load_capture(folder).frames[0].camera.position == pytest.approx(described["position"])


def test_real_dnerf_loads(shared_data):
    capture = load_capture(shared_data / "dnerf" / "mutant")
    assert (len(capture.train), len(capture.test), capture.is_sequence) == (150, 20, False)
    assert capture.train[0].pixels()[0, 0, 3] == 0
