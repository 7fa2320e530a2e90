import shutil

import numpy as np
import pytest
from pydantic import ValidationError
from synthetic_footage import looking, numbered, write_cameras, write_images, write_video

from geodgs.capture import Selection, load_capture, source_fingerprint
from geodgs.errors import GeodgsError
from geodgs.io.frame_range import select_frames


@pytest.fixture
def clip(tmp_path):
    return write_video(tmp_path / "clip.mp4", numbered(20))


@pytest.fixture
def cameras(tmp_path):
    return write_cameras(tmp_path / "cameras.json", range(20), points=[[0, 0, 0], [1, 0, 0]])


def decodes(source, selection, workspace):
    stages = []
    load_capture(source, selection, workspace, lambda progress: stages.append(progress.stage))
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
    assert [frame.source_index for frame in capture.frames] == [4, 6, 8, 10, 12, 14]
    assert [shot.frame.source_index for shot in capture.test] == [8]
    assert [shot.frame.source_index for shot in capture.train] == [4, 6, 10, 12, 14]
    assert (capture.frames[0].time, capture.fps) == pytest.approx((0.16, 12.5))
    assert sorted(tmp_path.glob("footage/*.png"))[-1].name == "frame_0005.png"
    camera = capture.frames[0].camera
    assert (camera.width, camera.height, camera.fx, capture.camera_motion) == (32, 24, 32, "posed")
    assert np.allclose(camera.camera_to_world, looking((0.4, -4, 1), (0, 0, 0)))
    assert capture.test[0].pixels()[0, 0].tolist() == pytest.approx([64, 64, 64, 255], abs=2)
    assert capture.point_colours == pytest.approx(np.full((2, 3), 80 / 255), abs=0.01)


def test_the_workspace_is_rebuilt_only_when_its_inputs_change(clip, cameras, tmp_path):
    selection, workspace = Selection(cameras=cameras), tmp_path / "footage"
    assert decodes(clip, selection, workspace)
    assert not decodes(clip, selection.replace(holdout=8, subject_distance=2), workspace)
    assert not decodes(shutil.copy(clip, tmp_path / "copy.mp4"), selection, workspace)
    for change in ({"frames": "0:5"}, {"max_size": 32}):
        selection = selection.replace(**change)
        assert decodes(clip, selection, workspace)
    assert len(list(workspace.iterdir())) == 5 + 1
    write_video(clip, numbered(20)[::-1])
    assert decodes(clip, selection, workspace)
    write_cameras(tmp_path / "cameras.json", range(20), fx=70)
    assert decodes(clip, selection, workspace)
    (workspace / "frame_0002.png").unlink()
    assert decodes(clip, selection, workspace)


def test_a_moved_workspace_loads_without_its_inputs(clip, cameras, tmp_path):
    masks = write_images(tmp_path / "masks", [np.full((48, 64), 255, np.uint8)] * 20)
    selection = Selection(cameras=cameras, masks=str(masks))
    before = load_capture(clip, selection, tmp_path / "footage")
    clip.unlink()
    shutil.rmtree(masks)
    moved = (tmp_path / "footage").rename(tmp_path / "moved")
    after = load_capture(clip, selection, moved)
    assert after.frames == before.frames
    assert after.train[3].subject(32, 24).tolist() == [[255] * 32] * 24
    with pytest.raises(GeodgsError, match="does not exist"):
        load_capture(clip, selection.replace(max_size=32), moved)
    assert load_capture(clip, selection, moved).frames == before.frames


def test_a_cancelled_load_is_not_mistaken_for_a_finished_one(clip, cameras, tmp_path):
    def cancel(progress):
        if progress.step == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load_capture(clip, Selection(cameras=cameras), tmp_path / "footage", cancel)
    assert decodes(clip, Selection(cameras=cameras), tmp_path / "footage")


def test_long_footage_is_thinned_unless_a_step_is_given(tmp_path, caplog):
    clip = write_video(tmp_path / "long.mp4", numbered(320))
    selection = Selection(cameras=write_cameras(tmp_path / "c.json", range(320)))
    capture = load_capture(clip, selection)
    assert (len(capture.frames), capture.fps) == (160, 12.5)
    assert "one in 2 is used" in caplog.text
    assert len(load_capture(clip, selection.replace(frames="::1")).frames) == 320


def test_large_footage_is_shrunk_unless_a_size_is_given(tmp_path, caplog):
    clip = write_video(tmp_path / "large.mp4", numbered(2, (2560, 64)))
    selection = Selection(cameras=write_cameras(tmp_path / "c.json", range(2), (2560, 64)))
    assert load_capture(clip, selection).train[0].pixels().shape == (32, 1280, 4)
    assert "shrinking 2560x64 to 1280x32" in caplog.text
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
