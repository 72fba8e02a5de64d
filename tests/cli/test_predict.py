"""`triga predict`."""

import json
import math
import os
import resource
import signal
import subprocess
from pathlib import Path

from harness import DEADLINE, CommandTest, command, read_weights, write_weights
from samples import price, read_table, write_photos, write_points, write_table


class PredictTest(CommandTest):
    def predictions(self, line):
        return [
            json.loads(text) for text in self.triga(f"predict {line} --json").stdout.splitlines()
        ]


class Images(PredictTest):
    def setUp(self):
        super().setUp()
        write_photos("photos")
        self.triga("train --model linear --data photos --epochs 20 --val-split 0 --out run")

    def test_each_image_gets_its_class_by_name_in_the_order_given(self):
        write_photos("new", count=2, side=13, seed=1)
        for flags in ("", "--batch-size 1", "--batch-size 3 --devices 2"):
            found = self.predictions(f"run new/red/1.png new/blue new/green/0.png {flags}")
            inputs = ["new/red/1.png", "new/blue/0.png", "new/blue/1.png", "new/green/0.png"]
            self.assertEqual([line["input"] for line in found], inputs)
            self.assertEqual([line["label"] for line in found], ["red", "blue", "blue", "green"])
        self.assertRegex(
            self.triga("predict run new/red/1.png").stdout, r"\Anew/red/1.png +red .*%\n\Z"
        )

    def test_the_probability_is_the_softmax_of_the_logits(self):
        logits = [0, math.log(5), math.log(2)]
        width = len(read_weights("run")["weight"]) // 3
        write_weights(
            "w.safetensors", {"weight": ([3, width], [0] * 3 * width), "bias": ([3], logits)}
        )
        (line,) = self.predictions("run photos/red/0.png --weights w.safetensors --logits")
        self.assertEqual(line["label"], "green")
        self.assert_close([line["probability"], *line["logits"]], [5 / 8, *logits])

    def test_images_are_read_as_eval_reads_them(self):
        self.triga(
            "train --model linear --data photos --image-size 5 --val-resize 7 --steps 1 --out odd"
        )
        for model in ("odd", "linear --weights odd"):
            losses = []
            for line in self.predictions(f"{model} photos --logits"):
                truth = ["blue", "green", "red"].index(Path(line["input"]).parent.name)
                losses.append(math.log(sum(map(math.exp, line["logits"]))) - line["logits"][truth])
            loss = self.result("eval odd --split all")["loss"]
            self.assert_close([sum(losses) / len(losses)], [loss], 1e-5)

    def test_a_file_of_classes_renames_them(self):
        self.assertEqual(self.predictions("run photos/red --classes classes.txt")[0]["label"], "c")
        Path("two.txt").write_text("a\nb\n")
        self.refused("predict run photos --classes two.txt", "two.txt", "2", "3")

    def test_a_bad_image_ends_it_after_those_before_unless_it_is_skipped(self):
        Path("photos/green/1.png").write_bytes(Path("photos/green/1.png").read_bytes()[:60])
        done = self.triga("predict run photos", status=2)
        self.assertEqual(len(done.stdout.splitlines()), 5)
        self.assertIn("photos/green/1.png", done.stderr)
        done = self.triga("predict run photos --skip-bad")
        self.assertEqual(len(done.stdout.splitlines()), 11)
        self.assertIn("photos/green/1.png", done.stderr)

    def test_what_is_missing_or_does_not_apply_is_refused(self):
        self.refused("predict run", "INPUT is missing")
        self.refused("predict run photos nowhere", "nowhere")
        self.refused("predict run photos --keep-columns", "--keep-columns")
        self.refused("predict run photos --out p.json", ".csv")
        self.refused("predict run photos --out no/p.csv", "no/p.csv")
        Path("folder.csv").mkdir()
        self.refused("predict run photos --out folder.csv", "folder.csv")


class Rows(PredictTest):
    def setUp(self):
        super().setUp()
        write_points("points.csv", "side")
        self.triga("train --model linear --data points.csv --target side --epochs 50 --out run")

    def write_many(self, count):
        write_table("many.csv", ["x", "y"], [[1.5, 0.5]] * count)

    def test_a_regression_gives_values_in_the_target_s_units(self):
        write_points("prices.csv", "price")
        self.triga(
            "train --model linear --data prices.csv --target price --weight-decay 0 --out fit"
        )
        write_table("new.csv", ["y", "x"], [[0.5, 1.5], [0.25, -1]])
        expected = [price(1.5, 0.5), price(-1, 0.25)]
        self.assert_close(
            [line["value"] for line in self.predictions("fit new.csv")], expected, 1e-4
        )
        self.triga("predict fit new.csv --out p.csv")
        header, *rows = read_table("p.csv")
        self.assertEqual(header, ["input", "value"])
        self.assert_close([float(row[1]) for row in rows], expected, 1e-4)
        self.refused("predict fit new.csv --logits", "--logits")

    def test_columns_are_kept_by_name_across_tables(self):
        write_table("a.csv", ["x", "y", "label"], [["-1.5", "0", 'é, "one"\ntwo']])
        write_table("b.csv", ["label", "y", "x"], [["three", "1", "1.5"]])
        self.triga("predict run a.csv b.csv --keep-columns --logits --out p.csv")
        header, first, second = read_table("p.csv")
        own = ["input", "label", "probability", "logit_0", "logit_1"]
        self.assertEqual(header, [*own, "x", "y", "input_label"])
        self.assertEqual([first[1], *first[5:]], ["left", "-1.5", "0", 'é, "one"\ntwo'])
        self.assertEqual([second[1], *second[5:]], ["right", "1.5", "1", "three"])
        (line,) = self.predictions("run b.csv --keep-columns")
        self.assertEqual(line["columns"], {"label": "three", "y": "1", "x": "1.5"})
        done = self.triga("predict run a.csv points.csv --keep-columns --out q.csv", status=2)
        self.assertIn("points.csv", done.stderr)

    def test_no_cell_is_a_formula_and_numbers_stay_numbers(self):
        formulas = ["=1+1", "+A1", "-A1", "-e5", "-1+2", "@SUM(A1)", "\uff1d1", "-2e", "=1,2"]
        harmless = ["-1", "-1.5e-3", "+2", "-.5", "-1,5", "a=b", "it's"]
        write_table("=odd.csv", ["x", "y", "=note"], [[1, 0, text] for text in formulas + harmless])
        self.triga("predict run =odd.csv --keep-columns --out p.csv")
        header, *rows = read_table("p.csv")
        self.assertEqual(header[-1], "'=note")
        self.assertEqual([row[-1] for row in rows], [f"'{text}" for text in formulas] + harmless)
        self.assertTrue(rows[0][0].startswith("'=odd.csv"))

    def test_a_failure_leaves_the_old_file_and_no_other(self):
        self.write_many(2000)
        Path("bad.csv").write_text("x,y\n1,0\nlots,0\n")
        Path("p.csv").write_text("old")
        before = sorted(os.listdir())

        def fill_the_disk():
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

        self.assertIn("bad.csv", self.triga("predict run many.csv bad.csv --out p.csv", 2).stderr)
        done = self.triga("predict run many.csv --out p.csv", 1, preexec_fn=fill_the_disk)
        self.assertIn("p.csv", done.stderr)
        self.assertEqual((sorted(os.listdir()), Path("p.csv").read_text()), (before, "old"))
        self.refused("predict run many.csv --out ./many.csv", "input")

    def test_a_signal_leaves_no_file(self):
        self.write_many(20000)  # more than a pipe holds, so it cannot finish first
        before = sorted(os.listdir())
        line = command("predict run many.csv --out p.csv --json")
        with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            process.terminate()
            self.assertEqual(process.wait(DEADLINE), 128 + signal.SIGTERM)
        self.assertEqual(sorted(os.listdir()), before)

    def test_a_reader_that_goes_away_ends_it(self):
        self.write_many(20000)
        with open("many.csv", "a") as file:
            file.write("never,reached\n")
        with subprocess.Popen(command("predict run many.csv"), stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            process.stdout.close()
            self.assertEqual(process.wait(DEADLINE), 0)
