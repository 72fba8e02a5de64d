"""What each flag of `triga train` does. tests/parity holds the optimizers to PyTorch's."""

import json
import math
import os
import statistics
from pathlib import Path

from harness import (
    CLASSES,
    DATA,
    TRAIN,
    CommandTest,
    logged,
    read_config,
    read_weights,
    repeatable,
    write_images,
    write_linear,
)

# Each step takes all the samples.
WHOLE = "--val-split 0 --batch-size 60 --optimizer sgd"


class Defaults(CommandTest):
    def test_a_model_and_data_are_enough_and_each_run_gets_a_new_folder(self):
        write_images("data", 600)
        first, second = self.result(TRAIN), self.result(TRAIN)
        self.assertEqual(first["val_accuracy"], 1)
        self.assertEqual([first["out"], second["out"]], ["runs/linear-1", "runs/linear-2"])
        self.assertLessEqual(
            {"config.json", "metrics.jsonl", "model.safetensors"}, set(repeatable(first["out"]))
        )

    def test_a_named_optimizer_has_pytorch_s_defaults_and_a_constant_rate(self):
        for optimizer, decay in [("sgd", 0), ("adam", 0), ("adamw", 0.01)]:
            run = self.train(f"--optimizer {optimizer} --steps 3")
            self.assert_close(logged(run, "lr"), [0.001] * 3)
            self.assertEqual(read_config(run)["weight_decay"], decay)
            self.assertEqual(read_config(run).get("momentum", 0), 0)


class Data(CommandTest):
    def sizes(self, flags=""):
        start = json.loads(self.triga(f"{TRAIN} --steps 1 --json {flags}").stdout.splitlines()[0])
        return start["samples"], start["val_samples"]

    def test_data_without_a_held_out_part_is_split(self):
        self.assertEqual(self.sizes(), (54, 6))
        self.assertEqual(self.sizes("--val-split 0.25"), (45, 15))
        self.assertEqual(self.sizes("--val-split 0"), (60, 0))
        self.assertIsNone(self.result(f"{TRAIN} --val-split 0")["val_loss"])

    def test_a_held_out_part_is_used_unless_a_flag_names_another(self):
        write_images("data", 9, prefix="t10k")
        write_images("other", 12)
        self.assertEqual(self.sizes(), (60, 9))
        self.assertEqual(self.sizes("--val-data other"), (60, 12))
        self.assertEqual(self.sizes("--val-split 0.25"), (45, 15))
        self.assertEqual(self.sizes("--val-split 0"), (60, 0))

    def test_a_single_sample_trains_without_validation(self):
        write_images("data", 1)
        self.assertEqual(self.sizes(), (1, 0))
        self.refused(f"{TRAIN} --val-split 0.5", "--val-split")

    def test_class_names_size_the_model_and_travel_with_it(self):
        Path("classes.txt").write_text("cat\ndog\nžaba\nunseen\n", encoding="utf-8")
        run = self.train()
        Path("classes.txt").unlink()
        self.assertEqual(self.result(f"eval {run}")["classes"], ["cat", "dog", "žaba", "unseen"])

    def test_no_shuffle_takes_the_samples_in_order(self):
        bias = [0, 1, 2]
        write_linear("w.safetensors", bias=bias)
        flags = "--weights w.safetensors --val-split 0 --batch-size 1 --steps 12 --lr 1e-20"
        in_order = [math.log(sum(map(math.exp, bias))) - bias[i % CLASSES] for i in range(12)]
        self.assert_close(logged(self.train(f"{flags} --no-shuffle"), "loss"), in_order)
        with self.assertRaises(AssertionError):
            self.assert_close(logged(self.train(flags), "loss"), in_order)


class Length(CommandTest):
    def test_an_epoch_ends_with_a_short_batch_and_a_validation(self):
        run = self.train("--epochs 2 --batch-size 25")
        self.assertEqual(logged(run, "step"), [1, 2, 3, 3, 4, 5, 6, 6])
        self.assertEqual(len(logged(run, "val_loss")), 2)

    def test_steps_run_on_across_epochs(self):
        run = self.train("--steps 7 --batch-size 20 --val-split 0")
        self.assertEqual(logged(run, "epoch"), [1, 1, 1, 2, 2, 2, 3])

    def test_the_first_and_last_steps_are_logged_and_every_nth(self):
        self.triga(f"{TRAIN} --steps 10 --log-every 4 --val-split 0 --out run")
        self.assertEqual(logged("run", "step"), [1, 4, 8, 10])


class Rate(CommandTest):
    def rates(self, flags):
        return logged(self.train(f"{WHOLE} --lr 0.5 {flags}"), "lr")

    def test_schedules_follow_their_formulas(self):
        cosine = [0.25 * (1 + math.cos(math.pi * i / 4)) for i in range(4)]
        self.assert_close(self.rates("--steps 4 --schedule cosine"), cosine)
        self.assert_close(self.rates("--steps 4 --schedule linear"), [0.5, 0.375, 0.25, 0.125])
        self.assert_close(self.rates("--steps 5 --warmup 4"), [0.125, 0.25, 0.375, 0.5, 0.5])

    def test_milestones_count_epochs_and_imply_a_step_schedule(self):
        flags = "--val-split 0 --batch-size 40 --lr 1 --epochs 3 --lr-milestones 1,2"
        self.assert_close(logged(self.train(flags), "lr"), [1, 1, 0.1, 0.1, 0.01, 0.01])
        halved = self.train(f"{flags} --schedule step --lr-gamma 0.5")
        self.assert_close(logged(halved, "lr"), [1, 1, 0.5, 0.5, 0.25, 0.25])

    def test_the_rate_and_the_batch_scale_with_the_devices(self):
        self.assert_close(self.rates("--steps 1 --devices 4 --scale-lr linear"), [2])
        self.assert_close(self.rates("--steps 1 --devices 4 --scale-lr sqrt"), [1])
        run = self.train("--devices cpu:0-2 --batch-size-per-device 6 --epochs 1")
        self.assertEqual(len(logged(run, "loss")), 54 // 18)


class Update(CommandTest):
    def change(self, flags, start=0.0):
        """How far the weights move from all being `start`, which makes every class as likely."""
        write_linear("w.safetensors", weight=[start] * 108)
        run = self.train(f"{WHOLE} --weights w.safetensors {flags}")
        weights = read_weights(run)
        return math.hypot(*(value - start for value in weights["weight"]), *weights["bias"]), run

    def test_plain_sgd_moves_by_the_rate_times_the_gradient(self):
        distance, run = self.change("--steps 1 --lr 0.5")
        self.assert_close(logged(run, "loss"), [math.log(CLASSES)])
        self.assert_close([distance], [0.5 * logged(run, "grad_norm")[0]], 1e-5)

    def test_momentum_adds_up_a_steady_gradient(self):
        single, _ = self.change("--steps 1 --lr 1e-7")
        for flags, factor in [
            ("--momentum 0.5", 1 + 1.5),
            ("--momentum .5 --nesterov", 1.5 + 1.75),
        ]:
            self.assert_close(
                [self.change(f"--steps 2 --lr 1e-7 {flags}")[0]], [factor * single], 1e-4
            )

    def test_clipping_bounds_the_step(self):
        self.assert_close([self.change("--steps 1 --lr 1 --clip-norm 0.01")[0]], [0.01], 1e-4)

    def test_weight_decay_shrinks_the_weights(self):
        distance, _ = self.change("--steps 1 --lr 1 --clip-norm 1e-9 --weight-decay 0.25", start=1)
        self.assert_close([distance], [0.25 * math.sqrt(108)], 1e-5)

    def test_label_smoothing_scales_the_gradient_of_uniform_predictions(self):
        plain, _ = self.change("--steps 1")
        self.assert_close(
            [self.change("--steps 1 --label-smoothing 0.25")[0]], [0.75 * plain], 1e-5
        )

    def test_a_run_that_diverges_fails_with_status_1(self):
        line = "train --model mlp --data data --optimizer sgd --lr 1e30"
        self.assertRegex(self.triga(line, status=1).stderr.splitlines()[-1], "error: .*step")


class Start(CommandTest):
    def test_the_seed_decides_the_run(self):
        first, again, other = (self.train(f"--seed {seed}") for seed in (5, 5, 6))
        self.assertEqual(read_weights(first), read_weights(again))
        self.assertNotEqual(read_weights(first), read_weights(other))

    def test_init_draws_weights_from_a_normal_distribution(self):
        write_images("data", 12, side=28)
        weights = read_weights(self.train("--init normal:3 --steps 1 --lr 1e-20"))
        self.assert_close([statistics.pstdev(weights["weight"])], [3], 0.06)
        self.assertLess(max(map(abs, weights["bias"])), 1e-15)

    def test_training_goes_on_from_a_run_or_its_weights(self):
        whole = self.train(f"{WHOLE} --lr 0.1 --no-shuffle --steps 4")
        half = self.train(f"{WHOLE} --lr 0.1 --no-shuffle --steps 2")
        for start in (half, f"{half}/model.safetensors", f"linear --weights {half}"):
            base = f"train {DATA} --model {start}"
            rest = self.train(f"{WHOLE} --lr 0.1 --no-shuffle --steps 2", base)
            self.assertEqual(read_weights(rest), read_weights(whole))

    def test_a_model_config_is_a_file_or_an_object(self):
        Path("mlp.json").write_text('{"hidden": [5]}')
        for config in ("mlp.json", """'{"hidden": [5]}'"""):
            run = self.train(f"--model-config {config}", "train --model mlp --data data")
            self.assertEqual(sum(map(len, read_weights(run).values())), 37 * 5 + 6 * 10)

    def test_device_flags_are_used_and_recorded(self):
        done = self.triga(f"{TRAIN} --devices cpu:1,3 --threads 3 --timeout 50 --out run")
        self.assertRegex(done.stderr, "devices +cpu:1, cpu:3 .*3 threads each")
        self.assertEqual(read_config("run")["timeout"], 50)


class Config(CommandTest):
    def test_a_run_s_config_repeats_it_byte_for_byte_from_any_folder(self):
        Path("mlp.json").write_text('{"hidden": [7], "dropout": 0.3}')
        for flags in [
            "",
            "--model-config mlp.json --devices 3 --batch-size-per-device 5 --scale-lr sqrt",
            "--optimizer sgd --momentum 0.9 --nesterov --lr-milestones 1,3 --warmup 2 --no-shuffle",
            "--init normal:0.1 --val-data data --clip-norm 1 --label-smoothing 0.1 --seed 4",
        ]:
            with self.subTest(flags):
                run = Path(self.train(flags, "train --model mlp --data data")).resolve()
                Path("elsewhere").mkdir(exist_ok=True)
                os.chdir("elsewhere")
                self.triga(f"train --config {run}/config.json --out again --overwrite")
                os.chdir("..")
                self.assertEqual(repeatable("elsewhere/again"), repeatable(run))

    def test_the_command_line_wins_over_the_file_and_over_what_it_contradicts(self):
        run = self.train("--optimizer sgd --lr 0.5 --momentum 0.9 --nesterov --lr-milestones 1")
        for flags, expected in [
            ("--lr 0.25", {"lr": 0.25, "nesterov": True}),
            ("--steps 3", {"steps": 3, "epochs": None}),
            ("--batch-size-per-device 4 --devices 2", {"batch_size": 8}),
            ("--val-data data", {"val_split": None}),
            ("--nesterov=false", {"nesterov": False}),
            ("--momentum 0", {"nesterov": None}),
            ("--schedule cosine", {"lr_milestones": None, "lr_gamma": None}),
            ("--optimizer adam", {"lr": 0.001, "momentum": None, "schedule": "constant"}),
        ]:
            with self.subTest(flags):
                config = read_config(self.train(flags, f"train --config {run}"))
                self.assertEqual({key: config.get(key) for key in expected}, expected)

    def test_a_saved_model_on_the_command_line_wins_over_the_file_s_weights(self):
        write_linear("w.safetensors")
        first = self.train("--weights w.safetensors")
        second = self.train(f"--model {first}", f"train --config {first}")
        self.assertLess(logged(second, "loss")[0], logged(first, "loss")[1])

    def test_a_plain_object_of_flags_works_as_an_editor_saves_it(self):
        text = '\ufeff{"model": "linear",\r\n"data": "data", "batch-size": "9", "seed": null}\r\n'
        Path("flags.json").write_text(text, encoding="utf-8")
        self.assertEqual(read_config(self.train(base="train --config flags.json"))["batch_size"], 9)
