"""Long work, done a little at each `poll` so that Blender stays responsive. No bpy here."""

import json
import shlex
import traceback
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import Any, Literal

from ..errors import Problem
from .child import Child, Command, parse_json_line

Steps = Generator[None, None, None]
_STAGES = {
    "decode": "Reading the footage",
    "masks": "Finding the subject",
    "survey": "Finding the backgrounds",
    "sync": "Synchronising the clips",
    "stereo": "Measuring the background",
    "features": "Finding features",
    "match": "Matching features",
    "solve": "Solving the camera",
    "localise": "Placing the frames",
    "undistort": "Removing lens distortion",
    "track": "Following the camera",
    "load": "Loading the frames",
    "flow": "Tracking motion",
    "depth": "Finding depths",
    "seed": "Placing the splats",
    "train": "Training",
    "proxy": "Building the shadow catcher",
    "bake": "Baking",
    "clean plate": "Making the clean plate",
}


class _Cancelled(Exception):
    pass


class Job:
    """`work` is a generator that yields whenever it would otherwise wait."""

    def __init__(self, kind: str, work: Callable[["Job"], Steps], log: Path) -> None:
        self.kind, self.log = kind, log
        self.state: Literal["running", "done", "cancelled", "failed"] = "running"
        self.stage = "Starting"
        self.fraction: float | None = None
        self.seconds_left: float | None = None
        self.preview: Path | None = None  # a picture that has not been shown yet
        self.remarks: list[str] = []  # what the commands have said along the way
        self.message = ""  # the outcome
        self.result: Path | None = None  # a folder that the user may want to open
        self.is_cancelling = False
        self.child: Child | None = None
        self._steps = work(self)
        log.write_text("", "utf-8")

    def poll(self) -> None:
        if self.state != "running":
            return
        try:
            if self.is_cancelling and self.child is None:
                self._steps.close()
                raise _Cancelled
            next(self._steps)
        except StopIteration:
            self.state = "done"
        except _Cancelled:
            self.state = "cancelled"
        except Exception as error:  # whatever it was, the panel must not wait for ever
            self.state, self.message = "failed", _explain(error)
            self._record(self.message if isinstance(error, Problem) else traceback.format_exc())

    def cancel(self) -> None:
        """The first time, let the child save its work. The second time, do not wait for it."""
        if self.child and self.is_cancelling:
            self.child.end(patience=0)
        elif self.child:
            self.child.ask_to_stop()
        self.is_cancelling = True

    def abort(self, let_it_save: bool = True) -> None:
        """Returns when no process is left."""
        if self.state == "running":
            self.state = "cancelled"
            if self.child and not let_it_save:
                self.child.end(patience=0)
            self._steps.close()

    def begin(self, stage: str, fraction: float | None = None) -> None:
        self.stage, self.fraction, self.seconds_left = stage, fraction, None

    def run(
        self,
        name: str,
        command: Command,
        *,
        listens: bool = False,
        variables: Mapping[str, str] | None = None,
        on_line: Callable[[str], None] = lambda line: None,
    ) -> Steps:
        """Follow a command to its end. `name` begins the sentence that reports its failure."""
        self._record(f"$ {shlex.join(map(str, command))}")
        child = self.child = Child(command, listens, variables)
        error, last_words, has_ended, was_stopped = None, "", False, False
        try:
            while not has_ended:
                yield
                has_ended = child.has_ended
                for line in child.new_lines():
                    on_line(line)
                    if event := parse_json_line(line):
                        self._follow(event)
                        error = event["message"] if event.get("event") == "error" else error
                        was_stopped |= event.get("event") == "stopped"
                    else:
                        self._record(line)
                        last_words = line.strip() or last_words
        finally:
            child.end()
            self.child = None
        if self.is_cancelling or was_stopped:
            raise _Cancelled
        if error:
            raise Problem(_sentence(error))
        if (code := child.process.returncode) == -9:
            raise Problem(f"{name} was ended by the system, which usually means memory ran out")
        if code:
            raise Problem(f"{name} stopped unexpectedly (code {code}). {last_words}".strip())

    def _follow(self, event: dict[str, Any]) -> None:
        if event.get("event") == "progress":
            stage = _STAGES.get(event["stage"], event["stage"].capitalize())
            if stage != self.stage:
                self._record(f"{stage}: {event['step']} of {event['total']}")
            self.begin(stage, event["step"] / event["total"] if event["total"] else None)
            self.seconds_left = event.get("seconds_left")
            self.preview = Path(event["preview"]) if "preview" in event else self.preview
        elif event.get("event") == "message":
            self._record(event["text"])
            self.remarks.append(_sentence(event["text"]))
        elif event.get("event") in ("done", "stopped"):
            del self.remarks[-1:]  # a command's last remark only says where it wrote
        else:
            self._record(json.dumps(event, ensure_ascii=False))

    def _record(self, text: str) -> None:
        with self.log.open("a", encoding="utf-8", errors="replace") as file:
            print(text, file=file)


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) if isinstance(error, Problem) else f"The add-on failed: {error}"
