"""A pool of threads that does not hold up Ctrl-C."""

from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

_T = TypeVar("_T")


@contextmanager
def pool(workers: int | None = None) -> Iterator[Executor]:
    """Yield an executor. The block must take the results that it needs: its end waits for none."""
    executor = ThreadPoolExecutor(workers)
    try:
        yield executor
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


def result(future: Future[_T]) -> _T:
    """Return a future's result. An endless wait can sleep through a signal, so this one wakes."""
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()
