"""A model: its weights, and the devices that it is on."""

from __future__ import annotations

import ctypes
import json
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np

from . import _structs as c
from ._arrays import Array, count_samples, from_tensor, in_order, to_tensor
from ._calls import Call, apart
from ._data import open_tokenizer
from ._errors import Error, InvalidInput
from ._library import Handle, created, trga
from ._options import ModelOptions, Opening, Path, Placement, among, as_fields, checked

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")

NEVER_STALE = -1
TYPES = ("precision", "opt_level")

LIVE: weakref.WeakSet[Handle] = weakref.WeakSet()

_seeding = threading.Lock()  # the library has one seed, for the models that are opened next


@dataclass(frozen=True)
class Progress:
    """Where a run stands. A figure that it does not have yet is NaN."""

    step: int
    total_steps: int
    epoch: int
    loss: float
    lr: float
    grad_norm: float
    loss_scale: float
    skipped_steps: int
    val_loss: float
    val_accuracy: float
    val_macro_f1: float
    best_step: int
    seconds: float
    samples_per_s: float
    resumed_from: int
    interrupted: bool
    stopped: bool
    out_of_patience: bool


class Model:
    """A built-in model by name, or one that is in a run folder, a .safetensors or .onnx file, a
    Hugging Face folder, or at "hf:OWNER/NAME". `input_shape`, of one sample, and `outputs` size a
    built-in one. Threads that use one model take turns."""

    progress: Progress | None = None
    """How its latest `fit` ended."""

    def __init__(
        self,
        source: Path,
        *,
        input_shape: tuple[int, ...] = (),
        outputs: int = 0,
        **options: Unpack[ModelOptions],
    ) -> None:
        given = checked(options, ModelOptions)
        shape = c.shape_of(input_shape)
        sizes = c.ModelOptions(input_shape=shape, outputs=outputs, task=given.get("task"))
        self._load(source, given, sizes)
        self._place({"devices": "auto", **given})

    def _adopt(self, handle: Handle, flags: Mapping[str, Any]) -> None:
        self._handle = handle
        self._flags = dict(flags)  # that give the command this model, placed as it is
        self._turn = threading.Lock()
        self._process = os.getpid()
        LIVE.add(handle)

    def _load(self, source: Path, options: Mapping[str, Any], sizes: c.Struct) -> None:
        """`sizes` are the library's options, to which the keyword ones are added."""
        name = c.encoded(source)
        seed = c.converted("seed", ctypes.c_uint64, options.get("seed", 0))
        tokenizer = open_tokenizer(options)
        config = json.dumps(dict(options["model_config"])) if "model_config" in options else None
        sizes.update(config=config, label_smoothing=options.get("label_smoothing"))

        def work() -> Handle:
            sizes.update(tokenizer=tokenizer)
            trga.set_seed(seed)
            return created(trga.model_open, trga.model_free, name, sizes)

        self._adopt(apart(work, _seeding), {"model": source, **among(options, Opening)})

    @classmethod
    def _open(cls, source: Path, options: Mapping[str, Any], sizes: c.Struct) -> Model:
        model = cls.__new__(cls)
        model._load(source, options, sizes)
        return model

    def _twin(self, handle: Handle) -> Model:
        model = Model.__new__(Model)
        model._adopt(handle, {k: v for k, v in self._flags.items() if k != "model"})
        return model

    def _replace_flags(self, names: Iterable[str], values: Mapping[str, Any]) -> None:
        self._flags = {k: v for k, v in self._flags.items() if k not in names} | dict(values)

    def _place(self, options: Mapping[str, Any]) -> None:
        """Without `devices`, the rest are changes to the placement that it has."""
        if asked := among(options, Placement, but=TYPES):
            if "devices" not in asked:
                asked = among(self._flags, Placement, but=TYPES) | asked
            listed = asked.get("devices", "auto")
            is_list = isinstance(listed, (list, tuple))
            asked["devices"] = ",".join(map(str, listed)) if is_list else str(listed)
            where = c.DeviceOptions(**as_fields(among(asked, Placement, but=["devices"])))
            if asked.get("staleness") == 0:
                where.update(staleness=NEVER_STALE)
            self._use(lambda: trga.model_to(self._handle, c.encoded(asked["devices"]), where))
            self._replace_flags(Placement.__annotations__.keys() - TYPES, asked)
        if types := {name: options[name] for name in TYPES if name in options}:
            precision = c.choice("precision", types.get("precision", "fp16"))
            level = c.PrecisionOptions(level=types.get("opt_level"))
            self._use(lambda: trga.model_set_precision(self._handle, precision, level))
            self._replace_flags(TYPES, types)

    def _take_turn(self) -> threading.Lock:
        if self._process != os.getpid():
            raise Error("a Model does not survive a fork; open it in the process that uses it")
        return self._turn

    def _use(self, work: Callable[[], T]) -> T:
        return apart(work, self._take_turn())

    def _interruptible(self, work: Callable[[Call[T]], T]) -> T:
        call = Call[T](lambda: trga.interrupt(self._handle))

        def begin() -> T:
            trga.interrupt_cancel(self._handle)  # one that came too late for the call before
            if call.stopping:
                trga.interrupt(self._handle)
            return work(call)

        return call.run(begin, self._take_turn())

    @property
    def _reads_text(self) -> bool:
        return c.SEQUENCE in c.dims_of(self._tensors(trga.model_input)[0].shape)

    def _predict(self, arrays: Mapping[str, Array], batch_size: int) -> Array:
        *inputs, _target = self._tensors(trga.model_input)
        batch = in_order(arrays, {i.name.decode(): c.CHOICES["dtype"][i.dtype] for i in inputs})
        rows = count_samples(arrays)
        outputs = len(self._tensors(trga.model_output))

        def run(first: int) -> Array:
            device = trga.model_device(self._handle, 0)
            parts = [np.asarray(array[first : first + batch_size], dtype) for array, dtype in batch]
            tensors = [to_tensor(part, device) for part in parts]
            given = (ctypes.c_void_p * len(tensors))(*(t._as_parameter_ for t in tensors))
            made = (ctypes.c_void_p * outputs)()
            trga.model_predict(made, outputs, self._handle, given, len(given), None)
            handles = [Handle(ctypes.c_void_p(pointer), trga.tensor_free) for pointer in made]
            return from_tensor(handles[0])

        def work(call: Call[list[Array]]) -> list[Array]:
            return [run(first) for first in range(0, rows, batch_size) if not call.stopping]

        return np.concatenate(self._interruptible(work))

    def _tensors(self, describe: Callable[[Handle, int], Any]) -> list[Any]:
        found = (describe(self._handle, index) for index in count())
        return [info.contents for info in iter(lambda: next(found) or None, None)]

    def to(
        self, devices: str | int | Sequence[str] | None = None, /, **options: Unpack[Placement]
    ) -> Model:
        """Moves it in place, to a list such as "cpu:0-3" or "cuda", or changes its precision."""
        self._place(checked({"devices": devices, **options}, Placement))
        return self

    @property
    def devices(self) -> list[str]:
        """Those of this process."""
        names = (trga.model_device(self._handle, index) for index in count())
        return [name.decode() for name in iter(names.__next__, None)]

    @property
    def class_names(self) -> list[str] | None:
        """In the order of the outputs; None unless it has been trained on named classes."""
        classes = range(trga.model_class_count(self._handle))
        names = [trga.model_class_name(self._handle, index) for index in classes]
        return [name.decode() for name in names] if names and None not in names else None

    def state_dict(self) -> dict[str, Array]:
        """Copies of its parameters and running statistics, under PyTorch's names and layouts."""

        def read(name: bytes) -> Array:
            return from_tensor(created(trga.model_get, trga.tensor_free, self._handle, name))

        names = [info.name for info in self._tensors(trga.model_parameter)]
        return self._use(lambda: {name.decode(): read(name) for name in names})

    def save(self, path: Path) -> None:
        """Writes a .safetensors file, which `Model`, the command and `safetensors.torch` open."""
        if os.fspath(path).endswith((".pt", ".pth", ".onnx")):
            raise InvalidInput(f"{path} would hold safetensors; name it so, or call `export`")
        self._use(lambda: trga.model_save(self._handle, c.encoded(path)))

    def load(self, path: Path) -> None:
        """Takes the weights of a run, a .safetensors, .pt or .onnx file, or "hf:OWNER/NAME"."""
        self._use(lambda: trga.model_load(self._handle, c.encoded(path)))
        self._flags["weights"] = path

    def export(self, path: Path, format: Literal["onnx", "safetensors"] | None = None) -> None:
        """Writes it for other tools, by default in the format that the path ends with."""
        options = c.ExportOptions(format=format or os.fspath(path).rpartition(".")[2].lower())
        self._use(lambda: trga.model_export(self._handle, c.encoded(path), options))
