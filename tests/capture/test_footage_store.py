import shutil

import numpy as np
import pytest
from pydantic import ValidationError
from synthetic_footage import (
    looking,
    numbered,
    pan,
    poses_of,
    write_cameras,
    write_images,
    write_video,
)

from geodgs.capture import Selection, load_capture, source_fingerprint
from geodgs.capture.footage import prepare
from geodgs.capture.footage.store import StoreManifest
from geodgs.capture.solve import Solve
from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.io.frame_range import select_frames
from geodgs.io.images import read_stored


@pytest.fixture
def clip(tmp_path):
    return write_video(tmp_path / "clip.mp4", numbered(20))


@pytest.fixture
def cameras(tmp_path):
    return write_cameras(tmp_path / "cameras.json", range(20), points=[[0, 0, 0], [1, 0, 0]])


def indices(images):
    return [image.frame.source_index for image in images]


def box(left):
    mask = np.zeros((48, 64), np.uint8)
    mask[10:30, left + 2 : left + 12] = 255
    return mask


def decodes(source, selection, store):
    stages = []
    load_capture(source, selection, store, lambda progress: stages.append(progress.stage))
    return "decode" in stages


@pytest.mark.parametrize(
    ("text", "expected"),
    [(None, range(10)), ("2:5", range(2, 5)), ("::3", range(0, 10, 3)), ("-2:", range(8, 10))],
)
def test_frames_is_a_python_slice(text, expected):
    assert select_frames(text, 10) == expected


def test_a_stop_past_the_end_is_clamped_and_says_so(caplog):
    assert select_frames("5:99", 10) == range(5, 10)
    assert "only 10 frames" in caplog.text


@pytest.mark.parametrize("text", ["5", "a:b", "1:2:3:4", "5:5", "20:30", "::0", "::-1"])
def test_a_bad_range_is_an_error(text):
    with pytest.raises(GeodgsError, match="--frames"):
        select_frames(text, 10)


@pytest.mark.parametrize("bad", [{"holdout": 1}, {"max_size": 4}, {"subject_distance": 0}])
def test_a_selection_checks_its_values(bad):
    with pytest.raises(ValidationError):
        Selection(**bad)


def test_frames_keep_their_index_time_and_given_camera(clip, cameras, tmp_path):
    selection = Selection(frames="4:16:2", holdout=4, max_size=32, cameras=cameras)
    capture = load_capture(clip, selection, tmp_path / "footage")
    assert [frame.source_index for frame in capture.frames] == list(range(4, 16))
    assert indices(capture.test) == [8]
    assert indices(capture.train) == [4, 6, 10, 12, 14]
    assert (capture.frames[0].time, capture.fps) == pytest.approx((0.16, 25))
    assert sorted(tmp_path.glob("footage/*.png"))[-1].name == "frame_0011.png"
    camera = capture.frames[0].camera
    assert (camera.width, camera.height, camera.fx, capture.camera_motion) == (32, 24, 32, "posed")
    assert np.allclose(camera.camera_to_world, looking((0.4, -4, 1), (0, 0, 0)))
    assert capture.test[0].pixels()[0, 0].tolist() == pytest.approx([64, 64, 64, 255], abs=2)
    assert capture.point_colours == pytest.approx(np.full((2, 3), 80 / 255), abs=0.01)


def test_the_store_is_rebuilt_only_when_its_inputs_change(clip, cameras, tmp_path):
    selection, store = Selection(cameras=cameras), tmp_path / "footage"
    assert decodes(clip, selection, store)
    assert not decodes(clip, selection.replace(holdout=8, subject_distance=2), store)
    assert not decodes(shutil.copy(clip, tmp_path / "copy.mp4"), selection, store)
    for change in ({"frames": "0:5"}, {"max_size": 32}):
        selection = selection.replace(**change)
        assert decodes(clip, selection, store)
    assert len(list(store.iterdir())) == 5 + 1
    write_video(clip, numbered(20)[::-1])
    assert decodes(clip, selection, store)
    write_cameras(tmp_path / "cameras.json", range(20), fx=70)
    assert decodes(clip, selection, store)
    (store / "frame_0002.png").unlink()
    assert decodes(clip, selection, store)


def test_a_cancelled_load_is_not_mistaken_for_a_finished_one(clip, cameras, tmp_path):
    def cancel(progress):
        if progress.step == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load_capture(clip, Selection(cameras=cameras), tmp_path / "footage", cancel)
    assert decodes(clip, Selection(cameras=cameras), tmp_path / "footage")


def test_long_footage_is_trained_on_in_part_and_stored_whole(tmp_path, caplog):
    clip = write_video(tmp_path / "long.mp4", numbered(310, (32, 24)))
    selection = Selection(cameras=write_cameras(tmp_path / "c.json", range(310)))
    capture = load_capture(clip, selection, tmp_path / "footage")
    assert capture.fps == 25 and "one in 2 is trained on" in caplog.text
    assert [frame.time for frame in capture.frames] == pytest.approx(np.arange(310) / 25)
    assert indices(capture.train) == [*range(0, 310, 2), 309]
    assert read_stored(tmp_path / "footage" / "frame_0307.png").mean() == pytest.approx(152, abs=2)
    assert len(load_capture(clip, selection.replace(frames="::1")).train) == 310


def test_cameras_and_masks_are_needed_only_for_the_frames_that_are_trained_on(clip, tmp_path):
    masks = write_images(tmp_path / "masks", [box(4 * i) for i in range(5)])
    cameras = write_cameras(tmp_path / "c.json", range(0, 20, 4))
    capture = load_capture(clip, Selection(frames="::4", cameras=cameras, masks=str(masks)))
    eyes = [frame.camera.position[0] for frame in capture.frames]
    assert eyes == pytest.approx(np.minimum(np.arange(20), 16) / 10)
    assert np.allclose(poses_of(capture)[6], looking((0.6, -4, 1), (0, 0, 0)), atol=2e-3)
    assert (capture.train[2].subject(64, 48) == box(8)).all()
    assert capture.time_span == pytest.approx((0, 16 / 25))


def test_a_step_through_a_dataset_keeps_its_timeline(toy_dataset):
    whole, part = load_capture(toy_dataset), load_capture(toy_dataset, Selection(frames="2:12:3"))
    assert (part.frames, part.fps) == (whole.frames[2:12], whole.fps)
    assert indices(part.train) == [2, 5, 8, 11]


def test_fps_is_for_a_source_that_states_no_rate(clip, cameras, tmp_path):
    folder, store = write_images(tmp_path / "frames", numbered(20)), tmp_path / "footage"
    for fps in 24, 50:
        capture = load_capture(folder, Selection(cameras=cameras, fps=fps), store)
        assert (capture.fps, capture.frames[12].time) == pytest.approx((fps, 12 / fps))
    assert load_capture(clip, Selection(cameras=cameras, fps=25)).fps == 25
    with pytest.raises(GeodgsError, match="states its own rate, 25 fps"):
        load_capture(clip, Selection(cameras=cameras, fps=24))


@pytest.mark.parametrize(
    ("turn", "points", "options", "motion", "distance"),
    [
        (0.1, [], {}, "pan", 4),
        (0.1, [], {"subject_distance": 7}, "pan", 7),
        (0.1, [[30 + i / 50, -14, 3] for i in range(6)], {}, "pan", pytest.approx(9.2, abs=0.05)),
        (0, [], {}, "fixed", 4),
        (0.1, [], {"camera_motion": "moving"}, "posed", None),
    ],
)
def test_given_cameras_that_stay_in_one_place_keep_their_world(
    clip, tmp_path, turn, points, options, motion, distance
):
    poses = [looking((30 + i * 1e-6, -23, 5), (30 + turn * i, 0, 0)) for i in range(4)]
    frames = [{"source_index": i, "camera_to_world": p.tolist()} for i, p in enumerate(poses)]
    cameras = write_cameras(tmp_path / "c.json", [], frames=frames, points=points)
    capture = load_capture(clip, Selection(cameras=cameras, **options))
    assert (capture.camera_motion, capture.subject_distance) == (motion, distance)
    np.testing.assert_allclose(poses_of(capture), poses, atol=1e-9)


@pytest.fixture
def solves(monkeypatch):
    """Stands in for the solve, with a pan that zooms, and notes what it was given."""
    calls = []

    def solve(views, indices, times, report, motion):
        calls.append((motion, [views.planes(i)[1] for i in range(views.count)]))
        lens = Distortion(width=64, height=48, fx=100, fy=100, cx=32, cy=24)
        poses, zoom = np.array(pan(views.count)), np.linspace(1, 1.5, views.count)
        return Solve("pan", lens, poses, None, True, 0.1, zoom)

    monkeypatch.setattr(prepare, "solve", solve)
    return calls


def test_the_solve_is_told_the_cameras_motion_and_its_zoom_is_kept(clip, solves):
    capture = load_capture(clip, Selection(frames="0:3", max_size=32, camera_motion="pan"))
    assert solves[0][0] == "pan"
    assert [frame.camera.fy for frame in capture.frames] == [50, 62.5, 75]


def test_found_masks_are_used_as_given_ones_are(clip, tmp_path, solves):
    boxes, seen = [box(2 * i) for i in range(6)], []

    def find_subject(frames, cache, report):
        seen.append([round(frame[..., :3].mean() / 8) for frame in frames])
        assert frames[0].shape == (48, 64, 4) and cache.folder.is_dir()
        return boxes

    selection, folder = Selection(frames="3:9:2"), write_images(tmp_path / "masks", boxes)
    for _ in range(2):
        found = load_capture(clip, selection, tmp_path / "found", None, find_subject)
    given = load_capture(clip, selection.replace(masks=str(folder)), None, None, find_subject)
    assert seen == [[3, 4, 5, 6, 7, 8]]
    for capture in found, given:
        assert np.array_equal([image.subject(64, 48) for image in capture.train], boxes[::2])
    assert np.array_equal(solves[0][1], solves[1][1]) and not solves[0][1][5][20, 15]
    assert StoreManifest.read(tmp_path / "found" / "footage.json").masks == "found"
    assert not load_capture(clip, selection, None, None, lambda *_: None).train[0].subject


def test_a_subject_is_looked_for_with_given_cameras_too(clip, cameras):
    capture = load_capture(clip, Selection(cameras=cameras), None, None, lambda *_: [box(3)] * 20)
    assert (capture.train[7].subject(64, 48) == box(3)).all()


@pytest.mark.parametrize("version", ["1", True, None])
def test_a_version_that_is_not_a_number_is_named(clip, tmp_path, version):
    cameras = write_cameras(tmp_path / "c.json", range(2), version=version)
    with pytest.raises(GeodgsError, match='needs a number, without quotes, as in "version": 1'):
        load_capture(clip, Selection(cameras=cameras))


def test_every_byte_counts_in_a_fingerprint(tmp_path):
    path, data, names = tmp_path / "take.mp4", bytearray(2_000_000), set()
    for place in 0, 70_001, 1_234_567:
        data[place] = 1
        path.write_bytes(data)
        names.add(source_fingerprint(path))
    assert len(names) == 3


def test_large_footage_is_shrunk_unless_a_size_is_given(tmp_path, caplog):
    clip = write_video(tmp_path / "large.mp4", numbered(2, (2560, 64)))
    selection = Selection(cameras=write_cameras(tmp_path / "c.json", range(2), (2560, 64)))
    assert load_capture(clip, selection).train[0].pixels().shape == (48, 1920, 4)
    assert "shrinking 2560x64 to 1920x48" in caplog.text
    assert load_capture(clip, selection.replace(max_size=4000)).frames[0].camera.width == 2560


def test_a_sources_alpha_is_kept(tmp_path):
    folder = write_images(tmp_path / "frames", [np.full((48, 64, 4), 90, np.uint8)] * 2)
    capture = load_capture(folder, Selection(cameras=write_cameras(tmp_path / "c.json", range(2))))
    assert capture.train[0].pixels()[0, 0].tolist() == [90] * 4


def test_given_cameras_must_fit_the_footage(clip, tmp_path):
    part = Selection(cameras=write_cameras(tmp_path / "part.json", range(5, 12)))
    assert [frame.source_index for frame in load_capture(clip, part).frames] == list(range(5, 12))
    with pytest.raises(GeodgsError, match="no camera for frames 3-4"):
        load_capture(clip, part.replace(frames="3:9"))
    with pytest.raises(GeodgsError, match="is for 48x64"):
        load_capture(clip, Selection(cameras=write_cameras(tmp_path / "c.json", [0, 1], (48, 64))))
    with pytest.raises(GeodgsError, match="has only 20 frames"):
        load_capture(clip, Selection(cameras=write_cameras(tmp_path / "c.json", [30, 31])))


def test_the_fingerprint_follows_content_and_not_place(tmp_path):
    folder = write_images(tmp_path / "a", numbered(3))
    copy = shutil.copytree(folder, tmp_path / "b")
    (copy / ".DS_Store").write_text("x")
    assert source_fingerprint(copy) == source_fingerprint(folder)
    write_images(copy, numbered(3)[::-1])
    assert source_fingerprint(copy) != source_fingerprint(folder)
