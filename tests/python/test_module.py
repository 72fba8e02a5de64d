"""The Python module, without PyTorch."""

import gc
import json
import math
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import triga
from harness import DEADLINE, TRIGA, CommandTest, logged
from samples import price, write_photos, write_points


def blobs(count=96, seed=0):
    """Points whose class is that of their largest coordinate."""
    x = np.random.default_rng(seed).normal(size=(count, 3)).astype(np.float32)
    return x, x.argmax(1)


class Foreign:
    """An array that can be reached only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Rows:
    def __init__(self, x, y, before=lambda index: None):
        self.x, self.y, self.before = x, y, before

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        self.before(index)
        return self.x[index], int(self.y[index])


class ModuleTest(CommandTest):
    def assert_same_weights(self, ours, theirs):
        self.assertEqual(ours.state_dict().keys(), theirs.state_dict().keys())
        for name, weight in ours.state_dict().items():
            np.testing.assert_array_equal(weight, theirs.state_dict()[name], name)


class Fit(ModuleTest):
    def test_sgd_takes_the_steps_of_the_closed_form(self):
        x, _ = blobs()
        y = x @ [1.0, -2.0, 3.0] + 0.5
        model = triga.Model("linear", input_shape=(3,), outputs=1, task="regression")
        weight, bias = (w.astype(float) for w in model.state_dict().values())
        losses = []
        triga.fit(
            model,
            (x, y),
            optimizer="sgd",
            lr=0.1,
            steps=5,
            batch_size=96,
            devices="cpu:0-2",
            on_step=lambda now: losses.append(now.loss),
        )
        for loss in losses:
            error = x @ weight[0] + bias - y
            self.assert_close([loss], [np.mean(error**2)], 1e-5)
            weight, bias = weight - 0.2 * (error @ x) / 96, bias - 0.2 * error.mean()
        self.assertEqual((len(losses), model.devices), (5, ["cpu:0", "cpu:1", "cpu:2"]))
        np.testing.assert_allclose(triga.predict(model, x)[:, 0], x @ weight[0] + bias, atol=1e-5)

    def test_files_give_what_the_command_gives_and_the_command_repeats_the_run(self):
        write_photos("photos", side=16)
        write_points("points.csv", "price")
        Path("book.txt").write_text("the quick brown fox jumps over the lazy dog\n" * 40)
        for model, data, options in [
            ("lenet", "photos", {"image_size": 16, "epochs": 2}),
            ("resnet18-small", "photos", {"image_size": 8, "steps": 2, "freeze": "layer[234].*"}),
            ("mlp", "points.csv", {"target": "price", "steps": 9, "optimizer": "adam", "seed": 3}),
            ("gpt2-tiny", "book.txt", {"steps": 10, "seq_len": 8, "batch_size": 2}),
        ]:
            with self.subTest(model):
                options["val_split"] = 0.25
                flags = " ".join(f"--{name} '{value}'" for name, value in options.items())
                theirs = self.result(f"train --model {model} --data {data} {flags}")
                ours = triga.fit(model, data, out=f"{model}-run", **options)
                self.assertEqual(ours.progress.val_loss, theirs["val_loss"])
                again = self.result(f"train --config {model}-run")
                for run in (theirs["out"], again["out"]):
                    for name in ("model.safetensors", "metrics.jsonl"):
                        expected = Path(run, name).read_bytes()
                        self.assertTrue(Path(f"{model}-run", name).read_bytes() == expected, name)

    def test_any_array_or_dataset_with_the_same_numbers_gives_the_same_weights(self):
        x, y = blobs()
        first = triga.fit("mlp", (x, y), steps=3)
        for data in [
            (Foreign(x), Foreign(y)),
            (np.asfortranarray(x).astype(">f8"), y.astype(np.uint16)),
            ({"features": x.tolist()}, y.tolist()),
        ]:
            self.assert_same_weights(triga.fit("mlp", data, steps=3), first)
        sized = triga.Model("mlp", input_shape=(3,), outputs=3)
        self.assert_same_weights(triga.fit(sized, Rows(x, y), steps=3), first)

    def test_callbacks_run_on_the_callers_thread_and_may_look_at_the_model_and_stop_it(self):
        model = triga.Model("linear", input_shape=(3,), outputs=3)
        seen, validated = [], []

        def on_step(now):
            seen.append((now.step, threading.current_thread(), model.state_dict()["bias"][0]))
            return np.int64(now.step) < 4

        options = {"steps": 50, "eval_every": 3, "on_validation": validated.append}
        triga.fit(model, blobs(), val_data=blobs(seed=1), on_step=on_step, **options)
        steps, threads, biases = zip(*seen, strict=True)
        self.assertEqual((steps, set(threads)), ((1, 2, 3, 4), {threading.current_thread()}))
        self.assertEqual((len(set(biases)), [now.step for now in validated]), (4, [3]))
        self.assertTrue(model.progress.interrupted)
        self.assertEqual(triga.fit(model, blobs(), steps=5).progress.step, 5)

    def test_freezing_lasts_for_one_call(self):
        model = triga.Model("mlp", input_shape=(3,), outputs=3)
        first = model.state_dict()["fc1.weight"]
        triga.fit(model, blobs(), steps=2, freeze="fc1.*")
        np.testing.assert_array_equal(model.state_dict()["fc1.weight"], first)
        triga.fit(model, blobs(), steps=2)
        self.assertFalse(np.array_equal(model.state_dict()["fc1.weight"], first))

    def test_the_task_says_what_targets_are_and_a_trained_head_is_kept(self):
        x, y = blobs()
        classifier = triga.fit("linear", (x, y), steps=2, out="run")
        floats = triga.fit("linear", (x, y[:, None] * 1.0), steps=2, task="classification")
        self.assert_same_weights(floats, classifier)
        regression = triga.fit("linear", (x, y), steps=2, task="regression")
        self.assert_same_weights(regression, triga.fit("linear", (x, y * 1.0), steps=2))
        tuned = triga.fit("run", (x[y < 2], y[y < 2]), steps=1)
        self.assertEqual(triga.predict(tuned, x).shape, (96, 3))

    def test_the_run_of_a_model_records_how_that_was_opened(self):
        write_points("points.csv", "side")
        opening = {"seed": 4, "label_smoothing": 0.2, "precision": "bf16"}
        model = triga.Model("linear", input_shape=(2,), outputs=2, **opening).to(["cpu:1", "cpu:0"])
        triga.fit(model, "points.csv", target="side", steps=5, val_split=0.25, out="run")
        self.assert_same_weights(triga.Model(self.result("train --config run")["out"]), model)
        with self.assertLogs("triga", "WARNING"):
            self.assertEqual(triga.evaluate(model, "points.csv").samples, 80)
        held_out = triga.evaluate(model, "points.csv", val_split=0.25)
        self.assert_close([held_out.loss], [model.progress.val_loss])

    def test_an_exception_in_a_callback_stops_and_saves_the_run(self):
        def on_step(now):
            if now.step == 3:
                raise ZeroDivisionError

        options = {"steps": 8, "log_every": 1, "resume": True}
        with self.assertRaises(ZeroDivisionError):
            triga.fit("mlp", blobs(), out="run", on_step=on_step, **options)
        resumed = triga.fit("mlp", blobs(), out="run", **options)
        self.assertEqual(resumed.progress.resumed_from, 3)
        self.assert_same_weights(resumed, triga.fit("mlp", blobs(), steps=8))

    def test_an_exception_in_a_dataset_is_raised_as_it_is(self):
        model = triga.Model("linear", input_shape=(3,), outputs=3)
        with self.assertRaisesRegex(KeyError, "7"):
            triga.fit(model, Rows(*blobs(), before=lambda index: index == 7 and {}[7]))

    def test_mistakes_are_named(self):
        x, y = blobs()
        model = triga.Model("linear", input_shape=(3,), outputs=3)
        for error, words, call in [
            (TypeError, "did you mean epochs", lambda: triga.fit("mlp", (x, y), epoch=1)),
            (TypeError, "batch_size", lambda: triga.fit("mlp", (x, y), batch_size=1.5)),
            (ValueError, "1 or more", lambda: triga.fit("mlp", (x, y), epochs=0)),
            (ValueError, "out of range", lambda: triga.fit("mlp", (x, y), tp=2**32 + 1)),
            (ValueError, "one of sgd", lambda: triga.fit("mlp", (x, y), optimizer="lion")),
            (ValueError, "as many rows", lambda: triga.fit("mlp", (x, y[1:]))),
            (ValueError, "is no data", lambda: triga.fit("mlp", x)),
            (ValueError, "is no model", lambda: triga.fit(7, (x, y))),
            (ValueError, "not one of numbers", lambda: triga.fit("mlp", (x, ["a"] * 96))),
            (ValueError, "nothing for arrays", lambda: triga.fit("mlp", (x, y), target="y")),
            (ValueError, "when a Model is opened", lambda: triga.fit(model, (x, y), seed=1)),
            (ValueError, "by Model.to", lambda: triga.evaluate(model, (x, y), precision="bf16")),
            (ValueError, "how many classes", lambda: triga.fit("mlp", Rows(x, y))),
            (ValueError, "as a dict", lambda: triga.fit("mlp", ((x, x), y))),
            (ValueError, "needs validation", lambda: triga.fit(model, (x, y), on_validation=id)),
            (ValueError, "would hold safetensors", lambda: model.save("model.pt")),
            (ValueError, "has label 3", lambda: triga.fit(model, (x, y + 1))),
            (ValueError, "NUL", lambda: triga.fit("mlp", "data\0")),
            (ValueError, "there is no model", lambda: triga.Model("lente")),
            (ValueError, "must be F32", lambda: triga.predict(model, x[:, :2])),
            (OSError, "cannot write", lambda: model.save("no/such/folder")),
            (MemoryError, "may use 1000 B", lambda: triga.fit("mlp", (x, y), memory_limit=1000)),
            (triga.Diverged, "finite", lambda: triga.fit("mlp", (x * math.inf, y))),
        ]:
            with self.subTest(words), self.assertRaisesRegex(error, words):
                call()

    def test_warnings_go_to_the_logger(self):
        write_photos("photos")
        Path("photos/red/0.png").write_text("not an image")
        with self.assertLogs("triga", "WARNING") as logs:
            triga.fit("linear", "photos", image_size=8, steps=1, skip_bad=True)
        self.assertEqual(sum("red/0.png" in line for line in logs.output), 1)

    def test_nothing_is_left_of_a_model_that_is_dropped(self):
        triga.fit("mlp", blobs(), steps=1, devices="cpu:0-1")
        gc.collect()
        self.assertEqual(len(triga._model.LIVE), 0)


class Use(ModuleTest):
    def test_scores_are_those_of_the_predictions(self):
        x, y = blobs()
        model = triga.fit("linear", (x, y), steps=20, lr=0.05)
        logits = triga.predict(model, Foreign(x), batch_size=7).astype(float)
        right = logits.argmax(1) == y
        losses = np.log(np.exp(logits).sum(1)) - logits[range(96), y]
        model.save("model.safetensors")
        for scores in triga.evaluate(model, (x, y)), triga.evaluate("model.safetensors", (x, y)):
            expected = [losses.mean(), right.mean(), *(right[y == c].mean() for c in range(3))]
            self.assert_close([scores.loss, scores.accuracy, *scores.recall], expected, 1e-5)

    def test_files_and_texts_are_predicted_as_the_command_predicts_them(self):
        write_photos("photos")
        rows = write_points("points.csv", "price")
        Path("reviews.csv").write_text("text,mood\n" + "a fine film,good\na dull one,bad\n" * 4)
        triga.fit("linear", "photos", image_size=8, steps=9, out="images")
        triga.fit("bert-tiny", "reviews.csv", target="mood", steps=1, out="texts")
        for run, inputs in ("images", ["photos/red", "photos/blue/0.png"]), ("texts", ["so dull"]):
            printed = self.triga(f"predict {run} --json '" + "' '".join(inputs) + "'").stdout
            theirs = [tuple(json.loads(line).values()) for line in printed.splitlines()]
            ours = [(p.input, p.label, p.probability) for p in triga.predict(run, inputs)]
            self.assertEqual(ours, theirs)
        self.assertEqual(triga.Model("images").class_names, ["blue", "green", "red"])
        model = triga.fit("linear", "points.csv", target="price")
        values = [p.values[0] for p in triga.predict(model, Path("points.csv"))]
        self.assert_close(values, [price(x, y) for x, y, _ in rows], 1e-3)

    def test_an_int8_model_is_small_and_close(self):
        x, y = blobs(512)
        model = triga.fit("mlp", (x, y), steps=30, precision="bf16")
        exact = triga.predict(model, x)
        for small in (
            triga.quantize(model),
            triga.quantize(model, (x, y), percentile=100),
            triga.quantize(model, (x, y), max_drop=5, val_data=blobs(seed=1)),
        ):
            error = np.abs(triga.predict(small, x) - exact).max() / np.abs(exact).max()
            self.assertTrue(0 < error < 0.1, error)
            small.save("small.safetensors")
            self.assertIn(b'"I8"', Path("small.safetensors").read_bytes())
        np.testing.assert_array_equal(triga.predict(model, x), exact)


def script(source, **options):
    path = os.pathsep.join([str(Path(__file__).parent), os.environ["PYTHONPATH"]])
    Path("script.py").write_text(f"import triga\nfrom test_module import *\n{source}")
    return {"env": os.environ | {"PYTHONPATH": path}, "text": True, **options}


class Processes(ModuleTest):
    def interrupted(self, source, number=signal.SIGINT):
        """Presses Ctrl-C once the script has printed a line."""
        # A shell has its background jobs ignore Ctrl-C.
        source = f"signal.signal(signal.SIGINT, signal.default_int_handler)\n{source}"
        options = script(source, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        with subprocess.Popen([sys.executable, "script.py"], **options) as process:
            try:
                process.stdout.readline()
                process.send_signal(number)
                _, errors = process.communicate(timeout=DEADLINE)
            finally:
                process.kill()
        self.assertEqual(process.returncode, -number, errors)
        self.assertEqual("KeyboardInterrupt" in errors, number == signal.SIGINT)

    def test_ctrl_c_and_a_scheduler_s_signal_end_a_run_at_a_checkpoint(self):
        for number in signal.SIGINT, signal.SIGTERM:
            self.interrupted(
                "def once(now, said=[]): said or said.append(print(flush=True))\n"
                "triga.fit('mlp', blobs(), val_data=blobs(), eval_every=100, steps=10**9,"
                " out='run', overwrite=True, on_validation=once)",
                number,
            )
            summary = json.loads(Path("run/summary.json").read_text())
            self.assertEqual(summary["state"], "interrupted")
            self.assertTrue(
                Path(f"run/checkpoints/step-{summary['steps']:09}.safetensors").exists()
            )

    def test_ctrl_c_ends_an_evaluation_and_a_calibration(self):
        endless = (
            "class Endless:\n"
            "    def __len__(self): return 10**7\n"
            "    def __getitem__(self, index, calls=[]):\n"
            "        calls.append(index)\n"
            "        if len(calls) == 9: print(flush=True)\n"
            "        return np.ones(3), 0\n"
            "model = triga.Model('linear', input_shape=(3,), outputs=3)\n"
        )
        self.interrupted(endless + "triga.evaluate(model, Endless())")
        self.interrupted(endless + "triga.quantize(model, Endless(), calibration_samples=10**7)")

    def launched(self, source):
        if "gloo" not in self.result("devices")["backends"]:
            self.skipTest("this build has no Gloo")
        line = [TRIGA, "launch", "--nproc-per-node", "2", "--", sys.executable, "script.py"]
        return subprocess.run(
            line, **script(source, capture_output=True), timeout=DEADLINE, check=False
        )

    def test_two_processes_train_as_one(self):
        done = self.launched(
            "with triga.world() as world:\n"
            "    triga.fit('mlp', blobs(), steps=5, out='run', on_step=None if world.rank else id)"
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        alone = triga.fit("mlp", blobs(), steps=5)
        self.assert_close(logged("run", "loss")[-1:], [alone.progress.loss], 1e-5)
        self.assertEqual(len(json.loads(Path("run/summary.json").read_text())["ranks"]), 2)

    def test_an_exception_in_one_process_is_named_in_the_other(self):
        done = self.launched(
            "try:\n"
            "    with triga.world() as world:\n"
            "        assert world.rank == 0, 'no data here'\n"
            "        triga.fit('mlp', blobs())\n"
            "except (triga.RankFailed, AssertionError) as error: print(repr(error))"
        )
        self.assertRegex(done.stdout, "RankFailed.*rank 1.*no data here")
