"""Both back ends against the dense float64 reference: images and every gradient."""

from dataclasses import replace

import pytest
import torch

import reference
from geodgs import LOOKS, Splats, render_splats
from geodgs.kernels import forced_backend
from geodgs.kernels.pair_room import PairRoom
from geodgs.render import View, rasterize
from geodgs.render.looks import Look, ScreenFilter
from geodgs.render.rasterizer import project_and_shade
from reference import look_at, random_splats, rotation_matrices

EYE = (2.5, -2.6, 1.7)


def needles():
    splats = random_splats(6, 7)
    splats.log_scale[0], splats.log_scale[1:] = 2, -5
    return splats


CASES = {
    "odd size": (random_splats(40, 0), look_at(EYE, 37, 19)),
    "one pixel": (random_splats(20, 1, spread=0.2), look_at(EYE, 1, 1, fx=20, fy=20)),
    "off centre": (random_splats(25, 2, degree=1), look_at(EYE, 23, 35, cx=4.2, cy=30, fy=45)),
    "huge": (random_splats(4, 3, sigma=30, degree=0, opacity=-1), look_at(EYE, 35, 17)),
    "around the camera": (
        random_splats(60, 4, spread=3, sigma=0.3),
        look_at(EYE, 17, 15, fx=9, fy=9),
    ),
    "opaque stack": (random_splats(90, 5, sigma=1.5, opacity=5, degree=0), look_at(EYE, 9, 7)),
    "below a pixel": (random_splats(40, 6, sigma=0.02, rotation_rows=4), look_at(EYE, 33, 34)),
    "needles": (needles(), look_at(EYE, 34, 21)),
}


def leaves(splats, **where):
    return Splats(*(rows.to(**where, copy=True).requires_grad_() for rows in vars(splats).values()))


def assert_close(found, expected, name, tolerance):
    error = (found.detach().cpu().double() - expected).abs().max() if expected.numel() else 0
    assert error <= tolerance * (expected.abs().max() if expected.numel() else 0) + 1e-7, name


def compare(splats, camera, look, device, extra_rows=0):
    torch.manual_seed(0)
    extra = torch.randn(extra_rows, len(splats))
    ours, exact = leaves(splats, device=device), leaves(splats, dtype=torch.float64)
    view = View.of(camera, device)
    pose = view.world_to_camera.cpu().double().requires_grad_()
    view.world_to_camera.requires_grad_()
    extras = extra.to(device, copy=True).requires_grad_(), extra.double().requires_grad_()

    image = rasterize(ours, view, look, extra=extras[0], depth=True).blended
    expected = reference.render(exact, camera, pose, look, extras[1])
    assert expected[-1].max() > 0.05
    assert_close(image, expected.detach(), "image", 3e-5)

    weights = torch.randn(image.shape)
    (image * weights.to(device)).sum().backward()
    (expected * weights).sum().backward()
    pairs = {name: (rows, getattr(exact, name)) for name, rows in vars(ours).items()}
    for name, (a, b) in (pairs | {"pose": (view.world_to_camera, pose), "extra": extras}).items():
        assert_close(a.grad, b.grad, name, 1e-3)


@pytest.mark.parametrize("target", LOOKS)
@pytest.mark.parametrize("case", CASES)
def test_images_and_gradients(case, target, device):
    compare(*CASES[case], LOOKS[target], device)


def test_any_number_of_channels_and_any_filter(device):
    look = Look(blending="linear", screen_filter=ScreenFilter(variance=0.7, compensated=False))
    compare(random_splats(8, 8), look_at(EYE, 18, 11), look, device, extra_rows=5)


def test_large_tiles(gpu, monkeypatch):
    monkeypatch.setattr("geodgs.kernels.gpu.binning._LARGE_IMAGE", 0)
    with forced_backend("gpu"):
        compare(*CASES["odd size"], LOOKS["blender"], gpu)


@pytest.mark.parametrize("seed", range(8))
def test_random_scenes(seed):
    torch.manual_seed(seed)
    width, height = torch.randint(20, 110, (2,)).tolist()
    splats = random_splats(int(torch.randint(50, 200, ())), 100 + seed, opacity=1)
    camera = look_at(EYE, width, height, cx=width * float(torch.rand(())))
    view = View.of(camera, torch.device("cpu"))
    image = rasterize(splats, view, LOOKS["blender"], depth=True).blended
    pose, none = view.world_to_camera.double(), torch.zeros(0, len(splats))
    exact = reference.render(
        leaves(splats, dtype=torch.float64), camera, pose, LOOKS["blender"], none
    )
    # A few pixels in a million land within rounding of a splat's cut-off.
    assert ((image - exact).abs().amax(0) > 1e-4).sum() <= 2


@pytest.mark.parametrize("count", [0, 9])
@pytest.mark.parametrize("shift", [(9, -9, 6), (30, 30, 0)], ids=["behind", "beside"])
def test_empty_view(count, shift, device):
    splats = random_splats(count, 0)
    splats = leaves(
        replace(splats, position=splats.position + torch.tensor(shift)[:, None]), device=device
    )
    rendering = render_splats(splats, look_at(EYE, 13, 9), depth=True)
    assert not rendering.rgba.any() and not rendering.depth.any()
    rendering.blended.sum().backward()
    assert not any(rows.grad.any() for rows in vars(splats).values())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_broken_splat_is_left_out(device):
    splats, camera = leaves(random_splats(10, 0), device=device), look_at(EYE, 20, 14)
    with torch.no_grad():
        expected = render_splats(splats[3:], camera).blended
        splats.position[0, 0] = splats.log_scale[1, 1] = torch.nan
        splats.position[2, 2] = torch.inf
        torch.testing.assert_close(render_splats(splats, camera).blended, expected)


def test_a_crop_draws_the_same_pixels():
    splats, camera, cpu = random_splats(80, 0, sigma=0.3), look_at(EYE, 70, 50), torch.device("cpu")
    whole = rasterize(splats, View.of(camera, cpu), LOOKS["viewer"]).blended
    part = rasterize(splats, View.of(camera, cpu, (41, 7, 58, 20)), LOOKS["viewer"]).blended
    torch.testing.assert_close(part, whole[:, 7:20, 41:58], atol=1e-5, rtol=0)


@pytest.mark.parametrize("target", LOOKS)
def test_one_splat_shows_its_own_colour_and_depth(target):
    splats = random_splats(1, 0, spread=0, degree=0, sigma=0.5)
    splats.sh_dc[:, 0] = (torch.tensor([0.2, 0.5, 0.9]) - 0.5) / 0.28209479
    splats.opacity_logit[:] = 0
    rendering = render_splats(splats, look_at((0, -3, 0), 21, 21), LOOKS[target], depth=True)
    assert rendering.rgba[:, 10, 10].tolist() == pytest.approx([0.2, 0.5, 0.9, 0.5], abs=0.01)
    assert float(rendering.depth[0, 10, 10]) == pytest.approx(3)


def test_pairs_that_do_not_fit_give_no_gradient_until_the_room_has_grown(gpu):
    splats, room = leaves(random_splats(6, 0), device=gpu), PairRoom()
    view = View.of(look_at(EYE, 20, 14), gpu)

    def gradient(room):
        with forced_backend("gpu"):
            image = rasterize(splats, view, LOOKS["viewer"], room=room).blended
            return torch.autograd.grad(image.sum(), splats.position)[0]

    room._capacity = 3
    assert not gradient(room).any()
    room.settle()
    torch.testing.assert_close(gradient(room), gradient(None))


@pytest.mark.parametrize("order", ["depth", "distance"])
def test_the_spread_is_the_spread_of_the_key_where_rays_meet_the_densest_point(order):
    splats = random_splats(40, 3, sigma=0.005)
    camera = look_at((4, 1, 2), 64, 64, fx=40, fy=40)
    view = View.of(camera, torch.device("cpu"))
    spreads = project_and_shade(splats, view, LOOKS["blender"].replace(order=order))[3][1]
    axes = rotation_matrices(splats.rotation.double()) * splats.log_scale.T.exp()[:, None]
    noise = torch.randn(40, 20_000, 3, generator=torch.Generator().manual_seed(0)).double()
    centres = splats.position.T[:, None] - torch.tensor(camera.position)
    rays = centres + noise @ axes.mT
    weighted = rays @ (axes @ axes.mT).inverse()
    along = (weighted * centres).sum(2) / (weighted * rays).sum(2)
    keys = along * (rays @ torch.tensor(camera.forward) if order == "depth" else rays.norm(dim=2))
    torch.testing.assert_close(spreads.double(), keys.std(1), rtol=0.03, atol=1e-4)


def test_order_noise_swaps_slanted_splats_but_not_spheres():
    view = View.of(look_at((4, 0, 0), 16, 16), torch.device("cpu"))
    pair = random_splats(2, 0, sigma=0.4, spread=0.01, opacity=5)
    spheres = replace(pair, log_scale=torch.full((3, 2), -1.0))
    for splats, changes in (pair, True), (spheres, False):
        first, second = (
            rasterize(splats, view, LOOKS["blender"], order_noise=torch.tensor([s, -s])).blended
            for s in (1.0, -1.0)
        )
        torch.testing.assert_close(first[3], second[3])
        assert torch.equal(first, second) != changes


def test_a_doubled_view_is_the_same_camera_at_twice_the_size():
    camera, cpu = look_at((3, 1, 2), 31, 20, cx=11.0, fy=50.0), torch.device("cpu")
    doubled = View.of(camera, cpu, (3, 2, 20, 17)).doubled()
    expected = View.of(camera.resized(62, 40), cpu, (6, 4, 40, 34))
    torch.testing.assert_close(vars(doubled), vars(expected))
