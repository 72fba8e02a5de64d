"""Runs a long call of the library on a thread of its own.

Python handles a signal only between the bytecodes of its main thread, so that thread must not be
the one that is in C. It waits here instead, and runs the callbacks.
"""

import queue
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# Bounds the delay of a signal that another thread received, or that came between two lines here.
POLL_SECONDS = 0.05


class Call(Generic[T]):
    def __init__(self, stop: Callable[[], None] | None = None) -> None:
        """`stop` makes the work end soon. Without it, Ctrl-C leaves the work to end by itself."""
        self._stop = stop
        self._requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._has_turn = self._ended = False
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
                self._has_turn = True
                try:
                    if not self.stopping:
                        self._result = work()
                finally:
                    self._has_turn = False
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
            if self._stop is not None and self._has_turn:
                self._stop()
                self._serve()
            raise
        if self._failure is not None:
            raise self._failure
        return self._result


def apart(work: Callable[[], T], turn: AbstractContextManager[Any] | None = None) -> T:
    return Call[T]().run(work, turn)


class _Signalled(BaseException):
    pass


@contextmanager
def after_saving() -> Iterator[None]:
    """A signal by which a scheduler ends a job, unless the program handles it, stops the work
    inside as Ctrl-C does. Then it ends the process."""

    def stop(number: int, _frame: object) -> None:
        for other in taken:
            signal.signal(other, signal.SIG_DFL)
        raise _Signalled(number)

    is_main = threading.current_thread() is threading.main_thread()
    ending = (signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP) if is_main else ()
    taken = [number for number in ending if signal.getsignal(number) is signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, stop)
        yield
    except _Signalled as signalled:
        signal.raise_signal(signalled.args[0])
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
