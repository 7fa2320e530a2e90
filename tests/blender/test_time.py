import numpy as np
import pytest
from PIL import Image
from synthetic_bakes import camera_at, splat, write_bake, write_counting_bake, write_splats


def test_keys_freezes_and_ramps_play_without_the_addon(each_blender, tmp_path):
    bake, blend = write_counting_bake(tmp_path / "bake", range(12)), tmp_path / "a.blend"
    ends = each_blender.call("retiming.retime_in_each_way", bake_dir=bake, blend=blend)
    frames = [*range(1, 12)]
    [shown] = each_blender.call("scenarios.reopen", addon=False, blends=[blend], frames=frames)
    time = {name: np.array(places)[:, 0] for name, places in shown.items()}
    assert time["keyed camera"][[0, 4, 8, 10]] == pytest.approx([8, 4, 0, 0])
    assert time["frozen camera"] == pytest.approx([0, 0, 2, 2, 4, 6, 8, 8, 8, 10, 11])
    slowing = [2 + t - 0.75 * t * t / 8 for t in range(5)]  # from 1 to 0.25 in four frames
    expected = [0, 1, *slowing[:3], slowing[2], *slowing[2:], 4.75, 5]
    assert time["ramped camera"] == pytest.approx(expected, abs=0.01)
    assert np.diff(time["slowed camera"])[[0, 1, 6, 9]] == pytest.approx(
        [1, 1, 0.25, 0.25], abs=0.01
    )
    assert time["slowed camera"][6] == pytest.approx(4.5, abs=0.01)
    assert time["cleared camera"] == pytest.approx(range(11))
    for name in "keyed", "frozen", "ramped", "slowed":
        assert np.abs(time[f"{name} splats"] - time[f"{name} camera"]).max() <= 0.5
    assert ends == {"keyed": 9, "frozen": 11, "ramped": 35, "slowed": 33}


def test_bullet_time_leaves_the_path_and_rejoins_it(each_blender, ball_bake, tmp_path):
    blend = tmp_path / "a.blend"
    result = each_blender.call("retiming.bullet_time", bake_dir=ball_bake, blend=blend)
    assert (result["camera"], result["end"]) == ("ball orbit camera", 85)
    assert "already in orbit" in result["refusal"]
    on_path, aside = (np.load(result[frame]) for frame in ("3", "14"))
    assert on_path[0, 5] == pytest.approx((0, 0, 0.5, 1), abs=0.02)  # the plate
    assert aside[0, 5] == pytest.approx((0.6, 0.6, 0.6, 1), abs=0.15)  # the floor's grey fills in
    assert min(on_path[1:-1, 1:-1, 3].min(), aside[..., 3].min()) > 0.99
    frames = [*range(1, 86)]
    [shown] = each_blender.call("scenarios.reopen", addon=False, blends=[blend], frames=frames)
    orbit, filmed, ball = (
        np.array(shown[f"ball {n}"]) for n in ("orbit camera", "camera", "moving")
    )
    on_the_path = [0, 1, 2, 42, 43, 83, 84]
    np.testing.assert_allclose(orbit[on_the_path], filmed[on_the_path], atol=0.002)
    assert ball[:, 0] - 5 == pytest.approx([-1, -0.5, *[0] * 41, *[0.5] * 41, 1], abs=0.002)
    np.testing.assert_allclose(orbit[:, 2], filmed[:, 2], atol=0.002)
    turn = ((orbit - ball)[:, :2] @ (1, 1j)) / ((filmed - ball)[:, :2] @ (1, 1j))
    assert np.abs(turn) == pytest.approx(1, abs=0.005)
    over_the_floor, alone = np.angle(turn[:43]), np.angle(turn[43:])
    assert 0.1 < over_the_floor.max() < 0.25 and -0.25 < over_the_floor.min() < -0.1  # by the path
    assert (alone.min(), alone.max()) == pytest.approx((-3, 3), abs=0.05)


def test_in_slow_motion_the_plate_and_the_camera_stay_together(each_blender, tmp_path):
    """The camera passes a wall 4 away, whose stripe moves by 8 pixels in each frame."""
    frames = [
        {"index": i, "source_index": i, "time": i / 24, "camera": camera_at((i / 2, -4, 0))}
        for i in range(2)
    ]
    layers = [{"name": "moving", "files": "frame_####.ply"}, {"name": "static", "files": "s.ply"}]
    entries = {"frames": frames, "layers": layers, "plate": "plate/p####.png"}
    bake = write_bake(tmp_path / "bake", {i: [splat((0, 0, 0))] for i in range(2)}, **entries)
    write_splats(bake / "s.ply", [splat((x, 0, 0)) for x in (0, 0.2, 0.4)])
    (bake / "plate").mkdir()
    for i in range(2):
        picture = np.zeros((32, 32, 3), np.uint8)
        picture[:, 18 - 8 * i : 22 - 8 * i] = 255
        Image.fromarray(picture).save(bake / "plate" / f"p{i:04d}.png")
    result = each_blender.pictures("retiming.slow_motion", bake_dir=bake, footage=bake / "plate")
    gliding, stepping = result.pop("camera")[..., 0]
    assert gliding == pytest.approx([0, 0.125, 0.375, 0.406], abs=0.001)
    assert stepping == pytest.approx([0, 0, 0.5, 0.5])
    for picture, x in zip(result.values(), [*gliding[:3], *stepping[:3]], strict=True):
        stripe = np.average(np.arange(32) + 0.5, weights=picture[16, :, 0])
        assert stripe == pytest.approx(20 - 16 * x, abs=0.1)
        assert picture[..., 3].min() == 1
