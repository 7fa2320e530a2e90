"""The camera solve on what real shots do: cuts, zooms, blur, a slight move, and no order."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
from synthetic_footage import (
    FOCAL,
    SIZE,
    arc,
    film,
    looking,
    pan,
    path_error,
    turn_errors_degrees,
    with_subject,
    write_images,
)

from geodgs.capture.solve import adjustment, solve
from geodgs.capture.solve.types import GreyFrames
from geodgs.errors import GeodgsError

TRIPOD = looking((0, -4, 1.5), (0, 0, 0.8))
ELSEWHERE = looking((1, 0, 2), (3, -6, 1))
PATHS = {"fixed": lambda count: [TRIPOD] * count, "pan": pan, "moving": arc}


def solved(folder, pictures, masks=None, motion=None):
    views, frames = GreyFrames(folder, len(pictures), SIZE), range(len(pictures))
    for frame, picture in enumerate(pictures):
        views.store(frame, cv2.cvtColor(picture, cv2.COLOR_RGB2RGBA), masks and masks[frame])
    return solve(views, frames, [frame / 25 for frame in frames], lambda _: None, motion)


@pytest.mark.parametrize(
    ("motion", "start", "stop"),
    [("fixed", 4, 9), ("fixed", 4, 5), ("pan", 3, 6), ("moving", 0, 3), ("fixed", 1, 10)],
)
def test_frames_of_another_shot_are_named_as_a_cut(tmp_path, motion, start, stop):
    pictures = [film(pose) for pose in PATHS[motion](20)]
    pictures[start:stop] = [film(ELSEWHERE)] * (stop - start)
    with pytest.raises(GeodgsError, match=rf"a cut: frames {start}\b.*--frames {stop}:20"):
        solved(tmp_path, pictures)


@pytest.mark.parametrize("motion", PATHS)
def test_a_zoom_is_solved(tmp_path, motion):
    truth, zooms = PATHS[motion](20), np.interp(range(20), [3, 16], [1, 1.3])
    result = solved(tmp_path, [film(pose, zoom=z) for pose, z in zip(truth, zooms, strict=True)])
    assert result.motion == motion and result.lens.is_pinhole
    assert result.zoom == pytest.approx(zooms, rel=0.015)
    assert turn_errors_degrees(result.poses, truth).max() < 1
    if motion != "fixed":  # which measures no focal length
        assert result.lens.fx == pytest.approx(FOCAL, rel=0.03)


def test_a_camera_that_turns_and_moves_a_little_travels_smoothly(tmp_path):
    truth = [
        looking((0.15 * t, -4 + 0.08 * t * t, 1.5), (t, 0, 0.8)) for t in np.linspace(-1, 1, 24)
    ]
    result = solved(tmp_path, [film(pose) for pose in truth])
    eyes = result.poses[:, :3, 3]
    assert (result.motion, result.zoom) == ("moving", None)
    assert path_error(result.poses, truth) < 0.1
    assert np.abs(np.diff(eyes, 2, axis=0)).max() < 0.02 * np.linalg.norm(eyes[-1] - eyes[0])


def test_blurred_flashed_and_covered_frames_are_bridged(tmp_path, caplog):
    truth = pan(30)
    pictures = [film(pose) for pose in truth]
    pictures[5:9] = [cv2.blur(picture, (13, 1)) for picture in pictures[5:9]]
    pictures[13] = cv2.convertScaleAbs(pictures[13], alpha=1.8)
    pictures[20:22] = [np.zeros_like(pictures[0])] * 2
    result = solved(tmp_path, pictures)
    assert result.motion == "pan"
    assert turn_errors_degrees(result.poses, truth).max() < 0.3
    assert "interpolated in frames" in caplog.text and "20-21" in caplog.text


def test_masks_that_hide_everything_do_no_harm(tmp_path):
    truth = pan(16)
    pictures, masks = zip(*(with_subject(film(pose), 100, 30) for pose in truth), strict=True)
    result = solved(tmp_path, pictures, [*masks[:10], *[np.full_like(masks[0], 255)] * 6])
    assert result.motion == "pan"
    assert turn_errors_degrees(result.poses, truth).max() < 0.3


def test_the_users_word_overrides_the_guess(tmp_path):
    slight = [looking((x / 8, -4, 1.5), (x, 0, 0.8)) for x in np.linspace(-0.5, 0.5, 8)]
    pictures = [film(pose) for pose in slight]
    for motion in PATHS:
        result = solved(tmp_path, pictures, motion=motion)
        turns, moves = (np.ptp(result.poses[:, :3, c], axis=0).max() > 1e-9 for c in (2, 3))
        assert (result.motion, turns, moves) == (motion, motion != "fixed", motion == "moving")
    with pytest.raises(GeodgsError, match="too little parallax"):
        solved(tmp_path / "tripod", [film(TRIPOD)] * 6, motion="moving")


def test_a_long_clip_is_adjusted_in_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(adjustment, "_WINDOW", 16)
    truth = arc(22)
    assert path_error(solved(tmp_path, [film(pose) for pose in truth]).poses, truth) < 0.01


def test_photographs_are_solved_in_any_folder_and_colmap_stays_in_its_child(tmp_path):
    truth = [looking((x, -4, 1.5 + x * x / 4), (-x / 2, 0, 0.8)) for x in np.linspace(-1.5, 1.5, 8)]
    truth = [truth[i] for i in (0, 4, 1, 6, 2, 7, 3, 5)]
    folder = tmp_path / "Łukasz 田中"
    write_images(folder / "photographs", [film(pose) for pose in truth])
    code = """if True:
        import pathlib, subprocess, sys, numpy
        from geodgs.capture import load_capture
        folder, commands = pathlib.Path(sys.argv[1]), []
        sys.addaudithook(lambda name, a: name == "subprocess.Popen" and commands.append(a))
        capture = load_capture(folder / "photographs", None, folder / "footage")
        assert any(a[2] and folder in pathlib.Path(a[2]).parents for a in commands)
        assert "pycolmap" not in sys.modules and not capture.is_sequence
        numpy.save(folder / "poses", [frame.camera.camera_to_world for frame in capture.frames])
    """
    subprocess.run([sys.executable, "-c", code, folder], check=True)
    assert path_error(np.load(folder / "poses.npy"), truth) < 0.02
