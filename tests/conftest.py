import os
from pathlib import Path

import pytest
import torch

from geodgs import train_run
from geodgs.kernels import forced_backend
from toy_scene import write_toy_dataset

_SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session")
def shared_data():
    """Real captures, which other people made and the repository does not carry."""
    if not _SHARED_DATA.is_dir():
        pytest.skip(f"no real data in {_SHARED_DATA}")
    return _SHARED_DATA


@pytest.fixture(scope="session")
def gpu():
    """Where the Triton kernels run: on a card if there is one, else interpreted on the CPU."""
    if not os.environ.get("CI"):
        pytest.importorskip("triton")
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    """Runs a test on each back end."""
    with forced_backend(request.param):
        yield request.getfixturevalue("gpu") if request.param == "gpu" else torch.device("cpu")


@pytest.fixture(scope="session")
def toy_dataset(tmp_path_factory):
    return write_toy_dataset(tmp_path_factory.mktemp("data") / "toy")


@pytest.fixture(scope="session")
def tiny_run(toy_dataset, tmp_path_factory):
    """A finished run of the toy scene: 24 frames of 48 px. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("runs") / "toy"
    settings = {"nodes": 60, "budget": 5000}
    return train_run(toy_dataset, folder, preset="draft", steps=500, settings=settings).folder
