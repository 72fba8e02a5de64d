"""`triga launch` with programs other than triga."""

import os
import shlex
import signal
import subprocess
import sys
import unittest
from pathlib import Path

from harness import DEADLINE, TRAIN, TRIGA, command
from jobs import JobTest, state_of, wait_until

LINUX = unittest.skipUnless(sys.platform == "linux", "this takes Linux's /proc")
READY = "echo $$ >draft$RANK; mv draft$RANK pid$RANK"
IDLE = "while :; do sleep 0.1; done 2>/dev/null"


def shell(script, flags="--nproc-per-node 2"):
    return f"launch {flags} -- sh -c {shlex.quote(script)}"


def pids(*names):
    wait_until(lambda: all(Path(name).exists() for name in names))
    return [int(Path(name).read_text()) for name in names]


class LaunchTest(JobTest):
    def begin(self, script, flags="--nproc-per-node 2"):
        return self.start(command(shell(script, flags)))


class Starting(LaunchTest):
    def test_each_rank_gets_the_variables_of_torchrun(self):
        names = "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK MASTER_ADDR MASTER_PORT"
        flags = "--nproc_per_node=2 --nnodes 3 --node-rank 1 --master-addr localhost"
        done = self.triga(shell(f"echo $(printenv {names} TRIGA_JOB_TOKEN)", flags))
        self.assertCountEqual(
            done.stderr.splitlines(),
            ["[rank 2] 2 6 0 2 1 localhost 29500", "[rank 3] 3 6 1 2 1 localhost 29500"],
        )

    def test_a_job_on_one_host_gets_a_port_on_loopback_and_a_token_of_its_own(self):
        line = shell("echo $MASTER_ADDR $MASTER_PORT $TRIGA_JOB_TOKEN")
        first, second = self.triga(line), self.triga(line)
        self.assertRegex(first.stdout, r"^127\.0\.0\.1 \d{4,5} [0-9a-f]{32}$")
        self.assertEqual(first.stderr, f"[rank 1] {first.stdout}")
        self.assertNotEqual(first.stdout.split()[2], second.stdout.split()[2])
        kept = self.triga(line, env={**os.environ, "TRIGA_JOB_TOKEN": "mine"})
        self.assertEqual(kept.stdout.split()[2], "mine")

    def test_what_follows_the_program_is_the_program_s(self):
        done = self.triga("launch --nnodes 1 printf %s, --help --version -- --nnodes ''")
        self.assertEqual(done.stdout, "--help,--version,--,--nnodes,,")

    def test_bad_usage_is_refused(self):
        self.refused("launch --nproc-per-node 2", "PROGRAM is missing")
        self.refused("launch --nproc-per-node 0 true", "--nproc-per-node")
        self.refused("launch --nproc-per-node 99999 true", "at most")
        self.refused("launch --nnodes 2 true", "--master-addr")
        self.refused("launch --node-rank 1 true", "--node-rank 1")
        self.refused("launch --master-port 65536 true", "--master-port")

    def test_a_refusal_is_one_line_and_is_not_retried(self):
        for program, words in [("./absent", "cannot run ./absent"), (f"{TRIGA} trian", "unknown")]:
            done = self.triga(f"launch --nproc-per-node 3 --max-restarts 2 {program}", 2)
            self.assertRegex(done.stderr, rf"\A\[rank \d\] triga: error: {words}.*\n\Z")


class Output(LaunchTest):
    def test_rank_0_has_standard_input_and_output(self):
        done = self.triga(shell("cat; printf out$RANK; echo error$RANK >&2"), input="in\n")
        self.assertEqual(done.stdout, "in\nout0")
        self.assertCountEqual(
            done.stderr.splitlines(), ["[rank 0] error0", "[rank 1] error1", "[rank 1] out1"]
        )

    def test_lines_stay_whole_and_none_is_lost(self):
        script = "printf a >&2; sleep 0.1; echo b >&2; seq 30000 >&2; printf %050000d 0 >&2"
        lines = self.triga(shell(script)).stderr.splitlines()
        for label in ("[rank 0] ", "[rank 1] "):
            own = [line.removeprefix(label) for line in lines if line.startswith(label)]
            self.assertEqual(own[:30001], ["ab", *map(str, range(1, 30001))])
            self.assertEqual("".join(own[30001:]), "0" * 50000)


class Failure(LaunchTest):
    def test_the_first_failure_is_reported_and_the_rest_are_ended(self):
        script = """case $RANK in
            0) trap '' TERM; touch deaf; exec sleep 1000;;
            1) trap 'exit 9' TERM; touch ready; sleep 1000 & wait;;
            2) until [ -e deaf -a -e ready ]; do sleep 0.1; done; exit 7;;
        esac"""
        done = self.triga(shell(script, "--nproc-per-node 3"), 7)
        self.assertEqual(done.stderr, "triga: error: rank 2 exited with status 7\n")

    def test_a_rank_that_ends_after_its_echoes_is_still_the_one_reported(self):
        script = """if [ $RANK = 1 ]; then
            trap 'exit 5' TERM; echo 'triga: error: the disk is full'; touch full; sleep 1000 & wait
        fi
        until [ -e full ]; do sleep 0.1; done
        echo 'triga: error: rank 1 (host) failed: the disk is full' >&2; exit 1"""
        self.assertEqual(
            self.triga(shell(script, "--nproc-per-node 3"), 5).stderr.splitlines(),
            [
                "[rank 1] triga: error: the disk is full",
                "triga: error: rank 1 exited with status 5",
            ],
        )

    def test_a_rank_that_stays_stopped_is_killed(self):
        done = self.triga(shell("kill -STOP $$", "--timeout 0.3"), 1)
        self.assertIn("rank 0 was frozen", done.stderr)

    def test_restarts_are_counted_and_limited(self):
        script = "echo $TRIGA_RESTART_COUNT; [ $TRIGA_RESTART_COUNT = 2 ] || kill -KILL $$"
        self.assertEqual(self.triga(shell(script, "--max-restarts 5")).stdout, "0\n1\n2\n")
        done = self.triga(shell(script, "--max-restarts 1"), 128 + signal.SIGKILL)
        self.assertRegex(done.stderr, r"restart 1 of 1\ntriga: error: rank 0 ended with signal 9")

    def test_a_restarted_run_goes_on_from_its_checkpoint(self):
        flags = "--steps 8 --log-every 1"
        first = "$([ $TRIGA_RESTART_COUNT = 0 ] && echo --stop-after 3)"
        script = f'{TRIGA} {TRAIN} {flags} --out run --overwrite {first}; [ -z "{first}" ]'
        self.assertIn("resumed after step 3", self.triga(shell(script, "--max-restarts 1")).stderr)
        self.assert_same_bytes("run", self.train(flags))


class Signals(LaunchTest):
    def test_a_signal_reaches_every_rank_which_may_take_its_time(self):
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            delay = "$((2 * RANK))" if number == signal.SIGTERM else "0"
            ending = f"sleep {delay}; mv pid$RANK saved$RANK; exit {128 + number}"
            job = self.begin(
                f"trap '{ending}' {number.name[3:]}; {READY}; {IDLE}",
                "--nproc-per-node 2 --max-restarts 1",
            )
            pids("pid0", "pid1")
            job.send_signal(number)
            self.assertEqual((job.wait(DEADLINE), job.log()), (128 + number, ""))
            self.assertEqual(list(Path().glob("pid*")), [])

    def test_a_second_signal_ends_ranks_that_ignore_both(self):
        job = self.begin(f"trap 'echo $$ >heard$RANK' TERM INT; {READY}; {IDLE}")
        pids("pid0", "pid1")
        job.terminate()
        wait_until(Path("heard1").exists)
        job.send_signal(signal.SIGINT)
        self.assertEqual(job.wait(DEADLINE), 128 + signal.SIGINT)

    @LINUX
    def test_a_suspended_job_is_not_taken_for_frozen(self):
        job = self.begin(f"{READY}; exec sleep 1000", "--timeout 1")
        (rank,) = pids("pid0")
        job.send_signal(signal.SIGTSTP)
        wait_until(lambda: state_of(rank) == state_of(job.pid) == "T")
        self.assertRaises(subprocess.TimeoutExpired, job.wait, 1.5)
        job.send_signal(signal.SIGCONT)
        wait_until(lambda: state_of(rank) == "S")


@LINUX
class Orphans(LaunchTest):
    FAMILY = f"""echo $PPID >watcher
        (setsid sh -c 'echo $$ >d$RANK; mv d$RANK daemon$RANK; exec sleep 1000' &)
        {READY}"""

    def assert_all_end(self, end, then="exec sleep 1000", **options):
        job = self.start(command(shell(f"{self.FAMILY}; {then}")), **options)
        family = pids("pid0", "pid1", "daemon0", "daemon1", "watcher")
        end(job)
        job.wait(DEADLINE)
        wait_until(lambda: all(state_of(pid) in "Z" for pid in family))

    def test_none_when_the_ranks_succeed(self):
        self.assert_all_end(lambda job: Path("go").touch(), "until [ -e go ]; do sleep 0.1; done")

    def test_none_when_the_command_s_group_is_killed(self):
        self.assert_all_end(lambda job: os.killpg(job.pid, signal.SIGKILL))

    def test_none_when_its_other_process_is_killed(self):
        self.assert_all_end(lambda job: os.kill(pids("watcher")[0], signal.SIGKILL))

    def test_none_when_it_is_killed_while_nobody_reads_its_output(self):
        self.assert_all_end(lambda job: job.kill(), "exec yes >&2", stderr=subprocess.PIPE)
