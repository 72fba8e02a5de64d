"""Exported models against triga's own results: ONNX in ONNX Runtime, and safetensors in PyTorch."""

import inspect
import itertools
import json
import tempfile
import unittest
from ctypes import byref, c_bool, c_char_p, c_int, c_void_p
from pathlib import Path

import onnx
import onnxruntime
import safetensors.torch
import test_builder
import torch
import torchvision
from binding import (
    ADAMW,
    BATCH,
    F32,
    I64,
    MLM,
    REGRESSION,
    SEQUENCE,
    Model,
    Shape,
    TensorInfo,
    TrigaError,
    attention_options,
    conv_options,
    created,
    model_options,
    trga,
    versioned,
)

export_options = versioned(format=c_int, dtype=c_int)
quantize_options = versioned(mode=c_int, ranges=c_int, calibration=c_void_p)
field = versioned(name=c_char_p, is_target=c_bool, dtype=c_int, shape=Shape, data=c_void_p)
LEVELS = onnxruntime.GraphOptimizationLevel
SAFETENSORS = 1
DYNAMIC, STATIC = 0, 1
WORDS = 300

BERT = {
    "vocab_size": WORDS,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    "initializer_range": 0.2,
}
GPT = {"vocab_size": WORDS, "n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.2}
GPT |= {"bos_token_id": 0, "eos_token_id": 0}
SIZES = {
    "lenet": {},
    "mlp": {},
    "linear": {},
    "resnet18": {"input_shape": Shape(3, 33, 33), "outputs": 10},
    "resnet34": {"input_shape": Shape(3, 32, 32), "outputs": 10},
    "resnet50": {"input_shape": Shape(3, 32, 32), "outputs": 10},
    "resnet18-small": {"input_shape": Shape(3, 8, 8)},
    "alexnet": {"input_shape": Shape(3, 63, 63), "outputs": 10},
    "bert": {"config": json.dumps(BERT).encode()},
    "bert-tiny": {},
    "gpt2": {"config": json.dumps(GPT).encode()},
    "gpt2-tiny": {},
}


def with_uneven_norms(model):
    """New norms and biases are all ones and zeros, which would hide a mix-up of them."""
    for name, tensor in model.weights().items():
        if tensor.dim() == 1:
            centre = tensor[0].item() if tensor.min() == tensor.max() else 0
            model.set(name, centre + 0.4 * (torch.rand_like(tensor) - 0.5))
    return model


def built_in(name, **options):
    options = model_options(**SIZES[name] | options)
    return with_uneven_norms(Model(created(trga.model_open, name.encode(), options)))


def built(forward, *inputs):
    """Each input is a (name, dtype, dims)."""
    graph = created(trga.graph_create)
    values = [trga.input(graph, name, dtype, Shape(*dims)) for name, dtype, dims in inputs]
    trga.output(forward(graph, *values), b"y")
    model = Model(created(trga.model_create, graph, None))
    trga.graph_free(graph)
    return with_uneven_norms(model)


def random_inputs(session, rows, length):
    made = []
    for port in session.get_inputs():
        dims = [{"batch": rows, "sequence": length}.get(dim, dim) for dim in port.shape]
        if port.type == "tensor(float)":
            made.append(torch.randn(dims))
        elif port.name == "attention_mask":
            made.append((torch.arange(length) < torch.randint(1, length + 1, (rows, 1))).long())
        else:
            made.append(torch.randint(256 if port.name == "input_ids" else 2, dims))
    return made


def run(session, *inputs):
    feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return torch.from_numpy(session.run(None, feed)[0])


class ExportTest(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        trga.set_seed(0)
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.path = str(self.folder / "model.onnx")

    def session(self, model, level=None):
        trga.model_export(model.handle, self.path.encode(), None)
        onnx.checker.check_model(self.path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        if level is not None:
            options.graph_optimization_level = level
            options.optimized_model_filepath = str(self.folder / "optimized.onnx")
        return onnxruntime.InferenceSession(self.path, options, ["CPUExecutionProvider"])

    def assert_near(self, theirs, ours):
        """To 1e-5 of the largest element."""
        torch.testing.assert_close(theirs, ours, rtol=0, atol=1e-5 * ours.abs().max().item())

    def assert_same_outputs(self, model):
        session = self.session(model)
        for rows, length in [(1, 9), (3, 4)]:
            inputs = random_inputs(session, rows, length)
            self.assert_near(run(session, *inputs), model.predict(*inputs))


class BuiltIn(ExportTest):
    def test_every_model_gives_its_logits_at_any_batch_size_and_length(self):
        names = itertools.takewhile(bool, map(trga.builtin_model, itertools.count()))
        for name in map(bytes.decode, names):
            with self.subTest(name):
                self.assert_same_outputs(built_in(name))

    def test_other_heads(self):
        self.assert_same_outputs(built_in("bert", task=MLM))
        self.assert_same_outputs(built_in("mlp", task=REGRESSION, outputs=2))

    def test_weights_are_stored_once_as_pytorch_has_them(self):
        for name, kinds in [
            ("lenet", {"Conv", "Gemm"}),
            ("resnet18-small", {"Conv", "BatchNormalization"}),
            ("gpt2", {"MatMul", "LayerNormalization"}),
        ]:
            model = built_in(name)
            trga.model_export(model.handle, self.path.encode(), None)
            graph = onnx.load(self.path).graph
            stored = {
                t.name: torch.tensor(onnx.numpy_helper.to_array(t)) for t in graph.initializer
            }
            self.assertEqual(len(stored), len(graph.initializer))
            torch.testing.assert_close(stored, model.weights(), rtol=0, atol=0)
            self.assertLessEqual(kinds, {node.op_type for node in graph.node})

    def test_metadata_travels(self):
        model = built_in("gpt2-tiny")
        trga.model_set_metadata(model.handle, b"author", "Zoë".encode())
        found = self.session(model).get_modelmeta().custom_metadata_map
        self.assertEqual(found["author"], "Zoë")
        self.assertEqual(json.loads(found["triga.config"])["task"], "lm")
        self.assertIn("model", json.loads(found["triga.tokenizer"]))


class Expression(test_builder.Expression):
    """With labels and ids as inputs, so that every case has an output."""

    def __init__(self, batched):
        super().__init__(batched)
        self.inputs = list(self.batch)

    def operand(self, tensor):
        if tensor.is_floating_point():
            return super().operand(tensor)
        self.inputs.append(tensor)
        name = f"ids{len(self.inputs)}".encode()
        return trga.input(self.graph, name, I64, Shape(BATCH, *tensor.shape[1:]))


class Builder(ExportTest):
    def check(self, ours, _, *operands, shared=(), forms=(True,), **case):
        with self.subTest(**case):
            expression = Expression(batched=forms[-1])
            values = [*map(expression.operand, operands), *map(expression.parameter, shared)]
            expression.finish(ours(*values), has_output=True)
            model = expression.model()
            session = self.session(model)
            for rows in (test_builder.ROWS, 3):
                inputs = [x[:rows] for x in expression.inputs]
                self.assert_near(run(session, *inputs), model.predict(*inputs))

    def test_every_case_that_is_compared_with_pytorch(self):
        for group in test_builder.BuilderTest.__subclasses__():
            for name in unittest.TestLoader().getTestCaseNames(group):
                if "self.check" in inspect.getsource(getattr(group, name)):
                    cases = group(name)
                    cases.check = self.check
                    with self.subTest(name):
                        getattr(cases, name)()

    def test_batch_norm_adaptive_pooling_dropout_and_constants(self):
        table = torch.randn(2)

        def forward(graph, x):
            x = trga.adaptive_avg_pool2d(trga.batch_norm(x, b"a", None), 3, 2)
            x = trga.batch_norm(trga.flatten(trga.dropout(x, 0.5), 2), b"b", None)
            x = trga.mul(trga.reshape(x, Shape(-1, 9, 2)), test_builder.constant(graph, table))
            return trga.add(x, trga.scalar(graph, 2))

        self.assert_same_outputs(built(forward, (b"x", F32, (BATCH, 3, 7, 5))))

    def test_shapes_that_join_the_batch_and_the_sequence(self):
        def forward(graph, x):
            shape = trga.value_shape(x)
            x = trga.add(x, trga.embedding(trga.positions(graph), b"at", 9, 6, None))
            rows = trga.linear(trga.reshape(x, Shape(-1, 3)), b"fc", 3, None)
            x = trga.reshape(trga.sub(rows, trga.mean(rows, 0, True)), shape)
            return trga.add(trga.mean(x, 1, True), trga.slice(x, 1, 1, 4, 2))

        self.assert_same_outputs(built(forward, (b"x", F32, (BATCH, SEQUENCE, 6))))

    def test_a_query_that_sees_no_key_gets_zeros(self):
        def forward(_, x, mask):
            return trga.attention(x, x, x, 2, attention_options(causal=True, mask=mask))

        model = built(forward, (b"x", F32, (BATCH, SEQUENCE, 4)), (b"m", I64, (BATCH, SEQUENCE)))
        inputs = torch.randn(2, 3, 4), torch.tensor([[0, 1, 1], [0, 0, 0]])
        self.assert_near(run(self.session(model), *inputs), model.predict(*inputs))

    def test_names_that_clash_and_outputs_that_repeat(self):
        graph = created(trga.graph_create)
        x = trga.input(graph, b"weight", F32, Shape(BATCH, 3))
        y = trga.linear(x, b"", 2, None)
        for value, name in [(y, b"bias"), (y, b"again"), (x, b"same")]:
            trga.output(value, name)
        model = Model(created(trga.model_create, graph, None))
        trga.graph_free(graph)
        x, weights = torch.randn(2, 3), model.weights()
        y = x @ weights["weight"].T + weights["bias"]
        found = self.session(model).run(["bias", "again", "same"], {"weight": x.numpy()})
        torch.testing.assert_close(list(map(torch.from_numpy, found)), [y, y, x])

    def test_an_output_that_needs_a_target_is_refused(self):
        def forward(graph, x):
            return trga.add(x, trga.target(graph, b"t", F32, Shape(BATCH, 2)))

        model = built(forward, (b"x", F32, (BATCH, 2)))
        self.assertRaisesRegex(TrigaError, "target 't'", self.session, model)


def quantized(model, mode, *inputs):
    """Calibrated on the inputs."""
    fields, labels = [], torch.zeros(inputs[0].shape, dtype=torch.int64)
    while found := trga.model_input(model.handle, len(fields)):
        port, is_target = TensorInfo.from_address(found), len(fields) >= len(inputs)
        x = labels if is_target else inputs[len(fields)]
        described = {"name": port.name, "is_target": is_target, "dtype": port.dtype}
        sample = Shape(*x.shape[1 : port.shape.rank])
        fields.append(field(**described, shape=sample, data=x.data_ptr())[0])
    listed = (type(fields[0]) * len(fields))(*fields)
    data = created(trga.dataset_from_arrays, byref(listed), len(fields), len(inputs[0]))
    options = quantize_options(mode=mode, calibration=data if mode != DYNAMIC else None)
    small = Model(created(trga.model_quantize, model.handle, options))
    trga.dataset_free(data)
    return small


def residual_network(graph, x):
    def unit(x, name, **options):
        x = trga.conv2d(x, name, 16, 3, conv_options(padding=(1, 1), **options))
        return trga.batch_norm(x, name + b".bn", None)

    x = trga.max_pool2d(trga.relu(unit(x, b"stem")), 2, None)
    y = unit(trga.relu(unit(x, b"a", no_bias=True, groups=2)), b"b", no_bias=True)
    x = trga.avg_pool2d(trga.relu(trga.add(x, y)), 2, None)
    x = trga.linear(trga.flatten(x, 1), b"fc", 10, None)
    trga.loss(trga.cross_entropy(x, trga.target(graph, b"label", I64, Shape(BATCH)), None))
    return x


def learned_images(model, *shape):
    """Trains on noisy copies of ten patterns, since a new network gives all images one class."""
    patterns, labels = torch.randn(10, *shape), torch.randint(10, (2000,))
    images = patterns[labels] + torch.randn(2000, *shape)
    batches = list(zip(images[:1000].split(25), labels[:1000].split(25), strict=True))
    model.train(batches, optimizer=ADAMW, lr=3e-3, beta1=0.9, beta2=0.999, epsilon=1e-8)
    return images[1000:]


class Integers(ExportTest):
    def check(self, small, inputs, floats):
        """As written, the graph is far nearer to the INT8 model than the logits of FP32 are. ONNX
        Runtime's integer kernels also round the biases. Returns the ops that it runs."""
        ours = small.predict(*inputs)
        self.assertGreaterEqual(len(ours.argmax(-1).unique()), 5)
        for level, share in [(LEVELS.ORT_DISABLE_ALL, 0.1), (LEVELS.ORT_ENABLE_EXTENDED, 1)]:
            session = self.session(small, level)
            theirs = run(session, *inputs)
            self.assertGreaterEqual((ours.argmax(-1) == theirs.argmax(-1)).float().mean(), 0.99)
            self.assertLess((theirs - ours).norm(), share * (floats - ours).norm())
        self.assert_near(run(session, *(x[:1] for x in inputs)), theirs[:1])
        return [node.op_type for node in onnx.load(self.folder / "optimized.onnx").graph.node]

    def check_mode(self, model, mode, *inputs):
        small = quantized(model, mode, *(x[:64] for x in inputs))
        return self.check(small, inputs, model.predict(*inputs))

    def test_lenet_runs_on_bytes(self):
        model = built_in("lenet")
        images = learned_images(model, 1, 28, 28)
        self.assertEqual(self.check_mode(model, STATIC, images).count("QLinearConv"), 2)
        self.assertEqual(self.check_mode(model, DYNAMIC, images).count("QGemm"), 2)

    def test_batch_norms_with_negative_and_dead_channels(self):
        model = built(residual_network, (b"x", F32, (BATCH, 3, 8, 8)))
        for name in ("stem", "a", "b"):
            model.set(f"{name}.bn.weight", torch.tensor([1, -1, 0, 1e-9]).repeat(4))
            model.set(f"{name}.bn.bias", torch.rand(16))
        trga.model_freeze(model.handle, b"*.bn.*")
        images = learned_images(model, 3, 8, 8)
        self.assertEqual(self.check_mode(model, STATIC, images).count("QLinearConv"), 2)
        self.check_mode(model, DYNAMIC, images)

    def test_transformers_with_tied_tables(self):
        for name, options, rows in [("bert", {"outputs": 20}, 1000), ("gpt2", {}, 200)]:
            model = built_in(name, **options)
            inputs = random_inputs(self.session(model), rows, 8)
            for mode in (DYNAMIC, STATIC):
                with self.subTest(name, mode=mode):
                    self.assertIn("MatMulIntegerToFloat", self.check_mode(model, mode, *inputs))

    def test_a_layer_that_was_left_in_float_stays_so(self):
        model = built(residual_network, (b"x", F32, (BATCH, 3, 8, 8)))
        images = learned_images(model, 3, 8, 8)
        floats, small = model.predict(images), quantized(model, STATIC, images[:64])
        path = self.folder / "mixed.safetensors"
        trga.model_save(small.handle, bytes(path))
        tensors = safetensors.torch.load_file(path) | {"a.weight": model.weights()["a.weight"]}
        del tensors["a.weight_scale"]
        metadata = {"triga.format_version": "1", "triga.quantization": "static"}
        safetensors.torch.save_file(tensors, path, metadata)
        trga.model_load(model.handle, bytes(path))
        self.assertEqual(self.check(model, [images], floats).count("QLinearConv"), 1)


class Safetensors(ExportTest):
    def test_pytorch_and_triga_load_halves(self):
        model, again = built_in("resnet18"), built_in("resnet18")
        net = torchvision.models.resnet18(num_classes=10)
        path = self.folder / "half.safetensors"
        for code, dtype in [(2, torch.float16), (3, torch.bfloat16)]:
            trga.model_export(
                model.handle, bytes(path), export_options(format=SAFETENSORS, dtype=code)
            )
            expected = {name: tensor.to(dtype) for name, tensor in model.weights().items()}
            found = safetensors.torch.load_file(path)
            torch.testing.assert_close(found, expected, rtol=0, atol=0)
            net.load_state_dict(found, strict=True)
            trga.model_load(again.handle, bytes(path))
            torch.testing.assert_close(again.weights(), expected, rtol=0, atol=0, check_dtype=False)
