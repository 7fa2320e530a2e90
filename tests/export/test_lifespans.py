"""Runs whose moving splats come and go."""

import json

import numpy as np
import pytest
import torch
import trimesh
from pxr import Usd, UsdGeom, UsdVol
from staged_run import (
    RADIUS,
    BlinkingRun,
    StagedRun,
    assert_same_splats,
    ball_centre,
    joined,
    storable_splats,
)
from test_other_readers import splat_transform

from geodgs import LOOKS, load_run, render_splats
from geodgs.evaluate.metrics import psnr
from geodgs_export.bake import bake
from geodgs_export.manifest import Manifest
from geodgs_export.ply import read_ply


@pytest.fixture
def run(tmp_path):
    return BlinkingRun(tmp_path / "run", storable_splats(60, 2), moving_count=40)


@pytest.mark.parametrize("layers", ["merged", "split"])
def test_each_ply_frame_has_its_own_colours_and_opacities(run, tmp_path, layers):
    bake(run, tmp_path / "b", layers=layers)
    static = [read_ply(path) for path in (tmp_path / "b").glob("static*")]
    assert len(static) == (layers == "split")
    for index, frame in enumerate(run.frames):
        found = joined(read_ply(tmp_path / "b" / f"frame_000{index}.ply"), *static)
        assert_same_splats(found, run.splats(frame.time))


@pytest.mark.parametrize(("layers", "index"), [("merged", 1), ("subject", 4)])
def test_each_spz_frame_has_its_own_colours_and_opacities(run, tmp_path, layers, index):
    for name in "ply", "spz":
        bake(run, tmp_path / name, file_format=name, layers=layers, target="viewer")
    found = splat_transform(tmp_path / "spz" / f"frame_000{index}.spz")
    assert_same_splats(found, read_ply(tmp_path / "ply" / f"frame_000{index}.ply"), quantised=True)


@pytest.mark.parametrize(
    ("layers", "sh_degree", "terms"), [("split", None, 1), ("split", 3, 16), ("merged", None, 9)]
)
def test_usd_samples_colours_and_opacities(run, tmp_path, layers, sh_degree, terms):
    layer = bake(run, tmp_path / "b", file_format="usd", layers=layers, sh_degree=sh_degree).layers[
        0
    ]
    stage = Usd.Stage.Open(str(tmp_path / "b" / "splats.usdc"))
    field = UsdVol.ParticleField3DGaussianSplat.Get(stage, f"/Splats/{layer.name}")
    radiance = UsdGeom.PrimvarsAPI.Get(stage, layer.motion_prim).GetPrimvar("radiance:base")
    assert (field.GetRadianceSphericalHarmonicsDegreeAttr().Get() + 1) ** 2 == terms
    assert (radiance.GetTypeName(), radiance.GetInterpolation()) == ("color4f[]", "vertex")
    for index, frame in enumerate(run.frames):
        own = run.splats(frame.time)[: layer.count]
        expected = torch.cat([own.sh_dc, own.opacity_logit.sigmoid()]).T
        harmonics = np.array(field.GetRadianceSphericalHarmonicsCoefficientsAttr().Get(index))
        harmonics = harmonics.reshape(layer.count, terms, 3)
        np.testing.assert_allclose(radiance.Get(index), expected, atol=1e-6)
        np.testing.assert_allclose(field.GetOpacitiesAttr().Get(index), expected[:, 3], atol=1e-6)
        np.testing.assert_allclose(harmonics[:, 0], expected[:, :3], atol=1e-6)
        assert not harmonics[:40, 1:].any() and harmonics[40:, 1:].all()
    if layers == "split":
        static = stage.GetPrimAtPath("/Splats/static").GetAttributes()
        assert not any(attribute.GetNumTimeSamples() for attribute in static)


def test_a_lower_degree_keeps_the_colours_of_slots_and_of_static_splats(run, tmp_path):
    bake(run, tmp_path / "b", frames="4:", sh_degree=0)
    bake(StagedRun(run.folder, run.rest, 40), tmp_path / "plain", frames="4:", sh_degree=0)
    found, plain = (read_ply(tmp_path / name / "frame_0004.ply") for name in ("b", "plain"))
    assert found.sh_degree == 0
    torch.testing.assert_close(found.sh_dc[:, :40], run.rest.sh_dc[:, :40].roll(1, 0))
    torch.testing.assert_close(found.sh_dc[:, 40:], plain.sh_dc[:, 40:])


def test_only_a_bake_with_lifespans_needs_version_2(run, tmp_path):
    def manifest(run, name):
        written = bake(run, tmp_path / name, frames=":1", layers="split")
        assert Manifest.read(tmp_path / name / "manifest.json") == written
        found = json.loads((tmp_path / name / "manifest.json").read_text())
        return found["version"], [layer.get("lifespans") for layer in found["layers"]]

    assert manifest(run, "slots") == (2, [True, None])
    assert manifest(StagedRun(run.folder, run.rest, 40), "plain") == (1, [None, None])


def test_the_proxy_is_built_from_the_splats_that_show(tmp_path):
    manifest = bake(BlinkingRun(tmp_path / "run"), tmp_path / "b", layers="subject", proxy=True)
    assert manifest.proxies == ["proxy/subject_####.ply"]
    for index in 0, 4:
        ball = trimesh.load(tmp_path / "b" / "proxy" / f"subject_000{index}.ply")
        radii = np.linalg.norm(ball.vertices - ball_centre(index), axis=1)
        assert np.abs(radii - RADIUS).max() < 0.07
        assert ball.is_watertight and 1 < ball.volume / (4 / 3 * np.pi * RADIUS**3) < 1.4
    assert b"element vertex 0\n" in (tmp_path / "b" / "proxy" / "subject_0002.ply").read_bytes()


@pytest.fixture(scope="module")
def trained(video_run):
    return load_run(video_run, "cpu")


@pytest.mark.parametrize("target", LOOKS)
def test_a_baked_frame_renders_as_the_run_does(trained, tmp_path, target):
    manifest = bake(trained, tmp_path, frames="12:14", layers="split", target=target)
    for baked in manifest.frames:
        names = f"frame_{baked.index:04d}.ply", "static.ply"
        splats = joined(*(read_ply(tmp_path / name) for name in names))
        found = render_splats(splats, baked.camera, LOOKS[target]).rgba
        assert (
            psnr(found, trained.render(trained.frames[baked.index].camera, baked.time, target).rgba)
            > 50
        )


def test_a_trained_run_s_spz_looks_as_its_ply_does(trained, tmp_path):
    for name in "ply", "spz":
        bake(
            trained,
            tmp_path / name,
            frames="12:13",
            file_format=name,
            layers="merged",
            target="viewer",
        )
    found = splat_transform(tmp_path / "spz" / "frame_0012.spz")
    expected = read_ply(tmp_path / "ply" / "frame_0012.ply")
    camera = bake(trained, tmp_path / "camera", frames="12:13", target="viewer").frames[0].camera
    assert len(found) == len(expected)
    assert psnr(*(render_splats(s, camera, LOOKS["viewer"]).rgba for s in (found, expected))) > 40


def test_a_trained_run_s_usd_holds_each_frame_s_slots(trained, tmp_path):
    manifest = bake(trained, tmp_path, frames="11:14", file_format="usd", layers="subject")
    stage = Usd.Stage.Open(str(tmp_path / "splats.usdc"))
    field = UsdVol.ParticleField3DGaussianSplat.Get(stage, "/Splats/subject")
    for frame in manifest.frames:
        own = trained.splats(frame.time)[: trained.subject_count]
        for attribute, expected in (
            (field.GetPositionsAttr(), own.position.T),
            (field.GetOpacitiesAttr(), own.opacity_logit[0].sigmoid()),
            (field.GetRadianceSphericalHarmonicsCoefficientsAttr(), own.sh_dc.T),
        ):
            np.testing.assert_allclose(attribute.Get(frame.index), expected, atol=1e-5)
