"""The command on a machine with GPUs, which are simulated."""

import os
import unittest
from unittest import mock

from harness import TRAIN, logged, read_config
from jobs import JobTest

STEPS = "--steps 3 --batch-size 6"


def machine(**variables):
    return mock.patch.dict(os.environ, variables)


@unittest.skipUnless("TRIGA_MODULE_PATH" in os.environ, "CTest has named no simulated module")
class OnGpus(JobTest):
    def setUp(self):
        super().setUp()
        gpus = machine(CUDA_VISIBLE_DEVICES="0,1")
        gpus.start()
        self.addCleanup(gpus.stop)

    def test_each_gpu_is_described(self):
        with machine(TRIGA_SIM_CAPABILITY="90,75", TRIGA_SIM_MEMORY="8192,4096"):
            found, text = self.result("devices"), self.triga("devices").stdout
        self.assertEqual(found["unavailable"], [])
        self.assertEqual(
            [(gpu["name"], gpu["kernels"], gpu["total_memory"]) for gpu in found["devices"][:2]],
            [("cuda:0", "sm_90", 8 << 30), ("cuda:1", "sm_75", 4 << 30)],
        )
        self.assertRegex(text, r"(?s)cuda:0.*of 8.0 GiB.*9\.0.*bf16.*cuda:1.*7\.5.*fp16 int8\n")

    def test_a_gpu_that_is_too_old_does_not_hide_the_others(self):
        with machine(TRIGA_SIM_CAPABILITY="61,80"):
            found = self.result("devices")
            self.refused("devices --devices cuda:0", "sm_61", "sm_75")
        self.assertEqual(found["devices"][0]["name"], "cuda:1")
        self.assertIn("sm_61", found["unavailable"][0])

    def test_the_reason_for_having_no_gpu_is_given(self):
        for variables, reason in [
            ({"TRIGA_SIM_DRIVER": "11040"}, "update the driver"),
            ({"CUDA_VISIBLE_DEVICES": "9"}, "CUDA_VISIBLE_DEVICES"),
        ]:
            with machine(**variables):
                self.assertIn(reason, self.triga("devices").stdout)
                self.refused(f"{TRAIN} --devices cuda", reason)
                self.assertRegex(self.triga(f"{TRAIN} {STEPS}").stderr, f"using the CPU.*{reason}")

    def test_a_gpu_that_is_not_there_is_refused(self):
        self.refused(f"{TRAIN} --devices cuda:2", "no cuda:2", "cuda:1")

    def test_auto_takes_the_gpus_and_says_so(self):
        self.assertIn("cuda:0, cuda:1", self.triga(f"{TRAIN} {STEPS} --out run").stderr)
        self.assertEqual(read_config("run")["devices"], "cuda:0,1")
        self.assertIn("using cuda:0, cuda:1", self.triga("eval run").stderr)
        self.assertNotIn("using", self.triga("eval run --devices cuda:1").stderr)

    def test_a_run_in_tf32_is_near_the_cpu_s_and_is_scored_without_a_gpu(self):
        expected = self.train(f"{STEPS} --devices cpu")
        run = self.train(f"{STEPS} --devices cuda:0 --precision tf32")
        self.assert_close(logged(run, "loss"), logged(expected, "loss"), 2**-9)
        with machine(CUDA_VISIBLE_DEVICES=""):
            self.assert_close([self.result(f"eval {run}")["loss"]], logged(run, "val_loss"), 2**-9)

    def test_bench_reports_the_gpu_and_its_memory(self):
        with machine(CUDA_VISIBLE_DEVICES="1"):
            result = self.result("bench linear --batch-size 2 --seconds 0.01")
        self.assertEqual(result["devices"], "cuda:0")
        self.assertGreaterEqual(result["peak_device_mib"], result["planned_mib"])

    def test_servers_balancing_and_a_chosen_placement_give_the_cpu_s_run(self):
        steps = "--steps 9 --batch-size 6 --optimizer sgd --lr 0.05 --momentum 0.9"
        expected = self.train(f"{steps} --devices cpu")
        for flags in ("--ps sync", "--ps async --staleness 0", "--balance", "--parallel auto"):
            with self.subTest(flags):
                self.assert_same_run(self.train(f"{steps} {flags}"), expected)
        run = self.launched(f"{TRAIN} {steps} --log-every 1 --devices cpu,cuda:0 --balance", 2)
        self.assert_same_run(run["out"], expected)
