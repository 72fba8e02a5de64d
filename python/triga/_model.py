"""A model: its weights, and the devices that it is on."""

from __future__ import annotations

import ctypes
import json
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from . import _structs as c
from ._arrays import Array, from_tensor
from ._calls import Call, apart
from ._library import Handle, created, trga
from ._options import ModelOptions, Path, Placement, among, as_fields, checked

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")

NEVER_STALE = -1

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


def open_tokenizer(options: Mapping[str, Any]) -> Handle | None:
    if "tokenizer" not in options:
        return None
    source = c.encoded(options["tokenizer"])
    return apart(lambda: created(trga.tokenizer_open, trga.tokenizer_free, source))


def open_handle(source: Path, options: Mapping[str, Any], sizes: c.Struct) -> Handle:
    """`sizes` are a model's options, to which the keyword ones are added."""
    name = c.encoded(source)
    seed = c.converted("seed", ctypes.c_uint64, options.get("seed", 0))
    tokenizer = open_tokenizer(options)
    config = json.dumps(dict(options["model_config"])) if "model_config" in options else None
    sizes.update(config=config, label_smoothing=options.get("label_smoothing"))

    def work() -> Handle:
        sizes.update(tokenizer=tokenizer)
        trga.set_seed(seed)
        return created(trga.model_open, trga.model_free, name, sizes)

    return apart(work, _seeding)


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
        self._adopt(open_handle(source, given, sizes), given.get("seed", 0))
        self._place({"devices": "auto", **given})

    def _adopt(self, handle: Handle, seed: int) -> None:
        self._handle = handle
        self._seed = seed
        self._turn = threading.Lock()
        self._placement: dict[str, Any] = {}
        LIVE.add(handle)

    @classmethod
    def _of(cls, handle: Handle, seed: int) -> Model:
        model = cls.__new__(cls)
        model._adopt(handle, seed)
        return model

    def _place(self, options: Mapping[str, Any]) -> None:
        """Without `devices`, the rest are changes to the placement that it has."""
        types = ("precision", "opt_level")
        asked = among(options, Placement, but=types)
        if asked:
            asked = asked if "devices" in asked else self._placement | asked
            devices = c.encoded(str(asked.get("devices", "auto")))
            where = c.DeviceOptions(**as_fields(among(asked, Placement, but=["devices"])))
            if asked.get("staleness") == 0:
                where.update(staleness=NEVER_STALE)
            self._use(lambda: trga.model_to(self._handle, devices, where))
            self._placement = asked
        if any(name in options for name in types):
            precision = c.choice("precision", options.get("precision", "fp16"))
            level = c.PrecisionOptions(level=options.get("opt_level"))
            self._use(lambda: trga.model_set_precision(self._handle, precision, level))

    def _use(self, work: Callable[[], T]) -> T:
        return apart(work, self._turn)

    def _interruptible(self, work: Callable[[Call[T]], T]) -> T:
        call = Call[T](lambda: trga.interrupt(self._handle))

        def begin() -> T:
            trga.interrupt_cancel(self._handle)  # one that came too late for the call before
            if call.stopping:
                trga.interrupt(self._handle)
            return work(call)

        return call.run(begin, self._turn)

    def _tensors(self, describe: Callable[[Handle, int], Any]) -> list[Any]:
        found = (describe(self._handle, index) for index in count())
        return [info.contents for info in iter(lambda: next(found) or None, None)]

    def to(self, devices: str | int | None = None, /, **options: Unpack[Placement]) -> Model:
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
        """Writes a .safetensors file, which `Model`, the command and PyTorch open."""
        self._use(lambda: trga.model_save(self._handle, c.encoded(path)))

    def load(self, path: Path) -> None:
        """Takes the weights of a run, a .safetensors, .pt or .onnx file, or "hf:OWNER/NAME"."""
        self._use(lambda: trga.model_load(self._handle, c.encoded(path)))

    def export(self, path: Path, format: Literal["onnx", "safetensors"] | None = None) -> None:
        """Writes it for other tools, by default in the format that the path ends with."""
        options = c.ExportOptions(format=format or os.fspath(path).rpartition(".")[2].lower())
        self._use(lambda: trga.model_export(self._handle, c.encoded(path), options))
