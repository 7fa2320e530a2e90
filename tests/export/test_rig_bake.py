"""A rig's run is baked from its first camera."""

import numpy as np
import pytest
from test_plates import iou, psnr, read

from capture.synthetic_footage import write_images
from geodgs import train_run
from geodgs_export.bake import bake
from rig.synthetic_rig import FPS, ring, shot, write_clips, write_rig_file


def test_its_pictures_are_the_first_cameras_alone(tmp_path, caplog, no_plots):
    """Every other frame is trained on, and the second camera's are the ones between."""
    poses, starts, out = ring(3), [0, -1, 0], tmp_path / "bake"
    rig = write_clips(tmp_path / "rig", poses, 6, starts)
    write_rig_file(
        rig / "cameras.json", poses, **{f"cam{i}": {"start": s / FPS} for i, s in enumerate(starts)}
    )
    for i, (pose, start) in enumerate(zip(poses, starts, strict=True)):
        masks = [shot(pose, (start + index) / FPS)[1] for index in range(6)]
        write_images(tmp_path / "masks" / f"cam{i}", masks)
    options = {"frames": "0:5:2", "masks": tmp_path / "masks", "device": "cpu"}
    run = train_run(rig, tmp_path / "run", preset="draft", steps=10, **options)
    caplog.clear()
    manifest = bake(run, out, file_format="web", plate=True, matte=True, clean_plate=True)
    assert "WARNING" not in caplog.text
    assert [frame.source_index for frame in manifest.frames] == [0, 1, 2, 3, 4]
    for frame in manifest.frames:
        picture, mask = shot(poses[0], frame.time)
        assert frame.camera.position == pytest.approx(poses[0][[0, 2, 1], 3] * [1, -1, 1], abs=1e-5)
        assert iou(read(out, "matte", frame.index), mask) > 0.8
        plate, clean = (read(out, name, frame.index) for name in ("plate", "clean_plate"))
        assert psnr(plate, picture, mask >= 0) > 25
        assert psnr(clean, plate, mask == 0) > 25 > 1.5 * psnr(clean, plate, mask > 0)
        assert np.array_equal(clean[:, :20], plate[:, :20])
