"""Time each feature on a usual input, and with ten times the frames, pixels or Gaussians.

    python benchmarks/speed.py           the table: seconds, and the process's peak memory
    python benchmarks/speed.py --long    1,500 frames of 1080p: each stage's time, and peak memory

The footage is the example clip. Training includes finding its subject, flow and depth, and more
Gaussians come from denser seeds. Every CLI row includes the start of Python and torch.
"""

import argparse
import gc
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import av
import psutil
from huggingface_hub.constants import HF_HOME

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests" / "blender"))
from blender_harness import Blender, find_blender_python  # noqa: E402

FORMATS = "ply", "usd", "spz"
STEPS = 8
PLAIN = "the bytes of that PLY export, written plainly"
Cost = tuple[float, float]  # seconds, megabytes


@dataclass(frozen=True)
class Case:
    folder: Path
    frames: int
    width: int
    pixels_each: float = 10  # for a Gaussian of any layer
    skipped: tuple[str, ...] = ()  # features that do not depend on what was multiplied

    @property
    def settings(self) -> dict[str, Any]:
        densities = dict.fromkeys(("subject_pixels", "background_pixels"), self.pixels_each)
        return densities | {"subject_until": 0, "others_from": 1, "steps": STEPS}

    def write_footage(self) -> None:
        """clip.mp4 and cameras.json. A clip longer than the example plays it to and fro."""
        self.folder.mkdir()
        truth = json.loads((ROOT / "examples" / "robot_truth" / "cameras.json").read_text())
        with av.open(ROOT / "examples" / "robot.mp4") as example:
            pictures = [frame.to_ndarray(format="rgb24") for frame in example.decode(video=0)]
        last, stride = len(pictures) - 1, min(max(len(pictures) // self.frames, 1), 3)
        order = [abs((i * stride + last) % (2 * last) - last) for i in range(self.frames)]
        size = self.width, 2 * round(self.width * truth["height"] / truth["width"] / 2)
        with av.open(self.folder / "clip.mp4", "w") as clip:
            stream = clip.add_stream("libx264", 30, options={"preset": "ultrafast", "crf": "18"})
            stream.codec_context.width, stream.codec_context.height = size
            for index in order:
                clip.mux(stream.encode(av.VideoFrame.from_ndarray(pictures[index], "rgb24")))
            clip.mux(stream.encode())
        frames = [truth["frames"][own] | {"source_index": i} for i, own in enumerate(order)]
        cameras = truth | {"frames": frames, "points": []}
        (self.folder / "cameras.json").write_text(json.dumps(cameras))

    def train_words(self, settings: dict[str, Any], run: str = "run") -> list[str | Path]:
        words: list[str | Path] = ["geodgs", "train", self.folder / "clip.mp4", "--frames=::1"]
        words += ["-o", self.folder / run, "--cameras", self.folder / "cameras.json"]
        words += [f"--max-size={self.width}", f"--holdout={min(self.frames, 8)}"]
        return words + [f"--set={name}={value}" for name, value in settings.items()]


def measure(work: Callable[[], object], process: psutil.Process) -> Cost:
    done, peak = threading.Event(), [0]

    def watch() -> None:
        with suppress(psutil.Error):
            while not done.is_set():
                family = process, *process.children()  # on Windows, a venv's python is a launcher
                peak[0] = max(peak[0], *(member.memory_info().rss for member in family))
                done.wait(0.05)

    (watcher := threading.Thread(target=watch)).start()
    start = time.perf_counter()
    try:
        work()
        return time.perf_counter() - start, peak[0] / 1e6
    finally:
        done.set()
        watcher.join()


def command(*words: str | Path, **options: Any) -> Cost:
    pipes: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", *words], **pipes, **options) as child:
        said: list[str] = []
        _, peak = measure(lambda: said.append(child.communicate()[1]), psutil.Process(child.pid))
    if child.returncode:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{said[0]}")
    return time.perf_counter() - start, peak


def start_up(case: Case) -> Iterator[tuple[str, Cost]]:
    """Compilation is what the first training from a read-only install takes over the second."""
    for module in "geodgs", "geodgs_export":
        yield f"CLI: {module} --help", min(command(module, "--help") for _ in range(3))
    case.write_footage()
    package = case.folder / "geodgs"
    shutil.copytree(ROOT / "geodgs", package, ignore=lambda *_: ["__pycache__"])
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()  # unlike a mode, this stops root too
    # Numba then takes the user's cache, which only Linux lets a variable move.
    cache = "XDG_CACHE_HOME" if sys.platform == "linux" else "NUMBA_CACHE_DIR"
    caches = {cache: str(case.folder / "cache"), "HF_HOME": HF_HOME}
    place = {"cwd": case.folder, "env": os.environ | caches}
    command("geodgs", "mask", "--fetch")  # or the download would count as compilation
    first, second = (command(*case.train_words({"steps": 50}, run), **place) for run in "ab")
    yield "CLI: first-run compilation", (first[0] - second[0], first[1])
    yield "CLI: the same tiny training, compiled", second


def through_the_cli(case: Case) -> Iterator[tuple[str, Cost]]:
    run, out = case.folder / "run", case.folder / "out"
    yield f"CLI: train, {STEPS} steps", command(*case.train_words(case.settings))
    jobs: dict[str, list[str | Path]] = {
        "eval": ["geodgs", "eval", run],
        "render": ["geodgs", "render", run, "-o", out],
        **{f"export {f}": ["geodgs_export", run, "-o", out, f"--format={f}"] for f in FORMATS},
    }
    for name, words in jobs.items():
        if not name.startswith(case.skipped):
            yield f"CLI: {name}", command(*words)
            shutil.rmtree(out, ignore_errors=True)


def flushed(folder: Path, write: Callable[[], object]) -> None:
    """Both sides of the PLY comparison are timed to the disk, and not to the system's cache."""
    write()
    for path in folder.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def through_the_api(case: Case) -> dict[str, Cost]:
    """Runs in a process of its own, so that one case's memory does not count for the next."""
    import geodgs
    from geodgs.capture import Selection, load_capture
    from geodgs.evaluate.movies import render_frames
    from geodgs.kernels.devices import choose_device
    from geodgs.priors import Priors
    from geodgs.run.inputs import stored_footage
    from geodgs.train.config import DEFAULT_PRESET, make_config
    from geodgs.train.fit import fit
    from geodgs_export.bake import bake

    costs, folder, clip = {}, case.folder, case.folder / "clip.mp4"

    def timed(name: str, work: Callable[[], object]) -> None:
        if not name.startswith(case.skipped):
            costs[f"API: {name}"] = measure(work, psutil.Process())

    unsolved = Selection(frames="::1", max_size=case.width)
    solved = unsolved.replace(cameras=str(folder / "cameras.json"))
    timed("decode", lambda: load_capture(clip, solved, folder / "decoded"))
    timed("decode and solve", lambda: load_capture(clip, unsolved, folder / "solved"))

    run = geodgs.load_run(folder / "run")
    capture = stored_footage(run.folder, run.record)  # with the masks that training found
    config = make_config(DEFAULT_PRESET, case.settings | {"steps": 2 * STEPS}, capture)
    trainer = fit(Priors(capture, run.record.normalisation), config, choose_device("auto"))
    for _ in range(2):  # the first steps load the kernels
        seconds, peak = measure(
            lambda: [float(trainer.step()) for _ in range(STEPS)], psutil.Process()
        )
    costs["API: a step"] = seconds / STEPS, peak

    print(f"{len(run.splats(0)):,} splats in a frame", file=sys.stderr)
    timed("load a run", lambda: geodgs.load_run(folder / "run"))
    timed("eval", lambda: geodgs.evaluate_run(run))
    timed("render", lambda: render_frames(run, run.frames, folder / "pictures"))
    if "export" in case.skipped:
        return costs
    bake(run, folder / "warm", frames=":1")
    for name in FORMATS:
        export = partial(bake, run, folder / name, file_format=name)  # type: ignore[arg-type]
        timed(f"export {name}", partial(flushed, folder / name, export))
    data, plain = (folder / "ply" / "frame_0000.ply").read_bytes(), folder / "plain"
    plain.mkdir()
    paths = [plain / str(i) for i in range(case.frames)]
    timed(PLAIN, lambda: flushed(plain, lambda: [path.write_bytes(data) for path in paths]))
    return costs


def through_blender(case: Case, blender: Blender) -> dict[str, Cost]:
    bakes = {f"Blender: import {name}": case.folder / name for name in FORMATS}
    return blender.call("timing.import_each", bakes=bakes, python=sys.executable)


class Crash(BaseException):
    pass


def long_clip(case: Case) -> None:
    """Work is kept between reports, so the longest silence bounds what a kill would lose.

    Training is cut off half way, without saving. "resume" is the time until its next step.
    """
    import geodgs

    case.write_footage()
    reports: list[tuple[str, float]] = []

    def report(progress: Any, may_crash: bool = False) -> None:
        reports.append((progress.stage, time.perf_counter()))
        if may_crash and progress.stage == "train" and 2 * progress.step > progress.total:
            raise Crash

    def train() -> None:
        run = partial(geodgs.train_run, case.folder / "clip.mp4", case.folder / "run")
        with suppress(Crash):
            run(
                frames="::1", max_size=case.width, steps=100, report=partial(report, may_crash=True)
            )
        gc.collect()
        reports.append(("resume", time.perf_counter()))
        run(resume=True, report=report)

    seconds, peak = measure(train, psutil.Process())
    gaps = defaultdict(list)
    for (stage, start), (_, end) in pairwise(reports):
        gaps[stage].append(end - start)
    print("| Stage | Seconds | Longest silence |\n|---|---|---|")
    for stage, waits in gaps.items():
        print(f"| {stage} | {sum(waits):.0f} | {max(waits):.0f} |")
    print(f"\n{seconds:.0f} s in all, and {peak / 1e3:.1f} GB of memory")


def print_table(columns: dict[str, dict[str, Cost]]) -> None:
    print("| Feature | " + " | ".join(columns) + " |\n" + "|---" * (len(columns) + 1) + "|")
    for name in next(iter(columns.values())):
        costs = (column.get(name) for column in columns.values())
        cells = ["{:.3g} s, {:,.0f} MB".format(*cost) if cost else "" for cost in costs]
        print(f"| {name} | " + " | ".join(cells) + " |")
    for title, column in columns.items():
        if plain := column.get(f"API: {PLAIN}"):
            share = plain[0] / column["API: export ply"][0]
            print(f"\n{title}: PLY export runs at {share:.0%} of the speed of plain writing")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--frames", type=int, default=24)
    parser.add_argument("--width", type=int, default=480)
    parser.add_argument("--times", type=int, default=10, help="How much larger the others are.")
    parser.add_argument("--long", action="store_true", help="Is slow, and takes 20 GB of disk.")
    parser.add_argument("--scratch", help="A folder on the disk to measure.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as name:
        scratch, times = Path(name).resolve(), arguments.times
        if arguments.long:
            return long_clip(Case(scratch / "long", 1500, 1920))
        usual = Case(scratch / "usual", arguments.frames, arguments.width)
        wider = 2 * round(usual.width * times**0.5 / 2)
        cases = {
            f"{usual.frames} frames, {usual.width} px wide": usual,
            f"Frames x{times}": replace(usual, frames=times * usual.frames),
            f"Pixels x{times}": replace(usual, width=wider, skipped=("export",)),
            f"Gaussians x{times}": replace(
                usual, pixels_each=max(usual.pixels_each / times, 1), skipped=("decode",)
            ),
        }
        python = find_blender_python()
        blender = python and Blender.install(python, scratch / "blender")
        first = dict(start_up(Case(scratch / "install", 4, 96)))
        columns = {title: first if case is usual else {} for title, case in cases.items()}
        for title, case in cases.items():
            print(title, file=sys.stderr)
            case.write_footage()
            columns[title] |= through_the_cli(case)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                columns[title] |= process.submit(through_the_api, case).result()
            if blender and "export" not in case.skipped:
                columns[title] |= through_blender(case, blender)
            shutil.rmtree(case.folder)
        print_table(columns)


if __name__ == "__main__":
    main()
