"""Run a function over a stream of jobs, on a few threads and in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from itertools import islice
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
    pool = ThreadPoolExecutor(workers, thread_name_prefix="deployval")
    try:
        running = {pool.submit(work, job) for job in islice(waiting, 3 * workers)}
        while running:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            running |= {pool.submit(work, job) for job in islice(waiting, len(done))}
            for future in done:
                yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)
