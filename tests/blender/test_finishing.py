import colorsys

import numpy as np
import pytest
from PIL import Image
from synthetic_bakes import splat, write_bake
from test_shot import around, pixel


def linear(srgb):
    srgb = np.asarray(srgb)
    return np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)


def rendered(blender, function, frame, samples, **arguments):
    blends = blender.call(f"finishing.{function}", **arguments)
    shots = {"blends": blends, "frame": frame, "samples": samples}
    return blender.pictures("finishing.render_each", addon=False, **shots)


def test_looks_other_cameras_and_subject_only(each_blender, ball_run, ball_bake, tmp_path):
    grade = {"exposure": -1.0, "temperature": 1.0, "tint": -1.0, "saturation": 0.5, "hue": -1.0}
    pictures = rendered(
        each_blender, "looks_and_cameras", 3, 8, bake_dir=ball_bake, folder=tmp_path, grade=grade
    )

    def at(name, point):
        return linear(around(pictures[name], pixel(ball_run, point)))[:3]

    ball, floor, grey = (0, -0.3, 0.6), (1.2, -0.4, 0), linear([0.6] * 3)
    hue, saturation, value = colorsys.rgb_to_hsv(
        *linear((0.9, 0.1, 0.1)) * np.exp2([-1 + 0.5 - 0.35, -1 + 0.15, -1 - 0.5 - 0.35])
    )
    graded = colorsys.hsv_to_rgb((hue - 1 / (2 * np.pi)) % 1, saturation / 2, value)
    assert at("graded", ball) == pytest.approx(graded, abs=0.03)
    assert at("graded", floor) == pytest.approx(grey, abs=0.04)

    assert at("relit", floor) == pytest.approx(grey, rel=0.25)
    assert at("relit", (-0.85, -1.4, 0))[0] < 0.3 * grey[0]  # in the cube's shadow
    assert at("relit", (0.2, -0.2, 0.68))[0] > 0.5 > 3 * at("relit", (-0.25, -0.28, 0.5))[0]

    sky = {name: picture[0, 0] for name, picture in pictures.items()}
    assert sky["graded"] == pytest.approx((0, 0, 0.5, 1), abs=0.02)  # the plate
    assert sky["SPLATS"] == pytest.approx(sky["graded"], abs=0.02)
    assert sky["other camera"][3] < 0.05
    assert at("SUBJECT", floor) == pytest.approx((0, 0.5, 0), abs=0.01)
    assert at("SUBJECT", ball)[0] > 0.7
    assert at("SPLATS", floor) == pytest.approx(grey, abs=0.04)


def test_the_matte_holds_out_a_wall_that_the_splats_let_through(each_blender, tmp_path):
    """The subject is a few faint splats. The one solid splat is a passer-by, at the right."""
    subject = [splat((x, 0, z), opacity=0.3) for x in (-0.6, -0.2) for z in (-0.4, 0.4)]
    layers = [{"name": "moving", "files": "frame_####.ply", "subject_count": 4}]
    names = {name: f"{name}/p####.png" for name in ("matte", "clean_patch", "clean_plate")}
    rows = {0: [*subject, splat((0.6, 0, 0), sigma=0.15, opacity=0.99)]}
    bake = write_bake(tmp_path / "bake", rows, layers=layers, **names)
    matte = np.zeros((64, 64), np.uint8)
    matte[12:52, 8:32], matte[12:52, 7] = 255, 128
    red, patch = np.full((64, 64, 3), (255, 0, 0), np.uint8), np.zeros((64, 64, 4), np.uint8)
    patch[:, :32] = 0, 0, 255, 255
    for name, picture in zip([*names, "footage"], [matte, patch, red, red], strict=True):
        (bake / name).mkdir()
        Image.fromarray(picture).save(bake / name / "p0000.png")
    wall, in_front = ((0, 3, 1.7), 4), ((-0.3, -1, 0), 0.25)  # the wall ends above the bottom
    shot = {"bake_dir": bake, "footage": bake / "footage", "cubes": [wall, in_front]}
    pictures = rendered(each_blender, "edges", 1, 8, folder=tmp_path, **shot)

    composite, share = linear(pictures["composite"]), matte[12:22, :40] / 255
    np.testing.assert_allclose(composite[12:22, :40, 0], share, atol=0.06)
    np.testing.assert_allclose(composite[12:22, :40, 1], 1 - share, atol=0.06)
    assert composite[32, 19, :3] == pytest.approx((0, 1, 0), abs=0.01)
    assert composite[31:33, 50:52, 0].mean() > 0.8
    np.testing.assert_allclose(pictures["matte"][12:22, :40, 0], share, atol=0.01)
    assert pictures["matte"][32, 19, 0] < 0.01
    clean = pictures["clean"][..., :3]
    assert clean[[16, 60, 60], [20, 20, 50]] == pytest.approx(np.eye(3)[[1, 2, 0]], abs=0.01)
