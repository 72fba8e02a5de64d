"""--trace and --profile."""

import json
from pathlib import Path

from harness import TRAIN, CommandTest, repeatable


def events(path, category):
    everything = json.loads(Path(path).read_text())["traceEvents"]
    return [event for event in everything if event.get("cat") == category]


class Profiling(CommandTest):
    def test_recording_changes_nothing_in_a_run(self):
        flags = "--steps 12 --eval-every 2 --devices cpu:0-1"
        plain = self.train(flags)
        recorded = self.train(f"{flags} --trace new/trace.json --profile")
        self.assertEqual(repeatable(recorded), repeatable(plain))
        updates = [e for e in events("new/trace.json", "pass") if e["name"] == "update"]
        self.assertEqual(
            [(e["pid"], e["args"]["step"]) for e in updates],
            [(rank + 1, step) for rank in range(2) for step in range(1, 11)],
        )
        ends = events("new/trace.json", "communication")
        self.assertEqual([e["ph"] for e in ends], ["b", "e"] * max(len(ends) // 2, 1))

    def test_bench_holds_each_kernel_to_the_roofline(self):
        result = self.result("bench kernels --workload linear,lenet --batch-size 8 --seconds 0.01")
        kernels = {(k["workload"], k["op"], k["shapes"]): k for k in result["kernels"]}
        self.assertEqual({workload for workload, _, _ in kernels}, {"linear", "lenet"})
        product = kernels["linear", "matmul", "m 8 n 512 k 1024 NT +add"]
        self.assertEqual(product["calls"], 1)
        flops, size = 2 * 8 * 512 * 1024, 4 * (8 * 1024 + 512 * 1024 + 512 + 8 * 512)
        self.assertAlmostEqual(1e6 * product["gflops_per_s"] * product["ms"] / flops, 1)
        least = max(flops / result["peak_gflops_per_s"], size / result["peak_gb_per_s"]) / 1e6
        self.assertAlmostEqual(product["of_roofline"], least / product["ms"])

    def test_bench_kernels_refuses_what_it_would_ignore(self):
        self.refused("bench kernels --workload lenet,lnear", "did you mean linear?")
        self.refused("bench kernels --devices cpu:0-1", "one device")
        self.refused("bench kernels --devices reference --workload linear", "cpu")
        self.refused("bench kernels --recompute", "--recompute")
        self.refused("bench lenet --workload lenet", "--workload")

    def test_bench_gives_the_time_by_op(self):
        line = "bench linear --seconds 0.01 --batch-size 4 --devices cpu --profile --trace-steps 3"
        ops = {op["op"]: op for op in self.result(line)["profile"]}
        self.assertAlmostEqual(sum(op["share"] for op in ops.values()), 1, places=4)
        self.assertEqual(ops["sgd"]["calls"], 2)
        self.assertIsNone(ops["sgd"]["gflops_per_s"])
        flops = ops["matmul"]["gflops_per_s"] * ops["matmul"]["ms"] * 1e6
        self.assert_close([flops], [2 * 2 * (2 * 4 * 1024 * 512)], 1e-4)
        self.assertRegex(
            self.triga(f"{line} --inference").stdout, r"\npacked_product +2 .* GFLOP/s\n"
        )

    def test_what_cannot_work_is_refused_before_the_run(self):
        self.refused(f"{TRAIN} --trace data", "is a folder")
        self.refused(f"{TRAIN} --trace classes.txt/trace.json", "cannot write")
        self.refused(f"{TRAIN} --trace-steps 3", "does nothing")
        self.refused("bench linear --profile --precisions fp32,bf16", "not a study")
