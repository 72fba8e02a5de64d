"""What holds for every command: the form of flags, help, output and exit statuses."""

import contextlib
import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import termios
import unittest
from pathlib import Path

from harness import DEADLINE, TRAIN, CommandTest, command, read_config, repeatable, write_weights

COMMANDS = ("train", "eval", "predict", "generate", "quantize", "export", "report", "manual")
COMMANDS += ("bench", "devices", "inspect", "plan", "launch", "completion")
ROOT = Path(__file__).resolve().parents[2]


def on_terminal(line, columns=80, **environment):
    """What the command writes to a standard error that is a terminal."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **environment}
    with subprocess.Popen(
        command(line), stdout=subprocess.DEVNULL, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        output = b""
        with contextlib.suppress(OSError):  # how Linux reports the end
            while chunk := os.read(ours, 4096):
                output += chunk
        process.wait(DEADLINE)
    os.close(ours)
    return output.decode()


class Flags(CommandTest):
    def test_a_value_follows_a_space_or_an_equals_sign_and_underscores_are_dashes(self):
        spaced = self.train("--batch-size 7 --steps 2")
        joined = self.train("--batch_size=7 --steps=2")
        self.assertEqual(read_config(spaced)["batch_size"], 7)
        self.assertEqual(repeatable(spaced), repeatable(joined))

    def test_a_mistyped_word_gets_the_nearest_valid_one(self):
        for line, nearest in [
            ("trian", "did you mean train?"),
            (f"{TRAIN} --batchsize 4", "did you mean --batch-size?"),
            (f"{TRAIN} --epoch=4", "did you mean --epochs?"),
            (f"{TRAIN} -lr 0.1", "did you mean --lr?"),
            (f"{TRAIN} --optimizer adamx", "did you mean adam"),
            (f"{TRAIN} --schedule cosin", "did you mean cosine?"),
            (f"{TRAIN} --devices cpo", "cpu"),
            ("train --model lnet --data data", "did you mean lenet?"),
            ("train --model lenet --data fashion-minst", "fashion-mnist"),
            ("eval lnet", "did you mean lenet?"),
            ("inspect lnet", "did you mean lenet?"),
            ("bench lnet", "did you mean lenet?"),
        ]:
            with self.subTest(line):
                self.refused(line, nearest)

    def test_what_is_missing_or_left_over_is_named(self):
        self.refused("", "--help")
        self.refused("train --data data", "--model is missing")
        self.refused("train --model linear", "--data is missing")
        self.refused("inspect", "MODEL is missing")
        self.refused(f"{TRAIN} --lr", "--lr needs a value")
        self.refused(f"{TRAIN} --out --json", "--out needs a value")
        self.refused(f"{TRAIN} --out=", "--out is empty")
        self.refused(f"{TRAIN} extra", "'extra'")
        self.refused("inspect lenet mlp", "'mlp'")
        self.refused("devices --lr 1", "unknown flag --lr", "triga devices --help")

    def test_the_last_of_a_repeated_flag_wins_with_a_warning(self):
        done = self.triga(f"{TRAIN} --steps 5 --steps 2 --out run")
        self.assertIn("warning: --steps is given twice", done.stderr)
        self.assertEqual(read_config("run")["steps"], 2)

    def test_two_dashes_end_the_flags(self):
        write_weights("--help", {"x": ([2], [1, 2])})
        self.assertIn("2 parameters", self.triga("inspect -- --help").stdout)


class Help(CommandTest):
    def test_every_command_has_help_with_an_example_within_80_columns(self):
        overview = self.triga("--help").stdout
        for name in COMMANDS:
            text = self.triga(f"{name} --bogus --help").stdout
            self.assertIn(f"  {name} ", overview)
            self.assertRegex(text, rf"Example:\n  triga {name} ")
            self.assertLessEqual(max(map(len, text.splitlines())), 80)
            self.assertEqual(self.triga(f"help {name}").stdout, text)

    def test_the_version_is_the_header_s(self):
        header = (ROOT / "include/triga/common.h").read_text()
        version = re.search(r'TRGA_VERSION "(.*)"', header)[1]
        self.assertEqual(self.triga("--version").stdout, f"triga {version}\n")


class Output(CommandTest):
    def test_json_is_all_of_standard_output_and_ends_with_the_result(self):
        self.triga(f"{TRAIN} --out run")
        for line, keys in [
            (TRAIN, "steps loss val_loss val_accuracy samples_per_s skipped_steps"),
            ("eval run", "samples loss accuracy macro_f1 recall"),
            ("bench linear --seconds 0.01", "step_ms samples_per_s peak_rss_mib planned_mib"),
            ("devices", "devices backends"),
            ("inspect run", "parameters"),
        ]:
            output = self.triga(f"{line} --json").stdout.splitlines()
            lines = [json.loads(text, parse_constant=self.fail) for text in output]
            for key in keys.split():
                self.assertIsNotNone(lines[-1][key], f"{key} of {line}")

    def test_a_run_begins_with_what_it_resolved_and_a_pipe_gets_plain_lines(self):
        done = self.triga(f"{TRAIN} --optimizer sgd --devices cpu:0-1")
        for words in ("random", "54 samples", "6 samples", "sgd, lr 0.001", "cpu:1", "memory"):
            self.assertIn(words, done.stderr.split("\nepoch 1 ")[0])
        self.assertRegex(done.stderr, r"\nepoch 1  step 1/\d+  loss ")
        self.assertIn("Validation accuracy", done.stdout)
        self.assertNotIn(b"\r", subprocess.check_output(command(TRAIN), stderr=subprocess.STDOUT))
        self.assertNotIn("\x1b", done.stderr + done.stdout)

    def test_a_terminal_gets_a_bar_that_fits_it(self):
        for columns in (20, 50, 100):
            output = on_terminal(TRAIN, columns)
            bars = [text for text in re.split(r"[\r\n]", output) if re.match(r" *\d+% ", text)]
            self.assertLess(max(map(len, bars)), columns)
            self.assertIn("loss", bars[0])
        self.assertRegex(bars[0], r"\[=* *\]  loss .* left .* samples/s")

    def test_colour_is_only_for_a_terminal_that_wants_it(self):
        self.assertIn("\x1b[", on_terminal("trian"))
        self.assertNotIn("\x1b", on_terminal("trian", NO_COLOR="1"))
        self.assertNotIn("\x1b", on_terminal(TRAIN, NO_COLOR="1"))
        self.assertNotIn("\x1b", on_terminal("trian", TERM="dumb"))

    def test_control_characters_from_files_never_reach_the_terminal(self):
        name = "é\x1b[2J\x9b\u202e\x07\nz"
        write_weights("odd.safetensors", {name: ([1], [0])}, {name: name})
        Path("odd.json").write_text(json.dumps({name: 1}))
        for line, status in [
            ("inspect odd.safetensors", 0),
            ("inspect odd.safetensors --json", 0),
            (f"{TRAIN} --weights odd.safetensors", 2),
            (f"{TRAIN} --config odd.json", 2),
        ]:
            done = self.triga(line, status)
            self.assertNotRegex(done.stdout + done.stderr, "[\x1b\x9b\u202e\x07]|\nz")
        self.assertIn("é", self.triga("inspect odd.safetensors").stdout)
        self.assertEqual(self.result("inspect odd.safetensors")["metadata"], {name: name})

    def test_a_folder_whose_name_is_not_utf8_is_written(self):
        self.triga(f"{TRAIN} --json --out caf\udce9")
        self.assertTrue(Path("caf\udce9/model.safetensors").exists())

    @unittest.skipUnless(os.path.exists("/dev/full"), "there is no /dev/full")
    def test_results_that_cannot_be_written_are_a_failure(self):
        with open("/dev/full", "w") as full:
            self.assertIn("standard output", self.triga("devices", 1, stdout=full).stderr)
