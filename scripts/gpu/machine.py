"""What the machine has: GPUs, cores and tools."""

import os
import platform
import re
import shutil
import time
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from jobs import Job, run

CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # 90 for 9.0
    memory_mib: int
    driver: str


def output_of(*command: str) -> str:
    """Empty if it fails."""
    outcome = run(Job(command[0], list(command)), time.monotonic() + 30)
    return outcome.output if outcome.status == 0 else ""


def find_gpus() -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES leaves, in its order."""
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # which is nvidia-smi's
    query = "--query-gpu=index,uuid,name,compute_cap,memory.total,driver_version"
    rows = output_of("nvidia-smi", query, "--format=csv,noheader,nounits").splitlines()
    found = [row.split(", ") for row in rows if row.count(", ") == 5]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        words = [word.strip() for word in visible.split(",") if word]
        found = [row for w in words for row in found if w == row[0] or row[1].startswith(w)]
    return [
        Gpu(name, int(capability.replace(".", "")), int(memory) if memory.isdigit() else 0, driver)
        for _, _, name, capability, memory, driver in found
    ]


def toolkit_program(name: str) -> str | None:
    nvcc = shutil.which("nvcc")
    folders = [os.environ["PATH"], str(Path(nvcc or "/usr/local/cuda/bin/nvcc").resolve().parent)]
    return shutil.which(name, path=os.pathsep.join(folders))


def package_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def describe(gpus: list[Gpu]) -> dict[str, str]:
    toolkit = re.search(r"V([\d.]+)", output_of(toolkit_program("nvcc") or "nvcc", "--version"))
    return {
        "GPUs": "; ".join(f"{g.name}, sm_{g.capability}, {g.memory_mib} MiB" for g in gpus)
        or "none",
        "Driver": gpus[0].driver if gpus else "none",
        "nvcc": toolkit[1] if toolkit else "none",
        "PyTorch": package_version("torch") or "none",
        "System": f"{platform.platform()}, {CORES} cores",
        "Commit": output_of("git", "describe", "--always", "--dirty").strip() or "unknown",
    }
