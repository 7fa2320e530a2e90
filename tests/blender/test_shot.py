import numpy as np
import pytest
from PIL import Image
from synthetic_bakes import camera_at, write_counting_bake

from capture.synthetic_footage import write_images, write_video
from export.staged_run import RADIUS, StagedRun
from geodgs.capture import Distortion
from geodgs_export.bake import bake

LENS = Distortion(width=96, height=72, fx=96, fy=96, cx=46, cy=37, k1=-0.25)
BALL, FLOOR = (0, -0.3, RADIUS + 0.2), (1.2, -0.4, 0)
CUBES = {
    "behind": ((0, 0.8, RADIUS), 0.75),
    "in front": ((0, -1.2, 1.1), 0.3),
    "aside": ((1.2, -0.4, 0.9), 0.6),
    "above": ((0, -0.3, 3), 0.6),
}


def in_camera(run, point):
    return (run.frames[2].camera.world_to_camera @ [*point, 1])[:3]


def pixel(run, point):
    """(x, y) in frame 2 of the run's original footage."""
    camera = run.frames[2].camera
    lens = run.record.distortion or Distortion(
        **camera.model_dump(exclude={"camera_to_world", "near"})
    )
    return lens.project(in_camera(run, point))


def around(picture, position):
    x, y = position.astype(int)
    return picture[y - 1 : y + 2, x - 1 : x + 2].mean((0, 1))


def write_footage(folder, count=7):
    """Flat pictures, numbered from 1001, whose grey tells the frame."""
    folder.mkdir()
    for i in range(count):
        Image.new("RGB", (96, 72), (80 + 20 * i,) * 3).save(folder / f"take.{1001 + i}.png")
    return folder


@pytest.fixture(scope="session")
def lens_shot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lens")
    run = StagedRun(folder / "ball", lens=LENS)
    bake(run, folder / "bake", frames=":3", layers="split", plate=True, proxy=True)
    return run, {"bake_dir": folder / "bake", "footage": write_footage(folder / "footage")}


def check_occlusion_and_shadows(run, pictures):
    ball, floor = pixel(run, BALL), pixel(run, FLOOR)
    bare = pictures["bare"]
    assert around(pictures["behind"], ball) == pytest.approx(around(bare, ball), abs=0.05)
    assert around(pictures["behind"], pixel(run, (0, 0.8, 0.78)))[:3] == pytest.approx(
        (0, 1, 0), abs=0.15
    )
    assert around(pictures["in front"], ball)[:3] == pytest.approx((0, 1, 0), abs=0.02)
    assert around(pictures["aside"], floor)[0] < 0.5 * around(bare, floor)[0]
    assert around(pictures["above"], ball)[0] < 0.7 * around(bare, ball)[0]
    lit = pixel(run, (-1.2, -0.4, 0))
    assert around(pictures["aside"], lit) == pytest.approx(around(bare, lit), abs=0.02)
    smaller = pictures["smaller"]
    assert smaller.shape[1] % 2
    for edge in np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]:
        assert smaller[edge].mean(0) == pytest.approx(bare[edge].mean(0), abs=0.1)


def test_cubes_hide_behind_the_splats_and_shade_them(each_blender, ball_run, ball_bake):
    pictures = each_blender.pictures("shots.with_cubes", bake_dir=ball_bake, cubes=CUBES)
    assert around(pictures["bare"], pixel(ball_run, BALL)) == pytest.approx(
        (0.9, 0.1, 0.1, 1), abs=0.04
    )
    check_occlusion_and_shadows(ball_run, pictures)


def test_cubes_are_bent_onto_the_original_footage(each_blender, lens_shot):
    run, shot = lens_shot
    corner = (-1.45, -0.9, 0.15)
    pictures = each_blender.pictures(
        "shots.with_cubes", **shot, cubes=CUBES | {"dot": (corner, 0.1)}
    )
    assert pictures["bare"].shape == (72, 96, 4)
    assert np.abs(pictures["bare"][..., :3] - 160 / 255).max() < 0.01
    check_occlusion_and_shadows(run, pictures)
    linear = pictures["dot"] ** 2.2
    green = (linear[..., 1] - linear[..., 0]).clip(min=0)
    y, x = (np.average(axis + 0.5, weights=green) for axis in np.indices(green.shape))
    assert (x, y) == pytest.approx(pixel(run, corner), abs=0.25)


def test_the_original_keeps_its_look_and_comes_with_depth_and_a_matte(each_blender, lens_shot):
    run, shot = lens_shot
    pictures = each_blender.pictures("shots.passes", **shot)
    assert np.abs(pictures["plate"][..., :3] - 160 / 255).max() < 0.015  # through AgX
    depth, matte = (10 * pictures[name][..., 0] for name in ("Depth", "Subject Matte"))
    for point, is_subject in (BALL, 1), (FLOOR, 0):
        assert around(matte, pixel(run, point)) == pytest.approx(is_subject, abs=0.05)
        assert around(depth, pixel(run, point)) == pytest.approx(in_camera(run, point)[2], abs=0.15)


def test_moving_splats_blur(each_blender, ball_bake):
    pictures = each_blender.pictures("shots.motion_blur", bake_dir=ball_bake)

    def variances(picture):
        alpha = picture[..., 3]
        return np.diag(np.cov(np.indices(alpha.shape).reshape(2, -1), aweights=alpha.ravel()))

    travel = 0.5 * 64 / 3.95  # pixels in a frame
    added = variances(pictures["blurred"]) - variances(pictures["sharp"])
    assert added == pytest.approx((0, travel**2 / 12), abs=1)


def test_the_plate_follows_retiming(each_blender, ball_bake):
    timing = {"start_frame": 10, "speed": 2.0, "ends": 1}
    pictures = each_blender.pictures(
        "shots.retimed_plate", bake_dir=ball_bake, frames=[10, 11, 13], **timing
    )
    indices = [(picture[0, 0, 2] - 0.2) / 0.15 for picture in pictures.values()]
    assert indices == pytest.approx([0, 2, 1], abs=0.05)


def test_setting_up_again_leaves_the_users_nodes_alone(each_blender, ball_bake, tmp_path):
    footage = write_footage(tmp_path / "short", count=3)
    result = each_blender.call(
        "shots.around_the_users_nodes", bake_dir=ball_bake, short_footage=footage
    )
    once, twice = result["states"]
    assert once == twice == result["last"]
    assert (once["output"], once["into_blur"]) == ("Blur", ["geodgs Composite"])
    assert (once["range"], once["fps"], once["size"]) == ([10, 18], 25, [64, 48])
    assert (once["view"], once["background"]) == ("Standard", "SEQUENCE")
    assert result["refusal"] == "take.1001.png has 3 frames, and the splats need 7"


@pytest.mark.parametrize("kind", ["movie", "pictures"])
def test_the_original_stays_in_step_across_a_gap(each_blender, tmp_path, kind):
    ticks = [0, 1, 2, 5, 6, 7, 8]
    pictures = [np.full((32, 32, 3), 40 + 30 * i, np.uint8) for i in range(len(ticks))]
    if kind == "movie":
        footage = write_video(tmp_path / "take.mp4", pictures, [40 * tick for tick in ticks])
    else:
        footage = write_images(tmp_path / "take", pictures, [f"{t + 1001}.png" for t in ticks])
    nearest = {1: 1, 2: 2, 3: 2, 4: 3, 5: 3, 6: 4, 7: 5}  # a bake of all but the first and last
    frames = [
        {"index": t - 1, "source_index": i, "time": t / 25, "camera": camera_at((0, -4, 0))}
        for t, i in nearest.items()
    ]
    folder = write_counting_bake(tmp_path / "bake", range(7), fps=25, frames=frames)
    shown = each_blender.pictures(
        "shots.original_frames", bake_dir=folder, footage=footage, frames=[1, 2, 5, 7]
    )
    indices = [(picture[16, 16, 0] * 255 - 40) / 30 for picture in shown.values()]
    assert indices == pytest.approx([1, 2, 3, 5], abs=0.2)
