"""The man page, the command reference and the shells' completions."""

import re
import shutil
import subprocess
import unittest
from pathlib import Path

from harness import CommandTest

DOCS = Path(__file__).resolve().parents[2] / "docs"


def needs(program):
    return unittest.skipUnless(shutil.which(program), f"{program} is not installed")


def output(*line):
    return subprocess.run(line, capture_output=True, text=True, check=True).stdout


class Manual(CommandTest):
    def test_the_reference_in_the_docs_is_current(self):
        self.assertEqual(
            (DOCS / "commands.md").read_text(),
            self.triga("manual --format markdown").stdout,
            "run ./run docs",
        )

    @needs("groff")
    def test_the_man_page_has_every_command_and_flag_and_no_warning(self):
        Path("triga.1").write_text(self.triga("manual").stdout)
        line = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "triga.1"]
        page = subprocess.run(line, capture_output=True, text=True, check=True)
        self.assertEqual(page.stderr, "")
        for name in re.findall(r"^  (\w+)  +[A-Z]", self.triga("--help").stdout, re.M):
            self.assertIn(f"triga {name}", page.stdout)
            for flag in re.findall(r"^  (--[\w-]+)", self.triga(f"{name} --help").stdout, re.M):
                self.assertRegex(page.stdout, rf"\n +{flag}\s")


class Completion(CommandTest):
    CASES = (
        ("qu", ["quantize"]),
        ("train --preci", ["--precision"]),
        ("train --optimizer ad", ["adam", "adamw"]),
        ("train --model len", ["lenet"]),
        ("train --classes cla", ["classes.txt"]),
        ("train --lr cla", []),
        ("bench resnet5", ["resnet50"]),
    )

    def script(self, shell):
        Path("script").write_text(self.triga(f"completion {shell}").stdout)

    @needs("bash")
    def test_bash(self):
        self.script("bash")
        driver = "source ./script; COMP_WORDS=(triga $1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); "
        driver += '_triga; echo "${COMPREPLY[@]}"'
        for words, expected in (*self.CASES, ("train --keep = b", ["best"])):
            self.assertEqual(output("bash", "-c", driver, "-", words).split(), expected, words)

    @needs("fish")
    def test_fish(self):
        self.script("fish")
        for words, expected in self.CASES:
            lines = output("fish", "-N", "-c", f"source ./script; complete -C 'triga {words}'")
            offered = [line.split("\t")[0] for line in lines.splitlines()]
            self.assertEqual(offered, expected, words)

    @needs("zsh")
    def test_zsh(self):
        self.script("zsh")
        driver = """
            zmodload zsh/zpty
            zpty shell zsh -f
            zpty -w shell 'autoload compinit; compinit -uD; source ./script'
            zpty -w shell 'triga() { print -r -- "<$*" ">"; }'
            zpty -w shell "triga $1"$'\\t'
            zpty -r shell said '*<[a-z]* >*'
            print -r -- ${said##*<}
        """
        for words, (word, *others) in (case for case in self.CASES if case[1]):
            if not others:
                completed = output("zsh", "-f", "-c", driver, "-", words).split()[-2]
                self.assertEqual(completed.rstrip("="), word)

    def test_another_shell_is_refused(self):
        self.refused("completion bsh", "did you mean bash?")
