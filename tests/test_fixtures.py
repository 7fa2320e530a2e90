"""A run and bakes from an earlier day must still open, whole. fixtures/make.py made them."""

import json
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from pxr import Usd, UsdVol

from export.staged_run import assert_same_splats, joined
from geodgs import LOOKS, GeodgsError, Splats, evaluate_run, load_run, render_splats, train_run
from geodgs.cli.info import describe
from geodgs_export.bake import bake
from geodgs_export.manifest import Manifest
from geodgs_export.ply import read_ply
from trainers import SMALL

sys.path.append(str(Path(__file__).resolve().parents[1]))
from blender_addon.io.sources import open_bake

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = 1, 2, 3, 4  # run formats
BAKES = {
    "bake-ply": {"frames": "1:2", "layers": "split", "plate": True},
    "bake-usd": {"frames": "0:2", "file_format": "usd", "layers": "subject"},
    "bake-spz": {"frames": "1:2", "file_format": "spz", "target": "viewer"},
}
LIFESPAN_BAKES = {  # of format 2, from the run of format 4
    "bake-2-ply": {"frames": "1:2", "layers": "split"},
    "bake-2-usd": {"frames": "0:2", "file_format": "usd", "layers": "subject"},
}


def run_fixture(version):
    """A run of that format, and what `observe` found in it."""
    suffix = f"-{version}" if version > 1 else ""
    return FIXTURES / f"run{suffix}", FIXTURES / f"expected{suffix}.npz"


def observe(run):
    """Values that depend on every tensor and file of the run."""
    held_out = run.test_frames[0]
    values = {
        "layers": [run.subject_count, run.moving_count],
        "cameras": [frame.camera.camera_to_world for frame in run.frames],
        "psnr": evaluate_run(run)["psnr"],
        "picture": run.reproduce(held_out)[:, ::4, ::4],
        "between frames": run.splats(0.6 * held_out.time).position,
    }
    for target in "blender", "viewer":
        splats = run.splats(run.frames[1].time, target)
        values |= {f"{target} {name}": rows for name, rows in vars(splats).items()}
    return {name: np.asarray(value) for name, value in values.items()}


@pytest.mark.parametrize("version", RELEASED)
def test_a_run_gives_the_splats_cameras_and_score_that_it_gave(version):
    folder, values = run_fixture(version)
    found, expected = observe(load_run(folder, "cpu")), dict(np.load(values))
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(
            found[name], value, atol=5e-3 if name == "picture" else 2e-4, rtol=1e-4, err_msg=name
        )
    assert 0 < found["layers"][0] < found["between frames"].shape[1] and found["psnr"] > 20


@pytest.mark.parametrize(
    ("version", "order"), [(1, "depth"), (2, "depth"), (3, "distance"), (4, "distance")]
)
def test_a_run_is_drawn_in_the_order_that_it_was_fitted_to(version, order):
    run = load_run(run_fixture(version)[0], "cpu")
    frame = run.frames[0]
    drawn, splats = run.render(frame.camera, frame.time).rgba, run.splats(frame.time)
    for other in "depth", "distance":
        again = render_splats(splats, frame.camera, LOOKS["blender"].replace(order=other)).rgba
        assert ((drawn - again).abs().max() < 2e-3) == (other == order)


@pytest.mark.parametrize("version", RELEASED)
def test_a_finished_run_is_resumed_as_it_is_and_can_be_replaced(version, toy_dataset, tmp_path):
    stored = run_fixture(version)[0]
    folder = shutil.copytree(stored, tmp_path / "run")
    assert train_run("gone/take", folder, resume=True, preset="draft", steps=300).is_finished
    with pytest.raises(GeodgsError, match="holdout is 4, not 8"):
        train_run("gone/take", folder, resume=True, holdout=8)
    for path in filter(Path.is_file, stored.rglob("*")):
        assert (folder / path.relative_to(stored)).read_bytes() == path.read_bytes()
    stop = threading.Event()
    options = {"preset": "draft", "settings": SMALL | {"budget": 500}, "steps": 40, "stop": stop}

    def report(progress):
        if progress.step + 1 >= progress.total:
            stop.set()

    train_run(toy_dataset, folder, overwrite=True, report=report, **options)
    assert len(load_run(folder).frames) == 24 and not (folder / "footage").exists()


@pytest.mark.parametrize("version", RELEASED[:-1])
def test_an_earlier_unfinished_run_can_be_used_but_not_resumed(version, tmp_path):
    folder = shutil.copytree(run_fixture(version)[0], tmp_path / "run")
    record = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(record | {"total_steps": 400}))
    with pytest.raises(
        GeodgsError, match=r"earlier geodgs left .* at step 315 of 400.*--overwrite"
    ):
        train_run("gone/take", folder, resume=True)
    run = load_run(folder, "cpu")
    assert not run.is_finished and evaluate_run(run)["psnr"] > 20
    assert len(bake(run, tmp_path / "bake", plate=True).frames) == 5


@pytest.mark.parametrize(("version", "bakes"), [(1, "bake"), (4, "bake-2")])
def test_the_bakes_hold_those_splats(version, bakes):
    expected = dict(np.load(run_fixture(version)[1]))
    rows = {name.split()[1]: value for name, value in expected.items() if "blender" in name}
    splats = Splats(**{name: torch.tensor(value) for name, value in rows.items()})
    moving, still = (
        read_ply(FIXTURES / f"{bakes}-ply" / name) for name in ("frame_0001.ply", "static.ply")
    )
    assert_same_splats(joined(moving, still), splats)
    stage = Usd.Stage.Open(str(FIXTURES / f"{bakes}-usd" / "splats.usdc"))
    positions = UsdVol.ParticleField3DGaussianSplat.Get(stage, "/Splats/subject").GetPositionsAttr()
    np.testing.assert_allclose(positions.Get(1), splats.position.T[: expected["layers"][0]])


@pytest.mark.parametrize("name", BAKES | LIFESPAN_BAKES)
def test_a_bake_opens_in_the_addon_and_can_be_completed(name, tmp_path):
    run, values = run_fixture(1 if name in BAKES else 4)
    expected = np.load(values)
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    opened, manifest = open_bake(folder), Manifest.read(folder / "manifest.json")
    assert set(opened.file_names()) == manifest.file_names()
    assert describe(folder)["frames"] == len(opened.cameras) == len(manifest.frames)
    if opened.up == "+Z":
        np.testing.assert_allclose(opened.cameras[-1].opencv_to_world, expected["cameras"][1])
    again = bake(load_run(run, "cpu"), folder, **(BAKES | LIFESPAN_BAKES)[name])
    assert again.layers == manifest.layers


def test_the_newest_fixtures_hold_every_layer_and_have_lifespans():
    model = load_run(run_fixture(4)[0], "cpu").model
    assert {*model.layers} == {"subject", "others", "static"} and model.corrections
    for name in LIFESPAN_BAKES:
        manifest = json.loads((FIXTURES / name / "manifest.json").read_text())
        assert manifest["version"] == 2 and manifest["layers"][0]["lifespans"]
