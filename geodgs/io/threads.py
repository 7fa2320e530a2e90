"""Work on many frames at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from geodgs.progress import Progress, Reporter


def thread_count() -> int:
    """As many as training takes."""
    import torch  # slow, and `geodgs info` does without

    return torch.get_num_threads()


def in_threads[Item, T](work: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]:
    """`map`, on several threads. It takes only a few items ahead, since they may be pictures."""
    pool, jobs = ThreadPoolExecutor(threads := thread_count()), deque[Future[T]]()
    try:
        for item in items:
            jobs.append(pool.submit(work, item))
            if len(jobs) > 2 * (threads - 1):
                yield jobs.popleft().result()
        while jobs:
            yield jobs.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def each_frame[T](stage: str, count: int, work: Callable[[int], T], report: Reporter) -> list[T]:
    results: list[T] = []
    for result in in_threads(work, range(count)):
        report(Progress(stage, len(results), count))
        results.append(result)
    return results
