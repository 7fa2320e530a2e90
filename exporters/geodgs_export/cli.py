"""The `geodgs-export` command."""

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from geodgs.cli.console import DeviceOption, ProgressOption, console, run_command
from geodgs.errors import GeodgsError
from geodgs.progress import Progress
from geodgs_export.formats import DEFAULT_FORMAT, FORMATS, Layering

_log = logging.getLogger("geodgs.export")
app = typer.Typer(add_completion=False, rich_markup_mode=None)
_MERITS = "; ".join(f"{name} {kind.merit}" for name, kind in FORMATS.items())
_LAYERINGS = ", ".join(f"{kind.layering} for {name}" for name, kind in FORMATS.items())


class _Stopped(Exception):
    """Unwinds a bake, which drops the file that it was writing."""


def _default_run() -> Path:
    from geodgs.run.record import MODEL_NAME, is_run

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
        Path | None,
        Option("-o", "--output", help="Default: RUN/bake, RUN/bake-viewer or RUN/bake-web."),
    ] = None,
    file_format: Annotated[
        Literal[*FORMATS],  # type: ignore[valid-type]
        Option("--format", help=f"{_MERITS}."),
    ] = DEFAULT_FORMAT,
    layers: Annotated[
        Layering | None,
        Option(
            help="split writes the static layer once; subject leaves it out; none has no splats. "
            f"Default: {_LAYERINGS}."
        ),
    ] = None,
    target: Annotated[
        Literal["blender", "viewer"] | None,
        Option("--for", help="Chooses the colours and the axes. Default: blender; viewer for web."),
    ] = None,
    sh_degree: Annotated[
        int | None, Option(min=0, max=3, help="Of the view-dependent colour. Default: the run's.")
    ] = None,
    fps: Annotated[float | None, Option(help="Resample the motion at this frame rate.")] = None,
    speed: Annotated[float | None, Option(help="0.25 is slow motion, four times as long.")] = None,
    edits: Annotated[
        Path | None, Option(help="A file of splats to erase and of grades, as Blender writes it.")
    ] = None,
    plate: Annotated[
        bool, Option("--plate", help="Add the undistorted footage, and a map of the lens.")
    ] = False,
    matte: Annotated[bool, Option("--matte", help="Add the subject's matte.")] = False,
    clean_plate: Annotated[
        bool, Option("--clean-plate", help="Add the footage without the subject and its shadow.")
    ] = False,
    proxy: Annotated[bool, Option("--proxy", help="Add meshes that can catch shadows.")] = False,
    title: Annotated[str | None, Option(help="Of a web page. Default: the run's name.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a bake of another run or other settings.")
    ] = False,
    device: DeviceOption = "auto",
    progress: ProgressOption = "bar",
) -> None:
    """Bake a run into files of Gaussian splats that other programs play."""
    with console(progress) as link:
        link.listen_for_stop()
        if run is None:
            run = _default_run()
            _log.info("Baking %s", run.resolve())
        from geodgs import load_run
        from geodgs.io.files import refuse_link
        from geodgs_export.bake import bake

        purpose = "web" if file_format == "web" else target or "blender"
        output = output or refuse_link(run / f"bake-{purpose}".removesuffix("-blender"))

        def report(news: Progress) -> None:
            link.report(news)
            if link.stop.is_set():
                raise _Stopped

        try:
            manifest = bake(
                load_run(run, device),
                output,
                frames=frames,
                file_format=file_format,
                layers=layers,
                target=target,
                sh_degree=sh_degree,
                fps=fps,
                speed=speed,
                edits=edits,
                plate=plate,
                matte=matte,
                clean_plate=clean_plate,
                proxy=proxy,
                title=title,
                overwrite=overwrite,
                report=report,
            )
        except _Stopped:
            link.close_bar()
            _log.info("Stopped: the same command completes %s", output)
            link.event("stopped", path=output.absolute())
            return
        link.close_bar()
        _log.info("Wrote %d frames to %s", len(manifest.frames), output / (manifest.page or ""))
        link.event("done", path=output.absolute())


def main() -> None:
    run_command(app, "geodgs-export")
