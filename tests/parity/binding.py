"""libtriga through ctypes, with the functions' types read from its headers."""

import ctypes
import os
import re
from ctypes import byref, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

import torch
from triga import _structs

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TRIGA_BUILD", ROOT / "build"))

F32, I64 = 1, 5
BATCH, SEQUENCE = -17, -18
ALL_AXES = 1000
CONSTANT, UNIFORM, NORMAL = range(3)
ADAMW = 2
CLASSIFICATION, REGRESSION, LM, MLM = range(1, 5)
IGNORE = -100
IO_ERROR = 4
HEADERS = (
    "common",
    "tensor",
    "graph",
    "model",
    "precision",
    "train",
    "generate",
    "data",
    "quantize",
    "export",
)


class Shape(ctypes.Structure):
    _fields_ = (("rank", c_int), ("dims", c_int64 * 8))

    def __init__(self, *dims):
        super().__init__(len(dims), dims)

    def as_tuple(self):
        return tuple(self.dims[: self.rank])


class TensorInfo(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("dtype", c_int), ("shape", Shape))


def versioned(**fields):
    """A maker of a struct that begins with its size. Later fields may be left out."""
    members = [("size", c_size_t), *fields.items()]
    struct = type("Versioned", (ctypes.Structure,), {"_fields_": members})
    return lambda **values: ctypes.pointer(struct(size=ctypes.sizeof(struct), **values))


def like(struct):
    """The same, for one of the Python module's structs, but with plain numbers and this Shape."""
    fields = struct._fields_[1:]
    return versioned(**{name: Shape if kind is _structs.Shape else kind for name, kind in fields})


Pair = c_int * 2
linear_options = versioned(no_bias=c_bool, transposed=c_bool, init_std=c_double)
embedding_options = versioned(init_std=c_double, has_padding=c_bool, padding_id=c_int64)
layer_norm_options = versioned(epsilon=c_double)
attention_options = versioned(causal=c_bool, mask=c_void_p, dropout=c_double, scale=c_double)
conv_options = versioned(
    kernel_width=c_int, stride=Pair, padding=Pair, dilation=Pair, groups=c_int, no_bias=c_bool
)
pool_options = versioned(kernel_width=c_int, stride=Pair, padding=Pair, ceil_mode=c_bool)
cross_entropy_options = versioned(label_smoothing=c_double)
model_options = like(_structs.ModelOptions)
device_options = like(_structs.DeviceOptions)
recipe = like(_structs.Recipe)
generate_options = versioned(max_tokens=c_int64)
TokenFunction = ctypes.CFUNCTYPE(c_bool, c_int64, c_void_p)
step_result = versioned(
    step=c_int64,
    skipped_steps=c_int64,
    loss=c_double,
    grad_norm=c_double,
    lr=c_double,
    loss_scale=c_double,
)


def c_type(declaration):
    words = declaration.replace("const ", "")
    if "*" in words:
        return c_char_p if words.startswith("char *") else c_void_p
    known = {"void": None, "bool": c_bool, "double": c_double, "trga_shape": Shape}
    known |= {"trga_token_fn": TokenFunction}
    known |= {"int64_t": c_int64, "uint64_t": c_uint64, "size_t": c_size_t}
    return known.get(words.split()[0], c_int)


def prototypes(header):
    """(result, name without its prefix, parameters) of each function in a header."""
    text = (ROOT / "include/triga" / header).read_text()
    return re.findall(r"^TRGA_API ([^(]*?)trga_(\w+)\(([^)]*)\);", text, re.M)


class TrigaError(Exception):
    def __init__(self, message, status):
        super().__init__(message)
        self.status = status


class Library:
    """Has each function without its prefix. One that returns a bad status raises instead."""

    def __init__(self):
        shared = ctypes.CDLL(str(BUILD / "libtriga.so"))
        for header in HEADERS:
            for result, name, parameters in prototypes(f"{header}.h"):
                function = getattr(shared, f"trga_{name}")
                function.restype = c_type(result)
                function.argtypes = [
                    c_type(p.strip()) for p in parameters.split(",") if p != "void"
                ]
                if result.strip() == "trga_status":
                    function.errcheck = self.check
                setattr(self, name, function)

    def check(self, status, *_):
        if status != 0:
            raise TrigaError(self.error_message().decode(), status)


trga = Library()


def created(function, *arguments):
    handle = c_void_p()
    function(byref(handle), *arguments)
    return handle


def array(handles):
    return (c_void_p * len(handles))(*handles)


def to_triga(tensor, device):
    tensor = tensor.detach().contiguous()
    dtype = {torch.float32: F32, torch.int64: I64}[tensor.dtype]
    return created(trga.tensor_create, device, dtype, Shape(*tensor.shape), tensor.data_ptr())


def to_torch(handle):
    """Frees the handle."""
    tensor = torch.empty(trga.tensor_shape(handle).as_tuple())
    trga.tensor_read(handle, tensor.data_ptr(), tensor.nbytes)
    trga.tensor_free(handle)
    return tensor


class Model:
    def __init__(self, handle, devices="cpu", micro_batches=1):
        self.handle = handle
        trga.model_to(handle, devices.encode(), device_options(micro_batches=micro_batches))
        self.device = trga.model_device(handle, 0)

    def __del__(self):
        trga.model_free(self.handle)

    def weights(self):
        found = {}
        while info := trga.model_parameter(self.handle, len(found)):
            name = TensorInfo.from_address(info).name
            found[name.decode()] = to_torch(created(trga.model_get, self.handle, name))
        return found

    def set(self, name, tensor):
        handle = to_triga(tensor, self.device)
        trga.model_set(self.handle, name.encode(), handle)
        trga.tensor_free(handle)

    def predict(self, *inputs):
        handles = [to_triga(tensor, self.device) for tensor in inputs]
        output = created(trga.model_predict, 1, self.handle, array(handles), len(handles), None)
        for handle in handles:
            trga.tensor_free(handle)
        return to_torch(output)

    def generate(self, prompt, count):
        """The likeliest tokens."""
        ids = []
        take = TokenFunction(lambda token, _: ids.append(token) is None)
        options = generate_options(max_tokens=count)
        trga.generate(
            self.handle, (c_int64 * len(prompt))(*prompt), len(prompt), take, None, options
        )
        return ids

    def train(self, batches, **settings):
        """The loss of each step."""
        rule = recipe(batch_size=len(batches[0][0]), **settings)
        trainer = created(trga.trainer_create, self.handle, rule)
        result, losses = step_result(), []
        for batch in batches:
            handles = [to_triga(tensor, self.device) for tensor in batch]
            trga.trainer_step(result, trainer, array(handles), len(handles))
            losses.append(result.contents.loss)
            for handle in handles:
                trga.tensor_free(handle)
        trga.trainer_free(trainer)
        return losses

    def loss_and_gradients(self, *batch):
        """From one step of SGD, at a rate so large that the weights' rounding does not matter."""
        rate = 2.0**30
        before = self.weights()
        (loss,) = self.train([batch], lr=rate)
        return loss, {name: (before[name] - after) / rate for name, after in self.weights().items()}
