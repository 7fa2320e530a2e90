"""Baking: a run's splats as files, with a manifest and, if asked for, a plate and proxy meshes."""

import logging
import shutil
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from geodgs.errors import GeodgsError
from geodgs.files import atomic_path
from geodgs.frame_range import select_frames
from geodgs.look import LOOKS, Target
from geodgs.progress import Progress, Reporter
from geodgs.run import Run
from geodgs.splats import Splats
from geodgs_export import axes
from geodgs_export.folder import claim
from geodgs_export.layers import FileFormat, Layering, Part, divide
from geodgs_export.manifest import (
    NUMBER,
    Axes,
    BakedFrame,
    Layer,
    Lens,
    Manifest,
    RunName,
    file_name,
)
from geodgs_export.ply import PlyWriter

if TYPE_CHECKING:
    from geodgs_export.lens_map import LensMap

_log = logging.getLogger("geodgs.export")
_USD, _PLATE, _LENS_MAP = "splats.usdc", f"plate/frame_{NUMBER}.png", "lens_map.png"
_POSE_BYTES = 40  # a splat's position, scale and rotation


class _Writer(Protocol):
    @property
    def file_size(self) -> int: ...

    def write(self, splats: Splats, path: Path) -> None: ...


def bake(
    run: Run,
    output: str | PathLike[str],
    *,
    frames: str | None = None,
    file_format: FileFormat = "ply",
    layers: Layering | None = None,
    target: Target = "blender",
    plate: bool = False,
    proxy: bool = False,
    overwrite: bool = False,
    report: Reporter = lambda progress: None,
) -> Manifest:
    """Files are named by their frame in the run, so separate PLY ranges can fill one folder."""
    if file_format not in ("ply", "usd"):
        raise GeodgsError(f"there is no format {file_format!r}: choose ply or usd")
    folder, indices = Path(output), select_frames(frames, len(run.frames))
    if not run.is_finished:
        _log.warning("This run stopped at step %d of %d", run.steps_done, run.record.total_steps)
    turn = axes.Z_UP_TO_Y_DOWN if target == "viewer" else np.eye(3)

    def posed(index: int) -> Splats:
        splats = run.splats(run.frames[index].time, target)
        return axes.turn_geometry(splats, turn) if target == "viewer" else splats

    # Of the whole run, so that every range gets the same files.
    middle = posed(len(run.frames) // 2)
    middle = axes.turn_colours(middle, turn) if target == "viewer" else middle
    layering = layers or ("split" if file_format == "usd" else "merged")
    parts = divide(layering, run, len(middle))
    writers: dict[str, tuple[Part, _Writer]] = {
        part.layer(file_format).files: (part, PlyWriter(middle[part.rows])) for part in parts
    }
    proxies = []
    if proxy:
        from geodgs_export.proxy import make_proxies

        solids = divide("split" if layering == "merged" else layering, run, len(middle))
        proxies = make_proxies(
            run, solids, middle, turn, lambda done: report(Progress("proxy", done, len(solids)))
        )
        writers |= {mesh.files: (mesh.part, mesh) for mesh in proxies}
    plates = _find_plates(run, indices) if plate else {}
    lens, lens_map = _find_lens(run) if plates else (None, None)
    manifest = _describe(run, indices, target, turn, middle, [p.layer(file_format) for p in parts])
    manifest = manifest.replace(
        usd=_USD if file_format == "usd" else None,
        plate=_PLATE if plates else None,
        lens=lens,
        proxies=[mesh.files for mesh in proxies],
    )
    claim(folder, manifest, _file_sizes(manifest, writers, plates), overwrite)

    if lens_map:
        lens_map.write(folder / _LENS_MAP)
    for files, (part, writer) in writers.items():
        if NUMBER not in files:
            writer.write(middle[part.rows], folder / files)
    with ExitStack() as stack:
        if manifest.usd:
            from geodgs_export.usd import usd_writer

            add_to_usd = stack.enter_context(usd_writer(folder / _USD, manifest, parts, middle))
        for done, index in enumerate(indices, start=1):
            splats = posed(index)
            for files, (part, writer) in writers.items():
                if NUMBER in files:
                    writer.write(splats[part.rows], folder / file_name(files, index))
            if manifest.usd:
                add_to_usd(index, splats)
            if plates:
                with atomic_path(folder / file_name(_PLATE, index)) as partial:
                    shutil.copyfile(plates[index], partial)
            report(Progress("bake", done, len(indices)))
    return manifest


def _describe(
    run: Run, indices: range, target: Target, turn: np.ndarray, splats: Splats, layers: list[Layer]
) -> Manifest:
    return Manifest(
        run=RunName(name=run.folder.resolve().name, id=run.record.id, step=run.steps_done),
        target=target,
        fps=run.fps,
        axes=Axes(up="-Y" if target == "viewer" else "+Z"),
        **dict(LOOKS[target]),
        sh_degree=splats.sh_degree,
        layers=layers,
        frames=[
            BakedFrame(
                index=i, source_index=f.source_index, time=f.time, camera=f.camera.turned(turn)
            )
            for i, f in enumerate(run.frames)
            if i in indices
        ],
    )


def _find_plates(run: Run, indices: range) -> dict[int, Path]:
    plates = {index: path for index in indices if (path := run.plate(index))}
    if not plates:
        _log.warning("This run holds no footage, so the bake gets no plate")
    elif lost := set(indices) - plates.keys():
        raise GeodgsError(f"{run.folder} has lost the picture of frame {min(lost)}: omit --plate")
    return plates


def _find_lens(run: Run) -> "tuple[Lens, LensMap] | tuple[None, None]":
    distortion = run.record.distortion
    if distortion is None or distortion.is_pinhole:
        return None, None
    from geodgs_export.lens_map import LensMap

    lens_map = LensMap(distortion)
    return Lens(distortion=distortion, overscan=lens_map.overscan, map=_LENS_MAP), lens_map


def _file_sizes(
    manifest: Manifest, writers: dict[str, tuple[Part, _Writer]], plates: dict[int, Path]
) -> dict[str, int]:
    sizes = {file_name(_PLATE, index): path.stat().st_size for index, path in plates.items()}
    for files, (_, writer) in writers.items():
        sizes |= {file_name(files, frame.index): writer.file_size for frame in manifest.frames}
    if manifest.usd:
        sizes[manifest.usd] = sum(
            sizes[layer.files]
            + (layer.count * len(manifest.frames) * _POSE_BYTES if layer.motion_prim else 0)
            for layer in manifest.layers
        )
    return sizes
