"""Training, through the Python API."""

import json
import shutil
import threading

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from scipy.spatial.transform import Rotation

from geodgs import LOOKS, GeodgsError, evaluate_run, load_run, render_splats, train_run
from geodgs.train.config import make_config
from geodgs.train.schedule import Schedule
from geodgs.train.soap import Soap
from geodgs.train.trainer import Trainer
from toy_scene import red_ball, write_toy_dataset
from trainers import SMALL, toy_trainer

QUICK = {"preset": "draft", "settings": SMALL | {"budget": 12_000}, "device": "cpu"}


def test_it_learns_the_scene_in_both_appearances(tiny_run):
    run = load_run(tiny_run)
    assert evaluate_run(run)["psnr"] > 29
    assert evaluate_run(run, target="viewer")["psnr"] > 28
    assert not torch.equal(run.splats(0, "viewer").sh_dc, run.splats(0, "blender").sh_dc)
    shifts = (run.splats(0, "viewer").position - run.splats(0, "blender").position).norm(dim=0)
    assert 0 < shifts.max() < 0.5 * 4 / run.frames[0].camera.fx  # half a pixel


def test_a_runs_discs_are_thick_enough_for_cycles_and_its_hidden_splats_stay_hidden(tiny_run):
    run = load_run(tiny_run, "cpu")
    run.model.gaussians["log_scale"].data[1, :50] = -60
    run.model.gaussians["log_scale"].data[:, 50:60] = -40
    sigmas = run.splats(0).log_scale.exp() / run.record.normalisation.scale
    assert 4e-5 < sigmas[1, :50].min() < sigmas[1, :50].max() < 1e-4
    assert sigmas[:, 50:60].max() < 1e-12


def test_the_second_appearance_turns_a_splat_about_its_own_axes(tiny_run):
    run, turn = load_run(tiny_run, "cpu"), (0.004, -0.01, 0.007)
    run.model.gaussians["viewer_own_turn"].data[:] = torch.tensor(turn)[:, None]
    run.model.gaussians["rotation"].data[:] = torch.tensor([0, 0.6, 0.8, 1, 0, 0])[:, None]
    first, second = (
        Rotation.from_quat(run.splats(0, target).quat_wxyz.T, scalar_first=True) for target in LOOKS
    )
    assert np.abs((first.inv() * second).as_rotvec() - turn).max() < 1e-4


def test_a_finished_run_stores_its_appearances_as_halves_and_loses_nothing(toy_dataset, tmp_path):
    trained = train_run(toy_dataset, tmp_path / "run", steps=20, **QUICK)
    stored = load_file(trained.folder / "model.safetensors")
    assert stored["gaussians.viewer_sh_rest"].dtype == torch.float16
    assert stored["gaussians.position"].dtype == torch.float32
    for target in LOOKS:
        ours, loaded = (
            vars(run.splats(1, target)) for run in (trained, load_run(trained.folder, "cpu"))
        )
        torch.testing.assert_close(loaded, ours, atol=0, rtol=0)


@pytest.mark.parametrize("index", [0, 11, 23])
def test_the_red_ball_is_where_it_should_be_in_the_datasets_own_frame(tiny_run, index):
    run = load_run(tiny_run, "cpu")
    frame = run.frames[index]
    splats = run.splats(frame.time)
    red = (splats.sh_dc[0] > splats.sh_dc[1:].amax(0) + 1) * splats.opacity_logit[0].sigmoid()
    np.testing.assert_allclose(splats.position @ red / red.sum(), red_ball(index / 23), atol=0.12)
    drawn = render_splats(splats, frame.camera, LOOKS["blender"]).blended
    torch.testing.assert_close(
        drawn, run.render(frame.camera, frame.time).blended, atol=5e-3, rtol=0
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "paper", "random_seeds": 1500},
        {"geometry_branch": False},
        {"rotation": "quaternion"},
        {"density_space": "canonical"},
    ],
    ids=str,
)
def test_the_papers_recipe_and_its_ablations_learn(toy_dataset, settings):
    trainer = toy_trainer(toy_dataset, steps=120, **{"budget": 8000} | settings)
    losses = torch.stack([trainer.step() for _ in range(120)])
    assert losses[-20:].mean() < 0.6 * losses[:5].mean()
    assert (trainer.model.field.encoder.geometry is None) == ("geometry_branch" in settings)


def test_the_paper_preset_keeps_the_papers_timetable():
    schedule = Schedule(make_config("paper", {}), np.linspace(0, 1, 50))
    grows = [
        n for n in range(40_000) if schedule.controls_density(n) and schedule.growth(n) is not None
    ]
    assert grows == [*range(600, 3001, 100), *range(5100, 15_001, 100)]
    assert (schedule.motion_from, schedule.resets) == (3000, {500, 8000, 12_000})
    assert [schedule.phase(n).sh_degree for n in (999, 1000, 3000, 9000)] == [0, 1, 3, 3]
    assert 8e-4 * schedule.config.network_decay ** schedule.progress(40_000) == pytest.approx(
        1.6e-6
    )


def test_soap_is_adam_in_the_eigenbasis_of_its_gradients():
    torch.manual_seed(0)
    axes, spread = torch.linalg.qr(torch.randn(6, 6)).Q, torch.logspace(0, -2, 6)
    weight = torch.zeros(200, 6, requires_grad=True)
    soap = Soap([weight])
    for step in range(1200):
        before, weight.grad = weight.detach().clone(), torch.randn(200, 6) * spread @ axes.T
        soap.step(torch.tensor(0.1), observes=True)
        if step % 20 == 4:
            soap.refresh_bases()
    assert (soap.state[weight]["right_basis"].T @ axes).diagonal().abs().min() > 0.99
    # Along every axis, however weak, it steps as Adam does on noise: rate * sqrt(0.1 / 1.9).
    steps = ((weight.detach() - before) @ axes).std(0)
    torch.testing.assert_close(steps, torch.full((6,), 0.023), rtol=0.25, atol=0)


def test_units_and_a_far_origin_change_nothing(tmp_path):
    scores = []
    for i, (scale, offset) in enumerate([(1, 0), (0.01, 0), (100, 1e6)]):
        source = write_toy_dataset(tmp_path / f"data{i}", scale=scale, offset=offset)
        run = train_run(source, tmp_path / f"run{i}", steps=200, **QUICK)
        scores.append(evaluate_run(run)["psnr"])
        frame = run.frames[0]
        rendering = run.render(frame.camera, frame.time, depth=True)
        assert 3 < rendering.depth[rendering.alpha > 0.9].mean() / scale < 4.5
    assert min(scores) > 22 and np.ptp(scores) < 0.5


def test_a_scene_without_time_trains_as_static(tmp_path):
    run = train_run(
        write_toy_dataset(tmp_path / "data", timed=False), tmp_path / "run", steps=150, **QUICK
    )
    assert run.moving_count == 0 and len(run.frames) == 24
    assert evaluate_run(load_run(run.folder))["psnr"] > 25


def stop_at(monkeypatch, last):
    stop, step = threading.Event(), Trainer.step

    def counted(trainer):
        loss = step(trainer)
        if trainer.steps_done == last:
            stop.set()
        return loss

    monkeypatch.setattr(Trainer, "step", counted)
    return stop


def test_a_resumed_run_ends_exactly_as_an_unbroken_one(toy_dataset, tmp_path, monkeypatch):
    whole = train_run(toy_dataset, tmp_path / "whole", steps=100, **QUICK)
    broken = tmp_path / "broken"
    for last in 1, 37, 103:  # in the warm-up, while growing, and in the second appearance
        run = train_run(
            toy_dataset,
            broken,
            steps=100,
            stop=stop_at(monkeypatch, last),
            resume=last > 1,
            **QUICK,
        )
        assert last <= load_run(broken).steps_done < last + 8 and not run.is_finished
    run = train_run(toy_dataset, broken, resume=True, device="cpu")
    torch.testing.assert_close(run.model.tensors(), whole.model.tensors(), atol=0, rtol=0)


@pytest.fixture
def copied_run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "Säule 日本")


def contents(folder):
    return {
        path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "already holds a run"),
        ({"resume": True, "preset": "high"}, "preset is draft, not high"),
        ({"resume": True, "steps": 7}, "steps is 500, not 7"),
        ({"resume": True, "holdout": 8}, "holdout is None, not 8"),
        ({"overwrite": True, "frames": "90:99"}, "selects none"),
        ({"overwrite": True, "settings": {"stepz": 1}}, "no setting 'stepz'"),
        ({"overwrite": True, "settings": {"sh_degree": 9}}, "sh_degree"),
    ],
)
def test_a_refusal_leaves_the_run_as_it_was(copied_run, toy_dataset, options, message):
    before = contents(copied_run)
    with pytest.raises(GeodgsError, match=message):
        train_run(toy_dataset, copied_run, **options)
    assert contents(copied_run) == before


def test_resuming_on_another_source_is_refused(copied_run, tmp_path):
    with pytest.raises(GeodgsError, match="differs from the source"):
        train_run(write_toy_dataset(tmp_path / "other", scale=2), copied_run, resume=True)


def test_overwriting_replaces_the_run_and_keeps_other_files(copied_run, toy_dataset):
    (copied_run / "notes.txt").write_text("mine")
    old = load_run(copied_run).record.id
    assert train_run(toy_dataset, copied_run, steps=2, overwrite=True, **QUICK).record.id != old
    assert (copied_run / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["notes.txt", "run.json"])
def test_a_folder_of_other_files_is_refused_even_with_overwrite(toy_dataset, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(GeodgsError, match=r"other files|not a geodgs-run"):
        train_run(toy_dataset, tmp_path, overwrite=True)
    assert contents(tmp_path) == {name: b"{}"}


def test_two_trainers_cannot_share_a_folder(toy_dataset, tmp_path):
    refusals = []

    def intrude(progress):
        with pytest.raises(GeodgsError, match="another geodgs") as caught:
            train_run(toy_dataset, tmp_path / "run", resume=True)
        refusals.append(caught)

    train_run(toy_dataset, tmp_path / "run", steps=2, report=intrude, **QUICK)
    assert refusals


def test_divergence_keeps_the_last_checkpoint(toy_dataset, tmp_path, monkeypatch):
    folder, step = tmp_path / "run", Trainer.step
    train_run(toy_dataset, folder, steps=24, stop=stop_at(monkeypatch, 8), **QUICK)

    def poisoned(trainer):
        trainer.model.gaussians["blender_sh_dc"].data[0] = torch.nan
        return step(trainer)

    monkeypatch.setattr(Trainer, "step", poisoned)
    with pytest.raises(GeodgsError, match="diverged"):
        train_run(toy_dataset, folder, resume=True)
    assert load_run(folder).steps_done == 8


def edit_record(folder, **changes):
    path = folder / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_tensor(folder, name, change):
    path, header = (
        folder / "model.safetensors",
        {"run": load_run(folder).record.id, "steps_done": "1"},
    )
    tensors = {key: value.clone() for key, value in load_file(path).items()}
    save_file(tensors | {name: change(tensors[name]).contiguous()}, path, header)


DAMAGE = {
    "upgrade geodgs": lambda f: edit_record(f, version=999),
    "another run": lambda f: edit_record(f, id="other"),
    "fps": lambda f: edit_record(f, fps="fast"),
    "not valid JSON": lambda f: (f / "run.json").write_text("{"),
    "is damaged": lambda f: (f / "model.safetensors").write_bytes(b"\x10" * 99),
    "no model.safetensors": lambda f: (f / "model.safetensors").unlink(),
    "voxels that do not exist": lambda f: edit_tensor(f, "deformation.binding", lambda x: x + 999),
    "does not fit": lambda f: edit_tensor(f, "gaussians.log_scale", lambda x: x[:, 1:]),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_run_is_named(copied_run, message):
    DAMAGE[message](copied_run)
    with pytest.raises(GeodgsError, match=message):
        load_run(copied_run)


def test_growth_stops_when_memory_runs_low_and_training_goes_on(toy_dataset, monkeypatch):
    trainer = toy_trainer(toy_dataset, steps=60)
    first = len(trainer.model)
    monkeypatch.setattr("geodgs.train.trainer.free_memory", lambda device: 1000)
    losses = torch.stack([trainer.step() for _ in range(60)])
    assert len(trainer.model) <= first < trainer.budget and losses.isfinite().all()


def test_a_longer_run_starts_its_network_more_slowly_unless_told_otherwise():
    short, long = (make_config("standard", {"steps": steps}) for steps in (2000, 50_000))
    assert long.network_rate < short.network_rate / 3
    final = short.network_rate * short.network_decay
    assert long.network_rate * long.network_decay == pytest.approx(final)
    assert make_config("high", {"network_rate": 0.01}).network_rate == 0.01
    told = make_config("standard", {"steps": 50_000, "network_decay": 0.5})
    assert (told.network_rate, told.network_decay) == (long.network_rate, 0.5)
    assert make_config("paper", {}).network_rate == 8e-4


@pytest.mark.parametrize(
    ("preset", "least", "most"), [("standard", 0.9, 1), ("high", 0.9, 1), ("paper", 4, 6.6)]
)
def test_a_new_gaussian_moves_at_the_stated_rate_in_long_runs(toy_dataset, preset, least, most):
    """Under a steady gradient, Adam's step is its rate. The paper's children overshoot that."""
    trainer = toy_trainer(toy_dataset, preset)
    gaussians, optimiser, count = trainer.model.gaussians, trainer.optimiser, len(trainer.model)

    def rate_over(steps):
        before = gaussians["log_scale"].detach().clone()
        for _ in range(steps):
            gaussians["log_scale"].grad = torch.ones_like(before)
            optimiser.step(torch.zeros(()), torch.ones(2), 0)
        return (before - gaussians["log_scale"].detach()) / steps / trainer.config.scale_rate

    rate_over(2000)
    optimiser.rearrange(torch.arange(count).repeat(2), torch.arange(2 * count) >= count)
    parents, children = rate_over(100).chunk(2, dim=1)
    assert parents.mean() == pytest.approx(1, abs=0.01)
    assert least < children.min() <= children.max() < most


def test_the_deformation_is_pulled_back_from_shrinking_everything(toy_dataset):
    stretches = []
    for weight in 0, make_config("draft", {}).stretch_weight:
        trainer = toy_trainer(toy_dataset, steps=120, grow_from=1, stretch_weight=weight)
        model = trainer.model
        model.deformation.decoder.head.bias.data[3:6] = -20  # too small to get any gradient
        for _ in range(120):
            trainer.step()
        stretches.append(model.deform(model.encode(), torch.tensor([0.5])).stretches.mean().item())
    assert stretches[0] < -19.95 and stretches[1] > -19.85
