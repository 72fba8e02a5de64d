"""A job that loses a rank ends and names it, and a launcher can start it again."""

import os
import signal
import socket
import sys
import unittest
from pathlib import Path

from harness import DEADLINE, TRAIN, TRIGA, command, logged
from jobs import MPI_ENVIRONMENT, JobTest, wait_until

TIMEOUT = "--timeout 4"
ENDLESS = f"{TRAIN} --steps 1000000000 --log-every 1 --out run --overwrite"


def recording_pids(line, rank="$RANK"):
    return ["sh", "-c", f"echo $$ >pid{rank}; exec {TRIGA} {line}"]


def pid_of(rank):
    return int(Path(f"pid{rank}").read_text())


def listening(pid):
    """The addresses and ports on which a process listens, as /proc shows them."""
    own = {os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir() if link.exists()}
    for table in filter(Path.exists, (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if fields[3] == "0A" and f"socket:[{fields[9]}]" in own:
                address, port = fields[1].split(":")
                yield address, int(port, 16)


class WithoutALauncher(JobTest):
    def test_a_rank_that_is_killed_or_frozen_is_named(self):
        for victim, number in [(1, "KILL"), (0, "KILL"), (2, "STOP"), (0, "STOP")]:
            with self.subTest(victim=victim, signal=number):
                run = f"run{victim}{number}"
                ranks = self.start_ranks([f"{ENDLESS} {TIMEOUT}".replace("run", run)] * 3)
                self.await_steps(run, ranks)
                lost = ranks.pop(victim)
                lost.send_signal(signal.Signals[f"SIG{number}"])
                self.assert_all_exit(ranks, 1, f"rank {victim}( [(].*[)])? is lost")
                lost.kill()

    def test_a_rank_that_never_arrives_is_named(self):
        ranks = self.start_ranks([f"{ENDLESS} {TIMEOUT}"] * 2, size=3)
        self.assert_all_exit(ranks, 1, "rank 2")

    @unittest.skipUnless(sys.platform == "linux", "this takes Linux's /proc")
    def test_one_host_listens_on_loopback_and_strangers_disturb_nothing(self):
        ranks = self.start_ranks([ENDLESS] * 2)
        self.await_steps("run", ranks)
        for address, port in [found for rank in ranks for found in listening(rank.pid)]:
            self.assertEqual(address, "0100007F")
            with socket.create_connection(("127.0.0.1", port), DEADLINE) as stranger:
                stranger.sendall(b"GET / HTTP/1.1\r\n\r\n" + bytes(range(256)))
        metrics = Path("run/metrics.jsonl")
        size = metrics.stat().st_size
        wait_until(lambda: metrics.stat().st_size > size + 10000 or ranks[0].poll() is not None)
        ranks[0].terminate()
        self.assert_all_exit(ranks, 128 + signal.SIGTERM)


class UnderMpirun(JobTest):
    def test_a_frozen_rank_is_named(self):
        self.need("openmpi")
        program = recording_pids(f"{ENDLESS} {TIMEOUT}", "$OMPI_COMM_WORLD_RANK")
        launcher = ["mpirun.openmpi", "--oversubscribe", "-n", "3"]
        job = self.start([*launcher, *program], env={**os.environ, **MPI_ENVIRONMENT})
        self.await_steps("run", [job])
        os.kill(pid_of(1), signal.SIGSTOP)
        self.assert_all_exit([job], 1, "rank 1 .* is lost")


class Restarts(JobTest):
    def test_a_run_that_loses_ranks_ends_with_the_bytes_of_one_that_does_not(self):
        self.need("gloo")
        line = f"{TRAIN} --steps 150 --log-every 1 --checkpoint-every 3 {TIMEOUT}"
        launcher = command(f"launch --nproc-per-node 3 --max-restarts 2 {TIMEOUT} --")
        job = self.start([*launcher, *recording_pids(f"{line} --out run")])
        for starts, (victim, number) in enumerate([(1, signal.SIGKILL), (0, signal.SIGSTOP)]):
            wait_until(lambda: any(Path("run/checkpoints").glob("*.safetensors")))
            os.kill(pid_of(victim), number)
            wait_until(lambda starts=starts: f"restart {starts + 1} of 2" in job.log())
            wait_until(lambda starts=starts: job.log().count("] out ") > starts + 1)
        self.assertEqual(job.wait(DEADLINE), 0, job.log())
        self.assertRegex(job.log(), "(?s)rank 1 ended with signal 9.*rank 0 .*frozen.*resumed")
        self.assertEqual(len(logged("run", "loss")), 150)
        self.assert_same_bytes("run", self.launched(line, 3)["out"])
