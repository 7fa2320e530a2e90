import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
import trimesh
from pxr import Usd, UsdVol
from staged_run import RADIUS, StagedRun, ball_centre, joined, make_splats

from geodgs import LOOKS, GeodgsError, load_run, render_splats
from geodgs.capture import Distortion
from geodgs.cli.info import describe
from geodgs.evaluate.metrics import psnr
from geodgs_export.bake import bake
from geodgs_export.manifest import Manifest
from geodgs_export.ply import read_ply


@pytest.fixture
def run(tmp_path):
    return StagedRun(tmp_path / "run")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "Säule 日本 {0} #%"


def names(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("[!.]*") if p.is_file())


def shiny_f(tmp_path):
    """An F, whose strokes are turned needles with colours that depend on the view."""
    random = torch.Generator().manual_seed(0)
    strokes = [(0, 0, z) for z in (0, 0.3, 0.6, 0.9)] + [
        (0.3, 0, 0.9),
        (0.6, 0, 0.9),
        (0.3, 0, 0.5),
    ]
    splats = replace(
        make_splats(strokes, (0.2, 0.05, 0.02)),
        rotation=torch.randn(6, 7, generator=random),
        sh_rest=0.2 * torch.randn(45, 7, generator=random),
    )
    return StagedRun(tmp_path / "run", splats, moving_count=4)


@pytest.mark.parametrize("target", ["blender", "viewer"])
def test_a_frame_read_back_renders_as_the_trainer_does(tiny_run, folder, target):
    run = load_run(tiny_run)
    [frame] = bake(run, folder, frames="11:12", target=target).frames
    again = render_splats(read_ply(folder / "frame_0011.ply"), frame.camera, LOOKS[target])
    own = run.render(run.frames[11].camera, frame.time, target)
    assert own.alpha.mean() > 0.05
    assert psnr(again.blended, own.blended) > 50


def test_viewer_axes_turn_rotations_colours_and_cameras_together(tmp_path, folder):
    run = shiny_f(tmp_path)
    manifest = bake(run, folder, target="viewer")
    splats = read_ply(folder / "frame_0000.ply")
    assert (manifest.axes.up, manifest.blending) == ("-Y", "srgb")
    assert splats.position[:, 5].tolist() == pytest.approx([0.6, -0.9, 0])
    turned = render_splats(splats, manifest.frames[0].camera)
    assert psnr(turned.blended, render_splats(run.rest, run.frames[0].camera).blended) > 60


def test_split_layers_add_up_to_the_merged_one(run, tmp_path):
    for layers in "merged", "split", "subject":
        bake(run, tmp_path / layers, frames="3:4", layers=layers)
    assert names(tmp_path / "split") == ["frame_0003.ply", "manifest.json", "static.ply"]
    merged, moving, subject = (
        read_ply(tmp_path / layers / "frame_0003.ply") for layers in ("merged", "split", "subject")
    )
    static = read_ply(tmp_path / "split" / "static.ply")
    torch.testing.assert_close(vars(joined(moving, static)), vars(merged))
    torch.testing.assert_close(vars(subject), vars(moving))


def test_an_empty_layer_is_left_out(tmp_path, folder):
    still = StagedRun(tmp_path / "run", moving_count=0)
    with pytest.raises(GeodgsError, match="nothing moves"):
        bake(still, folder, layers="subject")
    assert [layer.name for layer in bake(still, folder, file_format="usd").layers] == ["static"]


def test_usd_holds_what_the_ply_files_hold(tmp_path, folder):
    run = shiny_f(tmp_path)
    bake(run, folder, frames="1:4", file_format="usd")
    assert names(folder) == ["manifest.json", "moving.ply", "splats.usdc", "static.ply"]
    stage = Usd.Stage.Open(str(folder / "splats.usdc"))
    assert (stage.GetStartTimeCode(), stage.GetEndTimeCode()) == (1, 3)
    assert stage.GetTimeCodesPerSecond() == run.fps
    splats = run.splats(run.frames[3].time)
    for name, own in ("moving", splats[:4]), ("static", splats[4:]):
        field = UsdVol.ParticleField3DGaussianSplat.Get(stage, f"/Splats/{name}")
        harmonics = np.array(field.GetRadianceSphericalHarmonicsCoefficientsAttr().Get())
        harmonics = harmonics.reshape(len(own), 16, 3)
        wxyz = [(q.real, *q.imaginary) for q in field.GetOrientationsAttr().Get(3)]
        for stored, expected in [
            (field.GetPositionsAttr().Get(3), own.position),
            (field.GetScalesAttr().Get(3), own.log_scale.exp()),
            (wxyz, own.quat_wxyz),
            (np.array(field.GetOpacitiesAttr().Get())[:, None], own.opacity_logit.sigmoid()),
            (harmonics[:, 0], own.sh_dc),
            (harmonics[:, 1:, 1], own.sh_rest[15:30]),
        ]:
            np.testing.assert_allclose(np.array(stored), expected.T, atol=1e-6)


@pytest.mark.parametrize(("target", "hint"), [("blender", "cameraDistance"), ("viewer", "zDepth")])
def test_usd_states_the_order_and_the_colour_space(run, folder, target, hint):
    bake(run, folder, frames=":1", file_format="usd", target=target)
    stage = Usd.Stage.Open(str(folder / "splats.usdc"))
    for name in "moving", "static":
        field = UsdVol.ParticleField3DGaussianSplat.Get(stage, f"/Splats/{name}")
        harmonics = field.GetRadianceSphericalHarmonicsCoefficientsAttr()
        assert field.GetSortingModeHintAttr().Get() == hint
        assert Usd.ColorSpaceAPI.ComputeColorSpaceName(harmonics, None) == "srgb_rec709_scene"


def test_usd_of_a_run_fitted_by_depth_says_so(folder):
    run = load_run(Path(__file__).parents[1] / "fixtures" / "run-2", "cpu")
    [layer] = bake(run, folder, frames=":1", file_format="usd", layers="subject").layers
    stage = Usd.Stage.Open(str(folder / "splats.usdc"))
    assert stage.GetAttributeAtPath(f"/Splats/{layer.name}.sortingModeHint").Get() == "zDepth"


@pytest.mark.parametrize(("file_format", "whole"), [("ply", 2), ("usd", 0)])
def test_info_counts_the_frames_that_a_stopped_bake_holds(run, folder, file_format, whole):
    def stop(progress):
        if progress.step == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bake(run, folder, file_format=file_format, plate=True, report=stop)
    assert (describe(folder)["frames"], describe(folder)["missing_frames"]) == (whole, 5 - whole)
    bake(run, folder, file_format=file_format, plate=True)
    assert (describe(folder)["frames"], describe(folder)["missing_frames"]) == (5, 0)


def test_usd_takes_40_bytes_for_a_splat_in_a_frame(tmp_path):
    random = np.random.default_rng(0)
    splats = make_splats(random.random((5000, 3)), random.random((5000, 3)), wxyz=(1, 1, 0, 0))
    run = StagedRun(tmp_path / "run", splats, moving_count=5000)
    sizes = []
    for stop in 1, 5:
        bake(run, tmp_path / str(stop), frames=f":{stop}", file_format="usd")
        sizes.append((tmp_path / str(stop) / "splats.usdc").stat().st_size)
    assert 0 < (sizes[1] - sizes[0]) / 4 / 5000 < 42


def test_ranges_fill_one_folder(run, folder):
    bake(run, folder, frames="3:")
    bake(run, folder, frames="0:2")
    assert [frame.index for frame in Manifest.read(folder / "manifest.json").frames] == [0, 1, 3, 4]
    assert names(folder) == [*(f"frame_000{i}.ply" for i in (0, 1, 3, 4)), "manifest.json"]


def test_another_bake_is_replaced_only_when_asked(run, folder):
    bake(run, folder, frames="0:2", file_format="usd", plate=True)
    (folder / "notes.txt").write_text("mine")
    before = names(folder)
    for other in {"frames": "2:4", "file_format": "usd", "plate": True}, {"frames": "0:2"}:
        with pytest.raises(GeodgsError, match="--overwrite"):
            bake(run, folder, **other)
    assert names(folder) == before
    bake(run, folder, frames="4:", overwrite=True)
    assert names(folder) == ["frame_0004.ply", "manifest.json", "notes.txt"]


def test_other_peoples_files_are_never_replaced(run, folder):
    folder.mkdir()
    (folder / "frame_0001.ply").write_text("mine")
    with pytest.raises(GeodgsError, match="not part of a bake"):
        bake(run, folder, overwrite=True)
    assert names(folder) == ["frame_0001.ply"]


def test_a_manifest_cannot_have_files_outside_its_folder_deleted(run, folder):
    bake(run, folder, layers="split")
    manifest = folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"static.ply"', '"../static.ply"'))
    with pytest.raises(GeodgsError, match="should match pattern"):
        bake(run, folder, overwrite=True)


def test_a_full_disk_is_refused_before_anything_is_written(run, folder, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(GeodgsError, match="MB free"):
        bake(run, folder)
    assert names(folder) == []


def test_a_bake_holds_no_path_of_this_machine(run, folder, tmp_path):
    bake(run, folder, file_format="usd", plate=True)
    assert (folder / "plate" / "frame_0003.png").read_bytes() == run.plate(3).read_bytes()
    for name in names(folder):
        assert tmp_path.name.encode() not in (folder / name).read_bytes()


@pytest.mark.parametrize("terms", [{"k1": -0.15, "p1": 0.01}, {"k1": 0.2}, {"model": "fisheye"}])
def test_the_lens_map_inverts_the_lens(tmp_path, folder, terms):
    lens = Distortion(width=128, height=96, fx=130, fy=125, cx=60, cy=50, **terms)
    manifest = bake(StagedRun(tmp_path / "run", lens=lens), folder, frames=":1", plate=True)
    data = np.frombuffer((folder / manifest.lens.map).read_bytes(), np.uint8)
    _, up, across = cv2.imdecode(data, cv2.IMREAD_UNCHANGED).transpose(2, 0, 1) / 65535
    camera, overscan = manifest.frames[0].camera, manifest.lens.overscan
    x, y = ((across - 0.5) * overscan + 0.5) * 64, ((0.5 - up) * overscan + 0.5) * 48
    rays = np.stack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, 0 * x + 1], -1)
    pixels = np.stack(np.meshgrid(np.arange(128), np.arange(96)), -1) + 0.5
    assert np.abs(lens.project(rays) - pixels).max() < 0.02


def test_proxies_lie_on_the_surfaces_and_follow_the_motion(run, folder):
    manifest = bake(run, folder, frames="::4", proxy=True)
    assert manifest.proxies == ["proxy/moving_####.ply", "proxy/static.ply"]
    floor = trimesh.load(folder / "proxy" / "static.ply")
    assert np.quantile(np.abs(floor.vertices[:, 2]), 0.9) < 0.1
    assert floor.area > 10
    assert np.median(floor.face_normals[:, 2]) > 0.9
    for index in 0, 4:
        ball = trimesh.load(folder / "proxy" / f"moving_000{index}.ply")
        radii = np.linalg.norm(ball.vertices - ball_centre(index), axis=1)
        assert np.quantile(np.abs(radii - RADIUS), 0.95) < 0.1
        assert ball.area > 0.9 * 4 * np.pi * RADIUS**2


@pytest.mark.parametrize("file_format", ["ply", "spz"])
def test_ranges_baked_at_once_give_the_files_of_one_bake(run, tmp_path, file_format):
    options = {"file_format": file_format, "layers": "split"}
    bake(run, tmp_path / "whole", **options)
    together = threading.Barrier(5)

    def machine(index):
        frames = f"{index}:{index + 1}"
        bake(run, tmp_path / "farm", frames=frames, **options, report=lambda _: together.wait(20))

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(machine, range(5)))
    assert names(tmp_path / "farm") == names(tmp_path / "whole")
    for name in names(tmp_path / "whole"):
        assert (tmp_path / "farm" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_a_bake_that_is_replaced_meanwhile_adds_no_more_frames(run, folder):
    def replace_it(progress):
        if progress.step == 1:
            while not (folder / "frame_0000.ply").exists():
                time.sleep(0.01)
            bake(run, folder, frames="4:", target="viewer", overwrite=True)

    with pytest.raises(GeodgsError, match="another export has replaced"):
        bake(run, folder, report=replace_it)
    assert names(folder) == ["frame_0004.ply", "manifest.json"]


@pytest.mark.parametrize("file_format", ["ply", "usd", "spz"])
def test_a_frame_that_is_not_finite_is_never_written(run, folder, monkeypatch, file_format):
    posed = run.splats
    monkeypatch.setattr(run, "splats", lambda t, _: posed(np.nan if t == 3 / run.fps else t))
    with pytest.raises(GeodgsError, match="not finite"):
        bake(run, folder, file_format=file_format)
    assert not [path for path in folder.iterdir() if re.search("0003|usdc", path.name)]


def test_what_a_killed_bake_left_is_removed_by_the_next(run, folder):
    bake(run, folder, frames=":1")
    left = [folder / f".frame_000{i}.ply.0123abcd.partial" for i in (1, 4)]
    for path in left:
        path.touch()
    bake(run, folder, frames=":2")
    assert [path.exists() for path in left] == [False, True]  # another machine may be on frame 4
