"""A command that runs beside Blender, and is read without waiting. No bpy here."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from ..errors import Problem

Command = Sequence[str | Path]
_LAST_OUTPUT_SECONDS = 2


def module_command(python: Path, module: str, *arguments: str | Path) -> Command:
    # -I keeps Blender's PYTHONPATH and PYTHONHOME, and the current folder, out of the trainer.
    return [python, "-I", "-X", "utf8", "-m", module, *arguments]


class Child:
    """`listens` says that the command stops cleanly when it reads the line `stop`."""

    def __init__(
        self, command: Command, listens: bool = False, variables: Mapping[str, str] | None = None
    ) -> None:
        flags = 0  # at normal priority, since Windows may move a lower one to the efficiency cores
        if sys.platform == "win32":
            flags = subprocess.CREATE_NO_WINDOW
        try:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, **(variables or {})},
                creationflags=flags,
            )
        except OSError as error:
            raise Problem(f"Cannot start {command[0]}: {error.strerror}") from error
        self._listens = listens
        self._exit_time: float | None = None
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._readers = [
            threading.Thread(target=self._read, args=(stream,), daemon=True)
            for stream in (self.process.stdout, self.process.stderr)
        ]
        for reader in self._readers:
            reader.start()

    def _read(self, stream: IO[bytes]) -> None:
        with stream:
            for line in stream:
                self._lines.put(line.decode("utf-8", "replace").rstrip())

    @property
    def has_ended(self) -> bool:
        """Once true, `new_lines` gives the last of the output."""
        if self.process.poll() is None:
            return False
        self._exit_time = self._exit_time or time.monotonic()
        # A process that the command started can outlive it, and keep its pipes open.
        is_overdue = time.monotonic() - self._exit_time > _LAST_OUTPUT_SECONDS
        return is_overdue or not any(reader.is_alive() for reader in self._readers)

    def new_lines(self) -> Iterator[str]:
        while not self._lines.empty():
            yield self._lines.get()

    def ask_to_stop(self) -> None:
        """By a line, since Windows has no signal that a process can catch."""
        assert self.process.stdin
        if not self._listens:
            self.process.terminate()
        with suppress(OSError, ValueError), self.process.stdin as pipe:  # it may have gone already
            pipe.write(b"stop\n")

    def end(self, patience: float = 10) -> None:
        """Give the command `patience` seconds to save its work, then kill it."""
        self.ask_to_stop()
        try:
            self.process.wait(patience)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def parse_json_line(line: str) -> dict[str, Any] | None:
    with suppress(ValueError):
        if isinstance(value := json.loads(line), dict):
            return value
    return None
