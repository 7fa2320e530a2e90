"""What both commands share: errors as one line, progress for people or programs, and stopping."""

import json
import logging
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Annotated, Any, Literal, NoReturn

import typer

from geodgs.errors import GeodgsError, memory_errors
from geodgs.progress import Progress

ProgressStyle = Literal["bar", "json"]
ProgressOption = Annotated[
    ProgressStyle, typer.Option(help="A bar for people, or JSON lines for programs.")
]
DeviceOption = Annotated[
    Literal["auto", "cpu", "cuda"], typer.Option(help="auto takes the GPU if there is one.")
]

_OUT_OF_MEMORY = "out of memory; what was saved is kept. Close other programs, or use --max-size"
_JSON_INTERVAL = 0.25  # seconds between progress lines
_LOG_INTERVAL = 10  # and between plain lines, when there is no terminal for a bar


class Console(logging.Handler):
    """A command's link to whoever started it. `stop` is set when they want it to end early."""

    def __init__(self, style: ProgressStyle) -> None:
        super().__init__(logging.INFO)
        self.style, self.stop = style, threading.Event()
        self.was_signalled = False
        self._bar: Any = None
        self._last = ("", 0.0)  # the stage and time of the last line

    def event(self, event: str, **fields: object) -> None:
        if self.style == "json":
            try:
                print(json.dumps({"event": event, **fields}, default=str), flush=True)
            except OSError:  # the reader has gone
                self.stop.set()
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def emit(self, record: logging.LogRecord) -> None:
        self.event("message", text=record.getMessage())
        if self.style == "bar":
            print(printable(record.getMessage()), file=sys.stderr)

    def report(self, progress: Progress) -> None:
        is_bar = self.style == "bar" and sys.stderr.isatty()
        wait = 0 if is_bar else _JSON_INTERVAL if self.style == "json" else _LOG_INTERVAL
        is_news = progress.stage != self._last[0] or progress.step == progress.total
        has_picture = progress.preview is not None and self.style == "json"
        if not (is_news or has_picture or time.monotonic() - self._last[1] >= wait):
            return
        self._last = progress.stage, time.monotonic()
        self.event("progress", **{k: v for k, v in asdict(progress).items() if v is not None})
        if is_bar:
            self._draw(progress)
        elif self.style == "bar":
            print(_describe(progress), file=sys.stderr)

    def _draw(self, progress: Progress) -> None:
        from rich import console as rich_console
        from rich import progress as rich_progress

        if self._bar is None:
            columns = rich_progress.BarColumn(20), rich_progress.TextColumn("{task.description}")
            terminal = rich_console.Console(stderr=True)
            self._bar = rich_progress.Progress(*columns, console=terminal, refresh_per_second=4)
            self._bar.start()
            self._bar.add_task("")
        text = _describe(progress)
        self._bar.update(0, description=text, completed=progress.step, total=progress.total)

    def close_bar(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def _on_signal(self, number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once
        self.was_signalled = True
        self.stop.set()

    def listen_for_stop(self) -> None:
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, self._on_signal)
        if self.style == "json":
            threading.Thread(target=self._watch_parent, daemon=True).start()
            if sys.stdin is not None and not sys.stdin.isatty():
                # On Windows, loading a DLL hangs while a thread is reading standard input itself.
                private = os.dup(0)
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                threading.Thread(target=self._watch_input, args=(private,), daemon=True).start()

    def _watch_input(self, descriptor: int) -> None:
        with open(descriptor, "rb", buffering=0) as lines:
            if any(line.strip() == b"stop" for line in lines):
                self.stop.set()

    def _watch_parent(self) -> None:
        import psutil

        first = psutil.Process().parent()
        while first is not None and psutil.Process().parent() == first:
            time.sleep(1)
        if first is not None:
            self.stop.set()


def _describe(progress: Progress) -> str:
    parts = [f"{progress.stage} {progress.step}/{progress.total}"]
    if progress.loss is not None:
        parts.append(f"loss {progress.loss:.4f}")
    if progress.gaussians is not None:
        parts.append(f"{progress.gaussians:,} Gaussians")
    if progress.seconds_left is not None:
        parts.append("{}:{:02d} left".format(*divmod(round(progress.seconds_left), 60)))
    return "  ".join(parts)


def printable(text: str) -> str:
    """Text from a file must not reach the terminal as control codes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def _explain(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, typer.TyperException):
        return error.format_message()
    return _OUT_OF_MEMORY if isinstance(error, MemoryError) else str(error)


_EXPECTED = GeodgsError, OSError, MemoryError, typer.TyperException


@contextmanager
def console(style: ProgressStyle = "bar") -> Iterator[Console]:
    link, logger = Console(style), logging.getLogger("geodgs")
    logger.addHandler(link)
    logger.setLevel(logging.INFO)
    try:
        with memory_errors():
            yield link
    except _EXPECTED as error:
        link.event("error", message=_explain(error))
        raise
    finally:
        link.close_bar()
        logger.removeHandler(link)
    if link.was_signalled:
        raise typer.Exit(130)


def run_command(app: typer.Typer, name: str) -> NoReturn:
    for stream in sys.stdout, sys.stderr:  # a path must not break a message in a legacy code page
        with suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        sys.exit(app(prog_name=name, standalone_mode=False))
    except _EXPECTED as error:
        print(f"{name}: {printable(' '.join(_explain(error).splitlines()))}", file=sys.stderr)
        sys.exit(getattr(error, "exit_code", 1))
