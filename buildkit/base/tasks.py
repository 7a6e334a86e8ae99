"""Threads that end with the block that started them."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from buildkit.base import process

T = TypeVar("T")


class Tasks:
    """Runs functions in up to `most` threads. Leaving its block stops every process that they are waiting for."""

    def __init__(self, most: int) -> None:
        self._pool, self._stop = ThreadPoolExecutor(most), threading.Event()

    def __enter__(self) -> "Tasks":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)

    def start(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        stops = (*process.STOPS.get(), self._stop)

        def run() -> T:
            process.STOPS.set(stops)
            return function(*arguments)

        return self._pool.submit(run)


class EventLoop:
    """Hands the results of futures to functions, one at a time, in the thread that calls `run`."""

    def __init__(self) -> None:
        self._actions: dict[Future[Any], Callable[[Any], object]] = {}
        self._done: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()

    def when(self, future: Future[T], action: Callable[[T], object]) -> None:
        """Call `action` with the future's result, unless it is cancelled."""
        self._actions[future] = action
        future.add_done_callback(self._done.put)

    def run(self) -> None:
        """Go on until no future is left. The first exception of a future or an action is raised."""
        while self._actions:
            process.raise_if_stopped()
            try:
                future = self._done.get(timeout=0.2)
            except queue.Empty:
                continue
            action = self._actions.pop(future)
            if not future.cancelled():
                action(future.result())
