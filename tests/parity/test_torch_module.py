"""`triga.fit` on modules of PyTorch's, against PyTorch's own training of them."""

import copy
import tempfile
import unittest
from pathlib import Path

import numpy as np
import torch
import transformers
import triga
from PIL import Image
from torch import nn


def convnet():
    """Smooth, so that rounding is not amplified."""
    layers = (nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.AdaptiveAvgPool2d(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 3))


class Modules(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.x, self.y = torch.randn(24, 3, 8, 8), torch.arange(24) % 3

    def check_against_sgd(self, module, loss_of, data, **options):
        """Three steps on the whole batch."""
        theirs = copy.deepcopy(module).train()
        before = copy.deepcopy(module.state_dict())
        optimizer = torch.optim.SGD(theirs.parameters(), lr=0.1, momentum=0.9)
        for _ in range(3):
            optimizer.zero_grad()
            loss_of(theirs).backward()
            optimizer.step()
        recipe = {"optimizer": "sgd", "lr": 0.1, "momentum": 0.9, "steps": 3, "batch_size": 24}
        with self.assertNoLogs("triga", "WARNING"):
            model = triga.fit(module, data, **recipe, **options)
        moved = 0
        for name, weight in theirs.state_dict().items():
            if weight.is_floating_point():
                torch.testing.assert_close(module.state_dict()[name], weight, rtol=1e-4, atol=1e-6)
                moved += not torch.equal(weight, before[name])
        self.assertGreater(moved, 1)
        return model

    def test_the_module_gets_the_weights_that_pytorch_would_give_it(self):
        module = convnet().eval()
        module[0].bias.requires_grad_(False)
        bias, weight = module[0].bias.clone(), module[5].weight
        loss_of = lambda m: nn.functional.cross_entropy(m(self.x), self.y)  # noqa: E731
        model = self.check_against_sgd(module, loss_of, (self.x, self.y), devices="cpu:0-1")
        self.assertTrue(torch.equal(module[0].bias, bias) and module[5].weight is weight)
        self.assertFalse(any(part.training for part in module.modules()))
        logits = torch.from_dlpack(triga.predict(model, self.x.requires_grad_()))
        torch.testing.assert_close(logits, module(self.x), rtol=1e-4, atol=1e-6)

    def test_a_regression_from_a_dataset_through_a_wrapper(self):
        x, y = torch.randn(24, 5), torch.randn(24)
        module = nn.DataParallel(nn.Sequential(nn.Linear(5, 7), nn.GELU(), nn.Linear(7, 1)))
        loss_of = lambda m: nn.functional.mse_loss(m(x)[:, 0], y)  # noqa: E731
        self.check_against_sgd(module, loss_of, torch.utils.data.TensorDataset(x, y))

    def test_a_transformer_with_named_inputs(self):
        sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}
        sizes |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "num_labels": 3}
        config = transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
        inputs = {"input_ids": torch.randint(1, 50, (24, 6))}
        inputs["attention_mask"] = (torch.arange(6) < 3 + self.y[:, None]).long()
        loss_of = lambda m: m(**inputs, labels=self.y).loss  # noqa: E731
        module = transformers.BertForSequenceClassification(config)
        self.check_against_sgd(module, loss_of, (inputs, self.y))

    def test_what_pytorch_would_not_train_is_left_alone(self):
        class Probe(nn.Module):
            def __init__(self):
                super().__init__()
                self.trunk, self.side, self.head = convnet(), convnet(), nn.Linear(3, 3)

            def forward(self, x):
                with torch.no_grad():
                    features = self.trunk(x)
                return self.head(features + self.side(x).detach())

            def train(self, mode=True):
                self.training = mode
                self.trunk.eval(), self.side.eval()
                return self

        loss_of = lambda m: nn.functional.cross_entropy(m(self.x), self.y)  # noqa: E731
        self.check_against_sgd(Probe().train(), loss_of, (self.x, self.y))

    def test_a_regression_keeps_its_softmax_and_takes_features_that_are_integers(self):
        x, y = torch.randint(3, (24, 5)), nn.functional.one_hot(self.y).float()
        module = nn.Sequential(nn.Linear(5, 3), nn.Softmax(1))
        self.check_against_sgd(module, lambda m: nn.functional.mse_loss(m(x.float()), y), (x, y))

    def test_inference_follows_eval_and_training_warns_where_it_cannot(self):
        class Moody(nn.Linear):
            def forward(self, x):
                return super().forward(x) * (3 if self.training else 1)

        module, x = Moody(5, 3), torch.randn(24, 5)
        torch.testing.assert_close(torch.from_numpy(triga.predict(module, x)), module.eval()(x))
        with self.assertLogs("triga", "WARNING") as logs:
            triga.fit(module, (x, self.y), steps=1)
        self.assertIn("something else in eval()", logs.output[0])

    def test_what_cannot_be_trained_as_pytorch_would_is_refused(self):
        class Halved(nn.Linear):
            def forward(self, x):
                y = super().forward(x.flatten(1))
                return y + y.detach()

        partly = convnet()
        partly[1].eval()
        for module, words in [
            (Halved(192, 3), "only a part of the gradient of weight"),
            (partly, "batch norm 1 is in eval"),
            (nn.Sequential(nn.Flatten(), nn.Linear(192, 1)), "has one output"),
            (nn.Linear(5, 3), r"fails on a batch of the data, of shape \[2, 3, 8, 8\]"),
        ]:
            with self.subTest(words), self.assertRaisesRegex(triga.Error, words):
                triga.fit(module, (self.x, self.y))

    def test_a_run_that_is_cut_short_still_writes_back(self):
        def on_step(now):
            if now.step == 2:
                raise KeyboardInterrupt

        module, twin = convnet(), convnet()
        twin.load_state_dict(module.state_dict())
        with self.assertRaises(KeyboardInterrupt):
            triga.fit(module, (self.x, self.y), steps=99, optimizer="adam", on_step=on_step)
        triga.fit(twin, (self.x, self.y), steps=2, optimizer="adam")
        torch.testing.assert_close(module.state_dict(), twin.state_dict(), rtol=0, atol=0)

    def test_photos_train_a_module_which_is_then_made_int8(self):
        with tempfile.TemporaryDirectory() as folder:
            for index in range(24):
                pixels = np.random.default_rng(index).integers(0, 100, (12, 12, 3), np.uint8)
                pixels[..., index % 3] += 150
                path = Path(folder, ("red", "green", "blue")[index % 3], f"{index}.png")
                path.parent.mkdir(exist_ok=True)
                Image.fromarray(pixels).save(path)
            model = triga.fit(convnet(), folder, image_size=8, steps=60, lr=0.05)
            small = triga.quantize(model, folder)
            self.assertEqual(triga.evaluate(small, folder).accuracy, 1)
            self.assertEqual(triga.predict(small, path)[0].label, "blue")

    def test_an_op_that_triga_lacks_is_named_and_the_module_is_untouched(self):
        module = nn.Sequential(nn.ConvTranspose2d(3, 3, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        before = copy.deepcopy(module.state_dict())
        with self.assertRaisesRegex(triga.Error, "ConvTranspose"):
            triga.fit(module, (self.x, self.y))
        torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
