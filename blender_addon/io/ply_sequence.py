"""Other tools' splats: numbered PLY files without a manifest."""

import re
from pathlib import Path

from ..errors import Problem
from .bake import MAX_FRAME_INDEX, Bake, Frame, Layer
from .numbered import find_sequence

_HEADER_LIMIT = 65536
_NEEDED = ("x", "f_dc_0", "opacity", "scale_0", "scale_1", "rot_0")
_DEGREES = {0: 0, 9: 1, 24: 2, 45: 3}


def read_ply_sequence(path: Path) -> Bake:
    """Read the sequence that the file `path` belongs to."""
    files, numbers = find_sequence(path)
    if numbers[-1] > MAX_FRAME_INDEX:
        raise Problem(f"Blender counts frames up to {MAX_FRAME_INDEX}: renumber {path.name}")
    headers = [_read_header(path.with_name(files.name(number))) for number in numbers]
    degrees, scale_counts = map(set, zip(*headers, strict=True))
    if len(degrees) > 1:
        raise Problem(f"The files beside {path.name} differ in their spherical harmonics degree")
    if len(scale_counts) > 1:
        raise Problem(f"Some files beside {path.name} have two scales, and others three")
    return Bake(
        anchor=path.with_name(files.name(numbers[0])),
        name=files.prefix.removesuffix(".ply").strip("_-. ") or path.parent.name,
        up="-Y",  # COLMAP's axes, which most trainers keep
        sh_degree=degrees.pop(),
        layers=(Layer("splats", files, is_flat=scale_counts == {2}),),
        frames=tuple(Frame(number, number) for number in numbers),
    )


def _read_header(path: Path) -> tuple[int, int]:
    """The SH degree, and the number of scales."""
    with path.open("rb") as file:
        header, end, _ = file.read(_HEADER_LIMIT).partition(b"end_header")
    if not (header.startswith(b"ply") and end):
        raise Problem(f"{path} is not a PLY file")
    names = re.findall(r"[\r\n]property\s+\w+\s+(\w+)", header.decode("latin-1"))
    if "packed_position" in names:
        raise Problem(f"{path} is a compressed PLY file: export it again without compression")
    if missing := [name for name in _NEEDED if name not in names]:
        raise Problem(f"{path} holds no Gaussian splats: it lacks the property {missing[0]}")
    rest = sum(name.startswith("f_rest_") for name in names)
    if rest not in _DEGREES:
        raise Problem(f"{path} has {rest} f_rest properties, which is no SH degree up to 3")
    return _DEGREES[rest], 3 if "scale_2" in names else 2
