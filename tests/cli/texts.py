"""Small generated texts, and transformers small enough to learn them in a moment."""

import json
import random
from pathlib import Path

from harness import CommandTest

POSITIONS = 32
BERT_CONFIG = {
    "model_type": "bert",
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "max_position_embeddings": POSITIONS,
}
GPT_CONFIG = {
    "model_type": "gpt2",
    "n_embd": 32,
    "n_layer": 1,
    "n_head": 2,
    "n_positions": POSITIONS,
}

BERT = "train --model bert-tiny --model-config bert.json"
GPT = "train --model gpt2-tiny --model-config gpt.json"
CLASSIFY = f"{BERT} --data reviews.tsv"
MASKED = f"{BERT} --data verse.txt"
CAUSAL = f"{GPT} --data verse.txt"

VERSE = "one é, two 猫, three 🐎.\n"


def reviews(count, seed=0):
    """Pairs of a text and its label, which the letters of its words give away."""
    generator = random.Random(seed)
    for i in range(count):
        label, letters = [("bad", "wxyz"), ("good", "abcd")][i % 2]
        lengths = [generator.randint(1, 5) for _ in range(generator.randint(2, 4))]
        yield " ".join("".join(generator.choices(letters, k=n)) for n in lengths), label


def write_table(path, header, rows):
    Path(path).write_text("".join("\t".join(map(str, row)) + "\n" for row in [header, *rows]))


class TextTest(CommandTest):
    def setUp(self):
        super().setUp()
        Path("bert.json").write_text(json.dumps(BERT_CONFIG))
        Path("gpt.json").write_text(json.dumps(GPT_CONFIG))
        Path("verse.txt").write_text(VERSE * 100, encoding="utf-8")
        write_table("reviews.tsv", ["sentence", "label"], reviews(80))

    def trained(self, line, flags="--steps 6"):
        return self.train(flags, base=line)
