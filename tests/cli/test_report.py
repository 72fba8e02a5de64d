"""A run's report.html, summary.json and speed.jsonl, and `triga report`."""

import json
import os
import random
from collections import Counter
from pathlib import Path

from harness import TRAIN, CommandTest, logged
from pages import Page, plotted
from samples import write_photos

MARKUP = "<img src=x onerror=alert(1)>&amp;\"'"


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


def write_metrics(run, lines):
    Path(run).mkdir(exist_ok=True)
    with Path(run, "metrics.jsonl").open("w") as file:
        file.writelines(f"{json.dumps(line)}\n" for line in lines)


class OfARun(CommandTest):
    def test_it_has_the_result_and_a_plot_of_each_logged_figure(self):
        result = self.result(f"{TRAIN} --epochs 3 --batch-size 16 --precision fp16 --out run")
        page = Page("run/report.html")
        tiles = page.tiles()
        self.assertEqual((tiles["State"], tiles["Steps"]), ("finished", "12"))
        self.assertEqual(tiles["Accuracy"], f"{100 * result['val_accuracy']:.2f}%")
        self.assertEqual(tiles["Loss scale"], f"{result['loss_scale']:,.0f}")
        titles = {"Training loss", "Validation accuracy", "Learning rate", "Loss scale"}
        self.assertLessEqual(titles | {"Throughput", "Placement"}, set(page.texts("h3")))

    def test_the_plots_show_what_was_logged(self):
        run = self.train("--steps 20 --batch-size 8 --eval-every 5")
        self.triga(f"report {run} --plots plots")
        speeds = Path(run, "speed.jsonl").read_text().splitlines()
        for key, values in {
            **{key: logged(run, key) for key in ("loss", "lr", "val_loss")},
            "val_accuracy": [100 * share for share in logged(run, "val_accuracy")],
            "samples_per_s": [json.loads(line)["samples_per_s"] for line in speeds],
        }.items():
            (shown,) = plotted(f"plots/{key}.svg")
            for ours, theirs in zip(shown, values, strict=True):
                self.assertAlmostEqual(ours, theirs, delta=1e-3 * max(values), msg=key)

    def test_the_confusion_matrix_counts_the_predictions_of_the_weights_that_were_kept(self):
        write_photos("photos", count=6)
        write_photos("held", count=7, seed=1)
        flags = "--image-size 8 --optimizer sgd --lr 3 --steps 9 --batch-size 1 --eval-every 1"
        line = f"train --model linear --data photos --val-data held {flags} --keep best --out run"
        best = self.result(f"{line} --best-metric loss")["best_step"]
        self.assertLess(best, 9)
        lines = map(json.loads, self.triga("predict run held --json").stdout.splitlines())
        expected = Counter((Path(one["input"]).parent.name, one["label"]) for one in lines)
        header, *rows = Page("run/report.html").table("matrix")
        found = {
            (row[0], name): int(count)
            for row in rows
            for name, count in zip(header[1:-1], row[1:-1], strict=True)
            if count
        }
        self.assertEqual(found, expected)
        self.assertEqual(summary("run")["confusion"]["step"], best)

    def test_each_rank_has_its_place_and_its_share_of_the_time(self):
        self.triga("train --model mlp --data data --devices cpu:0-3 --pp 2 --steps 5 --out run")
        found = summary("run")
        places = [(rank["device"], rank["data"], rank["stage"]) for rank in found["ranks"]]
        self.assertEqual(places, [(f"cpu:{i}", i % 2, i // 2) for i in range(4)])
        for rank in found["ranks"]:
            self.assertGreater(rank["communication_s"], 0)
            total = rank["compute_s"] + rank["communication_s"] + rank["data_s"]
            self.assert_close([total], [found["seconds"]])
        self.assertIn(
            "data parallel 2 \u00d7 pipeline parallel 2", Page("run/report.html").texts("p")[0]
        )

    def test_a_resumed_run_has_each_step_once_and_a_finished_one_is_left_alone(self):
        line = f"{TRAIN} --steps 8 --log-every 2 --out run --resume"
        self.triga(f"{line} --stop-after 3")
        self.assertEqual(Page("run/report.html").tiles()["Steps"], "3 of 8")
        self.triga(line)
        lines = Path("run/speed.jsonl").read_text().splitlines()
        self.assertEqual([json.loads(line)["step"] for line in lines], [1, 2, 4, 6, 8])
        self.assertEqual(len(list(Path("run").glob("events.out.tfevents.*"))), 1)
        before = Path("run/report.html").read_bytes()
        Path("run/report.html").unlink()
        self.triga(line)
        self.assertEqual(Path("run/report.html").read_bytes(), before)

    def test_a_run_that_fails_says_why(self):
        self.triga(f"{TRAIN} --model mlp --optimizer sgd --lr 1e30 --steps 9 --out run", status=1)
        page = Page("run/report.html")
        self.assertEqual(page.tiles()["State"], "failed")
        self.assertIn("not finite", page.texts("p")[0])

    def test_another_program_s_report_is_not_lost(self):
        Path("mine").mkdir()
        Path("mine/report.html").write_text("<p>mine</p>")
        self.refused(f"{TRAIN} --out mine --overwrite", "report.html is not a run's")
        run = self.train("--steps 1")
        self.refused(f"report {run} --out mine/report.html", "--overwrite")
        self.triga(f"report {run} --out mine/report.html --overwrite")
        self.assertEqual(self.result(f"report {run} --out mine/report.html")["path"][:4], "mine")

    def test_names_and_paths_stay_text(self):
        Path("classes.txt").write_text(f"{MARKUP}\n</table>\n\u202eéü猫\n")
        folder = os.fsdecode(b"<script>\xff'\"")
        self.triga(f"{TRAIN} --steps 2 --val-split 0.5 --out run")
        Path("run").rename(folder)
        other = self.train("--steps 2")
        self.triga(f"report '<script>'\udcff\\'\\\" {other} --plots plots", errors="replace")
        page = Page("report.html")
        self.assertFalse({"script", "img"} & {element["tag"] for element in page.elements})
        self.assertEqual(page.table("matrix")[0][1:4], [MARKUP, "</table>", "\ufffdéü猫"])
        self.assertIn("<script>\ufffd'\"", page.texts("h2"))
        self.assertEqual(len(plotted("plots/loss.svg")), 2)


class OfSeveral(CommandTest):
    def test_runs_are_laid_over_each_other_with_the_flags_that_differ(self):
        runs = [self.train(f"--steps 6 --lr {lr} --out {lr}") for lr in ("0.01", "0.5")]
        self.assertEqual(
            self.result("report 0.01 0.5/ --out a/b.html --plots a")["path"], "a/b.html"
        )
        self.assertEqual(Page("a/b.html").table("flags"), [["", *runs], ["lr", *runs]])
        for shown, run in zip(plotted("a/lr.svg"), runs, strict=True):
            self.assertAlmostEqual(shown[0], float(run), delta=1e-3)

    def test_a_long_run_makes_a_small_page_that_keeps_its_spike(self):
        steps = 30_000 if os.environ.get("TRIGA_SANITIZE") else 200_000
        losses = ({"step": i, "loss": 9 if i == 12_345 else 1 + i % 2} for i in range(1, steps))
        write_metrics("long", losses)
        self.triga("report long --plots .")
        self.assertLess(Path("report.html").stat().st_size, 40_000)
        ((*means,),), ((*band,),) = plotted("loss.svg"), plotted("loss.svg", "band")
        self.assert_close([min(band), max(band), sum(means) / len(means)], [1, 9, 1.5], 0.01)

    def test_a_live_run_is_read_up_to_its_last_whole_line(self):
        write_metrics("live", [{"step": 1, "loss": 2}, {"step": 2, "loss": 3}])
        with Path("live/metrics.jsonl").open("a") as file:
            file.write('{"step": 3, "loss": 4')
        self.triga("report live")
        self.assertEqual(Page("report.html").tiles()["Training loss"], "3")

    def test_of_many_classes_the_most_confused_are_shown(self):
        write_metrics("many", [{"step": 1, "loss": 1}])
        cells = [[i, i, 50] for i in range(500)] + [[i, i + 1, 1] for i in range(100)]
        confusion = {"step": 1, "classes": [f"c{i}" for i in range(500)], "class_sizes": [60] * 500}
        confusion["cells"] = [*cells, [499, 250, 9]]
        Path("many/summary.json").write_text(json.dumps({"confusion": confusion}))
        self.triga("report many")
        header, *rows = Page("report.html").table("matrix")
        self.assertEqual((len(rows), rows[-1][0]), (24, "c499"))
        self.assertEqual(rows[-1][header.index("c250")], "9")

    def test_no_figure_however_odd_breaks_a_page(self):
        odd = [0, -1, 1e-320, 1e308, -1e308, 1e99, 1e-99, 2**63 - 1, 0.1, 1 + 1e-15, None, "x", []]
        generator = random.Random(0)
        self.triga(f"{TRAIN} --steps 2 --devices 2 --out run")
        self.triga("bench linear --seconds 0.001 --device-counts 1 --out study")
        files = {Path(p): Path(p).read_text() for p in ("run/summary.json", "study/study.json")}

        def shaken(value):
            if generator.random() < 0.1:
                return generator.choice(odd)
            if isinstance(value, dict):
                return {key: shaken(item) for key, item in value.items()}
            return list(map(shaken, value)) if isinstance(value, list) else value

        keys = ("step", "loss", "lr", "loss_scale", "val_accuracy", "grad_norm")
        for _ in range(40):
            rows = range(generator.randrange(4))
            write_metrics("run", ({key: generator.choice(odd) for key in keys} for _ in rows))
            for path, text in files.items():
                path.write_text(json.dumps(shaken(json.loads(text))))
            if self.triga("report run study", status=None).returncode != 2:
                self.assertNotRegex(Path("report.html").read_text(), r'[ "ML]-?(nan|inf)\b')
                Page("report.html")
                Path("report.html").unlink()

    def test_bad_input_is_refused_and_nothing_is_written(self):
        write_metrics("run", [])
        for line, words in [
            ("report", "DIR is missing"),
            ("report nowhere --out a/b.html", "nowhere does not exist"),
            ("report run classes.txt", "is not a folder"),
            ("report data", "has no metrics.jsonl"),
            ("report run --out data", "is a folder"),
            ("report" + " run" * 65, "from 1 to 64"),
        ]:
            with self.subTest(line):
                self.refused(line, words)
