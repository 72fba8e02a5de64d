"""Models that PyTorch's two exporters have written, against the modules that they came from.

Gradients are held to ten times the distance between PyTorch's own in FP32 and FP64.
"""

import copy
import json
import logging
import os
import subprocess
import tempfile
import unittest
import warnings
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers as hf
from binding import BUILD, Model, created, device_options, trga
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F

CLASSES, WORDS = 5, 300


def grid(tp=0, pp=0, **more):
    return device_options(tensor_parallel=tp, pipeline_parallel=pp, **more)


def distilbert(**more):
    sizes = {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 64, "num_labels": CLASSES}
    return hf.DistilBertForSequenceClassification(
        hf.DistilBertConfig(vocab_size=WORDS, max_position_embeddings=64, **sizes, **more)
    )


def bert():
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
    sizes |= {"intermediate_size": 64, "num_labels": CLASSES, "attn_implementation": "eager"}
    return hf.BertForSequenceClassification(hf.BertConfig(vocab_size=WORDS, **sizes))


def vit():
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"intermediate_size": 64, "image_size": 32, "patch_size": 8, "num_labels": CLASSES}
    return hf.ViTForImageClassification(hf.ViTConfig(**sizes))


def small_cnn():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU6()),
        *(nn.Conv2d(8, 8, 3, groups=8, bias=False), nn.BatchNorm2d(8), nn.Hardswish()),
        *(nn.MaxPool2d(3, 2, ceil_mode=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        *(nn.Dropout(0.3), nn.Linear(8, CLASSES)),
    )


def vision(name):
    return lambda: getattr(torchvision.models, name)(num_classes=CLASSES)


def vgg():
    """With a narrow classifier, in place of one of 120 million weights."""
    net = torchvision.models.vgg.VGG(
        torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["A"], batch_norm=True),
        init_weights=False,
    )
    net.avgpool = nn.AdaptiveAvgPool2d(1)
    widths = ((512, 32), (32, 32), (32, CLASSES))
    net.classifier[0], net.classifier[3], net.classifier[6] = (nn.Linear(*w) for w in widths)
    return net


LARGE = {name: vision(name) for name in ("resnet18", "mobilenet_v2", "squeezenet1_1")}
LARGE |= {"vgg11_bn": vgg, "densenet121": vision("densenet121")}
SMALL = {"cnn": small_cnn, "distilbert": distilbert, "vit": vit}


class Encoder(nn.Module):
    """Spells its attention out, hides keys by `hide`, and averages over the tokens."""

    def __init__(self, hide):
        super().__init__()
        self.hide, self.words = hide, nn.Embedding(WORDS, 16)
        self.register_buffer("places", torch.randn(64, 16), persistent=False)
        self.packed, self.head = nn.Linear(16, 48), nn.Linear(16, CLASSES)

    def forward(self, input_ids, attention_mask):
        rows, length = input_ids.shape
        x = self.words(input_ids) + self.places[:length]
        q, k, v = (t.view(rows, length, 2, 8).transpose(1, 2) for t in self.packed(x).split(16, 2))
        at = torch.arange(length)
        hidden = self.hide(
            at[:, None], at[None, :], attention_mask[:, None, None, :], input_ids[:, None, None, :]
        )
        scores = (q @ k.transpose(2, 3) / 8**0.5).masked_fill(hidden, -torch.inf)
        x = F.gelu((scores.softmax(-1) @ v).transpose(1, 2).flatten(2), approximate="tanh")
        weights = attention_mask[..., None].to(x.dtype)
        return self.head((x * weights).sum(1) / weights.sum(1))


def prepared(make, dropout=False):
    """With no two tensors alike, as after training."""
    net = make()
    for name, tensor in net.state_dict().items():
        if tensor.is_floating_point() and tensor.dim() == 1:
            tensor.add_(torch.rand_like(tensor) * (0.2 if "var" in name else 0.05))
    for module in net.modules() if not dropout else ():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    return net


def inputs_for(net, rows, length=9):
    if not any(isinstance(module, nn.Embedding) for module in net.modules()):
        return [torch.randn(rows, 3, 32, 32)]
    mask = (torch.arange(length) < torch.randint(2, length + 1, (rows, 1))).long()
    return [torch.randint(1, WORDS, (rows, length)), mask]


def logits(net, inputs):
    result = net(*inputs)
    return getattr(result, "logits", result)


def gradients(net, inputs, labels, dtype):
    net = copy.deepcopy(net).to(dtype).train()
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
    F.cross_entropy(logits(net, inputs), labels).backward()
    return {name: p.grad for name, p in net.named_parameters()}


def distance(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


def joined(tensors, keys):
    return torch.cat([tensors[key].double().flatten() for key in keys])


def command(*words):
    return subprocess.run([BUILD / "triga", *words], capture_output=True, text=True, check=False)


class Imported(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        warnings.simplefilter("ignore")
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.path = self.folder / "net.onnx"

    def export(self, net, dynamo=False, training=True, rows=None, **options):
        """As docs/onnx.md says to. With `rows`, for just that batch."""
        inputs = inputs_for(net, rows or 2)
        names = ["input_ids", "attention_mask"] if len(inputs) == 2 else ["image"]
        axes = {} if rows else {0: "batch", 1: "sequence"} if len(inputs) == 2 else {0: "batch"}
        if dynamo:
            free = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
            options |= {"dynamic_shapes": [free] * len(inputs), "optimize": not training}
        else:
            options |= {"dynamic_axes": dict.fromkeys(names, axes)}
        if training and not dynamo:
            options |= {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
        net = copy.deepcopy(net).train(training)
        for module in net.modules():  # or the export's own forward pass moves the statistics
            if isinstance(module, nn.BatchNorm2d) and not dynamo:
                module.momentum = 0.0
        options |= {"input_names": names, "dynamo": dynamo, "verbose": False}
        torch.onnx.export(net, tuple(inputs), self.path, **options)

    def opened(self, devices="cpu", **placement):
        model = Model(created(trga.model_open, bytes(self.path), None))
        trga.model_to(model.handle, devices.encode(), grid(**placement))
        model.device = trga.model_device(model.handle, 0)
        return model

    def ops(self):
        shown = command("inspect", self.path, "--precision", "fp32", "--json")
        return [op["op"] for op in json.loads(shown.stdout)["ops"]]

    def check_logits(self, net):
        model = self.opened()
        for inputs in (inputs_for(net, 1, 5), inputs_for(net, 3, 20)):
            with torch.no_grad():
                self.assertLess(distance(model.predict(*inputs), logits(net.eval(), inputs)), 1e-4)

    def check_gradients(self, net):
        """A ReLU that rounding flips multiplies either side's distance by up to a thousand, in some
        batches of the deep models. A wrong gradient is wrong in all."""
        ratios = []
        while len(ratios) < 8 and not min(ratios, default=10) < 10:
            inputs, labels = inputs_for(net, 8), torch.randint(CLASSES, (8,))
            exact = gradients(net, inputs, labels, torch.float64)
            own = gradients(net, inputs, labels, torch.float32)
            found = self.opened().loss_and_gradients(*inputs, labels)[1]
            ours, theirs = (distance(joined(g, exact), joined(exact, exact)) for g in (found, own))
            ratios.append(ours / theirs)
        self.assertLess(min(ratios), 10)

    def check_placements(self, net):
        """At a rate that takes half a percent off the loss."""
        batch = (*inputs_for(net, 8), torch.randint(CLASSES, (8,)))
        loss, slopes = self.opened().loss_and_gradients(*batch)
        rate = 0.005 * loss / joined(slopes, dict(net.named_parameters())).square().sum().item()
        expected = self.opened().train([batch] * 2, lr=rate)
        self.assertLess(expected[1], 0.998 * expected[0])
        for placement in ({"tp": 2}, {"pp": 2, "micro_batches": 1}):
            found = self.opened("cpu:0-1", **placement).train([batch] * 2, lr=rate)
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=0)

    def check_all(self, models, dynamo):
        for name, make in models.items():
            with self.subTest(name):
                net = prepared(make)
                self.export(net, dynamo)
                self.check_logits(net)
                self.check_gradients(net)
                self.check_placements(net)
                net.load_state_dict(self.opened().weights(), strict=True)

    def test_the_torchscript_exporter(self):
        self.check_all(SMALL | LARGE | {"bert": bert}, dynamo=False)

    def test_the_dynamo_exporter(self):
        self.check_all(SMALL, dynamo=True)

    @unittest.skipUnless(os.environ.get("TRIGA_SLOW_TESTS"), "set TRIGA_SLOW_TESTS=1")
    def test_the_dynamo_exporter_on_large_models(self):
        self.check_all(LARGE | {"bert": bert}, dynamo=True)

    def test_spelled_out_ops_are_fused(self):
        for options in ({}, {"attn_implementation": "eager"}):
            net = prepared(lambda options=options: distilbert(**options))
            self.export(net, opset_version=14)
            ops = self.ops()
            self.assertEqual([ops.count(op) for op in ("attention", "layer_norm")], [2, 5])
            self.assertFalse({"erf", "softmax", "sqrt", "permute"} & set(ops))
            self.check_logits(net)

    def test_masks_are_known_by_what_they_hide(self):
        for hide in (
            lambda q, k, mask, ids: mask == 0,
            lambda q, k, mask, ids: (k > q) | (mask == 0),
            lambda q, k, mask, ids: ids == 0,
        ):
            net = prepared(lambda hide=hide: Encoder(hide))
            self.export(net, training=False, opset_version=14)
            self.assertIn("attention", self.ops())
            self.assertNotIn("tanh", self.ops())
            self.check_logits(net)

    def test_a_mask_that_small_batches_would_not_show_is_refused(self):
        for index, hide in enumerate(
            (
                lambda q, k, mask, ids: (k > q) | (q - k > 3),
                lambda q, k, mask, ids: (k > q) | (q - k > 12),
                lambda q, k, mask, ids: k < q - 40,
                lambda q, k, mask, ids: (q - k).abs() / 16 > 1,
                lambda q, k, mask, ids: k < ids.shape[-1] - 20,
                lambda q, k, mask, ids: ((q + k) >= 0).triu(12),
                lambda q, k, mask, ids: ids == 5,
                lambda q, k, mask, ids: ids > 3,
            )
        ):
            with self.subTest(index):
                self.export(Encoder(hide))
                done = command("inspect", self.path, "--precision", "fp32")
                self.assertEqual(done.returncode, 2)
                self.assertIn("a mask that is causal", done.stderr)

    def test_pytorchs_own_layers_and_a_buffer_for_a_mask(self):
        class Mixed(nn.Module):
            def __init__(self):
                super().__init__()
                self.patches, self.norm = nn.Conv2d(3, 16, 8, 8), nn.GroupNorm(4, 16)
                self.encoder = nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True)
                self.register_buffer("seen", torch.ones(1, 1, 20, 20).tril(), persistent=False)
                self.heat, self.head = nn.Parameter(torch.tensor(2.0)), nn.Linear(16, CLASSES)

            def forward(self, image):
                x = self.encoder(self.norm(self.patches(image)).flatten(2).transpose(1, 2))[:, None]
                scores = (x @ x.transpose(2, 3) / 16).masked_fill(
                    self.seen[:, :, :16, :16] == 0, -1e9
                )
                return self.head(F.normalize((scores.softmax(-1) @ x).mean((1, 2)))) * self.heat

        net = prepared(Mixed)
        for dynamo in (False, True):
            self.export(net, dynamo)
            self.check_logits(net)
            self.check_gradients(net)

    def test_parameters_are_not_tied_or_untied_in_silence(self):
        norm = nn.BatchNorm1d(CLASSES)
        layers = [nn.Flatten(), nn.Linear(3072, CLASSES), nn.Dropout()]
        self.export(nn.Sequential(*layers, norm, nn.ReLU(), norm))
        self.assertIn("called twice", command("inspect", self.path, "--precision", "fp32").stderr)
        self.export(nn.Sequential(*layers, *(nn.LayerNorm(CLASSES) for _ in "ab")), True, False)
        self.assertIn("several layers share", self.train())

    def test_a_causal_model_is_a_language_model_that_generates(self):
        class Logits(nn.Module):
            def __init__(self):
                super().__init__()
                sizes = {"n_embd": 32, "n_layer": 1, "n_head": 4, "initializer_range": 0.3}
                self.gpt = hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=WORDS, **sizes))

            def forward(self, input_ids, attention_mask):
                return self.gpt(
                    input_ids, attention_mask=torch.ones_like(input_ids), use_cache=False
                ).logits

        net = prepared(Logits)
        self.export(net)
        ids = [7, 8, 9]
        for _ in range(4):
            ids.append(net.eval()(torch.tensor([ids]), None)[0, -1].argmax().item())
        self.assertEqual(self.opened().generate(ids[:3], 4), ids[3:])

    def test_an_export_for_one_size_of_batch_takes_any(self):
        for rows in (1, 4):
            net = prepared(small_cnn)
            net[8].forward = lambda x, rows=rows: x.reshape(rows, -1)
            self.export(net, rows=rows)
            del net[8].forward
            self.check_logits(net)
        net = prepared(vit)
        self.export(net, dynamo=True, training=False, rows=1)
        self.check_logits(net)
        self.assertIn("attention", self.ops())

    def train(self, *flags):
        images, labels = np.random.default_rng(0).random((24, 3, 32, 32), np.float32), range(24)
        np.savez(self.folder / "data.npz", x=images, y=np.array(labels) % CLASSES)
        line = ("--data", self.folder / "data.npz", "--steps", "2", "--batch-size", "8", *flags)
        done = command("train", "--model", self.path, "--out", self.folder / "run", *line)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stderr

    def test_an_export_for_inference_runs_and_training_says_what_it_lost(self):
        net = prepared(small_cnn, dropout=True)
        for dynamo in (False, True):
            self.export(net, dynamo, training=False)
            self.check_logits(net)
            said = self.train("--overwrite")
            for words in ("batch norms were folded", "no dropout", "optimize=False"):
                self.assertIn(words, said)

    def test_linear_layers_that_were_transposed_get_their_names_back(self):
        net = prepared(distilbert)
        self.export(net, training=False)
        self.check_logits(net)
        torch.testing.assert_close(self.opened().weights(), dict(net.state_dict()))

    def test_a_run_needs_the_file_no_more_and_its_weights_go_back_to_the_module(self):
        net = prepared(small_cnn, dropout=True)
        self.export(net)
        self.assertNotIn("warning", self.train("--precision", "bf16"))
        self.path.unlink()
        self.path = self.folder / "run"
        net.load_state_dict(load_file(self.path / "model.safetensors"), strict=True)
        self.check_logits(net)
