"""What was erased and graded in Blender reaches every format."""

import colorsys
import json

import numpy as np
import pytest
import torch
import trimesh
from pxr import Usd, UsdVol
from staged_run import BlinkingRun, StagedRun, assert_same_splats, joined, storable_splats
from test_other_readers import splat_transform

from geodgs import GeodgsError
from geodgs.render.shading import SH_DC, shade
from geodgs_export.bake import bake
from geodgs_export.ply import read_ply

RUN = {"name": "run", "id": "00ff", "step": 1}
GRADE = {"gain": [1.6, 1.2, 0.7], "hue": -0.2, "saturation": 0.6}
# Frames are 0.04 seconds apart, so row 7 is hidden in frames 1 and 2.
ERASED = {
    "moving": {"erased": [{"rows": [0, 3]}, {"start": 0.02, "end": 0.1, "rows": [7]}]},
    "static": {"erased": [{"start": None, "end": None, "rows": [1]}]},
}
KEPT = torch.tensor([row for row in range(60) if row not in (0, 3, 41)])


def write_edits(folder, layers, run=RUN):
    path = folder / "edits.json"
    path.write_text(
        json.dumps({"format": "geodgs-edits", "version": 1, "run": run, "layers": layers})
    )
    return path


def graded(srgb):
    light = np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92) * GRADE["gain"]
    hsv = (colorsys.rgb_to_hsv(*colour) for colour in light)
    light = np.array(
        [colorsys.hsv_to_rgb((h + GRADE["hue"]) % 1, s * GRADE["saturation"], v) for h, s, v in hsv]
    )
    return np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)


@pytest.fixture
def run(tmp_path):
    return StagedRun(tmp_path / "run", storable_splats(60, 1), moving_count=40)


@pytest.mark.parametrize("layers", ["merged", "split", "subject"])
def test_erased_splats_are_left_out_or_hidden_for_their_span(run, tmp_path, layers):
    manifest = bake(run, tmp_path / "b", layers=layers, edits=write_edits(tmp_path, ERASED))
    assert manifest.layers[0].lifespans
    static = [read_ply(path) for path in (tmp_path / "b").glob("static*")]
    for index, frame in enumerate(run.frames):
        expected = run.splats(frame.time)[KEPT[: 38 if layers == "subject" else None]]
        if index in (1, 2):
            expected.opacity_logit[0, 5] = -20
        found = joined(read_ply(tmp_path / "b" / f"frame_000{index}.ply"), *static)
        assert_same_splats(found, expected)


def test_usd_and_spz_have_the_same_edits_as_ply(run, tmp_path):
    layers = {name: own | {"grade": GRADE} for name, own in ERASED.items()}
    options = {"edits": write_edits(tmp_path, layers), "layers": "merged", "target": "viewer"}
    for name in "ply", "usd", "spz":
        bake(run, tmp_path / name, file_format=name, speed=0.5, **options)
    stage = Usd.Stage.Open(str(tmp_path / "usd" / "splats.usdc"))
    field = UsdVol.ParticleField3DGaussianSplat.Get(stage, "/Splats/splats")
    for index, is_hidden in (0, False), (4, True), (6, False):
        ply = read_ply(tmp_path / "ply" / f"frame_000{index}.ply")
        opacities = np.array(field.GetOpacitiesAttr().Get(index))
        assert len(opacities) == 57 and (opacities[5] < 1e-6) == is_hidden
        terms = np.array(field.GetRadianceSphericalHarmonicsCoefficientsAttr().Get(index))
        np.testing.assert_allclose(terms.reshape(57, 4, 3)[:, 0], ply.sh_dc.T, atol=1e-6)
    ply = read_ply(tmp_path / "ply" / "frame_0004.ply")
    assert_same_splats(splat_transform(tmp_path / "spz" / "frame_0004.spz"), ply, quantised=True)


def test_an_erased_subject_gets_no_proxy_while_it_is_gone(tmp_path):
    edits = write_edits(tmp_path, {"subject": {"erased": [{"end": 0.02, "rows": [*range(600)]}]}})
    options = {"frames": ":2", "layers": "subject", "proxy": True, "edits": edits}
    bake(StagedRun(tmp_path / "run"), tmp_path / "b", **options)
    gone, there = (trimesh.load(tmp_path / f"b/proxy/subject_000{i}.ply") for i in range(2))
    assert gone.is_empty and not there.is_empty


def test_slots_are_graded_in_every_frame_and_other_layers_are_not(tmp_path):
    run = BlinkingRun(tmp_path / "run", storable_splats(60, 0), moving_count=40)
    before, run.subject_count = run.rest.sh_dc.clone(), 30
    edits = write_edits(tmp_path, {"subject": {"grade": GRADE}, "others": {"grade": GRADE}})
    assert bake(run, tmp_path / "b", edits=edits).layers[0].subject_count == 30
    for index in 0, 4:
        found = read_ply(tmp_path / "b" / f"frame_000{index}.ply").sh_dc.T.numpy()
        own = run.splats(run.frames[index].time).sh_dc.T.double().numpy()
        expected = graded(SH_DC * own[:40] + 0.5)
        np.testing.assert_allclose(SH_DC * found[:40] + 0.5, expected, atol=1e-4)
        np.testing.assert_allclose(found[40:], own[40:], atol=1e-6)
    assert torch.equal(run.rest.sh_dc, before)


def test_view_dependent_colour_is_graded_as_the_cameras_see_it(run, tmp_path):
    run.rest.sh_dc.mul_(0.6)
    bake(run, tmp_path / "b", edits=write_edits(tmp_path, {"splats": {"grade": GRADE}}))

    def seen(splats):
        pose = torch.tensor(run.frames[4].camera.world_to_camera[:3]).float().flatten()
        return shade(splats.position, splats.sh_dc, splats.sh_rest, pose, linear=False)[0].T.numpy()

    found, own = read_ply(tmp_path / "b" / "frame_0002.ply"), run.splats(run.frames[2].time)
    assert np.abs(seen(found) - graded(seen(own))).max() < 0.005


@pytest.mark.parametrize(
    ("layers", "named", "said"),
    [
        (ERASED, RUN | {"step": 2}, "made on other splats"),
        (ERASED, None, "need the `run`"),
        ({"static": {"erased": [{"rows": [20]}]}}, RUN, "row 20 of the static layer, which has 20"),
        ({"static": {"erased": [{"rows": [-1]}]}}, RUN, "rows.0"),
        ({"splats": {"erased": [{"rows": [*range(60)]}]}}, RUN, "erase every splat"),
        ({"floor": {}}, RUN, "layers.floor"),
    ],
)
def test_bad_edits_are_refused_before_anything_is_written(run, tmp_path, layers, named, said):
    with pytest.raises(GeodgsError, match=said):
        bake(run, tmp_path / "b", edits=write_edits(tmp_path, layers, named))
    assert not (tmp_path / "b").exists()


def test_frames_with_other_edits_do_not_share_a_folder(run, tmp_path):
    bake(run, tmp_path / "b", frames=":2")
    with pytest.raises(GeodgsError, match="other settings"):
        edits = write_edits(tmp_path, {"static": {"grade": GRADE}})
        bake(run, tmp_path / "b", frames="2:", edits=edits)
