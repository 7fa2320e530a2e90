"""Reading a model with pycolmap. Only a child process may import this: see io/child.py."""

from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from geodgs.capture.datasets.colmap_files import LensModels, copy_model
from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.io.files import validate
from geodgs.limits import require_within

_SAME_AS_OURS = {
    "opencv": "SIMPLE_PINHOLE PINHOLE SIMPLE_RADIAL RADIAL OPENCV FULL_OPENCV",
    "fisheye": "SIMPLE_FISHEYE FISHEYE SIMPLE_RADIAL_FISHEYE RADIAL_FISHEYE OPENCV_FISHEYE",
    "thin_prism": "THIN_PRISM_FISHEYE",
}
_OUR_NAMES = {"f": ("fx", "fy"), "k": ("k1",), "sx1": ("s1",), "sy1": ("s2",)}
_FITTED = "fx", "fy", "k1", "k2", "k3", "k4", "k5", "k6", "p1", "p2", "s1", "s2"
_FIT_ERROR = 0.25  # pixels, at most
_WIDEST_SLOPE = 5  # 79 degrees off the axis: a pinhole picture shows no more


def _parameters(camera: pycolmap.Camera) -> list[str]:
    return camera.params_info.replace(",", " ").split()


def _lens_models() -> LensModels:
    models = (model for model in pycolmap.CameraModelId.__members__.values() if int(model) >= 0)
    cameras = (pycolmap.Camera.create_from_model_id(1, model, 1, 1, 1) for model in models)
    return {int(each.model): (each.model_name, _parameters(each)) for each in cameras}


def _fitted(camera: pycolmap.Camera, start: Distortion) -> Distortion | None:
    """Our most general lens, if it can be made to project as `camera` does."""
    from scipy.optimize import least_squares

    pinhole = start.pinhole(np.eye(4)).resized(33, 33)
    rays = pinhole.rays(pinhole.pixel_centres().reshape(-1, 2))
    rays = rays[np.hypot(rays[:, 0], rays[:, 1]) < _WIDEST_SLOPE]
    pixels = camera.img_from_cam(rays)
    if not np.isfinite(pixels).all():
        return None

    def lens(values: np.ndarray) -> Distortion:
        terms = dict(zip(_FITTED, values.tolist(), strict=True))
        return start.model_copy(update=terms | {"model": "thin_prism"})

    first = [getattr(start, name) for name in _FITTED]
    fit = least_squares(lambda x: (lens(x).project(rays) - pixels).ravel(), first, x_scale="jac")
    return lens(fit.x) if np.abs(fit.fun).max() < _FIT_ERROR else None


def _lens(camera: pycolmap.Camera, origin: Path) -> Distortion:
    values: dict[str, Any] = {"width": camera.width, "height": camera.height}
    for name, value in zip(_parameters(camera), camera.params.tolist(), strict=True):
        values |= dict.fromkeys(_OUR_NAMES.get(name, (name,)), value)
    for ours, theirs in _SAME_AS_OURS.items():
        if camera.model_name in theirs.split():
            return validate(Distortion, values | {"model": ours}, origin)
    if camera.is_perspective():
        grid = {name: values[name] for name in ("width", "height", "fx", "fy", "cx", "cy")}
        if lens := _fitted(camera, validate(Distortion, grid, origin)):
            return lens
    raise GeodgsError(
        f"{origin}: the {camera.model_name} lens of camera {camera.camera_id} is not supported; "
        "make pinhole pictures first, as colmap image_undistorter does"
    )


def read_model(images: Path) -> tuple[list[tuple[str, Distortion, np.ndarray, int, int]], Any]:
    """Each picture's name, lens, pose, camera and frame; and the points as (N, 6) xyz and RGB.

    The current folder must be an empty one.
    """
    names, cameras = copy_model(images, Path(), _lens_models()), images.with_stem("cameras")
    try:
        model = pycolmap.Reconstruction(".")
    except IndexError as error:  # a model without rigs has one for each camera, of its number
        lacking = str(error).replace("Rig with", "Camera or rig with")
        raise GeodgsError(f"the COLMAP model in {images.parent} lacks a part: {lacking}") from error
    except ValueError as error:
        cause = " ".join(str(error).split())[:200]
        raise GeodgsError(f"the COLMAP model in {images.parent} is damaged: {cause}") from error
    require_within(model.num_points3D(), "points", images.with_stem("points3D"))
    posed = [image for image in model.images.values() if image.has_pose]
    lenses = {i: _lens(model.cameras[i], cameras) for i in {image.camera_id for image in posed}}
    pictures = []
    for image in posed:
        name, pose = names.get(image.image_id) or image.name, image.cam_from_world()
        pose.rotation.normalize()
        matrix = np.vstack([pose.inverse().matrix(), [0, 0, 0, 1]])
        if not (np.isfinite(matrix).all() and pose.rotation.norm() > 0):
            raise GeodgsError(f"{images}: the pose of {name} is not a rotation and a translation")
        pictures.append((name, lenses[image.camera_id], matrix, image.camera_id, image.frame_id))
    points = np.empty((model.num_points3D(), 6))
    for row, (_, point) in zip(points, sorted(model.points3D.items()), strict=True):
        row[:3], row[3:] = point.xyz, point.color
    return pictures, points
