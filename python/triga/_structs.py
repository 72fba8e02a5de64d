"""The C API's structs, as far as this module uses them. A test holds them to the headers."""

import ctypes
import operator
import os
from ctypes import c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

from ._errors import InvalidInput

SEQUENCE = -18

# The values of each enum, in order, by the name of the fields that have it.
CHOICES = {
    "task": (None, "classification", "regression", "lm", "mlm"),
    "augment": ("none", "crop-flip", "imagenet", "usual"),
    "optimizer": ("sgd", "adam", "adamw"),
    "schedule": ("constant", "cosine", "linear"),
    "best_metric": (None, "loss", "accuracy", "macro_f1"),
    "keep": ("last", "best"),
    "pooling": (None, "sync", "async"),
    "precision": ("fp32", "bf16", "fp16", "tf32"),
    "level": (None, "O1", "O2", "O3"),
    "mode": ("dynamic", "static"),
    "ranges": (None, "min-max", "percentile", "mse"),
    "format": ("onnx", "safetensors"),
    "dtype": (
        *(None, "float32", "float16", "bfloat16", "float64"),
        *("int64", "int32", "int16", "int8", "uint8", "bool"),
    ),
}


def encoded(text: str | os.PathLike[str]) -> bytes:
    data = os.fsencode(text)
    if b"\0" in data:
        raise InvalidInput(f"{text!r} has a NUL character; remove it")
    return data


def choice(name: str, value: str) -> int:
    if value not in CHOICES[name]:
        names = ", ".join(filter(None, CHOICES[name]))
        raise InvalidInput(f"{name} must be one of {names}, not {value!r}")
    return CHOICES[name].index(value)


def converted(name: str, kind: Any, value: Any) -> Any:
    """ctypes itself would wrap a number that is too large, and take a number for an address."""
    if name in CHOICES:
        return choice(name, value)
    if kind is c_char_p:
        return value if isinstance(value, bytes) else encoded(value)
    if kind in (c_int, c_int64, c_uint64) and kind(operator.index(value)).value != value:
        raise InvalidInput(f"{name} is {value}, which is out of range")
    return getattr(value, "_as_parameter_", value)


class Struct(ctypes.Structure):
    """Takes its fields by name, in Python's terms. None leaves one as it is."""

    def __init__(self, **fields: Any) -> None:
        super().__init__()
        if hasattr(self, "size"):
            self.size = ctypes.sizeof(self)
        self.update(**fields)

    def update(self, **fields: Any) -> None:
        kinds = {field[0]: field[1] for field in self._fields_}
        for name, value in fields.items():
            try:
                if value is not None:
                    setattr(self, name, converted(name, kinds[name], value))
            except TypeError as error:
                raise TypeError(f"{name}: {error}") from None


STRUCTS: dict[str, type[Struct]] = {}


def struct(c_name: str, /, **fields: Any) -> type[Struct]:
    STRUCTS[c_name] = type(c_name, (Struct,), {"_fields_": list(fields.items())})
    return STRUCTS[c_name]


def sized(c_name: str, /, **fields: Any) -> type[Struct]:
    return struct(c_name, size=c_size_t, **fields)


Texts = ctypes.POINTER(c_char_p)
Doubles = ctypes.POINTER(c_double)

Shape = struct("trga_shape", rank=c_int, dims=c_int64 * 8)
TensorInfo = struct(
    "trga_tensor_info", name=c_char_p, dtype=c_int, shape=Shape, is_statistic=c_bool
)
Field = sized(
    "trga_field", name=c_char_p, is_target=c_bool, dtype=c_int, shape=Shape, data=c_void_p
)
DatasetOptions = sized(
    "trga_dataset_options",
    classes_path=c_char_p,
    class_count=c_int64,
    class_names=Texts,
    preprocessing=c_char_p,
    image_size=c_int,
    val_resize=c_int,
    augment=c_int,
    task=c_int,
    target=c_char_p,
    tokenizer=c_void_p,
    text=c_char_p,
    text_pair=c_char_p,
    seq_len=c_int64,
    skip_bad=c_bool,
    replace_head=c_bool,
    weights=c_void_p,
)
ModelOptions = sized(
    "trga_model_options",
    init_std=c_double,
    input_shape=Shape,
    outputs=c_int64,
    task=c_int,
    label_smoothing=c_double,
    config=c_char_p,
    class_weights=c_void_p,
    replace_head=c_bool,
    tokenizer=c_void_p,
)
DeviceOptions = sized(
    "trga_device_options",
    threads=c_int,
    micro_batches=c_int,
    memory_limit=c_uint64,
    timeout=c_double,
    local_batch_norm=c_bool,
    recompute=c_bool,
    tensor_parallel=c_int,
    pipeline_parallel=c_int,
    zero=c_int,
    stage_starts=c_char_p,
    alone=c_bool,
    bf16_gradients=c_bool,
    balance=c_bool,
    pooling=c_int,
    servers=c_int,
    dedicated_servers=c_bool,
    staleness=c_int,
)
PrecisionOptions = sized("trga_precision_options", level=c_int)
Recipe = sized(
    "trga_recipe",
    batch_size=c_int64,
    steps=c_int64,
    optimizer=c_int,
    nesterov=c_bool,
    lr=c_double,
    momentum=c_double,
    beta1=c_double,
    beta2=c_double,
    epsilon=c_double,
    weight_decay=c_double,
    clip_norm=c_double,
    schedule=c_int,
    milestone_count=c_int,
    milestones=c_void_p,
    gamma=c_double,
    warmup_steps=c_int64,
    decay_matrices_only=c_bool,
    seq_len=c_int64,
    loss_scale=c_double,
)
RecipeOptions = sized(
    "trga_recipe_options",
    batch_size=c_int64,
    epochs=c_int64,
    steps=c_int64,
    seq_len=c_int64,
    weights=c_void_p,
)
Progress = sized(
    "trga_progress",
    **dict.fromkeys(("step", "total_steps", "skipped_steps", "epoch"), c_int64),
    **dict.fromkeys(("loss", "grad_norm", "lr", "val_loss", "val_accuracy"), c_double),
    seconds=c_double,
    samples_per_s=c_double,
    interrupted=c_bool,
    resumed_from=c_int64,
    best_step=c_int64,
    val_macro_f1=c_double,
    stopped=c_bool,
    out_of_patience=c_bool,
    loss_scale=c_double,
)
EventFunction = ctypes.CFUNCTYPE(None, c_int, ctypes.POINTER(Progress), c_void_p)
FitOptions = sized(
    "trga_fit_options",
    epochs=c_int64,
    validation=c_void_p,
    log_every=c_int64,
    on_event=EventFunction,
    user=c_void_p,
    out=c_char_p,
    config=c_char_p,
    overwrite=c_bool,
    no_shuffle=c_bool,
    checkpoint_every=c_int64,
    stop_after=c_int64,
    resume=c_bool,
    eval_every=c_int64,
    eval_samples=c_int64,
    patience=c_int64,
    best_metric=c_int,
    keep_best=c_bool,
    prune=c_double,
)
EvaluateOptions = sized("trga_evaluate_options", batch_size=c_int64, recall=Doubles)
Scores = sized("trga_scores", samples=c_int64, loss=c_double, accuracy=c_double, macro_f1=c_double)
Prediction = struct(
    "trga_prediction",
    input=c_char_p,
    label=c_char_p,
    class_index=c_int64,
    probability=c_double,
    value_count=c_int64,
    values=Doubles,
    column_count=c_int,
    columns=Texts,
    cells=Texts,
)
PredictOptions = sized(
    "trga_predict_options",
    batch_size=c_int64,
    classes_path=c_char_p,
    skip_bad=c_bool,
    text=c_char_p,
    text_pair=c_char_p,
    seq_len=c_int64,
    pairs=Texts,
)
QuantizeOptions = sized(
    "trga_quantize_options",
    mode=c_int,
    ranges=c_int,
    calibration=c_void_p,
    calibration_samples=c_int64,
    percentile=c_double,
    tuning=c_void_p,
    max_drop=c_double,
    batch_size=c_int64,
)
ExportOptions = sized(
    "trga_export_options",
    format=c_int,
    dtype=c_int,
    batch_size=c_int64,
    seq_len=c_int64,
    recipe=c_void_p,
)
WorldOptions = sized(
    "trga_world_options",
    **dict.fromkeys(("rank", "ranks", "local_rank", "local_ranks"), c_int),
    address=c_char_p,
    port=c_int,
    transport=c_char_p,
    token=c_char_p,
    timeout=c_double,
    patience=c_double,
)
WorldInfo = sized(
    "trga_world_info",
    **dict.fromkeys(("rank", "ranks", "local_rank", "local_ranks", "hosts"), c_int),
    launcher=c_char_p,
    transport=c_char_p,
)


def shape_of(dims: tuple[int, ...]) -> Struct:
    if len(dims) > 8:
        raise InvalidInput(f"the shape {dims} has more than 8 dimensions")
    return Shape(rank=len(dims), dims=tuple(dims))


def dims_of(shape: Any) -> tuple[int, ...]:
    return tuple(shape.dims[: shape.rank])
