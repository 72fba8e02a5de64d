"""Opens a model and its data so that they fit each other."""

from __future__ import annotations

import pathlib
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from . import _data
from . import _structs as c
from ._arrays import Array
from ._data import Data, Dataset, is_source
from ._errors import Error, InvalidInput
from ._library import LOG, trga
from ._model import Model
from ._options import ModelOptions, Opening, Path, Reading, among, as_fields
from ._torch import Guest, is_module

if TYPE_CHECKING:
    import torch

AnyModel: TypeAlias = "Model | Path | torch.nn.Module"


@dataclass
class Subject:
    model: Model
    data: Dataset
    guest: Guest | None = None


def open_data(data: Data, model: Model | None, options: Mapping[str, Any], **more: Any) -> Dataset:
    """`more` are further fields of the library's options, for files."""
    reading = among(options, Reading) | {k: options[k] for k in ["augment"] if k in options}
    if not is_source(data):
        return _data.from_memory(data, reading, options.get("task"))
    tokenizer = _data.open_tokenizer(options)
    fields = more | as_fields(reading)
    asked = c.DatasetOptions(**fields, task=options.get("task"), tokenizer=tokenizer)
    handle = model._handle if model is not None else None
    return _data.from_source(data, handle, asked, tokenizer)  # type: ignore[arg-type]


def _check_export(model: Model, guest: Guest) -> None:
    """A classifier's softmax is left to the loss, so the module's output may be any of three."""
    ours = model._predict(guest.inputs, 2).astype(float)
    shifted = ours - ours.max(-1, keepdims=True)
    logarithms = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    theirs = guest.expected.reshape(ours.shape)
    distance = min(np.abs(form - theirs).max() for form in (ours, logarithms, np.exp(logarithms)))
    if distance > 0.05 * np.abs(theirs).max():  # far beyond the rounding of a module in bfloat16
        LOG.warning(
            "the module computes something else in eval() than it was exported with, so triga's "
            "validation and predictions are not the module's"
        )


def _import(guest: Guest, options: Mapping[str, Any], task: int, *, to_train: bool) -> Model:
    sizes = c.ModelOptions(task=options.get("task"))
    sizes.task = sizes.task or task
    with tempfile.TemporaryDirectory() as folder:  # the library keeps the files open
        path = pathlib.Path(folder, f"{type(guest.module).__name__}.onnx")
        guest.export(path, training=to_train)
        model = Model._open(path, options, sizes)
    del model._flags["model"]
    trga.model_set_metadata(model._handle, b"triga.training_warning", b"")  # nothing is folded
    model._place({"devices": "auto", **options})
    if to_train:
        _check_export(model, guest)
    return model


def _open_named(source: Any, options: Mapping[str, Any], sizes: c.Struct) -> Model:
    if not is_source(source):
        raise InvalidInput(
            f"a {type(source).__name__} is no model; give a name, a path, a triga.Model or a "
            "torch.nn.Module"
        )
    return Model._open(source, options, sizes)


def _refuse_settled(options: Mapping[str, Any], kind: type, reads_files: bool) -> None:
    for name in among(options, kind, but=["task", "tokenizer"] if reads_files else []):
        where = "when a Model is opened" if name in Opening.__annotations__ else "by Model.to"
        raise InvalidInput(f"{name} is settled {where}; give it there")


def _is_builtin(name: object) -> bool:
    names = (trga.builtin_model(index) for index in count())
    return isinstance(name, str) and c.encoded(name) in iter(names.__next__, None)


def _size_by_arrays(sizes: c.Struct, plain: Model, name: object, *, to_train: bool) -> None:
    """Labels do not say how many classes there are, so a trained head stays unless it is small."""
    known = trga.model_class_count(plain._handle)
    if c.CHOICES["task"][sizes.task] == "regression" or (plain._reads_text and sizes.outputs == 0):
        return
    if not _is_builtin(name) and (not to_train or sizes.outputs <= known):
        sizes.outputs = 0
    elif sizes.outputs == 0:
        raise InvalidInput(
            f"this data does not say how many classes it has; give Model({name!r}, "
            "input_shape=..., outputs=...) in place of the name"
        )


def open_alone(model: AnyModel, examples: Mapping[str, Array], options: Mapping[str, Any]) -> Model:
    """For inference. `examples` are what a module is exported with."""
    if isinstance(model, Model):
        _refuse_settled(options, ModelOptions, reads_files=False)
        return model
    if is_module(model) and not examples:
        raise InvalidInput("a module needs data to be exported with; use the Model of `fit`")
    if is_module(model):
        return _import(Guest(model, examples), options, 0, to_train=False)
    opened = _open_named(model, options, c.ModelOptions(task=options.get("task")))
    opened._place({"devices": "auto", **options})
    return opened


def open_subject(
    model: AnyModel, data: Data, options: Mapping[str, Any], *, to_train: bool = False
) -> Subject:
    """A model that is given by name and is to be trained gets a head that suits the data."""
    more = {"augment": "usual"} if to_train and "optimizer" not in options else {}
    if isinstance(model, Model):
        _refuse_settled(options, Opening if to_train else ModelOptions, is_source(data))
        model._place(options)
        return Subject(model, open_data(data, model, options, **more))
    sizes = c.ModelOptions(replace_head=to_train)
    if is_module(model):
        dataset = open_data(data, None, options)
        trga.model_options_for(sizes, dataset.handle)
        guest = Guest(model, dataset.examples())
        if guest.expected[0].size == 1 and c.CHOICES["task"][sizes.task] != "regression":
            raise InvalidInput(
                "the targets are classes, but the module has one output; give it one for each "
                "class, or give task='regression' to train on the mean squared error"
            )
        return Subject(_import(guest, options, sizes.task, to_train=to_train), dataset, guest)
    unsmoothed = {name: value for name, value in options.items() if name != "label_smoothing"}
    plain = _open_named(model, unsmoothed, c.ModelOptions())
    dataset = open_data(data, plain, options, replace_head=to_train, **more)
    trga.model_options_for(sizes, dataset.handle)
    if not is_source(data):
        sizes.update(task=options.get("task"))
        _size_by_arrays(sizes, plain, model, to_train=to_train)
    opened = _open_named(model, options, sizes)
    opened._place({"devices": "auto", **options})
    return Subject(opened, dataset)


@contextmanager
def own_failures(*datasets: Dataset | None) -> Iterator[None]:
    """Raises what a dataset's own code raised, in place of the library's report of it."""
    try:
        yield
    except Error:
        for dataset in datasets:
            if dataset is not None and dataset.failures:
                raise dataset.failures[0] from None
        raise
