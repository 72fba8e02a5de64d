#!/usr/bin/env python3
"""Times triga and PyTorch's three modes in turn, and prints the ratios of speed and memory.

    ./run bench lenet --rounds 5
    ./run bench bert --devices cuda:0 --precision bf16
    ./run bench resnet18 --processes 2
    ./run bench --inference         (against ONNX Runtime; it has its own --help)

Each measurement is a process of its own. docs/performance.md describes the method.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
# With the batch that each takes on a GPU, which the CPU's would leave mostly idle.
WORKLOADS = {
    "linear": 4096,
    "lenet": 256,
    "resnet18-cifar": 512,
    "resnet18": 256,
    "resnet50": 128,
    "bert": 64,
    "gpt2": 64,
}
PRECISIONS = ("fp32", "tf32", "bf16", "fp16")
TORCH_MODES = ("eager", "tuned", "compiled")


class MeasurementError(Exception):
    """A contender did not give a result."""


@dataclass(frozen=True)
class Measurement:
    step_ms: float
    peak_mib: float  # the process's resident set, or on a GPU what it took of that


@dataclass(frozen=True)
class Setting:
    """What all the contenders are asked to do."""

    workload: str
    precision: str
    devices: str
    seconds: float
    batch_size: int | None = None
    processes: int = 1


# Each contender's measurements, one per round.
Results = dict[str, list[Measurement]]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./run bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3, help="default 3")
    parser.add_argument("--seconds", type=float, default=3, help="of each measurement; default 3")
    parser.add_argument("--batch-size", type=int, help="in place of the workload's own")
    parser.add_argument("--devices", default="cpu", help="default cpu; or one GPU, as cuda:0")
    parser.add_argument("--precision", choices=PRECISIONS, default="fp32", help="default fp32")
    parser.add_argument("--processes", type=int, default=1, help="on Gloo, against DDP; default 1")
    parser.add_argument("--triga", default=str(HERE.parent / "build/triga"), help="the command")
    parser.add_argument("--json", action="store_true", help="print a line of JSON per workload")
    args = parser.parse_args()
    for name in args.workloads:
        if name not in WORKLOADS:
            parser.error(f"unknown workload '{name}'; there are {', '.join(WORKLOADS)}")
    if (
        args.rounds < 1
        or args.seconds <= 0
        or (args.batch_size is not None and args.batch_size < 1)
    ):
        parser.error("--rounds, --seconds and --batch-size must be above 0")
    if not re.fullmatch(r"(cpu|reference).*|cuda:\d+", args.devices):
        parser.error("--devices must name CPU devices, as cpu:0-1, or one GPU, as cuda:0")
    if args.processes < 1 or (args.processes > 1 and args.devices != "cpu"):
        parser.error("--processes must be above 0, and does not go with --devices")
    if args.precision == "tf32" and not args.devices.startswith("cuda"):
        parser.error("--precision tf32 needs a GPU")
    return args


def contenders(setting: Setting, triga: str) -> dict[str, list[str]]:
    on_gpu = setting.devices.startswith("cuda")
    shared = [setting.workload, "--seconds", str(setting.seconds), "--precision", setting.precision]
    if setting.batch_size or on_gpu:
        shared += ["--batch-size", str(setting.batch_size or WORKLOADS[setting.workload])]
    launch, python = [], [sys.executable]
    if setting.processes > 1:
        each = ["--nproc-per-node", str(setting.processes)]
        launch = [triga, "launch", *each, "--"]
        python += ["-m", "torch.distributed.run", *each, "--master-addr", "127.0.0.1"]
        shared += ["--threads", str(max(len(os.sched_getaffinity(0)) // setting.processes, 1))]
    commands = {"triga": [*launch, triga, "bench", *shared, "--devices", setting.devices, "--json"]}
    peer = [*python, str(HERE / "torch_bench.py"), *shared]
    for mode in TORCH_MODES:
        commands[mode] = [*peer, "--mode", mode, "--device", setting.devices if on_gpu else "cpu"]
    return commands


def read_measurement(line: str) -> Measurement:
    result = json.loads(line)
    return Measurement(result["step_ms"], result.get("peak_device_mib", result["peak_rss_mib"]))


def measure(command: list[str]) -> Measurement:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        reason = done.stderr.strip().splitlines()[-1:] or [f"exit status {done.returncode}"]
        raise MeasurementError(f"{' '.join(command)}: {reason[0]}")
    return read_measurement(done.stdout.splitlines()[-1])


def run_rounds(workload: str, args: argparse.Namespace) -> Results:
    """Each round starts with another contender, so that none always follows the same one."""
    setting = Setting(
        workload, args.precision, args.devices, args.seconds, args.batch_size, args.processes
    )
    commands = contenders(setting, args.triga)
    names = list(commands)
    results: Results = {name: [] for name in names}
    for number in range(args.rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            result = measure(commands[name])
            results[name].append(result)
            progress = f"{workload}, round {number + 1} of {args.rounds}"
            print(f"{progress}: {name} {result.step_ms:.3f} ms", file=sys.stderr)
    return results


@dataclass(frozen=True)
class Comparison:
    workload: str
    results: Results

    def step_ms(self, name: str) -> float:
        return statistics.median(m.step_ms for m in self.results[name])

    def peak_mib(self, name: str) -> float:
        return statistics.median(m.peak_mib for m in self.results[name])

    @property
    def fastest(self) -> str:
        return min(TORCH_MODES, key=self.step_ms)

    @property
    def smallest(self) -> str:
        return min(TORCH_MODES, key=self.peak_mib)

    @property
    def speed_ratio(self) -> float:
        return self.step_ms(self.fastest) / self.step_ms("triga")

    @property
    def round_ratios(self) -> list[float]:
        pairs = zip(self.results[self.fastest], self.results["triga"], strict=True)
        return [theirs.step_ms / ours.step_ms for theirs, ours in pairs]

    @property
    def memory_ratio(self) -> float:
        return self.peak_mib("triga") / self.peak_mib(self.smallest)

    def as_json(self) -> str:
        return json.dumps(
            {
                "workload": self.workload,
                "step_ms": {name: self.step_ms(name) for name in self.results},
                "peak_mib": {name: self.peak_mib(name) for name in self.results},
                "speed_ratio": self.speed_ratio,
                "round_ratios": self.round_ratios,
                "memory_ratio": self.memory_ratio,
            }
        )

    def as_table(self) -> str:
        lines = [f"{self.workload:<18}{'step, ms':>10}{'range':>22}{'peak MiB':>10}"]
        for name, measurements in self.results.items():
            times = [m.step_ms for m in measurements]
            label = name if name == "triga" else f"PyTorch {name}"
            spread = f"{min(times):.3f} to {max(times):.3f}"
            lines.append(
                f"{label:<18}{self.step_ms(name):>10.3f}{spread:>22}{self.peak_mib(name):>10.0f}"
            )
        lines += [
            f"speed   {self.speed_ratio:.2f} times that of PyTorch's fastest mode, {self.fastest} "
            f"({min(self.round_ratios):.2f} to {max(self.round_ratios):.2f} by round)",
            f"memory  {self.memory_ratio:.2f} times that of its smallest, {self.smallest}",
        ]
        return "\n".join(lines) + "\n"


def main() -> None:
    args = parse()
    load = os.getloadavg()[0]
    if load > 1:
        print(f"The load average is {load:.1f}; other work will skew the times.", file=sys.stderr)
    for workload in args.workloads or WORKLOADS:
        try:
            comparison = Comparison(workload, run_rounds(workload, args))
        except (MeasurementError, OSError) as error:
            sys.exit(f"./run bench: {error}")
        print(comparison.as_json() if args.json else comparison.as_table(), flush=True)


if __name__ == "__main__":
    main()
