#!/usr/bin/env python3
"""Times ONNX Runtime's inference of a reference workload in FP32 and INT8; one JSON line each.

    ort_bench.py resnet18 --batch-size 1

Convolutional models are quantized statically, the others dynamically, as ONNX Runtime advises.
"""

import argparse
import json
import os
import statistics
import tempfile
import time

import numpy as np
import onnxruntime as ort
import torch
from onnxruntime import quantization as q
from onnxruntime.quantization.shape_inference import quant_pre_process
from workloads import WORKLOADS


class OneBatch(q.CalibrationDataReader):
    def __init__(self, x: np.ndarray) -> None:
        self.batches = iter([{"x": x}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def median_ms(path: str, x: np.ndarray, threads: int, seconds: float) -> float:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    model = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    times: list[float] = []
    while len(times) < 8 or sum(times) < seconds:
        start = time.perf_counter()
        model.run(None, {"x": x})
        times.append(time.perf_counter() - start)
    return statistics.median(times[3:]) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=3)
    args = parser.parse_args()
    work = WORKLOADS[args.workload]
    x, _ = work.batch(args.batch_size)

    with tempfile.TemporaryDirectory() as folder:
        fp32, int8 = f"{folder}/fp32.onnx", f"{folder}/int8.onnx"
        torch.onnx.export(
            work.model().eval(), (x,), fp32, input_names=["x"], opset_version=17, dynamo=False
        )
        if x.dim() == 4:
            quant_pre_process(fp32, int8, skip_symbolic_shape=True)
            q.quantize_static(
                int8,
                int8,
                OneBatch(x.numpy()),
                per_channel=True,
                activation_type=q.QuantType.QUInt8,
            )
        else:
            q.quantize_dynamic(fp32, int8, per_channel=True)
        for precision, path in (("fp32", fp32), ("int8", int8)):
            result = {
                "workload": args.workload,
                "onnxruntime": ort.__version__,
                "precision": precision,
                "batch_size": args.batch_size,
                "step_ms": round(median_ms(path, x.numpy(), args.threads, args.seconds), 3),
                "file_mib": round(os.path.getsize(path) / 2**20, 1),
            }
            print(json.dumps(result))


if __name__ == "__main__":
    main()
