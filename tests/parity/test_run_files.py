"""A run's events in TensorBoard's own reader, and its report in Chromium.

With TRIGA_SCREENSHOTS set to a folder, the pages are also saved there as pictures.
"""

import json
import os
import re
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

import numpy as np
from binding import BUILD
from browser import CHROMIUM, Browser
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

MARKUP = "<img src=http://127.0.0.1:9/ onerror=alert(1)>"


class RunFiles(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        points = np.random.default_rng(0).normal(size=(400, 3))
        names = [MARKUP, "a class with a name that goes on and on", "猫"]
        rows = (f"{x},{y},{z},{names[np.argmax([x, y, z])]}\n" for x, y, z in points)
        (self.folder / "points.csv").write_text("x,y,z,kind\n" + "".join(rows))

    def triga(self, line, *more):
        words = [BUILD / "triga", *line.split(), *more]
        subprocess.run(words, cwd=self.folder, capture_output=True, check=True)

    def train(self, flags, out="run"):
        self.triga(f"train --model mlp --data points.csv --target kind {flags} --out", out)


class Events(RunFiles):
    FLAGS = "--steps 40 --log-every 3 --eval-every 10 --precision fp16 --checkpoint-every 10"

    def check(self, since=0):
        """Each figure of the logs is there once, as a float, also without TensorBoard's purging."""
        run = self.folder / "run"
        expected = {}
        for name in ("metrics.jsonl", "speed.jsonl"):
            for line in map(json.loads, (run / name).read_text().splitlines()):
                for key in line.keys() - {"step", "epoch"}:
                    expected.setdefault(key, []).append((line["step"], line[key]))
        (file,) = run.glob("events.out.tfevents.*")
        events = list(LegacyEventFileLoader(str(file)).Load())
        self.assertEqual(events[0].file_version, "brain.Event:2")
        self.assertEqual(len(events) - 1, len(expected["loss"]) + len(expected["val_loss"]))
        reader = EventAccumulator(str(run)).Reload()
        self.assertEqual(set(reader.Tags()["scalars"]), expected.keys())
        self.assertEqual(len(expected), 8)
        for key, pairs in expected.items():
            found = reader.Scalars(key)
            self.assertEqual([event.step for event in found], [step for step, _ in pairs], key)
            values = np.float32([value for _, value in pairs])
            rounding = 1e-3 if key == "samples_per_s" else 0  # speed.jsonl has four digits
            np.testing.assert_allclose([event.value for event in found], values, rtol=rounding)
            self.assertTrue(all(since <= event.wall_time <= time.time() for event in found))

    def test_they_are_the_logged_values(self):
        start = time.time()
        self.train(self.FLAGS)
        self.check(start)
        self.train(f"{self.FLAGS} --seed 1 --overwrite")
        self.check(start)

    def test_a_resumed_run_has_each_step_once(self):
        self.train(f"{self.FLAGS} --stop-after 14")
        self.train(f"{self.FLAGS} --resume --stop-after 26")
        (self.folder / "run/checkpoints/step-000000026.safetensors").unlink()  # as after a kill
        self.train(f"{self.FLAGS} --resume")
        self.check()

    def test_a_torn_record_does_not_hide_those_after_it(self):
        self.train(f"{self.FLAGS} --stop-after 20")
        (file,) = self.folder.glob("run/events.out.tfevents.*")
        os.truncate(file, file.stat().st_size // 2)
        self.train(f"{self.FLAGS} --resume")
        steps = [
            e.step for e in EventAccumulator(str(self.folder / "run")).Reload().Scalars("loss")
        ]
        self.assertEqual((steps[0], steps[-1]), (1, 40))


def luminance(colour):
    channels = np.array(re.findall(r"\d+", colour)[:3], float) / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


# Of the labels of each plot, those that lie outside its card or on each other.
CROWDED = """[...document.querySelectorAll('figure')].flatMap(card => {
    const edge = card.getBoundingClientRect();
    const labels = [...card.querySelectorAll('text')].map(t => [t, t.getBoundingClientRect()]);
    return labels.filter(([t, a]) => a.left < edge.left || a.right > edge.right || a.height < 11 ||
        labels.some(([u, b]) => u != t && a.left < b.right && b.left < a.right &&
                                a.top < b.bottom - 3 && b.top < a.bottom - 3)
    ).map(([t]) => t.textContent);
})"""


@unittest.skipUnless(CHROMIUM, "Chromium is not installed")
class Reports(RunFiles):
    @classmethod
    def setUpClass(cls):
        cls.browser = Browser()
        cls.addClassCleanup(cls.browser.close)

    def check(self, path, name):
        page = self.folder / path
        for width, scheme in (1280, "light"), (1280, "dark"), (360, "light"), (360, "dark"):
            with self.subTest(width=width, scheme=scheme):
                self.assertEqual(self.browser.open(page, width, scheme), ([page.as_uri()], []))
                if folder := os.environ.get("TRIGA_SCREENSHOTS"):
                    Path(folder, f"{name}-{width}-{scheme}.png").write_bytes(
                        self.browser.screenshot()
                    )
                ask = self.browser.evaluate
                self.assertEqual(ask("document.documentElement.scrollWidth"), width)
                self.assertEqual(ask("document.querySelectorAll('img, script').length"), 0)
                self.assertEqual(ask(CROWDED), [])
                style = "getComputedStyle(document.querySelector('{}')).{}".format
                paper = luminance(ask(style("figure", "backgroundColor")))
                self.assertEqual(paper < 0.5, scheme == "dark")
                for ink in style("h3", "color"), style("text", "fill"):
                    darker, lighter = sorted([paper, luminance(ask(ink))])
                    self.assertGreater((lighter + 0.05) / (darker + 0.05), 4.5)  # WCAG's AA

    def test_of_a_run(self):
        self.train("--steps 300 --precision fp16 --devices 4 --pp 2")
        self.check("run/report.html", "run")
        self.assertIn(MARKUP, self.browser.evaluate("document.body.textContent"))

    def test_of_runs_and_studies(self):
        hostile = "<script>alert(1) and a name that is far too long for the width of a phone"
        self.train("--steps 200 --lr 0.0001", hostile)
        self.train("--steps 300 --devices 2 --ps async")
        self.triga("bench linear --seconds 0.01 --device-counts 1,2,4 --out scaling")
        self.triga(
            "bench linear --seconds 0.01 --precisions fp32,bf16 --batch-sizes 8,9,512 --out types"
        )
        self.triga("report run scaling types", hostile)
        self.check("report.html", "several")

    def test_of_a_million_steps(self):
        (self.folder / "long").mkdir()
        steps = np.arange(1, 1_000_001)
        losses = 9 / steps**0.4 * np.random.default_rng(0).lognormal(0, 0.2, len(steps))
        line = '{{"step": {}, "epoch": 1, "loss": {}, "lr": {}, "grad_norm": 1.5}}\n'.format
        lines = map(line, steps.tolist(), losses.tolist(), (1e-3 - steps * 1e-9).tolist())
        (self.folder / "long/metrics.jsonl").write_text("".join(lines))
        self.triga("report long")
        self.check("report.html", "million")
        self.assertLess(self.browser.evaluate("document.querySelectorAll('*').length"), 500)
        self.assertLess((self.folder / "report.html").stat().st_size, 100_000)
