"""Devices and micro-batches do not change a run, and the same command gives the same bytes."""

from harness import logged, repeatable, write_images
from jobs import JobTest

SGD = "--optimizer sgd --lr 0.05 --steps 20 --seed 3"
DROPOUT = """train --model mlp --data data --model-config '{"hidden": [24, 12], "dropout": 0.25}'"""


class Placement(JobTest):
    def check_placements(self, base, flags, placements):
        expected = self.train(f"{flags} --devices cpu", base)
        self.assertEqual(len(logged(expected, "loss")), 20)
        for devices, pieces in placements:
            with self.subTest(devices=devices, micro_batches=pieces):
                run = self.train(f"{flags} --devices {devices} --micro-batches {pieces}", base)
                self.assert_same_run(run, expected)
        return expected

    def test_dropout_and_a_last_batch_smaller_than_the_device_count(self):
        # 54 samples in batches of 13 leave 2.
        placements = [(count, pieces) for count in (1, 2, 3, 4) for pieces in (1, 3)]
        run = self.check_placements(
            DROPOUT, f"{SGD} --batch-size 13", [*placements, ("reference", 2)]
        )
        without = self.train(f"{SGD} --batch-size 13", DROPOUT.replace("0.25", "0"))
        self.assertNotAlmostEqual(logged(run, "loss")[0], logged(without, "loss")[0], places=4)

    def test_lenet(self):
        write_images("data", 21, side=28)
        placements = [(1, 2), (2, 1), (3, 2), (4, 1)]
        self.check_placements(
            "train --model lenet --data data", f"{SGD} --batch-size 5", placements
        )

    def test_five_samples_on_four_devices_with_clipping(self):
        write_images("data", 5)
        flags = f"{SGD} --val-split 0 --momentum 0.9 --clip-norm 0.1"
        self.check_placements(DROPOUT, flags, [(4, 1), (4, 2)])

    def test_the_same_command_twice_gives_the_same_bytes(self):
        write_images("data", 21, side=28)
        for base in (DROPOUT, "train --model lenet --data data"):
            for placement in ("--devices cpu --threads 3", "--devices 3 --micro-batches 2"):
                first, second = (self.train(f"--steps 4 {placement}", base) for _ in range(2))
                self.assertEqual(repeatable(first), repeatable(second))
