"""`triga bench` over precisions, batch sizes and device counts, and on the workloads of text."""

import csv
import os
import signal
import subprocess
import unittest
from pathlib import Path

from harness import DATA, DEADLINE, CommandTest, command, read_config
from pages import Page, plotted

LENET = "bench lenet --seconds 0.001 --threads 1"
LINEAR = "bench linear --seconds 0.001"


def table(folder):
    with Path(folder, "study.csv").open() as file:
        return list(csv.DictReader(file))


class Study(CommandTest):
    def test_the_table_and_the_plots_hold_every_cell(self):
        found = self.result(f"{LENET} --precisions fp32,bf16 --batch-sizes 2,16 --out a/b")["cells"]
        grid = [("fp32", 2), ("bf16", 2), ("fp32", 16), ("bf16", 16)]
        self.assertEqual([(cell["precision"], cell["batch_size"]) for cell in found], grid)
        for key in ("step_ms", "peak_rss_mib", "planned_mib"):
            self.assert_close([float(row[key]) for row in table("a/b")], [c[key] for c in found])
        self.assertLess(found[3]["activations_mib"], found[2]["activations_mib"])
        for series, cells in zip(plotted("a/b/memory.svg"), (found[::2], found[1::2]), strict=True):
            self.assert_close(series, [cell["peak_rss_mib"] for cell in cells], 0.01)
        self.assertEqual(list(map(len, plotted("a/b/time.svg"))), [2, 2])
        self.assertFalse(Path("a/b/accuracy.svg").exists())

    def test_a_cell_s_peak_is_not_that_of_the_cell_before(self):
        wide, half = self.result(f"{LENET} --precisions fp32,bf16 --batch-size 128")["cells"]
        saved = wide["planned_mib"] - half["planned_mib"]
        self.assertGreater(saved, 4)
        self.assertGreater(wide["peak_rss_mib"] - half["peak_rss_mib"], saved / 2)

    def test_accuracy_is_that_of_a_run_with_the_same_flags(self):
        Path("data").rename("a<&b")
        flags = f"{DATA} --data 'a<&b' --steps 4 --seed 3 --batch-size 8"
        cells = self.result(f"{LINEAR} --precisions fp32,fp16 {flags} --out study")["cells"]
        for cell in cells:
            alone = self.result(f"train --model linear {flags} --precision {cell['precision']}")
            self.assertEqual(
                read_config(f"study/runs/{cell['precision']}-8"), read_config(alone["out"])
            )
            for key in ("val_accuracy", "val_loss"):
                self.assertEqual(cell[key], alone[key])
        shown = [values[0] for values in plotted("study/accuracy.svg")]
        self.assert_close(shown, [100 * cell["val_accuracy"] for cell in cells], 0.01)

        self.refused(f"{LINEAR} --out study", "--overwrite")
        self.triga(f"{LINEAR} --out study --overwrite")
        self.assertEqual(len(table("study")), 1)
        self.assertFalse(Path("study/accuracy.svg").exists())

    def test_a_scaling_study_compares_each_count_with_the_fewest_devices(self):
        line = f"{LINEAR} --device-counts 1,2,4 --precisions fp32,bf16 --batch-size 8 --out study"
        found = self.result(line)
        cells = found["cells"]
        lists = [devices for devices in ("cpu:0", "cpu:0-1", "cpu:0-3") for _ in range(2)]
        self.assertEqual([(c["devices"], c["batch_size"]) for c in cells], [(d, 8) for d in lists])
        self.assertEqual(
            found["threads"], max(self.result("devices")["devices"][0]["cores"] // 4, 1)
        )
        speedups = [c["samples_per_s"] / cells[i % 2]["samples_per_s"] for i, c in enumerate(cells)]
        self.assert_close([cell["speedup"] for cell in cells], speedups)
        self.assert_close([c["efficiency"] * c["device_count"] for c in cells], speedups)
        for shown, speedup in zip(plotted("study/speedup.svg")[1], speedups[1::2], strict=True):
            self.assertAlmostEqual(shown, speedup, delta=1e-3 * max(speedups))
        header, *rows = Page("study/report.html").table("figures")
        self.assertEqual([row[header.index("Devices")] for row in rows], list("112244"))

    def test_a_batch_that_is_given_per_device_grows_with_them(self):
        flags = f"--batch-size-per-device 3 --devices cpu:2-5 {DATA} --steps 1 --out study"
        cells = self.result(f"{LINEAR} --device-counts 1,3 {flags}")["cells"]
        found = [(cell["devices"], cell["batch_size"]) for cell in cells]
        self.assertEqual(found, [("cpu:2", 3), ("cpu:2,3,4", 9)])
        self.assertEqual(read_config("study/runs/fp32-3-3")["batch_size"], 9)

    def test_a_level_goes_to_the_precisions_that_have_it(self):
        cells = self.result(f"{LINEAR} --precisions fp32,fp16,fp16-true --opt-level O2")["cells"]
        self.assertEqual([cell.get("opt_level") for cell in cells], [None, "O2", None])

    def test_a_cell_that_does_not_fit_is_a_row_with_the_reason(self):
        done = self.triga(f"{LINEAR} --batch-sizes 2,2000000000 --memory-limit 64M --out study")
        self.assertRegex(done.stdout, r"\n +2  fp32 +\d.*\n2000000000  fp32 +- .*failed: .*memory")
        self.assertEqual([bool(row["error"]) for row in table("study")], [False, True])
        self.assertEqual(list(map(len, plotted("study/time.svg"))), [1])

    def test_a_signal_ends_the_cell_too_and_keeps_those_that_are_done(self):
        line = command("bench linear --seconds 3 --batch-sizes 1,2,3,4,5,6,7,8,9 --out study")
        with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            process.stderr.readline()
            process.terminate()
            process.communicate(timeout=DEADLINE)
        self.assertEqual(process.returncode, 128 + signal.SIGTERM)
        self.assertIn(len(table("study")), range(1, 9))

    def test_bad_input_is_refused_and_nothing_is_written(self):
        for flags, words in [
            ("--precisions fp32,bf15", "did you mean bf16?"),
            ("--precisions fp32,", "is empty"),
            ("--precisions bf16,BF16", "bf16 twice"),
            ("--precisions bf16 --precision fp16", "contradict"),
            ("--precisions fp32 --opt-level O2", "suits none"),
            ("--batch-sizes 4,2", "increasing"),
            ("--batch-sizes 4 --batch-size-per-device 2", "global batches"),
            ("--device-counts 1,4 --devices cpu:0-1", "only 2 devices"),
            ("--device-counts 1,257", "only 256 devices"),
            ("--epochs 2", "does nothing without --data"),
            ("--data data", "needs --out"),
            ("--data missing --out a/b", "missing"),
            ("--data data --inference --out a", "--inference"),
            ("--precisions fp32,bf16 --devices cpo --out a", "--devices"),
            ("--out classes.txt", "Not a directory"),
            ("--overwrite", "without --out"),
        ]:
            with self.subTest(flags):
                self.refused(f"{LINEAR} {flags}", words)


@unittest.skipIf(os.environ.get("TRIGA_SANITIZE"), "minutes under a sanitizer")
class Transformers(CommandTest):
    def test_bert_and_gpt2_have_the_sizes_of_their_originals(self):
        for line, parameters in [("bert", 109_483_778), ("gpt2 --inference", 124_439_808)]:
            with self.subTest(line):
                result = self.result(
                    f"bench {line} --batch-size 1 --seconds 0.001 --threads 1", timeout=4 * DEADLINE
                )
                self.assert_close([result["parameters_mib"] * 2**20], [4 * parameters], 1e-4)
                self.assertEqual((result["batch_size"], result["steps"]), (1, 3))
