"""The flags of precision and memory, on every command that runs a model."""

import json
import math
import struct
from pathlib import Path

from harness import DATA, TRAIN, CommandTest, logged, read_config, read_weights, write_weights
from texts import CAUSAL, CLASSIFY, TextTest

HALF = ("--precision bf16", "--precision fp16", "--opt-level O2", "--precision fp16-true")
MLP = f"train --model mlp {DATA} --val-split 0 --batch-size 60"
DEEP = f"""{MLP} --model-config '{{"hidden": {[64] * 12}}}' --steps 3 --threads 1"""


def is_fp16(value):
    return struct.unpack("e", struct.pack("e", value))[0] == value


class Precision(CommandTest):
    def assert_rounded(self, actual, expected):
        """Near FP32's figures, to BF16's 8 bits, but not FP32's."""
        self.assertNotEqual(actual, expected)
        self.assert_close(actual, expected, 2**-6)

    def test_each_precision_trains_like_fp32_and_is_recorded(self):
        exact = logged(self.train("--steps 8"), "loss")
        for flags in HALF:
            with self.subTest(flags):
                run = self.train(f"--steps 8 {flags}")
                self.assert_rounded(logged(run, "loss"), exact)
                again = self.result(f"train --config {run}")["out"]
                self.assertEqual(read_weights(again), read_weights(run))

    def test_only_o3_leaves_weights_of_16_bits(self):
        for flags, halves in [("--opt-level O2", False), ("--precision fp16-true", True)]:
            weights = read_weights(self.train(f"--steps 3 {flags}"))["weight"]
            self.assertEqual(all(map(is_fp16, weights)), halves)

    def test_eval_and_predict_take_a_precision(self):
        run = self.train()

        def figures(flags):
            logits = self.result(f"predict {run} data/train-images-idx3-ubyte --logits {flags}")
            return self.result(f"eval {run} {flags}")["loss"], math.hypot(*logits["logits"])

        for flags in HALF:
            for actual, expected in zip(figures(flags), figures(""), strict=True):
                self.assert_rounded([actual], [expected])

    def test_a_run_says_its_precision_and_ends_with_its_scale(self):
        for flags, said, scale in [
            ("", "fp32", 1),
            ("--precision bf16", "bf16 (O1)", 1),
            ("--opt-level O2", "fp16 (O2), dynamic loss scale", 65536),
            ("--precision fp16-true", "fp16-true (O3)", 1),
            ("--precision fp16 --loss-scale 128", "fp16 (O1), loss scale 128", 128),
        ]:
            done = self.triga(f"{TRAIN} --steps 1 --json {flags}")
            self.assertIn(f"precision   {said}\n", done.stderr)
            self.assertEqual(json.loads(done.stdout.splitlines()[-1])["loss_scale"], scale)

    def test_inspect_gives_each_op_its_types(self):
        def products(flags):
            ops = self.result(f"inspect lenet {flags}")["ops"]
            self.assertEqual({op["output"] for op in ops if "entropy" in op["op"]}, {"F32"})
            return [op["output"] for op in ops if op["op"] in ("conv2d", "matmul")]

        self.assertEqual(products("--precision fp32"), ["F32"] * 4)
        self.assertEqual(products("--precision bf16 --keep-fp32 'fc*'"), ["BF16"] * 2 + ["F32"] * 2)
        text = self.triga(f"inspect {self.train()} --precision fp16").stdout
        self.assertRegex(text, r"matmul +F16 +F16 +\[batch, 3\]")

    def test_what_contradicts_or_would_do_nothing_is_refused(self):
        for flags, words in [
            ("--precision fp32 --opt-level O2", "contradict"),
            ("--precision fp16-true --opt-level O1", "contradict"),
            ("--precision bf15", "did you mean bf16?"),
            ("--precision tf32 --devices cpu", "cpu:0 lacks"),
            ("--keep-fp32 '*'", "does nothing in fp32"),
            ("--precision bf16 --keep-fp32 head", "no layer matches 'head'"),
            ("--loss-scale 0", "dynamic or a number"),
            ("--loss-scale nan", "dynamic or a number"),
        ]:
            with self.subTest(flags):
                self.refused(f"{TRAIN} {flags}", words)
        self.refused("bench linear --inference --recompute", "does nothing with --inference")


class LossScale(CommandTest):
    def test_a_gradient_that_underflows_is_lost_without_a_scale(self):
        """The head's weights are FP16's least, so the gradient below it is far less."""
        tensors = {
            "fc1.weight": ([1, 36], [1 / 36] * 36),
            "fc1.bias": ([1], [0]),
            "fc2.weight": ([3, 1], [2**-24, 0, 0]),
            "fc2.bias": ([3], [1, 0, 0]),
        }
        write_weights("w.safetensors", tensors)
        base = f"""{MLP} --model-config '{{"hidden": [1]}}' --weights w.safetensors"""

        def norm(flags):
            return logged(self.train(f"--steps 1 --freeze 'fc2.*' {flags}", base), "grad_norm")

        self.assertEqual(norm("--precision fp16 --loss-scale 1"), [0])
        self.assert_close(norm("--precision fp16"), norm(""), 0.01)

    def test_a_fixed_scale_that_always_overflows_ends_the_run_and_names_the_op(self):
        done = self.triga(f"{TRAIN} --steps 20 --precision fp16 --loss-scale 1e12", status=1)
        self.assertRegex(done.stderr, "F16 gradient through .* lower the loss scale")


class Resume(CommandTest):
    RUN = (
        f"train --model mlp {DATA} --batch-size 6 --init normal:2 --steps 12 --log-every 1 --resume"
    )

    def test_a_resumed_run_keeps_its_flags_and_its_scale_though_they_are_not_given(self):
        flags = "--opt-level O2 --keep-fp32 fc1 --loss-scale dynamic --recompute --memory-limit 1G"
        whole = self.result(f"{self.RUN} {flags} --out whole")
        self.assertLess(whole["loss_scale"], 65536)
        self.result(f"{self.RUN} {flags} --out run --stop-after 4")
        self.result(f"{self.RUN} {flags} --out run --stop-after 8")
        self.assertIn("with recomputation", self.triga(f"{self.RUN} --out run").stderr)
        for name in ("model.safetensors", "metrics.jsonl", "config.json"):
            self.assertEqual(Path("run", name).read_bytes(), Path("whole", name).read_bytes(), name)

    def test_another_precision_may_be_named(self):
        self.result(f"{self.RUN} --opt-level O2 --loss-scale 4 --out run --stop-after 4")
        result = self.result(f"{self.RUN} --precision bf16 --out run")
        self.assertEqual((result["resumed_from"], result["loss_scale"]), (4, 1))
        self.assertEqual(read_config("run")["precision"], "bf16")
        self.assertNotIn("opt_level", read_config("run"))


class Memory(CommandTest):
    def start(self, line):
        """The plan that a run starts with, its losses, and what it says."""
        done = self.triga(f"{line} --log-every 1 --json")
        plan = json.loads(done.stdout.splitlines()[0])
        return plan, logged(plan["out"], "loss"), done.stderr

    def least_limit(self, line):
        """Bytes that just hold the run as it is arranged, by bisection over what is refused."""
        low, high = 0, 1 << 24
        while high - low > 1024:
            middle = (low + high) // 2
            done = self.triga(f"{line} --memory-limit {middle}", status=None)
            low, high = (low, middle) if done.returncode == 0 else (middle, high)
        return high

    def test_recomputation_saves_memory_and_changes_no_loss(self):
        for flags in ("", "--precision bf16"):
            kept, losses, _ = self.start(f"{DEEP} {flags}")
            remade, same, _ = self.start(f"{DEEP} {flags} --recompute")
            self.assertEqual(same, losses)
            self.assertTrue(remade["recompute"] and read_config(remade["out"])["recompute"])
            self.assertLess(remade["activations_mib"], kept["activations_mib"])

    def test_a_limit_is_met_with_micro_batches_and_the_run_says_so(self):
        _, losses, _ = self.start(DEEP)
        limit = self.least_limit(f"{DEEP} --micro-batches 4 --recompute")
        plan, fitted, said = self.start(f"{DEEP} --memory-limit {limit}")
        self.assertGreater(plan["micro_batches"], 1)
        self.assertRegex(said, rf"to fit in .* in {plan['micro_batches']} micro-batches")
        self.assertNotIn("batch norm", said)
        self.assert_close(fitted, losses, 1e-5)

    def test_batch_norm_is_warned_of(self):
        line = "bench resnet18-cifar --batch-size 4 --seconds 0.001 --threads 1"
        lean = self.result(f"{line} --recompute")["planned_mib"]
        done = self.triga(f"{line} --memory-limit {int(lean * 2**20) - 1}")
        self.assertIn(
            "warning: batch norm will see at most 2 samples at a time, not 4", done.stderr
        )
        self.assertIn("batch 4 in 2 micro-batches", done.stdout)

    def test_what_cannot_fit_is_refused_with_its_parts(self):
        parts = ("may use 1", "parameters", "optimizer state", "activations", "workspace")
        run = self.train(base=MLP)
        for line in (
            MLP,
            f"eval {run}",
            f"predict {run} data/train-images-idx3-ubyte",
            "bench lenet",
        ):
            with self.subTest(line):
                self.refused(f"{line} --memory-limit 100K", *parts)


class Text(TextTest):
    def test_transformers_train_in_half_precision_with_recomputation(self):
        for line in (CLASSIFY, CAUSAL):
            exact = logged(self.trained(line), "loss")
            for flags in ("--precision bf16", "--opt-level O2 --loss-scale 1024 --devices 2"):
                half = logged(self.trained(line, f"--steps 6 {flags} --recompute"), "loss")
                self.assertNotEqual(half, exact)
                self.assert_close(half, exact, 2**-6)

    def test_generate_takes_a_precision_and_a_limit(self):
        run = self.trained(CAUSAL, "--steps 150 --lr 0.01 --batch-size 8")
        line = f"generate {run} --prompt one --temperature 0 --max-tokens 8"
        for flags in HALF:
            self.assertEqual(self.result(f"{line} {flags}")["text"], "one é, two")
        self.refused(f"{line} --memory-limit 1K", "parameters")
