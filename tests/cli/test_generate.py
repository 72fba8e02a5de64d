"""`triga generate`."""

import json
import subprocess
from pathlib import Path

from harness import DEADLINE, command
from texts import CAUSAL, CLASSIFY, GPT, GPT_CONFIG, VERSE, TextTest

RANDOM = "generate gpt2-tiny --model-config gpt.json"
LEARN = "--steps 150 --lr 0.01 --batch-size 8"


class Generate(TextTest):
    def test_a_learned_verse_is_continued_in_whole_characters_past_the_positions(self):
        run = self.trained(CAUSAL, LEARN)
        tokens = 3 * len(VERSE.encode()) - len("one")
        line = f"generate {run} --prompt one --temperature 0 --max-tokens {tokens}"
        self.assertEqual(self.triga(line, encoding="utf-8").stdout, 3 * VERSE + "\n")
        for flags in ("", "--devices 2"):
            result = self.result(f"{line} {flags}")
            self.assertEqual((result["text"], result["tokens"]), (3 * VERSE, tokens))
        cut = f"generate {run} --prompt 'one é, two ' --temperature 0 --max-tokens 2"
        self.assertEqual(self.result(cut)["text"], "one é, two \ufffd")

    def test_positions_that_were_never_trained_are_not_used(self):
        run = self.trained(f"{CAUSAL} --seq-len 12", f"{LEARN} --batch-size 24")
        shorter = self.trained(f"train --model {run} --data verse.txt --seq-len 1", "--steps 1")
        prompt = f"--prompt '{VERSE}' --temperature 0 --max-tokens {2 * len(VERSE.encode())}"
        for model in (run, shorter, f"gpt2-tiny --model-config gpt.json --weights {run}"):
            self.assertEqual(self.result(f"generate {model} {prompt}")["text"], 3 * VERSE)

    def test_the_seed_decides_the_draws(self):
        first, again, other = (self.result(f"{RANDOM} --seed {n}")["text"] for n in (1, 1, 2))
        self.assertEqual(first, again)
        self.assertNotEqual(first, other)

    def test_no_control_character_or_broken_one_reaches_the_terminal(self):
        Path("odd.txt").write_text("é\x1b[2J\x07\x9b\t猫\n" * 300, encoding="utf-8")
        run = self.trained(f"{GPT} --data odd.txt", LEARN)
        line = f"generate {run} --prompt '\x1b[2J' --temperature 2 --max-tokens 500"
        exact = self.result(line)["text"]
        self.assertLessEqual(set("\x07\x1b\x9b\n\t\ufffd"), set(exact[4:]))
        done = subprocess.run(command(line), capture_output=True, timeout=DEADLINE, check=True)
        shown = done.stdout.decode()
        self.assertNotRegex(shown, "[\x00-\x08\x0b-\x1f\x7f-\x9f]")
        self.assertEqual(len(shown), len(exact.replace("\r", "")) + 1)

    def test_the_end_of_text_token_ends_a_text_and_begins_one(self):
        Path("abc.txt").write_text("abc<|endoftext|>" * 500)
        run = self.trained(f"{GPT} --data abc.txt", LEARN)
        for prompt, tokens in [("--prompt a", 2), ("--prompt ''", 3), ("", 3)]:
            result = self.result(f"generate {run} {prompt} --top-k 1")
            self.assertEqual(
                [result[key] for key in ("text", "tokens", "end_of_text")], ["abc", tokens, True]
            )

    def test_the_end_of_a_text_is_the_tokenizer_s_however_it_is_spelt(self):
        source = self.trained(CAUSAL)
        for path in Path(source).glob("*token*.json"):
            Path("spelt").mkdir(exist_ok=True)
            Path("spelt", path.name).write_text(path.read_text().replace("<|endoftext|>", "</s>"))
        Path("rows.csv").write_text("text\n" + "abc\n" * 500)
        run = self.trained(f"{GPT} --data rows.csv --tokenizer spelt", LEARN)
        result = self.result(f"generate {run} --top-k 1")
        self.assertEqual((result["text"], result["end_of_text"]), ("abc", True))
        self.assertEqual(json.loads(Path(run, "config.json").read_text())["eos_token_id"], 256)

    def test_tokens_that_only_pad_the_vocabulary_are_left_out(self):
        Path("gpt.json").write_text(json.dumps(GPT_CONFIG | {"vocab_size": 2048}))
        done = self.triga(f"{RANDOM} --seed 2 --prompt a --max-tokens 30 --json")
        result = json.loads(done.stdout)
        self.assertIn("tokenizer lacks", done.stderr)
        self.assertEqual(result["tokens"], 30)
        self.assertLess(len(result["text"]), 15)

    def test_a_long_prompt_is_never_cut_in_silence(self):
        line = f"generate {self.trained(f'{CAUSAL} --seq-len 12')} --prompt"
        self.assertEqual(self.triga(f"{line} {'a' * 12}").stderr, "")
        self.assertIn("only the last 12", self.triga(f"{line} {'a' * 13}").stderr)
        self.refused(f"{line} {'a' * 33}", "--prompt", "32 positions")

    def test_what_cannot_generate_is_refused(self):
        self.refused(f"generate {self.trained(CLASSIFY)}", "cannot generate")
        self.refused("generate lenet", "cannot generate")
        self.refused(f"{RANDOM} --prompt caf\udce9", "--prompt", "UTF-8")
        self.refused(f"{RANDOM} --temperature -1", "--temperature")
