"""Train and score sources one at a time through the command line, and print a table.

    python benchmarks/quality.py draft,standard,high dnerf/mutant dnerf/hellwarrior
    python benchmarks/quality.py standard clip.mp4 -- --holdout 8

Options after `--` go to `geodgs train`. Each row is kept in runs/quality/ with its commit, and is
not measured again, so an interrupted table goes on where it stopped. Use an idle machine.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil
import torch
from rasterizer import milliseconds

from geodgs import Run, evaluate_run, load_run
from geodgs.run.record import MODEL_NAME


def frames_a_second(run: Run) -> int:
    """Of deforming and rendering. As in a player, each picture is dropped before the next."""
    frames = run.frames[:20]
    took = milliseconds(lambda: [run.render(f.camera, f.time).rgba.shape for f in frames], 1)
    return round(1000 * len(frames) / took)


def measure(source: Path, folder: Path, options: list[str]) -> dict[str, Any]:
    describe = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
    commit = subprocess.run(describe, capture_output=True, text=True).stdout.strip()
    command = [
        sys.executable,
        "-m",
        "geodgs",
        "train",
        str(source),
        "-o",
        str(folder),
        "--overwrite",
    ]
    start, peak = time.perf_counter(), 0
    with psutil.Popen([*command, *options]) as trainer:
        while trainer.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, trainer.memory_info().rss)
            time.sleep(0.2)
    seconds = time.perf_counter() - start
    if trainer.returncode:
        sys.exit(trainer.returncode)
    run = load_run(folder)
    scores = {t: evaluate_run(run, target=t) for t in ("blender", "viewer")}  # type: ignore[arg-type]
    own = scores[run.record.model.appearance]
    return {
        "source": source.name,
        "psnr": round(own["psnr"], 2),
        "ssim": round(own["ssim"], 4),
        "viewer psnr": round(scores["viewer"]["psnr"], 2),
        "subject psnr": own.get("subject_psnr") and round(own["subject_psnr"], 2),
        "seconds": round(seconds),
        "threads": torch.get_num_threads(),
        "peak GB": round(peak / 1e9, 2),
        "gaussians": len(run.model),
        "MB": round((folder / MODEL_NAME).stat().st_size / 1e6, 1),
        "fps": frames_a_second(run),
        "commit": commit,
    }


def main() -> None:
    words = sys.argv[1:]
    cut = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("presets", help="separated by commas")
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--folder", type=Path, default=Path("runs/quality"))
    arguments = parser.parse_args(words[:cut])
    for preset in arguments.presets.split(","):
        options, rows = ["--preset", preset, *words[cut + 1 :]], []
        for source in arguments.sources:
            key = hashlib.sha256(repr([source.resolve(), options]).encode()).hexdigest()[:6]
            folder = arguments.folder / f"{source.stem}-{preset}-{key}"
            if not (stored := folder / "row.json").exists():
                stored.write_text(json.dumps(measure(source, folder, options)))
            rows.append(json.loads(stored.read_text()))
        for cells in rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows):
            print("|", " | ".join(map(str, cells)), "|")
        print(f"{preset}: mean PSNR {fmean(row['psnr'] for row in rows):.2f} dB\n", flush=True)


if __name__ == "__main__":
    main()
