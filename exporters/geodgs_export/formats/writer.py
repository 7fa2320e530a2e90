"""What a bake asks of each of its writers, and the writer of plain and numbered files."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol

import torch

from geodgs.errors import GeodgsError
from geodgs.geometry.normalisation import Normalisation
from geodgs.geometry.splats import Splats
from geodgs.io.bake_names import NUMBER, file_name
from geodgs.render.looks import Look
from geodgs_export.folder import BakeFolder, Chunks
from geodgs_export.layers import Part
from geodgs_export.manifest import Manifest

AddFrame = Callable[[int, Splats], None]  # the frame's index, and all of the run's splats then


@dataclass(frozen=True)
class Contents:
    """What a format's writer is made from."""

    parts: list[Part]
    middle: Splats  # at the run's middle frame, whichever range is baked, and in the bake's axes
    look: Look
    is_degree_chosen: bool  # by the user, so that not even harmonics of zero may be left out
    is_video: bool  # its moving splats are a video's slots
    frame: Normalisation  # the run's, in the bake's axes
    title: str


class Writer(Protocol):
    """Writes one of the things in a bake: its splats in some format, its proxies or its plate."""

    @property
    def entries(self) -> Mapping[str, object]:
        """The fields of the manifest that name its files."""

    def file_sizes(self, manifest: Manifest) -> dict[str, int]:
        """In bytes, at most."""

    def open(self, folder: BakeFolder, manifest: Manifest) -> AbstractContextManager[AddFrame]:
        """All of its files are complete on leaving."""


class Encoder(Protocol):
    """Made for one part, whose constant values it prepares once, and then given its frames."""

    @property
    def file_size(self) -> int:
        """At most."""

    def encode(self, splats: Splats) -> Chunks:
        """The chunks stay valid through the next call, so they can be written meanwhile."""


@dataclass
class FileWriter:
    """Writes each encoder's part once or, if its name has a number, for every frame."""

    entries: Mapping[str, object]
    encoders: Mapping[str, tuple[Part, Encoder]]  # by the manifest's name for the files
    middle: Splats

    def file_sizes(self, manifest: Manifest) -> dict[str, int]:
        return {
            file_name(files, frame.index): encoder.file_size
            for files, (_, encoder) in self.encoders.items()
            for frame in manifest.frames
        }

    @contextmanager
    def open(self, folder: BakeFolder, manifest: Manifest) -> Iterator[AddFrame]:
        def write(index: int, splats: Splats, numbered: bool = True) -> None:
            for files, (part, encoder) in self.encoders.items():
                if (NUMBER in files) == numbered:
                    folder.write(file_name(files, index), encoder.encode(splats[part.rows]))

        write(0, self.middle, numbered=False)
        yield write


class SequenceWriter(FileWriter):
    """For a format with one frame in a file. `encoder` is given a part and its splats."""

    def __init__(
        self, contents: Contents, suffix: str, encoder: Callable[[Part, Splats], Encoder]
    ) -> None:
        parts = {
            f"frame_{NUMBER}.{suffix}" if part.moves else f"{part.name}.{suffix}": part
            for part in contents.parts
        }
        super().__init__(
            {"layers": [part.layer(files) for files, part in parts.items()]},
            {
                files: (part, encoder(part, contents.middle[part.rows]))
                for files, part in parts.items()
            },
            contents.middle,
        )


def require_finite(**attributes: torch.Tensor) -> None:
    for name, rows in attributes.items():
        if not rows.sum().isfinite():
            raise GeodgsError(f"the splats' {name} is not finite, so the run is damaged")
