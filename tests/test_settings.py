"""The settings, the presets and their reference page."""

from dataclasses import replace
from pathlib import Path

from geodgs.train.config import TrainConfig, make_config
from geodgs.train.reference import settings_page
from trainers import toy_video


def test_the_reference_is_up_to_date():
    page = (Path(__file__).resolve().parents[1] / "docs" / "settings.md").read_text("utf-8")
    assert page == settings_page(), "run: python -m geodgs.train.reference docs/settings.md"


def test_each_setting_belongs_to_one_part_and_is_described():
    names = [name for part in TrainConfig.__bases__ for name in part.model_fields]
    assert sorted(names) == sorted(TrainConfig.model_fields)
    assert all(field.description for field in TrainConfig.model_fields.values())


def test_cameras_that_take_turns_are_not_trained_as_one_video():
    video = toy_video(frames=8)
    train = [
        replace(image, frame=image.frame.replace(camera_id=i % 2))
        for i, image in enumerate(video.train)
    ]
    assert make_config("draft", {}, video).lifespan_reach > 0
    assert make_config("draft", {}, replace(video, train=train)) == make_config("draft", {})


def test_what_the_user_sets_wins_over_what_a_preset_works_out():
    asked = {"steps": 100, "subject_pixels": 3.5, "time_octaves": 2, "appearance": "viewer"}
    config = make_config("draft", asked, toy_video(frames=8))
    assert asked.items() <= config.settings().items()
    assert TrainConfig.from_settings(config.settings(), "a run") == config
