"""Check and measure a GPU in under ten minutes: the tests, the rasterizer beside peers, training.

    python benchmarks/gpu.py [SOURCE ...] [--preset standard] [--steps N] [--set NAME=VALUE]
    python benchmarks/gpu.py --device cpu --tiny       # tries this script without a card
    python benchmarks/gpu.py --pack RUN FOLDER         # a video's run, as a SOURCE

A source is a dataset, or a packed clip, which needs no solve and no model. By default it makes one
of each. It runs from a bare checkout, and needs neither av, pycolmap, plyfile nor usd-core.
"""

import argparse
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

import psutil  # noqa: E402
import torch  # noqa: E402
from PIL import Image  # noqa: E402
from rasterizer import SCENES, milliseconds, sphere_scene  # noqa: E402

from geodgs import LOOKS, Run, evaluate_run, load_run, train_run  # noqa: E402
from geodgs.capture.cameras_file import Cameras  # noqa: E402
from geodgs.kernels import backend_for  # noqa: E402
from geodgs.kernels.devices import choose_device, device_name, versions  # noqa: E402
from geodgs.kernels.pair_room import PairRoom  # noqa: E402
from geodgs.model.cohorts import Cohorts  # noqa: E402
from geodgs.model.footage import FootageModel  # noqa: E402
from geodgs.priors import Priors  # noqa: E402
from geodgs.progress import Progress  # noqa: E402
from geodgs.render import View, rasterize, rasterizer  # noqa: E402
from geodgs.render.inria import inria_rasterizer  # noqa: E402
from geodgs.run.inputs import dataset_of, stored_footage, trained_footage  # noqa: E402
from geodgs.train.config import TrainConfig, parse_settings  # noqa: E402
from geodgs.train.fit import fit  # noqa: E402
from geodgs.train.footage.adam import SparseAdam  # noqa: E402
from geodgs.train.optimiser import Optimiser  # noqa: E402

GPU_TESTS = "rasterizer", "fused", "metrics", "sparse_adam", "gpu_training", "inria"
TIME_LIMIT = 570  # seconds; training stops in time for the table to be printed


def show(name: str, value: object) -> None:
    print(f"| {name:<46} | {value!s:<40} |", flush=True)


def run_tests(tiny: bool) -> bool:
    files = [f"tests/test_{name}.py" for name in GPU_TESTS]
    chosen = ["-k", "test_ssim"] if tiny else ["-k", "not cpu- and not -cpu"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *chosen, *files]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        print(result.stdout[-6000:], result.stderr[-2000:])
    show("tests", result.stdout.strip().splitlines()[-1] if result.stdout else "did not start")
    return result.returncode == 0


def both_ways(forward: Callable[[], Any], leaves: list[torch.Tensor], grad: torch.Tensor) -> None:
    torch.autograd.grad(forward(), leaves, grad)


def time_rasterizers(count: int, size: int, device: torch.device) -> None:
    """Each from its own layout of the same 3D Gaussians, with degree-3 SH, forward and backward."""
    splats, camera = sphere_scene(count, size, device)
    view, room = View.of(camera, device), PairRoom()
    sh = torch.cat([splats.sh_dc[:, None], splats.sh_rest.unflatten(0, (3, -1))], dim=1)
    activated = (
        splats.position,
        splats.quat_wxyz,
        splats.log_scale.exp(),
        splats.opacity_logit.sigmoid(),
    )
    theirs = [x.T.contiguous().requires_grad_() for x in activated]
    theirs.append(sh.permute(2, 1, 0).contiguous().requires_grad_())
    means, quats, scales, opacities, harmonics = theirs
    ours = [rows.requires_grad_() for rows in vars(splats).values()]
    jobs: dict[str, tuple[Callable[[], Any], list[torch.Tensor]]] = {
        "geodgs": (lambda: rasterize(splats, view, LOOKS["viewer"], room=room).blended, ours)
    }
    if device.type == "cuda" and find_spec("gsplat"):
        draw = import_module("gsplat").rasterization
        lens = [[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]
        cameras = (
            means.new_tensor(camera.world_to_camera)[None],
            means.new_tensor([lens]),
            size,
            size,
        )
        options = {"sh_degree": 3, "packed": False}
        jobs["gsplat"] = (
            lambda: draw(means, quats, scales, opacities[:, 0], harmonics, *cameras, **options)[0],
            theirs,
        )
    if device.type == "cuda" and find_spec("diff_gaussian_rasterization"):
        inria, on_screen = inria_rasterizer(view, sh_degree=3), torch.zeros_like(means)
        shapes = {"shs": harmonics, "scales": scales, "rotations": quats}
        jobs["inria"] = lambda: inria(means, on_screen, opacities, **shapes)[0], theirs
    times = {}
    for name, (forward, leaves) in jobs.items():
        times[name] = milliseconds(partial(both_ways, forward, leaves, torch.randn_like(forward())))
        speed = f"{times[name]:.2f} ms ({times[name] / times['geodgs']:.1f}x ours)"
        show(f"{name}, {count:,} splats at {size} px", speed)


def time_stages(run: Run, steps: int) -> None:
    """Replays steps from after growth on the trained model, waiting at each stage."""
    record, model = run.record, run.model
    config = TrainConfig.model_validate(record.settings)
    source = record.source
    capture = (
        trained_footage(run.folder, record)
        if source.is_footage
        else dataset_of(Path(source.path), source.selection)
    )
    priors = Priors(capture, record.normalisation)
    own: dict[str, tuple[Any, str]]
    if isinstance(model, FootageModel):
        for layer in model.layers.values():
            if hasattr(layer, "refit"):  # or only the second appearance would train
                del layer.refit
        grown, own = config.others_from, {"optimiser": (SparseAdam, "step")}
        own |= {"encoder and U-Net": (Cohorts, "encode"), "moving layers": (Cohorts, "deform")}
    else:
        grown, own = config.grow_until, {"optimiser": (Optimiser, "step")}
        own |= {"encoder and U-Net": (model, "encode"), "decoder and skinning": (model, "deform")}
    trainer = fit(priors, config, model.device, resumed=(model, record.budget))
    trainer.steps_done = first = trainer.schedule.step_at(grown) + 1
    steps = max(min(steps, (config.steps - trainer.steps_done) // 3 - 2), 1)
    show(
        "step, without waiting or a graph",
        f"{milliseconds(lambda: [trainer.step() for _ in range(steps)], 1) / steps:.2f} ms",
    )
    trainer.steps_done = first
    backend, totals, inner = backend_for(model.device), Counter[str](), [0.0]
    stages = own | {
        "project and shade": (rasterizer, "project_and_shade"),
        "bin": (backend, "bin_splats"),
        "blend": (backend, "blend_forward"),
        "loss": (import_module(trainer.__module__), "photometric_error"),
        "backward: blend": (backend, "blend_backward"),
        "backward: the rest": (torch.Tensor, "backward"),
        "other": (trainer, "step"),
    }

    def now() -> float:
        if model.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            inner.append(0.0)
            start = now()
            result = function(*arguments, **options)
            spent = now() - start
            totals[name] += spent - inner.pop()  # type: ignore[assignment]
            inner[-1] += spent
            return result

        return call

    with ExitStack() as stack:
        for name, (owner, attribute) in stages.items():
            stack.enter_context(
                patch.object(owner, attribute, timed(name, getattr(owner, attribute)))
            )
        for _ in range(steps):
            trainer.step()
    for name in stages:
        show(f"  {name}", f"{1000 * totals[name] / steps:.2f} ms")


def pack(run: Run, folder: Path) -> None:
    capture = stored_footage(run.folder, run.record)
    for name in "take", "masks":
        (folder / name).mkdir(parents=True)
    for i, image in enumerate(capture.train):
        picture = Image.fromarray(image.pixels()[..., :3])
        picture.save(folder / "take" / f"{i}.jpg", quality=90)
        mask = Image.fromarray(image.subject(*picture.size)) if image.subject else None
        (mask or Image.new("L", picture.size)).save(folder / "masks" / f"{i}.png")
    cameras = [image.frame.camera for image in capture.train]
    frames = [
        {"source_index": i, "camera_to_world": c.camera_to_world} for i, c in enumerate(cameras)
    ]
    points = [] if capture.points is None else capture.points.tolist()
    Cameras(**cameras[0].intrinsics, frames=frames, points=points).write(folder / "cameras.json")  # type: ignore[arg-type]


def toy_sources(folder: Path, tiny: bool) -> list[Path]:
    frames, side, size = (8, 32, (48, 32)) if tiny else (60, 400, (854, 480))
    times = [i / (frames - 1) for i in range(frames)]
    import_module("trainers").write_toy_video(folder / "clip", times, size)
    return [
        folder / "clip",
        import_module("toy_scene").write_toy_dataset(folder / "toy", frames, side),
    ]


def train(source: Path, folder: Path, options: argparse.Namespace, stop: threading.Event) -> None:
    given: dict[str, Any] = {"source": source}
    if (source / "take").is_dir():
        given = {"source": source / "take", "masks": source / "masks", "holdout": 8, "fps": 30}
        given["cameras"] = source / "cameras.json"
    if on_card := options.device != "cpu":
        torch.cuda.reset_peak_memory_stats()
    start, peak, stages = time.perf_counter(), [0], dict[str, float]()

    def report(progress: Progress) -> None:
        stages.setdefault(progress.stage, time.perf_counter() - start)
        peak.append(psutil.Process().memory_info().rss)

    run = train_run(
        output=folder,
        preset=options.preset,
        steps=options.steps or (64 if options.tiny else None),
        settings=parse_settings(options.set),
        device=options.device,
        stop=stop,
        report=report,
        **given,
    )
    done = f"{run.steps_done} of {run.record.total_steps} steps"
    show(
        f"training {source.name}, {options.preset}", f"{time.perf_counter() - start:.0f} s, {done}"
    )
    show("  of which before the first step", f"{stages['train']:.0f} s")
    memory = torch.cuda.max_memory_allocated() if on_card else max(peak)
    show("peak memory", f"{memory / 1e9:.2f} GB, {len(run.model):,} Gaussians")
    show("test PSNR", f"{evaluate_run(run)['psnr']:.2f} dB")
    each = milliseconds(lambda: [run.render(f.camera, f.time).rgba.shape for f in run.frames], 1)
    show("deform + render", f"{1000 * len(run.frames) / each:.0f} frames a second")
    time_stages(run, 48)


def main() -> None:
    began = time.perf_counter()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sources", nargs="*", type=Path)
    parser.add_argument("--pack", nargs=2, type=Path, metavar=("RUN", "FOLDER"))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--preset", default="standard")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--skip-tests", action="store_true")
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    if options.pack:
        return pack(load_run(options.pack[0], "cpu"), options.pack[1])
    passed = options.skip_tests or run_tests(options.tiny)
    device = choose_device(options.device)
    show("device", device_name(device))
    show("versions", ", ".join(f"{k} {v}" for k, v in versions().items() if k.startswith("t")))
    large = [(1_000_000, 1440)] if device.type == "cuda" else []
    for count, size in [(500, 40)] if options.tiny else [*SCENES, *large]:
        time_rasterizers(count, size, device)

    with TemporaryDirectory() as name:
        scratch, stop = Path(name), threading.Event()
        timer = threading.Timer(TIME_LIMIT - (time.perf_counter() - began), stop.set)
        timer.daemon = True
        timer.start()
        for number, source in enumerate(options.sources or toy_sources(scratch, options.tiny)):
            if not stop.is_set():
                train(source, scratch / f"run {number}", options, stop)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
