"""Writes a compilation database for clang-tidy that has each source once, and lists the sources.

    tidy_commands.py BUILD_FOLDER NEW_FOLDER

clang-tidy runs every command that a file has, and cannot read nvcc's. A .cu file is therefore
checked as the C++ that it is for the simulated GPU.
"""

import json
import sys
from pathlib import Path

# Some options are GCC's own, and the simulation's headers must use NVIDIA's reserved names.
FOR_KERNELS = " -Qunused-arguments --system-header-prefix=cuda_ -fthreadsafe-statics"


def main() -> None:
    build, new = (Path(argument).resolve() for argument in sys.argv[1:])
    entries = json.loads((build / "compile_commands.json").read_text())
    by_file = {entry["file"]: entry for entry in entries if "nvcc " not in entry["command"]}
    by_file = {file: entry for file, entry in by_file.items() if build not in Path(file).parents}
    for file, entry in by_file.items():
        entry["command"] += FOR_KERNELS if file.endswith(".cu") else ""
    new.mkdir(exist_ok=True)
    (new / "compile_commands.json").write_text(json.dumps(list(by_file.values())))
    print(*sorted(by_file), sep="\0", end="")


if __name__ == "__main__":
    main()
