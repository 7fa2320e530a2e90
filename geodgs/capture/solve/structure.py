"""Cameras from COLMAP's global mapper, which needs no order and no first guess.

This module is imported only in a child process (see geodgs.io.child), and works in its folder.
"""

import numpy as np
import pycolmap

from geodgs.capture.solve.types import MIN_MATCHES, Tracks

_DATABASE = "matches.db"
_TRACKS_PER_FRAME = 40
_MAX_ERROR_PX = 1.5


def _write_database(
    tracks: Tracks, size: tuple[int, int], focal: float, pairs: list[tuple[int, int]]
) -> None:
    """An image's id is its frame number plus one."""
    params = [focal, size[0] / 2, size[1] / 2, 0]
    camera = pycolmap.Camera(
        camera_id=1, model="SIMPLE_RADIAL", width=size[0], height=size[1], params=params
    )
    options = pycolmap.TwoViewGeometryOptions(detect_watermark=False, min_num_inliers=MIN_MATCHES)
    options.ransac.mergedict(
        {"max_error": _MAX_ERROR_PX, "min_num_trials": 30, "max_num_trials": 300, "random_seed": 0}
    )
    with pycolmap.Database.open(_DATABASE) as database, pycolmap.DatabaseTransaction(database):
        database.write_camera(camera, use_camera_id=True)
        rig = pycolmap.Rig(rig_id=1)
        rig.add_ref_sensor(camera.sensor_id)
        database.write_rig(rig, use_rig_id=True)
        for number in tracks.frames.tolist():
            image = pycolmap.Image(name=str(number), camera_id=1, image_id=number + 1)
            database.write_image(image, use_image_id=True)
            frame = pycolmap.Frame(frame_id=number + 1, rig_id=1)
            frame.add_data_id(image.data_id)
            database.write_frame(frame, use_frame_id=True)
            database.write_keypoints(number + 1, tracks.at(number).xy.astype(np.float32))
        for a, b in pairs:
            if len(matches := np.stack(tracks.shared(a, b), 1).astype(np.uint32)) >= MIN_MATCHES:
                ends = camera, tracks.at(a).xy, camera, tracks.at(b).xy
                geometry = pycolmap.estimate_two_view_geometry(*ends, matches, options)
                database.write_matches(a + 1, b + 1, matches)
                database.write_two_view_geometry(a + 1, b + 1, geometry)


def reconstruct(
    tracks: Tracks, size: tuple[int, int], focal: float, pairs: list[tuple[int, int]]
) -> tuple[float, dict[int, np.ndarray]]:
    """The focal length, and (3, 4) camera to world for the frames of the largest connected part."""
    _write_database(tracks, size, focal, pairs)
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
