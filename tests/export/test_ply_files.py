import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.lib.recfunctions import drop_fields
from plyfile import PlyData, PlyElement
from staged_run import make_splats

from geodgs import GeodgsError
from geodgs_export.ply import read_ply, write_ply


def coloured(degree):
    splats = make_splats(np.eye(3))
    rows = 3 * ((degree + 1) ** 2 - 1)
    return replace(splats, sh_rest=torch.arange(3.0 * rows).reshape(rows, 3))


def test_values_follow_the_3dgs_conventions(tmp_path):
    needle = make_splats([(1, 2, 3)], (1, 0.01, 0.01), opacity=0.75)
    quarter_turn = torch.tensor([[0.0, 2, 0, -3, 0, 0]]).T  # about z, and not of unit length
    red_then_green_then_blue = torch.arange(9.0)[:, None]
    write_ply(
        replace(needle, rotation=quarter_turn, sh_rest=red_then_green_then_blue), tmp_path / "a.ply"
    )
    ply = PlyData.read(tmp_path / "a.ply")
    [row] = ply["vertex"].data
    assert (ply.text, ply.byte_order) == (False, "<")
    assert row.dtype.names[:7] == ("x", "y", "z", "nx", "ny", "nz", "f_dc_0")
    assert [row[f"scale_{i}"] for i in range(3)] == pytest.approx([0, -4.60517, -4.60517])
    assert row["opacity"] == pytest.approx(math.log(3))
    wxyz = np.array([row[f"rot_{i}"] for i in range(4)])
    assert wxyz * np.sign(wxyz[0]) == pytest.approx([0.5**0.5, 0, 0, 0.5**0.5], abs=1e-6)
    assert [row[f"f_rest_{i}"] for i in range(9)] == list(range(9))


@pytest.mark.parametrize("degree", range(4))
@pytest.mark.parametrize("text", [False, True])
def test_properties_are_read_by_name(tmp_path, degree, text):
    write_ply(coloured(degree), tmp_path / "a.ply")
    rows = PlyData.read(tmp_path / "a.ply")["vertex"].data
    names = [name for name in reversed(rows.dtype.names) if not name.startswith("n")]
    shuffled = np.zeros(len(rows), [("label", "u1"), *((name, "f8") for name in names)])
    for name in names:
        shuffled[name] = rows[name]
    PlyData([PlyElement.describe(shuffled, "vertex")], text=text).write(tmp_path / "b.ply")
    torch.testing.assert_close(vars(read_ply(tmp_path / "b.ply")), vars(coloured(degree)))


def test_two_scales_make_a_disc(tmp_path):
    write_ply(make_splats(np.eye(3), (0.2, 0.1, 1)), tmp_path / "a.ply")
    rows = drop_fields(PlyData.read(tmp_path / "a.ply")["vertex"].data, "scale_2")
    PlyData([PlyElement.describe(rows, "vertex")]).write(tmp_path / "b.ply")
    sigmas = read_ply(tmp_path / "b.ply").log_scale.exp()
    np.testing.assert_allclose(sigmas.T, [[0.2, 0.1, 1e-4]] * 3, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "degree"),
    [("dreamgaussian-sh0", 0), ("fruit_drops_minimal", 3), ("inria-train-3-points", 3)],
)
def test_other_tools_files_survive_a_round_trip(shared_data, tmp_path, name, degree):
    splats = read_ply(shared_data / "formats" / "splats" / f"{name}.ply")
    write_ply(splats, tmp_path / "copy.ply")
    copy = read_ply(tmp_path / "copy.ply")
    assert copy.sh_degree == degree
    torch.testing.assert_close(copy.position, splats.position)
    torch.testing.assert_close(copy.sh_rest, splats.sh_rest)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"not a ply", "not a readable PLY"),
        (b"ply\nformat ascii 1.0\nelement vertex 1\nproperty float x\nend_header\n1\n", "lacks"),
        (b"ply\nformat ascii 1.0\nelement vertex 2\nproperty float x\nend_header\n1\n", "readable"),
    ],
)
def test_a_file_without_splats_is_refused(tmp_path, content, cause):
    (tmp_path / "a.ply").write_bytes(content)
    with pytest.raises(GeodgsError, match=cause):
        read_ply(tmp_path / "a.ply")


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize(
    "retype",
    [
        lambda header: header.replace(b"\n", b"\r\n"),
        lambda header: header.replace(b"\n", b"\r\n", 4),
        lambda header: header.replace(b"\n", b"  \n"),
        lambda header: header.replace(
            b"element", "comment Säule 日本 end_header\nelement".encode()
        ),
    ],
)
def test_a_headers_spacing_and_comments_do_not_matter(tmp_path, retype, text):
    write_ply(coloured(1), tmp_path / "a.ply")
    ply = PlyData.read(tmp_path / "a.ply")
    ply.text = text
    ply.write(tmp_path / "b.ply")
    header, end, data = (tmp_path / "b.ply").read_bytes().partition(b"end_header\n")
    (tmp_path / "b.ply").write_bytes(retype(header + end) + data)
    torch.testing.assert_close(vars(read_ply(tmp_path / "b.ply")), vars(coloured(1)))


def test_splats_that_are_not_finite_are_never_written(tmp_path):
    with pytest.raises(GeodgsError, match="position is not finite"):
        write_ply(make_splats([(0, math.nan, 0)]), tmp_path / "a.ply")
    assert not list(tmp_path.iterdir())
