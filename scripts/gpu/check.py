"""Builds triga for this machine's GPUs, tests it there, times it beside PyTorch, and reports.

    ./run gpu-check
    ./run gpu-check ops sanitizer

It goes on past failures, and exits with 1 if anything failed, missed its target or ran out of
time. docs/cuda.md describes the parts.
"""

import argparse
import os
import signal
import sys
import time
from pathlib import Path

import bundle
import jobs
import machine
from report import Report, Status
from speed import Benchmarks
from suites import Suites, find_tests

# In order, with their shares of the time that the build leaves. What one does not use passes on.
PARTS = {"ops": 3, "runs": 2, "several": 2, "sanitizer": 3, "bench": 10}
USUAL_SECONDS = 510


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./run gpu-check", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default all")
    parser.add_argument(
        "--seconds",
        type=float,
        default=USUAL_SECONDS,
        help=f"for everything; default {USUAL_SECONDS}",
    )
    parser.add_argument(
        "--out", type=Path, help="the report's folder; default $OUT, or one in build/"
    )
    parser.add_argument("--bundle", type=Path, help=f"default {bundle.USUAL_FILE}, if it exists")
    parser.add_argument(
        "--simulated", action="store_true", help="rehearse on simulated GPUs, with no figures"
    )
    args = parser.parse_args()
    for part in args.parts:
        if part not in PARTS:
            parser.error(f"unknown part '{part}'; there are {', '.join(PARTS)}")
    if not 0 < args.seconds < 1e6:
        parser.error("--seconds must be above 0 and below a million")
    if args.bundle and not args.bundle.is_file():
        parser.error(f"there is no file {args.bundle}; make it with ./run gpu-bundle")
    if not args.bundle and (bundle.ROOT / bundle.USUAL_FILE).is_file():
        args.bundle = bundle.ROOT / bundle.USUAL_FILE
    args.parts = [part for part in PARTS if part in args.parts or not args.parts]
    return args


class Check:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.deadline = time.monotonic() + args.seconds
        self.build = bundle.ROOT / "build/gpu"
        out = args.out or Path(os.environ.get("OUT") or self.build / "report")
        self.report = Report(out, args.simulated)
        self.gpus = [] if args.simulated else machine.find_gpus()
        self.report.machine = machine.describe(self.gpus)
        first = self.gpus[0] if self.gpus else None
        self.suites = Suites(self.report, first)
        self.benchmarks = Benchmarks(self.report, self.build, first)

    def configure(self) -> bool:
        capabilities = sorted({gpu.capability for gpu in self.gpus}) or [90]
        command = [
            *("cmake", "--preset", "release", "-B", str(self.build), "-DTRIGA_CUDA=ON"),
            f"-DCMAKE_CUDA_ARCHITECTURES={';'.join(f'{c}-real' for c in capabilities)}",
            f"-DTRIGA_REAL_GPUS={not self.args.simulated}",
            f"-DPython3_EXECUTABLE={sys.executable}",  # whose wheels may hold NVIDIA's libraries
        ]
        try:
            if self.args.bundle:
                command += bundle.unpack(self.args.bundle, self.build / "bundle")
        except bundle.BundleError as error:
            self.report.add("build", "bundle", Status.FAILED, str(error))
            return False
        job = jobs.Job("configure", command, folder=str(bundle.ROOT))
        return self.report.add_outcome("build", jobs.run(job, self.deadline))

    def compile(self) -> bool:
        """Returns whether there is a module to check. A test that does not build fails later."""
        products = [self.build / "triga", self.build / "triga-cuda.so"]
        for product in products:
            product.unlink(missing_ok=True)  # or a failure would leave an older one to be timed
        targets = ["triga", "triga_cuda"]
        if self.args.simulated or self.args.parts != ["bench"]:
            targets.append("gpu_tests")
        command = ["cmake", "--build", str(self.build), "--target", *targets, "--", "-k", "0"]
        self.report.add_outcome("build", jobs.run(jobs.Job("compile", command), self.deadline))
        return all(product.exists() for product in products)

    def run_part(self, part: str, deadline: float) -> None:
        environment = {"TRIGA_TEST_GPUS": "real", "TRIGA_MODULE_PATH": str(self.build)}
        if self.args.simulated:
            folder = str(self.build / "tests/cuda/sim")
            environment = {"TRIGA_MODULE_PATH": folder, "LD_LIBRARY_PATH": folder}
        if part == "bench":
            self.benchmarks.measure(environment, deadline)
        elif part != "sanitizer":
            tests = find_tests(self.build, part, environment)
            self.suites.run_tests(part, tests, deadline)
        elif self.args.simulated:
            self.report.add(part, "all", Status.SKIPPED, "it needs a real GPU")
        else:
            tests = find_tests(self.build, "ops", environment)
            self.suites.run_sanitizer(tests, deadline)

    def prepare(self) -> str | None:
        """Returns why no part can run, if so."""
        if not self.gpus and not self.args.simulated:
            note = "nvidia-smi shows none that is visible; --simulated rehearses without one"
            self.report.add("build", "GPU", Status.FAILED, note)
            return "there is no GPU"
        if "bench" in self.args.parts:
            self.benchmarks.start_warming_up(self.deadline)
        return None if self.configure() and self.compile() else "the module was not built"

    def run(self) -> None:
        obstacle = self.prepare()
        waiting = list(self.args.parts)
        for part in PARTS:
            if part not in waiting or obstacle:
                reason = obstacle if obstacle and part in waiting else "it was not asked for"
                self.report.add(part, "all", Status.SKIPPED, reason)
                continue
            now = time.monotonic()
            share = PARTS[part] / sum(PARTS[name] for name in waiting)
            self.run_part(part, now + share * (self.deadline - now))
            waiting.remove(part)
        self.report.complete = True


def main() -> None:
    args = parse()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        check = Check(args)
    except OSError as error:
        sys.exit(f"./run gpu-check: {error}")
    try:
        check.run()
    except KeyboardInterrupt:
        pass  # the report says so
    finally:
        jobs.end_everything()
        check.report.write()
    if check.report.timings:
        print(*check.report.timing_table(), sep="\n")
    print(f"{check.report.summary()} The report is in {check.report.folder}.")
    sys.exit(0 if check.report.passed else 1)


if __name__ == "__main__":
    main()
