"""A rig's other cameras in a bake: where each is at every frame, and its plate."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from geodgs.errors import GeodgsError
from geodgs.geometry.camera import Camera
from geodgs.geometry.splats import Splats
from geodgs.io.bake_names import NUMBER, file_name
from geodgs.io.files import refuse_link
from geodgs.run.playback import Run
from geodgs_export.folder import BakeFolder
from geodgs_export.formats.writer import AddFrame
from geodgs_export.manifest import Manifest, View


class ViewWriter:
    def __init__(self, run: Run, times: Mapping[int, float], with_plates: bool) -> None:
        """`times` are those of the bake's frames, by index."""
        self._views = run.views[1:]
        self._nearest = {i: [view.nearest(t) for view in self._views] for i, t in times.items()}
        # By number, since a clip's name is the user's text.
        names = [f"plate_{i:02d}/frame_{NUMBER}.png" for i in range(1, len(run.views))]
        self._plates = {
            index: {
                file_name(name, index): view.plates[own]
                for name, view, own in zip(names, self._views, nearest, strict=True)
                if with_plates
            }
            for index, nearest in self._nearest.items()
        }
        for path in {path for own in self._plates.values() for path in own.values()}:
            refuse_link(path.parent)
            if not refuse_link(path).is_file():
                raise GeodgsError(f"{run.folder} has lost the picture {path.name}: omit --plate")
        pairs = zip(self._views, names, strict=True)
        views = [View(name=view.name, plate=name if with_plates else None) for view, name in pairs]
        self.entries: dict[str, object] = {"views": views}

    def cameras(self, index: int, turn: np.ndarray) -> list[Camera]:
        pairs = zip(self._views, self._nearest[index], strict=True)
        return [view.frames[own].camera.turned(turn) for view, own in pairs]

    def file_sizes(self, manifest: Manifest) -> dict[str, int]:
        plates = (pair for own in self._plates.values() for pair in own.items())
        return {name: path.stat().st_size for name, path in plates}

    @contextmanager
    def open(self, folder: BakeFolder, manifest: Manifest) -> Iterator[AddFrame]:
        def add_frame(index: int, _: Splats) -> None:
            for name, path in self._plates[index].items():
                folder.write(name, [path.read_bytes()])

        yield add_frame
