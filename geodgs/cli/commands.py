"""The `geodgs` command. Each subcommand imports what it needs, which keeps `--help` quick."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from geodgs.cli.console import DeviceOption, ProgressOption, console, printable, run_command
from geodgs.cli.mask import mask

_log = logging.getLogger(__name__)
app = typer.Typer(
    help="Footage in, animated Gaussian splats out.", add_completion=False, rich_markup_mode=None
)

RunArgument = Annotated[Path, Argument(help="A folder that `geodgs train` made.")]
JsonFlag = Annotated[bool, Option("--json", help="Print JSON.")]
FramesOption = Annotated[str | None, Option(metavar="A:B[:STEP]", help="A Python slice of frames.")]
TargetOption = Annotated[
    Literal["blender", "viewer"] | None,
    Option("--for", help="The appearance. Default: the one the geometry was trained with."),
]
BackgroundOption = Annotated[Literal["white", "black"], Option(help="Behind transparent pixels.")]


@app.command()
def train(
    source: Annotated[Path, Argument(help="A video, a folder of images, a rig or a dataset.")],
    output: Annotated[Path, Option("-o", "--output", help="The run folder.")],
    preset: Annotated[
        Literal["draft", "standard", "high", "paper"] | None, Option(help="Default: standard.")
    ] = None,
    device: DeviceOption = "auto",
    steps: Annotated[int | None, Option(min=1, help="The whole schedule scales to fit.")] = None,
    max_size: Annotated[int | None, Option(metavar="PX", min=16, help="The longer side.")] = None,
    frames: FramesOption = None,
    masks: Annotated[Path | None, Option(help="A folder of masks, white on the subject.")] = None,
    holdout: Annotated[int | None, Option(min=2, help="Test on one frame in this many.")] = None,
    test_cameras: Annotated[
        str | None, Option(metavar="NAME,...", help="Test on these cameras of a rig.")
    ] = None,
    cameras: Annotated[Path | None, Option(help="A ready camera solve to use.")] = None,
    subject_distance: Annotated[
        float | None, Option(help="For pans and tripod shots, which measure no depth.")
    ] = None,
    subject_height: Annotated[
        float | None, Option(help="How tall the subject stands, which gives real units.")
    ] = None,
    floor: Annotated[
        str | None,
        Option(metavar="FRAME:X,Y,X,Y,X,Y,X,Y", help="The corners of a rectangle on the floor."),
    ] = None,
    depths: Annotated[Path | None, Option(help="A folder of depth maps, in any units.")] = None,
    fps: Annotated[
        float | None, Option(help="The rate of images or a dataset that state none. Default: 30.")
    ] = None,
    camera_motion: Annotated[
        Literal["auto", "moving", "pan", "fixed"] | None,
        Option(help="What the camera does. Default: auto, which lets the solve decide."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Change one of the preset's settings."),
    ] = None,
    rasterizer: Annotated[
        Literal["geodgs", "inria"] | None, Option(help="inria: diff-gaussian-rasterization.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the last checkpoint.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing run.")] = False,
    progress: ProgressOption = "bar",
) -> None:
    """Fit moving Gaussians to footage or a dataset."""
    with console(progress) as link:
        link.listen_for_stop()
        from geodgs.run.folder import StoppedEarly
        from geodgs.train.api import train_run
        from geodgs.train.config import parse_settings

        try:
            is_finished = train_run(
                source,
                output,
                preset=preset,
                steps=steps,
                settings=parse_settings(settings or [])
                | ({"rasterizer": rasterizer} if rasterizer else {}),
                device=device,
                resume=resume,
                overwrite=overwrite,
                report=link.report,
                stop=link.stop,
                frames=frames,
                holdout=holdout,
                test_cameras=test_cameras,
                max_size=max_size,
                masks=masks,
                cameras=cameras,
                subject_distance=subject_distance,
                subject_height=subject_height,
                floor=floor,
                depths=depths,
                fps=fps,
                camera_motion=camera_motion,
            ).is_finished
        except StoppedEarly:
            is_finished = False
        link.close_bar()
        _log.info("Saved %s%s", output, "" if is_finished else "; --resume goes on from here")
        link.event("done" if is_finished else "stopped", path=output.absolute())


app.command()(mask)


@app.command("eval")
def evaluate(
    run: RunArgument,
    as_json: JsonFlag = False,
    split: Annotated[Literal["train", "test"], Option()] = "test",
    target: TargetOption = None,
    background: BackgroundOption = "white",
    lpips: Annotated[bool, Option("--lpips", help="Add LPIPS (an optional extra).")] = False,
    source: Annotated[Path | None, Option(help="Where the dataset is, if it has moved.")] = None,
    picture: Annotated[Path | None, Option(help="The comparison. Default: RUN/eval.png.")] = None,
    device: DeviceOption = "auto",
) -> None:
    """Score a run, and draw its best, median and worst frames beside the truth."""
    with console():
        from geodgs import evaluate_run, load_run

        picture = picture or run / "eval.png"
        scores = evaluate_run(
            load_run(run, device),
            split=split,
            target=target,
            background=background,
            lpips=lpips,
            source=source,
            picture=picture,
        )
    summary = {"frames": len(scores["frames"]), "picture": picture}
    _show(scores if as_json else scores | summary, as_json)


@app.command()
def render(
    run: RunArgument,
    output: Annotated[Path, Option("-o", "--output", help="A folder for PNGs, or an .mp4.")],
    split: Annotated[Literal["train", "test"] | None, Option(help="Default: every frame.")] = None,
    frames: FramesOption = None,
    camera: Annotated[Literal["source", "fixed", "orbit"], Option()] = "source",
    view: Annotated[int | None, Option(help="The frame whose camera fixed and orbit use.")] = None,
    degrees: Annotated[
        float | None, Option(min=0, max=3600, help="360 goes round; less swings to each side.")
    ] = None,
    target: TargetOption = None,
    background: BackgroundOption = "white",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing files.")] = False,
    device: DeviceOption = "auto",
    progress: ProgressOption = "bar",
) -> None:
    """Render a run as RGBA PNG files or a video."""
    with console(progress) as link:
        from geodgs import load_run
        from geodgs.evaluate.movies import redirect, render_frames
        from geodgs.evaluate.scores import split_frames
        from geodgs.io.frame_range import select_frames

        loaded = load_run(run, device)
        chosen = split_frames(loaded, split) if split else loaded.frames
        chosen = [chosen[i] for i in select_frames(frames, len(chosen))]
        render_frames(
            loaded,
            redirect(loaded, chosen, camera, view, degrees),
            output,
            target=target,
            grey=float(background == "white"),
            overwrite=overwrite,
            report=link.report,
        )
        link.event("done", path=output.absolute())


@app.command()
def info(
    path: Annotated[Path, Argument(help="A run, bake, dataset or clip.")],
    as_json: JsonFlag = False,
) -> None:
    """Describe a run, bake, dataset or clip."""
    with console():
        from geodgs.cli.info import describe

        _show(describe(path, with_times=as_json), as_json)


@app.command()
def doctor(
    as_json: JsonFlag = False,
    again: Annotated[bool, Option("--again", help="Repeat a self-check that has passed.")] = False,
) -> None:
    """Show the device, the versions and the GPU kernels' self-check."""
    with console():
        from geodgs.cli.doctor import examine

        facts, is_ok = examine(again, as_json)
    _show(facts, as_json)
    raise typer.Exit(0 if is_ok else 1)


def _show(facts: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts))
        return
    for name, value in facts.items():
        print(printable(f"{name:<16}{round(value, 4) if isinstance(value, float) else value}"))


def main() -> None:
    run_command(app, "geodgs")
