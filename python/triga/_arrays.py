"""Arrays of NumPy, or of any library that speaks DLPack, to and from the library's tensors."""

import sys
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from . import _structs as c
from ._errors import InvalidInput
from ._library import Handle, created, trga

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"

DLPACK_CPU = 1

# The name of an input that is given alone, which need not be the model's name for it.
ONLY_INPUT = "input"


def as_array(values: Any) -> Array:
    """Row-major, of a type that the library has, and without a copy if it is that already."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values  # NumPy has none
    if not isinstance(values, np.ndarray) and hasattr(values, "__dlpack__"):
        elsewhere = values.__dlpack_device__()[0] != DLPACK_CPU
        values = np.from_dlpack(values, device="cpu") if elsewhere else np.from_dlpack(values)
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise InvalidInput(f"an array of {array.dtype} is not one of numbers; encode it first")
    name = array.dtype.name
    if name not in c.CHOICES["dtype"]:
        name = "float64" if array.dtype.kind == "f" else "int64"
    return np.require(array, name, ("C", "A"))


def named_arrays(inputs: Any) -> dict[str, Array]:
    if isinstance(inputs, tuple) and any(getattr(part, "ndim", 0) > 1 for part in inputs):
        raise InvalidInput("several inputs are given as a dict, by their names, and not as a tuple")
    named = inputs if isinstance(inputs, Mapping) else {ONLY_INPUT: inputs}
    return {name: as_array(values) for name, values in named.items()}


def count_samples(arrays: Mapping[str, Array]) -> int:
    counts = {name: len(array) if array.ndim > 0 else 0 for name, array in arrays.items()}
    if len(set(counts.values())) != 1 or 0 in counts.values():
        raise InvalidInput(f"the arrays must have as many rows each, and some; they have {counts}")
    return next(iter(counts.values()))


def in_order(arrays: Mapping[str, Array], wanted: Mapping[str, Any]) -> list[tuple[Array, Any]]:
    """As a model takes them, whose inputs have these names and types."""
    if len(wanted) == 1 and list(arrays) == [ONLY_INPUT]:
        arrays = {next(iter(wanted)): arrays[ONLY_INPUT]}
    if arrays.keys() != wanted.keys():
        raise InvalidInput(f"the model takes a dict of {', '.join(wanted)}")
    for name, array in arrays.items():
        if array.dtype.kind == "f" and np.dtype(wanted[name]).kind != "f":
            raise InvalidInput(f"{name} is {array.dtype}, but the model takes whole numbers")
    return [(arrays[name], dtype) for name, dtype in wanted.items()]


def to_tensor(array: Array, device: bytes) -> Handle:
    dtype = c.choice("dtype", array.dtype.name)
    shape = c.shape_of(array.shape)
    return created(trga.tensor_create, trga.tensor_free, device, dtype, shape, array.ctypes.data)


def from_tensor(tensor: Handle) -> Array:
    dtype = c.CHOICES["dtype"][trga.tensor_dtype(tensor)]
    array = np.empty(c.dims_of(trga.tensor_shape(tensor)), dtype)
    trga.tensor_read(tensor, array.ctypes.data, array.nbytes)
    return array
