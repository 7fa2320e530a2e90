"""Small clips with known cameras: a textured room, traced in numpy."""

import json
from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from reference import looking

SIZE, FOCAL = (256, 160), 230.0
_WALLS = ((2, 0.0), (2, 5.0), (1, 2.0), (1, -7.0), (0, -3.0), (0, 3.0))  # (axis, position)


@cache
def texture():
    rng = np.random.default_rng(0)
    layers = [
        cv2.resize(rng.normal(size=(n, n, 3)), (1024, 1024), interpolation=cv2.INTER_CUBIC)
        for n in (40, 100, 200)
    ]
    return (128 + 35 * sum(layers)).clip(0, 255).astype(np.uint8)


def arc(count):
    angles = np.linspace(-0.3, 0.3, count) * min(count / 12, 1.5)
    return [looking((4 * np.sin(a), -4 * np.cos(a), 1.8 + a), (0, 0, 0.3)) for a in angles]


def pan(count):
    return [looking((0, -4, 1.5), (x, 0, 0.8)) for x in np.linspace(-1.2, 1.2, count)]


def film(pose, k1=0.0, zoom=1.0):
    """The room, whose floor is z = 0, from a camera with OpenCV axes."""
    pixels = np.stack(np.meshgrid(*(np.arange(n) + 0.5 for n in SIZE)), -1).reshape(-1, 1, 2)
    lens = np.array([[zoom * FOCAL, 0, SIZE[0] / 2], [0, zoom * FOCAL, SIZE[1] / 2], [0, 0, 1]])
    plane = cv2.undistortPoints(pixels, lens, np.array([k1, 0, 0, 0])).reshape(-1, 2)
    rays, eye = np.c_[plane, np.ones(len(plane))] @ pose[:3, :3].T + 1e-12, pose[:3, 3]
    reach = np.array([(position - eye[axis]) / rays[:, axis] for axis, position in _WALLS])
    reach[reach <= 0] = np.inf
    wall, hit = reach.argmin(0), eye + rays * reach.min(0)[:, None]
    across = np.array([[a for a in range(3) if a != axis] for axis, _ in _WALLS])[wall]
    uv = (np.take_along_axis(hit, across, 1) * 55 + 157 * wall[:, None]).astype(np.float32)
    uv = uv.reshape(SIZE[1], SIZE[0], 2)
    return cv2.remap(texture(), uv, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)


def with_subject(picture, left, width=50):
    """The picture with a patterned card in front, and the card's mask."""
    picture, mask = picture.copy(), np.zeros(picture.shape[:2], np.uint8)
    picture[20:150, left : left + width] = texture()[:130, :width][::-1]
    mask[20:150, left : left + width] = 255
    return picture, mask


def numbered(count, size=(64, 48)):
    """Flat pictures, each 8 levels brighter than the last."""
    return [np.full((size[1], size[0], 3), 8 * i % 256, np.uint8) for i in range(count)]


def write_images(folder, pictures, names=None):
    folder.mkdir(parents=True, exist_ok=True)
    for i, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / (names[i] if names else f"{i:03d}.png"))
    return folder


def write_video(path, pictures, milliseconds=None, prepare=None, options=None):
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream("libx264", 25, {"crf": "12", "preset": "veryfast", "g": "20"})
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.codec_context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for i, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts = milliseconds[i] if milliseconds else 40 * i
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_cameras(path, indices, size=(64, 48), **more):
    """A ready solve, which lets a test load footage without solving it."""
    frames = [
        {"source_index": i, "camera_to_world": looking((i / 10, -4, 1), (0, 0, 0)).tolist()}
        for i in indices
    ]
    lens = {"width": size[0], "height": size[1], "fx": size[0], "fy": size[0]}
    centre = {"cx": size[0] / 2, "cy": size[1] / 2}
    header = {"format": "geodgs-cameras", "version": 1}
    path.write_text(json.dumps(header | lens | centre | {"frames": frames, "points": []} | more))
    return str(path)


def poses_of(capture):
    return np.array([frame.camera.camera_to_world for frame in capture.frames])


def turn_errors_degrees(poses, true_poses):
    """Of each frame's rotation from the first."""
    ours, true = (Rotation.from_matrix(np.array(p)[:, :3, :3]) for p in (poses, true_poses))
    return np.degrees(((ours[0].inv() * ours).inv() * (true[0].inv() * true)).magnitude())


def path_error(poses, true_poses):
    """The worst distance from the true path after a similarity fit, as a share of its extent."""
    ours, true = (
        np.array(p)[:, :3, 3] - np.array(p)[:, :3, 3].mean(0) for p in (poses, true_poses)
    )
    turned = Rotation.align_vectors(true, ours)[0].apply(ours)
    fitted = turned * np.linalg.norm(true) / np.linalg.norm(turned)
    return np.linalg.norm(fitted - true, axis=1).max() / np.linalg.norm(true[0] - true[-1])
