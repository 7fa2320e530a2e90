"""Press Train in Blender, and time each stage until the result is on the timeline.

    python benchmarks/panel.py CLIP OUTPUT [--preset standard]

Use an idle machine, on which geodgs has trained before, so that nothing is compiled or downloaded.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "blender"))
from blender_harness import Blender, find_blender_python


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clip", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--preset", default="standard")
    given = parser.parse_args()
    settings = {"source": given.clip.resolve(), "output": given.output.resolve()}
    with tempfile.TemporaryDirectory() as scratch:
        times = Blender.install(find_blender_python(), scratch).call(
            "timing.train",
            has_model=True,
            python=sys.executable,
            settings=settings | {"quality": given.preset},
        )
    print("| Begins | After |\n|---|---|")
    for stage, seconds in times["begins"].items():
        print(f"| {stage} | {seconds // 60:.0f}:{seconds % 60:02.0f} |")
    print(f"\nThe largest child process took {times['bytes'] / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
