"""A cheap name for a source's content, which survives moving and copying."""

import hashlib
from pathlib import Path

from geodgs.io.images import IMAGE_SUFFIXES

_SAMPLES, _SAMPLE_BYTES = 16, 4096
_READ_WHOLE = {".json", ".txt"}  # an edit to one number must show


def _sample(path: Path, samples: int) -> bytes:
    size = path.stat().st_size
    if path.suffix.lower() in _READ_WHOLE or size <= samples * _SAMPLE_BYTES:
        return hashlib.sha256(path.read_bytes()).digest()
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for i in range(samples):
            file.seek((size - _SAMPLE_BYTES) * i // (samples - 1))
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.digest()


def fingerprint(paths: list[Path]) -> str:
    """Of the files' contents and their order."""
    digest = hashlib.sha256()
    for path in paths:
        digest.update(_sample(path, 3 if path.suffix.lower() in IMAGE_SUFFIXES else _SAMPLES))
    return digest.hexdigest()[:32]
