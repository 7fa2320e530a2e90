import os
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants as hub
from PIL import Image

from geodgs import train_run
from geodgs.kernels import forced_backend
from toy_scene import write_toy_dataset
from trainers import write_toy_video

_SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_configure(config):
    config.addinivalue_line("markers", "sam: may use the real model, and download it")


def pytest_collection_modifyitems(items):
    """The longest files start first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_wine.py", "test_gpu_compilation.py"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Puts SAM out of reach, so footage is outlined from its motion. It takes seconds a frame.

    A hook, so that it holds for a session's fixtures too. Some folders see to the model themselves.
    """
    is_exempt = item.path.parent.name in ("priors", "blender", "windows")
    with pytest.MonkeyPatch.context() as patch:
        if not (is_exempt or item.get_closest_marker("sam")):
            nowhere = str(Path(__file__).with_name("no models"))
            for name, value in {"HF_HUB_OFFLINE": True, "HF_HUB_CACHE": nowhere}.items():
                patch.setattr(hub, name, value)
                patch.setenv(name, str(value))
        return (yield)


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


@pytest.fixture(scope="session")
def video_run(tmp_path_factory):
    """A finished run of the toy video and its masks, with frames 4, 12 and 20 held out."""
    given = write_toy_video(tmp_path_factory.mktemp("video"))
    folder = tmp_path_factory.mktemp("runs") / "video"
    return train_run(output=folder, preset="draft", steps=500, holdout=8, **given).folder


@pytest.fixture
def no_plots(monkeypatch):
    """They take longer than a tiny run does. Gives the titles that they would have had."""
    titles = []

    def plots(run, losses, title):
        titles.append(title)
        return Image.new("RGB", (8, 8))

    monkeypatch.setattr("geodgs.evaluate.report._plots", plots)
    return titles
