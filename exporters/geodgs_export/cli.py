"""The `geodgs-export` command."""

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from geodgs.console import DeviceOption, ProgressOption, console, run_command
from geodgs.errors import GeodgsError

_log = logging.getLogger("geodgs.export")
app = typer.Typer(add_completion=False, rich_markup_mode=None)


def _default_run() -> Path:
    from geodgs.run_folder import MODEL_NAME, is_run

    if is_run(Path()):
        return Path()
    models = [path for path in Path("runs").glob(f"*/{MODEL_NAME}") if is_run(path.parent)]
    if not models:
        raise GeodgsError("there is no run here or under ./runs: name one, or run `geodgs train`")
    return max(models, key=lambda path: path.stat().st_mtime).parent


@app.command()
def export(
    run: Annotated[
        Path | None,
        Argument(help="Default: this folder if it is a run, else the newest in ./runs."),
    ] = None,
    frames: Annotated[
        str | None, Option(metavar="START:STOP[:STEP]", help="A Python slice. Default: all.")
    ] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", help="Default: RUN/bake, or RUN/bake-viewer.")
    ] = None,
    file_format: Annotated[Literal["ply"], Option("--format")] = "ply",
    target: Annotated[
        Literal["blender", "viewer"], Option("--for", help="Chooses the colours and the axes.")
    ] = "blender",
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a bake of another run or other settings.")
    ] = False,
    device: DeviceOption = "auto",
    progress: ProgressOption = "bar",
) -> None:
    """Bake a run into one file of Gaussian splats for each frame."""
    with console(progress) as link:
        if run is None:
            run = _default_run()
            _log.info("Baking %s", run.resolve())
        from geodgs import load_run
        from geodgs_export.bake import bake

        output = output or run / ("bake" if target == "blender" else "bake-viewer")
        manifest = bake(
            load_run(run, device),
            output,
            frames=frames,
            target=target,
            overwrite=overwrite,
            report=link.report,
        )
        link.close_bar()
        _log.info("Wrote %d frames to %s", len(manifest.frames), output)
        link.event("done", path=output.absolute())


def main() -> None:
    run_command(app, "geodgs-export")
