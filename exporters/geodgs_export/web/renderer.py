"""The page's renderer: Spark and three.js, which are fetched from npm once and then cached.

Deno fetches them, since it is an npm client that pip can install. No fetched code runs here.
"""

import hashlib
import logging
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from deno import find_deno_bin

from geodgs.errors import GeodgsError
from geodgs.kernels.caches import cache_folder

_log = logging.getLogger("geodgs.export")
PACKAGES = "@sparkjsdev/spark@2.4.0", "three@0.188.0"
# By the name that they are imported under, each after those that it imports.
MODULES = {
    "./three.core.js": "three/build/three.core.js",
    "three": "three/build/three.module.js",
    "three/addons/postprocessing/Pass.js": "three/examples/jsm/postprocessing/Pass.js",
    "three/addons/controls/OrbitControls.js": "three/examples/jsm/controls/OrbitControls.js",
    "@sparkjsdev/spark": "@sparkjsdev/spark/dist/spark.module.min.js",
}
LICENCES = "three/LICENSE", "@sparkjsdev/spark/LICENSE"
_SHA256 = "75d19f89832b0c37c487d20398935b6c0d1199621b7d99ab7b7fd3d5c3e6cfc7"  # of all those files
_TIMEOUT = 600  # seconds


def _read(folder: Path) -> dict[str, bytes] | None:
    """The files, if all are there and are the ones that were tested."""
    try:
        files = {name: (folder / name).read_bytes() for name in (*MODULES.values(), *LICENCES)}
    except OSError:
        return None
    digests = b"".join(hashlib.sha256(data).digest() for data in files.values())
    return files if hashlib.sha256(digests).hexdigest() == _SHA256 else None


def _download(folder: Path) -> dict[str, bytes]:
    names = " and ".join(PACKAGES)
    if os.environ.get("npm_config_offline") == "true":  # noqa: SIM112
        raise GeodgsError(f"the first web export downloads {names}, and online access is off")
    _log.info("Downloading %s (10 MB), which draw the splats in a browser", names)
    options = "--quiet", "--no-config", "--no-lock", "--node-modules-dir=auto", "--entrypoint"
    command = [find_deno_bin(), "install", *options, *(f"npm:{name}" for name in PACKAGES)]
    settings = {"DENO_DIR": str(folder / "deno"), "DENO_NO_UPDATE_CHECK": "1", "NO_COLOR": "1"}
    try:
        subprocess.run(
            command,
            cwd=folder,
            env={"DENO_TLS_CA_STORE": "mozilla,system", **os.environ, **settings},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_TIMEOUT,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        reason = " ".join((error.stderr or b"no answer").decode(errors="replace").split())[:300]
        raise GeodgsError(f"{names} could not be downloaded ({reason})") from error
    if (files := _read(folder / "node_modules")) is None:
        raise GeodgsError(f"the download of {names} has the wrong SHA-256, so it is not used")
    return files


def renderer_files() -> dict[str, bytes]:
    """Those of MODULES and LICENCES. The network is used only if the cache lacks them."""
    cache = cache_folder() / f"renderer-{_SHA256[:12]}"
    if (files := _read(cache)) is None:
        with TemporaryDirectory() as scratch:
            files = _download(Path(scratch))
        for name, data in files.items():
            (cache / name).parent.mkdir(parents=True, exist_ok=True)
            (cache / name).write_bytes(data)
    return files
