"""The `--frames START:STOP[:STEP]` option."""

import logging

from geodgs.errors import GeodgsError

_log = logging.getLogger(__name__)


def has_step(text: str | None) -> bool:
    return text is not None and text.count(":") == 2 and bool(text.rpartition(":")[2].strip())


def select_frames(text: str | None, count: int) -> range:
    """Applies a Python slice to `count` frames."""
    if text is None:
        return range(count)
    try:
        parts = [int(part) if part.strip() else None for part in text.split(":")]
    except ValueError:
        parts = []
    if len(parts) not in (2, 3):
        raise GeodgsError(
            f"--frames takes START:STOP or START:STOP:STEP, as in 0:150, not {text!r}"
        )
    wanted = slice(*parts)
    if wanted.step is not None and wanted.step < 1:
        raise GeodgsError(f"the step in --frames {text} must be 1 or more")
    chosen = range(count)[wanted]
    if not chosen:
        raise GeodgsError(f"--frames {text} selects none of the {count} frames (0:{count})")
    if wanted.stop is not None and wanted.stop > count:
        _log.warning("there are only %d frames, so --frames %s stops at %d", count, text, count)
    return chosen
