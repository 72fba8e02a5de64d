"""Runs the commands and the Python of the README, the tutorial and the Python page, as written."""

import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
from binding import BUILD, ROOT
from PIL import Image

# These build or install triga, which CI does with the same commands.
SETTING_UP = re.compile(r"^(\./run|pip install) .*\n", re.M)


def write_inputs(folder):
    """What the pages take the reader to have. Cats are stripes across, and dogs stripes down."""
    random = np.random.default_rng(0)

    def write_photo(path, is_cat):
        stripes = np.indices((96, 96))[0 if is_cat else 1] // 8 % 2
        pixels = random.integers(0, 100, (96, 96, 3)) + 150 * stripes[..., None]
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(path)

    for index in range(40):
        write_photo(folder / f"photos/{('cat', 'dog')[index % 2]}/{index}.jpg", index % 2 == 0)
    write_photo(folder / "cat.jpg", True)
    rows = (f"{40 + 9 * (i % 2) + i % 5},{('Adelie', 'Gentoo')[i % 2]}\n" for i in range(60))
    (folder / "penguins.csv").write_text("bill_length,species\n" + "".join(rows))
    (folder / "book.txt").write_text("It was a bright day, and the clocks were slow.\n" * 200)


class Pages(unittest.TestCase):
    def follow(self, page):
        """Returns all that its blocks print. Those in Python are one program."""
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        folder, prefix = Path(scratch.name), Path(scratch.name, "prefix")
        write_inputs(folder)
        (folder / "examples").symlink_to(ROOT / "examples")
        install = ["cmake", "--install", BUILD, "--prefix", prefix]
        subprocess.run(install, capture_output=True, check=True)
        libraries = next(prefix.glob("lib*/**/libtriga.so")).parent
        variables = os.environ | {
            "PATH": f"{prefix}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PKG_CONFIG_PATH": f"{libraries}/pkgconfig",
            "LD_LIBRARY_PATH": str(libraries),
        }
        blocks = re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
        shell = "".join(SETTING_UP.sub("", text) for kind, text in blocks if kind == "sh")
        python = "".join(text for kind, text in blocks if kind == "python")
        self.assertTrue(shell or python)
        printed = ""
        for line in ["bash", "-eo", "pipefail", "-c", shell], [sys.executable, "-c", python]:
            done = subprocess.run(
                line, cwd=folder, env=variables, capture_output=True, text=True, check=False
            )
            failure = done.stderr.strip().rpartition("\n")[2]
            if (
                done.returncode != 0
                and re.search("hf:|fashion-mnist", failure)
                and "http" in failure
            ):
                self.skipTest(f"a download failed: {failure}")
            self.assertEqual(done.returncode, 0, done.stderr[-3000:])
            printed += done.stdout
        return printed

    def test_readme(self):
        self.assertRegex(self.follow("README.md"), r"cat\.jpg\s+(cat|dog)\b")

    def test_tutorial(self):
        printed = self.follow("docs/tutorial.md")
        self.assertRegex(printed, r"\ncat\.jpg: cat \(\d+%\)\n")
        self.assertEqual(printed.splitlines()[-2:], ["cat", "cat"])

    def test_python(self):
        self.assertIn("step 100:", self.follow("docs/python.md"))
