"""Whole runs of the command against PyTorch, from the same weights and batches of Fashion-MNIST."""

import gzip
import itertools
import json
import os
import shlex
import struct
import subprocess
import tempfile
import unittest
from functools import cache, partial
from pathlib import Path

import torch
from binding import BUILD
from safetensors.torch import load_file, save_file
from torch import nn, optim
from torch.nn import functional as F
from torch.optim import lr_scheduler
from workloads import LeNet

STEPS, BATCH = 20, 64
TOLERANCE = 1e-4

# The samples of the folder `few`: epochs of 4 steps, the last with 8 samples.
FEW, FEW_STEPS = 200, 4


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.fc2, self.fc3 = nn.Linear(784, 256), nn.Linear(256, 128), nn.Linear(128, 10)

    def forward(self, x):
        return self.fc3(self.fc2(self.fc1(x.flatten(1)).relu()).relu())


class Linear(nn.Linear):
    def __init__(self):
        super().__init__(784, 10)

    def forward(self, x):
        return super().forward(x.flatten(1))


MODELS = {"lenet": LeNet, "mlp": Mlp, "linear": Linear}


def triga(line, folder):
    """The last line of the command's JSON."""
    command = [BUILD / "triga", *shlex.split(line), "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise AssertionError(f"triga {line}\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


@cache
def fashion_mnist(part):
    """Pixels and labels, as bytes."""
    triga("eval linear --data fashion-mnist", ".")  # which downloads it if need be
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.exists():
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder /= "triga/fashion-mnist"
    images, labels = (
        gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        for name in ("images-idx3", "labels-idx1")
    )
    return images[16:], labels[8:]


def samples(part, count):
    images, labels = fashion_mnist(part)
    pixels = torch.frombuffer(bytearray(images[: 784 * count]), dtype=torch.uint8)
    return pixels.reshape(-1, 1, 28, 28) / 255, torch.tensor(list(labels[:count]))


def train_in_pytorch(model, count, optimizer, schedule=None, clip_norm=torch.inf, smoothing=0):
    images, labels = samples("train", count)
    batches = itertools.cycle(zip(images.split(BATCH), labels.split(BATCH), strict=True))
    optimizer = optimizer(model.parameters())
    schedule = schedule and schedule(optimizer)
    log = []
    for x, y in itertools.islice(batches, STEPS):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y, label_smoothing=smoothing)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        lr = optimizer.param_groups[0]["lr"]
        log.append({"loss": loss.item(), "grad_norm": norm.item(), "lr": lr})
        optimizer.step()
        if schedule:
            schedule.step()
    return log


class RunTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        images, labels = fashion_mnist("train")
        (self.folder / "few").mkdir()
        for name, header, body in [
            ("images-idx3", struct.pack(">4I", 0x803, FEW, 28, 28), images[: 784 * FEW]),
            ("labels-idx1", struct.pack(">2I", 0x801, FEW), labels[:FEW]),
        ]:
            (self.folder / f"few/train-{name}-ubyte").write_bytes(header + body)

    def assert_close(self, ours, theirs, what):
        """Relative to the Euclidean norm, for a tensor."""
        ours, theirs = (torch.as_tensor(x, dtype=torch.float64) for x in (ours, theirs))
        self.assertLessEqual((ours - theirs).norm().item(), TOLERANCE * theirs.norm().item(), what)

    def check(self, name, flags, optimizer, data="few", **recipe):
        torch.manual_seed(0)
        model = MODELS[name]()
        start = {key: tensor.clone() for key, tensor in model.state_dict().items()}
        save_file(start, self.folder / "start.safetensors")
        count = FEW if data == "few" else STEPS * BATCH
        expected = train_in_pytorch(model, count, optimizer, **recipe)

        triga(
            f"train --model {name} --weights start.safetensors --data {data} --no-shuffle "
            f"--val-split 0 --batch-size {BATCH} --steps {STEPS} --log-every 1 {flags} "
            "--out run --overwrite",
            self.folder,
        )
        log = map(json.loads, (self.folder / "run/metrics.jsonl").read_text().splitlines())
        for ours, theirs in zip(log, expected, strict=True):
            for key, value in theirs.items():
                self.assert_close(ours[key], value, f"{key} of step {ours['step']}")

        trained = MODELS[name]()
        trained.load_state_dict(load_file(self.folder / "run/model.safetensors"), strict=True)
        for key, theirs in model.state_dict().items():
            ours = trained.state_dict()[key]
            self.assert_close(ours, theirs, key)
            self.assert_close(ours - start[key], theirs - start[key], f"the change of {key}")


SGD_FLAGS, SGD = "--optimizer sgd --lr 0.05", partial(optim.SGD, lr=0.05)


class Models(RunTest):
    def test_twenty_sgd_steps_on_fashion_mnist(self):
        for name, devices in itertools.product(MODELS, ("cpu", "cpu:0-2 --micro-batches 2")):
            with self.subTest(name, devices=devices):
                self.check(name, f"{SGD_FLAGS} --devices {devices}", SGD, data="fashion-mnist")


class Optimizers(RunTest):
    def test_momentum(self):
        self.check("mlp", f"{SGD_FLAGS} --momentum 0.9", partial(SGD, momentum=0.9))

    def test_nesterov_with_weight_decay(self):
        flags = f"{SGD_FLAGS} --momentum 0.8 --nesterov --weight-decay 0.05"
        self.check("mlp", flags, partial(SGD, momentum=0.8, nesterov=True, weight_decay=0.05))

    def test_the_defaults_of_adam_and_adamw(self):
        self.check("linear", "--optimizer adam", optim.Adam)
        self.check("linear", "--optimizer adamw", optim.AdamW)

    def test_weight_decay_is_l2_in_adam_and_decoupled_in_adamw(self):
        for name, optimizer in [("adam", optim.Adam), ("adamw", optim.AdamW)]:
            with self.subTest(name):
                flags = f"--optimizer {name} --weight-decay 0.3 --devices 2"
                self.check("mlp", flags, partial(optimizer, weight_decay=0.3))

    def test_clipping_comes_before_weight_decay(self):
        flags = f"{SGD_FLAGS} --clip-norm 0.5 --weight-decay 0.05 --devices 2"
        self.check("mlp", flags, partial(SGD, weight_decay=0.05), clip_norm=0.5)

    def test_label_smoothing(self):
        self.check("mlp", f"{SGD_FLAGS} --label-smoothing 0.1", SGD, smoothing=0.1)


def cosine(optimizer, steps=STEPS):
    return lr_scheduler.CosineAnnealingLR(optimizer, steps)


def linear(optimizer, steps=STEPS):
    return lr_scheduler.LinearLR(optimizer, 1, 0, steps)


def drops(optimizer):
    return lr_scheduler.MultiStepLR(optimizer, [2 * FEW_STEPS, 4 * FEW_STEPS], 0.3)


def warm_up(optimizer):
    return lr_scheduler.LinearLR(optimizer, 1 / 5, 1, 5 - 1)


class Schedules(RunTest):
    DROPS = "--schedule step --lr-milestones 2,4 --lr-gamma 0.3"

    def check_schedule(self, flags, schedule):
        with self.subTest(flags):
            self.check("linear", f"{SGD_FLAGS} {flags}", SGD, schedule=schedule)

    def test_each_schedule(self):
        self.check_schedule("--schedule cosine", cosine)
        self.check_schedule("--schedule linear", linear)
        self.check_schedule(self.DROPS, drops)

    def test_each_schedule_after_a_warm_up(self):
        self.check_schedule("--warmup 5", warm_up)
        for decay in (cosine, linear):
            self.check_schedule(
                f"--warmup 5 --schedule {decay.__name__}",
                lambda o, f=decay: lr_scheduler.SequentialLR(o, [warm_up(o), f(o, STEPS - 5)], [5]),
            )
        self.check_schedule(
            f"--warmup 5 {self.DROPS}",
            lambda o: lr_scheduler.ChainedScheduler([warm_up(o), drops(o)]),
        )


class Evaluation(RunTest):
    def test_the_figures_of_eval_for_weights_that_pytorch_trained(self):
        torch.manual_seed(0)
        model = LeNet()
        train_in_pytorch(model, STEPS * BATCH, partial(optim.Adam, lr=0.003))
        save_file(model.state_dict(), self.folder / "theirs.safetensors")
        images, labels = samples("t10k", 10000)
        with torch.no_grad():
            logits = torch.cat([model(x) for x in images.split(500)])
        confusion = torch.bincount(10 * labels + logits.argmax(1), minlength=100).reshape(10, 10)
        hits = confusion.diag().double()

        line = "eval lenet --weights theirs.safetensors --data fashion-mnist --devices 3"
        ours = triga(line, self.folder)
        self.assertEqual(ours["samples"], 10000)
        for key, theirs in {
            "loss": F.cross_entropy(logits, labels),
            "accuracy": hits.sum() / 10000,
            "macro_f1": (2 * hits / (confusion.sum(0) + confusion.sum(1))).mean(),
            "recall": hits / confusion.sum(1),
        }.items():
            self.assert_close(ours[key], theirs, key)
