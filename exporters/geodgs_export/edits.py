"""Erasing and grading, as an edits file asks. docs/formats.md describes the file."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

import cv2
import numpy as np
import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor

from geodgs.errors import GeodgsError
from geodgs.geometry.camera import Camera
from geodgs.geometry.splats import Splats
from geodgs.io.files import Document, Record
from geodgs.render.shading import SH_DC, linear_to_srgb, srgb_to_linear
from geodgs.run.playback import Run
from geodgs_export.harmonics import with_degree
from geodgs_export.layers import layer_rows
from geodgs_export.manifest import RunName

_HIDDEN = -20.0  # an opacity's logit
_NUDGE = 0.02  # of a colour, to measure a grade's slope
_Factor = Annotated[float, Field(ge=0, le=1e6)]


class Span(Record):
    """These rows of a layer are hidden from `start` until just before `end`, in seconds."""

    start: float | None = None
    end: float | None = None
    rows: list[NonNegativeInt]


class Grade(Record):
    """In linear light: the gain, and then Blender's Hue/Saturation/Value node."""

    gain: tuple[_Factor, _Factor, _Factor] = (1, 1, 1)
    hue: float = 0  # in turns
    saturation: _Factor = 1

    def _of_colours(self, srgb: Tensor) -> Tensor:
        light = srgb_to_linear(srgb.clamp_min(0)).T.cpu().numpy() * np.array(self.gain, "f4")
        hsv = cv2.cvtColor(light[None], cv2.COLOR_RGB2HSV)
        hsv[..., 0] = (hsv[..., 0] + 360 * (self.hue % 1)) % 360
        hsv[..., 1] = (hsv[..., 1] * self.saturation).clip(max=1)
        return linear_to_srgb(srgb.new_tensor(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0].T))

    def apply(self, splats: Splats, cameras: Sequence[Camera]) -> None:
        """In place. Exact for each splat's mean colour; what varies about it follows the slope."""
        if self == Grade() or not len(splats):
            return
        has_terms = bool(splats.sh_rest.any())
        mean = with_degree(splats, 0, cameras).sh_dc if has_terms else splats.sh_dc
        colour = SH_DC * mean + 0.5
        graded = self._of_colours(colour)
        base = (graded - 0.5) / SH_DC
        if has_terms:
            nudges = _NUDGE * torch.eye(3, device=colour.device)[:, :, None]
            slopes = torch.stack([self._of_colours(colour + n) - graded for n in nudges]) / _NUDGE
            base += torch.einsum("ion,in->on", slopes, splats.sh_dc - mean)
            terms = splats.sh_rest.unflatten(0, (3, -1))
            terms.copy_(torch.einsum("ion,ikn->okn", slopes, terms))
        splats.sh_dc.copy_(base)


class LayerEdits(Record):
    erased: list[Span] = Field(default_factory=list)
    grade: Grade = Grade()


class Edits(Document):
    FORMAT: ClassVar[str] = "geodgs-edits"
    VERSION: ClassVar[int] = 1

    run: RunName | None = None
    layers: dict[Literal["splats", "moving", "static", "subject", "others"], LayerEdits]

    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude={"run"}).encode()).hexdigest()[:16]


class Editor:
    """Applies edits to a run's splats. What is erased at all times is left out; the rest hides."""

    def __init__(self, edits: Edits, run: Run, middle: Splats, middle_time: float) -> None:
        self._run, self._cameras = run, [frame.camera for frame in run.frames]
        layers = layer_rows(run, len(middle))
        self._grades = [(layers[name], own.grade) for name, own in edits.layers.items()]
        is_kept = np.ones(len(middle), bool)
        self._spans: list[tuple[float, float, np.ndarray]] = []
        for name, own in edits.layers.items():
            for span in own.erased:
                rows = _rows_of(span, name, layers[name], edits, run)
                start = -np.inf if span.start is None else span.start
                end = np.inf if span.end is None else span.end
                is_moving = rows < run.moving_count
                if start <= middle_time < end:  # splats that stand still are written once
                    is_kept[rows[~is_moving]] = False
                if start <= run.frames[0].time and run.frames[-1].time < end:
                    is_kept[rows] = False
                elif is_moving.any():
                    self._spans.append((start, end, rows[is_moving]))
        if not is_kept.any():
            raise GeodgsError("the edits erase every splat")
        self._kept = slice(None) if is_kept.all() else torch.from_numpy(np.flatnonzero(is_kept))
        self.moving_count = int(is_kept[: run.moving_count].sum())
        self.subject_count = int(is_kept[: run.subject_count].sum())
        self.has_lifespans = run.has_lifespans or bool(self._spans)
        self._colours = replace(middle, sh_dc=middle.sh_dc.clone(), sh_rest=middle.sh_rest.clone())
        self._grade(self._colours)

    def _grade(self, splats: Splats) -> None:
        for rows, grade in self._grades:
            grade.apply(splats[rows], self._cameras)

    def apply(self, splats: Splats, time: float) -> Splats:
        edited = replace(splats, sh_dc=self._colours.sh_dc, sh_rest=self._colours.sh_rest)
        if self._run.has_lifespans:
            slots = self._run.moving_count
            base = torch.cat([splats.sh_dc[:, :slots], edited.sh_dc[:, slots:]], 1)
            edited = replace(edited, sh_dc=base)
            self._grade(edited[:slots])
        if hidden := [rows for start, end, rows in self._spans if start <= time < end]:
            edited = replace(edited, opacity_logit=edited.opacity_logit.clone())
            edited.opacity_logit[0, np.concatenate(hidden)] = _HIDDEN
        return edited[self._kept]


def _rows_of(span: Span, name: str, layer: slice, edits: Edits, run: Run) -> np.ndarray:
    if edits.run is None:
        raise GeodgsError("edits that erase splats need the `run` of their bake's manifest")
    if (edits.run.id, edits.run.step) != (run.record.id, run.steps_done):
        raise GeodgsError(
            f"the edits were made on other splats than {run.folder} has now: "
            "bake it again, and edit that bake"
        )
    if (last := max(span.rows, default=-1)) >= (count := layer.stop - layer.start):
        raise GeodgsError(f"the edits erase row {last} of the {name} layer, which has {count} rows")
    return layer.start + np.array(span.rows, int)
