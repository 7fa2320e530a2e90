"""Build the extension's zip, with the trainer's wheel and one platform's uv inside."""

from __future__ import annotations

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parent
PROJECT = SOURCE.parent
UV = "uv>=0.14"
# Blender's names for platforms, and pip's.
PLATFORMS = {
    "linux-x64": "manylinux2014_x86_64",
    "macos-arm64": "macosx_11_0_arm64",
    "windows-x64": "win_amd64",
}
BARE = "bare"


def _pip(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments, "--no-deps"], check=True)


def _bundle_trainer(platform: str, folder: Path) -> None:
    # The wheel is pure Python, so any Python builds the same one.
    _pip("wheel", PROJECT, "--ignore-requires-python", "--wheel-dir", folder)
    _pip("download", UV, "--only-binary=:all:", "--platform", PLATFORMS[platform], "--dest", folder)
    for name in ".python-version", "constraints.txt":
        shutil.copy(PROJECT / name, folder / name.lstrip("."))


def build(platform: str, output: Path) -> Path:
    manifest = (SOURCE / "blender_manifest.toml").read_text("utf-8")
    [version] = re.findall(r'^version = "(.+)"', manifest, re.MULTILINE)
    with tempfile.TemporaryDirectory() as scratch:
        stage = Path(scratch, "geodgs")
        shutil.copytree(
            SOURCE, stage, ignore=shutil.ignore_patterns("build.py", "__pycache__", ".*")
        )
        shutil.copy(PROJECT / "LICENSE", stage)
        if platform != BARE:
            manifest = f'platforms = ["{platform}"]\n{manifest}'
            _bundle_trainer(platform, stage / "bundled")
        (stage / "blender_manifest.toml").write_text(manifest, "utf-8")
        archive = output.absolute() / f"geodgs-{version}-{platform}"
        return Path(shutil.make_archive(str(archive), "zip", stage))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--platform",
        action="append",
        choices=[*PLATFORMS, BARE],
        help=f"Default: one zip for each system. {BARE} downloads nothing and carries no trainer.",
    )
    parser.add_argument("-o", "--output", type=Path, default=SOURCE.parent / "dist")
    arguments = parser.parse_args()
    for platform in arguments.platform or PLATFORMS:
        print(build(platform, arguments.output))


if __name__ == "__main__":
    main()
