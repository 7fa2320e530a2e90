"""From a `Dataset` to a `Capture`: upright pinhole pictures, their masks, and the kind of shot."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from os.path import commonpath
from pathlib import Path

import numpy as np

from geodgs.capture.centring import depth_ahead, motion_of
from geodgs.capture.datasets.dataset import Dataset, PosedImage
from geodgs.capture.masks import find_masks, open_masks
from geodgs.capture.types import SUBJECT_DISTANCE, Capture, Decoder, Frame, FrameImage, Selection
from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.io.fingerprint import fingerprint
from geodgs.io.frame_range import select_frames
from geodgs.io.images import fits_shape, image_size, quarter_turns, read_rgba

_QUARTER_TURN = np.array([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
_VIDEO_TURN_DEGREES = 6  # between neighbouring frames, at most
_log = logging.getLogger(__name__)


def upright(image: PosedImage) -> tuple[Distortion, np.ndarray]:
    """The lens and pose for the picture as it is read: upright, and at the file's size."""
    lens, pose = image.lens, image.camera_to_world
    size, turns = image_size(image.path), quarter_turns(image.path)

    # Calibration tools ignore the EXIF orientation, so their cameras must turn with the picture.
    if turns == 2 or (turns and fits_shape(lens.height, lens.width, size)):
        for _ in range(turns):
            lens, pose = lens.turned(), pose @ _QUARTER_TURN
    if not fits_shape(lens.width, lens.height, size):
        raise GeodgsError(
            f"the image {image.path} is {size[0]}x{size[1]}, but its camera is for "
            f"{lens.width}x{lens.height}"
        )
    return lens.resized(*size), pose


def _undistorted(lens: Distortion, decode: Decoder, width: int, height: int) -> np.ndarray:
    return lens.undistort(decode(width, height))


def turns_like_a_video(forwards: Sequence[np.ndarray]) -> bool:
    """Whether a camera's axis turns little from each picture to the next."""
    cosines = (np.array(forwards[1:]).reshape(-1, 3) * np.array(forwards)[:-1]).sum(1)
    return not len(cosines) or bool(np.median(cosines) > np.cos(np.radians(_VIDEO_TURN_DEGREES)))


def _is_one_cameras_video(frames: list[Frame]) -> bool:
    cameras = {(frame.camera_id, frame.camera.width, frame.camera.height) for frame in frames}
    if len(frames) < 3 or len(cameras) > 1 or (np.diff([f.time for f in frames]) <= 0).any():
        return False
    # Ids and times cannot tell the rest: D-NeRF's one camera jumps to a new place for each frame.
    return turns_like_a_video([frame.camera.forward for frame in frames])


def _mask_paths(
    dataset: Dataset, ids: dict[str, int], selection: Selection
) -> dict[PosedImage, Path]:
    """Of the training pictures in the chosen frames."""
    if not selection.masks:
        return {}
    moments = dataset.moments
    times = {moments[i].time for i in select_frames(selection.frames, len(moments))}
    wanted = {image for image in dataset.train if image.time in times}
    images = sorted(dataset.images, key=lambda image: (ids[image.camera], image.time))
    paths = [image.path.absolute() for image in images]
    # From above the pictures' own folder, which the masks' may repeat: masks/train/r_0.png.
    root = Path(commonpath([path.parent for path in paths])).parent
    names = [path.relative_to(root).as_posix() for path in paths]
    folder, chosen = Path(selection.masks), [i for i, each in enumerate(images) if each in wanted]
    found = find_masks(folder, len(images), chosen, names) if chosen else []
    return {images[i]: path for i, path in zip(chosen, found, strict=True)}


def _with_motion(capture: Capture, selection: Selection) -> Capture:
    cameras = [image.frame.camera for image in capture.train]
    if (motion := motion_of(cameras, capture.points)) == "posed":
        return capture
    distance = selection.subject_distance or depth_ahead(cameras, capture.points)
    _log.warning(
        "all the pictures are from one position, so depth is not measured: the subject is placed "
        "%g units away (--subject-distance)",
        distance := distance or SUBJECT_DISTANCE,
    )
    return replace(capture, camera_motion=motion, subject_distance=distance)


def to_capture(dataset: Dataset, selection: Selection) -> Capture:
    """With all its frames: `selection.select` then chooses among them."""
    if dataset.is_split_assumed and selection.holdout:
        dataset = replace(dataset, train=dataset.timeline or dataset.train, test=[])
    elif dataset.is_split_assumed:
        _log.warning(
            "the dataset has no split, so one frame in four is trained on, as in HyperNeRF"
        )
    ids = {name: i for i, name in enumerate(dict.fromkeys(each.camera for each in dataset.images))}
    mask_paths = _mask_paths(dataset, ids, selection)
    masks = open_masks(list(mask_paths.values())) if mask_paths else []
    mask_of = dict(zip(mask_paths, masks, strict=True))
    loaded, lenses = {}, set()
    for images in (dataset.timeline or [], dataset.train, dataset.test):
        for index, image in enumerate(images):
            if image in loaded:
                continue
            lens, pose = upright(image)
            lenses.add(lens)
            camera, camera_id = lens.pinhole(pose), ids[image.camera]
            loaded[image] = FrameImage(
                Frame(source_index=index, time=image.time, camera=camera, camera_id=camera_id),
                partial(_undistorted, lens, partial(read_rgba, image.path)),
                partial(_undistorted, lens, mask_of[image]) if image in mask_of else None,
            )
    train, shared = [loaded[image] for image in dataset.train], lenses.pop()
    inputs = [*dataset.files, *(image.path for image in dataset.train), *mask_paths.values()]
    capture = Capture(
        [loaded[image].frame for image in dataset.moments],
        train,
        [loaded[image] for image in dataset.test],
        dataset.fps,
        points=dataset.points,
        point_colours=dataset.point_colours,
        is_sequence=_is_one_cameras_video([image.frame for image in train]),
        distortion=None if lenses or shared.is_pinhole else shared,
        origin=partial(fingerprint, inputs),
    )
    return _with_motion(capture, selection)
