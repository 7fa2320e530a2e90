"""Files that differ only in a frame number."""

import re
from dataclasses import dataclass
from pathlib import Path

_LAST_NUMBER = re.compile(r"(.*?)([0-9]+)([^0-9]*)", re.DOTALL)


@dataclass(frozen=True)
class Files:
    """One file for each frame, or with no `digits`, the same file for all."""

    prefix: str
    digits: int = 0  # the least, padded with zeros
    suffix: str = ""

    @property
    def is_spz(self) -> bool:
        return self.name(0).lower().endswith(".spz")

    def name(self, number: int) -> str:
        return f"{self.prefix}{number:0{self.digits}d}{self.suffix}" if self.digits else self.prefix


def file_number(path: Path) -> int:
    """Zero if the name has none."""
    match = _LAST_NUMBER.fullmatch(path.stem)
    return int(match[2]) if match else 0


def find_sequence(path: Path) -> tuple[Files, list[int]]:
    """The sequence that `path` belongs to, and its numbers in order."""
    match = _LAST_NUMBER.fullmatch(path.stem)
    if not match:
        return Files(path.name), [0]
    prefix, suffix = match[1], match[3] + path.suffix
    pattern = re.compile(f"{re.escape(prefix)}([0-9]+){re.escape(suffix)}")
    texts = {m[1] for other in path.parent.iterdir() if (m := pattern.fullmatch(other.name))}
    # The narrowest padding that spells the chosen file: a stray 007 does not break 1 to 12.
    widths = {len(text) for text in texts if match[2] == str(int(match[2])).zfill(len(text))}
    files = Files(prefix, min(widths), suffix)
    return files, sorted(int(t) for t in texts if t == str(int(t)).zfill(files.digits))
