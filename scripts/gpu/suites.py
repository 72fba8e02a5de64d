"""The parts of gpu-check that run the tests of tests/cuda, alone and under compute-sanitizer."""

import json
import re
from dataclasses import replace
from pathlib import Path

from jobs import Batch, Job, Outcome, run
from machine import CORES, Gpu, output_of, toolkit_program
from report import Report, Status

# CTest's names. A test belongs to the first part that matches, and those that stand in for the
# driver or the libraries to none.
PATTERNS = {
    "several": r"cuda/\w*(several|collectives|nccl)\w*",
    "runs": r"cuda/\w*(run|train|devices)\w*",
    "ops": r"cuda/(?!planner)\w+",
}

NEEDS = "needs more GPUs, or simulated ones"

PROCESS_MIB = 2500  # of a GPU, set aside for a test's context and libraries

# The tools, each with a seed of the harness. All the seeds would take many minutes.
SANITIZER_RUNS = (("memcheck", 0), ("racecheck", 0), ("synccheck", 0), ("memcheck", 1))

# Words in the names of the libraries' kernels, which are not ours to check.
FOREIGN_KERNELS = ("cudnn", "cublas", "cutlass", "nvjet", "xmma", "gemm", "gemv", "nccl")


def find_tests(build: Path, part: str, environment: dict[str, str]) -> list[Job]:
    listing = output_of("ctest", "--test-dir", str(build), "--show-only=json-v1", "-R", "^cuda/")
    jobs = []
    for test in json.loads(listing[listing.find("{") :] or "{}").get("tests", []):
        owners = (name for name, pattern in PATTERNS.items() if re.fullmatch(pattern, test["name"]))
        if next(owners, None) == part:
            # CTest gives no command for a program that did not build.
            command = test.get("command", [f"{test['name']} (not built)"])
            jobs.append(Job(test["name"], command, environment, str(build)))
    return jobs


def cases_of(test: Job, deadline: float) -> list[str]:
    """Those of a program that is built on the op harness. Any other finds no GPU, and ends."""
    hidden = {"TRIGA_TEST_GPUS": "real", "CUDA_VISIBLE_DEVICES": ""}
    listed = run(Job(test.name, [*test.command, "--list"], hidden), deadline)
    is_list = listed.status == 0 and re.fullmatch(r"(\w+\n)+", listed.output)
    return listed.output.split() if is_list else []


class Suites:
    def __init__(self, report: Report, gpu: Gpu | None) -> None:
        """Without a GPU this is a rehearsal, on one seed of each case."""
        self.report = report
        self.seeds = [] if gpu else ["0"]
        self.at_once = max(1, min(CORES, gpu.memory_mib // 2 // PROCESS_MIB)) if gpu else CORES

    def record(self, part: str, outcome: Outcome) -> None:
        skipped = sorted(set(re.findall(r"^\[  SKIPPED \] (\w+)$", outcome.output, re.MULTILINE)))
        if outcome.status == 0 and skipped and "[       OK ]" not in outcome.output:
            self.report.log(outcome)
            self.report.add(part, outcome.job.name, Status.SKIPPED, NEEDS)
        else:
            note = f"skipped {', '.join(skipped)}: {NEEDS}" if skipped else ""
            self.report.add_outcome(part, outcome, note)

    def run_tests(self, part: str, tests: list[Job], deadline: float) -> None:
        if not tests:
            self.report.add(part, "tests", Status.FAILED, "the build has none")
        jobs: list[Job] = []
        for test in tests:
            # A kernel's fault spoils its process's context, so each case has its own.
            jobs += [
                replace(
                    test, name=f"{test.name} {case}", command=[*test.command, case, *self.seeds]
                )
                for case in cases_of(test, deadline)
            ] or [test]
        # Two jobs of NCCL on the same GPUs can wait for each other.
        for outcome in Batch(jobs, 1 if part == "several" else self.at_once, deadline).outcomes():
            self.record(part, outcome)

    def run_sanitizer(self, tests: list[Job], deadline: float) -> None:
        part, program = "sanitizer", toolkit_program("compute-sanitizer")
        if program is None:
            self.report.add(part, "all", Status.SKIPPED, "compute-sanitizer is not installed")
            return
        # The libraries probe the driver with calls that fail, and triga checks its own calls.
        options = ["--error-exitcode", "1", "--report-api-errors", "no", "--print-limit", "10"]
        options += ["--require-cuda-init", "no"]  # a test may skip all its cases
        for word in FOREIGN_KERNELS:
            options += ["--kernel-name-exclude", f"kns={word}"]
        seeded = [test for test in tests if cases_of(test, deadline)]
        jobs = [
            replace(
                test,
                name=f"{test.name}, {tool}" + (f", seed {seed}" if test in seeded else ""),
                command=[program, "--tool", tool, *options, *test.command]
                + (["*", str(seed)] if test in seeded else []),
            )
            for tool, seed in SANITIZER_RUNS
            for test in tests
            if seed == 0 or test in seeded
        ]
        outcomes = Batch(jobs, self.at_once, deadline).outcomes()
        if any("Device not supported" in outcome.output for outcome in outcomes):
            self.report.add(
                part, "all", Status.SKIPPED, "compute-sanitizer does not support this GPU"
            )
            return
        for outcome in outcomes:  # one that was stopped may have found something first
            found = re.search(
                r"^=+ (Invalid|Error: Race|Barrier error)", outcome.output, re.MULTILINE
            )
            self.record(part, replace(outcome, status=1) if found else outcome)
