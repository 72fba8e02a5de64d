"""`triga plan` and --parallel auto. What a prediction is worth is for bench/placements.py."""

import json
import shlex
from pathlib import Path

from harness import TRAIN, contents, read_config
from jobs import JobTest

BLOCKS = {"n_embd": 64, "n_layer": 4, "n_head": 4, "n_positions": 32, "vocab_size": 256}
GPT = f"plan --model gpt2 --model-config '{json.dumps(BLOCKS)}' --batch-size 64"

# One layer of 1,024 by 512, whose step is two products and whose gradient is 2 MiB and 2 KiB.
LINEAR = "plan --workload linear --batch-size 4096 --zero 0 --tp 1 --cluster cluster.json"
PRODUCT_FLOPS, GRADIENT_BYTES = 2 * 2 * 4096 * 1024 * 512, 4 * (1024 * 512 + 512)
INSTANT = {"memory_gb_per_s": 1e6, "link_gb_per_s": 1e6, "link_us": 0, "kernel_us": 0}


def describe(**figures):
    usual = {"gpu": "h100", "devices_per_host": 4, "fp32_tflops": 0.001, **INSTANT}
    Path("cluster.json").write_text(json.dumps({**usual, **figures}))


def grid_of(candidate):
    return candidate["dp"], candidate["tp"], candidate["pp"]


class Described(JobTest):
    def test_a_step_takes_its_products_at_the_rate_and_sends_a_ring_s_bytes(self):
        describe()
        result = self.result(LINEAR)
        self.assertFalse(result["calibrated"])
        self.assert_close([result["best"]["step_ms"]], [PRODUCT_FLOPS / 4 / 0.7e6], 1e-3)
        self.assert_close([result["best"]["traffic_mib"]], [1.5 * GRADIENT_BYTES / 2**20], 1e-3)

    def test_a_slow_network_is_waited_for(self):
        describe(hosts=2, devices_per_host=1, fp32_tflops=1e6, network_gb_per_s=0.001)
        best = self.result(LINEAR)["best"]
        for key in ("step_ms", "exchange_ms"):
            self.assert_close([best[key]], [GRADIENT_BYTES / 0.75e3], 1e-3)

    def test_a_pipeline_has_the_bubble_of_its_micro_batches(self):
        describe()
        best = self.result(f"{GPT} --cluster cluster.json --pp 4 --micro-batches 5")["best"]
        self.assertTrue(3 / 8 <= best["bubble"] < 3 / 8 + 0.15, best)  # its stages are not even

    def test_candidates_are_ranked_and_share_layers_only_within_a_host(self):
        result = self.result(f"{GPT} --cluster 2x2xa100")
        times = [candidate["step_ms"] for candidate in result["candidates"]]
        self.assertEqual((times, result["best"]), (sorted(times), result["candidates"][0]))
        expected = {(4, 1, 1), (2, 1, 2), (1, 1, 4), (2, 2, 1), (1, 2, 2)}
        self.assertEqual(set(map(grid_of, result["candidates"])), expected)
        self.assertIn("launch --nnodes 2 --nproc-per-node 2", result["best"]["command"])
        self.assertIn("nothing was measured", self.triga(f"{GPT} --cluster 2x2xa100").stdout)

    def test_what_does_not_fit_is_divided_or_refused(self):
        line = "plan --model gpt2 --cluster 4xh100 --batch-size 4"
        for candidate in self.result(f"{line} --memory-limit 1200M")["candidates"]:
            self.assertLessEqual(candidate["memory_mib"], 1200)
            self.assertTrue(candidate["dp"] < 4 or candidate["zero"] >= 2, candidate)
        self.refused(f"{line} --memory-limit 100M", "no placement fits in 100.0 MiB")

    def test_batch_norm_is_not_given_micro_batches(self):
        candidates = self.result("plan --model resnet18 --cluster 2xt4")["candidates"]
        self.assertEqual({candidate["micro_batches"] for candidate in candidates}, {1})

    def test_bad_requests(self):
        self.refused(f"{GPT} --cluster 8xh1000", "h1000", "h100")
        self.refused(f"{GPT} --cluster missing.json", "missing.json")
        self.refused(f"{GPT} --cluster 0x8xh100", "hosts")
        self.refused(f"{GPT} --cluster 99999x99999xh100", "devices")
        self.refused(f"{GPT} --cluster 8xt4 --precision tf32", "tf32_tflops")
        self.refused(f"{GPT} --cluster 8xt4 --devices 2", "--devices")
        self.refused(f"{GPT} --cluster 8xt4 --tp 3", "--tp 2 --pp 1")
        self.refused(f"{GPT} --cluster 8xt4 --seq-len 33", "33")
        self.refused(f"{GPT} --cluster 8xt4 --momentum 0.9", "momentum")
        for figures, word in [({"host": 2}, '"hosts"'), ({"hosts": "2"}, "a number")]:
            describe(**figures)
            self.refused(LINEAR, word)


class Present(JobTest):
    def test_each_command_runs_in_the_memory_that_was_predicted(self):
        result = self.result("plan --workload lenet --devices 2 --batch-size 8 --precision bf16")
        self.assertEqual(set(map(grid_of, result["candidates"])), {(2, 1, 1), (1, 2, 1), (1, 1, 2)})
        for candidate in result["candidates"]:
            line = shlex.join(shlex.split(candidate["command"])[1:])
            both = self.result(f"{line} --seconds 0.01")["planned_mib"]
            self.assertTrue(both / 2 <= candidate["memory_mib"] < both)
            if candidate["dp"] == 2 and candidate["zero"] == 0:
                self.assertEqual(candidate["memory_mib"], both / 2)

    def test_a_transformer_s_kernels_take_the_stand_in_operands(self):
        for model in ("gpt2-tiny", "bert-tiny", "bert-tiny --task mlm"):
            line = f"plan --model {model} --devices 2 --batch-size 2 --seq-len 8"
            self.assertTrue(all(c["step_ms"] > 0 for c in self.result(line)["candidates"]))

    def test_a_run_records_its_choice_and_keeps_it(self):
        line = f"{TRAIN} --devices 2 --steps 6 --log-every 1 --parallel auto --out run --resume"
        self.assertIn("took the best", self.triga(f"{line} --stop-after 3").stderr)
        chosen = read_config("run")
        self.assertNotIn("parallel", chosen)
        self.assertNotIn("took the best", self.triga(line).stderr)
        self.assertEqual(read_config("run"), chosen)
        again = self.result("train --config run")["out"]
        self.assertEqual(contents(again)["model.safetensors"], contents("run")["model.safetensors"])
        self.assert_same_run("run", self.train("--steps 6"))
        self.refused(f"{TRAIN} --parallel auto --batch-size-per-device 2", "--batch-size")

    def test_processes_choose_together(self):
        run = self.launched(f"{TRAIN} --steps 6 --log-every 1 --parallel auto", 2)["out"]
        self.assert_same_run(run, self.train("--steps 6"))
