"""Runs the command as a user would, in a scratch folder, on small generated files."""

import json
import os
import random
import shlex
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

TRIGA = os.environ.get("TRIGA", str(Path(__file__).resolve().parents[2] / "build/triga"))
DEADLINE = 120

os.environ["CUDA_VISIBLE_DEVICES"] = ""  # so that `auto` and `2` are the CPU on any machine
os.environ["TRIGA_ONEDNN"] = "off"  # which has tests of its own

# The folder `data` has this many samples, and no held-out part.
SAMPLES, SIDE, CLASSES = 60, 6, 3
DATA = "--data data --classes classes.txt"
TRAIN = f"train --model linear {DATA}"


def idx(shape, values):
    return struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape) + bytes(values)


def write_images(folder, count, prefix="train", side=SIDE, seed=0, stripe=1):
    """Noise in which each class brightens its own third of the pixels, `stripe` at a time.
    Labels cycle."""
    generator = random.Random(seed)
    labels = [i % CLASSES for i in range(count)]
    pixels = [
        generator.randrange(128) + 100 * (i // stripe % CLASSES == label)
        for label in labels
        for i in range(side * side)
    ]
    Path(folder).mkdir(exist_ok=True)
    Path(folder, f"{prefix}-images-idx3-ubyte").write_bytes(idx((count, side, side), pixels))
    Path(folder, f"{prefix}-labels-idx1-ubyte").write_bytes(idx((count,), labels))


def write_weights(path, tensors, metadata=None):
    """A safetensors file from {name: (shape, values)}."""
    header, body = ({"__metadata__": metadata} if metadata else {}), b""
    for name, (shape, values) in tensors.items():
        data = struct.pack(f"<{len(values)}f", *values)
        offsets = [len(body), len(body) + len(data)]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        body += data
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + body)


def write_linear(path, weight=None, bias=None):
    """Weights for `linear` on the folder `data`; zeros by default."""
    weight = weight or [0] * (CLASSES * SIDE * SIDE)
    bias = bias or [0] * CLASSES
    write_weights(path, {"weight": ([CLASSES, SIDE * SIDE], weight), "bias": ([CLASSES], bias)})


def read_weights(run):
    """{name: values} of a run's model."""
    raw = Path(run, "model.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", raw)[0]
    header = json.loads(raw[8:start])
    header.pop("__metadata__", None)
    spans = {name: entry["data_offsets"] for name, entry in header.items()}
    return {
        name: struct.unpack_from(f"<{(end - begin) // 4}f", raw, start + begin)
        for name, (begin, end) in spans.items()
    }


def read_config(run):
    return json.loads(Path(run, "config.json").read_text())["triga"]


def logged(run, key):
    lines = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return [line[key] for line in lines if key in line]


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def repeatable(run):
    """The contents of a run's folder, without the files that have times in them."""
    timed = ("events.out.tfevents.", "speed.jsonl", "summary.json", "report.html")
    return {name: data for name, data in contents(run).items() if not name.startswith(timed)}


def command(line):
    return [TRIGA, *shlex.split(line)]


class CommandTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(scratch.name)
        write_images("data", SAMPLES)
        Path("classes.txt").write_text("a\nb\nc\n")

    def triga(self, line, status=0, **options):
        options = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "timeout": DEADLINE,
            **options,
        }
        done = subprocess.run(command(line), text=True, check=False, **options)
        if status is not None:
            self.assertEqual(done.returncode, status, f"triga {line}\n{done.stderr}")
        return done

    def result(self, line, **options):
        """The last line of the command's JSON."""
        return json.loads(self.triga(f"{line} --json", **options).stdout.splitlines()[-1])

    def train(self, flags="", base=TRAIN):
        """Trains with every step logged, and returns the new run's folder."""
        return self.result(f"{base} --log-every 1 {flags}")["out"]

    def refused(self, line, *words):
        """Status 2 and one line with the words, no results, and no file or folder touched."""
        before = sorted(Path().rglob("*")), contents(".")
        done = self.triga(line, status=2)
        self.assertEqual(done.stdout, "")
        self.assertRegex(done.stderr, r"\Atriga: error: [^\x00-\x1f]+\n\Z")
        for word in words:
            self.assertIn(word, done.stderr)
        self.assertEqual((sorted(Path().rglob("*")), contents(".")), before)

    def assert_close(self, actual, expected, tolerance=1e-6):
        """Each pair agrees to a tolerance relative to the expected value."""
        self.assertEqual(len(actual), len(expected))
        for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            self.assertLessEqual(
                abs(ours - theirs), tolerance * abs(theirs), f"item {index}: {ours} != {theirs}"
            )
