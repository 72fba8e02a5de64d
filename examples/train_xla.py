"""Trains with a folder from `triga export --format stablehlo`, on the device that JAX finds.

    python examples/train_xla.py FOLDER DATA.npz --out model.safetensors

DATA.npz has an array for each of the model's inputs and targets, under its name. See docs/xla.md.
"""

import argparse
import itertools
import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import backend
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

Arrays = dict[str, Any]
IGNORE_LABEL = -100


class Export:
    """One function of a folder, compiled, with its weights and state on the device."""

    def __init__(self, folder: Path, function: str) -> None:
        self.manifest = json.loads((folder / "manifest.json").read_text(encoding="utf-8"))
        kind = self.manifest.get("format"), self.manifest.get("format_version")
        if kind != ("triga-stablehlo", 1):
            raise ValueError(f"{folder} is not version 1 of triga's StableHLO export")
        if function not in self.manifest:
            raise ValueError(f"{folder} has no {function}; export it with an optimizer")
        self.function = self.manifest[function]
        self.device = jax.devices()[0]
        self.executable = self.device.client.compile_and_load(
            (folder / self.function["file"]).read_text(),
            [self.device],
            backend.get_compile_options(num_replicas=1, num_partitions=1),
        )
        with safe_open(folder / self.manifest["weights"], "numpy") as file:
            self.metadata = file.metadata()
            held = [file.get_tensor(a["name"]) for a in self.arguments("weight")]
        held += [np.zeros(a["shape"], a["dtype"]) for a in self.arguments("state")]
        self.held = jax.device_put(held, self.device)

    def arguments(self, *roles: str) -> list[dict[str, Any]]:
        return [a for a in self.function["arguments"] if a["role"] in roles]

    def __call__(self, batch: Arrays) -> Arrays:
        """Keeps the new weights and state, and returns the other results."""
        given = [
            np.asarray(batch[a["name"]], a["dtype"]) for a in self.arguments("input", "target")
        ]
        values = self.executable.execute(self.held + jax.device_put(given, self.device))
        results = self.function["results"]
        kept = sum(result["role"] in ("weight", "state") for result in results)
        self.held[:kept] = values[:kept]
        return {r["name"]: value for r, value in zip(results[kept:], values[kept:], strict=True)}

    def weights(self) -> Arrays:
        named = zip(self.arguments("weight"), self.held, strict=False)
        return {a["name"]: np.asarray(value).copy() for a, value in named}


def read_data(path: Path, step: Export) -> Arrays:
    with np.load(path) as file:
        data = dict(file)
    for wanted in step.arguments("input", "target"):
        name, shape = wanted["name"], tuple(wanted["shape"][1:])
        if name not in data or data[name].ndim == 0 or data[name].shape[1:] != shape:
            raise ValueError(f"{path} needs an array '{name}' of samples of shape {shape}")
        if wanted["dtype"] == "int32" and data[name].dtype.kind not in "iub":
            raise ValueError(f"{path}: '{name}' is {data[name].dtype}, but must be integers")
        if "below" in wanted:
            ids = data[name][data[name] != IGNORE_LABEL]
            if ((ids < 0) | (ids >= wanted["below"])).any():
                raise ValueError(f"{path}: '{name}' must be from 0 to {wanted['below'] - 1}")
    data = {a["name"]: data[a["name"]] for a in step.arguments("input", "target")}
    counts = {len(array) for array in data.values()}
    if len(counts) != 1 or min(counts) < step.manifest["batch_size"]:
        raise ValueError(f"{path}: the arrays must be equally long, and hold at least one batch")
    return data


def epoch(data: Arrays, size: int, random: Any) -> Iterator[Arrays]:
    """Whole batches only, since the step's shapes are fixed."""
    count = len(next(iter(data.values())))
    order = random.permutation(count) if random else np.arange(count)
    for first in range(0, count - size + 1, size):
        yield {name: array[order[first : first + size]] for name, array in data.items()}


def train(options: argparse.Namespace) -> None:
    if not options.out.parent.is_dir() or options.out.is_dir():
        raise ValueError(f"--out {options.out} must be a file in a folder that exists")
    step = Export(options.folder, "train_step")
    data = read_data(options.data, step)
    print(f"device: {step.device.platform} ({step.device.device_kind})")
    random = None if options.no_shuffle else np.random.default_rng(0)
    steps = options.steps or step.manifest["schedule_steps"] or None
    epochs = itertools.count() if steps else range(1)
    batches = (batch for _ in epochs for batch in epoch(data, step.manifest["batch_size"], random))
    for number, batch in enumerate(itertools.islice(batches, steps), 1):
        figures = {name: float(value) for name, value in step(batch).items()}
        print(f"step {number}:", *(f"{name} {value:.7g}" for name, value in figures.items()))
        if not all(map(math.isfinite, figures.values())):
            raise ValueError(f"step {number} is not finite; lower the rate, or check the data")
    save_file(step.weights(), options.out, step.metadata)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="the .safetensors file to write")
    parser.add_argument(
        "--steps", type=int, help="default: the schedule's length, or else one epoch"
    )
    parser.add_argument("--no-shuffle", action="store_true")
    options = parser.parse_args()
    if options.steps is not None and options.steps < 1:
        parser.error("--steps must be 1 or more")
    try:
        train(options)
    except (OSError, ValueError, SafetensorError) as error:
        sys.exit(f"train_xla: {error}")


if __name__ == "__main__":
    main()
