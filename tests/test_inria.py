"""The adapter, against the real package where it is built, else against a stand-in."""

import sys
from collections import namedtuple
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import torch

import reference
from geodgs import LOOKS, GeodgsError, Splats, train_run
from geodgs.render import View, rasterize
from geodgs.render.inria import rasterize_inria
from trainers import toy_trainer

Settings = namedtuple(
    "Settings",
    "image_height image_width tanfovx tanfovy bg scale_modifier viewmatrix projmatrix sh_degree "
    "campos prefiltered debug",
)


def stand_in(settings):
    def draw(means3D, means2D, opacities, colors_precomp, scales, rotations):
        size = torch.tensor([settings.image_width, settings.image_height])
        points = torch.nn.functional.pad(means3D, (0, 1), value=1)
        local, clip = points @ settings.viewmatrix, points @ settings.projmatrix
        # means2D only collects the gradient, in clip units.
        centre = (clip[:, :2] / clip[:, 3:] + (means2D - means2D.detach())[:, :2] + 1) * size / 2
        focal = size / (2 * torch.tensor([settings.tanfovx, settings.tanfovy]))
        limit = 1.3 * torch.tensor([settings.tanfovx, settings.tanfovy])
        slopes = (local[:, :2] / local[:, 2:3]).clamp(-limit, limit)[..., None]
        jacobian = (
            torch.cat([torch.eye(2).expand(len(local), 2, 2), -slopes], 2)
            * (focal / local[:, 2:3])[..., None]
        )
        axes = (
            jacobian
            @ settings.viewmatrix[:3, :3].T
            @ reference.quaternion_matrices(rotations)
            * scales[:, None]
        )
        covariance = axes @ axes.mT + 0.3 * torch.eye(2)
        image = reference.composite(
            centre, covariance, opacities[:, 0], local[:, 2], colors_precomp, *size.tolist()
        )
        return image[:3], None

    return draw


@pytest.fixture
def inria_device(monkeypatch):
    if torch.cuda.is_available() and find_spec("diff_gaussian_rasterization"):
        return torch.device("cuda")
    module = SimpleNamespace(GaussianRasterizationSettings=Settings, GaussianRasterizer=stand_in)
    monkeypatch.setitem(sys.modules, "diff_gaussian_rasterization", module)
    return torch.device("cpu")


@pytest.mark.parametrize("crop", [None, (26, 4, 44, 18)])
def test_it_draws_and_differentiates_as_ours_does(inria_device, crop):
    camera = reference.look_at((3, 2, 1), 45, 38, cx=20, cy=22, fy=55)
    results = []
    for draw in rasterize, rasterize_inria:
        source = reference.random_splats(30, 0, spread=0.35, opacity=-1)
        splats = Splats(*(rows.to(inria_device).requires_grad_() for rows in vars(source).values()))
        rendering = draw(splats, View.of(camera, inria_device, crop), LOOKS["viewer"])
        rendering.ellipses.retain_grad()
        rendering.blended.square().sum().backward()
        grads = [rows.grad for rows in vars(splats).values()]
        results.append([rendering.blended, rendering.ellipses.grad[[0, 1, 5]], *grads])
    for ours, theirs in zip(*results, strict=True):
        assert (ours - theirs).norm() < 0.02 * ours.norm()


def test_it_trains(inria_device, toy_dataset):
    trainer = toy_trainer(
        toy_dataset,
        device=inria_device,
        steps=80,
        budget=2500,
        random_background=False,
        rasterizer="inria",
    )
    first = len(trainer.model)
    losses = torch.stack([trainer.step() for _ in range(trainer.schedule.total_steps)])
    assert losses[70:80].mean() < 0.9 * losses[:10].mean() and len(trainer.model) > first


def test_a_clear_error_where_it_is_not_built(toy_dataset, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "diff_gaussian_rasterization", None)
    with pytest.raises(GeodgsError, match="needs diff-gaussian-rasterization, built"):
        train_run(toy_dataset, tmp_path / "run", settings={"rasterizer": "inria"})
    assert not (tmp_path / "run").exists()
