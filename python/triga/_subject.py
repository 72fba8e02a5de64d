"""Opens a model and its data so that they fit each other."""

from __future__ import annotations

import pathlib
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _data, _torch
from . import _structs as c
from ._arrays import Array
from ._data import Data, Dataset, is_source
from ._errors import Error, InvalidInput
from ._library import trga
from ._model import Model, open_handle, open_tokenizer
from ._options import Opening, Path, Reading, among, as_fields

if TYPE_CHECKING:
    import torch

AnyModel: TypeAlias = "Model | Path | torch.nn.Module"


def open_data(data: Data, model: Model | None, options: Mapping[str, Any], **more: Any) -> Dataset:
    """`more` are further fields of the library's options, for files."""
    reading = among(options, Reading) | {k: options[k] for k in ["augment"] if k in options}
    if not is_source(data):
        return _data.from_memory(data, reading)
    tokenizer = open_tokenizer(options)
    fields = more | as_fields(reading)
    asked = c.DatasetOptions(**fields, task=options.get("task"), tokenizer=tokenizer)
    handle = model._handle if model is not None else None
    return _data.from_source(data, handle, asked, tokenizer)  # type: ignore[arg-type]


def import_module(
    module: Any, examples: Mapping[str, Array], options: Mapping[str, Any], task: int = 0
) -> Model:
    sizes = c.ModelOptions(task=options.get("task"))
    sizes.task = sizes.task or task
    with tempfile.TemporaryDirectory() as folder:  # the library keeps the files open
        path = pathlib.Path(folder, f"{type(module).__name__}.onnx")
        _torch.export(_torch.unwrapped(module), examples, path)
        handle = open_handle(path, options, sizes)
    trga.model_set_metadata(handle, b"triga.training_warning", b"")  # it was made for training
    return Model._of(handle, options.get("seed", 0))


def open_named(source: Any, options: Mapping[str, Any], sizes: c.Struct | None = None) -> Model:
    if not is_source(source):
        raise InvalidInput(
            f"a {type(source).__name__} is no model; give a name, a path, a triga.Model or a "
            "torch.nn.Module"
        )
    handle = open_handle(source, options, sizes or c.ModelOptions())
    return Model._of(handle, options.get("seed", 0))


def place(opened: Model, given: AnyModel, options: Mapping[str, Any]) -> Model:
    """A Model that was given stays where it is, unless the options say otherwise."""
    if opened is given:
        for name in among(options, Opening, but=["task", "tokenizer"]):
            raise InvalidInput(f"{name} is settled when a Model is opened; give it there")
    opened._place(options if opened is given else {"devices": "auto", **options})
    return opened


def open_subject(
    model: AnyModel, data: Data, options: Mapping[str, Any], *, to_train: bool = False
) -> tuple[Model, Dataset]:
    """A model that is given by name and is to be trained gets a head that suits the data."""
    more = {"augment": "usual"} if to_train and "optimizer" not in options else {}
    if isinstance(model, Model):
        return place(model, model, options), open_data(data, model, options, **more)
    sizes = c.ModelOptions(replace_head=to_train)
    if _torch.is_module(model):
        dataset = open_data(data, None, options)
        trga.model_options_for(sizes, dataset.handle)
        opened = import_module(model, dataset.examples(), options, sizes.task)
    else:
        plain = open_named(model, {k: v for k, v in options.items() if k != "label_smoothing"})
        dataset = open_data(data, plain, options, replace_head=to_train, **more)
        trga.model_options_for(sizes, dataset.handle)
        if not is_source(data):
            sizes.update(task=options.get("task"))
            known = trga.model_class_count(plain._handle)
            sizes.outputs = sizes.outputs if to_train or known == 0 else known
        opened = open_named(model, options, sizes)
    return place(opened, model, options), dataset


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
