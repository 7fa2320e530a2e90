"""Cameras from COLMAP's mappers, which need no order and no first guess.

This module is imported only in a child process (see geodgs.io.child), and works in its folder.
"""

from collections.abc import Mapping

import numpy as np
import pycolmap

from geodgs.capture.solve.types import MIN_MATCHES, USUAL_FOCAL, Tracks

_DATABASE = "matches.db"
_TRACKS_PER_FRAME = 40
_MAX_ERROR_PX, _NOISE_PX = 1.5, 0.4


def _camera(number: int, size: tuple[int, int], focal: float) -> pycolmap.Camera:
    params = [focal, size[0] / 2, size[1] / 2, 0]
    return pycolmap.Camera(
        camera_id=number + 1, model="SIMPLE_RADIAL", width=size[0], height=size[1], params=params
    )


def _write_database(
    tracks: Tracks, cameras: Mapping[int, pycolmap.Camera], pairs: list[tuple[int, int]]
) -> None:
    """`cameras` are by frame. An image's id is its frame number plus one."""
    options = pycolmap.TwoViewGeometryOptions(detect_watermark=False, min_num_inliers=MIN_MATCHES)
    options.ransac.mergedict(
        {"max_error": _MAX_ERROR_PX, "min_num_trials": 30, "max_num_trials": 300, "random_seed": 0}
    )
    with pycolmap.Database.open(_DATABASE) as database, pycolmap.DatabaseTransaction(database):
        for camera in {camera.camera_id: camera for camera in cameras.values()}.values():
            database.write_camera(camera, use_camera_id=True)
            rig = pycolmap.Rig(rig_id=camera.camera_id)
            rig.add_ref_sensor(camera.sensor_id)
            database.write_rig(rig, use_rig_id=True)
        for number in tracks.frames.tolist():
            own = cameras[number].camera_id
            image = pycolmap.Image(name=str(number), camera_id=own, image_id=number + 1)
            database.write_image(image, use_image_id=True)
            frame = pycolmap.Frame(frame_id=number + 1, rig_id=own)
            frame.add_data_id(image.data_id)
            database.write_frame(frame, use_frame_id=True)
            database.write_keypoints(number + 1, tracks.at(number).xy.astype(np.float32))
        for a, b in pairs:
            if len(matches := np.stack(tracks.shared(a, b), 1).astype(np.uint32)) >= MIN_MATCHES:
                ends = cameras[a], tracks.at(a).xy, cameras[b], tracks.at(b).xy
                geometry = pycolmap.estimate_two_view_geometry(*ends, matches, options)
                database.write_matches(a + 1, b + 1, matches)
                database.write_two_view_geometry(a + 1, b + 1, geometry)


def reconstruct(
    tracks: Tracks, size: tuple[int, int], focal: float, pairs: list[tuple[int, int]]
) -> tuple[float, dict[int, np.ndarray]]:
    """The focal length, and (3, 4) camera to world for the frames of the largest connected part."""
    _write_database(tracks, dict.fromkeys(tracks.frames.tolist(), _camera(0, size, focal)), pairs)
    # Its default would drop the thin pairs that hold a blurred or plain stretch together.
    calibration = pycolmap.ViewGraphCalibrationOptions(random_seed=0, relpose_min_num_inliers=15)
    pycolmap.calibrate_view_graph(_DATABASE, calibration)
    options = pycolmap.GlobalPipelineOptions(random_seed=0)
    options.mapper.keep_max_num_tracks = max(_TRACKS_PER_FRAME * len(set(tracks.frame)), 1000)
    options.mapper.ba_num_iterations = 2
    options.mapper.skip_retriangulation = True
    options.mapper.global_positioning.use_gpu = False
    adjustment = options.mapper.bundle_adjustment
    adjustment.refine_extra_params = adjustment.ceres.use_gpu = False
    adjustment.ceres.solver_options.max_num_iterations = 30
    adjustment.ceres.solver_options.function_tolerance = 1e-4
    scenes = pycolmap.global_mapping(_DATABASE, ".", "sparse", options).values()
    scene = max(scenes, key=lambda scene: scene.num_reg_images(), default=None)
    if scene is None:
        return focal, {}
    poses = {
        i - 1: scene.images[i].cam_from_world().inverse().matrix() for i in scene.reg_image_ids()
    }
    return float(scene.cameras[1].params[0]), poses


def reconstruct_rig(
    tracks: Tracks, owners: list[int], sizes: list[tuple[int, int]], pairs: list[tuple[int, int]]
) -> tuple[dict[int, float], dict[int, np.ndarray], dict[int, np.ndarray]]:
    """By camera, its focal length. By view, its pose, and rows of a place and its point."""
    cameras = [_camera(i, size, USUAL_FOCAL * max(size)) for i, size in enumerate(sizes)]
    _write_database(tracks, {view: cameras[owner] for view, owner in enumerate(owners)}, pairs)
    options = pycolmap.IncrementalPipelineOptions(
        random_seed=0, min_model_size=2, extract_colors=False, ba_refine_extra_params=False
    )
    options.mapper.mergedict(
        {
            "init_min_num_inliers": 50,
            "abs_pose_min_num_inliers": MIN_MATCHES,
            "abs_pose_refine_extra_params": False,
            "filter_max_reproj_error": _MAX_ERROR_PX,
            "init_min_tri_angle": 6,
        }
    )
    options.triangulation.ignore_two_view_tracks = False
    scenes = pycolmap.incremental_mapping(_DATABASE, ".", "sparse", options).values()
    if (scene := max(scenes, key=lambda scene: scene.num_reg_images(), default=None)) is None:
        return {}, {}, {}
    adjustment = pycolmap.BundleAdjustmentOptions(refine_extra_params=False, print_summary=False)
    adjustment.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    adjustment.ceres.loss_function_scale = _NOISE_PX
    pycolmap.bundle_adjustment(scene, adjustment)
    focals, poses, seen = {}, {}, {}
    for i in scene.reg_image_ids():
        image, view = scene.images[i], i - 1
        focals[owners[view]] = float(scene.cameras[image.camera_id].params[0])
        poses[view] = np.r_[image.cam_from_world().inverse().matrix(), [[0, 0, 0, 1]]]
        rows = [
            [*p.xy, *scene.points3D[p.point3D_id].xyz] for p in image.get_observation_points2D()
        ]
        seen[view] = np.reshape(rows, (-1, 5))
    return focals, poses, seen
