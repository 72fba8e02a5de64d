"""The `triga` command, which takes this process over so that signals and launchers reach it."""

import os
import sys

from ._library import NATIVE


def main() -> None:
    os.execv(NATIVE / "triga", ["triga", *sys.argv[1:]])


if __name__ == "__main__":
    main()
