"""Baking: a run's splats as files, with a manifest and, if asked for, a plate and proxy meshes."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from geodgs.errors import GeodgsError
from geodgs.geometry.splats import Splats
from geodgs.io.files import Record, refuse_link, validate
from geodgs.io.frame_range import select_frames
from geodgs.progress import Progress, Reporter
from geodgs.render.looks import LOOKS, Target
from geodgs.run.playback import Run
from geodgs_export import axes
from geodgs_export.folder import BakeFolder, claim
from geodgs_export.formats.encoding import Encoder
from geodgs_export.formats.spz import SpzEncoder
from geodgs_export.harmonics import with_degree
from geodgs_export.layers import FileFormat, Layering, Part, divide
from geodgs_export.manifest import NUMBER, Axes, BakedFrame, Lens, Manifest, RunName, file_name
from geodgs_export.ply import PlyEncoder
from geodgs_export.timeline import Timeline

if TYPE_CHECKING:
    from geodgs_export.lens_map import LensMap

_log = logging.getLogger("geodgs.export")
_USD, _PLATE, _LENS_MAP = "splats.usdc", f"plate/frame_{NUMBER}.png", "lens_map.png"
_POSE_BYTES = 40  # a splat's position, scale and rotation
_Rate = Annotated[float, Field(ge=1e-3, le=1e4)]
_Encoders = dict[str, tuple[Part, Encoder]]  # by the manifest's name for the files


class _Options(Record):
    file_format: FileFormat
    target: Target
    sh_degree: Annotated[int, Field(ge=0, le=3)] | None
    fps: _Rate | None
    speed: _Rate | None


def bake(
    run: Run,
    output: str | PathLike[str],
    *,
    frames: str | None = None,
    file_format: FileFormat = "ply",
    layers: Layering | None = None,
    target: Target = "blender",
    sh_degree: int | None = None,
    fps: float | None = None,
    speed: float | None = None,
    plate: bool = False,
    proxy: bool = False,
    overwrite: bool = False,
    report: Reporter = lambda progress: None,
) -> Manifest:
    """Files are named by their frame in the whole bake, so separate ranges can fill one folder."""
    asked = {"file_format": file_format, "target": target, "sh_degree": sh_degree}
    validate(_Options, asked | {"fps": fps, "speed": speed}, "bad option")
    speed, fps = speed or (1.0 if fps else None), fps or run.fps
    timeline = Timeline(run.frames, speed and speed / fps)
    chosen = {index: timeline.at(index) for index in select_frames(frames, timeline.count)}
    if not run.is_finished:
        _log.warning("This run stopped at step %d of %d", run.steps_done, run.record.total_steps)
    up = axes.up_axis(target, file_format)
    turn = axes.FROM_Z_UP[up]

    # Of the whole run, so that every range gets the same files.
    middle = run.splats(run.frames[len(run.frames) // 2].time, target)
    if sh_degree is not None:
        middle = with_degree(middle, sh_degree, [frame.camera for frame in run.frames])
    middle = axes.turn_colours(axes.turn_geometry(middle, up), up)
    layering = layers or ("split" if file_format == "usd" else "merged")
    parts = divide(layering, run, len(middle))

    def encoder(part: Part) -> Encoder:
        if file_format == "spz":
            return SpzEncoder(middle[part.rows], LOOKS[target].screen_filter.compensated)
        return PlyEncoder(middle[part.rows], run.moving_count if part.moves else 0)

    encoders: _Encoders = {part.layer(file_format).files: (part, encoder(part)) for part in parts}
    proxies = []
    if proxy:
        from geodgs_export.proxy.meshes import make_proxies

        solids = divide("split" if layering == "merged" else layering, run, len(middle))
        proxies = make_proxies(
            run, solids, middle, turn, lambda done: report(Progress("proxy", done, len(solids)))
        )
        encoders |= {mesh.files: (mesh.part, mesh) for mesh in proxies}
    plates = _find_plates(run, {i: nearest for i, (_, nearest) in chosen.items()}) if plate else {}
    lens, lens_map = _find_lens(run) if plates else (None, None)
    manifest = Manifest(
        run=RunName(name=run.folder.resolve().name, id=run.record.id, step=run.steps_done),
        target=target,
        fps=fps,
        speed=speed,
        axes=Axes(up=up),
        blending=LOOKS[target].blending,
        screen_filter=LOOKS[target].screen_filter,
        sh_degree=middle.sh_degree,
        layers=[part.layer(file_format) for part in parts],
        usd=_USD if file_format == "usd" else None,
        plate=_PLATE if plates else None,
        lens=lens,
        proxies=[mesh.files for mesh in proxies],
        frames=[
            BakedFrame(
                index=index,
                source_index=frame.source_index,
                time=frame.time,
                camera=frame.camera.turned(turn),
            )
            for index, (frame, _) in chosen.items()
        ],
    )

    def posed(time: float) -> Splats:
        pose = axes.turn_geometry(run.splats(time, target), up)
        return replace(pose, sh_dc=middle.sh_dc, sh_rest=middle.sh_rest)

    sizes = _file_sizes(manifest, encoders, plates)
    with claim(Path(output), manifest, sizes, overwrite) as folder:
        if lens_map:
            folder.write(_LENS_MAP, [lens_map.encode()])
        _write_files(folder, manifest, parts, encoders, plates, middle, posed, report)
    return manifest


def _write_files(
    folder: BakeFolder,
    manifest: Manifest,
    parts: list[Part],
    encoders: _Encoders,
    plates: Mapping[int, Path],
    middle: Splats,
    posed: Callable[[float], Splats],
    report: Reporter,
) -> None:
    for files, (part, encoder) in encoders.items():
        if NUMBER not in files:
            folder.write(files, encoder.encode(middle[part.rows]))
    with ExitStack() as stack:
        if manifest.usd:
            from geodgs_export.formats.usd import usd_writer

            path = stack.enter_context(folder.adding(manifest.usd))
            add_to_usd = stack.enter_context(usd_writer(path, manifest, parts, middle))
        for done, frame in enumerate(manifest.frames, start=1):
            splats = posed(frame.time)
            for files, (part, encoder) in encoders.items():
                if NUMBER in files:
                    folder.write(file_name(files, frame.index), encoder.encode(splats[part.rows]))
            if manifest.usd:
                add_to_usd(frame.index, splats)
            if plates:
                folder.write(file_name(_PLATE, frame.index), [plates[frame.index].read_bytes()])
            report(Progress("bake", done, len(manifest.frames)))


def _find_plates(run: Run, nearest: Mapping[int, int]) -> dict[int, Path]:
    """`nearest` maps the bake's frames to the run's."""
    plates = {index: path for index, own in nearest.items() if (path := run.plate(own))}
    for path in {*plates.values(), *(path.parent for path in plates.values())}:
        refuse_link(path)
    if not plates:
        _log.warning("This run holds no footage, so the bake gets no plate")
    elif lost := nearest.keys() - plates.keys():
        frame = nearest[min(lost)]
        raise GeodgsError(f"{run.folder} has lost the picture of frame {frame}: omit --plate")
    return plates


def _find_lens(run: Run) -> "tuple[Lens, LensMap] | tuple[None, None]":
    distortion = run.record.distortion
    if distortion is None or distortion.is_pinhole:
        return None, None
    from geodgs_export.lens_map import LensMap

    lens_map = LensMap(distortion)
    return Lens(distortion=distortion, overscan=lens_map.overscan, map=_LENS_MAP), lens_map


def _file_sizes(
    manifest: Manifest, encoders: _Encoders, plates: Mapping[int, Path]
) -> dict[str, int]:
    sizes = {file_name(_PLATE, index): path.stat().st_size for index, path in plates.items()}
    for files, (_, encoder) in encoders.items():
        sizes |= {file_name(files, frame.index): encoder.file_size for frame in manifest.frames}
    if manifest.usd:
        sizes[manifest.usd] = sum(
            sizes[layer.files]
            + (layer.count * len(manifest.frames) * _POSE_BYTES if layer.motion_prim else 0)
            for layer in manifest.layers
        )
    return sizes
