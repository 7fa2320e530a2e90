"""A bake's manifest.json. docs/formats.md describes it."""

from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeInt

from geodgs.geometry.camera import Camera
from geodgs.geometry.lens import Distortion
from geodgs.io.bake_names import BAKE_FORMAT, BAKE_VERSION, NUMBER, file_name
from geodgs.io.files import Document, Record
from geodgs.render.looks import ScreenFilter, Target
from geodgs_export.formats import FORMATS, Up

_SUFFIXES = "|".join(["png", *(kind.suffix for kind in FORMATS.values())])
# One file, or one for each frame. Strict, because --overwrite deletes what a manifest names.
Files = Annotated[str, Field(pattern=rf"^([\w-]+/)?[\w-]+({NUMBER})?\.({_SUFFIXES})$")]
# A key that the first version lacks is written only where it is used.
_NEWER: Any = Field(None, exclude_if=lambda value: value is None)


class RunName(Record):
    name: str
    id: str
    step: int


class Axes(Record):
    up: Up
    handedness: Literal["right"] = "right"


class Layer(Record):
    name: str
    count: int
    files: Files
    motion_prim: str | None = None  # in the USD file: the poses of the splats in `files`
    # Its splats come and go, so each frame has its own opacities and base colours.
    lifespans: bool = Field(False, exclude_if=lambda value: not value)
    subject_count: int | None = _NEWER  # with lifespans, if only its first splats are the subject


class Lens(Record):
    """How to bend a render back to the original footage."""

    distortion: Distortion
    overscan: float  # widen the camera's view by this about the picture's centre, then apply `map`
    map: Files
    matte: Files | None = _NEWER  # on the source's pixel grid


class View(Record):
    """One of a rig's cameras, other than the first."""

    name: str
    plate: Files | None


class BakedFrame(Record):
    index: NonNegativeInt
    source_index: int
    time: float
    camera: Camera
    views: list[Camera] | None = _NEWER  # one for each of the manifest's


class Manifest(Document):
    FORMAT: ClassVar[str] = BAKE_FORMAT
    VERSION: ClassVar[int] = BAKE_VERSION

    run: RunName
    target: Target
    fps: float
    speed: float | None = None  # of a retimed bake; without it, the frames are the run's own
    axes: Axes
    blending: Literal["linear", "srgb"]
    screen_filter: ScreenFilter
    sh_degree: int
    edits: str | None = _NEWER  # a digest of them
    layers: list[Layer]
    usd: Files | None = None
    page: Files | None = _NEWER
    plate: Files | None = None
    matte: Files | None = _NEWER
    clean_plate: Files | None = _NEWER
    clean_patch: Files | None = _NEWER
    lens: Lens | None = None
    views: list[View] | None = _NEWER
    proxies: list[Files] = Field(default_factory=list)
    frames: list[BakedFrame]

    def write(self, path: Path) -> None:
        """As the earliest version that can hold it, which the most programs read."""
        has_plain_layers = self.layers and not any(layer.lifespans for layer in self.layers)
        is_newer = (
            any([self.edits, self.page, self.matte, self.clean_plate, self.views])
            or not has_plain_layers
        )
        Document.write(self if is_newer else _FirstVersion(**dict(self)), path)

    def _groups(self) -> list[Files]:
        optional = [self.usd, self.plate, self.matte, self.clean_plate, self.clean_patch]
        optional += [view.plate for view in self.views or ()]
        if self.lens:
            optional += [self.lens.map, self.lens.matte]
        return [*(layer.files for layer in self.layers), *self.proxies, *filter(None, optional)]

    def file_names(self) -> set[str]:
        return {file_name(files, frame.index) for files in self._groups() for frame in self.frames}

    def shared_names(self) -> set[str]:
        """The files that another range of this bake would write too."""
        if self.usd or self.page:
            return set()
        return {files for files in self._groups() if NUMBER not in files}

    def can_share_folder_with(self, other: "Manifest") -> bool:
        """Whether they differ in nothing but their frames, and what the run's folder is called."""
        ours, theirs = ([frame.index for frame in each.frames] for each in (self, other))
        if (self.usd or self.page) and ours != theirs:  # one file holds all of the frames
            return False
        times = sorted({(frame.index, frame.time) for frame in self.frames + other.frames})
        if any(a[0] == b[0] or a[1] > b[1] for a, b in pairwise(times)):  # two timelines
            return False
        ignored: Any = {"run": {"name"}, "frames": True}
        return self.model_dump(exclude=ignored) == other.model_dump(exclude=ignored)


class _FirstVersion(Manifest):
    VERSION: ClassVar[int] = 1
