"""Small datasets in other tools' layouts."""

import json

import numpy as np
from scipy.spatial.transform import Rotation
from synthetic_footage import arc, numbered, write_images

OPENGL = np.diag([1, -1, -1, 1])


def write_transforms(path, names, times=None, poses=None, **top):
    frames = [
        {"file_path": name, "transform_matrix": (pose @ OPENGL).tolist()}
        | ({"time": times[i]} if times else {})
        for i, (name, pose) in enumerate(zip(names, poses or arc(len(names)), strict=True))
    ]
    text = json.dumps({"camera_angle_x": 2 * np.arctan(0.5), "frames": frames} | top)
    path.write_text(text, "utf-8-sig")


def write_colmap(folder, names, camera="PINHOLE 64 48 60 70 30 25", points=(), poses=None):
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for i, (name, pose) in enumerate(zip(names, poses or arc(len(names)), strict=True)):
        inverse = np.linalg.inv(pose)
        x, y, z, w = Rotation.from_matrix(inverse[:3, :3]).as_quat()
        lines.append(" ".join(map(str, [i + 1, w, x, y, z, *inverse[:3, 3], 1, name])) + "\n\n")
    (folder / "images.txt").write_text("# Image list\n" + "".join(reversed(lines)), "utf-8")
    (folder / "cameras.txt").write_text(f"# Camera list\n1 {camera}\n")
    rows = [f"{i + 1} {x} {y} {z} 255 0 51 0.5\n" for i, (x, y, z) in enumerate(points)]
    (folder / "points3D.txt").write_text("".join(rows))


def write_nerfies(folder, ids, metadata, **splits):
    write_images(folder / "rgb" / "2x", numbered(len(ids)), [f"{name}.png" for name in ids])
    (folder / "camera").mkdir()
    for name, pose in zip(ids, arc(len(ids)), strict=True):
        camera = {"orientation": pose[:3, :3].T.tolist(), "position": pose[:3, 3].tolist()}
        camera |= {"focal_length": 100, "principal_point": [60, 50], "image_size": [128, 96]}
        (folder / "camera" / f"{name}.json").write_text(json.dumps(camera))
    (folder / "dataset.json").write_text(json.dumps({"ids": ids} | splits))
    (folder / "metadata.json").write_text(json.dumps(dict(zip(ids, metadata, strict=True))))


def numbers(images):
    return [round(image.pixels()[0, 0, 0] / 8) for image in images]
