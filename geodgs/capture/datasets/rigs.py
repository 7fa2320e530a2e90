"""Which camera took each picture, and when, as far as the files' names tell."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np

from geodgs.io.images import natural_order

_CAMERA_WORD = re.compile(r"(cam|camera|view)[-_ ]?$")
_PLACES = 4  # how many of a name's numbers, from the last, may be the frame's
_Reading = list[tuple[str, int]]  # each picture's camera and frame number


def _reading(names: list[str], place: int) -> _Reading | None:
    """If the frame's is the number at `place` from the end, the rest of a name is the camera's."""
    reading = []
    for name in names:
        numbers = list(re.finditer(r"\d+", name))
        if len(numbers) < place or _CAMERA_WORD.search(name[: numbers[-place].start()]):
            return None
        frame = numbers[-place]
        reading.append((name[: frame.start()] + "#" + name[frame.end() :], int(frame[0])))
    return reading


def _steps(reading: _Reading, poses: np.ndarray) -> tuple[float, float]:
    """How far cameras typically move: from frame to frame, and from one's last to the next's."""
    order = sorted(range(len(reading)), key=lambda i: (natural_order(reading[i][0]), reading[i][1]))
    steps = np.linalg.norm(np.diff(poses[order, :3], axis=0), axis=(1, 2))
    is_same = np.equal([reading[i][0] for i in order[1:]], [reading[i][0] for i in order[:-1]])
    return float(np.median(steps[is_same])), float(np.median(steps[~is_same]))


def _is_rig(reading: _Reading, poses: np.ndarray) -> bool:
    cameras = {camera for camera, _ in reading}
    if len(cameras) < 2 or 2 * len(cameras) > len(reading):
        return False
    within, between = _steps(reading, poses)
    is_one_path = between <= 3 * within
    if not _shares_frames(reading):
        return not is_one_path
    # A clock in the names repeats its last digits too, but there one path goes through them all.
    return not is_one_path or sum(map(str.isdigit, reading[0][0].split("/")[-1])) < 4


def _shares_frames(reading: _Reading) -> bool:
    counts = Counter(frame for _, frame in reading).values()
    return 2 * sum(count for count in counts if count > 1) > len(reading)


def cameras_and_moments(
    paths: Sequence[Path], poses: Sequence[np.ndarray]
) -> tuple[list[str], list[Path]]:
    """A name for each picture's camera, and one for its moment, to give `ticks_by_name`.

    A rig has a folder or a part of the name for each camera, and frame numbers that they share.
    """
    levels = zip(*(path.parts[:-1] for path in paths), strict=False)
    common = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    names = ["/".join([*path.parts[common:-1], path.stem]).casefold() for path in paths]
    readings = [each for place in range(_PLACES) if (each := _reading(names, place + 1))]
    stacked = np.array(poses)
    if not (rigs := [each for each in readings if _is_rig(each, stacked)]):
        if len({path.parent for path in paths}) == len(paths) > 2:  # a folder for each moment
            return [""] * len(paths), [path.parent for path in paths]
        return [str(path.parent) for path in paths], list(paths)
    # The frame's number is the last, unless cameras stand still along another: 07/03.png.
    steps = [_steps(each, stacked)[0] for each in rigs]
    best = next(rig for rig, step in zip(rigs, steps, strict=True) if step <= 20 * min(steps))
    if _shares_frames(best):
        paths = [paths[0].with_name(f"{frame}.png") for _, frame in best]
    return [camera for camera, _ in best], list(paths)
