"""Runs a long call of the library on a thread of its own.

Python handles a signal only between the bytecodes of its main thread, so that thread must not be
the one that is in C. It waits here instead, and runs the callbacks.
"""

import queue
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# Bounds the delay of a signal that another thread received, or that came between two lines here.
POLL_SECONDS = 0.05


class Call(Generic[T]):
    def __init__(self, stop: Callable[[], None] | None = None) -> None:
        """`stop` makes the work end soon. Without it, Ctrl-C leaves the work to end by itself."""
        self._stop = stop
        self._requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._ended = False
        self._result: T
        self._failure: BaseException | None = None
        self.stopping = False

    def relay(self, callback: Callable[[], None]) -> None:
        """For the work: has the thread that called `run` call back, and waits for that."""
        done = threading.Event()

        def request() -> None:
            callback()
            done.set()

        self._requests.put(request)
        while not (self.stopping or done.wait(POLL_SECONDS)):
            pass

    def _work(self, work: Callable[[], T], turn: AbstractContextManager[Any]) -> None:
        try:
            with turn:
                self._result = work()
        except BaseException as failure:
            self._failure = failure
        self._ended = True
        self._requests.put(lambda: None)

    def _serve(self) -> None:
        while not self._ended:
            try:
                request = self._requests.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if not self.stopping:
                request()

    def run(self, work: Callable[[], T], turn: AbstractContextManager[Any] | None = None) -> T:
        """Ctrl-C, or an exception from a callback, is raised once the work has stopped, or at a
        second Ctrl-C."""
        arguments = (work, turn or nullcontext())
        threading.Thread(target=self._work, args=arguments, name="triga", daemon=True).start()
        try:
            self._serve()
        except BaseException:
            self.stopping = True
            if self._stop is not None:
                self._stop()
                self._serve()
            raise
        if self._failure is not None:
            raise self._failure
        return self._result


def apart(work: Callable[[], T], turn: AbstractContextManager[Any] | None = None) -> T:
    return Call[T]().run(work, turn)
