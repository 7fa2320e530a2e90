"""A camera that travels: structure from motion on the keyframes, by COLMAP's global mapper."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pycolmap

from geodgs.capture.solve.matching import MIN_MATCHES, Features, colmap_camera
from geodgs.capture.solve.rotation import USUAL_FOCAL
from geodgs.capture.solve.types import Model, Pair, centred_lens, in_camera
from geodgs.progress import Progress, Reporter

_TRACKS_PER_KEYFRAME = 40  # for the first estimate; all tracks are triangulated afterwards
_STRAY_PX = 2.0  # a point that misses by more in any view may be moving
_MIN_ANGLE_DEGREES = 1.0
_STEPS = 5


def _write_database(
    path: Path,
    size: tuple[int, int],
    features: dict[int, Features],
    pairs: list[tuple[Pair, pycolmap.TwoViewGeometry]],
) -> None:
    """An image's id is its frame number plus one."""
    with pycolmap.Database.open(path) as database, pycolmap.DatabaseTransaction(database):
        camera = colmap_camera(size, USUAL_FOCAL * max(size))
        database.write_camera(camera, use_camera_id=True)
        rig = pycolmap.Rig(rig_id=1)
        rig.add_ref_sensor(camera.sensor_id)
        database.write_rig(rig, use_rig_id=True)
        for number, found in features.items():
            image = pycolmap.Image(name=str(number), camera_id=1, image_id=number + 1)
            database.write_image(image, use_image_id=True)
            frame = pycolmap.Frame(frame_id=number + 1, rig_id=1)
            frame.add_data_id(image.data_id)
            database.write_frame(frame, use_frame_id=True)
            database.write_keypoints(number + 1, found.xy.astype(np.float32))
        for pair, geometry in pairs:
            database.write_matches(pair.first + 1, pair.second + 1, pair.matches)
            database.write_two_view_geometry(pair.first + 1, pair.second + 1, geometry)


def _adjust(scene: pycolmap.Reconstruction, with_distortion: bool) -> None:
    options = pycolmap.BundleAdjustmentOptions(
        refine_extra_params=with_distortion, print_summary=False
    )
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    options.ceres.loss_function_scale = 0.5
    options.ceres.solver_options.max_num_iterations = 20
    options.ceres.solver_options.function_tolerance = 1e-4
    config = pycolmap.BundleAdjustmentConfig()
    for image_id in scene.reg_image_ids():
        config.add_image(image_id)
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    # pycolmap.bundle_adjustment would do the same, but it turns COLMAP's log back on.
    pycolmap.create_default_bundle_adjuster(options, config, scene).solve()


def _model(scene: pycolmap.Reconstruction, size: tuple[int, int]) -> Model:
    focal, _, _, k1 = scene.cameras[1].params
    lens = centred_lens(size, focal, k1)
    ids = np.array(sorted(scene.point3D_ids()), int)
    points = np.array([scene.points3D[i].xyz for i in ids]).reshape(-1, 3)
    poses, rows, misses = {}, {}, {}
    views, worst = np.zeros(len(ids), int), np.zeros(len(ids))
    bearings = np.zeros_like(points)
    for image_id in sorted(scene.reg_image_ids()):
        image, frame = scene.images[image_id], image_id - 1
        seen = image.get_observation_points2D()
        poses[frame] = np.r_[image.cam_from_world().inverse().matrix(), [[0, 0, 0, 1]]]
        row = rows[frame] = np.searchsorted(ids, [point.point3D_id for point in seen])
        xy = np.array([point.xy for point in seen]).reshape(-1, 2)
        projected = lens.project(in_camera(points[row], poses[frame]))
        misses[frame] = np.linalg.norm(projected - xy, axis=1)
        np.maximum.at(worst, row, misses[frame])
        np.add.at(views, row, 1)
        rays = points[row] - poses[frame][:3, 3]
        np.add.at(bearings, row, rays / np.linalg.norm(rays, axis=1, keepdims=True))
    static = (worst < _STRAY_PX) & (views >= 3)
    # The mean of unit rays is shorter the wider they spread, and so the surer the depth.
    spread = 2 * np.arccos((np.linalg.norm(bearings, axis=1) / np.maximum(views, 1)).clip(0, 1))
    measured = spread > np.radians(_MIN_ANGLE_DEGREES) / 2
    anchors = {frame: points[row[static[row]]] for frame, row in rows.items()}
    posed = [frame for frame in poses if len(anchors[frame]) >= MIN_MATCHES]
    error = np.concatenate([misses[frame] for frame in posed]).mean() if posed else np.inf
    model = Model(lens, {frame: poses[frame] for frame in posed}, anchors, float(error))
    return replace(model, points=points[static & measured])


def reconstruct(
    features: dict[int, Features],
    pairs: list[tuple[Pair, pycolmap.TwoViewGeometry]],
    size: tuple[int, int],
    scratch: Path,
    report: Reporter,
) -> list[Model]:
    """The largest connected part, as a pinhole and with radial distortion; [] if there is none."""
    database = scratch / "matches.db"
    report(Progress("solve", 0, _STEPS))
    _write_database(database, size, features, pairs)
    # Its default would drop the thin pairs that hold a blurred or plain stretch together.
    calibration = pycolmap.ViewGraphCalibrationOptions(random_seed=0, relpose_min_num_inliers=15)
    pycolmap.calibrate_view_graph(database, calibration)
    report(Progress("solve", 1, _STEPS))
    options = pycolmap.GlobalPipelineOptions(random_seed=0)
    options.mapper.keep_max_num_tracks = max(_TRACKS_PER_KEYFRAME * len(features), 1000)
    options.mapper.ba_num_iterations = 2
    options.mapper.global_positioning.use_gpu = False
    adjustment = options.mapper.bundle_adjustment
    adjustment.refine_extra_params = adjustment.ceres.use_gpu = False
    adjustment.ceres.solver_options.max_num_iterations = 30
    adjustment.ceres.solver_options.function_tolerance = 1e-4
    scenes = pycolmap.global_mapping(database, scratch, scratch / "sparse", options).values()
    scene = max(scenes, key=lambda scene: scene.num_reg_images(), default=None)
    if scene is None or scene.num_points3D() < MIN_MATCHES:
        return []
    models = []
    for with_distortion in (False, True):
        report(Progress("solve", 3 + with_distortion, _STEPS))
        _adjust(scene, with_distortion)
        models.append(_model(scene, size))
    return models
