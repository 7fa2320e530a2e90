"""Pick Subject without its window: the clicks on each frame, and the outline that they give."""

import tempfile
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import bpy
import numpy as np

from ..errors import Problem
from ..scene.clips import ClipTiming, picture_times
from . import monitor
from .clicks import Click
from .job import Job, Steps
from .pipeline import Pipeline
from .request import CLIP_KINDS, chosen_frames, stored_clicks

Clicks = tuple[Click, ...]


def shown_on(clip: bpy.types.MovieClip, facts: dict[str, Any]) -> list[int]:
    """The scene frame on which each picture of the footage first shows."""
    return ClipTiming.of(clip).scene_frames(picture_times(facts))


def load_footage(source: Path, facts: dict[str, Any]) -> bpy.types.MovieClip:
    """A clip of its own, so that the user's keep their settings."""
    if facts["kind"] not in CLIP_KINDS:
        raise Problem("This needs a video or an image sequence")
    path = source / facts["first_image"] if source.is_dir() else source
    try:
        clip = bpy.data.movieclips.load(str(path))
    except RuntimeError as error:
        raise Problem(f"Blender cannot read {path}") from error
    (width, height), count = clip.size, len(shown_on(clip, facts))
    if not (width and height):
        problem = f"Blender cannot read {path}"
    elif count != facts["frames"]:
        problem = f"Blender finds {count} of the {facts['frames']} pictures: number them alike"
    else:
        # Pixels that are not square. Clicks are shares of the picture, so they fit either way.
        clip.display_aspect = 1, np.clip(width * facts["height"] / height / facts["width"], 0.1, 10)
        return clip
    bpy.data.movieclips.remove(clip)
    raise Problem(problem)


def read_outline(path: Path) -> np.ndarray:
    """The ends of the lines round a mask's white, (2N, 2), as shares from the bottom left."""
    image = bpy.data.images.load(str(path))
    width, height = image.size
    pixels = np.empty((height, width, image.channels), np.float32)
    image.pixels.foreach_get(pixels.ravel())
    bpy.data.images.remove(image)
    inside, lines = pixels[..., 0] > 0.5, []
    for axis, along in (0, (1, 0)), (1, (0, 1)):
        starts = np.argwhere(np.diff(inside, axis=axis, prepend=False, append=False))[:, ::-1]
        lines.append(np.stack([starts, starts + along], 1).reshape(-1, 2))
    return (np.concatenate(lines) / (width, height)).astype(np.float32)


@dataclass
class Picker:
    """The clicks are in the scene, which each call is given: an undo frees Blender's own data."""

    pipeline: Pipeline
    size: tuple[int, int]
    frames: list[int]  # of the scene, one for each picture
    _outlines: dict[Clicks, np.ndarray] = field(default_factory=dict)
    _asked: tuple[Clicks, Job] | None = None

    def index(self, scene: bpy.types.Scene) -> int | None:
        """Of the picture on show, if it is to be trained on."""
        index = bisect_right(self.frames, scene.frame_current) - 1
        is_chosen = index in chosen_frames(scene.geodgs, len(self.frames))
        return index if is_chosen and scene.frame_current <= self.frames[-1] else None

    def go_to_start(self, scene: bpy.types.Scene) -> None:
        chosen = chosen_frames(scene.geodgs, len(self.frames))
        if chosen and self.index(scene) is None:
            scene.frame_current = self.frames[chosen[0]]

    def clicks(self, scene: bpy.types.Scene) -> Clicks:
        index = self.index(scene)
        return tuple(click for click in stored_clicks(scene.geodgs) if click.index == index)

    def add(self, scene: bpy.types.Scene, across: float, up: float, is_subject: bool) -> None:
        """At these shares of the picture, from its bottom left."""
        settings, index = scene.geodgs, self.index(scene)
        if index is None or not (0 <= across < 1 and 0 < up <= 1):
            return
        if not stored_clicks(settings):
            settings.clicks.clear()  # any that are left are of other footage
        settings.clicked_source, stored = settings.source, settings.clicks.add()
        stored.index, stored.is_subject = index, is_subject
        stored.x, stored.y = int(across * self.size[0]), int((1 - up) * self.size[1])

    def take_back(self, scene: bpy.types.Scene) -> None:
        """The last click, whose frame is then shown."""
        if clicks := stored_clicks(scene.geodgs):
            scene.geodgs.clicks.remove(len(clicks) - 1)
            scene.frame_current = self.frames[min(clicks[-1].index, len(self.frames) - 1)]

    def place(self, click: Click) -> tuple[float, float]:
        return (click.x + 0.5) / self.size[0], 1 - (click.y + 0.5) / self.size[1]

    def outline(self, scene: bpy.types.Scene) -> np.ndarray | None:
        return self._outlines.get(self.clicks(scene))

    def refresh(self, scene: bpy.types.Scene) -> str:
        """Asks for the outline that the frame lacks, and returns what the user should know."""
        clicks = self.clicks(scene)
        if self.index(scene) is None:
            return "This frame is not trained on"
        if not clicks:
            return "Click on the subject"
        if not any(click.is_subject for click in clicks):
            return "This will be left out. Click on the subject too, to see an outline here"
        if clicks in self._outlines:
            return "The outline will be followed through the whole clip"
        if not self._asked or self._asked[0] != clicks:
            self.stop()
            if not monitor.is_busy():
                job = monitor.start("outline", partial(self._find_outline, clicks))
                self._asked = clicks, job
        elif self._asked[1].state == "failed":
            return self._asked[1].message
        return "Finding the outline"

    def stop(self) -> None:
        if self._asked:
            self._asked[1].abort(let_it_save=False)
        self._asked = None

    def _find_outline(self, clicks: Clicks, job: Job) -> Steps:
        index = clicks[0].index
        folder = Path(tempfile.mkdtemp(dir=bpy.app.tempdir))  # which Blender clears as it quits
        options = [f"--frames={index}:{index + 1}", *(click.option for click in clicks)]
        yield from self.pipeline.mask(job, folder, options)
        self._outlines[clicks] = read_outline(next(folder.glob("*.png")))
