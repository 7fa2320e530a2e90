"""The options that apply to a rig, and which of its pictures are held out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from geodgs.capture.rig.calibrations import plain
from geodgs.capture.rig.timeline import nearest
from geodgs.capture.types import Capture, FrameImage, Selection
from geodgs.errors import GeodgsError


def camera_ids(names: Sequence[str], text: str | None) -> set[int]:
    """Of the cameras that `--test-cameras` lists, with or without their files' suffixes."""
    ids, found = {plain(name): i for i, name in enumerate(names)}, set()
    for word in filter(None, map(plain, (text or "").split(","))):
        if (known := ids.get(word, ids.get(word.rpartition(".")[0]))) is None:
            raise GeodgsError(f"--test-cameras names {word}, and the rig has {', '.join(names)}")
        found.add(known)
    if found and len(names) - len(found) < 2:
        raise GeodgsError("--test-cameras must leave at least two cameras to train on")
    return found


def select_rig(capture: Capture, selection: Selection) -> Capture:
    """`--test-cameras` and `--holdout` take the place of the source's own split."""
    assert capture.rig
    moments, train, test = np.array(capture.rig.moments), capture.train, capture.test
    is_held = np.zeros(len(moments), bool)
    if every := selection.holdout:
        is_held[every // 2 : -1 : every] = True
    if every or selection.test_cameras is not None:
        cameras = camera_ids(capture.rig.names, selection.test_cameras)

        def is_tested(image: FrameImage) -> bool:
            return image.frame.camera_id in cameras or is_held[nearest(moments, image.frame.time)]

        images = sorted(train + test, key=lambda image: (image.frame.time, image.frame.camera_id))
        train, test = ([i for i in images if is_tested(i) == wanted] for wanted in (False, True))
    if len({image.frame.camera_id for image in train}) < 2:
        raise GeodgsError("the rig's split leaves fewer than two cameras to train on")
    seen = np.unique(nearest(moments, np.array([image.frame.time for image in train])))
    rig = capture.rig.replace(moments=moments[seen].tolist())
    return replace(capture, train=train, test=test, rig=rig)
