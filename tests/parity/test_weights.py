"""Files as torch.save writes them, loaded by triga and compared with PyTorch's tensors."""

import argparse
import collections
import io
import os
import pickle
import struct
import tarfile
import tempfile
import unittest
import zipfile
from pathlib import Path

import torch
import torchvision
from binding import Model, TrigaError, created, trga
from torch import nn


class Layers(nn.Module):
    """The parameters of the built-in lenet."""

    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 20, 3)
        self.conv2 = nn.Conv2d(20, 50, 5)
        self.fc1 = nn.Linear(800, 128)
        self.fc2 = nn.Linear(128, 10)


class Trap:
    """Makes a folder when Python unpickles it."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


class Tagged(torch.Tensor):
    pass


class FirstParameter:
    """Is pickled as the first versions of PyTorch pickled a Parameter."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __reduce__(self):
        return nn.Parameter, (), (self.tensor, None, None, True, False)


def save_as_tar(state, path):
    """The first form, which torch.load reads but torch.save no longer writes. Each tensor is in a
    view of a storage, and the weights are Parameters."""
    storages = tensors = pickle.dumps(len(state), 2)
    views = []
    for tensor in state.values():
        key, rank, count = id(tensor), tensor.dim(), tensor.numel()
        storages += pickle.dumps((key + 1, "cpu", torch.FloatStorage), 2)
        storages += struct.pack("<q12x", count + 3) + tensor.numpy().tobytes()
        views.append((key + 2, key + 1, 2, count + 1))
        tensors += pickle.dumps((key, key + 2, None), 2)
        tensors += struct.pack(f"<{2 * rank + 2}q", rank, *tensor.shape, *tensor.stride(), 1)

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return str(id(value)) if torch.is_tensor(value) else None

    root = io.BytesIO()
    items = ((name, FirstParameter(x) if "weight" in name else x) for name, x in state.items())
    Pickler(root, 2).dump(collections.OrderedDict(items))
    storages += pickle.dumps(views, 2)
    members = {"pickle": root.getvalue(), "tensors": tensors, "storages": storages}
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(contents), 1.5  # a fraction takes an extended header
            archive.addfile(member, io.BytesIO(contents))


def opened(name):
    return Model(created(trga.model_open, name.encode(), None))


class TorchSave(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path = Path(folder.name) / "weights.pt"
        self.module = Layers()
        self.state = self.module.state_dict()

    def load(self, name="lenet"):
        model = opened(name)
        trga.model_load(model.handle, bytes(self.path))
        return model

    def assert_loaded(self, expected):
        actual = self.load().weights()
        self.assertEqual(set(actual), set(expected))
        for name, tensor in expected.items():
            self.assertTrue(torch.equal(actual[name], tensor.float()), name)

    def assert_loads(self, saved, expected=None):
        for is_zip, protocol in ((True, 2), (False, 2), (True, 5), (False, 4)):
            with self.subTest(is_zip=is_zip, protocol=protocol):
                torch.save(
                    saved,
                    self.path,
                    pickle_protocol=protocol,
                    _use_new_zipfile_serialization=is_zip,
                )
                self.assert_loaded(expected or self.state)

    def assert_refused(self, saved, words):
        for is_zip in (True, False):
            torch.save(saved, self.path, _use_new_zipfile_serialization=is_zip)
            self.assertRaisesRegex(TrigaError, words, self.load)

    def test_every_float_type_loads(self):
        for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float64):
            state = {name: tensor.to(dtype) for name, tensor in self.state.items()}
            self.assert_loads(state, state)

    def test_parameters_subclasses_and_wrapped_names_load(self):
        self.assert_loads(dict(self.module.named_parameters()))
        self.assert_loads({name: x.as_subclass(Tagged) for name, x in self.state.items()})
        self.assert_loads({f"module.{name}": x for name, x in self.state.items()})
        self.assert_loads(collections.defaultdict(list, self.state))

    def test_views_of_one_storage_load_with_any_strides(self):
        pool = torch.randn(300_000)
        state = {
            "conv1.weight": pool[7 : 7 + 360 : 2].view(20, 1, 3, 3),
            "conv1.bias": pool[3].expand(20),
            "conv2.weight": self.state["conv2.weight"].to(memory_format=torch.channels_last),
            "conv2.bias": pool[-50:],
            "fc1.weight": pool[100:102_500].view(800, 128).t(),
            "fc1.bias": pool.view(-1, 1000)[:128, 5],
            "fc2.weight": pool.half().view(-1, 200)[3:13, 50:178],
            "fc2.bias": pool[-50:-40],
        }
        self.assert_loads(state, state)

    def test_a_training_checkpoint_gives_its_model_and_runs_nothing(self):
        optimizer = torch.optim.Adam(self.module.parameters())
        sum(p.sum() for p in self.module.parameters()).backward()
        optimizer.step()
        trap = self.path.with_name("sprung")
        others = {
            "args": argparse.Namespace(lr=0.1, out=Path("runs"), tags={"a"}, seed=2**70),
            "optimizer": optimizer.state_dict(),
            "loss": torch.tensor(0.5),
            "random": torch.get_rng_state(),
            "history": torch.arange(5000.0).numpy(),
            "criterion": nn.CrossEntropyLoss(),
            "trap": Trap(trap),
        }
        self.assert_loads(others | {"any name": self.state})
        self.assert_loads(others | {"model_ema": Layers().state_dict(), "model": self.state})
        self.assert_loads((3, {"run": {"state_dict": self.state}}, optimizer.state_dict()))
        self.assertFalse(trap.exists())

    def test_a_file_from_a_gpu_loads(self):
        torch.save(self.state, self.path)
        with zipfile.ZipFile(self.path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        saved = members["weights/data.pkl"]
        members["weights/data.pkl"] = saved.replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:1")
        self.assertNotEqual(members["weights/data.pkl"], saved)
        with zipfile.ZipFile(self.path, "w") as archive:
            for name, contents in members.items():
                archive.writestr(name, contents)
        self.assert_loaded(self.state)

    def test_the_tar_form_loads_as_in_pytorch(self):
        save_as_tar(self.state, self.path)
        self.assert_loaded(self.state)
        self.assert_loaded(torch.load(self.path, weights_only=False))

    def test_what_is_not_one_state_dict_says_what_to_save(self):
        self.assert_refused(self.module, "whole pickled module.*state_dict")
        self.assert_refused({"model": self.module, "loss": torch.ones(1)}, "whole pickled module")
        self.assert_refused(torch.ones(3), "no dict of named tensors")
        self.assert_refused({"G": self.state, "D": Layers().state_dict()}, r'\["G"\] and .*\["D"\]')
        sparse = {"fc2.bias": self.state["fc2.bias"].to_sparse()}
        self.assert_refused(self.state | sparse, "fc2.bias.*not a plain dense tensor")

    def test_a_torchvision_resnet_gives_the_same_logits(self):
        network = torchvision.models.resnet18()
        images = torch.randn(2, 3, 224, 224)
        with torch.no_grad():
            network(images)  # which moves the running statistics
            expected = network.eval()(images)
        torch.save(network.state_dict(), self.path)
        actual = self.load("resnet18").predict(images)
        self.assertLess((actual - expected).abs().max().item(), 1e-3)
        self.assertRaisesRegex(TrigaError, "--model NAME --weights", opened, str(self.path))
