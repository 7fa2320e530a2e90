"""Frames dropped in a regular pattern are found from the camera's path, and nothing else is."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from geodgs import load_run, train_run
from geodgs.priors.cadence import step_lengths
from reference import look_at
from trainers import disc_centre, write_toy_video


def handheld(seconds, seed):
    """A walk at 1.2 units a second, with a shake of about 3 Hz."""
    shake = gaussian_filter1d(np.random.default_rng(seed).normal(0, 0.2, (400, 3)), 8, axis=0)
    eyes = [np.add((1.2 * t - 2, -4, 1), shake[round(120 * t)]) for t in seconds]
    return [look_at(eye, 640, 360) for eye in eyes]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("filmed", "kept"), [(30, 24), (30, 25), (60, 24), (24, 24)])
def test_the_long_steps_are_those_of_the_conversion(filmed, kept, seed):
    moments = (np.arange(60) * filmed + seed * kept) // kept
    found, true = step_lengths(handheld(moments / filmed, seed), np.ones(59)), np.diff(moments)
    is_right = found == true / true.min()
    assert is_right.mean() > 0.9 and is_right[true == true.min()].all()


def test_steps_that_the_file_states_are_not_lengthened_again():
    moments = np.arange(60) * 30 // 24
    stated = np.diff(moments) / 30
    assert (step_lengths(handheld(moments / 30, 0), stated) == stated).all()


def test_a_held_out_subject_is_where_it_was_when_the_frame_was_taken(tmp_path, no_plots):
    times = np.arange(24) * 30 // 24 / 28
    given = write_toy_video(tmp_path, times)
    train_run(output=tmp_path / "run", preset="draft", steps=40, holdout=8, **given)
    run = load_run(tmp_path / "run")

    def offset(i):
        subject = run.splats(run.frames[i].time)[: run.subject_count]
        weights = subject.opacity_logit[0].sigmoid()
        centre = (subject.position @ weights / weights.sum()).numpy()
        camera = run.frames[i].camera
        return np.subtract(*camera.project(np.array([centre, disc_centre(times[i])]))[0])

    # With even steps, frame 12 would be half a step early: 1.5 px.
    assert np.linalg.norm(offset(12) - (offset(11) + offset(13)) / 2) < 0.5
