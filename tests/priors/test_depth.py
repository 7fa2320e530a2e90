"""The floor and the depth of each kind of shot, against the truth."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
import torch
from yard import EYE_HEIGHT, FOCAL, FRAMES, HEIGHT, SHOTS, SIZE, as_solved, filmed

from geodgs import GeodgsError
from geodgs.capture import Selection
from geodgs.capture.centring import find_normalisation
from geodgs.capture.floor import on_floor
from geodgs.priors import Priors, still_depth
from geodgs.priors.grids import Grid


@cache
def stood(shot):
    return on_floor(as_solved(shot), Selection(subject_height=HEIGHT))


def tilt_degrees(capture, shot):
    ours, true = (np.array(c.frames[5].camera.camera_to_world) for c in (capture, filmed(shot)[0]))
    return np.degrees(np.arccos(min(ours[2, :3] @ true[2, :3], 1)))


def judged(shot, capture, device=None):
    """Median errors of depth in metres, with no fit of the scale; and the subject's shape."""
    frame = find_normalisation(capture)
    layers = Priors(capture, frame, depth_device=device).layers
    xy, rows = Grid(np.empty(SIZE[::-1])).centres().reshape(-1, 2), []
    for i in range(1, FRAMES, 4):
        mask, true = (each[i] for each in filmed(shot)[1:])
        inside = cv2.erode(mask.view(np.uint8), np.ones((5, 5))) > 0
        subject, rest = (
            frame.scale * layer.depths[i].at(xy).reshape(mask.shape)
            for layer in (layers.subject, layers.background)
        )
        errors = np.abs(subject / true - 1)[inside], np.abs(rest / true - 1)[~mask]
        rows.append([*map(np.median, errors), np.corrcoef(subject[inside], true[inside])[0, 1]])
    names = "subject", "rest", "shape"
    return dict(zip(names, np.mean(rows, axis=0), strict=True)) | {"prior": layers.depth_prior}


@cache
def unaided(shot):
    return judged(shot, stood(shot))


@pytest.mark.parametrize("shot", SHOTS)
def test_every_kind_of_shot_stands_on_its_floor_in_real_units(shot):
    assert tilt_degrees(stood(shot), shot) < 1.5
    assert stood(shot).frames[5].camera.position[2] == pytest.approx(EYE_HEIGHT, rel=0.08)


@pytest.mark.parametrize("shot", SHOTS)
def test_the_subject_is_at_its_true_depth_and_not_inside_out(shot):
    found = unaided(shot)
    assert found["subject"] < 0.08 and found["rest"] < 0.1
    assert found["shape"] > (0.85 if shot == "arc" else 0.45)  # only a view that turns measures it


def test_a_false_pit_under_the_subject_does_not_sink_it(monkeypatch):
    completed = still_depth.completed
    monkeypatch.setattr(still_depth, "completed", lambda *given: 1.5 * completed(*given))
    assert judged("follow", stood("follow"))["subject"] < 0.08


def test_a_rectangle_on_the_floor_gives_a_tripod_its_tilt_and_its_lens():
    corners = np.array([[0, -1.5, 0], [1.5, 0, 0], [-0.5, 2, 0], [-2, 0.5, 0]])
    xy = filmed("fixed")[0].frames[3].camera.project(corners)[0]
    floor = "3:" + ",".join(f"{value:.2f}" for value in xy.flat)
    capture = on_floor(as_solved("fixed", zoom=1.5), Selection(floor=floor))
    assert capture.frames[0].camera.fx == pytest.approx(FOCAL, rel=0.01)
    assert tilt_degrees(capture, "fixed") < 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"floor": "3:1,2,3"}, "four corners"),
        ({"floor": "3:0,0,90,90,90,0,0,90"}, "in order"),
        ({"floor": "77:0,0,90,0,90,90,0,90"}, "the frames are 0 to 19"),
        ({"subject_height": 2, "subject_distance": 3}, "give one"),
    ],
)
def test_a_floor_or_a_size_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(GeodgsError, match=message):
        on_floor(as_solved("fixed"), Selection(**options))


def with_maps(shot, spoil):
    rng, capture = np.random.default_rng(0), stood(shot)
    maps = [np.float32(spoil(depth, rng)) for depth in filmed(shot)[2]]
    images = [
        replace(image, depth=lambda *size, own=own: cv2.resize(own, size))
        for image, own in zip(capture.train, maps, strict=True)
    ]
    return replace(capture, train=images)


@pytest.mark.parametrize("power", [1, -1], ids=["depth", "disparity"])
def test_blurred_true_depth_at_any_scale_and_shift_helps(power):
    def degraded(depth, rng):
        return rng.uniform(1, 50) * (cv2.GaussianBlur(depth**power, (0, 0), 1) + rng.uniform(0, 3))

    found, plain = judged("pan", with_maps("pan", degraded)), unaided("pan")
    assert "trusted" in found["prior"]
    assert found["shape"] > plain["shape"] and found["rest"] < plain["rest"] + 0.005


def test_a_mere_slope_agrees_with_the_ground_but_is_not_used():
    slope = np.linspace(1, 2, SIZE[1])[:, None] * np.ones(SIZE[0])
    found = judged("pan", with_maps("pan", lambda *_: slope))
    assert "not used" in found["prior"] and found | {"prior": None} == unaided("pan")


@pytest.mark.parametrize("shot", ["arc", "pan"])
def test_a_depth_model_with_random_weights_is_rejected_and_does_no_harm(
    shot, tmp_path, monkeypatch
):
    from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation, Dinov2Config

    backbone = Dinov2Config(
        hidden_size=16,
        num_hidden_layers=4,
        num_attention_heads=2,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    sizes = {"reassemble_hidden_size": 16, "fusion_hidden_size": 8, "head_hidden_size": 8}
    config = DepthAnythingConfig(
        backbone_config=backbone, neck_hidden_sizes=[8] * 4, initializer_range=0.3, **sizes
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        DepthAnythingForDepthEstimation(config).save_pretrained(tmp_path)
    monkeypatch.setattr("geodgs.priors.depth_model.fetch_depth_model", lambda: tmp_path)
    found = judged(shot, stood(shot), torch.device("cpu"))
    assert found["prior"].startswith("Depth Anything V2 Small: not used")
    assert found | {"prior": None} == unaided(shot)


def odd_mask(rng):
    """Empty, full, a speck, or a box anywhere."""
    mask, (y, x) = np.zeros(SIZE[::-1], np.uint8), rng.integers(SIZE[::-1])
    side = rng.choice([0, 1, 3, 40, 120, 999])
    mask[max(y - side, 0) : y + side, max(x - side, 0) : x + side] = 255
    return mask


@pytest.mark.parametrize("seed", range(4))
def test_any_masks_give_a_floor_and_depths_in_front_of_the_camera(seed):
    rng, capture = np.random.default_rng(seed), as_solved([*SHOTS][seed % 4])
    images = capture.train[: rng.integers(2, 6)]
    masks = [odd_mask(rng) for _ in images]
    images = [
        replace(image, subject=lambda *_, own=own: own)
        for image, own in zip(images, masks, strict=True)
    ]
    capture = replace(capture, frames=capture.frames[: len(images)], train=images)
    capture = on_floor(capture, Selection())
    layers = Priors(capture, find_normalisation(capture)).layers
    for mask, subject, rest in zip(
        masks, layers.subject.depths, layers.background.depths, strict=True
    ):
        assert ((rest.values > 0) & (rest.values < 1e3)).all()
        assert mask.sum() < 255 * 30 or ((subject.values > 0) & (subject.values < 1e3)).all()
