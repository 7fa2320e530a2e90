from dataclasses import replace

import numpy as np
import pytest
import torch
from synthetic_bakes import camera_at, splat, write_bake, write_splats

from export.staged_run import BlinkingRun, StagedRun, looking_from, make_splats
from geodgs_export.bake import bake


def project(camera, position):
    x, y, z, _ = np.linalg.solve(camera["camera_to_world"], [*position, 1])
    return camera["fx"] * x / z + camera["cx"], camera["fy"] * y / z + camera["cy"]


def centroid(image):
    alpha = image[..., 3]
    rows, columns = np.indices(alpha.shape) + 0.5
    return np.average(columns, weights=alpha), np.average(rows, weights=alpha)


def test_splats_land_where_the_camera_projects_them(each_blender, tmp_path):
    positions = {3: (0.3, 0.2, -0.1), 5: (-0.4, 0.0, 0.3)}
    splats = {index: [splat(position)] for index, position in positions.items()}
    bake = write_bake(tmp_path / "Säule 日本 {0} #%", splats, axes={"up": "-Y"})
    wide = camera_at((1, -4, 2), (-1, 4, -2), width=64, height=40, fx=80, fy=96, cx=25.5, cy=23)
    tall = camera_at((-3, 3, 1), (3, -3, -1), width=40, height=64, fx=90, fy=70, cx=23, cy=40.25)
    shots = [(3, wide), (5, wide), (3, tall), (5, tall)]
    for (index, camera), image in zip(
        shots, each_blender.render_bake(bake, shots, 256), strict=True
    ):
        assert image.shape == (camera["height"], camera["width"], 4)
        assert centroid(image) == pytest.approx(project(camera, positions[index]), abs=0.12)


def test_colour_comes_back_as_srgb_with_straight_alpha(render_bake, tmp_path):
    bake = write_bake(tmp_path / "bake", {0: [splat((0, 0, 0), (0.8, 0.4, 0.2), 1.0, 0.5)]})
    [image] = render_bake(bake, [(0, camera_at((0, -4, 0), fx=4000, fy=4000))], 64)
    assert image.mean(axis=(0, 1)) == pytest.approx((0.8, 0.4, 0.2, 0.5), abs=0.01)


@pytest.mark.parametrize("file_format", ["ply", "usd", "spz"])
def test_turned_shiny_splats_look_as_in_our_own_render(
    each_blender, blender, tmp_path, file_format
):
    random = np.random.default_rng(0)
    grid = np.mgrid[-1:1.1:0.5, 0:1, -0.5:1.1:0.5].reshape(3, -1).T
    splats = make_splats(grid, (0.14, 0.07, 0.04), (0.5,) * 3, 0.8, random.normal(size=(20, 4)))
    splats = replace(splats, sh_rest=torch.tensor(random.normal(0, 0.2, (45, 20))).float())
    cameras = [looking_from(eye, 96, 72) for eye in ((2, -3, 1), (-1, 3, 2))]
    run = StagedRun(tmp_path / "run", splats, moving_count=10, cameras=cameras)
    manifest = bake(run, tmp_path / "bake", file_format=file_format)
    if file_format == "spz" and each_blender != blender:
        result = each_blender.call("scenarios.failed_import", filepath=tmp_path / "bake")
        assert "5.3 and newer" in result["error"] and result["left"] == []
        return
    shots = [(frame.index, frame.camera.model_dump()) for frame in manifest.frames]
    for index, image in enumerate(each_blender.render_bake(tmp_path / "bake", shots, 128)):
        own = run.picture(index)
        solid = own[..., 3] > 0.4
        assert own[solid][:, :3].std() > 0.15
        assert np.abs(image - own)[solid].mean(0) == pytest.approx([0] * 4, abs=0.04)


def test_off_the_axis_the_nearer_splat_is_in_front_and_not_the_shallower(render_bake, tmp_path):
    camera = looking_from((0, -4, 0.2)).replace(cx=-8)
    rays = np.array([[np.sin(angle), np.cos(angle), 0] for angle in np.radians([30, 34])])
    centres = camera.position + rays * [[4.0], [4.1]]  # at depths of 3.46 and 3.40
    pair = make_splats(centres, 0.3, [(1, 0, 0), (0, 0, 1)], 0.9)
    run = StagedRun(tmp_path / "run", pair, moving_count=0, cameras=[camera])
    bake(run, tmp_path / "bake")
    images = run.picture(0), render_bake(tmp_path / "bake", [(0, None)], 256)[0]
    own, cycles = (image[22:26, 30:34].mean((0, 1)) for image in images)
    assert own[0] > own[2] + 0.3 and cycles == pytest.approx(own, abs=0.03)


def test_a_disc_of_no_thickness_shows_once_it_is_thickened(render_bake, tmp_path):
    flat = make_splats([(0.3, 0.2, 0.1)], (0.4, 0.5, 1e-20), opacity=0.8, wxyz=(3, 1, 0.5, 0.2))
    alphas = []
    for name, splats in ("flat", flat), ("thickened", flat.thickened(4)):
        run = StagedRun(tmp_path / name, splats, moving_count=0, cameras=[looking_from((1, -3, 3))])
        bake(run, tmp_path / name / "bake")
        alphas.append(render_bake(tmp_path / name / "bake", [(0, None)], 32)[0][..., 3].sum())
    assert alphas[0] < 0.5 * alphas[1]
    assert alphas[1] == pytest.approx(run.picture(0)[..., 3].sum(), rel=0.03)


def test_shading_rules_that_training_relies_on(render_bake, tmp_path):
    def wide(y=0.0, **options):
        return splat((0, y, 0), sigma=1.0, **options)

    black = wide(1, colour=(0, 0, 0), opacity=0.99999)
    cases = [
        [wide(opacity=0.0098)],
        [wide(opacity=0.0102)],
        [wide(i / 200, opacity=0.011) for i in range(200)],
        [wide(colour=(1.3, -0.5, 1.0), opacity=0.25), black],
        [wide(colour=(0.5, 0.5, 0.5), opacity=0.99999, rest=[(3, 1, -0.6), (0, 0, 0), (0, 0, 0)])],
    ]
    bake = write_bake(tmp_path / "bake", dict(enumerate(cases)))
    camera = camera_at((0, -4, 0), fx=4000, fy=4000)
    images = render_bake(bake, [(index, camera) for index in range(len(cases))], 32)
    dropped, kept, stack, mixed, lit = (image.mean(axis=(0, 1)) for image in images)

    assert dropped[3] == 0
    assert kept[3] == pytest.approx(0.0102, abs=0.002)
    assert stack[3] == pytest.approx(1 - (1 - 0.011) ** 200, abs=0.01)
    # A quarter of each decoded colour, encoded again: clamped below 0, but not above 1.
    assert mixed == pytest.approx((0.70, 0.0, 0.53, 1.0), abs=0.02)
    # The first degree-1 term is -0.4886 y, and its coefficient is clamped to -1..1.
    assert lit[:3] == pytest.approx(0.5 - 0.4886 * np.array([1, 1, -0.6]), abs=0.005)


def test_discs_with_two_scales_play_and_look_as_thin_splats_do(each_blender, tmp_path):
    rest = np.random.default_rng(0).normal(0, 0.2, (3, 3))
    pictures = {}
    for name in "discs", "thin":
        (tmp_path / name).mkdir()
        for i, x in enumerate((-0.5, 0.5)):
            row = splat((x, 0, 0), (0.2, 0.6, 0.8), (0.4, 0.2, 0.002), 0.7, rest) | {"rot_1": 0.7}
            if name == "discs":
                del row["scale_2"]
            write_splats(tmp_path / name / f"time_{i:05d}.ply", [row])
        shots = each_blender.pictures("shots.splats_alone", bake_dir=tmp_path / name, frames=[1, 2])
        pictures[name] = list(shots.values())
    for disc, thin, x in zip(*pictures.values(), (-0.5, 0.5), strict=True):
        assert centroid(disc) == pytest.approx((16 + x / 4 * 32 * 50 / 36, 16), abs=0.3)
        assert disc[..., 3].sum() == pytest.approx(thin[..., 3].sum(), rel=0.06)
        solid = thin[..., 3] > 0.4
        assert disc[solid][:, :3].mean(0) == pytest.approx(thin[solid][:, :3].mean(0), abs=0.01)


def check_blinking(run, pictures):
    for frame, picture in pictures.items():
        own = run.picture(int(frame) - 1)
        assert picture[..., 3].sum() == pytest.approx(own[..., 3].sum(), rel=0.15, abs=0.1)
        if (solid := own[..., 3] > 0.4).any():
            assert picture[solid][:, :3].mean(0) == pytest.approx(
                own[solid][:, :3].mean(0), abs=0.02
            )


@pytest.fixture
def blinking(tmp_path):
    splats = make_splats([(-1, 0, 0.2)], 0.3, (0.9, 0.4, 0.1), 0.8)
    return BlinkingRun(tmp_path / "run", splats, moving_count=1)


@pytest.mark.parametrize("file_format", ["ply", "usd"])
def test_splats_that_come_and_go_have_each_frames_colour_and_opacity(
    each_blender, blinking, tmp_path, file_format
):
    bake(blinking, tmp_path / "bake", file_format=file_format)
    shot = {"bake_dir": tmp_path / "bake", "frames": [1, 2, 3, 5]}
    check_blinking(blinking, each_blender.pictures("shots.splats_alone", **shot))


def test_a_wider_working_space_leaves_those_colours_alone(blender, blinking, tmp_path):
    pictures = []
    for name in "ply", "usd":
        bake(blinking, tmp_path / name, file_format=name)
        shot = {"bake_dir": tmp_path / name, "frames": [1], "working_space": "ACEScg"}
        pictures.append(blender.pictures("shots.splats_alone", **shot)["1"])
    solid = pictures[0][..., 3] > 0.4
    assert pictures[1][solid].mean(0) == pytest.approx(pictures[0][solid].mean(0), abs=0.02)


def test_a_splat_glides_only_while_no_other_can_have_taken_its_row(
    each_blender, blinking, tmp_path
):
    imports = []
    for title, frames in ("all", ":"), ("few", "::4"):
        bake(blinking, tmp_path / title, file_format="usd", frames=frames, layers="split")
        imports.append({"filepath": tmp_path / title, "title": title})
    shown = each_blender.call("scenarios.play", imports=imports, frames=[1.25])
    assert (shown["all moving"][0][0], shown["few moving"][0][0]) == (-0.875, -1)
