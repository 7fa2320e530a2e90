"""`fit` and its priors, without a run folder."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load, save

from geodgs import LOOKS
from geodgs.capture import load_capture
from geodgs.model.scene import SceneModel
from geodgs.render import rasterize
from geodgs.train.fit import fit
from trainers import toy_trainer, toy_video


def advance(trainer, steps):
    for _ in range(steps):
        trainer.step()
    return trainer


def resumed(trainer, budget):
    """Through the bytes of a checkpoint, which keep values but not their layout in memory."""
    model, state = (
        load(save({name: value.detach().contiguous() for name, value in tensors.items()}))
        for tensors in (trainer.model.tensors(), trainer.tensors())
    )
    model = SceneModel.restore(trainer.model_config, model, torch.device("cpu"))
    given = trainer.priors.capture, trainer.priors, trainer.config, model.device
    fresh = fit(*given, resumed=(model, budget))
    fresh.restore(trainer.steps_done, state)
    return fresh


def test_a_video_in_which_something_moves_resumes_bit_for_bit():
    capture = toy_video(masks=True, frames=8)
    whole = toy_trainer(capture, steps=40, budget=500, decoder_width=128, track_steps=0.2)
    again = resumed(advance(whole, 16), whole.budget)
    assert whole.model.moving_count
    ours, theirs = (advance(trainer, 24).model.tensors() for trainer in (again, whole))
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


def test_the_cap_after_memory_ran_out_survives_a_resume(toy_dataset):
    trainer = advance(toy_trainer(toy_dataset, steps=80), 8)
    budget, cap = trainer.budget, len(trainer.model)
    free = advance(resumed(trainer, budget), 48)
    trainer.stop_growth()
    twice = resumed(advance(resumed(trainer, budget), 8), budget)
    assert 0.9 * cap < len(advance(twice, 40).model) <= cap < len(free.model) / 2


def test_a_loss_can_read_the_priors():
    trainer = toy_trainer(toy_video(frames=8), steps=16, budget=500, track_steps=0, motion="none")

    def pull_to_the_wall(step):
        depth = step.priors.depth
        wall = float(np.median(depth.points[~depth.moves[step.priors.tracks.track], 1]))
        return (step.deformed.position[1] - wall).abs().sum()

    before = trainer.model.gaussians["position"][1].detach().std()
    trainer.terms.append((1, pull_to_the_wall))
    assert advance(trainer, 8).model.gaussians["position"][1].std() < before - 0.001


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
def test_masks_give_a_subject_where_there_are_no_tracks(toy_dataset, settings):
    capture = with_the_red_ball_masked(load_capture(toy_dataset))
    trainer = advance(toy_trainer(capture, steps=120, **settings), 120)
    model, sample = trainer.model, trainer.samples.sample(12)
    assert 0 < model.subject_count < len(model) and trainer.config.outline_weight
    with torch.no_grad():
        splats = model.splats(model.deform(model.encode(), sample.t), trainer.config.appearance)
        alpha = rasterize(splats[: model.subject_count], sample.view, LOOKS["blender"]).alpha > 0.5
    mask = sample.mask > 0.5
    assert (alpha & mask).sum() / (alpha | mask).sum() > 0.7
