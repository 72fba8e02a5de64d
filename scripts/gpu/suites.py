"""The parts of gpu-check that run the tests of tests/cuda, alone and under compute-sanitizer."""

import json
import re
from dataclasses import replace
from pathlib import Path

from jobs import Batch, Job, Outcome
from machine import CORES, output_of, toolkit_program
from report import Report, Status

# CTest's names. A test belongs to the first part that matches; those of the doubles belong to none.
PATTERNS = {
    "several": r"cuda/\w*(several|nccl)\w*",
    "runs": r"cuda/\w*(runs|train)\w*",
    "ops": r"cuda/\w+",
}
SKIPPED = 77  # an exit status

SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")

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


def record(report: Report, part: str, outcome: Outcome) -> None:
    skipped = sorted(set(re.findall(r"^\[  SKIPPED \] (\w+)$", outcome.output, re.MULTILINE)))
    nothing_ran = outcome.status == 0 and skipped and "[       OK ]" not in outcome.output
    if outcome.status == SKIPPED or nothing_ran:
        report.log(outcome)
        report.add(part, outcome.job.name, Status.SKIPPED, "it needs more or newer GPUs")
    else:
        report.add_outcome(part, outcome, f"skipped here: {', '.join(skipped)}" if skipped else "")


def run_tests(report: Report, part: str, tests: list[Job], deadline: float) -> None:
    if not tests:
        report.add(part, "tests", Status.FAILED, "the build has none")
    # Two jobs of NCCL on the same GPUs can wait for each other.
    for outcome in Batch(tests, 1 if part == "several" else CORES, deadline).outcomes():
        record(report, part, outcome)


def run_sanitizer(report: Report, tests: list[Job], deadline: float) -> None:
    part, program = "sanitizer", toolkit_program("compute-sanitizer")
    if program is None:
        report.add(part, "all", Status.SKIPPED, "compute-sanitizer is not installed")
        return
    # The libraries probe the driver with calls that fail, and triga checks its own calls.
    options = ["--error-exitcode", "1", "--report-api-errors", "no", "--print-limit", "10"]
    for word in FOREIGN_KERNELS:
        options += ["--kernel-name-exclude", f"kns={word}"]
    jobs = [
        replace(
            t, name=f"{t.name}, {tool}", command=[program, "--tool", tool, *options, *t.command]
        )
        for tool in SANITIZER_TOOLS
        for t in tests
    ]
    outcomes = Batch(jobs, CORES, deadline).outcomes()
    if any("Device not supported" in outcome.output for outcome in outcomes):
        report.add(part, "all", Status.SKIPPED, "compute-sanitizer does not support this GPU")
        return
    for outcome in outcomes:
        found = re.search(r"^=+ (Invalid|Error|Barrier error)", outcome.output, re.MULTILINE)
        record(report, part, replace(outcome, status=1) if found else outcome)
