"""Keyword options. They are named as the command's flags are, and mean the same."""

import difflib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

Path: TypeAlias = str | os.PathLike[str]


class Opening(TypedDict, total=False):
    seed: int
    model_config: Mapping[str, Any]
    label_smoothing: float
    task: Literal["classification", "regression", "lm", "mlm"]
    tokenizer: Path


class Placement(TypedDict, total=False):
    devices: str | int | Sequence[str]
    threads: int
    micro_batches: int
    memory_limit: int  # bytes
    timeout: float
    local_bn: bool
    recompute: bool
    tp: int
    pp: int
    pp_split: str
    zero: int
    balance: bool
    ps: Literal["sync", "async"]
    servers: int
    dedicated_servers: bool
    staleness: int
    precision: Literal["fp32", "tf32", "bf16", "fp16"]
    opt_level: Literal["O1", "O2", "O3"]


class Reading(TypedDict, total=False):
    classes: Path
    target: str
    text: str
    seq_len: int
    image_size: int
    val_resize: int
    skip_bad: bool


class Recipe(TypedDict, total=False):
    epochs: int
    steps: int
    batch_size: int
    optimizer: Literal["sgd", "adam", "adamw"]
    lr: float
    momentum: float
    nesterov: bool
    weight_decay: float
    schedule: Literal["constant", "cosine", "linear"]
    warmup: int
    clip_norm: float
    loss_scale: float


class Loop(TypedDict, total=False):
    out: Path
    overwrite: bool
    resume: bool
    no_shuffle: bool
    log_every: int
    checkpoint_every: int
    stop_after: int
    eval_every: int
    eval_samples: int
    patience: int
    keep: Literal["last", "best"]
    best_metric: Literal["loss", "accuracy", "macro_f1"]
    prune: float


class ModelOptions(Opening, Placement, total=False):
    pass


class DataOptions(Opening, Placement, Reading, total=False):
    pass


class FitOptions(DataOptions, Recipe, Loop, total=False):
    augment: Literal["none", "crop-flip", "imagenet"]
    freeze: str | Sequence[str]
    val_split: float


# Where a struct has another name for an option.
FIELDS = {
    "local_bn": "local_batch_norm",
    "tp": "tensor_parallel",
    "pp": "pipeline_parallel",
    "pp_split": "stage_starts",
    "ps": "pooling",
    "classes": "classes_path",
    "warmup": "warmup_steps",
}


def checked(options: Mapping[str, Any], kind: type) -> dict[str, Any]:
    """Without those that are None."""
    for name in options.keys() - kind.__annotations__.keys():
        near = difflib.get_close_matches(name, kind.__annotations__, n=1)
        raise TypeError(f"unknown option {name!r}" + "".join(f"; did you mean {n}?" for n in near))
    return {name: value for name, value in options.items() if value is not None}


def among(options: Mapping[str, Any], kind: type, but: Iterable[str] = ()) -> dict[str, Any]:
    return {name: options[name] for name in kind.__annotations__.keys() - but if name in options}


def as_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    return {FIELDS.get(name, name): value for name, value in options.items()}
