"""Time a frame change in Blender, for each bake format and each Blender that is installed.

    python benchmarks/playback.py

Every splat moves. In bake format 1 it has degree-3 harmonics; in format 2, which video gives, it
has none, and its opacity and colour change too. The time is that of `scene.frame_set`, which loads
the frame and evaluates the modifiers; drawing it is the GPU's work, and is not included.
An edited row has a Keep box, an Erase sphere, two filters, a lasso and a grade.
"""

import argparse
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "blender"))
from blender_harness import BLENDERS, Blender, find_blender_python

from export.staged_run import StagedRun, looking_from
from geodgs import Splats
from geodgs_export.bake import bake


class RestlessRun(StagedRun):
    """Every pose differs in every frame, so that no file can share or cache one."""

    def splats(self, time: float, target: str = "blender") -> Splats:
        rest = self.rest
        pose = rest.position + time, rest.rotation + time, rest.log_scale + time
        change = time if self.has_lifespans else 0
        return Splats(*pose, rest.opacity_logit + change, rest.sh_dc + change, rest.sh_rest)


def random_run(folder: Path, count: int, frames: int, lifespans: bool) -> RestlessRun:
    sizes = 3, 4, 3, 1, 3, 0 if lifespans else 45
    position, rotation, scale, *look = (torch.randn(rows, count) for rows in sizes)
    splats = Splats(position, rotation, scale / 4 - 5, *look)
    run = RestlessRun(folder, splats, count, cameras=[looking_from((0, -4, 1))] * frames)
    run.has_lifespans = lifespans
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--splats", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", choices=["usd", "ply"], default=["usd", "ply"])
    parser.add_argument("--versions", type=int, nargs="+", choices=[1, 2], default=[1, 2])
    parser.add_argument("--changes", type=int, default=1000, help="The most for one row.")
    parser.add_argument("--seconds", type=float, default=6, help="Ends the slower rows early.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        pythons = {which: python for which in BLENDERS if (python := find_blender_python(which))}
        blenders = {w: Blender.install(python, Path(scratch, w)) for w, python in pythons.items()}
        times = "Median ms | 95% ms | Processor ms"
        print(f"| Blender | Bake | Splats | Changes | {times} | MB, early | MB, last |")
        print("|---" * 9 + "|")
        for count in arguments.splats:
            for file_format, version in product(arguments.formats, arguments.versions):
                folder = Path(scratch, "bake")
                run = random_run(folder, count, 12 if file_format == "usd" else 4, version == 2)
                bake(run, folder, file_format=file_format, overwrite=True)
                for (which, blender), is_edited in product(blenders.items(), (False, True)):
                    is_main_path = (which, file_format) == ("newest", "usd")
                    result = blender.call(
                        "timing.change_frames",
                        bake_dir=folder,
                        changes=arguments.changes,
                        seconds=600 if is_main_path else arguments.seconds,
                        python=sys.executable,
                        is_edited=is_edited,
                    )
                    median, slow = np.percentile(result["milliseconds"], [50, 95])
                    early, last = result["megabytes"]
                    kind = f"{file_format}, format {version}{', edited' * is_edited}"
                    print(
                        f"| {result['version']} | {kind} | {count:,} "
                        f"| {len(result['milliseconds'])} | {median:.1f} | {slow:.1f} "
                        f"| {result['processor_ms']:.1f} | {early:.0f} | {last:.0f} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
