"""A module of PyTorch's goes to triga through ONNX, and gets its weights back by name.

ONNX has only the forward pass, so what else decides how a module trains is found by running it.
"""

import glob
import importlib.util
import inspect
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ._arrays import ONLY_INPUT, Array, as_array
from ._errors import Error, InvalidInput, Unsupported


def is_module(model: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def _unwrapped(module: Any) -> Any:
    """Without what DataParallel, DistributedDataParallel and torch.compile put around it."""
    import torch

    wrappers = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
    inner = module.module if isinstance(module, wrappers) else getattr(module, "_orig_mod", None)
    return module if inner is None else _unwrapped(inner)


def _tensors_in(value: Any) -> Iterator[Any]:
    import torch

    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (Mapping, tuple, list)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(item)


def _first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


class Guest:
    """A module, with a batch of two that it takes. Only `write_back` changes it."""

    def __init__(self, module: Any, examples: Mapping[str, Array]) -> None:
        self.module = _unwrapped(module)
        order = list(inspect.signature(self.module.forward).parameters)
        self._by_name = any(name in examples for name in order)
        names = [name for name in order if name in examples] or list(examples)[:1]
        self._examples = {name: examples[name] for name in names}
        failure: Exception | None = None
        for has_ids in True, False:  # rows of integers are tokens, or else features
            self._arguments = self._draw(has_ids)
            try:
                with self._in_mode(training=False):
                    self.expected = as_array(self._run())
                return
            except Exception as error:
                failure = error
        shapes = ", ".join(f"{list(x.shape)}" for x in self._arguments.values())
        raise InvalidInput(
            f"the module fails on a batch of the data, of shape {shapes}: "
            f"{_first_line(failure or Error())}"
        ) from failure

    def _draw(self, has_ids: bool) -> dict[str, Any]:
        import torch

        like = next(self.module.parameters(), None)
        if like is None:
            raise InvalidInput("the module has no parameters")
        arguments = {}
        for name, example in self._examples.items():
            shape = (2, *example.shape[1:])
            if has_ids and example.dtype.kind in "ib" and example.ndim == 2:
                arguments[name] = torch.ones(shape, dtype=torch.int64, device=like.device)
            else:
                drawn = torch.randn(shape, generator=torch.Generator().manual_seed(0))
                arguments[name] = drawn.to(like)
        return arguments

    @property
    def inputs(self) -> dict[str, Array]:
        """The batch on which it predicts `expected`, by the names that the export gives them."""
        arrays = {name: as_array(tensor) for name, tensor in self._arguments.items()}
        has_lone_ids = ONLY_INPUT in arrays and arrays[ONLY_INPUT].dtype.kind == "i"
        return {"input_ids": arrays[ONLY_INPUT]} if has_lone_ids else arrays

    @contextmanager
    def _in_mode(self, *, training: bool) -> Iterator[None]:
        """A module that is training already keeps the parts that have been set to eval()."""
        modes = {part: part.training for part in self.module.modules()}
        try:
            if not (training and self.module.training):
                self.module.train(training)
            yield
        finally:
            for part, mode in modes.items():
                part.training = mode

    def _call(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return ((), self._arguments) if self._by_name else (tuple(self._arguments.values()), {})

    def _run(self) -> Any:
        """Its first output. Neither its buffers nor the caller's random numbers move."""
        import torch

        buffers = {name: buffer.clone() for name, buffer in self.module.named_buffers()}
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            result = torch.func.functional_call(self.module, buffers, *self._call())
        return next(_tensors_in(result))

    def export(self, path: Path, *, training: bool) -> None:
        import torch

        if importlib.util.find_spec("onnxscript") is None:
            raise Error("PyTorch needs onnxscript to export a module; run: pip install onnxscript")
        axes = {
            name: dict.fromkeys(range(1 if x.is_floating_point() else 2), torch.export.Dim.DYNAMIC)
            for name, x in self._arguments.items()
        }
        positional, named = self._call()
        try:
            with self._in_mode(training=training), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of the training mode, which is meant
                torch.onnx.export(
                    self.module,
                    positional,
                    path,
                    kwargs=named,
                    input_names=list(self.inputs),
                    dynamic_shapes=axes if self._by_name else list(axes.values()),
                    dynamo=True,
                    optimize=False,
                    verbose=False,
                )
        except torch.onnx.OnnxExporterError as error:
            cause = _first_line(error.__cause__ or error)
            raise Unsupported(f"PyTorch cannot export the module to ONNX: {cause}") from error

    def _reached_by(self, tensors: list[Any]) -> set[int]:
        """The ids of the parameters that a gradient of any of them would reach."""
        nodes, seen = [x.grad_fn for x in tensors], set()
        reached = {id(x) for x in tensors}
        while nodes:
            if (node := nodes.pop()) is not None and node not in seen:
                seen.add(node)
                reached.add(id(getattr(node, "variable", None)))
                nodes += [before for before, _ in node.next_functions]
        return reached & {id(p) for p in self.module.parameters() if p.requires_grad}

    def _trained(self) -> set[int]:
        """The ids of the parameters that get a gradient. What `no_grad` or `detach` cuts off must
        get none at all, since ONNX has no such cut."""
        import torch

        cut: list[Any] = []

        def watch(_: Any, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = function(*args, **(kwargs or {}))
            detaches = function in (torch.detach, torch.Tensor.detach, torch.Tensor.data.__get__)
            if (detaches or not torch.is_grad_enabled()) and any(True for _ in _tensors_in(result)):
                cut.extend(x for x in _tensors_in([args, kwargs]) if x.requires_grad)
            return result

        mode = type("Watch", (torch.overrides.TorchFunctionMode,), {"__torch_function__": watch})
        with self._in_mode(training=True), mode():
            output = self._run()
        trained = self._reached_by([output])
        partly = trained & self._reached_by(cut)
        for name, parameter in self.module.named_parameters():
            if id(parameter) in partly:
                raise Unsupported(
                    f"detach() or no_grad() stops only a part of the gradient of {name}, which "
                    "ONNX cannot say; remove it, or freeze that parameter"
                )
        return trained

    def frozen_patterns(self, names: list[str]) -> list[str]:
        """Of the export's parameters, those that PyTorch would leave as they are."""
        import torch

        for name in sorted(set(names) - self.module.state_dict().keys()):
            raise InvalidInput(f"the export has a parameter {name} that the state_dict lacks")
        trained = self._trained()
        with self._in_mode(training=True):
            for name, part in self.module.named_modules():
                is_norm = isinstance(part, torch.nn.modules.batchnorm._BatchNorm)
                if is_norm and not part.training and id(part.weight) in trained:
                    raise Unsupported(
                        f"the batch norm {name} is in eval() but has a weight that is trained, and "
                        "triga freezes both or neither; call its train(), or requires_grad_(False)"
                    )
        parameters = dict(self.module.named_parameters(remove_duplicate=False))
        untrained = (n for n in names if n in parameters and id(parameters[n]) not in trained)
        return [glob.escape(name) for name in untrained]

    def write_back(self, weights: Mapping[str, Array]) -> None:
        import torch

        tensors = {name: torch.from_numpy(weight) for name, weight in weights.items()}
        self.module.load_state_dict(tensors, strict=False)
