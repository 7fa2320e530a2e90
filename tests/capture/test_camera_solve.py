from itertools import islice
from pathlib import Path

import av
import numpy as np
import pytest
from synthetic_footage import (
    FOCAL,
    arc,
    film,
    looking,
    numbered,
    pan,
    path_error,
    poses_of,
    turn_errors_degrees,
    with_subject,
    write_images,
    write_video,
)

from geodgs.capture import Selection, load_capture
from geodgs.capture.cameras_file import Cameras
from geodgs.capture.solve.checks import require_no_jump
from geodgs.errors import GeodgsError

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_moving_camera_is_solved_levelled_and_silent(tmp_path, capfd):
    truth = arc(34)  # enough frames for some not to be keyframes
    pictures = [with_subject(film(pose), 60 + 2 * i)[0] for i, pose in enumerate(truth)]
    capture = load_capture(write_video(tmp_path / "a.mp4", pictures))
    poses = poses_of(capture)
    assert capfd.readouterr() == ("", "")
    assert (capture.camera_motion, capture.is_sequence, capture.distortion) == (
        "moving",
        True,
        None,
    )
    assert capture.frames[0].camera.fx == pytest.approx(FOCAL, rel=0.02)
    assert path_error(poses, truth) < 0.01
    assert turn_errors_degrees(poses, truth).max() < 1  # 2% of the arc, like the focal
    assert poses[:, 2, :3] == pytest.approx(np.array(truth)[:, 2, :3], abs=0.02)  # Z is up
    assert np.linalg.norm(poses[:, :3, 3], axis=1).mean() == pytest.approx(4, abs=0.5)
    assert (np.abs(capture.points[:, 2]) < 0.05).mean() > 0.3  # the floor is at z = 0
    assert capture.point_colours.shape == capture.points.shape


def test_masks_keep_a_dominant_subject_out_of_the_solve(tmp_path):
    truth = arc(10)
    pictures, masks = zip(*(with_subject(film(pose), 70, 120) for pose in truth), strict=True)
    selection = Selection(masks=str(write_images(tmp_path / "masks", masks)))
    capture = load_capture(write_images(tmp_path / "frames", pictures), selection)
    assert capture.camera_motion == "moving"
    assert path_error(poses_of(capture), truth) < 0.02
    assert (capture.train[0].subject(256, 160) == masks[0]).all()


def test_a_distorting_lens_is_measured_and_removed(tmp_path):
    truth = arc(12)
    capture = load_capture(write_images(tmp_path, [film(pose, k1=-0.2) for pose in truth]))
    assert capture.distortion.k1 == pytest.approx(-0.2, abs=0.02)
    assert capture.distortion.fx == pytest.approx(FOCAL, rel=0.02)
    assert np.abs(capture.train[0].pixels()[..., :3].astype(int) - film(truth[0])).mean() < 8


def test_a_pan_turns_on_the_spot_and_says_that_depth_is_not_measured(tmp_path, caplog):
    truth = pan(34)
    pictures = [with_subject(film(pose), 100)[0] for pose in truth]
    clip = write_video(tmp_path / "a.mp4", pictures)
    capture = load_capture(clip, None, tmp_path / "footage")
    poses = poses_of(capture)
    assert (capture.camera_motion, capture.points, capture.subject_distance) == ("pan", None, 4)
    assert capture.frames[0].camera.fx == pytest.approx(FOCAL, rel=0.01)
    assert turn_errors_degrees(poses, truth).max() < 0.25
    assert np.ptp(poses[:, :3, 3], axis=0).max() < 1e-9
    assert "depth is not measured" in caplog.text
    far = load_capture(clip, Selection(subject_distance=10), tmp_path / "footage")
    assert far.subject_distance == 10
    assert poses_of(far)[:, :3, 3] == pytest.approx(2.5 * poses[:, :3, 3])


def test_a_tripod_is_fixed_whatever_crosses_the_picture(tmp_path, caplog):
    room = film(looking((0, -4, 1.5), (0, 0, 1)))
    pictures = [with_subject(room, 10 * i, 110)[0] for i in range(10)]
    capture = load_capture(write_video(tmp_path / "a.mp4", pictures))
    assert capture.camera_motion == "fixed"
    assert len({frame.camera for frame in capture.frames}) == 1
    assert capture.frames[0].camera.forward == pytest.approx([0, 0.99, -0.12], abs=0.06)
    assert "depth is not measured" in caplog.text


def test_a_featureless_clip_is_named(tmp_path):
    with pytest.raises(GeodgsError, match="featureless"):
        load_capture(write_video(tmp_path / "a.mp4", numbered(8)))


def test_frames_that_cannot_be_posed_are_named_with_a_way_out(tmp_path):
    pictures = numbered(10, (256, 160)) + [film(pose) for pose in arc(8)]
    with pytest.raises(GeodgsError, match=r"only 8 of 16 frames, not in 2-9.*--frames 10:18"):
        load_capture(write_video(tmp_path / "a.mp4", pictures), Selection(frames="2:"))


def test_a_jump_in_the_path_is_named():
    eyes, times = np.arange(20)[:, None] * [0.02, 0, 0], np.arange(20) / 30
    require_no_jump(eyes, times, range(20))
    eyes[5:] += 1
    with pytest.raises(GeodgsError, match=r"jumps at frame 5.*--frames 5:20"):
        require_no_jump(eyes, times, range(20))


def spaced_out(video, folder, start, step, count):
    """Frames far apart, which are quick to solve and hard to follow."""
    with av.open(video) as container:
        frames = islice(container.decode(video=0), start, start + step * count, step)
        return write_images(folder, [frame.to_ndarray(format="rgb24") for frame in frames])


def test_the_examples_path_is_recovered(tmp_path):
    capture = load_capture(spaced_out(EXAMPLES / "robot.mp4", tmp_path, 0, 8, 19))
    truth = Cameras.read(EXAMPLES / "robot_truth" / "cameras.json")
    assert path_error(poses_of(capture), [f.camera_to_world for f in truth.frames[::8]]) < 0.01
    assert capture.frames[0].camera.fx == pytest.approx(truth.fx, rel=0.02)


@pytest.mark.parametrize(
    ("clip", "start", "step", "motion"),
    [
        ("clips/train.mp4", 0, 3, "moving"),
        ("true_depth/pan/input.mp4", 0, 3, "pan"),
        ("clips/tripod.mp4", 60, 15, "fixed"),
    ],
)
def test_clips_are_recognised_for_what_they_are(shared_data, tmp_path, clip, start, step, motion):
    capture = load_capture(spaced_out(shared_data / clip, tmp_path, start, step, 10))
    assert (capture.camera_motion, len(capture.frames)) == (motion, 10)
    assert capture.solve_error < 1
