"""Jobs of several processes, which a test watches and disturbs while they run."""

import functools
import json
import math
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from harness import DEADLINE, TRIGA, CommandTest, command, logged, read_weights

OPEN_MPI = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
LAUNCHERS = {
    "gloo": f"{TRIGA} launch --nproc-per-node",
    "openmpi": "mpirun.openmpi --oversubscribe -n",
    "mpich": "mpirun.mpich -n",
}

# Neither MPI frees all that it allocates.
MPI_ENVIRONMENT = {**OPEN_MPI, "LSAN_OPTIONS": "detect_leaks=0"}


@functools.cache
def has_transport(name):
    built = Path(TRIGA).with_name(f"triga-{name}.so").exists()
    return built and shutil.which(LAUNCHERS[name].split()[0]) is not None


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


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

    def log(self):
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

    def need(self, transport):
        if not has_transport(transport):
            self.skipTest(f"this build or machine has no {transport}")

    def launched(self, line, ranks, transport="gloo"):
        """Runs a command under the transport's launcher, and returns the last line of its JSON."""
        self.need(transport)
        launcher = [*LAUNCHERS[transport].split(), str(ranks)]
        variables = {**os.environ, **(MPI_ENVIRONMENT if transport != "gloo" else {})}
        job = self.start([*launcher, *command(f"{line} --json")], env=variables)
        self.assertEqual(job.wait(DEADLINE), 0, job.log())
        return json.loads(job.output().splitlines()[-1])

    def start_ranks(self, lines, size=None, address="127.0.0.1", prefixes=None, folders=None):
        """Starts a rank for each line with nothing but the variables of env://, and no launcher."""
        self.need("gloo")
        common = {"MASTER_ADDR": address, "MASTER_PORT": str(free_port())}
        common["WORLD_SIZE"] = str(size or len(lines))
        return [
            self.start(
                [*(prefixes[rank] if prefixes else []), *command(line)],
                env={**os.environ, **common, "RANK": str(rank)},
                cwd=folders[rank] if folders else None,
            )
            for rank, line in enumerate(lines)
        ]

    def assert_all_exit(self, ranks, status, *words):
        for rank in ranks:
            found = rank.wait(DEADLINE)
            self.assertIn(found, status if isinstance(status, tuple) else [status], rank.log())
            for word in words:
                self.assertRegex(rank.log(), f"triga: error: .*{word}")

    def await_steps(self, run, ranks):
        """Until the job has logged a few steps."""
        metrics = Path(run, "metrics.jsonl")

        def begun():
            for rank in ranks:
                self.assertIsNone(rank.poll(), rank.log())
            return metrics.exists() and metrics.read_text().count("\n") > 3

        wait_until(begun)

    def assert_same_run(self, run, expected):
        for key in ("loss", "grad_norm", "val_loss"):
            self.assert_close(logged(run, key), logged(expected, key), 1e-4)
        weights = read_weights(run)
        for name, values in read_weights(expected).items():
            if not name.endswith("key.bias"):  # it has no gradient, and so holds only rounding
                distance = math.dist(weights[name], values)
                self.assertLessEqual(distance, 1e-4 * math.hypot(*values), name)

    def assert_same_bytes(self, run, expected):
        """All but the ranks' times."""
        model = "model.safetensors"
        self.assertTrue(Path(run, model).read_bytes() == Path(expected, model).read_bytes())
        for key in ("step", "loss", "grad_norm", "lr", "val_loss"):
            self.assertEqual(logged(run, key), logged(expected, key))
