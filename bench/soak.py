"""Trains for 100,000 steps with everything that a run writes, and prints its memory on the way."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path


def resident_kib(process: int) -> int:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS:"))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to `triga train`, and replace the usual ones."
    )
    parser.add_argument("--triga", default="build/triga")
    parser.add_argument("--steps", type=int, default=100_000)
    args, flags = parser.parse_known_args()
    usual = "--model mlp --data fashion-mnist --batch-size 16 --devices cpu:0-1 --precision fp16"
    usual += (
        " --log-every 1 --eval-every 500 --eval-samples 200 --checkpoint-every 1000 --keep best"
    )
    marks = {args.steps * percent // 100 for percent in (2, 5, *range(10, 100, 10), 95)}
    with tempfile.TemporaryDirectory() as out:
        line = [args.triga, "train", *usual.split(), *flags, f"--steps={args.steps}"]
        with subprocess.Popen([*line, "--out", out, "--json"], stdout=subprocess.PIPE) as run:
            for event in map(json.loads, run.stdout or ()):
                if event["event"] == "step" and event["step"] in marks:
                    print(f"step {event['step']:>9,}  {resident_kib(run.pid):>9,} KiB", flush=True)
    raise SystemExit(run.returncode)


if __name__ == "__main__":
    main()
