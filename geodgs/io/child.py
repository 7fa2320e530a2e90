"""A function run in a Python of its own, for a library that cannot share ours.

pycolmap is one. On macOS its OpenMP and torch's abort when both are loaded, and on Windows it
cannot open a path outside the ANSI code page, so it needs a working folder and relative names.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from geodgs.errors import GeodgsError
from geodgs.progress import Reporter

_START = "import sys; sys.path[:] = sys.argv[1:]; from geodgs.io.child import _serve; _serve()"


def run_in_child(
    function: str, *arguments: object, folder: Path, report: Reporter | None = None
) -> Any:
    """What `function`, named as "package.module:name", returns when it is called in `folder`.

    The arguments and the result are pickled. If `report` is given, the function gets a keyword
    argument of that name, which leads to it. The child ends when this call or this process does.
    """
    with TemporaryFile() as output:
        child = subprocess.Popen(
            # -P: a Python file that lies in `folder` is not ours to import.
            [sys.executable, "-P", "-c", _START, *map(os.path.abspath, sys.path)],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            start_new_session=True,  # Ctrl-C is for the parent to act on
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        assert child.stdin and child.stdout
        try:
            with suppress(OSError):  # it has died already, which is reported below
                _send(child.stdin, (function, arguments, report is not None))
            while message := _receive(child.stdout):
                kind, value = message
                if kind == "result":
                    return value
                if kind == "error":
                    raise value
                assert report
                report(value)
            child.wait()
        finally:
            child.kill()
            with suppress(OSError):
                child.stdin.close()
            child.stdout.close()
            child.wait()
        output.seek(0)
        lines = output.read().decode(errors="replace").strip().splitlines()
    crash = GeodgsError(f"{function} crashed, with exit code {child.returncode}")
    crash.add_note("\n".join(lines[-40:]))
    raise crash


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _receive(pipe: IO[bytes]) -> Any:
    try:
        return pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        return None


class _NoTorch:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "torch":
            raise ImportError("torch must not be loaded in this process")


def _end_with_parent(pipe: IO[bytes]) -> None:
    pipe.read()
    os._exit(1)


def _serve() -> None:
    # The pipes leave the standard streams: libraries print, and on Windows a DLL cannot load
    # while a thread waits on standard input.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.meta_path.insert(0, _NoTorch())
    function, arguments, reports = _receive(requests)
    threading.Thread(target=_end_with_parent, args=(requests,), daemon=True).start()
    options = {"report": lambda progress: _send(replies, ("progress", progress))} if reports else {}
    try:
        module, name = function.split(":")
        _send(replies, ("result", getattr(import_module(module), name)(*arguments, **options)))
    except (GeodgsError, MemoryError, OSError) as error:
        _send(replies, ("error", error))
    except Exception:  # its class may belong to the library that the parent must not load
        _send(replies, ("error", RuntimeError(f"{function} failed:\n{traceback.format_exc()}")))
