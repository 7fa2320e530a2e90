"""Videos and settings off the usual path, each from files to a saved run."""

import numpy as np
import pytest

from geodgs import LOOKS, evaluate_run, load_run, render_splats, train_run
from trainers import SMALL, film, subject_iou, write_toy_video

TIMES = np.linspace(0.3, 0.7, 10)


@pytest.fixture
def train(tmp_path, no_plots):
    def train(shoot=film, times=TIMES, size=(64, 48), steps=80, settings=None, **options):
        given = write_toy_video(tmp_path, times, size, shoot) | options
        train_run(output=tmp_path / "run", preset="draft", steps=steps, settings=settings, **given)
        run = load_run(tmp_path / "run", "cpu")
        for time in np.linspace(0, run.frames[-1].time, 7):
            for target in LOOKS:
                assert all(x.isfinite().all() for x in vars(run.splats(time, target)).values())
        return run

    return train


def score(run, **options):
    return evaluate_run(run, split="train", **options)["psnr"]


def covered(run, frame):
    """Pixels, by the subject layer."""
    subject = run.splats(frame.time)[: run.subject_count]
    return float(render_splats(subject, frame.camera).alpha.sum())


PATHS = {
    "enters and leaves": lambda t: [(17 * (t - 0.5), 0, 0)],
    "comes late": lambda t: [(0, 0, t - 0.5)] * int(t > 0.5),
    "is hidden for a while": lambda t: [(0, 0, t - 0.5)] * int(abs(t - 0.5) > 0.1),
    "is two objects": lambda t: [(-1, 0, 2 * t - 1), (1, 0, 1 - 2 * t)],
}


@pytest.mark.parametrize("path", PATHS)
def test_the_subject_layer_shows_just_where_the_subject_is(train, path):
    def shoot(camera, t):
        return film(camera, t, centres=np.array(PATHS[path](t)))

    run = train(shoot, steps=120)
    for frame, t in zip(run.frames, TIMES, strict=True):
        if (mask := shoot(frame.camera, t)[1]).any():
            assert subject_iou(run, frame, mask) > 0.7, frame.source_index
        else:
            assert covered(run, frame) < 0.25 * 250, frame.source_index  # of a disc's pixels


def test_a_subject_that_shows_in_one_frame(train):
    run = train(lambda camera, t: film(camera, t, centres=np.zeros((int(t == TIMES[4]), 3))))
    areas = [covered(run, frame) for frame in run.frames]
    assert np.argmax(areas) == 4 and areas[4] > 20 and max(areas[0], areas[-1]) == 0


def test_a_subject_that_fills_the_picture(train):
    run = train(lambda camera, t: (film(camera, t)[0], np.full((48, 64), 255, np.uint8)))
    assert covered(run, run.frames[5]) > 0.9 * 48 * 64 and score(run) > 20


@pytest.mark.parametrize("masks", [{}, {"masks": None}], ids=["masks", "no masks"])
def test_a_cut_out_has_nothing_around_it(train, masks):
    def shoot(camera, t):
        rgba, mask = film(camera, t)
        return np.dstack([rgba[..., :3], mask]), mask

    run = train(shoot, steps=100, **masks)
    for frame, t in zip(run.frames[::3], TIMES[::3], strict=True):
        alpha = run.render(frame.camera, frame.time).alpha[0].numpy()
        assert ((alpha > 0.5) != (shoot(frame.camera, t)[1] > 0)).mean() < 0.02
        assert subject_iou(run, frame, shoot(frame.camera, t)[1]) > 0.7


@pytest.mark.parametrize("masks", [{}, {"masks": None}], ids=["masks", "no masks"])
@pytest.mark.parametrize("count", [2, 3])
def test_a_clip_of_very_few_frames(train, count, masks):
    run = train(times=TIMES[: 3 * count : 3], steps=40, **masks)
    assert len(run.frames) == count and score(run) > 22


@pytest.mark.parametrize("size", [(16, 16), (64, 16), (17, 45)], ids=str)
def test_tiny_pictures(train, size):
    run = train(size=size)
    assert run.subject_count > 0 and score(run) > 16  # their pattern is finer than a pixel


def test_a_single_step_leaves_a_usable_run(train):
    run = train(steps=1)
    assert run.is_finished and run.subject_count > 0 and score(run) > 18


@pytest.mark.parametrize(
    "settings",
    [
        {"sh_degree": 1},
        {"appearance": "viewer"},
        {"pose_rate": 1e-4},
        {"exposure_rate": 1e-3},
        {"lifespan_reach": 1},
        {"lifespan_reach": 16},
        {"geometry_branch": False, "nodes_per_gaussian": 1},
        {"second_appearance": 0, "others_from": 0, "subject_until": 0},
        {"ssim_weight": 0.2, "squared_weight": 60},
    ],
    ids=lambda settings: " ".join(f"{name}={value}" for name, value in settings.items()),
)
def test_other_settings_train_as_well(train, settings, caplog):
    run = train(settings=settings)
    assert settings.items() <= run.record.settings.items() and "no effect" not in caplog.text
    assert run.splats(0).sh_degree == run.record.model.sh_degree
    assert run.has_lifespans and min(score(run, target=target) for target in LOOKS) > 23
    assert subject_iou(run, run.frames[5], film(run.frames[5].camera, TIMES[5])[1]) > 0.8


def test_without_lifespans_a_video_trains_as_a_dataset_does(train):
    run = train(steps=80, settings=SMALL | {"lifespan_reach": 0, "budget": 1000})
    assert run.subject_count > 0 and not run.has_lifespans and score(run) > 18
