"""Each way of installing triga, outside the checkout, by training LeNet with it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from harness import write_images

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["TRIGA_BUILD"])
LENET = ROOT / "examples/lenet.c"

# The real module takes minutes to build, and `./run test cuda` does that.
WITHOUT_CUDA = "-DTRIGA_CUDA=OFF"

for name in ("TRIGA_BUILD", "PYTHONPATH", "TRIGA_MODULE_PATH", "LD_LIBRARY_PATH"):
    os.environ.pop(name, None)


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return unittest.skipIf(missing, f"{missing} not installed")


class InstallTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(scratch.name)
        bands = {"side": 28, "stripe": 28 * 10}  # wide enough to outlast pooling
        write_images("data", 600, **bands)
        write_images("data", 60, prefix="t10k", seed=1, **bands)

    def run_(self, *line, **variables):
        done = subprocess.run(
            line, capture_output=True, text=True, env=os.environ | variables, check=False
        )
        self.assertEqual(done.returncode, 0, f"{line}\n{done.stdout[-3000:]}\n{done.stderr}")
        return done.stdout

    def check_command(self, triga):
        """With two processes where the build has Gloo, whose module it then has to find."""
        train = [triga, "train", "--model", "lenet", "--data", "data", "--json"]
        if (BUILD / "triga-gloo.so").exists():
            train = [triga, "launch", "--nproc-per-node", "2", "--", *train, "--backend", "gloo"]
        self.assertGreater(json.loads(self.run_(*train).splitlines()[-1])["val_accuracy"], 0.9)

    def check_program(self, program, **variables):
        last = self.run_(program, "data", **variables).splitlines()[-1]
        self.assertGreater(float(last.split()[-1].rstrip("%")), 90, last)

    def build_project(self, lines, *options):
        Path("project").mkdir()
        shutil.copy(LENET, "project")
        start = "cmake_minimum_required(VERSION 3.21)\nproject(user LANGUAGES C)\n"
        Path("project/CMakeLists.txt").write_text(start + "\n".join(lines))
        self.run_("cmake", "-G", "Ninja", "-S", "project", "-B", "built", *options)
        self.run_("cmake", "--build", "built")


class Prefix(InstallTest):
    def setUp(self):
        super().setUp()
        self.run_("cmake", "--install", BUILD, "--prefix", "first")
        self.prefix = Path("first").rename("moved here").resolve()
        self.libraries = next(self.prefix.glob("lib*/**/libtriga.so")).parent

    def test_it_is_whole_and_knows_nothing_of_the_build(self):
        for name in (
            "include/triga/triga.h",
            "share/man/man1/triga.1",
            "share/bash-completion/completions/triga",
            "share/zsh/site-functions/_triga",
            "share/fish/vendor_completions.d/triga.fish",
            "share/doc/triga/docs/tutorial.md",
        ):
            self.assertTrue((self.prefix / name).is_file(), name)
        self.assertEqual((self.libraries / "libtriga.so").readlink().name, "libtriga.so.0")
        for path in (*self.prefix.rglob("*.cmake"), *self.prefix.rglob("*.pc")):
            self.assertNotIn(str(ROOT), path.read_text())
        for path in (self.prefix / "bin/triga", *self.prefix.rglob("*.so")):
            self.assertNotIn(str(ROOT), self.run_("readelf", "--dynamic", path))

    def test_the_command_trains_also_through_a_link(self):
        Path("link").symlink_to(self.prefix / "bin/triga")
        self.check_command("./link")

    def test_a_program_is_built_with_pkg_config(self):
        line = 'eval "${CC:-cc} \\"\\$0\\" -o lenet $(pkg-config --cflags --libs triga)"'
        self.run_("sh", "-c", line, LENET, PKG_CONFIG_PATH=str(self.libraries / "pkgconfig"))
        self.check_program("./lenet", LD_LIBRARY_PATH=str(self.libraries))

    def test_programs_are_built_with_find_package(self):
        lines = ["find_package(triga 0.1 REQUIRED)"]
        for kind in ("triga", "static"):
            lines += [f"add_executable({kind} lenet.c)"]
            lines += [f"target_link_libraries({kind} PRIVATE triga::{kind})"]
        self.build_project(lines, f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.check_program("built/triga")
        shutil.rmtree(self.prefix)
        self.check_program("built/static")


class Packages(InstallTest):
    @needs("dpkg-deb", "dpkg-shlibdeps")
    def test_the_deb_trains_and_asks_for_no_optional_library(self):
        self.run_("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", Path.cwd())
        (deb,) = Path().glob("triga_*.deb")
        depends = self.run_("dpkg-deb", "--field", deb, "Depends")
        self.assertIn("libjansson", depends)
        self.assertNotRegex(depends, "mpi|gloo|cud|nccl")
        recommends = self.run_("dpkg-deb", "--field", deb, "Recommends")
        self.assertEqual("gloo" in recommends, (BUILD / "triga-gloo.so").exists())
        self.run_("dpkg-deb", "--extract", deb, "root")
        self.assertTrue(Path("root/usr/share/man/man1/triga.1.gz").is_file())
        self.check_command("root/usr/bin/triga")

    def test_the_wheel_has_the_command_and_the_module(self):
        self.run_(sys.executable, "-m", "venv", "venv")
        self.run_("venv/bin/pip", "wheel", "--no-deps", ROOT, CMAKE_ARGS=WITHOUT_CUDA)
        (wheel,) = Path().glob("triga-*-py3-none-*.whl")
        self.run_("venv/bin/pip", "install", wheel)
        self.check_command("venv/bin/triga")
        source = "import triga; print(triga.fit('lenet', 'data').progress.val_accuracy)"
        self.assertGreater(float(self.run_("venv/bin/python", "-c", source)), 0.9)
        self.assertEqual(len(list(Path("venv").glob("lib/*/site-packages/triga/py.typed"))), 1)

    @needs("git")
    @unittest.skipUnless((ROOT / ".git").exists(), "this is no git checkout")
    def test_a_project_fetches_the_latest_commit_and_installs_none_of_it(self):
        commit = self.run_("git", "-C", ROOT, "rev-parse", "HEAD").strip()
        lines = [
            "include(FetchContent)",
            f'FetchContent_Declare(triga GIT_REPOSITORY "file://{ROOT}" GIT_TAG {commit})',
            "FetchContent_MakeAvailable(triga)",
            "add_executable(lenet lenet.c)",
            "target_link_libraries(lenet PRIVATE triga::triga)",
        ]
        self.build_project(lines, WITHOUT_CUDA)
        self.check_program("built/lenet")
        self.run_("cmake", "--install", "built", "--prefix", "prefix")
        self.assertFalse(Path("prefix").exists())
