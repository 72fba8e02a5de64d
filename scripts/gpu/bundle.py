"""The bundle: the libraries and tools with which triga builds on a machine that has no network.

    bundle.py [FILE]

It holds include/, lib/, bin/, and in onnx/ the structs that protoc-c generates. The C and C++
runtimes are left out: they come with the other machine's compiler, and NVIDIA's libraries there may
need newer ones than this machine has.
"""

import io
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
USUAL_FILE = "build/gpu-bundle.tar.gz"  # ./run knows it too
MOST_BYTES = 40 << 20
RUNTIME = re.compile(r"(ld-linux|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+)\.so)")

# LD_LIBRARY_PATH is set for this program alone. Python and CMake must not meet these libraries.
PKG_CONFIG = """#!/bin/sh
top=${0%/bin/*}
LD_LIBRARY_PATH=$top/lib PKG_CONFIG_LIBDIR=$top/lib/pkgconfig PKG_CONFIG_PATH= \\
    exec "$top/bin/pkgconf" "$@"
"""


class BundleError(Exception):
    """A bundle cannot be made or used."""


def words_of(*command: str | Path) -> list[str]:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def required_modules() -> list[str]:
    """Those that the build asks pkg-config for."""
    lists = [ROOT / "cmake/Library.cmake", *ROOT.glob("*/CMakeLists.txt")]
    text = "".join(path.read_text() for path in lists)
    calls = re.findall(r"pkg_check_modules\(\w+ (?:REQUIRED )?IMPORTED_TARGET([^)]*)\)", text)
    return sorted({name for call in calls for name in call.split()})


def closure(binary: Path) -> dict[str, Path]:
    words = words_of("ldd", binary)
    needed = {words[i - 1]: Path(words[i + 1]) for i, word in enumerate(words) if word == "=>"}
    return {f"lib/{name}": path for name, path in needed.items() if not RUNTIME.match(name)}


def collect(module: str) -> dict[str, Path | str]:
    """A module's entries: each is a file to copy, or a text."""
    folder = words_of("pkg-config", "--variable=pcfiledir", module)[0]
    package = words_of("dpkg-query", "--search", f"{folder}/{module}.pc")[0].rstrip(":")
    installed = words_of("dpkg-query", "--listfiles", package)
    entries: dict[str, Path | str] = {}
    for path in installed:
        if header := re.fullmatch(r"/usr/include/(?:[^/]*-linux-[^/]*/)?(.*\.h)", path):
            entries[f"include/{header[1]}"] = Path(path)
    flags = words_of("pkg-config", "--libs-only-l", module)
    for flag in flags:
        link = f"lib{flag[2:]}.so"
        library = Path(words_of("cc", f"-print-file-name={link}")[0]).resolve()
        soname = words_of("objdump", "-p", library)
        name = soname[soname.index("SONAME") + 1]
        entries |= {f"lib/{name}": library, f"lib/{link}": f"INPUT({name})\n", **closure(library)}
    entries[f"lib/pkgconfig/{module}.pc"] = (
        f"Name: {module}\nDescription: From triga's bundle\n"
        f"Version: {words_of('pkg-config', '--modversion', module)[0]}\n"
        f"Cflags: -I${{pcfiledir}}/../../include\nLibs: -L${{pcfiledir}}/.. {' '.join(flags)}\n"
    )
    return entries


def onnx_structs() -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        words_of("protoc-c", "--proto_path=/usr/include/onnx", f"--c_out={folder}", "onnx.proto")
        return {f"onnx/{path.name}": path.read_text() for path in Path(folder).iterdir()}


def glibc_needed(binaries: list[Path]) -> tuple[int, ...]:
    versions = {v for path in binaries for v in re.findall(rb"GLIBC_2\.(\d+)", path.read_bytes())}
    return (2, max(int(version) for version in versions))


def make(file: Path) -> None:
    entries: dict[str, Path | str] = {"bin/pkg-config": PKG_CONFIG, **onnx_structs()}
    for name, program in {"ninja": "/usr/bin/ninja", "pkgconf": "/usr/bin/pkg-config"}.items():
        entries |= {f"bin/{name}": Path(program), **closure(Path(program))}
    for module in required_modules():
        entries |= collect(module)
    binaries = [path for path in entries.values() if isinstance(path, Path) and path.suffix != ".h"]
    glibc = glibc_needed(binaries)
    entries["needs.json"] = json.dumps({"processor": platform.machine(), "glibc": glibc})

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=6) as archive:
        for name, source in sorted(entries.items()):
            content = source.read_bytes() if isinstance(source, Path) else source.encode()
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755 if name.startswith("bin/") else 0o644
            member.mtime = int(source.stat().st_mtime) if isinstance(source, Path) else 1
            archive.addfile(member, io.BytesIO(content))
    size = f"{packed.tell() / 2**20:.1f} MiB"
    if packed.tell() >= MOST_BYTES:
        raise BundleError(f"it would take {size}, and must stay under {MOST_BYTES >> 20}")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(packed.getvalue())
    print(f"{file}: {size}, for {platform.machine()} with glibc 2.{glibc[1]} or newer")


def unpack(file: Path, folder: Path) -> list[str]:
    """Returns the arguments with which CMake builds against it, and puts its tools last on PATH."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    done = subprocess.run(
        ["cmake", "-E", "tar", "xf", file.resolve()], cwd=folder, capture_output=True, check=False
    )
    if done.returncode != 0 or not (folder / "needs.json").exists():
        raise BundleError(f"{file} is not a bundle; make one with ./run gpu-bundle")
    if not (folder / "onnx").exists():
        raise BundleError(f"{file} is for an older triga; make it again with ./run gpu-bundle")
    needs = json.loads((folder / "needs.json").read_text())
    glibc = [int(number) for number in re.findall(r"\d+", platform.libc_ver()[1])]
    if needs["processor"] != platform.machine() or needs["glibc"] > glibc:
        raise BundleError(
            f"{file} needs {needs['processor']} with glibc 2.{needs['glibc'][1]} or newer, and "
            f"this is {platform.platform()}; make it on a system like this one"
        )
    os.environ["PATH"] += f"{os.pathsep}{folder}/bin"
    # DT_RPATH, unlike DT_RUNPATH, also serves the libraries that those libraries need.
    flags = f"-Wl,--disable-new-dtags '-Wl,-rpath,{folder}/lib'"
    return [
        f"-DPKG_CONFIG_EXECUTABLE={folder}/bin/pkg-config",
        f"-DTRIGA_ONNX_STRUCTS={folder}/onnx",
        *(f"-DCMAKE_{kind}_LINKER_FLAGS={flags}" for kind in ("EXE", "SHARED", "MODULE")),
    ]


if __name__ == "__main__":
    try:
        make(Path(sys.argv[1] if sys.argv[1:] else USUAL_FILE))
    except subprocess.CalledProcessError as error:
        sys.exit(f"./run gpu-bundle: {error.stderr.strip() or error}")
    except (BundleError, OSError) as error:
        sys.exit(f"./run gpu-bundle: {error}")
