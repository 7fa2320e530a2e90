"""Where a model's weights are: in the user's folder, or in the Hugging Face cache."""

import logging
from dataclasses import dataclass
from pathlib import Path

from geodgs.errors import GeodgsError

_FILES = "config.json", "model.safetensors"
_log = logging.getLogger(__name__)


class ModelUnavailable(GeodgsError):
    """It is not in the cache, and the download failed."""


@dataclass(frozen=True)
class Weights:
    name: str
    megabytes: int
    purpose: str

    def fetch(self, folder: Path | None = None) -> Path:
        """Their folder. The network is used only if none is given and the cache lacks them."""
        if folder is not None:
            if lacking := [name for name in _FILES if not (folder / name).is_file()]:
                raise GeodgsError(
                    f"{folder} has no {lacking[0]}: it should be a copy of {self.name}"
                )
            return folder
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        paths = [try_to_load_from_cache(self.name, name) for name in _FILES]
        if all(isinstance(path, str) for path in paths):
            return Path(str(paths[0])).parent
        _log.info("Downloading %s (%d MB), which %s", self.name, self.megabytes, self.purpose)
        try:
            paths = [hf_hub_download(self.name, name) for name in _FILES]
        except Exception as error:  # the hub, its HTTP client and its storage client have theirs
            reason = next(iter(str(error).splitlines()), type(error).__name__)
            raise ModelUnavailable(f"{self.name} could not be downloaded ({reason})") from error
        return Path(str(paths[0])).parent


SAM = Weights("facebook/sam2.1-hiera-tiny", 156, "outlines the subject")
DEPTH_ANYTHING = Weights("depth-anything/Depth-Anything-V2-Small-hf", 99, "guesses depth")
