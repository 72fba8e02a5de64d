#!/usr/bin/env python3
"""Times triga and PyTorch's three modes in turn, and prints the ratios of speed and memory.

    ./run bench lenet --rounds 5

Each measurement is a process of its own. docs/performance.md describes the method.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORKLOADS = ("linear", "lenet", "resnet18-cifar", "resnet18", "resnet50", "bert", "gpt2")
TORCH_MODES = ("eager", "tuned", "compiled")


class MeasurementError(Exception):
    """A contender did not give a result."""


@dataclass(frozen=True)
class Measurement:
    step_ms: float
    peak_rss_mib: float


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
    parser.add_argument("--devices", default="cpu", help="triga's; default cpu")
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
    return args


def contenders(workload: str, args: argparse.Namespace) -> dict[str, list[str]]:
    shared = [workload, "--seconds", str(args.seconds)]
    if args.batch_size:
        shared += ["--batch-size", str(args.batch_size)]
    commands = {"triga": [args.triga, "bench", *shared, "--devices", args.devices, "--json"]}
    for mode in TORCH_MODES:
        commands[mode] = [sys.executable, str(HERE / "torch_bench.py"), *shared, "--mode", mode]
    return commands


def measure(command: list[str]) -> Measurement:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        reason = done.stderr.strip().splitlines()[-1:] or [f"exit status {done.returncode}"]
        raise MeasurementError(f"{' '.join(command)}: {reason[0]}")
    result = json.loads(done.stdout.splitlines()[-1])
    return Measurement(result["step_ms"], result["peak_rss_mib"])


def run_rounds(workload: str, args: argparse.Namespace) -> Results:
    """Each round starts with another contender, so that none always follows the same one."""
    commands = contenders(workload, args)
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

    def peak_rss_mib(self, name: str) -> float:
        return statistics.median(m.peak_rss_mib for m in self.results[name])

    @property
    def fastest(self) -> str:
        return min(TORCH_MODES, key=self.step_ms)

    @property
    def smallest(self) -> str:
        return min(TORCH_MODES, key=self.peak_rss_mib)

    @property
    def speed_ratio(self) -> float:
        return self.step_ms(self.fastest) / self.step_ms("triga")

    @property
    def round_ratios(self) -> list[float]:
        pairs = zip(self.results[self.fastest], self.results["triga"], strict=True)
        return [theirs.step_ms / ours.step_ms for theirs, ours in pairs]

    @property
    def memory_ratio(self) -> float:
        return self.peak_rss_mib("triga") / self.peak_rss_mib(self.smallest)

    def as_json(self) -> str:
        return json.dumps(
            {
                "workload": self.workload,
                "step_ms": {name: self.step_ms(name) for name in self.results},
                "peak_rss_mib": {name: self.peak_rss_mib(name) for name in self.results},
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
                f"{label:<18}{self.step_ms(name):>10.3f}{spread:>22}"
                f"{self.peak_rss_mib(name):>10.0f}"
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
