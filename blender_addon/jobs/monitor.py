"""Every child process of the add-on: the one job, and quick questions to the trainer."""

import atexit
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import bpy
import bpy.utils.previews
from bpy.app.handlers import persistent

from ..errors import Problem
from .child import Child, module_command, parse_json_line
from .job import Job, Steps

_INTERVAL = 0.1
_Question = tuple[Path, tuple[str, ...]]

job: Job | None = None  # running, or the last one to have ended
_asked: dict[_Question, Child] = {}
_answers: dict[_Question, dict[str, Any]] = {}
_previews: Any = None


def is_busy() -> bool:
    return job is not None and job.state == "running"


def require_idle() -> None:
    if is_busy():
        raise Problem("Wait for the running job, or cancel it")


def start(kind: str, work: Callable[[Job], Steps]) -> Job:
    global job
    require_idle()
    _previews.clear()
    # Named by process, since two Blenders can each have a job.
    job = Job(kind, work, Path(bpy.app.tempdir) / f"geodgs-{kind}-{os.getpid()}.log")
    _wake()
    return job


def when_free(job: Job) -> Steps:
    """Waits until the scene may be changed."""
    while bpy.context.mode != "OBJECT" or bpy.app.is_job_running("RENDER"):
        job.begin("Waiting for Object Mode" if bpy.context.mode != "OBJECT" else "Waiting")
        yield


def ask(python: Path, *arguments: str) -> dict[str, Any] | None:
    """What `geodgs ARGUMENTS --json` prints, or {"problem": text}; None until that is known."""
    question = python, arguments
    if question not in _answers and question not in _asked:
        try:
            _asked[question] = Child(module_command(python, "geodgs", *arguments, "--json"))
            _wake()
        except Problem as problem:
            _answers[question] = {"problem": str(problem)}
    return _answers.get(question)


def forget_answers(command: str) -> None:
    for question in [question for question in _answers if question[1][0] == command]:
        del _answers[question]


def preview_icon() -> int | None:
    return _previews["job"].icon_id if "job" in _previews else None


def poll() -> float | None:
    """Move everything on a little. A timer calls this; scripts without a window call it too."""
    before = _on_show()
    for question, child in list(_asked.items()):
        if child.has_ended:
            lines = list(filter(None, _asked.pop(question).new_lines())) or ["It gave no answer"]
            failure = {"problem": lines[-1].removeprefix("geodgs: ")}
            _answers[question] = next(filter(None, map(parse_json_line, lines)), failure)
            child.end()
    if job:
        job.poll()
        if job.preview:
            _previews.clear()
            _previews.load("job", str(job.preview), "IMAGE", force_reload=True)
            job.preview = None
    if _on_show() != before:  # a redraw repaints the whole viewport
        _redraw()
    return _INTERVAL if _asked or is_busy() else None


def _on_show() -> object:
    progress = job and (job.state, job.stage, job.fraction, len(job.remarks), preview_icon())
    return len(_answers), progress


def _redraw() -> None:
    for window in bpy.context.window_manager.windows:
        for area in window.screen.areas:
            for region in area.regions:
                if (area.type, region.type) in (("VIEW_3D", "UI"), ("PREFERENCES", "WINDOW")):
                    region.tag_redraw()


def _wake() -> None:
    if not bpy.app.timers.is_registered(poll):
        bpy.app.timers.register(poll, persistent=True)


@persistent
def _end_everything(*_: object) -> None:
    global job
    if job:
        job.abort()
    job = None
    while _asked:
        _asked.popitem()[1].end()


def register() -> None:
    global _previews
    _previews = bpy.utils.previews.new()
    bpy.app.handlers.load_pre.append(_end_everything)
    atexit.register(_end_everything)


def unregister() -> None:
    _end_everything()
    _answers.clear()
    atexit.unregister(_end_everything)
    bpy.app.handlers.load_pre.remove(_end_everything)
    if bpy.app.timers.is_registered(poll):
        bpy.app.timers.unregister(poll)
    bpy.utils.previews.remove(_previews)
