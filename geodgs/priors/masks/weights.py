"""Where SAM's weights are: in the user's folder, or in the Hugging Face cache."""

import logging
from pathlib import Path

from geodgs.errors import GeodgsError

MODEL_NAME = "facebook/sam2.1-hiera-tiny"
_FILES = "config.json", "model.safetensors"
_log = logging.getLogger(__name__)


class ModelUnavailable(GeodgsError):
    """It is not in the cache, and the download failed."""


def fetch_model(folder: Path | None = None) -> Path:
    """The model's folder. The network is used only if none is given and the cache lacks it."""
    if folder is not None:
        if lacking := [name for name in _FILES if not (folder / name).is_file()]:
            raise GeodgsError(f"{folder} has no {lacking[0]}: it should be a copy of {MODEL_NAME}")
        return folder
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    paths = [try_to_load_from_cache(MODEL_NAME, name) for name in _FILES]
    if all(isinstance(path, str) for path in paths):
        return Path(str(paths[0])).parent
    _log.info("Downloading %s (156 MB), which outlines the subject", MODEL_NAME)
    try:
        paths = [hf_hub_download(MODEL_NAME, name) for name in _FILES]
    except Exception as error:  # the hub, its HTTP client and its storage client each have theirs
        reason = next(iter(str(error).splitlines()), type(error).__name__)
        raise ModelUnavailable(f"{MODEL_NAME} could not be downloaded ({reason})") from error
    return Path(str(paths[0])).parent
