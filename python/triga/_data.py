"""Datasets of the library, from files, from arrays, or from anything that has numbered samples."""

import ctypes
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Protocol, TypeAlias

import numpy as np

from . import _structs as c
from ._arrays import Array, as_array, count_samples, named_arrays
from ._calls import apart
from ._errors import InvalidInput
from ._library import Handle, SampleFunction, created, trga
from ._options import Path

TARGET = "target"
SPLIT_SOURCE = b"triga.split_source"


class Samples(Protocol):
    """Such as a Dataset of PyTorch's. Each sample is a pair of inputs and a target."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


Data: TypeAlias = Path | tuple[Any, Any] | Samples


@dataclass
class Dataset:
    handle: Handle
    held_out: Handle | None = None
    failures: list[BaseException] = field(default_factory=list)  # of the samples' own code

    def examples(self) -> dict[str, Array]:
        """A batch of two for each input, of the right shape and kind."""
        found = (trga.dataset_field(self.handle, index) for index in count())
        fields = [pointer.contents for pointer in iter(lambda: next(found) or None, None)]
        return {
            f.name.decode(): np.ones((2, *c.dims_of(f.shape)), c.CHOICES["dtype"][f.dtype])
            for f in fields
            if not f.is_target
        }


def is_source(data: object) -> bool:
    return isinstance(data, (str, os.PathLike))


def open_tokenizer(options: Mapping[str, Any]) -> Handle | None:
    if "tokenizer" not in options:
        return None
    source = c.encoded(options["tokenizer"])
    return apart(lambda: created(trga.tokenizer_open, trga.tokenizer_free, source))


def _as_targets(targets: Array, first_axis: int, task: str | None) -> Array:
    """A regression has a vector for each sample, also of one value, and a classifier a number."""
    is_float = targets.dtype.kind == "f"
    if task == "regression" or (task is None and is_float):
        targets = targets if is_float else targets.astype(np.float32)
        return targets[..., None] if targets.ndim == first_axis else targets
    if is_float and not np.array_equal(targets, np.round(targets)):
        raise InvalidInput(f"the targets of {task} must be whole numbers")
    targets = targets.astype(np.int64) if is_float else targets
    return targets[..., 0] if targets.shape[first_axis:] == (1,) else targets


def _arrays_of(pair: Any, first_axis: int, task: str | None) -> dict[str, Array]:
    if not isinstance(pair, (tuple, list)) or len(pair) != 2:
        raise InvalidInput("arrays, and each sample of a dataset, must be a pair (inputs, targets)")
    return named_arrays(pair[0]) | {TARGET: _as_targets(as_array(pair[1]), first_axis, task)}


def _fields(arrays: Mapping[str, Array], first_axis: int) -> Any:
    fields = [
        c.Field(
            name=name,
            is_target=name == TARGET,
            dtype=array.dtype.name,
            shape=c.shape_of(array.shape[first_axis:]),
            data=array.ctypes.data,
        )
        for name, array in arrays.items()
    ]
    return (c.Field * len(fields))(*fields)


def _from_arrays(pair: Any, task: str | None) -> Dataset:
    arrays = _arrays_of(pair, 1, task)
    rows = count_samples(arrays)
    handle = created(
        trga.dataset_from_arrays, trga.dataset_free, _fields(arrays, 1), len(arrays), rows
    )
    handle.borrowed = (arrays,)
    return Dataset(handle)


def _from_samples(samples: Samples, task: str | None) -> Dataset:
    if len(samples) == 0:
        raise InvalidInput("the dataset has no samples")
    first = _arrays_of(samples[0], 0, task)
    failures: list[BaseException] = []

    def read(places: Any, index: int, _epoch: int, _user: object) -> bool:
        try:
            arrays = _arrays_of(samples[index], 0, task)
            for place, (name, like) in enumerate(first.items()):
                array = arrays[name].astype(like.dtype, casting="same_kind", copy=False)
                if array.shape != like.shape:
                    raise InvalidInput(
                        f"sample {index} has {name} of shape {array.shape}, but the first has "
                        f"{like.shape}; give them all one shape"
                    )
                ctypes.memmove(places[place], array.ctypes.data, array.nbytes)
        except BaseException as failure:
            failures.append(failure)
            return False
        return True

    callback = SampleFunction(read)
    handle = created(
        trga.dataset_from_callback,
        trga.dataset_free,
        *(_fields(first, 0), len(first), len(samples), callback, None),
    )
    handle.borrowed = (callback,)
    return Dataset(handle, failures=failures)


def from_memory(data: Any, reading: Mapping[str, Any], task: str | None) -> Dataset:
    for name in reading:
        raise InvalidInput(f"{name} is for data in files, and does nothing for arrays; drop it")
    if isinstance(data, tuple) or (isinstance(data, list) and len(data) == 2):
        return _from_arrays(data, task)
    if hasattr(data, "shape") or isinstance(data, Mapping) or not hasattr(data, "__getitem__"):
        raise InvalidInput(
            f"a {type(data).__name__} is no data; give a path, a pair (inputs, targets), or a "
            "dataset of such pairs, as a DataLoader has in its `dataset`"
        )
    return _from_samples(data, task)


def from_source(source: Path, model: Handle | None, options: c.Struct, *kept: object) -> Dataset:
    """As `model` reads it, if there is one. `kept` is what the options point to."""
    name = c.encoded(source)

    def work() -> Dataset:
        parts = ctypes.c_void_p(), ctypes.c_void_p()
        if model is None:
            trga.dataset_open(*parts, name, options)
        else:
            trga.dataset_open_for(*parts, name, model, options)
        training, held_out = (Handle(part, trga.dataset_free, *kept) for part in parts)
        return Dataset(training, held_out if parts[1] else None)

    return apart(work)


def read_like(data: Dataset, source: Path, tokenizer: Handle | None, skip_bad: bool) -> Dataset:
    classes = trga.dataset_class_count(data.handle)
    names = [trga.dataset_class_name(data.handle, index) for index in range(classes)]
    options = c.DatasetOptions(
        preprocessing=trga.dataset_preprocessing(data.handle),
        class_count=classes,
        class_names=(ctypes.c_char_p * classes)(*names) if any(names) else None,
        tokenizer=tokenizer,
        skip_bad=skip_bad,
    )
    return from_source(source, None, options, tokenizer)


def fingerprint(data: Dataset) -> bytes:
    """As a model records it under SPLIT_SOURCE, of the data that its run split."""
    return b"%016x" % trga.dataset_fingerprint(data.handle)


def split(data: Dataset, fraction: float, seed: int) -> Dataset:
    parts = ctypes.c_void_p(), ctypes.c_void_p()
    trga.dataset_split(*parts, data.handle, fraction, seed)
    training, held_out = (Handle(part, trga.dataset_free, data.handle) for part in parts)
    return Dataset(training, held_out, data.failures)
