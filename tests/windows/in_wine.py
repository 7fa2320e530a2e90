"""The add-on's own job code, in a Windows Python: `in_wine.py EXTENSIONS FUNCTION ARGUMENTS`."""

import json
import sys
import time
from pathlib import Path

EXTENSIONS = Path(sys.argv[1])
sys.path.insert(0, str(EXTENSIONS))
from user_default.geodgs.io.sources import open_bake  # noqa: E402
from user_default.geodgs.jobs import requirements, trainer_folder  # noqa: E402
from user_default.geodgs.jobs.job import Job  # noqa: E402
from user_default.geodgs.jobs.pipeline import Pipeline  # noqa: E402

USER_FOLDER = EXTENSIONS / ".user/user_default/geodgs"


def make_trainer_folder():
    return str(trainer_folder.make(USER_FOLDER))


def unmet_requirement():
    return requirements.unmet()


def _follow(pipeline, options, cancel):
    log = pipeline.output / "job.log"

    def work(job):
        yield from pipeline.train(job, options)
        yield from pipeline.bake(job)

    job = Job("training", work, log)
    while job.state == "running":
        job.poll()
        if cancel and job.stage == "Training" and job.fraction and not job.is_cancelling:
            job.cancel()
        time.sleep(0.02)
    return {"state": job.state, "message": job.message, "log": log.read_text("utf-8")}


def train_cancel_resume(python, clip, *options):
    clip = Path(clip)
    output = clip.with_name(f"{clip.stem}_splats")
    output.mkdir()
    pipeline = Pipeline(Path(python), clip, output, "auto", "usd", is_online=False)
    result = {"cancelled": _follow(pipeline, options, cancel=True)}
    result["resumed"] = _follow(pipeline, ["--resume"], cancel=False)
    bakes = map(open_bake, output.glob("bake-*"))
    return result | {"bakes": [str(bake.anchor) for bake in bakes]}


print(json.dumps(globals()[sys.argv[2]](*sys.argv[3:])))
