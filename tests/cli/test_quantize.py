"""`triga quantize`, the commands that take its result, and training for it."""

from pathlib import Path

from harness import (
    DATA,
    TRAIN,
    CommandTest,
    contents,
    logged,
    read_weights,
    write_images,
    write_weights,
)
from texts import CAUSAL, CLASSIFY, TextTest

MLP = f"train --model mlp {DATA} --val-split 0.4 --steps 30 --batch-size 12"


class Quantize(CommandTest):
    def test_the_result_is_smaller_and_every_command_takes_it(self):
        run = self.train(base=MLP)
        for mode in ("dynamic", "static"):
            result = self.result(f"quantize {run} --mode {mode} --out {mode}")
            self.assertEqual(result["samples"], 24)
            self.assertEqual(result["loss_before"], self.result(f"eval {run}")["loss"])
            self.assertEqual(result["loss_after"], self.result(f"eval {mode}")["loss"])
            self.assertNotEqual(result["loss_after"], result["loss_before"])
            self.assertEqual(result["accuracy_after"], 1)
            self.assertEqual(result["bytes_after"], Path(mode, "model.safetensors").stat().st_size)
            self.assertLess(result["bytes_after"], 0.3 * result["bytes_before"])
            self.assertEqual(
                self.result(f"predict {mode} data/train-images-idx3-ubyte")["label"], "c"
            )
            shown = self.result(f"inspect {mode} --precision int8")
            self.assertEqual(shown["parameters"], self.result(f"inspect {run}")["parameters"])
            self.assertIn("integer_product", [op["op"] for op in shown["ops"]])

    def test_each_way_to_calibrate_gives_other_scales(self):
        run = self.train(base=MLP)
        files = set()
        for flags in ("--ranges min-max", "--percentile 90", "--calibration-samples 1"):
            self.triga(f"quantize {run} {flags} --out small --overwrite")
            files.add(Path("small/model.safetensors").read_bytes())
        self.assertEqual(len(files), 3)

    def test_a_budget_that_cannot_be_met_fails_and_writes_nothing(self):
        # All that tells the classes apart is lost beside one large weight, which is alike for all.
        weight = [1e4 if i == 0 else (i % 3 == c) / 100 for c in range(3) for i in range(36)]
        write_weights("w.safetensors", {"weight": ([3, 36], weight), "bias": ([3], [0] * 3)})
        line = f"quantize linear --weights w.safetensors {DATA} --out small"
        self.assertIn("no layer can be INT8", self.triga(f"{line} --max-drop 5", status=1).stderr)
        self.assertFalse(Path("small").exists())
        self.assertEqual(self.result(f"{line} --max-drop 100")["samples"], 30)

    def test_nothing_is_lost_and_no_flag_is_ignored(self):
        run = self.train()
        self.triga(f"quantize {run} --out small")
        self.refused(f"quantize {run}", "--out")
        self.refused(f"quantize {run} --out small", "--overwrite")
        self.refused(f"quantize {run} --out {run} --overwrite", "would be lost")
        self.refused(
            f"quantize {run} --out other --mode dynamic --ranges mse", "calibrates nothing"
        )
        self.refused(f"quantize {run} --out other --ranges mse --percentile 99", "percentile")
        self.refused(f"quantize {run} --out other --precision bf16", "half precision")
        self.refused("quantize small --out other", "INT8 already")
        self.refused(f"train --model small {DATA}", "cannot be trained")
        self.refused(f"{TRAIN} --precision int8", "--qat")
        self.refused(f"eval {run} --precision int8", "triga quantize")
        self.refused(f"{TRAIN} --qat --devices cpu:0-1 --tp 2", "data parallel")
        self.refused("bench lenet --precision int8", "--inference")
        self.refused(f"quantize {run} --out classes.txt/small", "cannot write")
        self.refused(f"quantize {run} --out new/small --eval-samples 1 --max-drop 1", "only one")
        self.refused(f"{TRAIN} --prune 0.5 --freeze weight", "nothing to prune")

    def test_samples_that_were_seen_are_not_taken_for_held_out_ones(self):
        run = self.train(base=MLP)
        self.refused(f"quantize {run} --mode static --val-data data --out a", "both calibrate")
        self.assertIn("trained on", self.triga(f"quantize {run} --val-data data --out a").stderr)
        whole = self.train("--val-split 0")
        self.assertIn("trained on", self.triga(f"quantize {whole} --out b").stderr)

        before = self.result(f"eval {run}")
        Path("data").rename("moved")
        result = self.result(f"quantize {run} --data moved --out c")
        self.assertEqual((result["samples"], result["loss_before"]), (24, before["loss"]))

    def test_the_suggested_command_works_without_a_run(self):
        done = self.triga(f"quantize mlp {DATA} --out small")
        self.triga(done.stdout.rpartition("To score it: triga ")[2].strip())
        done = self.triga("quantize lenet --mode dynamic --out other")
        self.assertEqual(done.stderr.count("random weights"), 1)
        self.assertNotIn("eval", done.stdout)

    def test_a_regression_reports_its_error_in_the_targets_units(self):
        Path("t.csv").write_text("x,y\n" + "".join(f"{i},{i * 100.5}\n" for i in range(60)))
        run = self.train("--steps 5", base="train --model mlp --data t.csv --target y")
        result = self.result(f"quantize {run} --out small")
        self.assertEqual(result["rmse_before"], self.result(f"eval {run}")["rmse"])
        self.assertEqual(result["rmse_after"], self.result("eval small")["rmse"])

    def test_aware_and_pruned_training_resumes_to_the_same_bits(self):
        write_images("data", 12, prefix="t10k", seed=1)
        line = f"train --model mlp {DATA} --steps 20 --batch-size 12 --qat --prune 0.5 --resume"
        self.triga(f"{line} --out whole")
        self.triga(f"{line} --out parts --stop-after 8")
        self.refused(f"{line} --out parts --prune 0.6", "prune")
        self.triga(f"{line} --out parts")
        self.assertEqual(
            contents("parts")["model.safetensors"], contents("whole")["model.safetensors"]
        )
        weights = [
            w for name, all in read_weights("whole").items() if "weight" in name for w in all
        ]
        self.assertAlmostEqual(weights.count(0) / len(weights), 0.5, places=3)
        result = self.result("quantize whole --out small")
        self.assertEqual(result["mode"], "static")
        self.assert_close([result["loss_after"]], [result["loss_before"]], 1e-2)

    def test_ranges_keep_up_with_new_weights_that_change_fast(self):
        line = f"train --model mlp {DATA} --steps 12 --batch-size 12 --lr 0.01 --log-every 1"
        floats, aware = (logged(self.train(flags, base=line), "loss") for flags in ("", "--qat"))
        self.assertLess(floats[-1], 0.1)
        self.assertLess(max(abs(a - b) for a, b in zip(floats, aware, strict=True)), 0.1)

    def test_bench_times_int8(self):
        for workload in ("lenet", "linear"):
            line = f"bench {workload} --inference --batch-size 2 --seconds 0.01"
            small = self.result(f"{line} --precision int8")
            self.assertEqual(small["precision"], "int8")
            self.assertLess(small["parameters_mib"], self.result(line)["parameters_mib"] / 3)


class Text(TextTest):
    def test_models_of_text_are_quantized_and_generate(self):
        for base, mode in ((CLASSIFY, "static"), (CAUSAL, "dynamic")):
            run = self.train("--steps 5", base=base)
            result = self.result(f"quantize {run} --mode {mode} --out {mode}")
            self.assert_close([result["loss_after"]], [result["loss_before"]], 0.01)
        text = self.result("generate dynamic --prompt one --max-tokens 4 --temperature 0")["text"]
        self.assertTrue(text.startswith("one") and len(text) > 3)

    def test_calibrating_on_short_samples_leaves_the_models_own_length(self):
        run = self.train("--steps 2", base=CAUSAL)
        Path("other.txt").write_text("one two three " * 40)
        self.triga(f"quantize {run} --data other.txt --mode static --seq-len 4 --out small")
        self.assertEqual(
            self.result("eval small")["samples"], self.result(f"eval {run}")["samples"]
        )
