import shutil
import sys
from pathlib import Path

import numpy as np
from plyfile import PlyData
from stored_blends import FIXTURES
from synthetic_bakes import splat, write_bake

from export.staged_run import BlinkingRun, make_splats
from geodgs import load_run
from geodgs_export.bake import bake


def test_volumes_filters_and_the_lasso_erase_without_the_addon(each_blender, tmp_path):
    random = np.random.default_rng(0)
    points = random.uniform((-2, -2, -0.6), (2, 2, 0.6), (600, 3))
    sigmas, opacities = random.uniform(0.001, 0.1, (600, 3)) ** 1.1, random.uniform(0.1, 0.9, 600)
    places = [points, np.add(points, (0.25, 0, 0))]
    frames = {
        i: [splat(p, sigma=s, opacity=o) for p, s, o in zip(at, sigmas, opacities, strict=True)]
        for i, at in enumerate(places)
    }
    folder = write_bake(tmp_path / "bake", frames)
    result = each_blender.call("erasing.use_each_tool", bake_dir=folder, folder=tmp_path)
    assert (result["refusal"], result["scenes"]) == ("Select a closed mesh first", 1)
    left = each_blender.call(
        "erasing.left_in", addon=False, blends=result["blends"], layer="toy splats", frames=[1, 2]
    )
    x, y, _ = points.T
    is_lassoed = ((x > 0) & (y > 0) & (x + y < 2)) | ((x < -1) & (y > -1))
    size = sigmas.max(1)
    for frame, at in enumerate(places):
        in_box = (np.abs(at - (-1, 0, 0)) < (1, 0.5, 2)).all(1)
        outer, inner = (np.linalg.norm((at - (1, 0, 0)) / r, axis=1) for r in ((1, 0.8, 1), 0.5))
        ring = np.hypot(np.hypot(at[:, 0] - 0.3, at[:, 1]) - 1, at[:, 2])
        expected = {
            "volumes": (in_box | (outer < 1)) & (inner > 1),
            "torus": ring > 0.5,
            "inside-out torus": ring < 0.5,
            "filters": (opacities > 0.3) & (size > 0.02) & (size < 0.08),
            "lasso": ~is_lassoed,  # the same splats, wherever they have gone
            "restored": size > 0,
            "undone": ~is_lassoed,
        }
        is_clear = np.abs(ring - 0.5) > 0.01  # of the torus's facets
        for name, is_kept in expected.items():
            found = np.abs(at[:, None] - np.array(left[name][frame])).max(2).min(1) < 1e-4
            assert is_kept.sum() > 30 and (found == is_kept)[is_clear].all(), name


def test_a_slot_is_erased_for_one_splats_life_and_so_it_is_exported(each_blender, tmp_path):
    run = BlinkingRun(tmp_path / "run", make_splats([(0, y, 0) for y in range(4)]), moving_count=3)
    bake(run, tmp_path / "bake", file_format="usd")
    edits = tmp_path / "edits.json"
    left = each_blender.call("erasing.edits_of_slots", bake_dir=tmp_path / "bake", path=edits)
    assert left == [[0, 2], [0], [0], [0, 1], [0, 1, 2]]
    bake(run, tmp_path / "export", edits=edits)
    for frame, expected in (0, [0, 2, 3]), (1, [0, 3]), (4, [0, 1, 2, 3]):
        rows = PlyData.read(tmp_path / "export" / f"frame_{frame:04d}.ply")["vertex"]
        assert rows["y"][rows["opacity"] > -5].tolist() == expected


def test_the_buttons_export_what_is_shown_and_make_a_clean_plate(blender, tmp_path):
    run = shutil.copytree(FIXTURES / "run-4", tmp_path / "Säule $x")
    bake(load_run(run), tmp_path / "bake", frames="1:3", layers="split", plate=True)
    result = blender.call(
        "erasing.export", python=sys.executable, bake_dir=tmp_path / "bake", elsewhere=run
    )
    assert "is not here: choose it under Export" in result["refusal"]
    for job in "export", "clean plate":
        assert result[job]["state"] == "done", result[job]["log"]
    assert sorted(p.stem for p in (tmp_path / "ply-1").glob("*.ply")) == [
        "frame_0001",
        "frame_0002",
    ]
    moving, static, exported = (
        PlyData.read(tmp_path / name)["vertex"]
        for name in ("bake/frame_0001.ply", "bake/static.ply", "ply-1/frame_0001.ply")
    )
    assert 0 < (static["x"] < 0).sum() < len(static)
    assert len(exported) == len(moving) + (static["x"] < 0).sum()
    subject, others = np.split(
        np.abs(exported["f_dc_0"] - exported["f_dc_2"])[: len(moving)],
        [load_run(run).subject_count],
    )
    assert subject.max() < 1e-3 < others.max()  # which follow the background's look
    assert [Path(p).parent for p in result["plates"]] == [tmp_path / "bake/clean/clean_plate"]
