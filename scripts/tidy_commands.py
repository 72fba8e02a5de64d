"""Writes a compilation database for clang-tidy that has each source once, and lists the sources.

    tidy_commands.py BUILD_FOLDER NEW_FOLDER

clang-tidy runs every command that a file has, and cannot read nvcc's. A .cu file is therefore
checked through the source that compiles it for the simulated GPU.
"""

import json
import sys
from pathlib import Path


def main() -> None:
    build, new = (Path(argument) for argument in sys.argv[1:])
    entries = json.loads((build / "compile_commands.json").read_text())
    by_file = {entry["file"]: entry for entry in entries if "nvcc " not in entry["command"]}
    new.mkdir(exist_ok=True)
    (new / "compile_commands.json").write_text(json.dumps(list(by_file.values())))
    print(*sorted(by_file), sep="\0", end="")


if __name__ == "__main__":
    main()
