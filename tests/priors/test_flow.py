"""Flow, tracks and depth, on pictures whose motion and depth are known."""

import cv2
import numpy as np
import pytest

from capture.synthetic_footage import texture
from geodgs.capture.centring import find_normalisation
from geodgs.priors import Priors
from geodgs.priors.flow import Flow, picture_flow, subject_flow
from geodgs.priors.matching import match
from geodgs.priors.tracks import follow
from reference import look_at
from trainers import DISC_Y, WALL_Y, toy_video


def wall(shift=(0, 0), size=(160, 120)):
    move = np.c_[np.eye(2), np.subtract(shift, 100)]
    return cv2.cvtColor(cv2.warpAffine(texture(), move, size), cv2.COLOR_RGB2RGBA)


def misses(flow, start, end, backward=False):
    return np.linalg.norm(flow.carry(start, backward)[0] - end, axis=1)


@pytest.mark.parametrize("size", [(160, 120), (640, 360)], ids=["whole", "measured smaller"])
def test_a_shifted_picture_is_followed_there_and_back(size):
    shift = np.array([6.5, -3.25])
    flow = Flow(picture_flow(wall(size=size), wall(shift, size), *[look_at((0, -4, 0), *size)] * 2))
    xy = np.random.default_rng(0).uniform(20, np.subtract(size, 20), (300, 2))
    assert misses(flow, xy, xy + shift).max() < 0.5 > misses(flow, xy + shift, xy, True).max()
    assert flow.carry(xy, False)[1].min() > 0.9
    assert flow.carry(np.array([[size[0] - 2, 50.0]]), False)[1] < 0.1  # it leaves the picture


def test_a_fast_pan_is_followed_from_the_cameras_guess():
    shift, camera = np.array([-70.0, 2]), look_at((0, -4, 0), 160, 120)
    flow = Flow(picture_flow(wall(), wall(shift), camera, camera.replace(cx=camera.cx - 66)))
    xy = np.random.default_rng(0).uniform((90, 20), (140, 100), (300, 2))
    assert np.median(misses(flow, xy, xy + shift)) < 0.2


def test_tracks_chain_the_flow_to_each_side_and_end_with_the_clip():
    shifts = np.array([(0, 0), (3, 1), (7, 0), (8, -4)])
    still = [look_at((0, -4, 0), 160, 120)] * 2
    flows = [Flow(picture_flow(wall(shifts[i]), wall(shifts[i + 1]), *still)) for i in range(3)]
    xy = np.random.default_rng(0).uniform(30, 90, (50, 2))
    tracks = follow(flows, 2, xy, range(-5, 9))
    assert tracks.frames == range(4) and tracks.seen.min() > 0.9
    np.testing.assert_allclose(tracks.xy, xy + (shifts - shifts[2])[:, None], atol=0.3)


def test_matching_finds_two_regions_that_move_apart():
    a, b = (np.float32(wall(shift, (60, 40))[..., :3]) for shift in ((0, 0), (11, -7)))
    b[:, :25] = wall((-4, 9), (60, 40))[:, :25, :3]
    inside = np.pad(np.ones((18, 39), bool), ((10, 12), (6, 15)))
    found = match(a, b, inside)
    # The columns between these show twice in `b`.
    assert (found[10:28, 6:13] == (-4, 9)).all() and (found[10:28, 30:45] == (11, -7)).all()
    assert not found[~inside].any()
    assert not match(a, b, np.zeros_like(inside)).any()


def swinger(hip, angle, ground):
    """A body with a leg 5 px wide and 50 long. Gives RGBA, mask, and places along the leg."""
    way = np.array([np.sin(angle), np.cos(angle)])
    picture, mask = wall(ground), np.zeros((120, 160), np.uint8)
    offsets = np.stack(np.mgrid[:120, :160][::-1], -1) + 0.5 - hip
    along, across = offsets @ way, offsets @ [way[1], -way[0]]
    leg = (abs(across) < 2.5) & (along > 0) & (along < 50)
    body = np.linalg.norm((offsets + np.array([0, 12])) / (36, 18), axis=2) < 1
    picture[leg, :3] = np.array([40, 200, 60]) + along[leg, None] * np.array([4, -3, 1])
    picture[body] = wall(np.subtract(hip, 300))[body]
    mask[leg | body] = 255
    return picture, mask, hip + np.arange(20, 48)[:, None] * way


def test_a_thin_limb_is_followed_however_the_ground_moves_behind_it():
    first, second = swinger((70, 50), -0.25, (0, 0)), swinger((79, 52), 0.25, (-12, 0))
    flow = Flow(subject_flow(first[:2], second[:2]))
    travel = np.linalg.norm(second[2] - first[2], axis=1).mean()
    assert travel > 25 and misses(flow, first[2], second[2]).mean() < travel / 5
    assert misses(flow, second[2], first[2], backward=True).mean() < travel / 5
    body = np.random.default_rng(0).uniform((50, 30), (90, 45), (50, 2))
    assert np.median(misses(flow, body, body + np.array([9, 2]))) < 0.5


def test_no_track_holds_into_a_frame_without_the_subject():
    picture, mask, leg = swinger((70, 50), 0, (0, 0))
    assert not Flow(subject_flow((picture, mask), (wall(), 0 * mask))).carry(leg, False)[1].any()


@pytest.mark.parametrize("index", [0, 10, 20])
def test_the_wall_is_triangulated_and_the_disc_stands_before_it(index):
    capture = toy_video(masks=True)
    frame = find_normalisation(capture)
    layers, camera = Priors(capture, frame).layers, capture.train[index].frame.camera
    xy = np.stack(np.mgrid[2:128:4, 2:96:4], -1).reshape(-1, 2)
    on_disc = layers.masks[index][xy[:, 1], xy[:, 0]] > 0
    wall_y, disc_y = (
        camera.unproject(xy + 0.5, frame.scale * layer.depths[index].at(xy + 0.5))[:, 1]
        for layer in (layers.background, layers.subject)
    )
    for chosen in ~on_disc, on_disc:  # behind the disc too
        assert np.median(abs(wall_y[chosen] - WALL_Y)) < 0.1
    assert DISC_Y - 0.3 < np.median(disc_y[on_disc]) < WALL_Y
