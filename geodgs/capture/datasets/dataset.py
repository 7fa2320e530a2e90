"""Pictures that come with their cameras, as every dataset reader describes them."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from geodgs.capture.footage.clip import DEFAULT_FPS
from geodgs.capture.masks import find_masks, read_mask
from geodgs.capture.types import Capture, Decoder, Frame, FrameImage
from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.io.fingerprint import fingerprint
from geodgs.io.images import image_size, quarter_turns, read_rgba

_QUARTER_TURN = np.array([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
_VIDEO_TURN_DEGREES = 6  # between neighbouring frames, at most


@dataclass(frozen=True, eq=False)
class Photo:
    path: Path
    lens: Distortion  # at the size it was calibrated for, which the file may be scaled from
    camera_to_world: np.ndarray
    time: float


@dataclass(frozen=True)
class Dataset:
    """Each list is in order of time."""

    train: list[Photo]
    test: list[Photo]
    files: list[Path]  # that describe it, besides the pictures
    fps: float = DEFAULT_FPS
    timeline: list[Photo] | None = None  # where it has more moments than `train`
    points: np.ndarray | None = None
    point_colours: np.ndarray | None = None

    @property
    def moments(self) -> list[Photo]:
        """Where several cameras share a moment, the first stands for it."""
        photos = self.timeline or self.train
        if photos[0].time == photos[-1].time:  # a still scene: its timeline is its views
            return photos
        return list({photo.time: photo for photo in reversed(photos)}.values())[::-1]


def _upright(photo: Photo) -> tuple[Distortion, np.ndarray]:
    """The lens and pose for the picture as it is read: upright, and at the file's size."""
    lens, pose = photo.lens, photo.camera_to_world
    size, turns = image_size(photo.path), quarter_turns(photo.path)

    def fits(width: int, height: int) -> bool:
        return abs(width * size[1] / (height * size[0]) - 1) < 0.01 + 1.5 / min(size)

    # Calibration tools ignore the EXIF orientation, so their cameras must turn with the picture.
    if turns == 2 or (turns and fits(lens.height, lens.width)):
        for _ in range(turns):
            lens, pose = lens.turned(), pose @ _QUARTER_TURN
    if not fits(lens.width, lens.height):
        raise GeodgsError(
            f"the image {photo.path} is {size[0]}x{size[1]}, but its camera is for "
            f"{lens.width}x{lens.height}"
        )
    return lens.resized(*size), pose


def _undistorted(lens: Distortion, decode: Decoder, width: int, height: int) -> np.ndarray:
    return lens.undistort(decode(width, height))


def _is_sequence(frames: list[Frame]) -> bool:
    if len(frames) < 3 or (np.diff([frame.time for frame in frames]) <= 0).any():
        return False
    forwards = np.array([frame.camera.forward for frame in frames])
    cosines = (forwards[1:] * forwards[:-1]).sum(1)
    sizes = {(frame.camera.width, frame.camera.height) for frame in frames}
    return len(sizes) == 1 and bool(np.median(cosines) > np.cos(np.radians(_VIDEO_TURN_DEGREES)))


def to_capture(dataset: Dataset, masks: Path | None) -> Capture:
    names, count = [photo.path.name for photo in dataset.train], len(dataset.train)
    found = find_masks(masks, count, range(count), names) if masks else []
    mask_of = dict(zip(dataset.train, found, strict=False))
    images, lenses = {}, set()
    for photos in (dataset.timeline or [], dataset.train, dataset.test):
        for index, photo in enumerate(photos):
            if photo in images:
                continue
            lens, pose = _upright(photo)
            lenses.add(lens)
            mask = mask_of.get(photo)
            images[photo] = FrameImage(
                Frame(source_index=index, time=photo.time, camera=lens.pinhole(pose)),
                partial(_undistorted, lens, partial(read_rgba, photo.path)),
                partial(_undistorted, lens, partial(read_mask, mask)) if mask else None,
            )
    train, shared = [images[photo] for photo in dataset.train], lenses.pop()
    return Capture(
        [images[photo].frame for photo in dataset.moments],
        train,
        [images[photo] for photo in dataset.test],
        dataset.fps,
        points=dataset.points,
        point_colours=dataset.point_colours,
        is_sequence=_is_sequence([image.frame for image in train]),
        distortion=None if lenses or shared.is_pinhole else shared,
        origin=partial(fingerprint, [*dataset.files, *(p.path for p in dataset.train), *found]),
    )
