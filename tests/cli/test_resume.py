"""A run that is killed, stopped or short of room goes on to the end of an undisturbed one."""

import json
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

from harness import DATA, DEADLINE, CommandTest, command, contents, logged, read_weights

STEPS, INTERVAL = 300, 7
MODEL = "--model mlp --model-config mlp.json"
RUN = (
    f"train {MODEL} {DATA} --val-split 0.2 --batch-size 10 --optimizer adamw --lr 0.01 "
    f"--schedule cosine --steps {STEPS} --checkpoint-every {INTERVAL} --devices 2 --resume"
)
RESULTS = ("model.safetensors", "metrics.jsonl", "config.json")


def checkpoints(run):
    return sorted(Path(run, "checkpoints").glob("step-*"))


class Resume(CommandTest):
    def setUp(self):
        super().setUp()
        Path("mlp.json").write_text('{"hidden": [8], "dropout": 0.2}')

    def start(self, line):
        process = subprocess.Popen(
            command(f"{line} --json"), text=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def assert_undisturbed(self, line):
        """The folder `run`, once finished, is what one call gives."""
        result, expected = self.result(f"{line} --out run"), self.result(f"{line} --out whole")
        for key in ("steps", "loss", "val_loss", "val_accuracy", "skipped_steps"):
            self.assertEqual(result[key], expected[key])
        for name in RESULTS:
            self.assertEqual(Path("run", name).read_bytes(), Path("whole", name).read_bytes(), name)
        self.assertEqual([path.name for path in Path("run").rglob(".*")], [])
        return result

    def kill_and_resume(self, line):
        """A third of the kills come while the command starts, and the rest just after a random
        step. A run that gets to its end before the fiftieth is checked, and begun again."""
        generator = random.Random(1)
        kills = reached = 0
        while kills < 50:
            process = self.start(f"{line} --out run")
            starting = kills % 3 == 0
            count = 0 if starting else generator.randrange(2, 3 * INTERVAL)
            lines = [process.stdout.readline() for _ in range(count)]
            time.sleep(generator.uniform(0, 0.03 if starting else 0.002))
            process.kill()
            events = [json.loads(text) for text in lines + process.stdout.readlines() if text]
            if events:
                self.assertGreaterEqual(events[0]["resumed_from"], reached - INTERVAL)
                reached = max(event.get("step", events[0]["resumed_from"]) for event in events)
            if process.wait(DEADLINE) == 0:
                self.assert_undisturbed(line)
                shutil.rmtree("run")
                reached = 0
            else:
                self.assertEqual(process.returncode, -signal.SIGKILL)
                kills += 1
        return self.assert_undisturbed(line)

    def test_fifty_kills_change_nothing(self):
        self.kill_and_resume(f"{RUN} --log-every 1")

    def test_fifty_kills_do_not_change_the_best(self):
        result = self.kill_and_resume(f"{RUN} --log-every 1 --keep best")
        self.assertLess(result["best_step"], STEPS)

    def test_each_signal_checkpoints_at_the_step_that_it_ends_on(self):
        """Each process can run only as far ahead of this one as its pipe holds lines."""
        line = f"{RUN} --log-every 2 --keep best --checkpoint-every 1000"
        line = line.replace(f"--steps {STEPS}", "--steps 5000")
        steps = 0
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            process = self.start(f"{line} --out run")
            self.assertEqual(json.loads(process.stdout.readline())["resumed_from"], steps)
            process.send_signal(number)
            steps = json.loads(process.stdout.readlines()[-1])["steps"]
            self.assertEqual(process.wait(DEADLINE), 128 + number)
        self.assertEqual(self.assert_undisturbed(line)["resumed_from"], steps)

    def test_a_checkpoint_of_two_devices_resumes_on_three(self):
        line = f"{RUN} --log-every 1".replace(f"--steps {STEPS}", "--steps 30")
        self.result(f"{line} --out whole")
        self.assertTrue(self.result(f"{line} --out run --stop-after 13")["stopped"])
        result = self.result(f"{line} --out run".replace("--devices 2", "--devices 3"))
        self.assertEqual(result["resumed_from"], 13)
        self.assert_close(logged("run", "loss"), logged("whole", "loss"), 1e-4)
        ours = read_weights("run")
        for name, expected in read_weights("whole").items():
            worst = max(abs(a - b) for a, b in zip(ours[name], expected, strict=True))
            self.assertLess(worst, 1e-4 * max(map(abs, expected)))

    def test_a_damaged_newest_checkpoint_falls_back_with_a_warning(self):
        self.result(f"{RUN} --out run --stop-after 25")
        newest = checkpoints("run")[-1]
        damaged = bytearray(newest.read_bytes())
        damaged[-100] ^= 1
        newest.write_bytes(damaged)
        done = self.triga(f"{RUN} --out run --stop-after 30 --json")
        self.assertRegex(done.stderr, rf"warning: .*damaged.*{newest.name}")
        self.assertEqual(json.loads(done.stdout.splitlines()[-1])["resumed_from"], 21)
        self.assert_undisturbed(RUN)

    def test_a_full_disk_is_an_error_that_leaves_the_checkpoints_whole(self):
        self.result(f"{RUN} --out run --stop-after 10")
        before = contents("run/checkpoints")
        limit = checkpoints("run")[-1].stat().st_size - 500

        def fill_disk():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

        done = self.triga(f"{RUN} --out run", status=1, preexec_fn=fill_disk)
        self.assertRegex(
            done.stderr, r"error: run/checkpoints/step-0+14\.safetensors: cannot write"
        )
        self.assertEqual(contents("run/checkpoints"), before)
        self.assertEqual(self.assert_undisturbed(RUN)["resumed_from"], 10)

    def test_a_finished_run_is_left_as_it_is(self):
        self.result(f"{RUN} --out run")
        before = contents("run")
        self.assertEqual(self.result(f"{RUN} --out run")["resumed_from"], STEPS)
        self.assertEqual(contents("run"), before)

    def test_a_default_recipe_can_be_made_longer(self):
        line = f"train {MODEL} {DATA} --out run --resume"
        first = self.result(f"{line} --epochs 2")
        second = self.result(f"{line} --epochs 40")
        self.assertEqual(second["resumed_from"], first["steps"])
        self.assertEqual(second["steps"], 20 * first["steps"])

    def test_changed_data_or_a_changed_recipe_is_refused(self):
        line = f"{RUN} --out run"
        self.result(f"{line} --stop-after 3")
        self.refused(line.replace("--lr 0.01", "--lr 0.02"), "lr was 0.01 and is now 0.02")
        self.refused(line.replace(f"--steps {STEPS}", "--steps 9"), "may grow but not shrink")
        self.refused(f"{line} --seed 1", "seed was 0 and is now 1")
        images = Path("data/train-images-idx3-ubyte")
        images.write_bytes(images.read_bytes()[:-1] + b"\xff")
        self.refused(line, "data.fingerprint")
