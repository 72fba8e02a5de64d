#!/usr/bin/env python3
"""Times inference in triga and in ONNX Runtime by turns, in FP32 and INT8, and prints the ratios.

    ./run bench --inference resnet18 --batch-sizes 1 16

docs/performance.md describes the method.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime import quantization
from workloads import WORKLOADS

USUAL = ("resnet18", "resnet50", "bert")
WARM_UP, FEWEST = 3, 3

# Each is a numerator's speed over a denominator's.
RATIOS = (
    ("triga fp32", "ORT fp32"),
    ("triga int8", "triga fp32 direct"),
    ("triga int8", "ORT int8"),
)


def open_session(model: Path | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def sums_exactly() -> bool:
    """Whether its product of unsigned and signed bytes is right at their greatest values."""
    depth = 256
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("MatMulInteger", ["x", "w"], ["y"])],
        "extremes",
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.UINT8, [8, depth])],
        [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.INT32, [8, 16])],
        [onnx.numpy_helper.from_array(np.full((depth, 16), 127, np.int8), "w")],
    )
    model = onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8
    )
    session = open_session(model.SerializeToString())
    (sums,) = session.run(None, {"x": np.full((8, depth), 255, np.uint8)})
    return bool((sums == 255 * 127 * depth).all())


class Calibration:
    def __init__(self, sample: np.ndarray) -> None:
        self.left = [{"input": sample}]

    def get_next(self) -> dict[str, np.ndarray] | None:
        return self.left.pop() if self.left else None


def export(workload: str, sample: torch.Tensor, folder: Path) -> dict[str, Path]:
    """Images are quantized statically and text dynamically, as triga's are."""
    floats, integers = folder / "fp32.onnx", folder / "int8.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = WORKLOADS[workload].model().eval()
        torch.onnx.export(model, (sample,), floats, input_names=["input"], dynamo=False)
    if sample.dim() != 4:
        quantization.quantize_dynamic(floats, integers, per_channel=True)
    else:
        quantization.quant_pre_process(floats, integers, skip_symbolic_shape=True)
        quantization.quantize_static(
            integers,
            integers,
            Calibration(sample.numpy()),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    return {"ORT fp32": floats, "ORT int8": integers}


def time_ort(path: Path, sample: np.ndarray, seconds: float) -> float:
    session = open_session(path)
    ends = [time.perf_counter()]
    while len(ends) <= WARM_UP + FEWEST or ends[-1] - ends[WARM_UP] < seconds:
        session.run(None, {"input": sample})
        ends.append(time.perf_counter())
    return 1e3 * float(np.median(np.diff(ends[WARM_UP:])))


def time_triga(command: list[str], **environment: str) -> float:
    done = subprocess.run(command, capture_output=True, check=True, env=os.environ | environment)
    return float(json.loads(done.stdout)["step_ms"])


def compare(workload: str, batch_size: int, args: argparse.Namespace, folder: Path) -> None:
    sample, _ = WORKLOADS[workload].batch(batch_size)
    bench = [args.triga, "bench", workload, "--inference", "--devices=cpu", "--json"]
    bench += [f"--batch-size={batch_size}", f"--seconds={args.seconds}"]
    timers: dict[str, Callable[[], float]] = {"triga fp32": partial(time_triga, bench)}
    if sample.dim() == 4:
        timers["triga fp32 direct"] = partial(time_triga, bench, TRIGA_WINOGRAD="off")
    timers["triga int8"] = partial(time_triga, [*bench, "--precision=int8"])
    for name, path in export(workload, sample, folder).items():
        timers[name] = partial(time_ort, path, sample.numpy(), args.seconds)

    times: dict[str, list[float]] = {name: [] for name in timers}
    for number in range(args.rounds):
        for name in list(timers)[:: -1 if number % 2 else 1]:
            times[name].append(timers[name]())
    print(f"{workload}, batch {batch_size}")
    for name, own in times.items():
        print(f"  {name:18} {statistics.median(own):10.2f} ms")
    times.setdefault("triga fp32 direct", times["triga fp32"])
    for fast, slow in RATIOS:
        ratios = sorted(b / a for a, b in zip(times[fast], times[slow], strict=True))
        spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f} by round"
        print(f"  {fast} is {statistics.median(ratios):.2f} times {slow} ({spread})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./run bench --inference",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", default=USUAL)
    parser.add_argument("--inference", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 16], metavar="N")
    parser.add_argument("--rounds", type=int, default=3, help="default 3")
    parser.add_argument("--seconds", type=float, default=1, help="of each measurement; default 1")
    parser.add_argument("--triga", default=str(Path(__file__).parents[1] / "build/triga"))
    args = parser.parse_args()
    if set(args.workloads) - set(WORKLOADS):
        parser.error(f"the workloads are {', '.join(WORKLOADS)}")
    if min(args.rounds, args.seconds, *args.batch_sizes) <= 0:
        parser.error("--rounds, --seconds and --batch-sizes must be above 0")
    exactness = "are exact" if sums_exactly() else "saturate"
    print(f"ONNX Runtime {onnxruntime.__version__}, whose INT8 sums {exactness} on this processor")
    for workload in args.workloads:
        for batch_size in args.batch_sizes:
            with tempfile.TemporaryDirectory() as folder:
                compare(workload, batch_size, args, Path(folder))


if __name__ == "__main__":
    main()
