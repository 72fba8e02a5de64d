"""Commands that run until a deadline. Times are those of time.monotonic."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

NOT_RUNNABLE = 127  # the shell's status for that


@dataclass(frozen=True)
class Job:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)  # beyond this process's
    folder: str | None = None


@dataclass(frozen=True)
class Outcome:
    job: Job
    status: int | None  # None if the deadline came first
    output: str = ""  # both streams
    seconds: float = 0

    @property
    def started(self) -> bool:
        return self.seconds > 0


class Process:
    """A job in a process group of its own, whose standard input ends when `finish` is called."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.output = tempfile.TemporaryFile()  # noqa: SIM115 (`finish` closes it)
        self.child = subprocess.Popen(
            job.command,
            env=os.environ | job.environment,
            cwd=job.folder,
            stdin=subprocess.PIPE,
            stdout=self.output,
            stderr=subprocess.STDOUT,
            preexec_fn=os.setpgrp,  # noqa: PLW1509 (it takes no lock)
        )
        running.add(self)

    def kill(self) -> None:
        if self.child.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child.pid, signal.SIGKILL)

    def finish(self, deadline: float) -> Outcome:
        """Waits only briefly for what it has killed, which a hung GPU may keep from ending."""
        start = time.monotonic()
        status = None
        try:
            self.child.communicate(timeout=max(deadline - start, 0))
            status = self.child.returncode
        except subprocess.TimeoutExpired:
            self.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.child.wait(timeout=2)
        running.discard(self)
        with self.output:
            self.output.seek(0)
            output = self.output.read().decode(errors="replace")
        return Outcome(self.job, status, output, time.monotonic() - start)


running: set[Process] = set()


def run(job: Job, deadline: float) -> Outcome:
    if time.monotonic() >= deadline:
        return Outcome(job, None)
    if shutil.which(job.command[0]) is None:
        return Outcome(job, NOT_RUNNABLE, f"there is no program {job.command[0]}")
    return Process(job).finish(deadline)


class Batch:
    """Jobs that run in the background, in order and a few at a time."""

    def __init__(self, jobs: Iterable[Job], at_once: int, deadline: float) -> None:
        pool = ThreadPoolExecutor(at_once)
        self.deadline = deadline
        self.futures = [(job, pool.submit(self.run, job)) for job in jobs]
        pool.shutdown(wait=False)
        batches.append(self)

    def run(self, job: Job) -> Outcome:
        return run(job, self.deadline)

    def outcomes(self) -> list[Outcome]:
        return [future.result() for _, future in self.futures]

    def end_by(self, deadline: float) -> list[Outcome]:
        """Brings the deadline forward."""
        self.deadline = min(self.deadline, deadline)
        while not all(future.done() for _, future in self.futures):
            if time.monotonic() >= self.deadline:
                own = [job for job, _ in self.futures]
                for process in running.copy():
                    if process.job in own:
                        process.kill()
            time.sleep(0.05)
        return self.outcomes()


batches: list[Batch] = []


def end_everything() -> None:
    for batch in batches:
        batch.end_by(0)
    for process in running.copy():
        process.kill()
