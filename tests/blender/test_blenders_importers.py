"""A bake's files, opened by Blender alone."""

import numpy as np
import torch

from export.staged_run import StagedRun, assert_same_splats, looking_from, storable_splats
from geodgs import Splats
from geodgs_export.bake import bake


def as_splats(attributes):
    rows = {name: torch.tensor(values).T for name, values in attributes.items()}
    rest = torch.stack([rows[f"radiance:sh_{i}"] for i in range(15)], 1).flatten(0, 1)
    base = rows["radiance:base"]
    return Splats(
        rows["position"], rows["rotation"], rows["scale"].log(), base[3:].logit(), base[:3], rest
    )


def test_every_format_arrives_upright_and_the_usd_camera_lines_up(blender, tmp_path):
    cameras = [looking_from((i, -4, 2)).replace(cx=27, cy=29) for i in range(3)]
    run = StagedRun(tmp_path / "run", storable_splats(40, 3), moving_count=40, cameras=cameras)
    names = {"ply": "frame_0002.ply", "spz": "frame_0002.spz", "usd": "splats.usdc"}
    for file_format in names:
        bake(run, tmp_path / file_format, file_format=file_format)
    splats, camera = run.splats(run.frames[2].time), cameras[2]
    result = blender.call(
        "importers.import_each",
        addon=False,
        files={name: tmp_path / name / file for name, file in names.items()},
        frame=2,
        points=splats.position.T.tolist(),
        size=[camera.width, camera.height],
    )
    for name in names:
        assert_same_splats(as_splats(result[name]), splats, quantised=name == "spz")
    x, y, z = camera.world_to_camera[:3] @ np.vstack([splats.position, np.ones(40)])
    pixels = [camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy]
    np.testing.assert_allclose(np.transpose(result["pixels"]), pixels, atol=0.01)
