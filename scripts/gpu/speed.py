"""The part of gpu-check that times triga beside PyTorch, and holds it to its targets."""

import os
import time
from dataclasses import replace
from pathlib import Path

from compare import TORCH_MODES, WORKLOADS, Setting, contenders, read_measurement
from jobs import Batch, Job, Outcome, Process, run
from machine import CORES, Gpu, package_version
from report import Report, Status, Timing

PART = "bench"

# Times the speed of PyTorch's fastest mode.
TARGETS = {"resnet50": 1.2, "bert": 1.2, "gpt2": 1.2, "lenet": 3.0}

# Mixed precision is to be about 3 times as fast as FP32, except where launches take the time.
MIXED_TARGET = 2.7
LAUNCH_BOUND = {"lenet"}

PACKAGES = {"resnet50": "torchvision", "bert": "transformers", "gpt2": "transformers"}
SECONDS = 1.0  # of each measurement
WARM_UP_MIB = 14_000  # set aside for each process that compiles
STARTED_AHEAD = 3  # processes of PyTorch, which import it while they await their turn


class Benchmarks:
    def __init__(self, report: Report, build: Path, gpu: Gpu | None) -> None:
        """Without a GPU this is a rehearsal, on the least work that takes every path."""
        self.report = report
        self.build = build
        self.gpu = gpu
        self.mixed = "fp16" if gpu and gpu.capability < 80 else "bf16"
        # The most telling come first, in case time runs out.
        precisions = [self.mixed, "fp32", *(["tf32"] if self.mixed == "bf16" else [])]
        self.settings = [Setting(w, p, "cuda:0", SECONDS) for p in precisions for w in TARGETS]
        if gpu is None:
            self.settings = [Setting("lenet", self.mixed, "cuda:0", 0.01, batch_size=2)]
        self.warm_up: Batch | None = None

    def job(self, setting: Setting, contender: str) -> Job:
        if self.gpu is None and contender != "triga":
            setting = replace(setting, devices="cpu")
        command = contenders(setting, str(self.build / "triga"))[contender]
        cache = os.environ.get("TORCHINDUCTOR_CACHE_DIR", str(self.build / "inductor"))
        name = f"{setting.workload}, {setting.precision}, {contender}"
        return Job(name, command, {"TORCHINDUCTOR_CACHE_DIR": cache})

    def missing_package(self, setting: Setting) -> str | None:
        needed = ("torch", PACKAGES.get(setting.workload, "torch"))
        return next((name for name in needed if package_version(name) is None), None)

    def start_warming_up(self, deadline: float) -> None:
        """Fills torch.compile's cache, which takes minutes, while the other parts run."""
        settings = [s for s in self.settings if not self.missing_package(s)]
        jobs = [self.job(replace(setting, seconds=0.01), "compiled") for setting in settings]
        room = (self.gpu.memory_mib if self.gpu else 0) // WARM_UP_MIB
        polite = [replace(job, command=["nice", *job.command]) for job in jobs]
        self.warm_up = Batch(polite, max(1, min(room, CORES // 2)), deadline)

    def record(self, timing: Timing, contender: str, outcome: Outcome) -> None:
        lines = [line for line in outcome.output.splitlines() if '"step_ms"' in line]
        if outcome.status != 0:
            self.report.add_outcome(PART, outcome)
        elif not lines:
            self.report.add(
                PART, outcome.job.name, Status.FAILED, "it gave no time", outcome.output
            )
        elif self.gpu is None:
            read_measurement(lines[-1])
            self.report.add(PART, outcome.job.name, Status.PASSED, "it ran")
        else:
            self.report.log(outcome)
            measured = read_measurement(lines[-1])
            timing.step_ms[contender] = measured.step_ms
            timing.peak_device_mib[contender] = measured.peak_mib

    def judge(self, name: str, ratio: float, target: float, baseline: str) -> None:
        status = Status.PASSED if ratio >= target else Status.MISSED
        self.report.add(PART, name, status, f"{ratio:.2f} times {baseline}; the target is {target}")

    def judge_against_pytorch(self, timing: Timing) -> None:
        """A mode that is missing might have been the fastest, so it allows a miss but no pass."""
        name = f"{timing.workload}, {timing.precision}"
        modes = [mode for mode in TORCH_MODES if mode in timing.step_ms]
        if "triga" not in timing.step_ms or not modes:
            return
        fastest = min(modes, key=timing.step_ms.__getitem__)
        ratio, target = timing.step_ms[fastest] / timing.step_ms["triga"], TARGETS[timing.workload]
        if ratio < target or len(modes) == len(TORCH_MODES):
            self.judge(name, ratio, target, f"PyTorch's fastest mode, {fastest}")
        else:
            note = f"{ratio:.2f} times PyTorch's {fastest}, but not every mode was timed"
            self.report.add(PART, name, Status.UNFINISHED, note)

    def judge_mixed_precision(self, timings: list[Timing]) -> None:
        ours = {(t.workload, t.precision): t.step_ms.get("triga") for t in timings}
        for workload in TARGETS:
            full, mixed = ours.get((workload, "fp32")), ours.get((workload, self.mixed))
            if full and mixed and workload not in LAUNCH_BOUND:
                self.judge(
                    f"{workload}, {self.mixed} against fp32", full / mixed, MIXED_TARGET, "fp32"
                )

    def time_pytorch(self, turns: list[tuple[Timing, str, Job]], deadline: float) -> None:
        ahead: dict[int, Process] = {}
        for index, (timing, mode, job) in enumerate(turns):
            in_time = time.monotonic() < deadline
            for later in range(index, min(index + STARTED_AHEAD, len(turns)) if in_time else 0):
                if later not in ahead:
                    coming = turns[later][2]
                    ahead[later] = Process(replace(coming, command=[*coming.command, "--wait"]))
            outcome = ahead[index].finish(deadline) if index in ahead else Outcome(job, None)
            self.record(timing, mode, outcome if in_time else Outcome(job, None))
            if mode == TORCH_MODES[-1]:
                self.judge_against_pytorch(timing)

    def measure(self, environment: dict[str, str], deadline: float) -> None:
        """One process at a time has the GPU. `environment` is triga's."""
        now = time.monotonic()
        for outcome in self.warm_up.end_by(now + (deadline - now) / 4) if self.warm_up else []:
            if self.gpu:
                self.report.log(outcome)
        timings = [Timing(s.workload, s.precision, WORKLOADS[s.workload]) for s in self.settings]
        self.report.timings = timings if self.gpu else []
        turns: list[tuple[Timing, str, Job]] = []
        for setting, timing in zip(self.settings, timings, strict=True):
            job = replace(self.job(setting, "triga"), environment=environment)
            # One that hangs must leave time for the rest.
            now = time.monotonic()
            self.record(timing, "triga", run(job, now + (deadline - now) / 3))
            if package := self.missing_package(setting):
                name = f"{setting.workload}, {setting.precision}, PyTorch"
                self.report.add(PART, name, Status.SKIPPED, f"{package} is not installed")
            else:
                turns += [(timing, mode, self.job(setting, mode)) for mode in TORCH_MODES]
        self.judge_mixed_precision(timings)
        self.time_pytorch(turns, deadline)
        if self.gpu is None:
            self.report.add(PART, "targets", Status.SKIPPED, "a simulated GPU has no speed")
