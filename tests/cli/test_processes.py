"""The command as several processes gives what one device gives."""

import math
import os
import shutil
import signal
from pathlib import Path
from unittest import mock

from harness import DEADLINE, TRAIN, logged, read_weights, write_images
from jobs import LAUNCHERS, JobTest
from samples import write_photos
from texts import CLASSIFY, TextTest

SGD = "--optimizer sgd --lr 0.05 --momentum 0.9 --seed 3 --log-every 1"
LENET = f"train --model lenet --data data {SGD} --steps 10 --batch-size 5"


def update_error(run, expected, first):
    """How far two runs from the `first` weights ended apart, over how far the second moved."""
    ours, theirs = read_weights(run), read_weights(expected)
    apart = math.hypot(*(math.dist(ours[name], theirs[name]) for name in first))
    return apart / math.hypot(*(math.dist(first[name], theirs[name]) for name in first))


class SameResult(JobTest, TextTest):
    def check(self, line, compare):
        expected = self.result(line)["out"]
        for transport in LAUNCHERS:
            for ranks in (2, 3):
                with self.subTest(transport=transport, ranks=ranks):
                    compare(self.launched(line, ranks, transport)["out"], expected)

    def test_lenet(self):
        write_images("data", 21, side=28)
        self.check(LENET, self.assert_same_run)

    def test_bert_with_dropout_and_clipping(self):
        line = f"{CLASSIFY} {SGD} --steps 8 --batch-size 7 --clip-norm 0.5"
        self.check(line, self.assert_same_run)

    def test_one_step_of_resnet18(self):
        # Rounding moves some of its ReLUs across 0, so its gradient is held as PyTorch's own FP32
        # one is to FP64; see tests/parity/test_vision.py.
        write_photos("photos", count=6, side=32)
        line = "train --model resnet18 --data photos --image-size 32 --val-split 0 --optimizer sgd"
        start = self.result(f"{line} --steps 1 --lr 1e-30")["out"]
        first = {k: v for k, v in read_weights(start).items() if "running" not in k}

        def compare(run, expected):
            self.assert_close(logged(run, "loss"), logged(expected, "loss"), 1e-4)
            self.assert_close(logged(run, "grad_norm"), logged(expected, "grad_norm"), 2e-3)
            self.assertLess(update_error(run, expected, first), 1e-2)
            shutil.rmtree(run)

        self.check(f"{line} --steps 1 --lr 0.1", compare)

    def test_sixteen_ranks_of_which_most_have_no_rows(self):
        write_images("data", 21, side=28)
        self.assert_same_run(self.launched(LENET, 16)["out"], self.result(LENET)["out"])

    def test_eval_and_predict(self):
        run = self.train()
        line = f"eval {run} --split all --batch-size 7"
        ours, theirs = self.launched(line, 3), self.result(line)
        self.assertEqual((ours["samples"], ours["recall"]), (theirs["samples"], theirs["recall"]))
        self.assert_close([ours["loss"]], [theirs["loss"]], 1e-5)
        line = f"predict {run} data/train-images-idx3-ubyte --logits"
        self.assert_close(self.launched(line, 3)["logits"], self.result(line)["logits"], 1e-4)


class Gradients(JobTest):
    def test_in_bf16_a_step_differs_by_its_rounding(self):
        line = f"{TRAIN} --optimizer sgd --steps 1 --val-split 0"
        first = read_weights(self.result(f"{line} --lr 1e-30")["out"])
        expected = self.result(f"{line} --lr 0.1")["out"]
        for ranks, flags in [(2, ""), (3, ""), (3, "--zero 2")]:
            run = self.launched(f"{line} --lr 0.1 --grad-dtype bf16 {flags}", ranks)["out"]
            self.assertTrue(1e-4 < update_error(run, expected, first) < 2**-8)
            self.assert_close(logged(run, "loss"), logged(expected, "loss"), 1e-6)
        self.triga(f"train --config {run}")

    def test_bf16_is_refused_where_nothing_would_travel(self):
        self.refused(f"{TRAIN} --devices 2 --grad-dtype bf16", "only between processes")
        ranks = self.start_ranks([f"{TRAIN} --tp 2 --grad-dtype bf16"] * 2)
        self.assert_all_exit(ranks, (1, 2), "data parallel")


class Reports(JobTest):
    def test_metrics_have_each_rank_s_times(self):
        run = self.launched(f"{TRAIN} --steps 4 --log-every 2", 3)["out"]
        for key in ("compute_s", "communication_s", "data_s"):
            self.assertEqual([len(times) for times in logged(run, key)], [3, 3, 3])
        self.assertTrue(all(seconds > 0 for seconds in logged(run, "communication_s")[0]))

    def test_bench_times_a_workload_and_all_reduce(self):
        self.assertEqual(self.launched("bench linear --seconds 0.1", 2)["processes"], 2)
        sizes = self.launched("bench allreduce --seconds 0.1", 3)["sizes"]
        self.assertGreater(len(sizes), 5)
        for size in sizes:
            self.assert_close([size["gb_per_s"]], [size["bytes"] / size["ms"] / 1e6])
            self.assert_close([size["bus_gb_per_s"]], [size["gb_per_s"] * 4 / 3])
        self.refused("bench allreduce", "--devices")
        self.refused("bench allreduce --devices 2 --batch-size 3", "--batch-size")


class Modules(JobTest):
    def test_one_that_cannot_be_loaded_is_named_as_the_cause(self):
        Path("triga-gloo.so").write_text("no library")
        with mock.patch.dict(os.environ, TRIGA_MODULE_PATH=str(Path.cwd())):
            ranks = self.start_ranks([TRAIN, TRAIN])
        for rank in ranks:
            self.assertEqual(rank.wait(DEADLINE), 2)
            self.assertRegex(rank.log(), r"error: (rank \d: )?/.*triga-gloo.so cannot be loaded")


class OwnFolders(JobTest):
    """As on hosts that share no file system."""

    def setUp(self):
        super().setUp()
        self.folders = ["first", "second"]
        for folder in self.folders:
            shutil.copytree("data", f"{folder}/data")
            shutil.copy("classes.txt", folder)

    def run_apart(self, *lines):
        return self.start_ranks(lines, folders=self.folders)

    def test_a_run_resumes_from_rank_0_s_folder_alone(self):
        line = f"{TRAIN} --steps 12 --log-every 1"
        for flags in ("--stop-after 5", ""):
            self.assert_all_exit(self.run_apart(*[f"{line} --out run --resume {flags}"] * 2), 0)
        self.assertFalse(Path("second/run").exists())
        self.assert_same_bytes("first/run", self.launched(line, 2)["out"])

    def test_data_that_differs_is_caught_before_step_1(self):
        write_images("second/data", 60, seed=1)
        self.assert_all_exit(self.run_apart(TRAIN, TRAIN), (1, 2), "training data")
        self.assertFalse(Path("first/runs").exists())

    def test_flags_that_differ_are_named(self):
        self.assert_all_exit(self.run_apart(TRAIN, f"{TRAIN} --lr 0.5"), (1, 2), "--lr")

    def test_a_model_that_differs_is_named(self):
        ranks = self.run_apart(TRAIN, TRAIN.replace("linear", "mlp"))
        self.assert_all_exit(ranks, (1, 2), "a model")

    def test_a_file_that_one_host_lacks_is_reported_on_all(self):
        Path("second/classes.txt").unlink()
        self.assert_all_exit(self.run_apart(TRAIN, TRAIN), (1, 2), "rank 1.*classes.txt")

    def test_a_signal_to_one_rank_stops_all_at_a_checkpoint(self):
        line = f"{TRAIN} --steps 1000000000 --log-every 1 --out run --resume"
        ranks = self.run_apart(line, line)
        self.await_steps("first/run", ranks)
        ranks[1].send_signal(signal.SIGUSR1)
        self.assert_all_exit(ranks, 128 + signal.SIGUSR1)
        last = logged("first/run", "step")[-1]
        resumed = self.result(f"{line} --stop-after {last + 1}", cwd="first")
        self.assertEqual(resumed["resumed_from"], last)
