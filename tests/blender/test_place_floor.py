import sys

import numpy as np
import pytest

from capture.synthetic_footage import FOCAL, SIZE, film, with_subject, write_images, write_video
from geodgs import Camera, load_run
from reference import looking


def test_a_placed_floor_and_a_height_give_the_cameras_true_place(blender, tmp_path):
    """A tripod shot, which by itself tells neither its lens nor its tilt nor its size."""
    pose, lens = looking((0, -4, 2.5), (0, 0, 0.3)), {"fx": FOCAL, "fy": FOCAL, "cx": 128, "cy": 80}
    camera = Camera(width=SIZE[0], height=SIZE[1], camera_to_world=pose, **lens)
    rug = np.array([(-1, -0.4, 0), (0.6, -1, 0), (1.2, 0.6, 0), (-0.4, 1.2, 0)])
    head, foot = camera.bearings(np.array([(128, 20), (128, 150)]))
    height = 2.5 - 2.5 * (head[2] / head[1]) / (foot[2] / foot[1])  # of the card, if it stands
    room = film(pose)
    pictures, masks = zip(*(with_subject(room, 85 + 7 * i) for i in range(6)), strict=True)
    depths = [np.full(SIZE[::-1], 4000, np.uint16) - 5 * mask.astype(np.uint16) for mask in masks]
    settings = {
        "source": write_video(tmp_path / "tripod.mp4", pictures),
        "masks": "FOLDER",
        "mask_folder": write_images(tmp_path / "masks", masks),
        "depth_folder": write_images(tmp_path / "depths", depths),
        "subject_height": height,
        "subject_distance": 9,  # from an earlier try
    }
    settings |= {"quality": "draft", "steps": 20, "max_size": 64, "camera_motion": "fixed"}
    settings |= {"use_range": True, "first": 2, "last": 6, "output": tmp_path / "output"}
    result = blender.call(
        "picking.place_floor_and_train",
        python=sys.executable,
        settings=settings,
        frame=3,
        corners=camera.project(rug)[0].tolist(),
    )
    assert all("cross" in text for text in result["crossed"])
    assert result["narrowed"].startswith("The floor is placed on frame 3")
    assert result["state"] == "done", result["log"]
    run = load_run(tmp_path / "output" / "run")
    found = run.frames[0].camera
    assert run.record.source.selection.depths == str(tmp_path / "depths")
    assert found.fx / found.width == pytest.approx(FOCAL / SIZE[0], rel=0.02)
    assert found.forward[2] == pytest.approx(camera.forward[2], abs=0.01)
    assert found.position[2] == pytest.approx(2.5, rel=0.05)
