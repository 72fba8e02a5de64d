#!/usr/bin/env python3
"""Measures triga's placements against each other, and against what `triga plan` predicts.

    bench/placements.py scaling    two ranks' share of twice one's speed
    bench/placements.py memory     GPT-2's peak on four processes
    bench/placements.py plan lenet bert

It needs `./run build` and two idle cores. docs/performance.md describes the method.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compare import WORKLOADS

# The name, the flags of one rank alone and of two, and the number of processes that those two are.
SCALINGS = [
    ("lenet on Gloo", "lenet --batch-size 128", "lenet --batch-size 256", 2),
    ("resnet18 on Gloo", "resnet18 --batch-size 8", "resnet18 --batch-size 16", 2),
    ("bert, --tp 2", "bert", "bert --devices 2 --tp 2", 1),
    ("bert, --pp 2", "bert --micro-batches 8", "bert --devices 2 --pp 2 --micro-batches 8", 1),
]


@dataclass(frozen=True)
class Triga:
    path: str
    rounds: int
    seconds: float

    def run(self, line: str, processes: int = 1) -> Any:
        launch = [self.path, "launch", f"--nproc-per-node={processes}"] if processes > 1 else []
        command = [*launch, self.path, *shlex.split(line), "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(f"triga {line}: {done.stderr.strip()}")
        return json.loads(done.stdout.splitlines()[-1])

    def bench(self, flags: str, processes: int = 1) -> Any:
        return self.run(f"bench {flags} --seconds {self.seconds}", processes)


def scaling(triga: Triga, _: list[str]) -> None:
    for name, alone, together, processes in SCALINGS:
        shares = []
        for _round in range(triga.rounds):
            one = triga.bench(f"{alone} --threads 1")["samples_per_s"]
            two = triga.bench(f"{together} --threads 1", processes)["samples_per_s"]
            shares.append(two / (2 * one))
        spread = f"{min(shares):.0%} to {max(shares):.0%}"
        print(f"{name:<20}{statistics.median(shares):.0%} ({spread})", flush=True)


def memory(triga: Triga, _: list[str]) -> None:
    common = "bench gpt2 --micro-batches 4 --clip-norm 1 --seconds 0.1"
    whole = triga.run(common)["peak_rss_mib"]
    print(f"{'one process':<14}{whole:>6.0f} MiB")
    for flags in ("--tp 4", "--zero 3", "--pp 4"):
        peak = triga.run(f"{common} {flags}", 4)["peak_rss_mib"]
        print(f"{flags:<14}{peak:>6.0f} MiB  {peak / whole:.2f}", flush=True)


def plan(triga: Triga, workloads: list[str]) -> None:
    for workload in workloads or WORKLOADS:
        candidates = triga.run(f"plan --workload {workload} --devices 2")["candidates"]
        lines = [c["command"].removeprefix("triga bench ") for c in candidates]
        rounds = [[triga.bench(line)["step_ms"] for line in lines] for _ in range(triga.rounds)]
        measured = [statistics.median(times) for times in zip(*rounds, strict=True)]
        for line, candidate, actual in zip(lines, candidates, measured, strict=True):
            predicted = candidate["step_ms"]
            print(f"{line:<70}{predicted:>10.2f}{actual:>10.2f} ms {predicted / actual - 1:>+6.0%}")
        print(f"The choice takes {measured[0] / min(measured):.2f} of the best's time.", flush=True)


def main() -> None:
    studies = {study.__name__: study for study in (scaling, memory, plan)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="for plan; default all")
    parser.add_argument("--rounds", type=int, default=3, help="default 3")
    parser.add_argument("--seconds", type=float, default=2, help="of each measurement; default 2")
    parser.add_argument("--triga", default=str(Path(__file__).parents[1] / "build/triga"))
    args = parser.parse_args()
    if args.workloads and args.study != "plan":
        parser.error(f"{args.study} has its own workloads")
    studies[args.study](Triga(args.triga, args.rounds, args.seconds), args.workloads)


if __name__ == "__main__":
    main()
