"""Every function of include/triga/graph.h against PyTorch in FP64, forward and backward.

A case's operands are parameters, so that their gradients can be read. Each case runs with the
operands as they are, and with their first dimension as the batch, which the devices share out:
there an operand is the product of the identity matrix, which is the model's input, and a parameter.
"""

import itertools
import math
import re
import unittest
from functools import partial
from pathlib import Path

import torch
from binding import (
    ALL_AXES,
    BATCH,
    CONSTANT,
    F32,
    I64,
    NORMAL,
    SEQUENCE,
    UNIFORM,
    Model,
    Shape,
    TrigaError,
    array,
    attention_options,
    conv_options,
    created,
    cross_entropy_options,
    embedding_options,
    layer_norm_options,
    linear_options,
    pool_options,
    prototypes,
    trga,
)
from torch.nn import functional as F

ROWS = 5
PLACEMENTS = (("reference", 1), ("cpu", 1), ("cpu:0-2", 1))


def normal(*shape):
    return torch.randn(ROWS, *shape)


def positive(*shape):
    return torch.rand(ROWS, *shape) + 0.25


def tied(*shape):
    """Few distinct values, 0 among them."""
    return torch.randint(-1, 2, (ROWS, *shape)).float()


def constant(graph, tensor):
    return trga.constant(graph, Shape(*tensor.shape), tensor.data_ptr())


class Expression:
    """The graph of one case, whose loss weighs each element of the result by a random number."""

    def __init__(self, batched):
        self.graph = created(trga.graph_create)
        self.identity = trga.input(self.graph, b"identity", F32, Shape(BATCH, ROWS))
        self.batched = batched
        self.batch = [torch.eye(ROWS)]
        self.values = {}

    def __del__(self):
        trga.graph_free(self.graph)

    def parameter(self, tensor):
        name = f"operand{len(self.values)}"
        self.values[name] = tensor
        return trga.parameter(self.graph, name.encode(), Shape(*tensor.shape), CONSTANT, 0)

    def target(self, tensor):
        self.batch.append(tensor)
        name = f"target{len(self.batch)}".encode()
        dtype = F32 if tensor.is_floating_point() else I64
        return trga.target(self.graph, name, dtype, Shape(BATCH, *tensor.shape[1:]))

    def operand(self, tensor):
        if not tensor.is_floating_point():
            return self.target(tensor)
        value = self.parameter(tensor)
        if not self.batched:
            return value
        rows = trga.matmul(self.identity, trga.reshape(value, Shape(ROWS, -1)))
        return trga.reshape(rows, Shape(BATCH, *tensor.shape[1:]))

    def finish(self, result, has_output):
        trga.graph_status(self.graph)
        shape = trga.value_shape(result).as_tuple()
        self.has_batch = shape[:1] == (BATCH,)
        self.weighing = torch.randn([ROWS if dim == BATCH else dim for dim in shape])
        if self.has_batch:
            weighing, output = self.target(self.weighing), result
        else:
            weighing = constant(self.graph, self.weighing)
            ones = trga.sum(self.identity, 1, True)
            output = trga.mul(ones, trga.reshape(result, Shape(1, -1)))
        trga.output(output if has_output else self.identity, b"result")
        trga.loss(trga.sum(trga.mul(result, weighing), ALL_AXES, False))

    def model(self, *placement):
        model = Model(created(trga.model_create, self.graph, None), *placement)
        for name, tensor in self.values.items():
            model.set(name, tensor)
        return model

    def result(self, model):
        output = model.predict(self.batch[0])
        return output if self.has_batch else output[-1].reshape(self.weighing.shape)


class BuilderTest(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def assert_same(self, ours, theirs, what):
        """To 1e-5 of the tensor's largest element, which leaves room for cancellation."""
        limit = 1e-5 * theirs.abs().max().item()
        torch.testing.assert_close(
            ours.double(), theirs, rtol=0, atol=limit, msg=lambda text: f"{what}: {text}"
        )

    def check(self, ours, theirs, *operands, shared=(), forms=(False, True), **case):
        """`ours` and `theirs` take the operands, then the `shared` ones, which have no batch.
        `theirs` also takes the parameters of the layers, in the order in which they were made."""
        has_labels = not all(tensor.is_floating_point() for tensor in operands)
        for batched, placement in itertools.product((True,) if has_labels else forms, PLACEMENTS):
            with self.subTest(batched=batched, placement=placement, **case):
                expression = Expression(batched)
                values = [*map(expression.operand, operands), *map(expression.parameter, shared)]
                expression.finish(ours(*values), has_output=not has_labels)
                model = expression.model(*placement)

                leaves = {name: w.double().requires_grad_() for name, w in model.weights().items()}
                floats = iter(leaves.values())
                arguments = [next(floats) if x.is_floating_point() else x for x in operands]
                expected = theirs(*arguments, *floats)
                terms = expected * expression.weighing
                gradients = torch.autograd.grad(
                    terms.sum(), list(leaves.values()), materialize_grads=True
                )

                self.assertEqual(expression.weighing.shape, expected.shape)
                if not has_labels:
                    self.assert_same(expression.result(model), expected.detach(), "result")
                loss, our_gradients = model.loss_and_gradients(*expression.batch)
                self.assertAlmostEqual(
                    loss, terms.sum().item(), delta=1e-5 * terms.abs().sum().item()
                )
                for name, gradient in zip(leaves, gradients, strict=True):
                    self.assert_same(our_gradients[name], gradient, f"gradient of {name}")

    def check_call(self, ours, theirs, x, *arguments, **options):
        """For a function of one operand whose other arguments mean the same to both."""
        self.check(
            lambda x: ours(x, *arguments),
            lambda x: theirs(x, *arguments),
            x,
            call=(ours.__name__, *arguments),
            **options,
        )


class Arithmetic(BuilderTest):
    def test_functions_of_any_number(self):
        for ours, theirs in [
            (trga.neg, torch.neg),
            (trga.abs, torch.abs),
            (trga.square, torch.square),
            (trga.exp, torch.exp),
            (trga.sin, torch.sin),
            (trga.cos, torch.cos),
            (trga.tanh, torch.tanh),
            (trga.erf, torch.erf),
            (trga.sigmoid, torch.sigmoid),
            (trga.relu, torch.relu),
        ]:
            for x in (normal(37), 20 * normal(2, 3, 4), tied(9)):
                self.check_call(ours, theirs, x)

    def test_both_gelus(self):
        for x in (normal(37), 20 * normal(2, 3, 4), tied(9)):
            self.check(trga.gelu, F.gelu, x)
            self.check(trga.gelu_tanh, lambda x: F.gelu(x, approximate="tanh"), x)

    def test_functions_of_positive_numbers(self):
        self.check_call(trga.sqrt, torch.sqrt, positive(19))
        self.check_call(trga.log, torch.log, positive(19))

    def test_powers(self):
        for exponent in (-1.5, -1, 0.5, 2.5):
            self.check_call(trga.pow, torch.pow, positive(7), exponent)
        for exponent in (0, 1, 2, 3):
            self.check_call(trga.pow, torch.pow, 1.5 * tied(7), exponent)

    def test_clamp_with_values_on_its_bounds(self):
        for bounds in [(-0.5, 0.5), (-1, 0), (0, math.inf), (-math.inf, 1)]:
            self.check_call(trga.clamp, torch.clamp, tied(7), *bounds)

    def test_broadcasting(self):
        for ours, theirs in [
            (trga.add, torch.add),
            (trga.sub, torch.sub),
            (trga.mul, torch.mul),
            (trga.div, torch.div),
            (trga.maximum, torch.maximum),
            (trga.minimum, torch.minimum),
        ]:
            name = ours.__name__
            self.check(ours, theirs, normal(3, 4), positive(3, 4), call=name)
            self.check(ours, theirs, normal(3, 1, 4), positive(1, 2, 1), call=name)
            for shape in [(), (4,), (3, 1, 1), (1, 1, 2, 4)]:
                other = torch.rand(shape) + 0.25
                self.check(ours, theirs, normal(3, 2, 4), shared=[other], call=name, shape=shape)

    def test_ties_halve_the_gradient_of_maximum_and_minimum(self):
        self.check(trga.maximum, torch.maximum, tied(9), tied(9))
        self.check(trga.minimum, torch.minimum, tied(9), tied(9))

    def test_matmul(self):
        self.check(trga.matmul, torch.matmul, normal(7), shared=[torch.randn(7, 19)])
        self.check(trga.matmul, torch.matmul, normal(3, 7), shared=[torch.randn(7, 2)])
        self.check(trga.matmul, torch.matmul, normal(3, 7), normal(7, 4))
        self.check(trga.matmul, torch.matmul, normal(1, 3, 7), normal(2, 7, 4))
        self.check(trga.matmul, torch.matmul, normal(2, 3, 7), shared=[torch.randn(2, 7, 4)])
        self.check(
            lambda x, w: trga.matmul(w, x),
            lambda x, w: w @ x,
            normal(3, 2),
            shared=[torch.randn(4, 3)],
        )

    def test_a_matmul_that_sums_over_the_batch(self):
        self.check(
            lambda a, b: trga.matmul(trga.transpose(a, 0, 1), b),
            lambda a, b: a.T @ b,
            normal(3),
            normal(4),
        )

    def test_detach_stops_the_gradient(self):
        self.check(lambda x: trga.mul(trga.detach(x), x), lambda x: x.detach() * x, normal(4))

    def test_scalars_and_constants(self):
        x, table = normal(4), torch.randn(4)
        expression = Expression(batched=True)
        scaled = trga.mul(expression.operand(x), trga.scalar(expression.graph, 2.5))
        expression.finish(trga.add(scaled, constant(expression.graph, table)), has_output=True)
        self.assert_same(
            expression.result(expression.model()), (2.5 * x + table).double(), "result"
        )


class Shapes(BuilderTest):
    def test_reshape_and_flatten(self):
        for dims in [(-1, 24), (-1, 4, 6), (-1, 1, 24, 1), (-1, 4, 3, 2)]:
            self.check(
                lambda x, dims=dims: trga.reshape(x, Shape(*dims)),
                lambda x, dims=dims: x.reshape(dims),
                normal(2, 3, 4),
                dims=dims,
            )
        for axis in (1, 2, -1):
            self.check_call(trga.flatten, torch.flatten, normal(2, 3, 4), axis)

    def test_the_batch_may_be_folded_into_another_dimension(self):
        self.check(
            lambda x: trga.reshape(trga.softmax(trga.reshape(x, Shape(-1, 4)), 1), Shape(-1, 12)),
            lambda x: x.reshape(-1, 4).softmax(1).reshape(-1, 12),
            normal(3, 4),
        )

    def test_transpose(self):
        for axes in [(1, 2), (3, 1), (-1, -2), (2, 2)]:
            self.check_call(trga.transpose, torch.transpose, normal(2, 3, 4), *axes)
        self.check_call(trga.transpose, torch.transpose, normal(2, 3), 0, 2, forms=[False])

    def test_concat(self):
        for axis, shapes in [
            (1, [(2,), (5,), (1,)]),
            (1, [(2, 3, 4), (1, 3, 4)]),
            (2, [(2, 3, 4), (2, 1, 4)]),
            (-1, [(2, 3, 4), (2, 3, 2)]),
        ]:
            self.check(
                lambda *parts, axis=axis: trga.concat(array(parts), len(parts), axis),
                lambda *parts, axis=axis: torch.cat(parts, axis),
                *(normal(*shape) for shape in shapes),
                axis=axis,
            )

    def test_slice(self):
        def python_slice(x, axis, *bounds):
            return x[(slice(None),) * (axis % x.dim()) + (slice(*bounds),)]

        for axis in (1, 2, -1):
            for bounds in [(1, 4, 1), (0, 99, 2), (-4, -1, 2), (-99, 3, 1), (2, 3, 5)]:
                self.check_call(trga.slice, python_slice, normal(5, 6, 7), axis, *bounds)


class Reductions(BuilderTest):
    def test_along_each_axis_and_all_with_ties(self):
        for ours, theirs in [
            (trga.sum, torch.sum),
            (trga.mean, torch.mean),
            (trga.amax, torch.amax),
            (trga.amin, torch.amin),
        ]:

            def reduce(x, axis, keep, theirs=theirs):
                return theirs(x, tuple(range(x.dim())) if axis == ALL_AXES else axis, keep)

            for axis, keep in itertools.product((0, 1, 2, -1, ALL_AXES), (False, True)):
                self.check_call(ours, reduce, tied(3, 2, 4) + 2, axis, keep)

    def test_a_statistic_of_the_batch_feeds_back_into_it(self):
        self.check(
            lambda x: trga.div(x, trga.sqrt(trga.mean(trga.square(x), 0, True))),
            lambda x: x / x.square().mean(0, True).sqrt(),
            normal(4),
        )

    def test_softmax_with_large_logits(self):
        for axis in (0, 1, 2, -1):
            for x in (normal(3, 2, 21), normal(3, 2, 4).round() + 1000):
                self.check_call(trga.softmax, torch.softmax, x, axis)
                self.check_call(trga.log_softmax, torch.log_softmax, x, axis)


class Layers(BuilderTest):
    def test_linear(self):
        for shape, no_bias in itertools.product([(7,), (3, 7), (2, 3, 7)], (False, True)):
            options = linear_options(no_bias=no_bias)
            self.check(
                lambda x, options=options: trga.linear(x, b"fc", 19, options),
                F.linear,
                normal(*shape),
                shape=shape,
                no_bias=no_bias,
            )

    def test_linear_with_a_transposed_weight(self):
        self.check(
            lambda x: trga.linear(x, b"fc", 19, linear_options(transposed=True)),
            lambda x, w, b: x @ w + b,
            normal(3, 7),
        )

    def test_layers_of_one_name_share_their_parameters(self):
        self.check(
            lambda x: trga.linear(trga.relu(trga.linear(x, b"fc", 6, None)), b"fc", 6, None),
            lambda x, w, b: F.linear(F.linear(x, w, b).relu(), w, b),
            normal(6),
        )

    def test_conv2d(self):
        for inputs, outputs, kernel, options in [
            (1, 20, (3, 3), {}),
            (5, 7, (1, 1), {"no_bias": True}),
            (8, 16, (3, 3), {"padding": (1, 1)}),
            (3, 4, (5, 2), {"stride": (2, 3), "padding": (2, 0)}),
            (3, 4, (1, 1), {"stride": (2, 2), "padding": (2, 1)}),
            (2, 3, (3, 2), {"dilation": (2, 3), "padding": (1, 2)}),
            (6, 4, (3, 3), {"groups": 2, "stride": (2, 1), "dilation": (1, 2)}),
            (4, 8, (3, 3), {"groups": 4, "padding": (1, 1)}),
            (2, 2, (9, 8), {}),
        ]:
            ours = conv_options(kernel_width=kernel[1], **options)
            theirs = {key: value for key, value in options.items() if key != "no_bias"}
            self.check(
                lambda x, n=outputs, k=kernel[0], o=ours: trga.conv2d(x, b"conv", n, k, o),
                lambda *tensors, o=theirs: F.conv2d(*tensors, **o),
                normal(inputs, 9, 8),
                kernel=kernel,
                **options,
            )

    def test_pooling_with_ties(self):
        windows = [
            ((2, 2), {}),
            ((3, 2), {"stride": (1, 2)}),
            ((3, 3), {"stride": (2, 2), "padding": (1, 1)}),
            ((2, 2), {"stride": (3, 3), "padding": (1, 1)}),
            ((4, 3), {"stride": (3, 2), "padding": (2, 0)}),
            ((7, 8), {}),
        ]
        pools = [(trga.max_pool2d, F.max_pool2d), (trga.avg_pool2d, F.avg_pool2d)]
        for pool, (kernel, window), ceil_mode in itertools.product(pools, windows, (False, True)):
            options = {**window, "ceil_mode": ceil_mode}
            ours = pool_options(kernel_width=kernel[1], **options)
            self.check(
                lambda x, f=pool[0], k=kernel[0], o=ours: f(x, k, o),
                lambda x, f=pool[1], k=kernel, o=options: f(x, k, **o),
                tied(3, 7, 8) - 2,  # below the zeros of padding
                call=pool[0].__name__,
                kernel=kernel,
                **options,
            )

    def test_a_convolution_s_layout_does_not_show_in_what_follows(self):
        def ours(x):
            y = trga.relu(trga.conv2d(x, b"conv", 4, 3, None))
            y = trga.concat(array([y, trga.avg_pool2d(x, 3, pool_options(stride=(1, 1)))]), 2, 1)
            return trga.linear(trga.flatten(trga.softmax(y, 1), 1), b"fc", 3, None)

        def theirs(x, conv_weight, conv_bias, weight, bias):
            y = torch.cat([F.conv2d(x, conv_weight, conv_bias).relu(), F.avg_pool2d(x, 3, 1)], 1)
            return F.linear(y.softmax(1).flatten(1), weight, bias)

        self.check(ours, theirs, normal(2, 6, 5))

    def test_dropout_zeroes_a_share_and_scales_the_rest_in_training_only(self):
        for probability in (0, 0.3, 1):
            x = normal(4000)
            expression = Expression(batched=True)
            expression.finish(trga.dropout(expression.operand(x), probability), has_output=True)
            model = expression.model("cpu:0-1")
            self.assert_same(
                expression.result(model), F.dropout(x, probability, False).double(), "x"
            )
            loss, gradients = model.loss_and_gradients(*expression.batch)
            mask = (gradients["operand0"] / expression.weighing).double()
            theirs = F.dropout(torch.ones_like(mask), probability)
            self.assertAlmostEqual((mask == 0).double().mean().item(), probability, delta=0.015)
            self.assert_same(mask, (mask != 0) * theirs.max(), "mask")
            self.assertAlmostEqual(loss, (mask * x * expression.weighing).sum().item(), delta=0.01)


class Transformer(BuilderTest):
    def test_embedding_with_repeated_ids_and_a_padding_row(self):
        for padding in (None, 2):
            options = embedding_options(has_padding=padding is not None, padding_id=padding or 0)
            self.check(
                lambda ids, o=options: trga.embedding(ids, b"table", 4, 19, o),
                lambda ids, table, p=padding: F.embedding(ids, table, p),
                torch.randint(4, (ROWS, 3)),
                padding=padding,
            )

    def test_a_linear_layer_is_tied_to_the_embedding_of_its_name(self):
        def ours(ids):
            x = trga.embedding(ids, b"table", 4, 6, None)
            return trga.linear(x, b"table", 4, linear_options(no_bias=True))

        self.check(ours, lambda ids, table: table[ids] @ table.T, torch.randint(4, (ROWS, 3)))

    def test_positions_count_up_to_the_length_of_each_batch(self):
        graph = created(trga.graph_create)
        x = trga.input(graph, b"x", F32, Shape(BATCH, SEQUENCE, 3))
        trga.output(trga.add(x, trga.embedding(trga.positions(graph), b"at", 9, 3, None)), b"y")
        model = Model(created(trga.model_create, graph, None))
        trga.graph_free(graph)
        for length in (1, 9, 4):
            x = normal(length, 3)
            expected = x + F.embedding(torch.arange(length), model.weights()["at.weight"])
            self.assert_same(model.predict(x), expected.double(), f"length {length}")

    def test_layer_norm(self):
        def ours(x, epsilon):
            return trga.layer_norm(x, b"norm", layer_norm_options(epsilon=epsilon))

        for shape, epsilon in [((37,), 0), ((3, 16), 1e-12), ((2, 3, 5), 0.5)]:
            self.check(
                lambda x, e=epsilon: ours(x, e),
                lambda x, w, b, e=epsilon: F.layer_norm(x, w.shape, w, b, e or 1e-5),
                normal(*shape) + 1,
                shape=shape,
            )

    def test_attention_with_both_masks_and_any_scale(self):
        def theirs(q, k, v, padding=None, *, heads, causal, scale):
            seen = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool)
            seen = seen.tril() if causal else seen
            seen = seen if padding is None else seen & padding.bool()[:, None, None]
            q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))
            y = F.scaled_dot_product_attention(q, k, v, seen, scale=scale or None)
            return y.transpose(1, 2).flatten(2)

        def ours(q, k, v, padding=None, *, heads, **options):
            return trga.attention(q, k, v, heads, attention_options(mask=padding, **options))

        padding = (torch.arange(7) < torch.randint(1, 8, (ROWS, 1))).long()
        for queries, masks, case in [
            (7, [], {"heads": 1, "causal": False, "scale": 0}),
            (7, [], {"heads": 3, "causal": True, "scale": 0}),
            (4, [padding], {"heads": 2, "causal": False, "scale": 0.7}),
            (7, [padding], {"heads": 4, "causal": True, "scale": 0}),
        ]:
            operands = normal(queries, 12), normal(7, 12), normal(7, 12), *masks
            self.check(
                partial(ours, **case), partial(theirs, **case), *operands, forms=[True], **case
            )


class Losses(BuilderTest):
    def test_cross_entropy_with_smoothing_and_ignored_labels(self):
        for shape, smoothing, ignored in itertools.product([(), (3,)], (0, 0.2), (False, True)):
            labels = torch.randint(11, (ROWS, *shape))
            if ignored:
                labels[:2] = labels.view(-1)[-1] = -100  # all that the first device has
            options = cross_entropy_options(label_smoothing=smoothing)
            self.check(
                lambda x, y, options=options: trga.cross_entropy(x, y, options),
                lambda x, y, s=smoothing: F.cross_entropy(x.movedim(-1, 1), y, label_smoothing=s),
                30 * normal(*shape, 11),
                labels,
                shape=shape,
                smoothing=smoothing,
                ignored=ignored,
            )

    def test_mse(self):
        for shape in [(), (7,), (2, 3, 4)]:
            self.check(trga.mse, F.mse_loss, normal(*shape), normal(*shape), shape=shape)


class Initializers(BuilderTest):
    def assert_same_distribution(self, ours, theirs):
        """The two-sample Kolmogorov-Smirnov test, at a significance of about 1e-6."""
        self.assertEqual(ours.shape, theirs.shape)
        ours, theirs = ours.flatten().sort().values, theirs.detach().flatten().sort().values
        gap = (torch.searchsorted(theirs, ours) - torch.searchsorted(ours, ours)).abs().max()
        self.assertLess(gap / len(ours), 2.7 * math.sqrt(2 / len(ours)))

    def initial_weights(self, build):
        expression = Expression(batched=True)
        expression.finish(build(expression), has_output=True)
        return expression.model().weights()

    def test_layers_draw_from_pytorch_s_distributions(self):
        grouped = conv_options(groups=2, kernel_width=2)
        for layer, build in [
            (torch.nn.Linear(5, 20000), lambda x: trga.linear(x, b"", 20000, None)),
            (
                torch.nn.Conv2d(4, 20000, (3, 2), groups=2),
                lambda x: trga.conv2d(x, b"", 20000, 3, grouped),
            ),
        ]:
            ours = self.initial_weights(lambda e, build=build: build(e.operand(normal(4, 3, 5))))
            for name, theirs in layer.named_parameters():
                self.assert_same_distribution(ours[name], theirs)

    def test_parameters_draw_from_the_distribution_that_they_name(self):
        for init, theirs in [
            (CONSTANT, torch.full((50000,), 0.5)),
            (UNIFORM, torch.rand(50000) - 0.5),
            (NORMAL, 0.5 * torch.randn(50000)),
        ]:
            ours = self.initial_weights(
                lambda e, init=init: trga.parameter(e.graph, b"p", Shape(50000), init, 0.5)
            )["p"]
            self.assert_same_distribution(ours, theirs)
            self.assertAlmostEqual(ours.mean().item(), theirs.mean().item(), delta=0.02)


class Coverage(BuilderTest):
    def test_shapes_that_pytorch_refuses_are_refused(self):
        for ours, theirs in [(trga.add, torch.add), (trga.matmul, torch.matmul)]:
            a, b = normal(3), normal(4)
            self.assertRaises(RuntimeError, theirs, a, b)
            expression = Expression(batched=False)
            self.assertIsNone(ours(expression.operand(a), expression.operand(b)))
            self.assertRaises(TrigaError, trga.graph_status, expression.graph)

    def test_every_builder_function_is_used_here(self):
        sources = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
        used = set(re.findall(r"trga\.(\w+)", sources))
        self.assertEqual({name for _, name, _ in prototypes("graph.h")} - used, set())
