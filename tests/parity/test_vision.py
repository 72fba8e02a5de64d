"""The built-in ResNets and AlexNet against torchvision's, and their layers against PyTorch's.

A deep network with ReLU and batch norm amplifies rounding at once, so it is compared for one step
from a shared state: losses to 1e-4 and gradient norms to 2e-3. Its gradients are held to the
distance between PyTorch's own in FP32 and FP64.
"""

import copy
import unittest
from ctypes import c_double, c_int64, c_void_p

import torch
import torchvision
from binding import BATCH, F32, I64, Model, Shape, created, trga, versioned
from torch import nn
from torch.nn import functional as F

CLASSES = 10
sizes = versioned(init_std=c_double, input_shape=Shape, outputs=c_int64)
norm_options = versioned(epsilon=c_double, momentum=c_double)
loss_options = versioned(label_smoothing=c_double, class_weights=c_void_p)


def reference(name):
    if name != "resnet18-small":
        return getattr(torchvision.models, name)(num_classes=CLASSES)
    net = torchvision.models.resnet18(num_classes=CLASSES)
    net.conv1, net.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    nn.init.kaiming_normal_(net.conv1.weight, mode="fan_out")
    return net


def ours(name, side, net=None, devices="cpu"):
    options = sizes(input_shape=Shape(3, side, side), outputs=CLASSES)
    model = Model(created(trga.model_open, name.encode(), options), devices)
    for key, tensor in net.state_dict().items() if net else ():
        if tensor.is_floating_point():
            model.set(key, tensor)
    return model


def step(net, x, y):
    """The loss, the gradients and the running statistics after one step of a copy."""
    net = copy.deepcopy(net).to(x.dtype).train()
    loss = F.cross_entropy(net(x), y)
    loss.backward()
    gradients = {key: p.grad for key, p in net.named_parameters()}
    return loss.item(), gradients, {k: b for k, b in net.named_buffers() if "running" in k}


def joined(tensors, keys):
    return torch.cat([tensors[key].double().flatten() for key in keys])


def distance(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


class Vision(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def test_names_initial_spreads_and_logits(self):
        for name in ("resnet18", "resnet34", "resnet50", "resnet18-small", "alexnet"):
            with self.subTest(name):
                side = 97 if name == "alexnet" else 33
                net = reference(name).eval()
                weights = ours(name, side).weights()
                for key, theirs in net.state_dict().items():
                    if theirs.is_floating_point() and theirs.numel() >= 1000:
                        spread = theirs.square().mean().sqrt().item()
                        found = weights[key].square().mean().sqrt().item()
                        self.assertAlmostEqual(found, spread, delta=0.1 * spread, msg=key)
                net.load_state_dict(weights, strict=True)
                x = torch.randn(3, 3, side, side)
                with torch.no_grad():
                    self.assertLess(distance(ours(name, side, net).predict(x), net(x)), 1e-4)

    def test_first_step_on_one_two_and_three_devices(self):
        x, y = torch.randn(64, 3, 32, 32), torch.randint(CLASSES, (64,))
        for name in ("resnet18", "resnet50"):
            net = reference(name)
            loss, gradients, statistics = step(net, x.double(), y)
            exact = joined(gradients, gradients)
            own_spread = distance(joined(step(net, x, y)[1], gradients), exact)
            for devices in ("1", "2", "3"):
                with self.subTest(name, devices=devices):
                    model = ours(name, 32, net, devices)
                    found_loss, found = model.loss_and_gradients(x, y)
                    flat = joined(found, gradients)
                    tracked = joined(model.weights(), statistics)
                    self.assertLess(abs(found_loss - loss) / loss, 1e-4)
                    self.assertLess(abs(flat.norm() / exact.norm() - 1).item(), 2e-3)
                    self.assertLess(distance(tracked, joined(statistics, statistics)), 1e-4)
                    # One ReLU that rounding flips moves the gradient by some parts in a thousand.
                    self.assertLess(distance(flat, exact), max(3 * own_spread, 1e-2))


class Layers(unittest.TestCase):
    def check(self, ours, theirs, x, labels):
        """Both end in a loss. `theirs` also gets the model's tensors, by name."""
        graph = created(trga.graph_create)
        value = trga.input(graph, b"x", F32, Shape(BATCH, *x.shape[1:]))
        trga.loss(ours(value, trga.target(graph, b"label", I64, Shape(BATCH))))
        model = Model(created(trga.model_create, graph, None), "cpu:0-2")
        trga.graph_free(graph)
        leaves = {key: w.double() for key, w in model.weights().items()}
        trained = {key: w.requires_grad_() for key, w in leaves.items() if "running" not in key}
        expected = theirs(x.double(), labels, leaves)
        expected.backward()
        loss, gradients = model.loss_and_gradients(x, labels)
        self.assertAlmostEqual(loss, expected.item(), delta=1e-5 * expected.item())
        for key, weight in model.weights().items():
            pair = (gradients[key], trained[key].grad) if key in trained else (weight, leaves[key])
            self.assertLess(distance(*pair), 1e-5, key)

    def test_batch_norm_adaptive_pooling_and_class_weights(self):
        torch.manual_seed(0)
        labels = torch.tensor([0, 5, -100, 2, 2, 1, 4])
        weights = torch.rand(6) + 0.1
        for smoothing, pooled in ((0, (3, 2)), (0.2, (1, 6))):

            def ours(x, label, smoothing=smoothing, pooled=pooled):
                x = trga.batch_norm(x, b"bn", norm_options(epsilon=0.1, momentum=0.3))
                x = trga.flatten(trga.adaptive_avg_pool2d(trga.tanh(x), *pooled), 1)
                options = loss_options(label_smoothing=smoothing, class_weights=weights.data_ptr())
                return trga.cross_entropy(trga.linear(x, b"fc", 6, None), label, options)

            def theirs(x, label, p, smoothing=smoothing, pooled=pooled):
                names = ("running_mean", "running_var", "weight", "bias")
                x = F.batch_norm(x, *(p[f"bn.{name}"] for name in names), True, 0.3, 0.1)
                x = F.adaptive_avg_pool2d(x.tanh(), pooled).flatten(1)
                logits = F.linear(x, p["fc.weight"], p["fc.bias"])
                return F.cross_entropy(logits, label, weights.double(), label_smoothing=smoothing)

            with self.subTest(smoothing=smoothing):
                self.check(ours, theirs, 2 * torch.randn(7, 3, 7, 5) + 1, labels)
