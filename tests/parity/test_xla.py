"""The StableHLO export, run by XLA on the CPU through examples/train_xla.py, against triga."""

import contextlib
import ctypes
import io
import json
import math
import os
import re
import sys
import tempfile
import unittest
from argparse import Namespace
from pathlib import Path

import binding
import numpy as np
import test_builder
import test_training
import torch
from binding import BATCH, F32, I64, IGNORE, Model, Shape, array, created, trga
from test_builder import ROWS, normal, positive, tied

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ.setdefault(  # compiling is most of the time here; XLA_FLAGS="" has XLA's defaults
    "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
)
sys.path.append(str(binding.ROOT / "examples"))
import train_xla

STABLEHLO, BF16, PRECISION_BF16 = 2, 3, 1
ADAM = 1
COSINE, LINEAR, STEP = 1, 2, 3
STEPS, LENGTH = 5, 12

SGD = {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.01}
ADAMW = {"optimizer": binding.ADAMW, "lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-6}
ADAMW |= {"weight_decay": 0.1}

entropy_options = binding.versioned(label_smoothing=ctypes.c_double, class_weights=ctypes.c_void_p)
export_options = binding.versioned(
    format=ctypes.c_int,
    dtype=ctypes.c_int,
    batch_size=ctypes.c_int64,
    seq_len=ctypes.c_int64,
    recipe=ctypes.c_void_p,
)


def builtin(name, **options):
    return Model(created(trga.model_open, name.encode(), binding.model_options(**options)))


def classifier(shape, body, **loss):
    graph = created(trga.graph_create)
    x = trga.input(graph, b"x", F32, Shape(BATCH, *shape))
    logits = trga.linear(trga.flatten(body(x), 1), b"fc", 10, None)
    trga.output(logits, b"logits")
    labels = trga.target(graph, b"label", I64, Shape(BATCH))
    trga.loss(trga.cross_entropy(logits, labels, entropy_options(**loss)))
    model = Model(created(trga.model_create, graph, None))
    trga.graph_free(graph)
    return model


def small_resnet():
    """ResNet-18's stem and both kinds of its blocks, with few channels."""

    def unit(x, name, channels, kernel, stride=1):
        padding = (kernel // 2, kernel // 2)
        options = binding.conv_options(stride=(stride, stride), padding=padding, no_bias=True)
        x = trga.conv2d(x, f"{name}.conv".encode(), channels, kernel, options)
        return trga.batch_norm(x, f"{name}.norm".encode(), None)

    def block(x, name, channels, stride):
        y = unit(trga.relu(unit(x, f"{name}.1", channels, 3, stride)), f"{name}.2", channels, 3)
        x = x if stride == 1 else unit(x, f"{name}.down", channels, 1, stride)
        return trga.relu(trga.add(x, y))

    def body(x):
        x = trga.relu(unit(x, "stem", 8, 7, 2))
        x = trga.max_pool2d(x, 3, binding.pool_options(stride=(2, 2), padding=(1, 1)))
        return trga.adaptive_avg_pool2d(block(block(x, "a", 8, 1), "b", 16, 2), 1, 1)

    return classifier((3, 32, 32), body)


def labelled(*shape, count=STEPS):
    return [(torch.rand(8, *shape), torch.randint(10, (8,))) for _ in range(count)]


def sentences():
    """Of several lengths, for a BERT."""
    for _ in range(STEPS):
        mask = (torch.arange(LENGTH) < torch.randint(2, LENGTH + 1, (4, 1))).long()
        ids = torch.randint(1, 256, (4, LENGTH)) * mask
        yield ids, torch.randint(2, (4, LENGTH)), mask, torch.randint(2, (4,))


def distance(ours, theirs):
    """Relative to the Euclidean norm."""
    return ((ours - theirs).norm() / theirs.norm()).item()


def joined(weights):
    return torch.cat([tensor.flatten() for tensor in weights.values()])


class XlaTest(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.folder = self.scratch / "export"

    def export(self, model, batch, dtype=F32, **settings):
        rule = binding.recipe(batch_size=len(batch[0]), **settings)
        options = export_options(
            format=STABLEHLO,
            dtype=dtype,
            batch_size=len(batch[0]),
            seq_len=settings.get("seq_len", 0),
            recipe=ctypes.cast(rule, ctypes.c_void_p),
        )
        trga.model_export(model.handle, bytes(self.folder), options)

    def run_in_xla(self, function, batches):
        """The results for each batch, and the weights afterwards."""
        compiled = train_xla.Export(self.folder, function)
        names = [argument["name"] for argument in compiled.arguments("input", "target")]
        results = [compiled(dict(zip(names, batch, strict=True))) for batch in batches]
        results = [{name: torch.tensor(np.asarray(y)) for name, y in r.items()} for r in results]
        return results, {name: torch.tensor(w) for name, w in compiled.weights().items()}

    def predict_in_xla(self, *inputs):
        (outputs,), _ = self.run_in_xla("forward", [inputs])
        (output,) = outputs.values()
        return output

    def train_both(self, model, batches, dtype=F32, **settings):
        """XLA's and triga's losses, and how far their changes to the weights are apart."""
        self.export(model, batches[0], dtype, **settings)
        start = joined(model.weights())
        figures, weights = self.run_in_xla("train_step", batches)
        losses = model.train(batches, **settings)
        apart = distance(joined(weights) - start, joined(model.weights()) - start)
        return torch.stack([step["loss"] for step in figures]), torch.tensor(losses), apart

    def check_training(self, model, batches, **settings):
        ours, theirs, apart = self.train_both(model, batches, **settings)
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=0)
        self.assertLess(apart, 1e-3)

    def check_logits(self, model, batch, **settings):
        self.export(model, batch, **settings)
        self.assertLess(
            distance(self.predict_in_xla(*batch[:-1]), model.predict(*batch[:-1])), 1e-5
        )


class Models(XlaTest):
    """The second optimizer goes on from the first one's weights, statistics and dropout masks."""

    def check(self, model, batches, **settings):
        for name, optimizer in (("sgd", SGD), ("adamw", ADAMW)):
            with self.subTest(name):
                self.check_training(model, batches, **optimizer, **settings)
        self.check_logits(model, batches[0], **settings)

    def test_lenet(self):
        self.check(builtin("lenet"), labelled(1, 28, 28))

    def test_a_small_resnet(self):
        self.check(small_resnet(), labelled(3, 32, 32))

    def test_bert_tiny(self):
        model = builtin("bert-tiny", task=binding.CLASSIFICATION, outputs=2)
        self.check(model, list(sentences()), seq_len=LENGTH)

    def test_a_gpt2_with_tied_weights_and_dropout(self):
        config = {"n_layer": 1, "attn_pdrop": 0.2, "resid_pdrop": 0.2, "embd_pdrop": 0.2}
        self.addCleanup(trga.set_seed, 0)
        trga.set_seed(2**40 + 7)
        model = builtin("gpt2-tiny", config=json.dumps(config).encode())
        texts = torch.randint(256, (2 + STEPS, 4, LENGTH + 1))
        batches = [(text[:, :-1], text[:, 1:]) for text in texts]
        model.train(batches[:2], lr=0.01, seq_len=LENGTH)  # masks go on from the third batch's
        self.check_training(model, batches[2:], **ADAMW, seq_len=LENGTH)


class Bfloat16(XlaTest):
    """Both round the same values, but a fused op may skip a rounding. So as against torch.autocast,
    the tolerances are in units of the type's last place."""

    UNIT = torch.finfo(torch.bfloat16).eps

    def check(self, model, batches, **settings):
        self.export(model, batches[0], BF16, **settings)
        exact = model.predict(*batches[0][:-1])
        rounded = self.predict_in_xla(*batches[0][:-1])
        self.assertGreater(distance(rounded, exact), self.UNIT / 100)
        self.assertLess(distance(rounded, exact), 2 * self.UNIT)
        trga.model_set_precision(model.handle, PRECISION_BF16, None)
        ours, theirs, apart = self.train_both(model, batches, BF16, **SGD, **settings)
        torch.testing.assert_close(ours, theirs, rtol=self.UNIT, atol=0)
        self.assertLess(apart, 8 * self.UNIT)

    def test_a_small_resnet(self):
        self.check(small_resnet(), labelled(3, 32, 32))

    def test_a_bert(self):
        config = json.dumps({"num_hidden_layers": 1}).encode()
        model = builtin("bert-tiny", task=binding.CLASSIFICATION, outputs=2, config=config)
        self.check(model, list(sentences()), seq_len=LENGTH)


class Recipes(XlaTest):
    def mlp(self, **loss):
        return classifier((6,), lambda x: trga.tanh(trga.linear(x, b"hidden", 7, None)), **loss)

    def test_schedules_clipping_and_each_optimizer(self):
        milestones = (ctypes.c_int64 * 2)(2, 5)
        drops = {"milestone_count": 2, "milestones": ctypes.addressof(milestones), "gamma": 0.3}
        for settings in [
            {"lr": 0.5, "schedule": COSINE, "steps": 7, "warmup_steps": 2, "clip_norm": 0.3},
            {**SGD, "lr": 0.5, "nesterov": True, "schedule": LINEAR, "steps": 6},
            {**ADAMW, "optimizer": ADAM, "lr": 0.05, "schedule": STEP, "warmup_steps": 3, **drops},
            {**ADAMW, "lr": 0.05, "weight_decay": 2, "decay_matrices_only": True, "beta1": 0},
        ]:
            with self.subTest(**settings):
                self.check_training(self.mlp(), labelled(6, count=8), **settings)

    def test_class_weights_smoothing_and_ignored_labels(self):
        batches = labelled(6)
        batches[0][1][:3] = IGNORE
        batches[2][1][:] = IGNORE  # a step that moves neither the weights nor the schedule
        weights = torch.rand(10) + 0.1
        for loss in [{}, {"class_weights": weights.data_ptr()}]:
            with self.subTest(weighted=bool(loss)):
                model = self.mlp(label_smoothing=0.2, **loss)
                self.check_training(model, batches, **ADAMW, warmup_steps=4)

    def test_frozen_parameters_and_their_statistics_stay(self):
        model, batches = small_resnet(), labelled(3, 32, 32)
        for pattern in (b"a.*", b"b.*"):
            trga.model_freeze(model.handle, pattern)
        self.check_training(model, batches, **ADAMW)
        manifest = json.loads((self.folder / "manifest.json").read_text())
        state = [a["name"] for a in manifest["train_step"]["arguments"] if a["role"] == "state"]
        self.assertEqual({name.split(".")[0] for name in state}, {"stem", "fc", "updates", "steps"})

    def test_a_step_that_is_not_finite_changes_nothing(self):
        model = classifier((6,), lambda x: trga.batch_norm(x, b"norm", None))
        batches = labelled(6, count=3)
        batches[1][0][0, 0] = math.nan
        self.export(model, batches[0], **ADAMW)
        figures, weights = self.run_in_xla("train_step", batches)
        self.assertTrue(figures[1]["loss"].isnan())
        model.train(batches[::2], **ADAMW)
        torch.testing.assert_close(weights, model.weights(), rtol=1e-4, atol=1e-6)


def arithmetic():
    activations = ("tanh", "sigmoid", "relu", "gelu", "gelu_tanh")
    for name in ("neg", "abs", "square", "exp", "sin", "cos", "erf", *activations):
        yield name, getattr(trga, name), torch.cat([3 * normal(9), tied(4)], 1)
    for name in ("sqrt", "log"):
        yield name, getattr(trga, name), positive(7)
    for name in ("add", "sub", "mul", "div"):
        yield name, getattr(trga, name), normal(3, 1, 4), positive(1, 2, 1)
    for name in ("maximum", "minimum"):
        yield name, getattr(trga, name), tied(9), tied(9)
    yield "pow", lambda x: trga.add(trga.pow(x, 3), trga.pow(x, 0)), 1.5 * tied(7)
    yield "erf near 0", trga.erf, normal(9) / 1000
    yield "root", lambda x: trga.pow(x, -1.5), positive(7)
    yield "clamp", lambda x: trga.clamp(x, -1, 0.5), torch.cat([normal(9), tied(4)], 1)
    yield "detach", lambda x: trga.mul(trga.detach(x), x), normal(4)
    yield "matmul", trga.matmul, normal(1, 3, 7), normal(2, 7, 4)
    yield "mse", lambda a, b: trga.mul(a, trga.mse(a, b)), normal(4), normal(4)


def shapes_and_reductions():
    yield "transpose", lambda x: trga.transpose(x, 3, 1), normal(2, 3, 4)
    yield "slice", lambda x: trga.slice(x, 2, 1, -1, 2), normal(2, 7)
    yield "concat", lambda *x: trga.concat(array(x), 2, -1), normal(2, 3), normal(2, 1)
    for name in ("sum", "mean", "amax", "amin"):
        yield name, lambda x, f=name: getattr(trga, f)(x, 2, False), tied(3, 4, 2) + 2
    for name in ("softmax", "log_softmax"):
        yield name, lambda x, f=name: getattr(trga, f)(x, 1), normal(5, 3).round() + 1000
    yield "over the batch", lambda x: trga.softmax(trga.sub(x, trga.amax(x, 0, True)), 0), normal(4)


def windows():
    for i, options in enumerate(
        [
            {"stride": (2, 3), "padding": (2, 0), "kernel_width": 2},
            {"groups": 2, "stride": (2, 1), "dilation": (1, 2), "padding": (4, 1)},
            {"groups": 4, "padding": (1, 1)},
        ]
    ):
        name, o = f"conv2d{i}", binding.conv_options(**options)
        yield name, lambda x, n=name, o=o: trga.conv2d(x, n.encode(), 8, 3, o), normal(4, 8, 9)
    for name in ("max_pool2d", "avg_pool2d"):
        for options in [
            {"stride": (2, 2), "padding": (1, 1), "ceil_mode": True},
            {"stride": (4, 1), "kernel_width": 2},
        ]:
            pool, o = getattr(trga, name), binding.pool_options(**options)
            yield name, lambda x, f=pool, o=o: f(x, 3, o), tied(2, 8, 7) - 2
    yield "adaptive_avg_pool2d", lambda x: trga.adaptive_avg_pool2d(x, 3, 2), normal(2, 7, 5)
    yield "batch_norm", lambda x: trga.batch_norm(x, b"batch_norm", None), normal(3, 2, 4) + 3


def sequences():
    padded = binding.embedding_options(has_padding=True, padding_id=2)
    ids = torch.randint(4, (ROWS, 3))
    yield "embedding", lambda x: trga.embedding(x, b"table", 4, 5, padded), ids
    yield "linear", lambda x: trga.linear(x, b"linear", 3, None), normal(2, 7)
    yield "layer_norm", lambda x: trga.layer_norm(x, b"layer_norm", None), normal(3, 6) + 1
    yield "dropout", lambda x: trga.dropout(x, 0.4), normal(3, 7)

    def attention(query, key, value, mask):
        options = binding.attention_options(causal=True, mask=mask, dropout=0.3, scale=0.7)
        return trga.attention(query, key, value, 2, options)

    mask = (torch.arange(7) >= torch.arange(ROWS)[:, None]).long()  # some queries see no key
    yield "attention", attention, normal(6, 8), normal(7, 8), normal(7, 8), mask


class Builder(XlaTest):
    """A family's cases are one graph. Each has its own operands, which are parameters."""

    FAMILIES = (arithmetic, shapes_and_reductions, windows, sequences)

    def operand(self, expression, tensor):
        if tensor.is_floating_point():
            return expression.operand(tensor)
        expression.batch.append(tensor)
        name = f"ids{len(expression.batch)}".encode()
        return trga.input(expression.graph, name, I64, Shape(BATCH, *tensor.shape[1:]))

    def assert_same(self, ours, theirs, what):
        """To 1e-5 of the tensor's largest element, which leaves room for cancellation."""
        limit = 1e-5 * theirs.abs().max().item()
        torch.testing.assert_close(ours, theirs, rtol=0, atol=limit, msg=lambda m: f"{what}: {m}")

    def check(self, family):
        expression, names, results, owners = test_builder.Expression(batched=True), [], [], {}
        for name, build, *operands in family():
            result = build(*(self.operand(expression, tensor) for tensor in operands))
            names.append(name)
            results.append(trga.flatten(result, 1))
            owners = dict.fromkeys(expression.values, name) | owners
        inputs = list(expression.batch)
        expression.finish(trga.concat(array(results), len(results), 1), has_output=True)
        model, rate = expression.model("reference"), 2.0**30
        self.export(model, expression.batch, lr=rate)

        widths = [trga.value_shape(result).dims[1] for result in results]
        ours, theirs = self.predict_in_xla(*inputs), model.predict(*inputs)
        for name, *both in zip(names, ours.split(widths, 1), theirs.split(widths, 1), strict=True):
            self.assert_same(*both, name)

        before = model.weights()
        _, after = self.run_in_xla("train_step", [expression.batch])
        for name, gradient in model.loss_and_gradients(*expression.batch)[1].items():
            what = f"gradient of {owners.get(name, name)}"
            self.assert_same((before[name] - after[name]) / rate, gradient, what)

    def test_results_and_gradients(self):
        for family in self.FAMILIES:
            with self.subTest(family.__name__):
                self.check(family)

    def test_every_function_of_a_value_is_used_here(self):
        used = set(re.findall(r"trga\.(\w+)", Path(__file__).read_text()))
        used |= {name for family in self.FAMILIES for name, *_ in family()}
        functions = binding.prototypes("graph.h")
        wanted = {name for _, name, parameters in functions if parameters.startswith("trga_value")}
        self.assertEqual(wanted - used - {"reshape"}, set())  # which every operand goes through


class Runner(XlaTest):
    def setUp(self):
        super().setUp()
        self.batches = labelled(1024, count=2)
        rows, labels = (torch.cat(part).numpy() for part in zip(*self.batches, strict=True))
        self.arrays = {"input": rows, "label": labels}
        flags = "--batch-size 8 --optimizer sgd --lr 0.1"
        test_training.triga(f"export linear --format stablehlo --out export {flags}", self.scratch)

    def train(self, **arrays):
        data, out = self.scratch / "data.npz", self.scratch / "trained.safetensors"
        np.savez(data, **arrays)
        options = Namespace(folder=self.folder, data=data, out=out, steps=3, no_shuffle=True)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            train_xla.train(options)
        return printed.getvalue(), out

    def test_it_prints_triga_s_losses_and_writes_a_model_that_triga_opens(self):
        printed, out = self.train(**self.arrays)
        model = builtin(str(self.folder / "weights.safetensors"))
        losses = model.train([*self.batches, self.batches[0]], lr=0.1)
        self.assertRegex(printed, "^device: cpu")
        ours = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
        torch.testing.assert_close(ours, losses, rtol=1e-4, atol=0)
        torch.testing.assert_close(builtin(str(out)).weights(), model.weights())

    def test_it_refuses_data_that_does_not_fit(self):
        rows, labels = self.arrays.values()
        for arrays, message in [
            ({"input": rows}, "needs an array 'label'"),
            ({"input": rows, "label": labels + 512}, "'label' must be from 0 to 511"),
            ({"input": rows[:7], "label": labels[:7]}, "at least one batch"),
        ]:
            self.assertRaisesRegex(ValueError, message, self.train, **arrays)
