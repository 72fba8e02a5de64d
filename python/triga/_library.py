"""Loads libtriga, and declares the functions that this module calls."""

import atexit
import ctypes
import logging
import os
import weakref
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from . import _structs as c
from ._errors import BY_STATUS, Error

# In a checkout, TRIGA_BUILD names the build folder.
NATIVE = Path(__file__).with_name("native")
if not NATIVE.exists() and "TRIGA_BUILD" in os.environ:
    NATIVE = Path(os.environ["TRIGA_BUILD"])

LOG = logging.getLogger("triga")

LogFunction = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)
SampleFunction = ctypes.CFUNCTYPE(c_bool, POINTER(c_void_p), c_int64, c_int64, c_void_p)
PredictionFunction = ctypes.CFUNCTYPE(c_bool, POINTER(c.Prediction), c_void_p)


class Status(c_int):
    """The result of a function that raises an exception in place of returning a failure."""


Out, Text, Any_ = POINTER(c_void_p), c_char_p, c_void_p
Info = POINTER(c.TensorInfo)

# The result, and then the parameters.
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "error_message": (Text,),
    "version": (Text,),
    "set_log": (None, LogFunction, Any_),
    "set_seed": (None, c_uint64),
    "tensor_create": (Status, Out, Text, c_int, c.Shape, Any_),
    "tensor_free": (None, Any_),
    "tensor_read": (Status, Any_, Any_, c_size_t),
    "tensor_dtype": (c_int, Any_),
    "tensor_shape": (c.Shape, Any_),
    "tokenizer_open": (Status, Out, Text),
    "tokenizer_free": (None, Any_),
    "dataset_from_arrays": (Status, Out, POINTER(c.Field), c_int, c_int64),
    "dataset_from_callback": (Status, Out, POINTER(c.Field), c_int, c_int64, SampleFunction, Any_),
    "dataset_open": (Status, Out, Out, Text, POINTER(c.DatasetOptions)),
    "dataset_open_for": (Status, Out, Out, Text, Any_, POINTER(c.DatasetOptions)),
    "dataset_split": (Status, Out, Out, Any_, c_double, c_uint64),
    "dataset_free": (None, Any_),
    "dataset_field": (POINTER(c.Field), Any_, c_int),
    "dataset_fingerprint": (c_uint64, Any_),
    "dataset_preprocessing": (Text, Any_),
    "dataset_class_count": (c_int64, Any_),
    "dataset_class_name": (Text, Any_, c_int64),
    "model_open": (Status, Out, Text, POINTER(c.ModelOptions)),
    "model_options_for": (Status, POINTER(c.ModelOptions), Any_),
    "model_free": (None, Any_),
    "model_to": (Status, Any_, Text, POINTER(c.DeviceOptions)),
    "model_device": (Text, Any_, c_int),
    "model_set_precision": (Status, Any_, c_int, POINTER(c.PrecisionOptions)),
    "model_freeze": (Status, Any_, Text),
    "model_unfreeze": (Status, Any_, Text),
    "model_metadata": (Text, Any_, Text),
    "builtin_model": (Text, c_int),
    "model_predict": (Status, Out, c_int, Any_, Out, c_int, Text),
    "model_get": (Status, Out, Any_, Text),
    "model_save": (Status, Any_, Text),
    "model_load": (Status, Any_, Text),
    "model_export": (Status, Any_, Text, POINTER(c.ExportOptions)),
    "model_quantize": (Status, Out, Any_, POINTER(c.QuantizeOptions)),
    "model_parameter": (Info, Any_, c_int),
    "model_input": (Info, Any_, c_int),
    "model_output": (Info, Any_, c_int),
    "model_class_count": (c_int64, Any_),
    "model_class_name": (Text, Any_, c_int64),
    "model_tokenizer": (Status, Out, Any_),
    "model_set_metadata": (Status, Any_, Text, Text),
    "recipe_for": (Status, POINTER(c.Recipe), Any_, Any_, POINTER(c.RecipeOptions)),
    "fit": (Status, POINTER(c.Progress), Any_, Any_, POINTER(c.Recipe), POINTER(c.FitOptions)),
    "evaluate": (Status, POINTER(c.Scores), Any_, Any_, POINTER(c.EvaluateOptions)),
    "predict_files": (
        *(Status, Any_, c.Texts, c_int),
        *(PredictionFunction, Any_, POINTER(c.PredictOptions)),
    ),
    "interrupt": (None, Any_),
    "interrupt_cancel": (None, Any_),
    "world_join": (Status, POINTER(c.WorldOptions)),
    "world_leave": (Status, c_int),
    "world_describe": (Status, POINTER(c.WorldInfo)),
    "world_all_gather": (Status, Any_, Any_, c_size_t),
    "world_abort": (None, Text),
}
PROTOTYPES["predict_texts"] = PROTOTYPES["predict_files"]


def _check(status: Status, *_: Any) -> Any:
    if status.value != 0:
        raise BY_STATUS.get(status.value, Error)(trga.error_message().decode(errors="replace"))


def _load() -> SimpleNamespace:
    try:
        shared = ctypes.CDLL(str(NATIVE / "libtriga.so"))
    except OSError as error:
        raise ImportError(f"triga's library cannot be loaded: {error}") from None
    functions = SimpleNamespace()
    for name, (result, *parameters) in PROTOTYPES.items():
        function = getattr(shared, f"trga_{name}")
        function.restype, function.argtypes = result, parameters
        if result is Status:
            function.errcheck = _check
        setattr(functions, name, function)
    return functions


trga = _load()


@LogFunction  # type: ignore[untyped-decorator]
def _log(level: int, line: bytes, _: object) -> None:
    LOG.log(logging.WARNING if level > 0 else logging.INFO, "%s", line.decode(errors="replace"))


trga.set_log(_log, None)
atexit.register(trga.set_log, LogFunction(), None)


class Handle:
    """Owns one of the library's objects, and keeps alive what that borrows."""

    def __init__(self, pointer: c_void_p, free: Callable[[c_void_p], None], *borrowed: object):
        self._as_parameter_ = pointer
        self.borrowed = borrowed
        self._free = weakref.finalize(self, free, c_void_p(pointer.value))
        self._free.atexit = False  # a call that was abandoned may still be using it

    def close(self) -> None:
        """The library refuses the handle from then on."""
        self._as_parameter_ = c_void_p()
        self._free()


def created(create: Callable[..., None], free: Callable[..., None], *arguments: object) -> Handle:
    pointer = c_void_p()
    create(pointer, *arguments)
    return Handle(pointer, free)
