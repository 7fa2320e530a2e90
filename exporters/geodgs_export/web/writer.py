"""Puts the player, its renderer and the encoded splats into one HTML file."""

import html
import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.resources import files
from itertools import pairwise
from math import cos, log, radians
from string import Template

import numpy as np

from geodgs.geometry.camera import Camera
from geodgs.geometry.splats import Splats
from geodgs_export.folder import BakeFolder
from geodgs_export.formats.writer import AddFrame, Contents, require_finite
from geodgs_export.manifest import Manifest
from geodgs_export.web.budget import ERROR, Block, Budget, worths
from geodgs_export.web.encoding import encode
from geodgs_export.web.renderer import LICENCES, MODULES, renderer_files
from geodgs_export.web.tracks import Tracker, Tracks, shows, table

_NAME = "index.html"
_OUR_MODULES = "decoding.js", "layer.js", "view.js", "player.js"  # each after those that it imports
_VIDEO_DEPTH_FACTOR = 3  # a video is watched from near its camera, where depth shows least
_JUMP_DEGREES = 15  # from frame to frame; beyond it, the cameras are views rather than a path


def _ours(name: str) -> str:
    return files("geodgs_export.web").joinpath(name).read_text("utf-8")


def _text(data: bytes) -> str:
    """Ascii85, whose digits here start at "(" and pass over "<" and the backslash.

    `base64` would loop over each word in Python, at each of the budget's trials.
    """
    padding = -len(data) % 4
    words = np.frombuffer(data + bytes(padding), ">u4")
    digits = (words[:, None] // 85 ** np.arange(4, -1, -1) % 85).ravel()
    letters = 40 + digits + (digits >= 20) + (digits >= 51)
    return letters[: len(letters) - padding].astype("u1").tobytes().decode()


def _is_path(cameras: Sequence[Camera]) -> bool:
    jumps = [a.forward @ b.forward < cos(radians(_JUMP_DEGREES)) for a, b in pairwise(cameras)]
    return bool(sum(jumps) <= len(jumps) / 10)


def _distance(camera: Camera, centre: np.ndarray) -> float:
    return max(float((centre - camera.position) @ camera.forward), 10 * camera.near)


class WebWriter:
    """Works in the run's normalised frame, where a browser's float32 is enough."""

    def __init__(self, contents: Contents) -> None:
        self._contents, self._renderer = contents, renderer_files()
        self._moving, self._count = contents.parts[0].moving_count, contents.parts[-1].rows.stop
        self._subject = min(contents.parts[0].subject_count, self._moving)
        require_finite(sh_rest=contents.middle.sh_rest)
        self._sh_rest = contents.middle.sh_rest.cpu().numpy()
        self.entries = {"layers": [part.layer(_NAME) for part in contents.parts], "page": _NAME}

    def file_sizes(self, manifest: Manifest) -> dict[str, int]:
        once = 3_000_000 + self._count * (30 + 2 * len(self._sh_rest))
        return {_NAME: once + 10 * self._moving * len(manifest.frames)}

    def _normalised(self, splats: Splats) -> Splats:
        frame = self._contents.frame
        position = (
            splats.position - splats.position.new_tensor(frame.origin)[:, None]
        ) / frame.scale
        return replace(splats, position=position, log_scale=splats.log_scale - log(frame.scale))

    def _block(
        self, cameras: Sequence[Camera], depth_factor: float, tracks: Tracks, error: np.ndarray
    ) -> Block:
        sh_rest = self._sh_rest[:, tracks.splats]
        header, data = encode(tracks.values, sh_rest, cameras, error, depth_factor)
        return header | {"first": tracks.first, "data": _text(data)}

    def _static_blocks(self, cameras: Sequence[Camera]) -> list[Block]:
        values = table(self._normalised(self._contents.middle[self._moving : self._count]))
        shown = np.flatnonzero(shows(values))
        tracks = Tracks(0, self._moving + shown, values[None, :, shown], np.zeros(len(shown)))
        return [self._block(cameras, 1, tracks, np.full(len(shown), ERROR))] if len(shown) else []

    @contextmanager
    def open(self, folder: BakeFolder, manifest: Manifest) -> Iterator[AddFrame]:
        cameras = [self._contents.frame.camera(frame.camera) for frame in manifest.frames]
        tracker, centres = Tracker(self._moving), [np.zeros(3)]
        static, is_video = self._static_blocks(cameras), self._contents.is_video
        seconds = (manifest.frames[-1].index - manifest.frames[0].index + 1) / manifest.fps
        budget = Budget(len(cameras), seconds, self._subject, sum(len(b["data"]) for b in static))
        blocks: list[Block] = []

        def store(ended: list[Tracks]) -> None:
            for tracks in ended:
                own = cameras[tracks.first : tracks.first + len(tracks.values)]
                if is_video:
                    blocks.append(
                        budget.fit(tracks, partial(self._block, own, _VIDEO_DEPTH_FACTOR))
                    )
                else:
                    blocks.append(self._block(own, 1, tracks, np.full(len(tracks.splats), ERROR)))

        def add_frame(index: int, splats: Splats) -> None:
            splats, camera = self._normalised(splats[: self._count]), cameras[len(centres) - 1]
            values, worth = table(splats[: self._moving]), np.zeros(self._moving)
            if is_video and self._subject < self._moving:
                others = slice(self._subject, self._moving)
                worth = worths(splats, others, camera, self._contents.look)[: self._moving]
            budget.count_frame(int(shows(values).sum()))
            store(tracker.add(values, worth))
            subject = splats[: self._subject]
            solid = subject.position[:, subject.opacity_logit[0] > -2].cpu().numpy()
            centres.append(np.median(solid, 1) if solid.size else centres[-1])

        yield add_frame
        store(tracker.finish())
        frames = [
            camera.model_dump() | {"index": frame.index, "distance": _distance(camera, centre)}
            for frame, camera, centre in zip(manifest.frames, cameras, centres[1:], strict=True)
        ]
        scene = {"fps": manifest.fps, "isPath": _is_path(cameras), "frames": frames}
        scene |= {"blur": manifest.screen_filter.variance}
        scene |= {"static": static, "moving": blocks}
        folder.write(_NAME, [self._page(scene)])

    def _page(self, scene: dict[str, object]) -> bytes:
        sources = {name: self._renderer[file] for name, file in MODULES.items()}
        sources |= {f"./{name}": _ours(name).encode() for name in _OUR_MODULES}
        modules = {name: _text(zlib.compress(code, 9)) for name, code in sources.items()}
        licences = "\n".join(f"{name}\n\n{self._renderer[name].decode()}" for name in LICENCES)
        # The title is the only text of the user's. The rest is numbers and `_text`.
        page = Template(_ours("page.html")).substitute(
            title=html.escape(self._contents.title),
            scene=json.dumps(scene, separators=(",", ":")),
            modules=json.dumps(modules),
            licences=html.escape(licences),
        )
        return page.encode(errors="replace")
