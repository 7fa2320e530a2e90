import logging

import huggingface_hub
import numpy as np
import pytest
from moving_shapes import BLUE, GREEN, RED, ColourSam, film, overlap

from capture.synthetic_footage import arc
from capture.synthetic_footage import film as room
from geodgs.errors import GeodgsError
from geodgs.io.cache import StageCache
from geodgs.priors.masks import Click, fetch_model, find_subject, subject
from geodgs.priors.masks.proposals import is_shadow


def walker(frame):
    return 70 + 3 * frame, 70, 24


def find(frames, cache=None, report=lambda progress: None, **options):
    return find_subject(frames, StageCache(cache), report, **options)


@pytest.fixture
def colour_sam(monkeypatch):
    monkeypatch.setattr(subject, "Sam", ColourSam)
    monkeypatch.setattr(subject, "fetch_model", lambda folder: folder)
    monkeypatch.setattr(ColourSam, "encoded", 0)


@pytest.fixture
def no_download(monkeypatch):
    def refuse(*_):
        raise ConnectionError("no route\nmore advice")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)


@pytest.fixture
def no_model(monkeypatch, no_download):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)


def test_sam_outlines_what_moves():
    frames, truth = film(5, {RED: walker}, pan=2)
    masks = find(frames)
    assert masks[0].dtype == np.uint8 and {*np.unique(masks[0])} == {0, 255}
    assert overlap(masks, truth[RED]) > 0.9


def test_a_cached_model_needs_no_network(request):
    folder = fetch_model()
    request.getfixturevalue("no_download")
    assert fetch_model() == folder


@pytest.mark.parametrize(
    ("path", "pan"),
    [(walker, 0), (walker, 4), (lambda frame: (96, 64, 24), 3), (lambda frame: (96, 64, 51), 3)],
    ids=["fixed", "pan", "followed", "a third of the picture"],
)
def test_the_subject_is_told_from_the_cameras_motion(colour_sam, path, pan):
    frames, truth = film(10, {RED: path}, pan)
    masks = find(frames)
    assert min(overlap([m], t[None]) for m, t in zip(masks, truth[RED], strict=True)) > 0.92


@pytest.mark.parametrize("pan", [0, 3])
def test_a_still_scene_has_no_subject(no_model, caplog, pan):
    frames, _ = film(10, {RED: lambda frame: (110 - pan * frame, 64, 24)}, pan)
    noise = np.random.default_rng(0).integers(0, 6, (10, 128, 192, 1), np.uint8) * [1, 1, 1, 0]
    with caplog.at_level(logging.INFO, "geodgs"):
        assert find(list((frames + noise).astype(np.uint8))) is None
    assert len(caplog.messages) == 1 and "Nothing was seen to move" in caplog.text


def test_parallax_is_not_motion(no_model):
    pictures = [room(pose) for pose in arc(12)[:8]]
    assert find([np.dstack([each, np.full_like(each[..., 0], 255)]) for each in pictures]) is None


def test_a_rider_and_a_partner_belong_and_a_bystander_does_not(colour_sam):
    rider = {RED: walker, GREEN: lambda frame: (70 + 3 * frame, 34, 13)}
    frames, truth = film(12, rider | {BLUE: lambda frame: (170, 20 + frame, 10)})
    assert overlap(find(frames), truth[RED] | truth[GREEN]) > 0.9
    pair = {RED: lambda frame: (50, 50 + 2 * frame, 22), BLUE: lambda f: (135, 80 - 2 * f, 22)}
    frames, truth = film(12, pair)
    assert overlap(find(frames), truth[RED] | truth[BLUE]) > 0.9


def test_a_blue_patch_is_a_shadow_on_the_ground_but_not_as_a_riders_coat():
    caster, flat, upright = np.zeros((3, 200, 200), bool)
    caster[80:140, 60:120] = flat[140:160, 70:160] = upright[30:80, 75:105] = True
    picture = np.full((200, 200, 3), 200, np.uint8)
    picture[flat | upright] = 45, 65, 95
    assert is_shadow(picture, flat, caster) and not is_shadow(picture, upright, caster)


def test_only_what_flow_cannot_follow_is_outlined_in_every_frame(colour_sam):
    find(film(21, {RED: walker})[0], clicks=[Click(0, 70, 70)])
    steady, ColourSam.encoded = ColourSam.encoded, 0
    frames, truth = film(21, {RED: lambda frame: (96, 64, 14 + 7 * (frame % 4))})
    assert overlap(find(frames, clicks=[Click(0, 96, 64)]), truth[RED]) > 0.9
    assert ColourSam.encoded >= steady + 9


def test_the_subject_enters_hides_and_leaves(colour_sam):
    frames, truth = film(44, {RED: lambda frame: (6 * frame - 35, 64, 17)}, post=(72, 120))
    masks = find(frames)
    assert overlap(masks, truth[RED]) > 0.88
    absent = np.flatnonzero(~truth[RED].any((1, 2)))
    assert {0, 22, 43} <= {*absent} and not any(masks[frame].any() for frame in absent)


def test_clicks_add_and_remove_objects_in_every_frame(colour_sam):
    discs = {RED: walker, GREEN: lambda f: (70 + 3 * f, 34, 13), BLUE: lambda f: (160, 100, 15)}
    frames, truth = film(8, discs)
    assert overlap(find(frames, clicks=[Click(3, 160, 100)]), truth[BLUE]) > 0.9
    both = find(frames, clicks=[Click(3, 160, 100), Click(7, 91, 70)])
    assert overlap(both, truth[BLUE] | truth[RED]) > 0.9
    assert overlap(find(frames, clicks=[Click(5, 85, 30, False)]), truth[RED] & ~truth[GREEN]) > 0.9


def test_an_interrupted_search_goes_on_to_the_same_masks(colour_sam, tmp_path):
    frames, _ = film(24, {RED: walker}, pan=1)
    steps = []
    whole = find(frames, report=steps.append)
    cost, ColourSam.encoded = ColourSam.encoded, 0
    assert {step.stage for step in steps} == {"masks"} and steps[-1].step == steps[-1].total
    assert [step.step for step in steps] == sorted(step.step for step in steps)

    def interrupt(progress):
        if progress.step > 0.6 * progress.total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        find(frames, tmp_path, interrupt)
    assert np.array_equal(list(find(frames, tmp_path)), list(whole))
    assert ColourSam.encoded <= cost + 3  # the pictures that SAM had in mind

    other, truth = film(24, {RED: lambda frame: walker(23 - frame)})
    assert overlap(find(other, tmp_path), truth[RED]) > 0.9


def test_without_the_model_motion_alone_gives_the_masks(no_model, caplog):
    frames, truth = film(8, {RED: walker}, pan=2)
    assert overlap(find(frames), truth[RED]) > 0.7
    (warning,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert "could not be downloaded (no route)" in warning
    with pytest.raises(GeodgsError, match="could not be downloaded"):
        find(frames, clicks=[Click(0, 70, 70)])


@pytest.mark.parametrize("shape", [(1, 128, 192), (2, 1, 1), (3, 24, 32), (2, 9, 60), (3, 300, 5)])
def test_tiny_clips_give_masks_or_none(colour_sam, shape):
    frames = list(np.random.default_rng(0).integers(0, 256, (*shape, 4), np.uint8))
    masks = find(frames)
    assert masks is None or np.shape(list(masks)) == shape


def test_a_thumbnail_does_not_wait_for_the_model(no_model, caplog):
    frames, truth = film(6, {RED: walker})
    masks = find([frame[::2, ::2] for frame in frames])
    assert overlap(masks, truth[RED][:, ::2, ::2]) > 0.6 and not caplog.messages


def test_a_cut_out_is_its_own_mask(no_model):
    frames, truth = film(3, {RED: walker})
    for frame, mask in zip(frames, truth[RED], strict=True):
        frame[..., 3] = 255 * mask
    assert np.array_equal(list(find(frames)), 255 * truth[RED])


def test_large_frames_get_masks_of_their_own_size(colour_sam):
    frames, truth = film(3, {RED: walker})
    large = [frame.repeat(8, 0).repeat(8, 1) for frame in frames]
    masks = find(large, clicks=[Click(0, 560, 560)])
    assert overlap(masks, truth[RED].repeat(8, 1).repeat(8, 2)) > 0.9
