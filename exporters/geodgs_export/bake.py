"""Baking: a run's splats as files, with a manifest and, if asked for, a plate and proxy meshes."""

import logging
from collections import ChainMap
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field

from geodgs.errors import GeodgsError
from geodgs.geometry.splats import Splats
from geodgs.io.files import Record, validate
from geodgs.io.frame_range import select_frames
from geodgs.progress import Progress, Reporter
from geodgs.render.looks import Target
from geodgs.run.playback import Run
from geodgs_export import axes
from geodgs_export.edits import Editor, Edits
from geodgs_export.folder import claim
from geodgs_export.formats import DEFAULT_FORMAT, FORMATS, Layering, Up
from geodgs_export.formats.writer import Contents
from geodgs_export.harmonics import with_degree
from geodgs_export.layers import Counts, divide
from geodgs_export.manifest import Axes, BakedFrame, Manifest, RunName
from geodgs_export.timeline import Timeline
from geodgs_export.views import ViewWriter

_log = logging.getLogger("geodgs.export")
_Rate = Annotated[float, Field(ge=1e-3, le=1e4)]


class _Options(Record):
    target: Target | None
    sh_degree: Annotated[int, Field(ge=0, le=3)] | None
    fps: _Rate | None
    speed: _Rate | None


class _BakedSplats:
    """A run's splats, edited, in the bake's axes and degree. What is constant is converted once."""

    def __init__(
        self, run: Run, target: Target, up: Up, sh_degree: int | None, edits: Edits | None
    ) -> None:
        self._run, self._target, self._up = run, target, up
        # Of the whole run, so that every range gets the same files.
        time = run.frames[len(run.frames) // 2].time
        self._editor = edits and Editor(edits, run, run.splats(time, target), time)
        self.counts: Counts = self._editor or run
        middle = self._edited(time)
        if sh_degree is not None:
            middle = with_degree(middle, sh_degree, [frame.camera for frame in run.frames])
        self.middle = axes.turn_colours(axes.turn_geometry(middle, up), up)

    def _edited(self, time: float) -> Splats:
        splats = self._run.splats(time, self._target)
        return self._editor.apply(splats, time) if self._editor else splats

    def at(self, time: float) -> Splats:
        splats = axes.turn_geometry(self._edited(time), self._up)
        sh_dc, slots = self.middle.sh_dc, self.counts.moving_count
        if self._run.has_lifespans:  # slots have no higher terms, so no degree alters their colour
            sh_dc = torch.cat([splats.sh_dc[:, :slots], sh_dc[:, slots:]], 1)
        return replace(splats, sh_dc=sh_dc, sh_rest=self.middle.sh_rest)


def bake(
    run: Run,
    output: str | PathLike[str],
    *,
    frames: str | None = None,
    file_format: str = DEFAULT_FORMAT,
    layers: Layering | None = None,
    target: Target | None = None,
    sh_degree: int | None = None,
    fps: float | None = None,
    speed: float | None = None,
    edits: str | PathLike[str] | None = None,
    plate: bool = False,
    matte: bool = False,
    clean_plate: bool = False,
    proxy: bool = False,
    title: str | None = None,
    overwrite: bool = False,
    report: Reporter = lambda progress: None,
) -> Manifest:
    """Files are named by their frame in the whole bake, so separate ranges can fill one folder."""
    asked = {"target": target, "sh_degree": sh_degree, "fps": fps, "speed": speed}
    validate(_Options, asked, "bad option")
    if not (kind := FORMATS.get(file_format)):
        raise GeodgsError(f"there is no file_format {file_format!r}: choose {', '.join(FORMATS)}")
    target = target or ("blender" if kind.blender_up else "viewer")
    # Viewers expect COLMAP's axes, whatever a format's specification says.
    up = "-Y" if target == "viewer" else kind.blender_up
    if up is None or (layers == "none" and not kind.blender_up):
        raise GeodgsError(f"--format {file_format} takes neither --for blender nor --layers none")
    timeline = Timeline(run.frames, run.fps, fps, speed)
    chosen = {index: timeline.at(index) for index in select_frames(frames, timeline.count)}
    if not run.is_finished:
        _log.warning("This run stopped at step %d of %d", run.steps_done, run.record.total_steps)
    look = run.record.model.look(target)
    changes = None if edits is None else Edits.read(Path(edits))
    splats, turn = _BakedSplats(run, target, up, sh_degree, changes), axes.FROM_Z_UP[up]
    middle, layering = splats.middle, layers or kind.layering

    parts = divide(layering, splats.counts, len(middle))
    name, normalisation = run.folder.resolve().name, run.record.normalisation
    contents = Contents(
        parts,
        middle,
        look,
        is_degree_chosen=sh_degree is not None,
        is_video=run.has_lifespans,
        frame=normalisation.replace(origin=(turn @ normalisation.origin).tolist()),
        title=name if title is None else title,
    )
    writers = [kind.new_writer(contents)]
    if proxy:
        from geodgs_export.proxy.meshes import proxy_writer

        solids = divide("subject" if layering == "subject" else "split", splats.counts, len(middle))
        writers.append(proxy_writer(run, solids, middle, turn, report))
    if plate or matte or clean_plate:
        from geodgs_export.plates.writer import picture_writer

        nearest = {index: own for index, (_, own) in chosen.items()}
        writers += filter(None, [picture_writer(run, nearest, plate, matte, clean_plate, report)])
    views = None
    if run.views and kind.blender_up:
        times = {index: frame.time for index, (frame, _) in chosen.items()}
        writers.append(views := ViewWriter(run, times, plate))
    manifest = Manifest(
        run=RunName(name=name, id=run.record.id, step=run.steps_done),
        target=target,
        fps=timeline.fps,
        speed=timeline.speed,
        axes=Axes(up=up),
        blending=look.blending,
        screen_filter=look.screen_filter,
        sh_degree=middle.sh_degree,
        edits=changes.digest() if changes else None,
        frames=[
            BakedFrame(
                index=index,
                source_index=frame.source_index,
                time=frame.time,
                camera=frame.camera.turned(turn),
                views=views.cameras(index, turn) if views else None,
            )
            for index, (frame, _) in chosen.items()
        ],
        **{name: entry for writer in writers for name, entry in writer.entries.items()},
    )

    sizes = ChainMap(*(writer.file_sizes(manifest) for writer in writers))
    with claim(Path(output), manifest, sizes, overwrite) as folder, ExitStack() as stack:
        adders = [stack.enter_context(writer.open(folder, manifest)) for writer in writers]
        for done, frame in enumerate(manifest.frames, start=1):
            posed = splats.at(frame.time)
            for add_frame in adders:
                add_frame(frame.index, posed)
            report(Progress("bake", done, len(manifest.frames)))
    return manifest
