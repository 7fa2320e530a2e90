"""One USD file with every layer, time-sampled by the run's frame numbers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from pxr import Sdf, Tf, Usd, UsdGeom, UsdVol, Vt

from geodgs.errors import GeodgsError
from geodgs.files import atomic_path
from geodgs.splats import Splats
from geodgs_export.layers import Part
from geodgs_export.manifest import Manifest
from geodgs_export.ply import require_finite


def _vectors(rows: torch.Tensor) -> Vt.Vec3fArray:
    return Vt.Vec3fArray.FromNumpy(np.ascontiguousarray(rows.cpu().T))


class _LayerPrims:
    """A layer as splats, and again as bare points, which Blender reads ten times as fast.

    The file stores equal arrays once, so the points take no room.
    """

    def __init__(self, stage: Usd.Stage, part: Part, splats: Splats) -> None:
        field = UsdVol.ParticleField3DGaussianSplat.Define(stage, f"/Splats/{part.name}")
        field.CreateOpacitiesAttr(
            Vt.FloatArray.FromNumpy(splats.opacity_logit[0].sigmoid().cpu().numpy())
        )
        rest = splats.sh_rest.reshape(3, -1, len(splats))
        by_splat = torch.cat([splats.sh_dc[:, None], rest], 1).transpose(1, 2).flatten(1)
        field.CreateRadianceSphericalHarmonicsDegreeAttr(splats.sh_degree)
        field.CreateRadianceSphericalHarmonicsCoefficientsAttr(_vectors(by_splat))
        self._extent = field.CreateExtentAttr()
        self._poses = [
            (field.CreatePositionsAttr(), field.CreateScalesAttr(), field.CreateOrientationsAttr())
        ]
        if part.moves:
            points = UsdGeom.Points.Define(stage, part.motion_prim)
            create = UsdGeom.PrimvarsAPI(points).CreatePrimvar
            scale = create("scale", Sdf.ValueTypeNames.Float3Array, "vertex")
            rotation = create("rotation", Sdf.ValueTypeNames.QuatfArray, "vertex")
            self._poses.append((points.CreatePointsAttr(), scale, rotation))
        else:
            self.pose(splats, Usd.TimeCode.Default())

    def pose(self, splats: Splats, time: Usd.TimeCode) -> None:
        position, scale, xyzw = (
            splats.position,
            splats.log_scale.exp(),
            splats.quat_wxyz.roll(-1, 0),
        )
        require_finite(position=position, scale=scale, rotation=xyzw)
        rotations = Vt.QuatfArray.FromNumpy(np.ascontiguousarray(xyzw.cpu().T))
        values = _vectors(position), _vectors(scale), rotations
        for attributes in self._poses:
            for attribute, value in zip(attributes, values, strict=True):
                attribute.Set(value, time)
        reach = 3 * scale.amax(0)
        corners = torch.stack([(position - reach).amin(1), (position + reach).amax(1)], 1)
        self._extent.Set(_vectors(corners), time)


def _new_stage(path: Path, manifest: Manifest) -> Usd.Stage:
    stage = Usd.Stage.Open(Sdf.Layer.New(Sdf.FileFormat.FindById("usdc"), str(path.absolute())))
    stage.SetTimeCodesPerSecond(manifest.fps)
    stage.SetFramesPerSecond(manifest.fps)
    stage.SetStartTimeCode(manifest.frames[0].index)
    stage.SetEndTimeCode(manifest.frames[-1].index)
    UsdGeom.SetStageUpAxis(stage, UsdGeom.Tokens.z)
    UsdGeom.SetStageMetersPerUnit(stage, 1)
    root = UsdGeom.Xform.Define(stage, "/Splats")
    stage.SetDefaultPrim(root.GetPrim())
    if manifest.axes.up == "-Y":
        root.AddRotateXOp().Set(-90)
    UsdGeom.Scope.Define(stage, "/Motion").MakeInvisible()
    return stage


@contextmanager
def usd_writer(
    path: Path, manifest: Manifest, parts: Sequence[Part], first: Splats
) -> Iterator[Callable[[int, Splats], None]]:
    """Yields a function that adds a frame. The file appears once all are in."""

    def add(index: int, splats: Splats) -> None:
        for part in parts:
            if part.moves:
                prims[part.name].pose(splats[part.rows], Usd.TimeCode(index))
        stage.Save()  # which frees the frame's arrays

    with atomic_path(path) as partial:
        try:
            stage = _new_stage(partial, manifest)
            prims = {part.name: _LayerPrims(stage, part, first[part.rows]) for part in parts}
            yield add
            stage.GetRootLayer().Clear()  # unmaps the file: Windows cannot rename a mapped one
        except Tf.ErrorException as error:
            raise GeodgsError(f"cannot write {path}: {error.args[0].commentary}") from error
