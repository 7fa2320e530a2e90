"""A bake's manifest.json. docs/export.md describes it."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeInt

from geodgs.camera import Camera
from geodgs.capture.lens import Distortion
from geodgs.files import Document, Record
from geodgs.look import ScreenFilter, Target

MANIFEST_NAME = "manifest.json"
NUMBER = "####"
# One file, or one for each frame. Strict, because --overwrite deletes what a manifest names.
Files = Annotated[str, Field(pattern=r"^([\w-]+/)?[\w-]+(####)?\.(ply|png|usdc)$")]


def file_name(files: Files, index: int) -> str:
    return files.replace(NUMBER, f"{index:04d}")


class RunName(Record):
    name: str
    id: str
    step: int


class Axes(Record):
    up: Literal["+Z", "-Y"]
    handedness: Literal["right"] = "right"


class Layer(Record):
    name: str
    count: int
    files: Files
    motion_prim: str | None = None  # in the USD file: the poses of the splats in `files`


class Lens(Record):
    """How to bend a render back to the original footage."""

    distortion: Distortion
    overscan: float  # widen the camera's view by this about the picture's centre, then apply `map`
    map: Files


class BakedFrame(Record):
    index: NonNegativeInt
    source_index: int
    time: float
    camera: Camera


class Manifest(Document):
    FORMAT: ClassVar[str] = "geodgs-bake"
    VERSION: ClassVar[int] = 1

    run: RunName
    target: Target
    fps: float
    axes: Axes
    blending: Literal["linear", "srgb"]
    screen_filter: ScreenFilter
    sh_degree: int
    layers: list[Layer]
    usd: Files | None = None
    plate: Files | None = None
    lens: Lens | None = None
    proxies: list[Files] = Field(default_factory=list)
    frames: list[BakedFrame]

    def file_names(self) -> set[str]:
        optional = self.usd, self.plate, self.lens.map if self.lens else None
        groups = [*(layer.files for layer in self.layers), *self.proxies, *filter(None, optional)]
        return {file_name(files, frame.index) for files in groups for frame in self.frames}

    def can_share_folder_with(self, other: "Manifest") -> bool:
        """Whether they differ in nothing but their frames, and what the run's folder is called."""
        # A USD file holds all of its frames, so no others can be added.
        ignored: Any = {"run": {"name"}} | ({} if self.usd else {"frames": True})
        return self.model_dump(exclude=ignored) == other.model_dump(exclude=ignored)
