"""A bake's manifest.json. docs/formats.md describes it."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeInt

from geodgs.camera import Camera
from geodgs.files import Document, Record
from geodgs.look import ScreenFilter, Target

MANIFEST_NAME = "manifest.json"


class RunName(Record):
    name: str
    id: str
    step: int


class Axes(Record):
    up: Literal["+Z", "-Y"]
    handedness: Literal["right"] = "right"


class Layer(Record):
    name: str
    format: Literal["ply"]
    prefix: Annotated[str, Field(pattern=r"^[\w-]+$")]
    count: int

    def file_name(self, index: int) -> str:
        return f"{self.prefix}{index:04d}.ply"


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
    frames: list[BakedFrame]

    def file_names(self) -> set[str]:
        return {layer.file_name(frame.index) for layer in self.layers for frame in self.frames}

    def can_share_folder_with(self, other: "Manifest") -> bool:
        """Whether they differ in nothing but their frames, and what the run's folder is called."""
        ignored = {"frames": True, "run": {"name"}}
        return self.model_dump(exclude=ignored) == other.model_dump(exclude=ignored)  # type: ignore[arg-type]
