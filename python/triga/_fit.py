"""`fit`: keyword options become the library's structs, and its events become callbacks."""

from __future__ import annotations

import ctypes
import dataclasses
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _data
from . import _structs as c
from ._calls import Call, after_saving, apart
from ._data import Data, Dataset, is_source
from ._errors import InvalidInput
from ._library import LOG, Handle, trga
from ._model import Model, Progress
from ._options import FitOptions, Loop, Recipe, among, as_fields, checked
from ._subject import AnyModel, open_subject, own_failures

if TYPE_CHECKING:
    from typing_extensions import Unpack

Callback: TypeAlias = Callable[[Progress], object]

EVENT_STEP, EVENT_VALIDATION = 1, 2

# As TRGA_RECIPE_SGD and its like, which are macros, have them.
ADAM = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8}
OPTIMIZERS = {"sgd": {"lr": 1e-3}, "adam": ADAM, "adamw": ADAM | {"weight_decay": 0.01}}

# What says how this start of a run goes, and not what the run is.
UNRECORDED = ("out", "overwrite", "resume", "stop_after")
PATHS = ("model", "weights", "tokenizer", "data", "val_data", "classes")

WORLD_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


def _progress_of(struct: Any) -> Progress:
    return Progress(**{f.name: getattr(struct, f.name) for f in dataclasses.fields(Progress)})


def _recipe(model: Model, data: Dataset, options: Mapping[str, Any]) -> c.Struct:
    length = ("epochs", "steps", "batch_size")
    for name in length:
        if options.get(name, 1) < 1:
            raise InvalidInput(f"{name} is {options[name]}; it must be 1 or more")
    recipe = c.Recipe()
    settled = c.RecipeOptions(**{name: options.get(name) for name in length})
    trga.recipe_for(recipe, model._handle, data.handle, settled)
    if "optimizer" in options:
        recipe = c.Recipe(batch_size=recipe.batch_size, steps=recipe.steps)
        recipe.update(**OPTIMIZERS.get(options["optimizer"], {}))
    recipe.update(**as_fields(among(options, Recipe, but=length)))
    return recipe


def _validation(
    model: Model, data: Dataset, source: Data | None, options: Mapping[str, Any]
) -> tuple[Dataset, Dataset | None]:
    """What is left to train on, and what is held out."""
    if source is not None and "val_split" in options:
        raise InvalidInput("val_data and val_split contradict each other; give one of them")
    if options.get("val_split", 0) != 0:
        trga.model_set_metadata(model._handle, _data.SPLIT_SOURCE, _data.fingerprint(data))
        data = _data.split(data, options["val_split"], model._flags.get("seed", 0))
    elif source is not None and not is_source(source):
        return data, _data.from_memory(source, {}, options.get("task"))
    elif isinstance(source, (str, os.PathLike)):
        pointer = ctypes.c_void_p()
        trga.model_tokenizer(pointer, model._handle)
        tokenizer = Handle(pointer, trga.tokenizer_free)
        other = _data.read_like(data, source, tokenizer, options.get("skip_bad", False))
        return data, Dataset(other.held_out or other.handle)
    elif "val_split" in options:
        return data, None
    return data, Dataset(data.held_out, failures=data.failures) if data.held_out else None


def _config(model: Model, options: Mapping[str, Any], **sources: object) -> str:
    """The flags by which the command repeats the run, and finds its data."""

    def plain(value: Any) -> Any:
        if is_source(value):
            return os.path.abspath(value) if os.path.exists(value) else os.fspath(value)
        return value.item() if hasattr(value, "item") else dict(value)

    flags = {name: value for name, value in options.items() if name not in UNRECORDED}
    flags |= model._flags | {name: s for name, s in sources.items() if is_source(s)}
    paths = {name: plain(flags[name]) for name in PATHS if name in flags}
    return json.dumps(flags | paths, default=plain)


def _in_any_process(is_so: bool) -> bool:
    """Also warns of processes that a launcher has started, and that each think they are alone."""
    world = c.WorldInfo()
    trga.world_describe(world)
    if world.ranks == 1 and any(os.environ.get(name, "1") != "1" for name in WORLD_SIZES):
        LOG.warning("this is one of several processes, but trains alone; use `with triga.world():`")
    answers = (ctypes.c_bool * world.ranks)()
    apart(lambda: trga.world_all_gather(answers, ctypes.byref(ctypes.c_bool(is_so)), 1))
    return any(answers)


@contextmanager
def _freezing(model: Model, patterns: list[str]) -> Iterator[None]:
    try:
        model._use(lambda: [trga.model_freeze(model._handle, c.encoded(p)) for p in patterns])
        yield
    finally:
        if patterns:
            model._use(lambda: trga.model_unfreeze(model._handle, b"*"))


def _train(
    model: Model,
    data: Dataset,
    recipe: c.Struct,
    loop: c.Struct,
    callbacks: Mapping[int, Callback | None],
) -> None:
    def work(call: Call[None]) -> None:
        def tell(callback: Callback, progress: Progress) -> None:
            answer = callback(progress)
            if str(getattr(answer, "dtype", type(answer).__name__)).endswith("bool") and not answer:
                trga.interrupt(model._handle)

        def on_event(event: int, now: Any, _user: object) -> None:
            model.progress = progress = _progress_of(now.contents)
            if (callback := callbacks.get(event)) is not None:
                model._turn.release()  # so that the callback may look at the model
                try:
                    call.relay(lambda: tell(callback, progress))
                finally:
                    model._turn.acquire()

        loop.update(on_event=c.EventFunction(on_event))
        result = c.Progress()
        try:
            trga.fit(result, model._handle, data.handle, recipe, loop)
        finally:
            model.progress = _progress_of(result) if result.step > 0 else None
            loop.on_event = c.EventFunction()

    model._interruptible(work)


def fit(
    model: AnyModel,
    data: Data,
    *,
    val_data: Data | None = None,
    on_step: Callback | None = None,
    on_validation: Callback | None = None,
    **options: Unpack[FitOptions],
) -> Model:
    """Trains a model, and returns it with how that ended in its `progress`.

    A Model is trained in place, and a torch.nn.Module gets the trained weights too. The callbacks
    are called on this thread; one that returns False ends the run. After Ctrl-C, or an exception in
    a callback, the run ends with its present step, is saved if it has `out`, and then raises.
    """
    given = checked(options, FitOptions)
    subject = open_subject(model, data, given, to_train=True)
    opened, guest = subject.model, subject.guest
    frozen = given.get("freeze", [])
    frozen = [frozen] if isinstance(frozen, str) else list(frozen)
    if guest is not None:
        names = [info.name.decode() for info in opened._tensors(trga.model_parameter)]
        frozen += guest.frozen_patterns(names)
    dataset, held_out = _validation(opened, subject.data, val_data, given)
    if on_validation is not None and held_out is None:
        raise InvalidInput("on_validation needs validation; give val_data or val_split")

    loop = c.FitOptions(log_every=1 if _in_any_process(on_step is not None) else None)
    loop.update(**among(given, Loop, but=["keep"]), validation=held_out and held_out.handle)
    loop.keep_best = c.choice("keep", given.get("keep", "last"))
    loop.borrowed = held_out
    if "out" in given:
        recorded = {"val_split": 0, **given} if held_out is None else given
        loop.update(config=_config(opened, recorded, data=data, val_data=val_data))
    callbacks = {EVENT_STEP: on_step, EVENT_VALIDATION: on_validation}
    recipe = _recipe(opened, dataset, given)
    opened.progress = None
    try:
        with after_saving(), _freezing(opened, frozen), own_failures(dataset, held_out):
            _train(opened, dataset, recipe, loop, callbacks)
    finally:
        if opened.progress is not None:
            opened._replace_flags(["model", "weights"], {})  # which now give other weights
            if guest is not None:
                guest.write_back(opened.state_dict())
    return opened
