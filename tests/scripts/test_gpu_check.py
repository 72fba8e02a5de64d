"""What gpu-check makes of commands that pass, fail, skip and hang, and of the times that it is
given. Small programs stand in for the tests and for the contenders."""

import json
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

from bundle import required_modules
from jobs import Batch, Job
from machine import Gpu, find_gpus
from report import Report
from speed import Benchmarks
from suites import Suites

FAR = 300  # seconds


def shell(name, line):
    return Job(name, ["sh", "-c", line])


class StandIns(Benchmarks):
    """`times` has the milliseconds of a contender, or of a precision of triga's; None fails."""

    def __init__(self, report, times, capability=90):
        super().__init__(report, Path(), Gpu("A GPU", capability, 16000, "580"))
        self.times = times

    def missing_package(self, setting):
        return "torchvision" if setting.workload == "resnet50" else None

    def job(self, setting, contender):
        step_ms = self.times[setting.precision if contender == "triga" else contender]
        line = json.dumps({"step_ms": step_ms, "peak_rss_mib": 1, "peak_device_mib": 7})
        return shell(contender, f"echo '{line}'; echo a warning" if step_ms else "exit 3")


class GpuCheck(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.report = Report(self.folder, simulated=False)
        self.report.complete = True
        self.suites = Suites(self.report, Gpu("A GPU", 90, 80000, "580"))

    def written(self):
        return json.loads((self.folder / "report.json").read_text())

    def statuses(self):
        return {finding["name"]: finding["status"] for finding in self.written()["findings"]}

    def test_it_goes_on_past_failures_and_keeps_their_output(self):
        tests = [
            shell("fails", "echo '[  ERROR   ] wrong sum'; exit 1"),
            shell("crashes", "kill -SEGV $$"),
            Job("absent", ["./not-built"]),
            shell("skips", "echo '[  SKIPPED ] two_gpus'"),
            shell("passes", "echo '[       OK ] one_gpu'; echo '[  SKIPPED ] two_gpus'"),
        ]
        self.suites.run_tests("ops", tests, time.monotonic() + FAR)
        self.assertEqual(list(self.statuses().values()), ["failed"] * 3 + ["skipped", "passed"])
        self.assertFalse(self.written()["passed"])
        text = (self.folder / "report.md").read_text()
        self.assertRegex(text, r"(?s)signal 11.*skipped two_gpus.*wrong sum")

    def test_each_case_of_the_harness_has_a_process(self):
        harness = shell("ops", "case $0 in --list) echo add; echo conv ;; add) exit 1 ;; esac")
        self.suites.run_tests("ops", [harness], time.monotonic() + FAR)
        self.assertEqual(self.statuses(), {"ops add": "failed", "ops conv": "passed"})

    def test_what_runs_out_of_time_is_not_a_pass(self):
        tests = [shell("hangs", f"sleep {FAR}"), shell("waits", "true")]
        self.suites.run_tests("several", tests, time.monotonic() + 0.2)
        self.assertEqual(self.statuses(), {"hangs": "unfinished", "waits": "unfinished"})
        self.assertFalse(self.written()["passed"])

    def test_background_work_can_be_ended_early(self):
        batch = Batch([shell(name, f"sleep {FAR}") for name in "ab"], 1, time.monotonic() + FAR)
        first, second = batch.end_by(time.monotonic())
        self.assertNotEqual(first.status, 0)
        self.assertFalse(second.started)

    def test_the_sanitizer_fails_a_test_in_which_it_finds_a_race(self):
        tool = self.folder / "compute-sanitizer"
        tool.write_text("#!/bin/sh\n[ $2 != racecheck ] || echo '========= Error: Race reported'\n")
        tool.chmod(0o755)
        with mock.patch("suites.toolkit_program", return_value=str(tool)):
            self.suites.run_sanitizer([shell("ops", "true")], time.monotonic() + FAR)
        self.assertEqual(list(self.statuses().values()), ["passed", "failed", "passed"])

    def test_times_are_held_to_the_fastest_mode_and_to_the_targets(self):
        times = {"bf16": 10, "fp32": 30, "tf32": 20, "eager": 90, "tuned": 25, "compiled": 40}
        StandIns(self.report, times).measure({}, time.monotonic() + FAR)
        expected = {
            "bert, bf16": "passed",
            "lenet, bf16": "missed",
            "bert, fp32": "missed",
            "gpt2, tf32": "passed",
            "resnet50, bf16, PyTorch": "skipped",
            "resnet50, bf16 against fp32": "passed",
        }
        self.assertLessEqual(expected.items(), self.statuses().items())
        text = (self.folder / "report.md").read_text()
        self.assertIn("2.50 times PyTorch's fastest mode, tuned", text)
        self.assertIn("| bert | bf16 | 64 | 10.000 (7) | 90.000 (7) |", text)

    def test_a_mode_that_was_not_timed_allows_no_pass(self):
        times = {"fp16": 10, "fp32": 20, "eager": 90, "tuned": 80, "compiled": None}
        StandIns(self.report, times, capability=75).measure({}, time.monotonic() + FAR)
        self.assertEqual(self.statuses()["bert, fp16"], "unfinished")
        self.assertEqual(self.statuses()["bert, fp16 against fp32"], "missed")

    def test_only_visible_gpus_are_built_for(self):
        rows = "0, GPU-aa, Tesla T4, 7.5, 15360, 580.1\n1, GPU-bb, NVIDIA H100, 9.0, 81559, 580.1\n"
        for visible, capabilities in [("1,0", [90, 75]), ("GPU-b", [90]), ("", [])]:
            with (
                mock.patch("machine.output_of", return_value=rows),
                mock.patch.dict("os.environ", CUDA_VISIBLE_DEVICES=visible),
            ):
                self.assertEqual([gpu.capability for gpu in find_gpus()], capabilities)


class Bundle(unittest.TestCase):
    def test_it_has_what_the_library_and_the_tests_are_built_with(self):
        wanted = {"jansson", "libcurl", "libarchive", "libprotobuf-c", "cmocka"}
        self.assertLessEqual(wanted, set(required_modules()))
