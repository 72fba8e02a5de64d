#!/usr/bin/env python3
"""Measures triga's placements against each other, and against what `triga plan` predicts.

    bench/placements.py scaling    two ranks' share of twice one's speed
    bench/placements.py memory     GPT-2's peak on four processes
    bench/placements.py plan lenet bert
    bench/placements.py unequal    two ranks, of which one has a third of a core

It needs `./run build`, mpirun and two idle cores. docs/performance.md describes the method.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compare import WORKLOADS

# The flags of one rank alone and of two, and what starts those two.
SCALINGS = [
    (f"{workload} --batch-size {rows}", f"{workload} --batch-size {2 * rows} {flags}", launcher)
    for workload, rows, flags in [
        ("lenet", 128, ""),
        ("resnet18", 8, ""),
        ("resnet18", 8, "--local-bn"),
    ]
    for launcher in ("mpirun", "launch")
] + [
    ("bert", "bert --devices 2 --tp 2", ""),
    ("bert --micro-batches 8", "bert --devices 2 --pp 2 --micro-batches 8", ""),
]
UNEQUAL = "train --model lenet --data fashion-mnist --batch-size 1024 --val-split 0 --threads 1"


@dataclass(frozen=True)
class Triga:
    path: str
    rounds: int
    seconds: float

    def run(self, line: str, before: Sequence[str] = ()) -> Any:
        command = [*before, self.path, *shlex.split(line), "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(f"triga {line}: {done.stderr.strip()}")
        return json.loads(done.stdout.splitlines()[-1])

    def bench(self, flags: str, before: Sequence[str] = ()) -> Any:
        return self.run(f"bench {flags} --seconds {self.seconds}", before)

    def launcher(self, name: str, processes: int) -> list[str]:
        if name == "launch":
            return [self.path, "launch", f"--nproc-per-node={processes}"]
        return [name, "-n", str(processes)] if name else []


def spread(shares: list[float]) -> str:
    return f"{statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"


def scaling(triga: Triga, workloads: list[str]) -> None:
    for alone, together, launcher in SCALINGS:
        if workloads and alone.split()[0] not in workloads:
            continue
        shares = []
        for _ in range(triga.rounds):
            one = triga.bench(f"{alone} --threads 1")["samples_per_s"]
            two = triga.bench(f"{together} --threads 1", triga.launcher(launcher, 2))
            shares.append(two["samples_per_s"] / (2 * one))
        print(f"{launcher:<8}{together:<46}{spread(shares)}", flush=True)


def speed_on(triga: Triga, cores: list[int], flags: str) -> float:
    """Of a run with a process on each of the cores."""
    choose = f"cores=({' '.join(map(str, cores))})"
    pin = ["bash", "-c", choose + '; exec taskset -c "${cores[LOCAL_RANK]}" "$@"', "bash"]
    line = f"{UNEQUAL} --steps {round((70 if len(cores) > 1 else 15) * triga.seconds)} {flags}"
    with tempfile.TemporaryDirectory() as run:
        result = triga.run(f"{line} --out {run}", triga.launcher("launch", len(cores)) + pin)
    return float(result["samples_per_s"])


def unequal(triga: Triga, _: list[str]) -> None:
    """Two busy loops share the second core with its rank. Linux may share it out by session."""
    fast, slow = sorted(os.sched_getaffinity(0))[:2]
    loop = ["taskset", "-c", str(slow), sys.executable, "-c", "while True: pass"]
    loops = [subprocess.Popen(loop, start_new_session=True) for _ in range(2)]
    ways = ("", "--ps sync", "--balance", "--ps async", "--ps async --servers 2")
    shares: dict[str, list[float]] = {flags: [] for flags in ways}
    try:
        for _round in range(triga.rounds):
            own = [speed_on(triga, [core], "") for core in (fast, slow)]
            print(f"Alone, one is {own[0] / own[1]:.1f} times as fast as the other.", flush=True)
            for flags, found in shares.items():
                found.append(speed_on(triga, [fast, slow], flags) / sum(own))
    finally:
        for process in loops:
            process.kill()
    for flags, found in shares.items():
        print(f"{flags or 'all-reduce':<24}{spread(found)}")


def memory(triga: Triga, _: list[str]) -> None:
    common = "bench gpt2 --micro-batches 4 --clip-norm 1 --seconds 0.1"
    whole = triga.run(common)["peak_rss_mib"]
    print(f"{'one process':<14}{whole:>6.0f} MiB")
    for flags in ("--tp 4", "--zero 3", "--pp 4"):
        peak = triga.run(f"{common} {flags}", triga.launcher("launch", 4))["peak_rss_mib"]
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
    studies = {study.__name__: study for study in (scaling, memory, plan, unequal)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="default all")
    parser.add_argument("--rounds", type=int, default=3, help="default 3")
    parser.add_argument("--seconds", type=float, default=2, help="of each measurement; default 2")
    parser.add_argument("--triga", default=str(Path(__file__).parents[1] / "build/triga"))
    args = parser.parse_args()
    if args.workloads and args.study not in ("plan", "scaling"):
        parser.error(f"{args.study} has its own workloads")
    studies[args.study](Triga(args.triga, args.rounds, args.seconds), args.workloads)


if __name__ == "__main__":
    main()
