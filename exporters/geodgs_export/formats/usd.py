"""One USD file with the camera and every layer, time-sampled by frame number."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from pxr import Gf, Sdf, Tf, Usd, UsdGeom, UsdVol, Vt

from geodgs.errors import GeodgsError
from geodgs.geometry.camera import OPENGL_TO_OPENCV
from geodgs.geometry.splats import Splats
from geodgs.render.looks import Look
from geodgs_export.folder import BakeFolder
from geodgs_export.formats.ply import PlyEncoder
from geodgs_export.formats.writer import AddFrame, Contents, FileWriter, require_finite
from geodgs_export.layers import Part
from geodgs_export.manifest import Manifest

_NAME = "splats.usdc"
_SORTING = {"depth": UsdVol.Tokens.zDepth, "distance": UsdVol.Tokens.cameraDistance}
_POSE_BYTES, _COLOUR_BYTES = 40, 32  # a splat a frame; its colour and opacity are stored twice
_APERTURE = 0.36  # 36 mm, in the tenths of a scene unit that USD measures lenses in
_FAR = 1e6  # times the near distance


def _by_splat(rows: torch.Tensor) -> np.ndarray:
    return np.ascontiguousarray(rows.cpu().T)


def _vectors(rows: torch.Tensor) -> Vt.Vec3fArray:
    return Vt.Vec3fArray.FromNumpy(_by_splat(rows))


def _motion_prim(part: Part) -> str:
    return f"/Motion/{part.name}"


def _state_colour_space(prim: Usd.Prim, name: str) -> None:
    Usd.ColorSpaceAPI.Apply(prim).CreateColorSpaceNameAttr(name)


class _LayerPrims:
    """A layer as splats, and again as bare points, which Blender reads ten times as fast.

    The file stores equal arrays once, so the points' poses take no room.
    """

    def __init__(self, stage: Usd.Stage, part: Part, splats: Splats, look: Look) -> None:
        field = UsdVol.ParticleField3DGaussianSplat.Define(stage, f"/Splats/{part.name}")
        field.CreateSortingModeHintAttr(_SORTING[look.order])
        # Harmonics give sRGB values for either target: the targets differ in how they blend them.
        _state_colour_space(field.GetPrim(), Gf.ColorSpaceNames.SRGBRec709)
        field.CreateRadianceSphericalHarmonicsDegreeAttr(splats.sh_degree)
        self._sh_rest, self._radiance = splats.sh_rest, None
        self._opacities = field.CreateOpacitiesAttr()
        self._harmonics = field.CreateRadianceSphericalHarmonicsCoefficientsAttr()
        self._extent = field.CreateExtentAttr()
        self._poses = [
            (field.CreatePositionsAttr(), field.CreateScalesAttr(), field.CreateOrientationsAttr())
        ]
        if part.moves:
            points = UsdGeom.Points.Define(stage, _motion_prim(part))
            create = UsdGeom.PrimvarsAPI(points).CreatePrimvar
            scale = create("scale", Sdf.ValueTypeNames.Float3Array, "vertex")
            rotation = create("rotation", Sdf.ValueTypeNames.QuatfArray, "vertex")
            self._poses.append((points.CreatePointsAttr(), scale, rotation))
            if part.has_lifespans:
                # As Blender's own attribute. It reads no float4 primvar, so this one is a colour.
                self._radiance = create("radiance:base", Sdf.ValueTypeNames.Color4fArray, "vertex")
                _state_colour_space(points.GetPrim(), Gf.ColorSpaceNames.Data)
        else:
            self._set_pose(splats, Usd.TimeCode.Default())
        if not part.has_lifespans:
            self._set_colours(splats, Usd.TimeCode.Default())

    def add_frame(self, splats: Splats, time: Usd.TimeCode) -> None:
        self._set_pose(splats, time)
        if self._radiance is not None:
            self._set_colours(splats, time)
            radiance = torch.cat([splats.sh_dc, splats.opacity_logit.sigmoid()])
            self._radiance.Set(Vt.Vec4fArray.FromNumpy(_by_splat(radiance)), time)

    def _set_colours(self, splats: Splats, time: Usd.TimeCode) -> None:
        require_finite(opacity_logit=splats.opacity_logit, sh_dc=splats.sh_dc)
        opacities = splats.opacity_logit[0].sigmoid().cpu().numpy()
        self._opacities.Set(Vt.FloatArray.FromNumpy(opacities), time)
        rest = self._sh_rest.reshape(3, len(self._sh_rest) // 3, len(splats))
        terms = torch.cat([splats.sh_dc[:, None], rest], 1).transpose(1, 2).flatten(1)
        self._harmonics.Set(_vectors(terms), time)

    def _set_pose(self, splats: Splats, time: Usd.TimeCode) -> None:
        position, scale, xyzw = (
            splats.position,
            splats.log_scale.exp(),
            splats.quat_wxyz.roll(-1, 0),
        )
        require_finite(position=position, scale=scale, rotation=xyzw)
        rotations = Vt.QuatfArray.FromNumpy(_by_splat(xyzw))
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
        pose = Gf.Matrix4d((camera.camera_to_world @ OPENGL_TO_OPENCV).T.tolist())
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
def _writing(path: Path, manifest: Manifest) -> Iterator[Usd.Stage]:
    try:
        stage = _new_stage(path, manifest)
        try:
            yield stage
            _add_camera(stage, manifest)
            stage.Save()
        finally:
            stage.GetRootLayer().Clear()  # unmaps the file: Windows cannot move a mapped one
    except Tf.ErrorException as error:
        raise GeodgsError(f"cannot write the USD file: {error.args[0].commentary}") from error


class UsdWriter:
    """Beside the USD file, each layer has one PLY file, from which Blender takes its harmonics."""

    def __init__(self, contents: Contents) -> None:
        self._look, self._parts = contents.look, []
        layers, encoders = [], {}
        for part in contents.parts:
            splats, layer = contents.middle[part.rows], part.layer(f"{part.name}.ply")
            layers.append(layer.replace(motion_prim=_motion_prim(part)) if part.moves else layer)
            encoders[layer.files] = part, PlyEncoder(splats)
            is_all_slots = part.has_lifespans and not splats.sh_rest.any()
            if is_all_slots and not contents.is_degree_chosen:  # or each frame would hold the zeros
                splats = replace(splats, sh_rest=splats.sh_rest[:0])
            self._parts.append((part, splats))
        self.entries = {"layers": layers, "usd": _NAME}
        self._plys = FileWriter({}, encoders, contents.middle)

    def file_sizes(self, manifest: Manifest) -> dict[str, int]:
        sizes = self._plys.file_sizes(manifest)
        frame = sum(
            part.count * (_POSE_BYTES + part.has_lifespans * (_COLOUR_BYTES + 4 * len(own.sh_rest)))
            for part, own in self._parts
            if part.moves
        )
        return sizes | {_NAME: sum(sizes.values()) + frame * len(manifest.frames)}

    @contextmanager
    def open(self, folder: BakeFolder, manifest: Manifest) -> Iterator[AddFrame]:
        def add_frame(index: int, splats: Splats) -> None:
            for part, layer in prims:
                if part.moves:
                    layer.add_frame(splats[part.rows], Usd.TimeCode(index))
            stage.Save()  # which frees the frame's arrays

        with (
            self._plys.open(folder, manifest),
            folder.adding(_NAME) as path,
            _writing(path, manifest) as stage,
        ):
            prims = [(part, _LayerPrims(stage, part, own, self._look)) for part, own in self._parts]
            yield add_frame
