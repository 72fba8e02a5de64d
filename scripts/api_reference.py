"""Prints docs/api.md: the public headers' comments as prose, and their declarations as code."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

HEADERS = Path(__file__).resolve().parents[1] / "include/triga"

# From the first that a program meets. Any other header comes after these.
ORDER = ("common", "tensor", "device", "graph", "model", "data", "train", "defaults", "predict")

NOISE = re.compile(r"#(ifndef TRIGA_|define TRIGA_|include )|/\* clang-format o")
COMMENT = re.compile(r"/\*(.*?)\*/\n?", re.S)
CXX_BRANCH = re.compile(r"#ifdef __cplusplus\n.*?#else\n(.*?)#endif\n", re.S)
FUNCTION = re.compile(r"^TRGA_API [^(]*?(trga_\w+)\(", re.M)


def prose(comment: str) -> str:
    """An indented part of a comment is code in Markdown too."""
    lines = [re.sub(r"^ ?\*( |$)|^ ", "", line) for line in comment.rstrip().splitlines()]
    return "\n".join(
        line if line.startswith("    ") else re.sub(r"(?<![`\w])(trga_\w+|TRGA_\w+)", r"`\1`", line)
        for line in lines
    )


def code(declarations: str) -> str:
    """Continued lines move left along with the line that loses its TRGA_API."""
    mark = "TRGA_API "
    lines, shift = [], 0
    for line in declarations.splitlines():
        shift = len(mark) if line.startswith(mark) else shift * line.startswith(" " * len(mark))
        lines.append(line[shift:])
    return "```c\n" + "\n".join(lines) + "\n```"


def paragraphs(header: Path) -> Iterator[str]:
    text = CXX_BRANCH.sub(r"\1", header.read_text()).removesuffix("#endif\n")
    kept = (line for line in text.splitlines() if not NOISE.match(line))
    rest = "\n".join(line for line in kept if not line.startswith("#define TRGA_API")) + "\n"
    while rest := rest.lstrip("\n"):
        if comment := COMMENT.match(rest):
            title = re.fullmatch(r" -+ (.*?) -+ ", comment[1])
            yield f"### {title[1]}" if title else prose(comment[1])
            rest = rest[comment.end() :]
        else:
            end = re.search(r"\n(\n(?! )|(?=/\*)|$)", rest)
            assert end is not None
            yield code(rest[: end.start()])
            rest = rest[end.end() :]


def main() -> None:
    headers = sorted(HEADERS.glob("*.h"), key=lambda h: ((*ORDER, h.stem).index(h.stem), h.stem))
    headers.remove(HEADERS / "triga.h")
    parts = [
        "# C API reference",
        "Written from the headers by `scripts/api_reference.py`. `#include <triga/triga.h>` has "
        "them all, and\n[The library](library.md) shows how they fit together.",
    ]
    rows = ["| Header | Functions |", "| --- | --- |"]
    for header in headers:
        names = ", ".join(f"`{name}`" for name in FUNCTION.findall(header.read_text()))
        rows.append(f"| [{header.name}](#{header.stem}h) | {names} |")
    parts.append("\n".join(rows))
    for header in headers:
        parts += [f"## {header.name}", *paragraphs(header)]
    sys.stdout.write("\n\n".join(parts) + "\n")


if __name__ == "__main__":
    main()
