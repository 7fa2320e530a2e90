import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from geodgs.errors import GeodgsError
from geodgs.io.child import run_in_child
from geodgs.progress import Progress


def doubled(array, report):
    print("a library's chatter")
    report(Progress("solve", 1, 2))
    return 2 * array, Path("note.txt").read_text()


def refusing():
    raise GeodgsError("no good")


def loading_torch():
    import torch  # noqa: F401


def waiting(report):
    report(Progress("solve", os.getpid(), 0))
    time.sleep(60)


def test_arrays_and_progress_come_back_from_the_chosen_folder(tmp_path, capfd):
    folder, seen = tmp_path / "Łukasz 田中", []
    folder.mkdir()
    (folder / "note.txt").write_text("here")
    (folder / "numpy.py").write_text("raise SystemExit")
    array = np.arange(100_000)
    result, note = run_in_child("test_child:doubled", array, folder=folder, report=seen.append)
    assert (result == 2 * array).all() and note == "here"
    assert seen == [Progress("solve", 1, 2)]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("function", "arguments", "error", "words"),
    [
        ("test_child:refusing", (), GeodgsError, "^no good$"),
        ("test_child:loading_torch", (), RuntimeError, "torch must not be loaded"),
        ("os:_exit", (7,), GeodgsError, "crashed, with exit code 7"),
    ],
)
def test_failures_come_back(tmp_path, function, arguments, error, words):
    with pytest.raises(error, match=words):
        run_in_child(function, *arguments, folder=tmp_path)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_child_ends_when_the_job_is_cancelled(tmp_path):
    def cancel(progress):
        assert is_running(progress.step)
        raise KeyboardInterrupt(progress.step)

    with pytest.raises(KeyboardInterrupt) as stop:
        run_in_child("test_child:waiting", folder=tmp_path, report=cancel)
    assert not is_running(stop.value.args[0])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_child_ends_when_its_parent_is_killed():
    code = (
        "import os; from geodgs.io.child import run_in_child;"
        "die = lambda progress: (print(progress.step, flush=True), os.kill(os.getpid(), 9));"
        "run_in_child('test_child:waiting', folder='.', report=die)"
    )
    parent = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, stdout=subprocess.PIPE
    )
    deadline = time.monotonic() + 10
    while is_running(int(parent.stdout)):
        assert time.monotonic() < deadline
        time.sleep(0.02)
