"""A stand-in for a trained run, whose splats are known: a red ball that rolls over a grey floor."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image

from geodgs import LOOKS, Camera, Splats, render_splats
from geodgs.capture import Frame
from geodgs.geometry.normalisation import Normalisation
from geodgs.render.images import over, to_pixels
from geodgs.render.shading import SH_DC
from reference import looking

RADIUS = 0.4


def make_splats(position, sigma=0.05, colour=(0.8, 0.4, 0.2), opacity=0.95, wxyz=(1, 0, 0, 0)):
    def rows(values, width):
        return torch.tensor(np.broadcast_to(values, (len(position), width)).T, dtype=torch.float32)

    return Splats(
        position=rows(position, 3),
        rotation=rows(wxyz, 4),
        log_scale=rows(sigma, 3).log(),
        opacity_logit=rows(opacity, 1).logit(),
        sh_dc=(rows(colour, 3) - 0.5) / SH_DC,
        sh_rest=torch.zeros(0, len(position)),
    )


def joined(*parts):
    return Splats(
        *(torch.cat(rows, 1) for rows in zip(*(vars(p).values() for p in parts), strict=True))
    )


def looking_from(eye, width=64, height=48):
    pose, centre = looking(eye, (0, 0, 0.2)), {"cx": width / 2, "cy": height / 2}
    return Camera(width=width, height=height, fx=width, fy=width, **centre, camera_to_world=pose)


def ball_centre(index):
    return np.array([0.5 * (index - 2), 0, RADIUS])


def ball_and_floor():
    k = np.arange(600) + 0.5
    z, turn = 1 - 2 * k / len(k), 2.39996 * k
    ring = np.sqrt(1 - z * z)
    shell = RADIUS * np.stack([ring * np.cos(turn), ring * np.sin(turn), z], 1)
    x, y = np.mgrid[-3:3.01:0.15, -2:4.01:0.15].reshape(2, -1)
    # Not quite level, since Cycles counts splats that a ray meets at one point as one.
    height = np.random.default_rng(0).normal(0, 0.001, len(x))
    return joined(
        make_splats(shell + ball_centre(0), 0.04, (0.9, 0.1, 0.1)),
        make_splats(np.stack([x, y, height], 1), (0.13, 0.13, 0.004), (0.6, 0.6, 0.6)),
    )


def storable_splats(count, degree, seed=0, size=1.0):
    """Within what every format can hold, at a scale of `size`."""
    random = torch.Generator().manual_seed(seed)

    def uniform(rows, low, high):
        return low + (high - low) * torch.rand(rows, count, generator=random)

    return Splats(
        position=uniform(3, -size, size),
        rotation=torch.randn(6, count, generator=random),
        log_scale=uniform(3, -5, -2) + np.log(size),
        opacity_logit=uniform(1, -3, 3),
        sh_dc=uniform(3, -1.7, 1.7),
        sh_rest=uniform(3 * (degree + 1) ** 2 - 3, -0.3, 0.3),
    )


def assert_same_splats(found, expected, quantised=False):
    """`quantised` allows for half a step of each of SPZ's attributes."""

    def near(a, b, half_step):
        torch.testing.assert_close(a, b, atol=1e-5 + quantised * half_step, rtol=1e-5)

    near(found.position, expected.position, float(expected.log_scale.amax(0).median().exp()) / 128)
    near(found.log_scale, expected.log_scale, 1 / 32)
    near(found.opacity_logit.sigmoid(), expected.opacity_logit.sigmoid(), 0.5 / 255)
    near(found.sh_dc, expected.sh_dc, 0.5 / 255 / 0.15)
    near(found.sh_rest, expected.sh_rest, 1 / 128)  # a turn of the axes adds up their errors
    ours, theirs = expected.quat_wxyz, found.quat_wxyz
    near(theirs * (ours * theirs).sum(0).sign(), ours, 2e-3)


class StagedRun:
    """Five frames. The first `moving_count` splats go 0.5 along x in each."""

    fps, is_finished, steps_done, has_lifespans, views = 25.0, True, 1, False, ()

    def __init__(self, folder, splats=None, moving_count=600, lens=None, cameras=None):
        self.folder, self.rest = folder, ball_and_floor() if splats is None else splats
        self.moving_count = self.subject_count = moving_count
        cameras = cameras or [looking_from((0.1 * (i - 2), -3.5, 2.2)) for i in range(5)]
        if lens:
            pinholes = (lens.pinhole(np.array(c.camera_to_world)) for c in cameras)
            cameras = [camera.resized(64, 48) for camera in pinholes]
        self.frames = [
            Frame(source_index=i + 2, time=i / self.fps, camera=c) for i, c in enumerate(cameras)
        ]
        frame = Normalisation(origin=(0, 0, 0), scale=1, start=0, duration=1)
        model = SimpleNamespace(look=LOOKS.get)
        self.record = SimpleNamespace(id="00ff", normalisation=frame, distortion=lens, model=model)

    def splats(self, time, target="blender"):
        position = self.rest.position.clone()
        position[0, : self.moving_count] += 0.5 * time * self.fps
        return replace(self.rest, position=position)

    def picture(self, index):
        """(H, W, 4), sRGB with straight alpha."""
        frame = self.frames[index]
        return render_splats(self.splats(frame.time), frame.camera).rgba.permute(1, 2, 0).numpy()

    def plate(self, index):
        """The splats over a background whose blue tells the frame."""
        rgba = torch.from_numpy(self.picture(index)).permute(2, 0, 1)
        background = torch.tensor([0, 0, 0.2 + 0.15 * index])[:, None, None]
        self.folder.mkdir(exist_ok=True)
        path = self.folder / f"{index}.png"
        Image.fromarray(to_pixels(over(rgba, background))).save(path)
        return path


class BlinkingRun(StagedRun):
    """Its moving splats are slots. They show in frames 0 and 1, and again, recoloured, in frame 4.

    In between they are hidden, as in frame 2, from which a bake takes all that it writes once.
    """

    has_lifespans = True

    def splats(self, time, target="blender"):
        splats = Splats(*(rows.clone() for rows in vars(super().splats(time, target)).values()))
        slots, frame = splats[: self.moving_count], time * self.fps
        slots.sh_rest.zero_()
        if frame > 3.5:
            slots.sh_dc.copy_(slots.sh_dc.roll(1, 0))
        elif frame > 1.5:
            slots.opacity_logit.fill_(-20)
            slots.log_scale.fill_(-20)
        else:
            slots.opacity_logit.sub_(frame)
        return splats
