"""Bad input gets one clear line and status 2 before training starts, and changes nothing."""

import gzip
import os
import struct
import unittest
from pathlib import Path

from harness import (
    CLASSES,
    SAMPLES,
    SIDE,
    TRAIN,
    CommandTest,
    idx,
    read_config,
    write_images,
    write_linear,
    write_weights,
)

IMAGES = Path("data/train-images-idx3-ubyte")
LABELS = Path("data/train-labels-idx1-ubyte")


class Data(CommandTest):
    def test_a_truncated_idx_file(self):
        for path in (IMAGES, LABELS):
            whole = path.read_bytes()
            for length in (0, 3, 7, len(whole) // 2, len(whole) - 1):
                path.write_bytes(whole[:length])
                self.refused(TRAIN, path.name)
            path.write_bytes(whole)

    def test_a_truncated_gzip_file(self):
        Path(f"{IMAGES}.gz").write_bytes(gzip.compress(IMAGES.read_bytes())[:-20])
        IMAGES.unlink()
        self.refused(TRAIN, f"{IMAGES.name}.gz")

    def test_fewer_labels_than_images(self):
        LABELS.write_bytes(idx((SAMPLES - 1,), [0] * (SAMPLES - 1)))
        self.refused(TRAIN, LABELS.name, str(SAMPLES), str(SAMPLES - 1))

    def test_data_that_is_absent_or_empty(self):
        self.refused("train --model linear --data nowhere", "nowhere")
        Path("hollow").mkdir()
        self.refused("train --model linear --data hollow", "hollow")

    def test_a_label_out_of_range(self):
        self.triga(f"{TRAIN} --out run")
        write_images("good", 6)
        LABELS.write_bytes(idx((SAMPLES,), [0] * (SAMPLES - 1) + [77]))
        self.refused(TRAIN, LABELS.name, "77")
        self.refused("train --model linear --data data", LABELS.name, "77")
        self.refused("train --model run --data data", LABELS.name, "77")
        self.refused("train --model linear --data good --val-data data", LABELS.name, "77")
        self.refused("eval run --data data", LABELS.name, "77")

    def test_images_of_another_shape(self):
        self.triga(f"{TRAIN} --out run")
        write_images("wide", 12, side=9)
        self.refused("train --model run --data wide", "9, 9")
        self.refused(f"{TRAIN} --val-data wide", "9, 9")
        self.refused("eval run --data wide", "9, 9")

    def test_images_too_small_for_the_model(self):
        self.refused("train --model lenet --data data", "lenet")


class Weights(CommandTest):
    def test_a_truncated_safetensors_file(self):
        write_linear("w.safetensors")
        whole = Path("w.safetensors").read_bytes()
        for length in (0, 5, 30, len(whole) - 1):
            Path("w.safetensors").write_bytes(whole[:length])
            self.refused(f"{TRAIN} --weights w.safetensors", "w.safetensors")
            self.refused("eval w.safetensors --data data", "w.safetensors")
            self.refused("inspect w.safetensors", "w.safetensors")

    def test_a_header_that_claims_a_huge_length(self):
        Path("w.safetensors").write_bytes(struct.pack("<Q", 2**62) + b"{}")
        self.refused(f"{TRAIN} --weights w.safetensors", "w.safetensors")

    def test_tensors_of_other_names_or_shapes(self):
        bias = ([CLASSES], [0] * CLASSES)
        write_weights("w.safetensors", {"weight": ([CLASSES, 5], [0] * 15), "bias": bias})
        self.refused(f"{TRAIN} --weights w.safetensors", "weight", "[3, 5]", f"[3, {SIDE**2}]")
        write_weights("w.safetensors", {"kernel": ([1], [0]), "bias": bias})
        self.refused(f"{TRAIN} --weights w.safetensors", "kernel", "weight")


class Flags(CommandTest):
    def test_an_unknown_flag(self):
        self.refused(f"{TRAIN} --frobnicate", "--frobnicate")

    def test_values_out_of_range(self):
        for flag, values in {
            "--batch-size": ["0", "-1", "1.5", "8x", "99999999999999999999"],
            "--batch-size-per-device": ["0", "2000000000 --devices 4"],
            "--epochs": ["0"],
            "--steps": ["0"],
            "--micro-batches": ["0", "9 --batch-size 8"],
            "--threads": ["0"],
            "--log-every": ["0"],
            "--seed": ["-1", "9223372036854775808"],
            "--lr": ["0", "-1", "nan", "inf", "1e999", "0,1"],
            "--weight-decay": ["-0.1"],
            "--label-smoothing": ["1"],
            "--val-split": ["1", "20%"],
            "--timeout": ["0"],
            "--memory-limit": ["0", "lots", "1X", "1e30G"],
            "--lr-milestones": ["0", "2,1", "1,", "2 --epochs 2"],
            "--warmup": ["3 --steps 2"],
            "--init": ["normal", "normal:0", "normal:1x", "uniform:1"],
            "--model-config": ["{broken"],
            "--devices": ["0", "cpu:3-1", "cpu:0,0"],
        }.items():
            for value in values:
                with self.subTest(f"{flag} {value}"):
                    self.refused(f"{TRAIN} {flag} {value}", flag)
        self.refused(f"{TRAIN} --no-shuffle=maybe", "--no-shuffle", "true or false")

    def test_flags_that_contradict_each_other_or_would_do_nothing(self):
        self.triga(f"{TRAIN} --out run")
        for flags in [
            "--epochs 1 --steps 1",
            "--batch-size 4 --batch-size-per-device 4",
            "--val-data data --val-split 0.2",
            "--weights run --init normal:1",
            "--optimizer adam --momentum 0.9",
            "--nesterov",
            "--optimizer sgd --nesterov",
            "--schedule step",
            "--schedule cosine --lr-milestones 1",
            "--lr-gamma 0.5",
            "--overwrite",
        ]:
            with self.subTest(flags):
                last_flag = [word for word in flags.split() if word.startswith("--")][-1]
                self.refused(f"{TRAIN} {flags}", last_flag)
        self.refused("train --model run --data data --init normal:1", "--init")
        self.refused("train --model run --data data --model-config {}", "--model-config")
        self.refused("inspect run --model-config {}", "--model-config")

    def test_a_warning_does_not_come_with_a_refusal(self):
        self.refused(f"{TRAIN} --lr 1 --lr 2 --weights nowhere", "nowhere")

    def test_a_bad_config_file(self):
        self.refused(f"{TRAIN} --config c.json", "c.json")
        for text, words in [
            ('{\n"lr": 1,\n}', "c.json:3"),
            ("[1]", "object"),
            ('{"epoch": 1}', "did you mean epochs?"),
            ('{"batch_size": 0}', '"batch_size" must be'),
            ('{"batch_size": 2, "batch-size": 3}', "twice"),
            ('{"config": "c.json"}', "another"),
            (" " * 2**21, "too large"),
        ]:
            Path("c.json").write_text(text)
            self.refused(f"{TRAIN} --config c.json", "c.json", words)


class Memory(CommandTest):
    def test_a_model_too_large_for_the_machine(self):
        config = """'{"hidden": [2000000, 2000000]}'"""
        self.refused(f"train --model mlp --data data --model-config {config}", "TiB", "memory")

    def test_a_model_too_large_for_the_limit(self):
        self.refused("train --model mlp --data data --memory-limit 2K --out a/b", "2.0 KiB")
        self.triga("train --model mlp --data data --memory-limit 1GiB --steps 1")


class Out(CommandTest):
    def test_a_folder_that_cannot_be_made(self):
        Path("file").touch()
        self.refused(f"{TRAIN} --out file", "file")
        self.refused(f"{TRAIN} --out file/run", "file")
        self.refused(f"{TRAIN} --out new/{'x' * 300}", "new/")
        Path("runs").touch()
        self.refused(TRAIN, "runs", "--out")

    @unittest.skipIf(os.geteuid() == 0, "root may write anywhere")
    def test_a_folder_that_is_read_only(self):
        Path("locked").mkdir(0o555)
        self.refused(f"{TRAIN} --out locked", "locked")

    def test_a_run_is_replaced_only_with_overwrite(self):
        self.triga(f"{TRAIN} --out run --steps 1")
        self.refused(f"{TRAIN} --out run --steps 2", "run", "overwrite")
        self.triga(f"{TRAIN} --out run --steps 2 --overwrite")
        self.assertEqual(read_config("run")["steps"], 2)

    def test_a_refused_command_leaves_the_run_that_it_would_have_replaced(self):
        self.triga(f"{TRAIN} --out run --steps 1")
        write_images("wide", 12, side=9)
        self.refused(f"{TRAIN} --out run --overwrite --val-data wide")
        self.refused(f"{TRAIN} --out run --overwrite --memory-limit 100")
