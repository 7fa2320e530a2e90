"""Work on many frames at once."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import cv2

from geodgs.progress import Progress, Reporter


def each_frame[T](stage: str, count: int, work: Callable[[int], T], report: Reporter) -> list[T]:
    """On as many threads as OpenCV would take."""
    results: list[T] = []
    pool = ThreadPoolExecutor(cv2.getNumThreads())
    try:
        for result in pool.map(work, range(count)):
            report(Progress(stage, len(results), count))
            results.append(result)
    finally:
        pool.shutdown(cancel_futures=True)
    return results
