"""One USD file with the camera and every layer, time-sampled by frame number."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from pxr import Gf, Sdf, Tf, Usd, UsdGeom, UsdVol, Vt

from geodgs.errors import GeodgsError
from geodgs.geometry.splats import Splats
from geodgs_export.formats.encoding import require_finite
from geodgs_export.layers import Part
from geodgs_export.manifest import Manifest

_APERTURE = 0.36  # 36 mm, in the tenths of a scene unit that USD measures lenses in
_FAR = 1e6  # times the near distance
_USD_TO_OPENCV_AXES = np.diag([1.0, -1, -1, 1])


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


def _add_camera(stage: Usd.Stage, manifest: Manifest) -> None:
    prim, first = UsdGeom.Camera.Define(stage, "/Splats/camera"), manifest.frames[0].camera
    prim.CreateClippingRangeAttr(Gf.Vec2f(first.near, _FAR * first.near))
    prim.CreateHorizontalApertureAttr(_APERTURE)
    attributes = (
        prim.AddTransformOp(),
        prim.CreateFocalLengthAttr(),
        prim.CreateVerticalApertureAttr(),
        prim.CreateHorizontalApertureOffsetAttr(),
        prim.CreateVerticalApertureOffsetAttr(),
    )
    rows = []
    for camera in (frame.camera for frame in manifest.frames):
        focal = camera.fx * _APERTURE / camera.width
        pose = Gf.Matrix4d((camera.camera_to_world @ _USD_TO_OPENCV_AXES).T.tolist())
        across = (camera.width / 2 - camera.cx) * focal / camera.fx
        up = (camera.cy - camera.height / 2) * focal / camera.fy
        rows.append((pose, focal, camera.height * focal / camera.fy, across, up))
    for attribute, values in zip(attributes, zip(*rows, strict=True), strict=True):
        if all(value == values[0] for value in values):
            attribute.Set(values[0])
        else:
            for frame, value in zip(manifest.frames, values, strict=True):
                attribute.Set(value, frame.index)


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
    """Yields a function that adds a frame."""

    def add(index: int, splats: Splats) -> None:
        for part in parts:
            if part.moves:
                prims[part.name].pose(splats[part.rows], Usd.TimeCode(index))
        stage.Save()  # which frees the frame's arrays

    try:
        stage = _new_stage(path, manifest)
        try:
            prims = {part.name: _LayerPrims(stage, part, first[part.rows]) for part in parts}
            yield add
            _add_camera(stage, manifest)
            stage.Save()
        finally:
            stage.GetRootLayer().Clear()  # unmaps the file: Windows cannot move a mapped one
    except Tf.ErrorException as error:
        raise GeodgsError(f"cannot write the USD file: {error.args[0].commentary}") from error
