"""A signal or a lost reader does not lose the run."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

from harness import DEADLINE, TRAIN, CommandTest, command, logged, read_weights, repeatable

RECIPE = "--optimizer sgd --devices 2 --val-split 0"
ENDLESS = f"{TRAIN} {RECIPE} --steps 2000000000 --out run --json"


class Interruption(CommandTest):
    def start(self, line, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, **options}
        process = subprocess.Popen(command(line), text=True, **options)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def test_a_signal_saves_the_weights_of_the_last_step(self):
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            process = self.start(f"{ENDLESS} --overwrite")
            while json.loads(process.stdout.readline())["event"] != "step":
                pass
            process.send_signal(number)
            result = json.loads(process.stdout.read().splitlines()[-1])
            self.assertEqual(process.wait(DEADLINE), 128 + number)
            self.assertTrue(result["interrupted"])
            self.assertEqual(logged("run", "step")[-1], result["steps"])
            undisturbed = self.train(f"{RECIPE} --steps {result['steps']}")
            self.assertEqual(read_weights("run"), read_weights(undisturbed))

    def test_a_second_signal_ends_a_run_that_is_stuck(self):
        reader, writer = os.pipe()
        self.addCleanup(os.close, reader)
        self.addCleanup(os.close, writer)
        os.set_blocking(writer, False)
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(writer, b" ")
        os.set_blocking(writer, True)

        process = self.start(ENDLESS, stdout=writer, stderr=subprocess.PIPE)
        process.stderr.readline()
        process.terminate()
        time.sleep(0.5)
        self.assertIsNone(process.poll())
        process.terminate()
        self.assertEqual(process.wait(DEADLINE), 128 + signal.SIGTERM)

    def test_a_run_outlives_the_reader_of_its_output(self):
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        self.triga(f"{TRAIN} --log-every 1 --out run --json", stdout=writer, stderr=writer)
        self.assertEqual(repeatable("run"), repeatable(self.train()))

    def test_a_run_needs_no_standard_streams(self):
        line = command(f"{TRAIN} --log-every 1 --out run --json")
        subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *line], timeout=DEADLINE, check=True)
        self.assertEqual(repeatable("run"), repeatable(self.train()))

    def test_two_runs_cannot_share_a_folder(self):
        self.start(ENDLESS).stdout.readline()
        config = Path("run/config.json").read_bytes()
        self.assertIn("run", self.triga(f"{TRAIN} --out run --overwrite", status=2).stderr)
        self.assertEqual(Path("run/config.json").read_bytes(), config)
