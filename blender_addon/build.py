"""Build the extension's zip, with the trainer's wheel and one platform's uv inside."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

SOURCE = Path(__file__).resolve().parent
UV = "uv>=0.9"
# Blender's names for platforms, and pip's.
PLATFORMS = {
    "linux-x64": "manylinux2014_x86_64",
    "macos-arm64": "macosx_11_0_arm64",
    "windows-x64": "win_amd64",
}
BARE = "bare"


def _pip(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments, "--no-deps"], check=True)


def build(platform: str, output: Path) -> Path:
    manifest = (SOURCE / "blender_manifest.toml").read_text("utf-8")
    with tempfile.TemporaryDirectory() as scratch:
        stage = Path(scratch)
        for path in {*SOURCE.glob("*.py"), SOURCE.parent / "LICENSE"} - {SOURCE / "build.py"}:
            shutil.copy(path, stage)
        if platform != BARE:
            manifest = f'platforms = ["{platform}"]\n{manifest}'
            _pip("wheel", SOURCE.parent, "--wheel-dir", stage / "bundled")
            _pip("download", UV, "--platform", PLATFORMS[platform], "--dest", stage / "bundled")
        (stage / "blender_manifest.toml").write_text(manifest, "utf-8")
        name = f"geodgs-{tomllib.loads(manifest)['version']}-{platform}"
        return Path(shutil.make_archive(str(output.absolute() / name), "zip", stage))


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
