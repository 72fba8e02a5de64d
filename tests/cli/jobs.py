"""Jobs of several processes, which a test watches and disturbs while they run."""

import subprocess
import tempfile
import time
from pathlib import Path

from harness import DEADLINE, CommandTest


def wait_until(condition):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {DEADLINE} s in vain")
        time.sleep(0.02)


def state_of(pid):
    """Such as "S", "T" or "Z"; empty once it is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][:1]
    except OSError:
        return ""


class Process(subprocess.Popen):
    """Its output goes to files, so that it never waits for the test."""

    def __init__(self, line, folder, **options):
        self.files = {name: Path(folder, name) for name in ("stdout", "stderr")}
        with self.files["stdout"].open("w") as out, self.files["stderr"].open("w") as errors:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": errors}
            super().__init__(line, start_new_session=True, **{**streams, **options})

    def output(self):
        return self.files["stdout"].read_text()

    def errors(self):
        return self.files["stderr"].read_text()

    def end(self):
        """Gently at first, since only then do other projects' launchers end their ranks."""
        self.terminate()
        try:
            self.wait(3)
        except subprocess.TimeoutExpired:
            self.kill()
        self.__exit__(None, None, None)


class JobTest(CommandTest):
    def start(self, line, **options):
        process = Process(line, tempfile.mkdtemp(dir=Path.cwd()), **options)
        self.addCleanup(process.end)
        return process

    def assert_same_bytes(self, run, expected):
        for name in ("model.safetensors", "metrics.jsonl"):
            self.assertTrue(Path(run, name).read_bytes() == Path(expected, name).read_bytes(), name)
