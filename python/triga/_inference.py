"""What is done with a trained model: `evaluate`, `predict` and `quantize`."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from . import _structs as c
from . import _torch
from ._arrays import ONLY_INPUT, Array, count_samples, from_tensor, named_arrays, to_tensor
from ._calls import Call
from ._data import Data, is_source
from ._errors import InvalidInput
from ._library import Handle, PredictionFunction, created, trga
from ._model import Model
from ._options import DataOptions, ModelOptions, Path, Reading, among, checked
from ._subject import (
    AnyModel,
    import_module,
    open_data,
    open_named,
    open_subject,
    own_failures,
    place,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Scores:
    """Only a classifier has the last three; for another model they are NaN or empty."""

    samples: int
    loss: float
    accuracy: float
    macro_f1: float
    recall: list[float]


@dataclass(frozen=True)
class Prediction:
    """Of an image, a row or a text. A regression has only `values`, in its target's units."""

    input: str
    label: str | None
    probability: float | None
    values: list[float]


def evaluate(
    model: AnyModel, data: Data, *, batch_size: int | None = None, **options: Unpack[DataOptions]
) -> Scores:
    """Scores the model on every sample: of a source that has a held-out part, on that."""
    opened, dataset = open_subject(model, data, checked(options, DataOptions))
    recall = (ctypes.c_double * trga.model_class_count(opened._handle))()
    how = c.EvaluateOptions(batch_size=batch_size, recall=recall if len(recall) else None)
    scores = c.Scores()
    part = dataset.held_out or dataset.handle
    with own_failures(dataset):
        opened._interruptible(lambda _: trga.evaluate(scores, opened._handle, part, how))
    return Scores(scores.samples, scores.loss, scores.accuracy, scores.macro_f1, list(recall))


def _open_alone(model: AnyModel, examples: Mapping[str, Array], options: dict[str, Any]) -> Model:
    if isinstance(model, Model):
        return place(model, model, options)
    if _torch.is_module(model) and not examples:
        raise InvalidInput("a module needs arrays to be exported with; use the Model of `fit`")
    if _torch.is_module(model):
        return place(import_module(model, examples, options), model, options)
    return place(
        open_named(model, options, c.ModelOptions(task=options.get("task"))), model, options
    )


def _as_batch(model: Model, arrays: Mapping[str, Array]) -> list[tuple[Array, str]]:
    """In the model's order, each with the type that it takes. Its last input is the target."""
    wanted = {
        i.name.decode(): c.CHOICES["dtype"][i.dtype] for i in model._tensors(trga.model_input)
    }
    del wanted[list(wanted)[-1]]
    if len(wanted) == 1 and list(arrays) == [ONLY_INPUT]:
        arrays = {next(iter(wanted)): arrays[ONLY_INPUT]}
    if arrays.keys() != wanted.keys():
        raise InvalidInput(f"the model takes a dict of {', '.join(wanted)}")
    for name, array in arrays.items():
        if array.dtype.kind == "f" and np.dtype(wanted[name]).kind != "f":
            raise InvalidInput(f"{name} is {array.dtype}, but the model takes whole numbers")
    return [(arrays[name], str(dtype)) for name, dtype in wanted.items()]


def _predict_arrays(model: Model, arrays: Mapping[str, Array], batch_size: int) -> Array:
    batch = _as_batch(model, arrays)
    rows = count_samples(arrays)
    outputs = len(model._tensors(trga.model_output))

    def run(first: int) -> Array:
        device = trga.model_device(model._handle, 0)
        parts = [np.asarray(array[first : first + batch_size], dtype) for array, dtype in batch]
        tensors = [to_tensor(part, device) for part in parts]
        inputs = (ctypes.c_void_p * len(tensors))(*(t._as_parameter_ for t in tensors))
        made = (ctypes.c_void_p * outputs)()
        trga.model_predict(made, outputs, model._handle, inputs, len(inputs), None)
        handles = [Handle(ctypes.c_void_p(pointer), trga.tensor_free) for pointer in made]
        return from_tensor(handles[0])

    def work(call: Call[list[Array]]) -> list[Array]:
        return [run(first) for first in range(0, rows, batch_size) if not call.stopping]

    return np.concatenate(model._interruptible(work))


def _predict_sources(model: Model, sources: Sequence[Path], batch_size: int) -> list[Prediction]:
    reads_text = c.SEQUENCE in c.dims_of(trga.model_input(model._handle, 0).contents.shape)
    are_texts = reads_text and all(isinstance(source, str) for source in sources)
    names = (ctypes.c_char_p * len(sources))(*map(c.encoded, sources))
    how = c.PredictOptions(batch_size=batch_size)
    found: list[Prediction] = []

    def work(call: Call[None]) -> None:
        def take(pointer: Any, _user: object) -> bool:
            one = pointer.contents
            label = None if one.label is None else one.label.decode(errors="replace")
            probability = None if label is None else one.probability
            values = one.values[: one.value_count]
            found.append(Prediction(os.fsdecode(one.input), label, probability, values))
            return not call.stopping

        function = trga.predict_texts if are_texts else trga.predict_files
        function(model._handle, names, len(names), PredictionFunction(take), None, how)

    model._interruptible(work)
    return found


@overload
def predict(
    model: AnyModel,
    inputs: Path | Sequence[Path],
    *,
    batch_size: int = 64,
    **options: Unpack[ModelOptions],
) -> list[Prediction]: ...
@overload
def predict(
    model: AnyModel, inputs: object, *, batch_size: int = 64, **options: Unpack[ModelOptions]
) -> Array: ...
def predict(
    model: AnyModel, inputs: Any, *, batch_size: int = 64, **options: Unpack[ModelOptions]
) -> list[Prediction] | Array:
    """For an array, or a dict of them, returns the model's first output: logits, or values.

    For files and folders, returns a Prediction of each image or row, read as in training. For a
    model of text a str is a text, and only an os.PathLike is a file.
    """
    given = checked(options, ModelOptions)
    if batch_size < 1:
        raise InvalidInput(f"batch_size is {batch_size}; it must be 1 or more")
    sources = [inputs] if is_source(inputs) else inputs
    if isinstance(sources, (list, tuple)) and sources and all(map(is_source, sources)):
        return _predict_sources(_open_alone(model, {}, given), sources, batch_size)
    arrays = named_arrays(inputs)
    return _predict_arrays(_open_alone(model, arrays, given), arrays, batch_size)


def quantize(
    model: AnyModel,
    data: Data | None = None,
    *,
    mode: Literal["dynamic", "static"] | None = None,
    ranges: Literal["min-max", "percentile", "mse"] | None = None,
    percentile: float | None = None,
    calibration_samples: int | None = None,
    max_drop: float | None = None,
    val_data: Data | None = None,
    **options: Unpack[DataOptions],
) -> Model:
    """Returns an INT8 model: static, calibrated on `data`, or without any, dynamic.

    With `max_drop`, the fewest layers stay in float that keep the accuracy on `val_data` within
    that many points.
    """
    given = checked(options, DataOptions)
    if (max_drop is None) != (val_data is None):
        raise InvalidInput("max_drop and val_data need each other; give both, or neither")
    mode = mode or ("dynamic" if data is None else "static")
    if data is not None:
        opened, dataset = open_subject(model, data, given)
        if mode == "dynamic" and not _torch.is_module(model):
            raise InvalidInput("the dynamic mode calibrates nothing; drop the data")
    else:
        for name in among(given, Reading) if val_data is None else ():
            raise InvalidInput(f"{name} does nothing without data; drop it")
        opened, dataset = _open_alone(model, {}, given), None
    tuning = None if val_data is None else open_data(val_data, opened, given)
    how = c.QuantizeOptions(
        mode=mode,
        ranges=ranges or ("percentile" if percentile is not None else None),
        percentile=percentile,
        calibration=dataset.handle if dataset is not None and mode == "static" else None,
        calibration_samples=calibration_samples,
        tuning=tuning and (tuning.held_out or tuning.handle),
        max_drop=max_drop and max_drop / 100,
    )
    how.borrowed = dataset, tuning
    with own_failures(dataset, tuning):
        made = opened._interruptible(
            lambda _: created(trga.model_quantize, trga.model_free, opened._handle, how)
        )
    small = Model._of(made, opened._seed)
    small._placement = opened._placement
    return small
