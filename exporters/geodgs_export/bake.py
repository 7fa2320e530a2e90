"""Baking: one file of splats for each frame, and a manifest."""

import logging
from os import PathLike
from pathlib import Path

from geodgs.frame_range import select_frames
from geodgs.look import LOOKS, Target
from geodgs.progress import Progress, Reporter
from geodgs.run import Run
from geodgs_export import axes
from geodgs_export.folder import claim
from geodgs_export.manifest import Axes, BakedFrame, Layer, Manifest, RunName
from geodgs_export.ply import PlyWriter

_log = logging.getLogger("geodgs.export")


def bake(
    run: Run,
    output: str | PathLike[str],
    *,
    frames: str | None = None,
    target: Target = "blender",
    overwrite: bool = False,
    report: Reporter = lambda progress: None,
) -> Manifest:
    """Files are named by their frame in the run, so separate ranges can fill one folder."""
    folder, indices = Path(output), select_frames(frames, len(run.frames))
    if not run.is_finished:
        _log.warning("This run stopped at step %d of %d", run.steps_done, run.record.total_steps)
    turn = axes.Z_UP_TO_Y_DOWN if target == "viewer" else None
    first = run.splats(run.frames[0].time, target)
    writer = PlyWriter(first if turn is None else axes.turn_colours(first, turn))
    layer = Layer(name="splats", format="ply", prefix="frame_", count=len(first))
    baked = [BakedFrame(index=index, **dict(run.frames[index])) for index in indices]
    manifest = Manifest(
        run=RunName(name=run.folder.resolve().name, id=run.record.id, step=run.steps_done),
        target=target,
        fps=run.fps,
        axes=Axes(up="+Z" if turn is None else "-Y"),
        **dict(LOOKS[target]),
        sh_degree=first.sh_degree,
        layers=[layer],
        frames=[f if turn is None else f.replace(camera=f.camera.turned(turn)) for f in baked],
    )
    claim(folder, manifest, writer.file_size, overwrite)
    for done, frame in enumerate(baked, start=1):
        splats = run.splats(frame.time, target)
        splats = splats if turn is None else axes.turn_geometry(splats, turn)
        writer.write(splats, folder / layer.file_name(frame.index))
        report(Progress("bake", done, len(baked)))
    return manifest
