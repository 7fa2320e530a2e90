"""Training on the GPU path: the CPU's results, on one device, without waiting for it."""

import re
import sys
from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from geodgs import load_run, train_run
from geodgs.cli.self_check import kernel_errors, training_problem
from geodgs.evaluate.scores import evaluate_run
from geodgs.kernels import forced_backend
from geodgs.kernels.devices import TOLERANCE
from geodgs.kernels.pair_room import PairRoom
from toy_scene import write_toy_dataset
from trainers import advance, toy_trainer, toy_video


@pytest.fixture(scope="module")
def speck(tmp_path_factory):
    """Small enough for the interpreter."""
    return write_toy_dataset(tmp_path_factory.mktemp("speck") / "toy", frames=6, size=16)


TINY = {"steps": 100, "warm_up": 0, "views_per_encoding": 2, "budget": 1}


def test_training_steps_match_the_cpu(speck, gpu):
    def train(backend, device):
        trainer = toy_trainer(speck, device=device, mixed_precision=False, soap=False, **TINY)
        # Spheres have no rotation gradient, and nodes that move alike give none to the anchors.
        model = trainer.model
        for value in model.gaussians["log_scale"], model.deformation.decoder.head.weight:
            value.data += 0.1 * torch.sin(torch.arange(value.numel())).view_as(value).to(device)
        with forced_backend(backend):
            losses = torch.stack([trainer.step() for _ in range(4)]).cpu()
        return losses, {
            name: value.detach().cpu() for name, value in trainer.model.gaussians.items()
        }

    found, expected = train("gpu", gpu), train("cpu", torch.device("cpu"))
    torch.testing.assert_close(found[0], expected[0], rtol=2e-3, atol=0)
    for name, value in expected[1].items():  # Adam turns a gradient of nearly zero into a full step
        assert (found[1][name] - value).abs().median() < 1e-4, name


def test_steps_on_a_video_match_the_cpu(gpu):
    """The subject alone, a whole picture with the others, and the second appearance."""
    capture = toy_video(masks=True, frames=3, size=(24, 16))
    phases = {"steps": 2, "subject_until": 0.5, "others_from": 0.5, "second_appearance": 0.5}

    def train(backend, device):
        trainer = toy_trainer(capture, device=device, mixed_precision=False, **phases)
        with forced_backend(backend):
            losses = torch.stack([trainer.step() for _ in range(3)]).cpu()
        return losses, {name: value.cpu() for name, value in trainer.model.tensors().items()}

    found, expected = train("gpu", gpu), train("cpu", torch.device("cpu"))
    torch.testing.assert_close(found[0], expected[0], rtol=2e-3, atol=0)
    assert found[1].keys() == expected[1].keys() >= {"layers.subject.refit"}
    for name, value in expected[1].items():
        assert (found[1][name] - value).abs().median() < 1e-4, name


def test_the_self_check_passes_and_notices_a_wrong_gradient(gpu, monkeypatch):
    from geodgs.kernels import gpu as kernels

    assert max(kernel_errors(gpu, 12, 15, 9).values()) < TOLERANCE / 10
    right = kernels.blend_backward
    monkeypatch.setattr(kernels, "blend_backward", lambda *arguments: 1.05 * right(*arguments))
    errors = kernel_errors(gpu, 12, 15, 9)
    assert errors["image"] < TOLERANCE < errors["position"]


def test_the_self_check_s_training_passes_and_notices_an_optimiser_that_does_nothing(monkeypatch):
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    assert training_problem(device) is None
    monkeypatch.setattr("geodgs.train.footage.adam.SparseAdam.step", lambda *_: None)
    assert "on a video left" in training_problem(device)


def called_by_us():
    """Whether the nearest caller outside torch and this file is device-independent product code."""
    frame = sys._getframe()
    while (name := frame.f_globals.get("__name__", "")).startswith(
        ("torch", __name__)
    ) and frame.f_back:
        frame = frame.f_back
    return name.startswith("geodgs") and not name.startswith("geodgs.kernels.cpu")


class Host(torch.Tensor):
    """A tensor that would be on the host beside a card. Like one, it may not meet the others."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is torch.Tensor.to and any(isinstance(a, torch.device) for a in args):
            return args[0].as_subclass(torch.Tensor)
        tensors = (
            [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x) and x.ndim]
            if function.__name__ != "__get__"
            else []
        )
        if len({isinstance(x, Host) for x in tensors}) > 1:
            raise RuntimeError(f"{function.__name__} mixes host and device tensors")
        return super().__torch_function__(function, types, args, kwargs)


FACTORIES = "tensor as_tensor from_numpy zeros ones empty full arange eye rand randn randint"


@contextmanager
def strict_devices():
    """Whatever is made without being handed a torch.device counts as made on the host."""

    def marking(factory):
        def make(*args, **kwargs):
            tensor = factory(*args, **kwargs)
            is_placed = isinstance(kwargs.get("device"), torch.device)
            is_ours = (
                sys._getframe(1).f_globals.get("__name__", "").startswith("geodgs")
                and called_by_us()
            )
            return tensor.as_subclass(Host) if is_ours and not is_placed else tensor

        return make

    with pytest.MonkeyPatch.context() as patch:
        for name in FACTORIES.split():
            patch.setattr(torch, name, marking(getattr(torch, name)))
        yield


class Waits(TorchDispatchMode):
    """Records operations that would make the host wait for a card, or copy to it."""

    NAMES = (
        "_local_scalar_dense",
        "nonzero",
        "_unique2",
        "masked_select",
        "lift_fresh",
        "equal",
        "repeat_interleave",
        "_linalg_check_errors",
    )

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        by_mask = name.startswith("index") and any(
            torch.is_tensor(x) and x.dtype == torch.bool for x in tree_leaves(args[1:2])
        )
        if (name in self.NAMES or by_mask) and called_by_us():
            self.found.append(name)
        return function(*args, **(kwargs or {}))


@contextmanager
def recorded_waits():
    waits = Waits()

    def recording(name, method):
        def call(*args, **kwargs):
            waits.found += [name] * called_by_us()
            return method(*args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch, waits:
        for name in "cpu", "numpy", "tolist":
            patch.setattr(torch.Tensor, name, recording(name, getattr(torch.Tensor, name)))
        yield waits.found


RECIPES = {
    "draft": lambda toy: toy_trainer(toy, steps=40, second_appearance=0.1),
    "paper": lambda toy: toy_trainer(toy, "paper", steps=40, random_seeds=300),
    "video": lambda toy: toy_trainer(
        toy_video(masks=True, frames=6, size=(64, 48)),
        **{"steps": 40, "second_appearance": 0.1, "others_above": 0.01, "pose_rate": 1e-4},
    ),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_no_tensor_is_made_on_the_wrong_device(recipe, toy_dataset):
    trainer = RECIPES[recipe](toy_dataset)
    first = len(trainer.model)
    with strict_devices():
        for _ in range(trainer.schedule.total_steps):
            assert type(trainer.step()) is torch.Tensor
        trainer.preview()
    assert len(trainer.model) != first


@pytest.mark.parametrize("recipe", RECIPES)
def test_only_adding_gaussians_waits_for_the_device(recipe, toy_dataset):
    trainer = RECIPES[recipe](toy_dataset)
    schedule, config = trainer.schedule, trainer.config
    if recipe == "video":  # the second appearance sends its rates over once
        adding, starting = {schedule.step_at(config.others_from)}, {config.steps}
        static = trainer.fits["static"]  # its spans stay on the host, which the recorder can't tell
        static.columns = [*map(static.columns, range(len(trainer.samples.cameras)))].__getitem__
    else:  # the first motion voxelises
        adding = {step for step in range(config.steps) if schedule.controls_density(step + 1)}
        starting = {schedule.motion_from, config.steps}
    for step in range(schedule.total_steps):
        with recorded_waits() as waits:
            trainer.step()
        assert bool(waits) == (step in adding) or step in starting, step


def test_the_triton_back_end_keeps_both_rules(speck, gpu):
    trainer = toy_trainer(speck, device=gpu, **TINY)
    with forced_backend("gpu"):
        trainer.step()
        with recorded_waits() as waits:
            trainer.step()
        with strict_devices():
            trainer.step()
    assert not waits


class Launches(TorchDispatchMode):
    """Counts torch's operations that do work on a card. A few are several kernels, as a sort is."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        self.count += not (function.is_view or re.search("empty|_unsafe_view|_record_", name))
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(("source", "most"), [("dataset", 190), ("video", 150)])
def test_a_default_step_has_few_launches(source, most, toy_dataset, gpu, monkeypatch):
    """Triton's kernels are counted and not run. This is the busiest phase of each."""
    source = toy_dataset if source == "dataset" else toy_video(masks=True, frames=6)
    trainer, launches = toy_trainer(source, "standard", steps=4000), Launches()
    trainer.steps_done = 2112
    advance(trainer, 16)

    def launch(kernel, programs, *arguments, **options):
        launches.count += 1
        if kernel.__name__ == "_count_pairs":  # the host reads these
            arguments[2].numpy()[:] = 0

    monkeypatch.setattr("geodgs.kernels.gpu.runtime.launch", launch)
    with forced_backend("gpu"), launches:
        advance(trainer, 16)
    print(f"{launches.count / 16:.0f} launches a step")
    assert 0.8 * most < launches.count / 16 <= most


def test_the_checks_above_catch_what_they_are_for(toy_dataset, monkeypatch):
    def careless(body):
        scope = {"__name__": "geodgs.careless", "torch": torch}
        exec(f"def careless(x): return {body}", scope)
        return scope["careless"](torch.ones(3))

    with strict_devices():
        assert careless("x + torch.zeros(3, device=x.device)").sum() == 3
        with pytest.raises(RuntimeError, match="mixes host and device"):
            careless("x + torch.zeros(3)")
    for body in "float(x[0])", "x[x > 0]", "x.tolist()", "x.new_tensor([1])":
        with recorded_waits() as waits:
            careless(body)
        assert waits, body


def test_pair_room_follows_the_busiest_view():
    room = PairRoom()
    first = room.capacity_for(torch.tensor([5000]))
    assert room.capacity_for(torch.tensor([90_000])) == first >= 10_000
    room.settle()
    assert room.capacity_for(torch.tensor([10])) >= 180_000


def test_bfloat16_in_the_unet_moves_no_gaussian_visibly(tiny_run):
    model, t = load_run(tiny_run, "cpu").model, torch.tensor([0.9])
    exact = model.deform(model.encode(), t).position
    model.field.encoder.unet_in_bfloat16 = True
    rounded = model.deform(model.encode(), t).position
    assert 0 < (rounded - exact).abs().max() < 2e-3
    rounded.sum().backward()
    assert all(
        p.grad.dtype == torch.float32 and p.grad.isfinite().all()
        for p in model.field.encoder.parameters()
    )


def test_the_decoder_compiles_as_one_graph(tiny_run):
    model, t = load_run(tiny_run, "cpu").model, torch.tensor([0.4])
    decoder, features = model.field.decoder, model.encode()
    compiled = torch.compile(decoder, backend="aot_eager", fullgraph=True, dynamic=True)
    torch.testing.assert_close(compiled(features, t), decoder(features, t))


def rerun(job):
    """Stands in for a CUDA graph: the recorded job again, on the recorded inputs' tensors."""
    results = []
    return lambda: results.__setitem__(slice(None), job()), results


def in_spans(trainer):
    trainer.graph.is_on, calls = True, 0
    while trainer.steps_done < trainer.total_steps:
        trainer.advance()
        calls += 1
    return calls


@pytest.mark.parametrize("recipe", [{}, {"preset": "paper", "random_seeds": 300}])
def test_replayed_spans_train_as_single_steps_do(recipe, speck, monkeypatch):
    monkeypatch.setattr("geodgs.train.graph._record", rerun)
    settings = {"steps": 160, "second_appearance": 0.2, "crop_to_subject": False} | recipe
    plain, replayed = advance(toy_trainer(speck, **settings)), toy_trainer(speck, **settings)
    assert in_spans(replayed) < replayed.total_steps / 2 and replayed.graph.is_on
    torch.testing.assert_close(replayed.model.tensors(), plain.model.tensors(), rtol=0, atol=0)


def test_a_graph_that_ignores_its_inputs_is_left_off_and_does_no_harm(speck, monkeypatch, caplog):
    settings = {"steps": 400, "crop_to_subject": False}
    plain, replayed = advance(toy_trainer(speck, **settings), 48), toy_trainer(speck, **settings)

    def stale(job):
        kept = [slot.clone() for slot in replayed.graph._slots]
        return rerun(lambda: (torch._foreach_copy_(replayed.graph._slots, kept), job())[1])

    monkeypatch.setattr("geodgs.train.graph._record", stale)
    replayed.graph.is_on = True
    while replayed.steps_done < 48:
        replayed.advance()
    assert not replayed.graph.is_on and "without a CUDA graph" in caplog.text
    torch.testing.assert_close(replayed.model.tensors(), plain.model.tensors(), rtol=0, atol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a card")
def test_a_run_moves_between_devices(toy_dataset, tmp_path, caplog):
    run = train_run(toy_dataset, tmp_path / "run", preset="draft", steps=400, device="cuda")
    on_card, on_cpu = (evaluate_run(load_run(run.folder, name))["psnr"] for name in ("cuda", "cpu"))
    assert "without a CUDA graph" not in caplog.text
    assert on_card > 25 and on_card == pytest.approx(on_cpu, abs=0.05)
