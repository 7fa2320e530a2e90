"""Finding where and when each clip was filmed, against the true cameras and clocks."""

import logging
from fractions import Fraction

import av
import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation
from synthetic_rig import FOCAL, FPS, SIZE, ring, shot, write_clips, write_rig_file

from capture.synthetic_footage import path_error, turn_errors_degrees
from geodgs import GeodgsError
from geodgs.capture import load_capture
from geodgs.capture.footage.clip import Clip
from geodgs.capture.rig.backgrounds import Background, survey
from geodgs.capture.rig.placing import placed
from geodgs.capture.rig.sync import by_sound
from geodgs.capture.rig.types import Angle, Take
from geodgs.io.cache import StageCache
from geodgs.io.images import resized

POSES, STARTS = ring(4, 16), np.array([0, 0.31, -0.17, 0.1])
ZOOMS, RATES = [1, 0.85, 1.15, 1], [25, 30, 24, 25]


def angle_of(name, pictures, fps):
    def stream(indices, size):
        rgb = (resized(pictures[i], size) for i in indices)
        return (np.dstack([each, np.full(size[::-1], 255, np.uint8)]) for each in rgb)

    return Angle(name, Clip(SIZE, [i / fps for i in range(len(pictures))], fps, stream))


def in_hand(pose, time):
    moved = pose.copy()
    moved[:3, :3] = (
        pose[:3, :3] @ Rotation.from_rotvec(0.03 * np.sin([3, 5, 2] * np.array(time))).as_matrix()
    )
    moved[:3, 3] += 0.1 * np.sin(np.array([2, 3, 4]) * time)
    return moved


def place(angles, folder):
    backgrounds = {angle.name: Background(**survey(angle.clip)) for angle in angles}
    return placed(Take(angles), backgrounds, None, StageCache(folder), lambda _: None)


def filmed(camera):
    """The last is held in the hand."""
    times = STARTS[camera] + np.arange(round(1.6 * RATES[camera])) / RATES[camera]
    poses = [in_hand(POSES[3], t) if camera == 3 else POSES[camera] for t in times]
    pictures = [shot(*pair, ZOOMS[camera])[0] for pair in zip(poses, times, strict=True)]
    return angle_of(f"cam{camera}", pictures, RATES[camera]), poses


def stray():
    noise = np.random.default_rng(0).integers(256, size=(20, 32, 3), dtype=np.uint8)
    return angle_of("kitchen", [noise.repeat(8, 0).repeat(8, 1)] * 40, 25)


def test_cameras_with_their_own_lenses_clocks_and_rates_are_found(tmp_path, caplog):
    angles, paths = zip(*map(filmed, range(4)), strict=True)
    with caplog.at_level(logging.WARNING):
        found = [angle.calibration for angle in place([*angles, stray()], tmp_path).angles]
    assert caplog.messages == [
        "leaving out kitchen, since it shares too little of the scene with the others"
    ]
    starts = np.array([own.start for own in found])
    assert starts - starts[0] == pytest.approx(STARTS, abs=0.4 / FPS)
    assert [own.lenses[0].fx / FOCAL for own in found] == pytest.approx(ZOOMS, rel=0.03)
    ours = [*(own.poses[0] for own in found[:3]), *found[3].poses[2:-6]]
    true = [*POSES[:3], *paths[3][2:-6]]
    assert path_error(ours, true) < 0.02 and turn_errors_degrees(ours, true).max() < 0.7
    # The floor is z = 0.
    heights = np.array([own.poses[0, 2, 3] for own in found[:3]]) / [p[2, 3] for p in POSES[:3]]
    scale = np.linalg.norm(ours[0][:3, 3] - ours[2][:3, 3]) / np.linalg.norm(
        true[0][:3, 3] - true[2][:3, 3]
    )
    assert heights == pytest.approx(scale, rel=0.05)


def test_clips_of_different_places_are_refused_by_name(tmp_path):
    with pytest.raises(GeodgsError, match=r"cam0, since .*; kitchen, since it shares"):
        place([filmed(0)[0], stray()], tmp_path)


@pytest.mark.parametrize("late", [0, 4])
def test_calibrated_clips_of_one_length_are_in_step_only_if_they_look_so(tmp_path, late):
    folder = write_clips(tmp_path / "rig", POSES[:3], 36, [0, late, 0])
    write_rig_file(folder / "cameras.json", POSES[:3])
    frames = [image.frame for image in load_capture(folder, store=tmp_path / "store").train]
    (frame,) = [f for f in frames if (f.camera_id, f.source_index) == (1, 10)]
    assert frame.time * FPS == pytest.approx(10 + late, abs=0.3 if late else 1e-6)


def with_sound(path, samples, rate, delay):
    """A second of black, whose sound starts `delay` seconds after its picture."""
    with av.open(str(path), "w") as container:
        video, audio = container.add_stream("mpeg4", 5), container.add_stream("aac", rate)
        for _ in range(5):
            container.mux(
                video.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), "u1"), "rgb24"))
            )
        frame = av.AudioFrame.from_ndarray(np.float32([samples, samples]), "fltp", "stereo")
        frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), round(delay * rate)
        container.mux([*video.encode(), *audio.encode(frame), *audio.encode()])
    return Angle(path.stem, None, path)


def test_sound_gives_the_starts_whatever_the_microphone(tmp_path):
    def babble(seed):
        rng = np.random.default_rng(seed)
        return 0.2 * rng.normal(size=192_000) * (rng.random(80) ** 4).repeat(2400)

    scene, angles = babble(0), []
    for i, (start, step, delay) in enumerate([(0.5, 1, 0), (0.113, 2, 0), (0.871, 1, 0.2)]):
        heard = lfilter([0.2 + i], [1, -0.3 * i], scene + 0.2 * babble(1 + i)) / 8
        first = round((start + delay) * 48_000)
        own = heard[first : first + 130_000 : step]
        angles.append(with_sound(tmp_path / f"{i}.mp4", own, 48_000 // step, delay))
    angles.append(with_sound(tmp_path / "elsewhere.mp4", babble(9), 48_000, 0))
    angles.append(with_sound(tmp_path / "mute.mp4", 0 * scene, 48_000, 0))
    starts = by_sound(angles)
    assert {i: start - starts[0] for i, start in starts.items()} == pytest.approx(
        {0: 0, 1: -0.387, 2: 0.371}, abs=0.005
    )
