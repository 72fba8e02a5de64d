"""`triga eval`, `inspect`, `bench` and `devices`."""

import ctypes
import math
import os
import shutil
import unittest
from unittest import mock

from harness import DATA, TRAIN, CommandTest, write_images, write_linear, write_weights


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


class Eval(CommandTest):
    def test_the_scores_of_a_model_that_always_answers_class_1(self):
        write_linear("w.safetensors", bias=[0, math.log(2), 0])
        for flags in ("", "--devices 4 --batch-size 7", "--micro-batches 2"):
            scores = self.result(f"eval linear --weights w.safetensors {DATA} {flags}")
            self.assertEqual((scores["samples"], scores["recall"]), (60, [0, 1, 0]))
            self.assert_close(
                [scores["loss"], scores["accuracy"], scores["macro_f1"]],
                [(2 * math.log(4) + math.log(2)) / 3, 1 / 3, 0.5 / 3],
            )
        self.assertIn("33.33%", self.triga(f"eval linear --weights w.safetensors {DATA}").stdout)

    def test_a_run_is_scored_on_its_own_validation_part_however_it_is_named(self):
        result = self.result(f"{TRAIN} --seed 9 --val-split 0.3 --label-smoothing 0.1 --out run")
        shutil.copytree("data", "moved")
        for model in (
            "run",
            "run/ --data ./data/",
            "run/model.safetensors --data data",
            "linear --weights run --data data",
            "run --data moved --split val",
        ):
            scores = self.result(f"eval {model}")
            self.assertEqual(scores["samples"], 18)
            self.assert_close([scores["loss"]], [result["val_loss"]])

    def test_train_and_val_make_up_all(self):
        self.triga(f"{TRAIN} --out split")
        write_images("data", 9, prefix="t10k", seed=1)
        self.triga(f"{TRAIN} --out held")
        train, val, whole = (self.result(f"eval held --split {s}") for s in ("train", "val", "all"))
        self.assertEqual([train["samples"], val["samples"], whole["samples"]], [60, 9, 69])
        self.assert_close([69 * whole["loss"]], [60 * train["loss"] + 9 * val["loss"]])
        self.assertEqual(self.result("eval split --split train")["samples"], 54)

    def test_other_data_than_the_run_s_is_scored_whole(self):
        write_images("other", 12, seed=1)
        self.assertEqual(self.result(f"eval {self.train()} --data other")["samples"], 12)

    def test_a_run_with_validation_data_is_scored_on_that(self):
        write_images("other", 12, seed=1)
        run = self.train("--val-data other")
        self.assertEqual(self.result(f"eval {run} --split val")["samples"], 12)
        self.assertEqual(self.result(f"eval {run} --split train")["samples"], 60)

    def test_a_weights_file_alone_needs_data_and_has_no_split(self):
        shutil.copy(f"{self.train()}/model.safetensors", "alone.safetensors")
        self.assertEqual(self.result("eval alone.safetensors --data data")["samples"], 60)
        self.refused("eval alone.safetensors", "--data is missing")
        self.refused("eval alone.safetensors --data data --split val", "--split all")

    def test_random_weights_get_a_warning(self):
        self.assertIn("random weights", self.triga("eval linear --data data").stderr)


class Inspect(CommandTest):
    def test_lenet_has_the_layers_of_its_original(self):
        found = self.result("inspect lenet")
        sizes = {"conv1": 10 * 20, "conv2": 501 * 50, "fc1": 801 * 128, "fc2": 129 * 10}
        self.assertEqual({x["name"]: x["parameters"] for x in found["layers"] if x["name"]}, sizes)
        self.assertEqual(found["parameters"], sum(sizes.values()))
        self.assertRegex(
            self.triga("inspect lenet").stdout, r"conv1 +conv2d +\[batch, 20, 26, 26\]"
        )

    def test_a_run_shows_layers_tensors_and_metadata(self):
        found = self.result(f"inspect {self.train()}")
        self.assertIn({"name": "weight", "dtype": "F32", "shape": [3, 36]}, found["tensors"])
        self.assertEqual(found["layers"][-1]["output_shape"], [None, 3])
        self.assertTrue(any(key.startswith("triga.") for key in found["metadata"]))

    def test_any_safetensors_file_shows_its_tensors(self):
        write_weights("w.safetensors", {"a": ([2, 3], [0] * 6), "b": ([], [1])}, {"format": "pt"})
        text = self.triga("inspect w.safetensors").stdout
        self.assertRegex(text, r"(?s)a +F32 +\[2, 3\].*format: pt.*7 parameters")

    def test_a_model_larger_than_memory_can_be_described(self):
        found = self.result("""inspect mlp --model-config '{"hidden": [2000000, 2000000]}'""")
        self.assertGreater(found["parameters"], 4 * 10**12)


class Bench(CommandTest):
    def test_the_figures_agree_with_each_other(self):
        for flags, batch in [("linear", 64), ("lenet --batch-size-per-device 2 --devices 2", 4)]:
            result = self.result(f"bench {flags} --seconds 0.01")
            self.assertEqual(result["batch_size"], batch)
            self.assert_close([result["samples_per_s"] * result["step_ms"]], [1000 * batch])
            self.assertGreater(result["peak_rss_mib"], 1)

    def test_inference_needs_less_memory_than_training(self):
        line = "bench lenet --seconds 0.01 --batch-size 4"
        training, inference = self.result(line), self.result(f"{line} --inference")
        self.assertLess(inference["planned_mib"], training["planned_mib"])
        self.assertIn("inference", self.triga(f"{line} --inference").stdout)

    def test_a_batch_too_large_for_memory_is_refused(self):
        self.refused("bench lenet --batch-size 2000000000", "memory")


class Devices(CommandTest):
    def test_each_kind_and_transport_is_listed(self):
        found = self.result("devices")
        names = {device["name"] for device in found["devices"]}
        self.assertLessEqual({"cpu:0", "reference:0"}, names)
        self.assertIn("threads", found["backends"])
        self.assertRegex(self.triga("devices").stdout, r"(?s)cpu:0.*free.*threads")

    def test_the_want_of_a_gpu_is_explained(self):
        reason = self.result("devices")["unavailable"][0]
        self.assertIn("CUDA_VISIBLE_DEVICES", reason)
        self.assertIn(reason, self.triga("devices").stdout)
        self.refused("bench linear --devices cuda", reason)

    @unittest.skipIf(has_driver(), "this machine has an NVIDIA driver")
    def test_the_want_of_a_driver_is_explained(self):
        with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES="0"):
            self.refused("bench linear --devices cuda", "no NVIDIA driver", "libcuda.so.1")
            self.assertEqual(self.result("bench linear --seconds 0.01")["devices"], "cpu:0")

    def test_a_list_is_expanded(self):
        found = self.result("devices --devices cpu:1-3")["devices"]
        self.assertEqual([device["name"] for device in found], ["cpu:1", "cpu:2", "cpu:3"])
