"""The flags of `triga train` for images, tables, trained weights and validation."""

import json
import math
import statistics
from pathlib import Path

from harness import (
    TRAIN,
    CommandTest,
    contents,
    idx,
    logged,
    read_config,
    read_weights,
    write_linear,
)
from samples import write_photos, write_points, write_table

LINEAR = "train --model linear --data photos"
RESNET = "train --model resnet18 --data photos --steps 1 --batch-size 4"


class RunTest(CommandTest):
    def metadata(self, run, key):
        return json.loads(self.result(f"inspect {run}")["metadata"][f"triga.{key}"])


class Images(RunTest):
    def setUp(self):
        super().setUp()
        write_photos("photos")

    def test_the_model_is_sized_by_the_images_or_by_the_flags(self):
        run = self.train("--steps 1", LINEAR)
        self.assertEqual(len(read_weights(run)["weight"]), 3 * 3 * 8 * 8)
        run = self.train("--steps 1 --image-size 4 --val-resize 6", LINEAR)
        self.assertEqual(len(read_weights(run)["weight"]), 3 * 3 * 4 * 4)
        self.assertEqual(self.metadata(run, "preprocessing")["resize"], 6)

    def test_each_augmentation_changes_training_and_repeats(self):
        names = ("none", "crop-flip", "imagenet")
        runs = [self.train(f"--steps 1 --augment {name}", LINEAR) for name in names]
        self.assertEqual(len({logged(run, "loss")[0] for run in runs}), 3)
        again = self.result(f"train --config {runs[2]}")["out"]
        self.assertEqual(read_weights(again), read_weights(runs[2]))

    def test_eval_finds_the_split_of_an_augmented_run(self):
        result = self.result(f"{LINEAR} --steps 1 --augment crop-flip --val-split 0.3")
        self.assertAlmostEqual(self.result(f"eval {result['out']}")["loss"], result["val_loss"], 5)

    def test_lenet_only_divides_by_255(self):
        run = self.train("--steps 1 --image-size 16", "train --model lenet --data photos")
        found = self.metadata(run, "preprocessing")
        self.assertEqual((found["size"], found["mean"], found["std"]), (16, [0] * 3, [1] * 3))

    def test_predict_is_told_the_image_size_of_weights_that_lack_it(self):
        line = "predict resnet18 photos --logits --json"
        sizes = [self.triga(f"{line} --image-size {side}").stdout for side in (8, 16)]
        self.assertNotEqual(*sizes)
        self.refused(f"predict {self.train('--steps 1', LINEAR)} photos --image-size 8", "nothing")

    def test_trained_weights_bring_their_preprocessing(self):
        first = self.train("--steps 1 --image-size 4 --val-resize 6", LINEAR)
        for base in (f"train --model {first} --data photos", f"{LINEAR} --weights {first}"):
            second = self.train("--steps 1", base)
            self.assertEqual(*(self.metadata(run, "preprocessing") for run in (first, second)))

    def test_other_classes_get_a_new_head_and_known_ones_keep_theirs(self):
        self.triga("train --model mlp --data photos --steps 1 --out first")
        write_photos("other", ("grey", "red"))
        write_photos("fewer", ("green", "red"))
        for model in ("first", "mlp --weights first"):
            base = f"train --model {model} --steps 1 --freeze fc1.*"
            other, fewer = (self.train(f"--data {data}", base) for data in ("other", "fewer"))
            self.assertEqual(self.metadata(other, "class_names"), ["grey", "red"])
            self.assertEqual(self.metadata(fewer, "class_names"), ["blue", "green", "red"])
            self.assertEqual(read_weights(other)["fc1.bias"], read_weights("first")["fc1.bias"])

    def test_validation_and_eval_match_classes_by_name(self):
        write_photos("fewer", ("green", "red"), side=11, seed=1)
        result = self.result(f"{LINEAR} --epochs 20 --val-data fewer --out run")
        self.assertEqual(result["val_accuracy"], 1)
        self.assertEqual(self.result("eval run --data fewer")["recall"], [None, 1, 1])
        write_photos("other", ("grey", "red"))
        self.refused("eval run --data other", "grey")

    def test_a_bad_image_is_skipped_on_request_and_again_by_eval(self):
        Path("photos/red/9.png").write_bytes(Path("photos/red/1.png").read_bytes()[:60])
        self.assertIn("red/9.png", self.triga(f"{LINEAR} --skip-bad --out run").stderr)
        self.assertEqual(self.result("eval run --split all")["samples"], 12)


class ResNet(RunTest):
    def setUp(self):
        super().setUp()
        write_photos("photos")

    def test_its_recipe_augments_unless_an_optimizer_is_named(self):
        usual, named = (
            self.train(f"--freeze layer* {x}", RESNET) for x in ("", "--optimizer adam")
        )
        self.assertEqual(
            [read_config(run)["augment"] for run in (usual, named)], ["crop-flip", "none"]
        )
        self.assertNotEqual(logged(usual, "loss"), logged(named, "loss"))

    def test_local_batch_norm_changes_the_loss(self):
        whole, local = (
            self.train(f"--freeze layer* --devices 2 {x}", RESNET) for x in ("", "--local-bn")
        )
        self.assertGreater(abs(logged(whole, "loss")[0] - logged(local, "loss")[0]), 1e-5)
        self.refused(f"{LINEAR} --local-bn", "--local-bn")

    def test_statistics_are_not_counted_as_parameters(self):
        found = self.result("inspect resnet18")
        self.assertEqual((found["parameters"], found["statistics"]), (11_689_512, 9600))


class Tables(RunTest):
    def test_rmse_is_in_the_target_s_units(self):
        prices = [row[2] for row in write_points("prices.csv", "price")]
        base = "train --model linear --data prices.csv --target price --val-data prices.csv"
        result = self.result(f"{base} --init normal:1e-20 --lr 1e-20 --steps 1 --out run")
        scores = self.result("eval run")
        self.assert_close([result["rmse"], scores["rmse"]], [statistics.pstdev(prices)] * 2, 1e-5)
        self.refused(f"{base} --class-weights balanced", "--class-weights")

    def test_the_task_can_be_overridden(self):
        write_table("stars.csv", ["x", "stars"], [[i / 7, i % 3] for i in range(30)])
        for task, outputs in [("classification", 3), ("regression", 1)]:
            run = self.train(
                f"--task {task}", "train --model linear --data stars.csv --target stars --steps 1"
            )
            self.assertEqual(len(read_weights(run)["bias"]), outputs)

    def test_a_small_table_gets_enough_steps_to_be_learned(self):
        write_points("points.csv", "side", count=200)
        result = self.result("train --model linear --data points.csv --target side")
        self.assertEqual((result["steps"], result["val_accuracy"]), (1500, 1))

    def test_eval_does_not_redraw_the_split_of_changed_data(self):
        write_points("points.csv", "side", count=60)
        run = self.train("--steps 1", "train --model mlp --data points.csv --target side")
        header, *rows = Path("points.csv").read_text().splitlines()
        self.assertEqual(self.result(f"eval {run}")["samples"], 6)
        Path("points.csv").write_text("\n".join([header, *reversed(rows)]))
        self.refused(f"eval {run}", "not as it was")
        self.assertEqual(self.result(f"eval {run} --split all")["samples"], 60)

    def test_a_trained_model_takes_new_classes_but_not_another_target(self):
        rows = [f"{i % 7},{i % 5},{'abc'[i % 3]}" for i in range(60)]
        Path("old.csv").write_text("\n".join(["x,y,kind", *rows]))
        Path("new.csv").write_text(Path("old.csv").read_text().replace(",c", ",z"))
        run = self.train("--steps 1", "train --model mlp --data old.csv --target kind")
        self.refused(f"train --model {run} --data old.csv --target y", 'predicts "kind"')
        done = self.triga(f"train --model {run} --data new.csv --steps 1 --out tuned")
        self.assertIn("class 'c' is taken for the data's 'z'", done.stderr)
        self.assertEqual(self.metadata("tuned", "class_names"), ["a", "b", "z"])


class Weights(RunTest):
    def test_each_frozen_pattern_is_left_as_it_was(self):
        first = self.train("--steps 1", "train --model mlp --data data")
        run = self.train(
            "--steps 2 --freeze fc1.* --freeze *3.bias", f"train --model {first} --data data"
        )
        before, after = read_weights(first), read_weights(run)
        same = {name for name in before if before[name] == after[name]}
        self.assertEqual(same, {"fc1.weight", "fc1.bias", "fc3.bias"})
        self.assertEqual(read_weights(self.result(f"train --config {run}")["out"]), after)
        replaced = self.result(f"train --config {run} --freeze fc2.*")["out"]
        self.assertEqual(read_config(replaced)["freeze"], ["fc2.*"])
        self.refused(f"{TRAIN} --freeze conv*", "--freeze", "conv*")

    def test_only_training_takes_weights_with_a_head_of_another_size(self):
        self.triga("train --model mlp --data data --classes classes.txt --steps 1 --out run")
        Path("four.txt").write_text("a\nb\nc\nd\n")
        flags = "--weights run --data data --classes four.txt"
        self.refused(f"eval mlp {flags}", "run", "3 outputs")
        self.assertIn("head", self.triga(f"train --model mlp {flags} --steps 1").stderr)

    def test_balanced_classes_count_the_same_in_the_loss(self):
        Path("data/train-labels-idx1-ubyte").write_bytes(idx((60,), [0] * 50 + [1] * 8 + [2] * 2))
        write_linear("w.safetensors", bias=[0, math.log(2), math.log(5)])
        run = self.train("--weights w.safetensors --class-weights balanced --val-split 0 --steps 1")
        self.assert_close(logged(run, "loss"), [math.log(8 / 1 * 8 / 2 * 8 / 5) / 3])


class Validation(RunTest):
    def test_it_comes_as_often_and_on_as_many_samples_as_asked(self):
        run = self.train(
            "--steps 7 --eval-every 3 --batch-size 2 --val-split 0.5 --eval-samples 1 --lr 1e-9"
        )
        lines = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
        self.assertEqual([line["step"] for line in lines if "val_loss" in line], [3, 6, 7])
        self.assertLessEqual(set(logged(run, "val_accuracy")), {0, 1})

    def test_patience_ends_a_run_that_gets_worse_and_the_best_is_kept(self):
        Path("wrong").mkdir()
        Path("wrong/train-images-idx3-ubyte").write_bytes(
            Path("data/train-images-idx3-ubyte").read_bytes()
        )
        Path("wrong/train-labels-idx1-ubyte").write_bytes(idx((60,), [1, 2, 0] * 20))
        flags = "--val-data wrong --init normal:1e-9 --best-metric loss --patience 3"
        for keep, index in [("best", 0), ("last", 3)]:
            result = self.result(f"{TRAIN} {flags} --keep {keep} --out {keep}")
            self.assertEqual((result["steps"], result["best_step"]), (4, 1))
            self.assert_close(
                [self.result(f"eval {keep}")["loss"]], [logged(keep, "val_loss")[index]]
            )

    def test_its_flags_are_refused_where_they_would_do_nothing(self):
        for flag in ("--eval-every 2", "--eval-samples 2", "--keep best", "--patience 2"):
            self.refused(f"{TRAIN} --val-split 0 {flag}", flag.split()[0])
        self.refused(f"{TRAIN} --best-metric loss", "--best-metric")


class Resume(RunTest):
    def test_one_line_starts_continues_and_finds_the_run_finished(self):
        self.triga(f"{TRAIN} --out whole")
        line = f"{TRAIN} --out run --resume"
        self.assertIn("Stopped after 4 of 10 steps", self.triga(f"{line} --stop-after 4").stdout)
        self.assertEqual(read_config("run"), read_config("whole"))
        self.assertEqual(self.result(line)["resumed_from"], 4)
        self.assertIn("finished already", self.triga(line).stdout)
        for name in ("model.safetensors", "config.json"):
            self.assertEqual(contents("run")[name], contents("whole")[name])

    def test_it_needs_a_folder_that_is_not_to_be_replaced(self):
        self.refused(f"{TRAIN} --resume", "--out")
        self.refused(f"{TRAIN} --resume --overwrite --out run", "--overwrite")
