"""The findings of gpu-check, and the files that hold them: report.md, report.json and log.txt."""

import json
import re
import shlex
import sys
import time
from collections import Counter
from dataclasses import asdict, dataclass, field
from enum import Enum
from pathlib import Path

from jobs import Outcome

MOST_LOGGED = 50_000  # characters of one command's output, half from each end
EXCERPT_LINES = 25
SIMULATED = (
    "**Simulated.** The tests ran on the test doubles, and PyTorch on the CPU. This rehearses "
    "gpu-check, shows nothing about a real GPU, and so gives no figures."
)


class Status(str, Enum):
    PASSED = "passed"
    FAILED = "failed"
    MISSED = "missed"  # a target for speed
    UNFINISHED = "unfinished"  # for lack of time
    SKIPPED = "skipped"  # for lack of hardware or a tool


@dataclass(frozen=True)
class Finding:
    part: str
    name: str
    status: Status
    note: str = ""
    excerpt: str = ""


@dataclass
class Timing:
    workload: str
    precision: str
    batch_size: int
    step_ms: dict[str, float] = field(default_factory=dict)  # by contender
    peak_device_mib: dict[str, float] = field(default_factory=dict)


def table(header: list[str], rows: list[list[str]]) -> list[str]:
    lines = [header, ["---"] * len(header), *rows]
    return ["| " + " | ".join(c.replace("|", "\\|") for c in line) + " |" for line in lines] + [""]


def excerpt_of(output: str) -> str:
    """From the first sign of trouble, or else the end."""
    lines = [line[:300] for line in output.strip().splitlines()]
    signs = (i for i, line in enumerate(lines) if re.search(r"ERROR|FAIL|error:|^=+ Invalid", line))
    first = min(next(signs, len(lines)), max(len(lines) - EXCERPT_LINES, 0))
    return "\n".join(lines[first : first + EXCERPT_LINES])


class Report:
    """The files are rewritten at each finding, so that they outlive an interruption."""

    def __init__(self, folder: Path, simulated: bool) -> None:
        self.folder = folder
        self.simulated = simulated
        self.start = time.monotonic()
        self.machine: dict[str, str] = {}
        self.findings: list[Finding] = []
        self.timings: list[Timing] = []
        self.complete = False
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "log.txt").write_text("")

    def add(self, part: str, name: str, status: Status, note: str = "", output: str = "") -> None:
        self.findings.append(Finding(part, name, status, note, excerpt_of(output)))
        seconds = time.monotonic() - self.start
        line = f"{seconds:4.0f} s  {status.value:<10} {part}: {name}{note and f' ({note})'}"
        print(line, file=sys.stderr, flush=True)
        self.write()

    def log(self, outcome: Outcome) -> None:
        output, half = outcome.output, MOST_LOGGED // 2
        if len(output) > MOST_LOGGED:
            output = f"{output[:half]}\n[...]\n{output[-half:]}"
        with open(self.folder / "log.txt", "a") as file:
            file.write(f"$ {shlex.join(outcome.job.command)}\n{output}")
            file.write(f"[status {outcome.status} after {outcome.seconds:.1f} s]\n\n")

    def add_outcome(self, part: str, outcome: Outcome, note: str = "") -> bool:
        """Returns whether it passed. `note` is for when it did."""
        self.log(outcome)
        name, status = outcome.job.name, outcome.status
        if status == 0:
            self.add(part, name, Status.PASSED, note)
        elif status is not None:
            cause = f"signal {-status}" if status < 0 else f"exit status {status}"
            self.add(part, name, Status.FAILED, cause, outcome.output)
        elif outcome.started:
            note = f"stopped after {outcome.seconds:.0f} s; run this part alone"
            self.add(part, name, Status.UNFINISHED, note, outcome.output)
        else:
            self.add(part, name, Status.UNFINISHED, "no time was left; run this part alone")
        return status == 0

    @property
    def passed(self) -> bool:
        found = {finding.status for finding in self.findings}
        return self.complete and Status.PASSED in found and found <= {Status.PASSED, Status.SKIPPED}

    def summary(self) -> str:
        counts = Counter(finding.status for finding in self.findings)
        tally = ", ".join(f"{counts[status]} {status.value}" for status in Status if counts[status])
        verdict = "Passed" if self.passed else "Not passed" if self.complete else "Interrupted"
        where = " in simulation" if self.simulated else ""
        return f"{verdict}{where}: {tally}, in {time.monotonic() - self.start:.0f} s."

    def timing_table(self) -> list[str]:
        names = list(dict.fromkeys(name for timing in self.timings for name in timing.step_ms))
        rows = [
            [t.workload, t.precision, str(t.batch_size)]
            + [
                f"{t.step_ms[name]:.3f} ({t.peak_device_mib[name]:.0f})"
                if name in t.step_ms
                else ""
                for name in names
            ]
            for t in self.timings
        ]
        legend = "Milliseconds a step (peak MiB on the GPU), of triga and of PyTorch's modes."
        return [
            "## Speed",
            "",
            legend,
            "",
            *table(["Workload", "Precision", "Batch", *names], rows),
        ]

    def as_markdown(self) -> str:
        lines = ["# gpu-check", "", *([SIMULATED, ""] if self.simulated else [])]
        lines += [self.summary(), ""]
        lines += table(["Machine", ""], [list(item) for item in self.machine.items()])
        lines += self.timing_table() if self.timings else []
        rows = [[f.part, f.name, f.status.value, f.note] for f in self.findings]
        lines += ["## Checks", "", *table(["Part", "Check", "Result", "Note"], rows)]
        for finding in self.findings:
            if finding.excerpt:
                lines += [f"### {finding.part}: {finding.name}", ""]
                lines += ["```", finding.excerpt, "```", ""]
        return "\n".join(lines)

    def write(self) -> None:
        record = {
            "passed": self.passed,
            "simulated": self.simulated,
            "complete": self.complete,
            "seconds": round(time.monotonic() - self.start),
            "machine": self.machine,
            "findings": [asdict(finding) for finding in self.findings],
            "timings": [asdict(timing) for timing in self.timings],
        }
        (self.folder / "report.json").write_text(json.dumps(record, indent=1) + "\n")
        (self.folder / "report.md").write_text(self.as_markdown())
