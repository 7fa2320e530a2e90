"""Compares the GPU kernels with the CPU's, and then trains on the card for a moment.

`kernels.devices` runs this as a program, with the card's number, and reads the errors as JSON.
"""

import json
import sys

import numpy as np
import torch
from torch import Tensor

from geodgs.geometry.camera import Camera
from geodgs.kernels import BackendName, forced_backend
from geodgs.model.config import ModelConfig
from geodgs.model.scene import SceneModel, gaussian_rows
from geodgs.render import View, rasterize
from geodgs.render.looks import LOOKS
from geodgs.train.losses import photometric_error
from geodgs.train.trial import error_left

_SIZES = (500, 131, 77), (100, 1283, 789)  # splats, width, height: one for each tile size
_MOST_ERROR_LEFT = {"dataset": 0.8, "video": 0.45}  # the CPU leaves 0.43 and 0.12
_CONFIG = ModelConfig(
    motion="nodes",
    appearance="blender",
    unet_widths=(8, 8),
    stem_size=3,
    feature_width=8,
    decoder_width=16,
    position_octaves=2,
)


def _scene(count: int) -> dict[str, Tensor]:
    """Made once, so that both devices start from the very same numbers and voxels."""
    rows = gaussian_rows(_CONFIG, ["blender"])
    gaussians = {name: 0.5 * torch.randn(size, count) for name, size in rows.items()}
    gaussians["log_scale"] -= 2.3
    model = SceneModel(_CONFIG, gaussians)
    assert model.deformation is not None
    torch.nn.init.normal_(model.deformation.decoder.head.weight, std=0.05)
    model.bind()
    return model.tensors()


def _results(
    scene: dict[str, Tensor], truth: Tensor, backend: BackendName, device: torch.device
) -> dict[str, Tensor]:
    model, (_, height, width) = SceneModel.restore(_CONFIG, scene, device), truth.shape
    pose = np.eye(4)
    pose[2, 3] = -4
    lens = {"fx": 1.5 * width, "fy": 1.4 * width, "cx": 0.45 * width, "cy": 0.55 * height}
    view = View.of(
        Camera(width=width, height=height, camera_to_world=pose.tolist(), **lens), device
    )
    view.world_to_camera.requires_grad_()
    with forced_backend(backend):
        splats = model.splats(
            model.deform(model.encode(), torch.full((1,), 0.3, device=device)), "blender"
        )
        rendering = rasterize(splats, view, LOOKS["blender"], depth=True)
        grey = torch.full((3,), 0.5, device=device)
        loss = photometric_error(rendering, truth.to(device), grey, 2 * grey, 0.2)
        (loss + 0.01 * rendering.blended[3].sum()).backward()
    results = {"image": rendering.blended, "loss": loss, "camera": view.world_to_camera.grad}
    results |= {name: value.grad for name, value in model.gaussians.items()}
    results["networks"] = torch.cat([p.grad.flatten() for p in model.field.parameters()])  # type: ignore[union-attr]
    return {name: value.detach().cpu() for name, value in results.items() if value is not None}


def kernel_errors(device: torch.device, count: int, width: int, height: int) -> dict[str, float]:
    """The relative error of the GPU kernels' image, loss and each gradient."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        scene, truth = _scene(count), torch.rand(4, height, width)
        expected = _results(scene, truth, "cpu", torch.device("cpu"))
        found = _results(scene, truth, "gpu", device)
    errors = {name: (found[name] - x).norm() / x.norm() for name, x in expected.items()}
    return {name: float(error.nan_to_num(nan=1e9, posinf=1e9)) for name, error in errors.items()}


def training_problem(device: torch.device) -> str | None:
    """Rounding sends two devices' fits apart, so this asks only that each fit works."""
    for kind, most in _MOST_ERROR_LEFT.items():
        if not (left := error_left(device, kind == "video")) < most:
            return f"a short training on a {kind} left {left:.0%} of its error"
    return None


if __name__ == "__main__":
    torch.cuda.set_device(int(sys.argv[1]))
    checks = [kernel_errors(torch.device("cuda"), *size) for size in _SIZES]
    print(json.dumps({name: max(errors[name] for errors in checks) for name in checks[0]}))
    sys.exit(training_problem(torch.device("cuda")))
