"""`fit` and its priors, without a run folder."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load, save

from geodgs import LOOKS
from geodgs.capture import load_capture
from geodgs.render import rasterize
from geodgs.train.fit import fit
from geodgs.train.schedule import TURNS
from trainers import advance, toy_trainer, toy_video


def resumed(trainer, budget):
    """Through the bytes of a checkpoint, which keep values but not their layout in memory."""
    model, state = (
        load(save({name: value.detach().contiguous() for name, value in tensors.items()}))
        for tensors in (trainer.model.tensors(), trainer.tensors())
    )
    model = type(trainer.model).restore(trainer.model_config, model, torch.device("cpu"))
    fresh = fit(trainer.priors, trainer.config, model.device, resumed=(model, budget))
    fresh.restore(trainer.steps_done, state)
    return fresh


@pytest.mark.parametrize(
    "settings", [{}, {"pose_rate": 1e-4, "exposure_rate": 1e-3, "sh_degree": 1}], ids=str
)
def test_a_video_resumes_bit_for_bit_from_each_phase(settings):
    phases = {"subject_until": 0.25, "others_from": 0.5, "others_above": 0.01}
    phases |= {"steps": 24, "second_appearance": 0.25, "views_per_encoding": 4}
    whole = toy_trainer(toy_video(masks=True, frames=6, size=(64, 48)), **phases, **settings)
    # The subject alone; before, at and after the others' birth; at and in the second appearance.
    copies = [
        resumed(advance(whole, step - whole.steps_done), whole.budget)
        for step in (3, 9, 12, 14, 24, 27)
    ]
    expected = advance(whole).model.tensors()
    assert {"layers.others.refit", "layers.subject.refit"} <= expected.keys()
    for copy in copies:
        torch.testing.assert_close(advance(copy).model.tensors(), expected, atol=0, rtol=0)


def test_a_video_gains_no_gaussians_once_memory_ran_out():
    capture = toy_video(masks=True, frames=6, size=(64, 48))
    trainer = advance(toy_trainer(capture, steps=12, others_above=0.01), 2)
    free, count = advance(resumed(trainer, trainer.budget)), len(trainer.model)
    trainer.stop_growth()
    assert len(advance(resumed(trainer, trainer.budget)).model) == count < len(free.model)


def test_the_cap_after_memory_ran_out_survives_a_resume(toy_dataset):
    trainer = advance(toy_trainer(toy_dataset, steps=80), 8)
    budget, cap = trainer.budget, len(trainer.model)
    free = advance(resumed(trainer, budget), 48)
    trainer.stop_growth()
    twice = resumed(advance(resumed(trainer, budget), 8), budget)
    assert 0.9 * cap < len(advance(twice, 40).model) <= cap < len(free.model) / 2


def test_a_loss_can_read_the_priors():
    trainer = toy_trainer(toy_video(frames=8), steps=16, motion="none")

    def pull_to_the_camera(step):
        eye = step.deformed.position.new_tensor(step.priors.cameras[step.sample.index].position)
        return (step.deformed.position - eye[:, None]).norm(dim=0).sum()

    depths = trainer.model.layers["static"].table[1]
    before = depths.clone()
    trainer.terms = [[(1, pull_to_the_camera)]] * TURNS
    advance(trainer, 8)
    assert (depths < before).float().mean() > 0.95


def with_the_red_ball_masked(capture):
    def red(image):
        rgba = image.pixels()
        mask = (rgba[..., 0] > 160) & (rgba[..., 3] > 127)
        return replace(image, subject=lambda width, height: mask.astype(np.uint8) * 255)

    return replace(capture, train=[red(image) for image in capture.train])


SMALL_PAPER = {
    "preset": "paper",
    "random_seeds": 1000,
    "budget": 3000,
    "opacity_resets": (),
    "geometry_branch": False,
}


@pytest.mark.parametrize(
    "settings",
    [{}, SMALL_PAPER, {"motion": "none"}],
    ids=["draft", "paper", "still"],
)
def test_masks_give_a_subject_in_a_dataset(toy_dataset, settings):
    capture = with_the_red_ball_masked(load_capture(toy_dataset))
    trainer = advance(toy_trainer(capture, steps=120, **settings), 120)
    model, sample = trainer.model, trainer.samples.sample(12)
    assert 0 < model.subject_count < len(model) and trainer.config.outline_weight
    with torch.no_grad():
        splats = model.splats(model.deform(model.encode(), sample.t), trainer.config.appearance)
        alpha = rasterize(splats[: model.subject_count], sample.view, LOOKS["blender"]).alpha > 0.5
    mask = sample.mask > 0.5
    assert (alpha & mask).sum() / (alpha | mask).sum() > 0.7
