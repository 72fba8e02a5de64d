"""What is done with a trained model: `evaluate`, `predict` and `quantize`."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _data
from . import _structs as c
from ._arrays import Array, named_arrays
from ._calls import Call
from ._data import Data, is_source
from ._errors import InvalidInput
from ._library import LOG, PredictionFunction, created, trga
from ._model import TYPES, Model
from ._options import DataOptions, ModelOptions, Path, Reading, among, checked
from ._subject import AnyModel, open_alone, open_data, open_subject, own_failures
from ._torch import is_module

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
    model: AnyModel,
    data: Data,
    *,
    batch_size: int | None = None,
    val_split: float | None = None,
    **options: Unpack[DataOptions],
) -> Scores:
    """Scores the model on every sample: of a source that has a held-out part, on that. With
    `val_split`, on the part that a run with that fraction and the model's seed held out."""
    subject = open_subject(model, data, checked(options, DataOptions))
    opened, dataset = subject.model, subject.data
    if val_split is not None:
        dataset = _data.split(dataset, val_split, opened._flags.get("seed", 0))
    elif trga.model_metadata(opened._handle, _data.SPLIT_SOURCE) == _data.fingerprint(dataset):
        LOG.warning("the model has trained on most of this data; give its val_split for the rest")
    recall = (ctypes.c_double * trga.model_class_count(opened._handle))()
    how = c.EvaluateOptions(batch_size=batch_size, recall=recall if len(recall) else None)
    scores = c.Scores()
    part = dataset.held_out or dataset.handle
    with own_failures(dataset):
        opened._interruptible(lambda _: trga.evaluate(scores, opened._handle, part, how))
    return Scores(scores.samples, scores.loss, scores.accuracy, scores.macro_f1, list(recall))


def _predict_sources(model: Model, sources: Sequence[Path], batch_size: int) -> list[Prediction]:
    are_texts = model._reads_text and all(isinstance(source, str) for source in sources)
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
        return _predict_sources(open_alone(model, {}, given), sources, batch_size)
    arrays = named_arrays(inputs)
    return open_alone(model, arrays, given)._predict(arrays, batch_size)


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
        subject = open_subject(model, data, given)
        opened, dataset = subject.model, subject.data
        if mode == "dynamic" and not is_module(model):
            raise InvalidInput("the dynamic mode calibrates nothing; drop the data")
    else:
        for name in among(given, Reading) if val_data is None else ():
            raise InvalidInput(f"{name} does nothing without data; drop it")
        opened, dataset = open_alone(model, {}, given), None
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
    types = {name: opened._flags[name] for name in TYPES if name in opened._flags}
    opened._place({"precision": "fp32"} if types else {})  # which is that of what stays in float
    try:
        with own_failures(dataset, tuning):
            made = opened._interruptible(
                lambda _: created(trga.model_quantize, trga.model_free, opened._handle, how)
            )
        return opened._twin(made)
    finally:
        opened._place(types)
