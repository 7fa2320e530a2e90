"""A video's moving splats are slots, which Gaussians with lifespans take turns in."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from export.staged_run import assert_same_splats
from geodgs import LOOKS, GeodgsError, load_run, render_splats
from geodgs.capture import FrameImage
from trainers import disc_centre, toy_trainer, toy_video

NIL = 1e-3  # under half a level of 8 bits


@pytest.fixture(scope="module")
def run(video_run):
    return load_run(video_run, "cpu")


@pytest.fixture(scope="module")
def played(run):
    return [run.splats(frame.time) for frame in run.train_frames]


def opacity(splats):
    return splats.opacity_logit[0].sigmoid()


def test_every_time_has_as_many_splats_and_the_same_static_ones(run, played):
    moving = run.moving_count
    for splats in *played, *map(run.splats, (-1, 0.123, 99)):
        assert len(splats) == len(played[0]) > moving >= run.subject_count > 0
        assert all(rows.isfinite().all() for rows in vars(splats).values())
        torch.testing.assert_close(vars(splats[moving:]), vars(played[0][moving:]), atol=0, rtol=0)
    assert_same_splats(run.splats(99), played[-1])


def test_a_slot_is_nil_for_two_frames_before_another_gaussian_takes_it(run, played):
    """A player that blends two frames would otherwise show one fly to the other's place."""
    shown = torch.stack([opacity(splats) > NIL for splats in played])
    colours = torch.stack([splats.sh_dc for splats in played])  # which tell a Gaussian
    for gap in 1, 2:
        changes = (colours[gap:] != colours[:-gap]).any(1)
        assert (
            changes.sum() > run.subject_count and not (changes & shown[gap:] & shown[:-gap]).any()
        )


@pytest.mark.parametrize("index", [0, 3, 9, 19], ids=["first", "over a held-out", "middle", "last"])
def test_between_frames_the_subject_is_between_its_places_and_does_not_dim(run, played, index):
    frames, count = run.train_frames[index : index + 2], run.subject_count
    before, after = (splats[:count] for splats in played[index : index + 2])
    both = (opacity(before) > 0.1) & (opacity(after) > 0.1)
    true = np.subtract(*(disc_centre(frame.source_index / 23) for frame in frames[::-1]))
    way = (after.position - before.position)[:, both]
    assert both.sum() > 30 and way[2].median() == pytest.approx(true[2], rel=0.3)

    def covered(splats):
        return float(render_splats(splats, frames[0].camera, LOOKS["blender"]).alpha.sum())

    for share in 0.25, 0.5, 0.75:
        between = run.splats(frames[0].time + share * (frames[1].time - frames[0].time))[:count]
        gone = (between.position - before.position)[:, both]
        along = (gone * way).sum(0) / way.square().sum(0)
        assert (along - share).abs().quantile(0.9) < 0.15
        assert covered(between) == pytest.approx((covered(before) + covered(after)) / 2, rel=0.05)


def test_a_longer_clip_has_more_gaussians_but_no_more_slots():
    capture = toy_video(masks=True, tripod=True, frames=4, size=(64, 48))

    def to_and_fro(count):
        shots = [capture.train[abs((i + 3) % 6 - 3)] for i in range(count)]
        frames = [s.frame.replace(source_index=i, time=i / 24) for i, s in enumerate(shots)]
        train = [FrameImage(f, s.decode, s.subject) for f, s in zip(frames, shots, strict=True)]
        return toy_trainer(replace(capture, frames=frames, train=train)).model

    short, long = to_and_fro(13), to_and_fro(49)
    born = [len(model.layers["subject"].born) for model in (short, long)]
    assert born[1] > 3 * born[0] and long.subject_count < 1.2 * short.subject_count


DAMAGE = {
    "a node beyond the last": ("subject.binding", lambda x: x + 10**6),
    "a negative node": ("subject.binding", lambda x: x - 1),
    "another cohort's node": ("subject.binding", lambda x: x.flip(1)),
    "a node that wraps in 32 bits": ("subject.binding", lambda x: x.long() + 2**31),
    "births out of order": ("subject.born", lambda x: x.flip(0)),
    "one birth for all": ("subject.born", lambda x: x[0]),
    "no births": ("subject.born", lambda x: x[:0]),
    "no knots": ("subject.knots", lambda x: None),
    "too few knots": ("subject.knots", lambda x: x[:, 1:]),
    "a table on its side": ("subject.table", lambda x: x.T),
    "voxels far apart": ("subject.coords", lambda x: x * 10**7),
    "voxels of no size": ("subject.voxel_size", lambda x: 0 * x),
    "a short second appearance": ("subject.refit", lambda x: x[:, 1:]),
    "no static layer": ("static.table", lambda x: None),
    "a static row too few": ("static.table", lambda x: x[1:]),
    "a flat static table": ("static.table", lambda x: x.flatten()),
    "not a number": ("static.table", lambda x: x / 0),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_model_is_refused(video_run, tmp_path, damage):
    shutil.copy(video_run / "run.json", tmp_path)
    with safe_open(video_run / "model.safetensors", "pt") as file:
        header, tensors = file.metadata(), load_file(video_run / "model.safetensors")
    name, change = DAMAGE[damage]
    if (value := change(tensors.pop(f"layers.{name}"))) is not None:
        tensors[f"layers.{name}"] = value.contiguous()
    save_file(tensors, tmp_path / "model.safetensors", header)
    with pytest.raises(GeodgsError, match=r"model\.safetensors (does not fit|is damaged)"):
        load_run(tmp_path, "cpu")
