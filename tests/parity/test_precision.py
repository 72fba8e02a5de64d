"""Mixed precision against torch.autocast, and the loss scale against torch.amp.GradScaler."""

import itertools
import json
import unittest

import binding
import test_training
import torch
from binding import BATCH, F32, Model, Shape, array, created, to_triga, trga
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F

FP16 = 2


class LossScale(unittest.TestCase):
    """The pattern has overflows at the start, in a row, and just before, at and after a growth."""

    OVERFLOWS = frozenset({1, 2, 3, 50, 2050, 4051, 4052, 8054, 8055})
    STEPS = 10100

    def setUp(self):
        self.addCleanup(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # many tiny steps
        torch.manual_seed(0)
        self.layer = nn.Linear(4, 2)
        self.x = torch.randn(8, 4) / 4
        self.clean = torch.randn(8, 2) / 16

    def targets(self):
        """One of 1e12 leaves the loss finite, but not its gradient in FP16."""
        for step in range(1, self.STEPS + 1):
            yield self.clean + 1e12 * (step in self.OVERFLOWS)

    def in_triga(self):
        graph = created(trga.graph_create)
        x = trga.input(graph, b"x", F32, Shape(BATCH, 4))
        y = trga.target(graph, b"y", F32, Shape(BATCH, 2))
        trga.loss(trga.mse(trga.linear(x, b"fc", 2, None), y))
        model = Model(created(trga.model_create, graph, None), "cpu")
        trga.graph_free(graph)
        trga.model_to(model.handle, b"cpu", binding.device_options(threads=1))
        for name, tensor in self.layer.state_dict().items():
            model.set(f"fc.{name}", tensor)
        trga.model_set_precision(model.handle, FP16, None)

        trainer = created(trga.trainer_create, model.handle, binding.recipe(batch_size=8, lr=1e-3))
        result, log = binding.step_result(), []
        for target in self.targets():
            batch = [to_triga(tensor, model.device) for tensor in (self.x, target)]
            trga.trainer_step(result, trainer, array(batch), 2)
            log.append((result.contents.loss_scale, result.contents.skipped_steps))
            for handle in batch:
                trga.tensor_free(handle)
        trga.trainer_free(trainer)
        return log, model.weights()["fc.weight"]

    def in_pytorch(self):
        optimizer = torch.optim.SGD(self.layer.parameters(), lr=1e-3)
        updates = []
        optimizer.register_step_post_hook(lambda *_: updates.append(None))
        scaler, log = torch.amp.GradScaler("cpu"), []
        for step, target in enumerate(self.targets(), 1):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = F.mse_loss(self.layer(self.x), target)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            log.append((scaler.get_scale(), step - len(updates)))
        return log, self.layer.weight.detach()

    def test_the_scale_and_the_skipped_steps_are_grad_scaler_s_at_every_step(self):
        ours, weight = self.in_triga()
        theirs, their_weight = self.in_pytorch()
        growths = sum(after[0] > before[0] for before, after in itertools.pairwise(theirs))
        self.assertEqual((growths, theirs[-1][1]), (4, len(self.OVERFLOWS)))
        for step, (our_state, their_state) in enumerate(zip(ours, theirs, strict=True), 1):
            self.assertEqual(our_state, their_state, f"step {step}")
        self.assertLess((weight - their_weight).norm(), 2**-10 * their_weight.norm())


class Autocast(test_training.RunTest):
    """Both round the same values, but at other points: PyTorch also rounds a bias, and a weight's
    gradient. So the tolerances are in units of the last place of the type."""

    STEPS, ROWS = 8, 32

    def in_pytorch(self, model, dtype):
        images, labels = test_training.samples("train", self.STEPS * self.ROWS)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
        scaler = torch.amp.GradScaler("cpu", enabled=dtype == torch.float16)
        for x, y in zip(images.split(self.ROWS), labels.split(self.ROWS), strict=True):
            optimizer.zero_grad()
            with torch.autocast("cpu", dtype):
                loss = F.cross_entropy(model(x), y)
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            yield loss.item(), nn.utils.clip_grad_norm_(model.parameters(), torch.inf).item()
            scaler.step(optimizer)
            scaler.update()

    def test_losses_and_gradient_norms_follow_autocast(self):
        types = {"bf16": torch.bfloat16, "fp16": torch.float16}
        for name, (precision, dtype) in itertools.product(("mlp", "lenet"), types.items()):
            with self.subTest(name, precision=precision):
                torch.manual_seed(0)
                model = test_training.MODELS[name]()
                save_file(model.state_dict(), self.folder / "start.safetensors")
                test_training.triga(
                    f"train --model {name} --weights start.safetensors --data fashion-mnist "
                    f"--no-shuffle --val-split 0 --batch-size {self.ROWS} --steps {self.STEPS} "
                    f"--log-every 1 --optimizer sgd --lr 0.05 --precision {precision} "
                    "--out run --overwrite",
                    self.folder,
                )
                log = map(json.loads, (self.folder / "run/metrics.jsonl").read_text().splitlines())
                unit = torch.finfo(dtype).eps
                for ours, (loss, norm) in zip(log, self.in_pytorch(model, dtype), strict=True):
                    self.assertAlmostEqual(ours["loss"] / loss, 1, delta=unit / 8)
                    self.assertAlmostEqual(ours["grad_norm"] / norm, 1, delta=8 * unit)
