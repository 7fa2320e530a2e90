"""Seeded round trips of every format, through readers that we did not write."""

import gzip
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from pxr import Gf, Usd, UsdGeom, UsdVol
from staged_run import StagedRun, assert_same_splats, looking_from, storable_splats

from geodgs import LOOKS, GeodgsError, Splats, load_run, render_splats
from geodgs.evaluate.metrics import psnr
from geodgs_export.bake import bake
from geodgs_export.ply import read_ply, write_ply

SCRIPT = (
    Path(__file__).parents[2] / ".venv-node/node_modules/@playcanvas/splat-transform/bin/cli.mjs"
)
CASES = [(0, 1, 1.0), (1, 17, 0.05), (2, 300, 100.0), (3, 1000, 1.0)]  # degree, count, size


def splat_transform(path, *actions):
    if not (shutil.which("node") and SCRIPT.exists()):
        pytest.skip("`python quickstart.py test` installs splat-transform, where there is npm")
    table = path.parent.with_suffix(".csv")
    subprocess.run(["node", SCRIPT, path, *actions, table], check=True, capture_output=True)
    names, *lines = (line.split(",") for line in table.read_text().splitlines())
    columns = dict(zip(names, np.array(lines, np.float32).T, strict=True))

    def rows(*chosen):
        return torch.tensor(np.reshape([columns[n] for n in chosen], (-1, len(lines)))).float()

    def numbered(prefix):
        return rows(*(f"{prefix}{i}" for i in range(sum(n.startswith(prefix) for n in names))))

    colours = numbered("f_dc_"), numbered("f_rest_")
    return Splats(rows(*"xyz"), numbered("rot_"), numbered("scale_"), rows("opacity"), *colours)


def still_run(folder, splats):
    return StagedRun(folder / "run", splats, moving_count=len(splats))


@pytest.mark.parametrize(("degree", "count", "size"), CASES)
def test_splat_transform_reads_the_same_splats_from_ply_and_spz(tmp_path, degree, count, size):
    run = still_run(tmp_path, storable_splats(count, degree, seed=degree, size=size))
    for file_format in "ply", "spz":
        bake(run, tmp_path / file_format, frames=":1", file_format=file_format, target="viewer")
    ours = read_ply(tmp_path / "ply" / "frame_0000.ply")
    assert_same_splats(splat_transform(tmp_path / "ply" / "frame_0000.ply"), ours)
    assert_same_splats(splat_transform(tmp_path / "spz" / "frame_0000.spz"), ours, quantised=True)


def test_splat_transform_turns_rotations_and_harmonics_as_we_do(tmp_path):
    run = still_run(tmp_path, storable_splats(50, 3))
    for target in "blender", "viewer":
        bake(run, tmp_path / target, frames=":1", target=target)
    # Its axes are the file's after a half turn about z, which reverses a turn about x.
    turned = splat_transform(tmp_path / "blender" / "frame_0000.ply", "--rotate=-90,0,0")
    assert_same_splats(read_ply(tmp_path / "viewer" / "frame_0000.ply"), turned)


def test_a_trained_run_looks_the_same_from_spz(tiny_run, tmp_path):
    run = load_run(tiny_run)
    [frame] = bake(run, tmp_path / "b", frames="9:10", file_format="spz", target="viewer").frames
    splats = splat_transform(tmp_path / "b" / "frame_0009.spz")
    own = run.render(run.frames[9].camera, frame.time, "viewer")
    assert psnr(render_splats(splats, frame.camera, LOOKS["viewer"]).blended, own.blended) > 42


def test_spz_is_one_gzip_stream_of_version_3_without_a_name_or_a_date(tmp_path):
    bake(still_run(tmp_path, storable_splats(9, 1)), tmp_path / "b", frames=":1", file_format="spz")
    packed = (tmp_path / "b" / "frame_0000.spz").read_bytes()
    data = gzip.decompress(packed)  # which checks the checksum and the length
    assert packed[3:8] == bytes(5)
    assert data[:13] == b"NGSP\3\0\0\0\x09\0\0\0\1" and len(data) == 16 + 9 * (20 + 9)


def test_splats_that_have_shrunk_away_do_not_make_a_scene_too_small_for_spz(tmp_path):
    splats = storable_splats(99, 0)
    splats.log_scale[:, :20] = -30
    manifest = bake(still_run(tmp_path, splats), tmp_path / "b", frames=":1", file_format="spz")
    assert manifest.layers[0].count == 99


@pytest.mark.parametrize(
    ("size", "offset", "cause"), [(1e-4, 0, "this small"), (1e5, 0, "this large"), (1, 1e6, "far")]
)
def test_a_scene_that_spz_would_spoil_is_refused(tmp_path, size, offset, cause):
    splats = storable_splats(99, 0, size=size)
    run = still_run(tmp_path, replace(splats, position=splats.position + offset))
    with pytest.raises(GeodgsError, match=cause):
        bake(run, tmp_path / "b", file_format="spz")
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize(("degree", "count", "size"), [*CASES, (1, 0, 1.0)])
def test_ply_round_trip(tmp_path, degree, count, size):
    splats = storable_splats(count, degree, seed=count, size=size)
    write_ply(splats, tmp_path / "a.ply")
    expected = replace(splats, rotation=splats.quat_wxyz)
    torch.testing.assert_close(vars(read_ply(tmp_path / "a.ply")), vars(expected), atol=0, rtol=0)


@pytest.mark.parametrize(("degree", "count", "size"), CASES)
def test_usd_round_trip(tmp_path, degree, count, size):
    run = still_run(tmp_path, storable_splats(count, degree, seed=count, size=size))
    bake(run, tmp_path / "b", file_format="usd")
    stage = Usd.Stage.Open(str(tmp_path / "b" / "splats.usdc"))
    field = UsdVol.ParticleField3DGaussianSplat.Get(stage, "/Splats/moving")

    def rows(attribute):
        return torch.tensor(np.array(attribute.Get(4)).reshape(count, -1).T)

    terms = rows(field.GetRadianceSphericalHarmonicsCoefficientsAttr()).unflatten(0, (-1, 3))
    found = Splats(
        rows(field.GetPositionsAttr()),
        torch.tensor([(q.real, *q.imaginary) for q in field.GetOrientationsAttr().Get(4)]).T,
        rows(field.GetScalesAttr()).log(),
        rows(field.GetOpacitiesAttr()).logit(),
        terms[0],
        terms[1:].transpose(0, 1).flatten(0, 1),
    )
    assert_same_splats(found, run.splats(run.frames[4].time))


@pytest.mark.parametrize("target", ["blender", "viewer"])
def test_the_usd_camera_projects_as_the_runs_does(tmp_path, target):
    cameras = [
        looking_from((i, -4, 2)).replace(fx=60 + 5 * i, fy=75, cx=25, cy=30 - i) for i in range(3)
    ]
    run = StagedRun(tmp_path / "run", storable_splats(9, 0), moving_count=0, cameras=cameras)
    bake(run, tmp_path / "b", file_format="usd", target=target)
    stage = Usd.Stage.Open(str(tmp_path / "b" / "splats.usdc"))
    for index, camera in enumerate(cameras):
        frustum = UsdGeom.Camera.Get(stage, "/Splats/camera").GetCamera(index).frustum
        to_screen = frustum.ComputeViewMatrix() * frustum.ComputeProjectionMatrix()
        for point in run.rest.position.T.tolist():
            across, up, depth = to_screen.Transform(Gf.Vec3d(*point))
            x, y, z, _ = camera.world_to_camera @ [*point, 1]
            pixel = camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy
            assert (32 * (1 + across), 24 * (1 - up)) == pytest.approx(pixel, abs=1e-3)
            assert -1 < depth < 1
