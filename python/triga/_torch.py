"""A module of PyTorch's goes to triga through ONNX, and gets its weights back by name."""

import glob
import importlib.util
import inspect
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._arrays import ONLY_INPUT, Array
from ._errors import Error, InvalidInput


def is_module(model: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def unwrapped(module: Any) -> Any:
    """Without what DataParallel, DistributedDataParallel and torch.compile put around it."""
    import torch

    wrappers = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
    inner = module.module if isinstance(module, wrappers) else getattr(module, "_orig_mod", None)
    return module if inner is None else unwrapped(inner)


def _as_arguments(module: Any, examples: Mapping[str, Array]) -> dict[str, Any]:
    """In the order and of the types that `forward` takes. Only sequences stay integers."""
    import torch

    like = next(module.parameters(), None)
    if like is None:
        raise InvalidInput("the module has no parameters")
    order = list(inspect.signature(module.forward).parameters)
    names = [name for name in order if name in examples] or list(examples)[:1]
    arguments = {}
    for name in names:
        example = examples[name]
        holds_ids = example.dtype.kind in "ib" and example.ndim == 2
        dtype = torch.int64 if holds_ids else like.dtype
        arguments[name] = torch.ones((2, *example.shape[1:]), dtype=dtype, device=like.device)
    return arguments


def export(module: Any, examples: Mapping[str, Array], path: Path) -> None:
    """For training, which keeps its dropout, batch norms and names. It is left as it was."""
    import torch

    if importlib.util.find_spec("onnxscript") is None:
        raise Error("PyTorch needs onnxscript to export a module; run: pip install onnxscript")
    arguments = _as_arguments(module, examples)
    dynamic = torch.export.Dim.DYNAMIC
    axes = {
        name: {0: dynamic} if tensor.is_floating_point() else {0: dynamic, 1: dynamic}
        for name, tensor in arguments.items()
    }
    by_name = arguments.keys() <= inspect.signature(module.forward).parameters.keys()
    lone_ids = list(arguments) == [ONLY_INPUT] and len(axes[ONLY_INPUT]) == 2
    modes = {part: part.training for part in module.modules()}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of the training mode, which is meant
            torch.onnx.export(
                module.train(),
                () if by_name else tuple(arguments.values()),
                path,
                kwargs=arguments if by_name else None,
                input_names=["input_ids"] if lone_ids else list(arguments),
                dynamic_shapes=axes if by_name else list(axes.values()),
                dynamo=True,
                optimize=False,
                verbose=False,
            )
    finally:
        for part, training in modes.items():
            part.training = training


def frozen_patterns(module: Any, names: list[str]) -> list[str]:
    parameters = dict(module.named_parameters(remove_duplicate=False))
    return [glob.escape(n) for n in names if n in parameters and not parameters[n].requires_grad]


def check_names(module: Any, names: list[str]) -> None:
    """Before training, which would be lost."""
    for name in sorted(set(names) - module.state_dict().keys()):
        raise InvalidInput(f"the export has a parameter {name} that the module's state_dict lacks")


def write_back(module: Any, weights: Mapping[str, Array]) -> None:
    import torch

    module.load_state_dict({name: torch.from_numpy(w) for name, w in weights.items()}, strict=False)
