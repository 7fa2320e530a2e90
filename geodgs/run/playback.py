"""A trained run: its frames, its splats at any time, and pictures of them."""

import math
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
import torch

from geodgs.capture import Frame
from geodgs.capture.footage.store import frame_name
from geodgs.errors import GeodgsError
from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import CAMERA_DISTANCE, NEAR
from geodgs.geometry.splats import Splats
from geodgs.kernels.devices import choose_device
from geodgs.model.corrections import FrameCorrections
from geodgs.model.footage import FootageModel
from geodgs.model.scene import SceneModel
from geodgs.render import Rendering, render_splats
from geodgs.render.looks import LOOKS, Target
from geodgs.run.checkpoint import Checkpoint, read_checkpoint
from geodgs.run.inputs import footage_file, stored_manifest
from geodgs.run.record import MODEL_NAME, RunRecord, read_record
from geodgs.run.views import RigView

type Model = SceneModel | FootageModel


class Run:
    """Cameras and splats are in the source's world frame, and times are in seconds."""

    def __init__(self, folder: Path, record: RunRecord, model: Model, steps_done: int) -> None:
        self.folder, self.record, self.model, self.steps_done = folder, record, model, steps_done
        self.fps = record.fps
        times = record.rig.moments if record.rig else [frame.time for frame in record.train]
        knots = np.unique([record.normalisation.time(time) for time in times])
        self._corrections = model.corrections and FrameCorrections(model.corrections, record.train)
        self.frames, self.train_frames, self.test_frames = map(
            self._as_trained, (record.frames, record.train, record.test)
        )
        self._player = model.player(knots)

    @property
    def _near(self) -> float:
        """A rig's camera stands among what the others see, which would be a haze before it."""
        return NEAR * (3 if self.record.rig else 1)

    def _as_trained(self, frames: list[Frame]) -> list[Frame]:
        cameras, scale = [frame.camera for frame in frames], self.record.normalisation.scale
        if self._corrections:
            cameras = self._corrections.cameras(frames, scale)
        return [
            frame.replace(camera=camera.replace(near=self._near * scale))
            for frame, camera in zip(frames, cameras, strict=True)
        ]

    @property
    def is_finished(self) -> bool:
        return self.steps_done >= self.record.total_steps

    @property
    def moving_count(self) -> int:
        """`splats(time)[:moving_count]` move; the rest are the same at all times."""
        return self.model.moving_count

    @property
    def subject_count(self) -> int:
        """`splats(time)[:subject_count]` are the subject: without masks, a dataset's movers."""
        return self.model.subject_count

    @property
    def has_lifespans(self) -> bool:
        """Whether the moving splats are slots, whose opacity and colour change with time."""
        return isinstance(self.model, FootageModel) and self.moving_count > 0

    @property
    def sees_all_sides(self) -> bool:
        """Whether the cameras surround the subject, as opposed to facing it from one side."""
        forwards = np.array([frame.camera.forward for frame in self._viewpoints])
        return bool((forwards @ forwards[0]).min() < -0.3)

    @property
    def _viewpoints(self) -> list[Frame]:
        return self.train_frames if self.record.rig else self.frames

    @cached_property
    def views(self) -> list[RigView]:
        """Each camera of a rig, with its plates. The first one's frames are the run's own."""
        if not self.record.rig:
            return []
        stored, trained = (
            stored_manifest(self.folder).frames,
            {f.camera_id for f in self.record.train},
        )
        views = []
        for i, name in enumerate(self.record.rig.names):
            places = [place for place, frame in enumerate(stored) if frame.camera_id == i]
            plates = [footage_file(self.folder, frame_name(place)) for place in places]
            frames = self._as_trained([stored[place] for place in places])
            views.append(RigView(name, frames, plates, i not in trained))
        return views

    def plate(self, index: int) -> Path | None:
        """The undistorted picture of a frame, for runs made from footage."""
        path = footage_file(self.folder, frame_name(index))
        return path if self.record.source.is_footage and path.is_file() else None

    @torch.no_grad()
    def _normalised_splats(self, time: float, target: Target) -> Splats:
        if target not in LOOKS:
            raise GeodgsError(f"there is no target {target!r}: choose blender or viewer")
        splats = self._player(self.record.normalisation.time(time), target)
        return Splats(*(rows.detach() for rows in vars(splats).values())).thickened(CAMERA_DISTANCE)

    def splats(self, time: float, target: Target = "blender") -> Splats:
        """In the same order at every time. Outside the trained range, the ends are held."""
        splats, frame = self._normalised_splats(time, target), self.record.normalisation
        origin = splats.position.new_tensor(frame.origin)[:, None]
        position = torch.add(origin, splats.position, alpha=frame.scale)
        return replace(
            splats, position=position, log_scale=splats.log_scale + math.log(frame.scale)
        )

    def render(
        self, camera: Camera, time: float, target: Target | None = None, depth: bool = False
    ) -> Rendering:
        """With the appearance for `target`; by default, the one the geometry was trained with."""
        target, frame = target or self.model.config.appearance, self.record.normalisation
        # Drawn in the normalised frame, where float32 is enough however far off the origin is.
        splats, look = self._normalised_splats(time, target), self.model.config.look(target)
        camera = frame.camera(camera).replace(near=self._near)
        rendering = render_splats(splats, camera, look, depth=depth)
        if depth:
            rendering.blended[-2] *= frame.scale
        return rendering

    def reproduce(self, frame: Frame, target: Target | None = None) -> torch.Tensor:
        """(4, H, W): the run's attempt at one of its own frames' pictures, at that exposure."""
        rgba = self.render(frame.camera, frame.time, target).rgba
        if self._corrections:
            rgba[:3] *= rgba.new_tensor(self._corrections.gain(frame))[:, None, None]
        return rgba


def restore_model(
    folder: Path, record: RunRecord, tensors: dict[str, torch.Tensor], device: torch.device
) -> Model:
    try:
        kind = FootageModel if record.model.lifespan_reach else SceneModel
        model = kind.restore(record.model, tensors, device)
        is_by_camera = record.rig and record.model.lifespan_reach
        count = len({f.camera_id for f in record.train} if is_by_camera else record.train)
        if model.corrections and model.corrections.turn.shape[1] != count:
            raise ValueError("its corrections are of another number of pictures")
        return model
    except (KeyError, IndexError, RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split())[:200]
        raise GeodgsError(f"{folder / MODEL_NAME} does not fit its run: {reason}") from error


def open_run(folder: Path, record: RunRecord, checkpoint: Checkpoint, device: torch.device) -> Run:
    model = restore_model(folder, record, checkpoint.model, device)
    return Run(folder, record, model, checkpoint.steps_done)


def load_run(path: str | PathLike[str], device: str = "auto") -> Run:
    folder = Path(path)
    record = read_record(folder)
    return open_run(folder, record, read_checkpoint(folder, record), choose_device(device))
