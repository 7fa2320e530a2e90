import sys

import cv2
import numpy as np
from PIL import Image

from capture.synthetic_footage import arc, film, numbered, write_images, write_video
from geodgs.priors.masks import fetch_model


def click_about(blender, source, other_footage):
    settings = {"source": source, "use_range": True, "first": 2, "last": 4}
    return blender.call(
        "picking.click_about",
        python=sys.executable,
        settings=settings,
        other_footage=other_footage,
        blend=other_footage.with_name("shot.blend"),
    )


def test_clicks_on_a_phone_clip_name_the_trainers_frames_and_pixels(each_blender, tmp_path):
    clip = write_video(
        tmp_path / "upright.mov",
        numbered(7),
        [0, 40, 160, 200, 240, 280, 320],  # Blender shows the second picture on frames 2 to 4
        prepare=lambda stream: stream.set_display_rotation(90),
    )
    result = click_about(each_blender, clip, write_video(tmp_path / "other.mp4", numbered(7)))
    assert (result["editor"], result["first_frame"], result["shape"]) == (
        "CLIP_EDITOR",
        2,
        [48, 64],
    )
    clicks = ["--not=1:20,7", "--at=1:4,30", "--at=2:5,30"]
    assert result["options"] == [*clicks, "--frames=1:4", "--thorough"]
    assert "left out" in result["only_left_out"] and "not trained on" in result["outside"]
    assert result["passed"] == ["PASS_THROUGH"] * 2
    assert (result["taken_back_on"], result["left"]) == (6, ["VIEW_3D", 0])
    assert result["other_footage"] == result["cleared"] == []
    assert result["narrowed"].startswith("Frame 2 has a click")


def test_clicks_on_a_sequence_count_from_its_first_picture(blender, tmp_path):
    take = write_images(tmp_path / "take", numbered(5), [f"a{n}.png" for n in (11, 12, 15, 16, 17)])
    result = click_about(blender, take / "a16.png", write_video(tmp_path / "b.mp4", numbered(5)))
    assert result["options"][:3] == ["--not=1:20,7", "--at=1:4,30", "--at=2:5,30"]


def test_a_clicked_ball_is_outlined_and_then_trained_as_the_subject(blender, tmp_path):
    """It lies still while another rolls, so only the click can have chosen it."""
    fetch_model()
    room, centre, radius = film(arc(2)[0]) // 3 + 80, (190, 50), 26
    pictures = [cv2.circle(room.copy(), (40 + 8 * i, 110), 30, (20, 40, 230), -1) for i in range(5)]
    for picture in pictures:
        cv2.circle(picture, centre, radius, (230, 30, 20), -1)
    clip, output = write_video(tmp_path / "balls.mp4", pictures), tmp_path / "output"
    quick = {"quality": "draft", "steps": 20, "max_size": 64, "camera_motion": "fixed"}
    result = blender.call(
        "picking.pick_and_train",
        has_model=True,
        python=sys.executable,
        settings=quick
        | {"source": clip, "output": output, "use_range": True, "first": 2, "last": 4},
        frame=3,
        at=centre,
    )
    assert result["waiting"] == "Finding the outline" and result["stale_has_ended"]
    assert "will be followed" in result["status"]

    def distances(is_drawn):
        return np.hypot(*(np.argwhere(is_drawn)[:, ::-1] - centre).T)

    red, green = np.load(result["drawn"])[..., :2].transpose(2, 0, 1) > 200
    assert red.sum() > 4 * radius and np.abs(distances(red) - radius).max() < 4
    assert green.any() and distances(green).max() < 10

    assert result["state"] == "done", result["log"]
    for frame in range(3):
        mask = np.array(Image.open(output / "run" / "footage" / f"mask_{frame:04d}.png")) > 127
        ball = cv2.circle(np.zeros(mask.shape, np.uint8), (47, 12), 6, 1, -1) > 0
        assert (mask & ball).sum() / (mask | ball).sum() > 0.7
