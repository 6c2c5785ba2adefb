"""Run a function over a stream of jobs, on a few threads and in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from queue import SimpleQueue
from typing import TypeVar

JobT = TypeVar("JobT")
ResultT = TypeVar("ResultT")


def in_any_order(
    work: Callable[[JobT], ResultT], jobs: Iterable[JobT], workers: int
) -> Generator[ResultT, None, None]:
    """With no workers, all happens in the caller's thread. Close the iterator to stop early."""
    if not workers:
        yield from map(work, jobs)
        return
    waiting = iter(jobs)
    finished: SimpleQueue[Future[ResultT]] = SimpleQueue()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="deployval")

    def start(count: int) -> int:
        futures = [pool.submit(work, job) for job in islice(waiting, count)]
        for future in futures:
            future.add_done_callback(finished.put)
        return len(futures)

    try:
        running = start(3 * workers)
        while running:
            future = finished.get()
            running += start(1) - 1
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)
