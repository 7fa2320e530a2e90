import pytest
import torch
from torch.nn import functional

from geodgs import LOOKS
from geodgs.evaluate import metrics
from geodgs.render import Rendering
from geodgs.train.losses import photometric_error
from geodgs.train.losses.outline import outline_error


def dense_ssim(x, y):
    bell = torch.exp(-((torch.arange(11, dtype=torch.float64) - 5) ** 2) / 4.5)
    window = (torch.outer(bell, bell) / bell.sum() ** 2)[None, None]

    def mean(image):
        return functional.conv2d(image[:, None], window, padding=5)

    mx, my = mean(x), mean(y)
    spread = mean(x * x) + mean(y * y) - mx**2 - my**2
    top = (2 * mx * my + 1e-4) * (2 * (mean(x * y) - mx * my) + 9e-4)
    return (top / ((mx**2 + my**2 + 1e-4) * (spread + 9e-4))).mean()


def pair(height, width):
    torch.manual_seed(0)
    truth = functional.interpolate(torch.rand(1, 3, 9, 9), (height, width), mode="bilinear")[0]
    return (truth + 0.05 * torch.randn_like(truth)).clamp(0, 1), truth


def test_psnr():
    grey = torch.full((3, 4, 4), 0.5)
    assert metrics.psnr(grey + 0.01, grey) == pytest.approx(40, abs=1e-3)
    assert metrics.psnr(grey, grey) == 100


@pytest.mark.parametrize("size", [(3, 2), (21, 37)])
def test_ssim(size, device):
    image, truth = pair(*size)
    expected = float(dense_ssim(image.double(), truth.double()))
    assert metrics.ssim(image.to(device), truth.to(device)) == pytest.approx(expected, abs=1e-5)


def test_ms_ssim():
    oracle = pytest.importorskip("pytorch_msssim")
    image, truth = pair(175, 202)
    expected = float(oracle.ms_ssim(image[None], truth[None], data_range=1))
    assert metrics.ms_ssim(image, truth) == pytest.approx(expected, abs=1e-4)
    assert 0.5 < metrics.ms_ssim(*pair(30, 40)) < 1


@pytest.mark.parametrize(("target", "squared"), [("blender", 0), ("viewer", 0), ("viewer", 3)])
def test_the_loss_is_l1_or_l2_and_d_ssim_on_the_background(target, squared, device):
    torch.manual_seed(0)
    blended, truth = (torch.rand(4, 13, 18) * 0.9 + 0.1 for _ in range(2))
    background, gain = torch.rand(3), torch.rand(3) + 0.5
    ours, exact = blended.to(device, copy=True).requires_grad_(), blended.double().requires_grad_()
    rendering = Rendering(ours, LOOKS[target], False, None, None)
    found = photometric_error(
        rendering, *(x.to(device) for x in (truth, background, gain)), 0.2, squared_weight=squared
    ) / (13 * 18)

    colour, behind = exact[:3] / exact[3], background.double()[:, None, None]
    if target == "blender":
        colour = 1.055 * colour ** (1 / 2.4) - 0.055
    x = gain[:, None, None] * colour * exact[3] + (1 - exact[3]) * behind
    y = truth[:3] + (1 - truth[3]) * behind
    l1, d_ssim = (x - y).abs().mean(), 0.2 * (1 - dense_ssim(x, y))
    expected, followed = 0.8 * l1 + d_ssim, squared * (x - y).square().mean() if squared else l1
    (found.cpu() + 0.8 * followed + d_ssim).backward()
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(ours.grad.cpu().double(), exact.grad, atol=1e-7, rtol=1e-3)


def test_grey_ssim_is_the_ssim_of_the_channels_mean():
    image, truth = (torch.cat([x, torch.ones(1, 20, 30)]) for x in pair(20, 30))
    rendering, ones = Rendering(image, LOOKS["viewer"], False, None, None), torch.ones(3)
    found = photometric_error(rendering, truth, ones, ones, 1, grey_ssim=True) / 600
    expected = 1 - dense_ssim(*(x[:3].double().mean(0, keepdim=True) for x in (image, truth)))
    assert found.item() == pytest.approx(expected.item(), rel=1e-4)


def test_the_outline_pulls_a_far_limb_and_leaves_a_fitting_one():
    torch.manual_seed(0)
    inside, opacity = torch.rand(2048, 2) * 0.1, torch.zeros(1, 700)
    position = torch.cat([torch.rand(2, 700) * 0.4, torch.full((1, 700), 4.0)])
    assert outline_error(position, opacity, torch.eye(4)[:3], inside, 0) < 2e-4
    position[0] += 2
    outline_error(position.requires_grad_(), opacity, torch.eye(4)[:3], inside, 0).backward()
    assert (position.grad[0] > 0).all()
