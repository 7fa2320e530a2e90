import shutil

import numpy as np
import pytest
from stored_blends import FIXTURES


def test_every_kind_of_copy_is_independent(each_blender, ball_bake, tmp_path):
    blend = tmp_path / "a.blend"
    result = each_blender.call("copying.copy_in_each_way", bake_dir=ball_bake, blend=blend)
    assert result["problems"] == {}
    [alone] = each_blender.call("scenarios.reopen", addon=False, blends=[blend], frames=[4])
    quarter, whole = [-0.2, 0.2], [0, 0.4]  # where the mean of the ball's splats is
    expected = [[0.5, *quarter], [0, *quarter], [-0.5, *quarter], [-1, *whole]]
    for shown, first in (result["together"], 0), (alone, 1):
        balls, cameras = (
            np.array(sorted((at for name, [at] in shown.items() if part in name), reverse=True))
            for part in ("moving", "camera")
        )
        np.testing.assert_allclose(balls, expected[first:], atol=0.02)
        assert cameras[:, 0] == pytest.approx(balls[:, 0] / 5, abs=0.01)
        assert sum("static" in name for name in shown) == 2 - first  # only where it was selected


@pytest.mark.parametrize(("made", "opened"), [("lts", "lts"), ("lts", "newest")])
def test_an_earlier_releases_sequence_gets_the_new_controls(installed, made, opened, tmp_path):
    blend = shutil.copytree(FIXTURES, tmp_path / "moved") / f"scene-0.5.0-{made}.blend"
    before, after, held = installed(opened).call(
        "copying.update_and_copy", blend=blend, frames=[5, 6, 7, 8]
    )
    assert after.items() >= before.items()
    for part in "subject", "camera":
        played = before[f"usd {part}"]
        assert played[0] != played[2]
        assert after[f"usd.001 {part}"][1:] == held[f"usd.001 {part}"][1:] == played[:-1]
        assert held[f"usd {part}"] == [played[2]] * 4
