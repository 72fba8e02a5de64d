"""Tokenizers against the tokenizers package, with the real ones from the hub."""

import copy
import ctypes
import json
import random
import shutil
import tempfile
import unicodedata
import unittest
from ctypes import POINTER, byref, c_bool, c_char_p, c_int64, c_size_t, c_void_p
from pathlib import Path

from binding import BUILD, TrigaError, versioned
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Tokenizer, processors

BERT, CASED, GPT2 = (
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "openai-community/gpt2",
)
MULTILINGUAL = "google-bert/bert-base-multilingual-cased"

TEXTS = [
    "",
    " ",
    "Hello, World! It's 3.14159; they'll've DON'T 'tis ''s",
    "Caf\u00e9 nai\u0308ve \u00c5ngstr\u00f6m \u0130stanbul",
    "\u1e9e\u00df \u039f\u0394\u03a5\u03a3 \ufb01",
    "\u4f60\u597d\uff0c\u4e16\u754c\u3002\u304c\u304e \ud55c\uad6d\uc5b4",
    "\uf900 \U0002b820\U0002b920",
    "\U0001f600\U0001f468\u200d\U0001f469\u200d\U0001f467 \u2764\ufe0f \U0001f1ef\U0001f1f5",
    "a\x00b\x01c\x0bd\x1ce\x7ff\x85g\u00adh\u200bi\ufffdj\u180ek\ue000",
    "  two  spaces \t\n\n tabs\r\n\u00a0\u2028\u3000 end  ",
    "[CLS] [MASK][SEP]x[mask] [MASK <|endoftext|> a<|endoftext|>b <|endoftext",
    "a" * 100 + " " + "a" * 101 + " " + "\u00e9" * 100 + " " + "ab" * 5000,
    "\u0939\u093f\u0928\u094d\u0926\u0940 \u0627\u0644\u0639\u064e\u0631\u0628 \u0e19\u0e49\u0e33",
]


class Tokens(ctypes.Structure):
    _fields_ = (
        ("count", c_int64),
        ("ids", POINTER(c_int64)),
        ("type_ids", POINTER(c_int64)),
        ("dropped", c_int64),
    )


encode_options = versioned(
    pair=c_char_p, pair_length=c_size_t, most_tokens=c_int64, no_special_tokens=c_bool
)
library = ctypes.CDLL(str(BUILD / "libtriga.so"))
library.trga_error_message.restype = c_char_p
library.trga_tokenizer_size.restype = c_int64


def check(status):
    if status != 0:
        raise TrigaError(library.trga_error_message().decode())


class Ours:
    def __init__(self, source):
        self.handle = c_void_p()
        check(library.trga_tokenizer_open(byref(self.handle), str(source).encode()))

    def close(self):
        library.trga_tokenizer_free(self.handle)

    def encode(self, text, pair=None, **options):
        """The ids and the type ids."""
        if pair is not None:
            options |= {"pair": pair.encode(), "pair_length": len(pair.encode())}
        data, result = text.encode(), POINTER(Tokens)()
        check(
            library.trga_tokenizer_encode(
                byref(result), self.handle, data, c_size_t(len(data)), encode_options(**options)
            )
        )
        tokens = result.contents
        return tokens.ids[: tokens.count], tokens.type_ids[: tokens.count]

    def decode(self, ids):
        text, length, values = c_void_p(), c_size_t(), (c_int64 * len(ids))(*ids)
        check(
            library.trga_tokenizer_decode(
                byref(text), byref(length), self.handle, values, c_int64(len(ids))
            )
        )
        return ctypes.string_at(text, length.value).decode()


def random_texts(count, extra=()):
    """Of characters whose category has not changed since Unicode 3.2, so no table's age matters."""
    settled = [
        c
        for c in map(chr, range(0x20000))
        if unicodedata.ucd_3_2_0.category(c) == unicodedata.category(c) not in ("Cn", "Cs")
    ]
    marks = [c for c in settled if unicodedata.combining(c)]
    common = [*"   \n\t'aest.1", "'ll", " the", "ing", "[SEP]", "<|endoftext|>", *extra]
    pools = [settled, settled[:0x600], marks, common, common]
    rng = random.Random(4)
    return [
        "".join(rng.choice(rng.choice(pools)) for _ in range(rng.randrange(30)))
        for _ in range(count)
    ]


class Tokenizers(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def fetch(self, model, name="tokenizer.json"):
        try:
            return hf_hub_download(model, name)
        except OSError as error:
            raise unittest.SkipTest(f"{model} cannot be had: {error}") from error

    def open(self, source):
        ours = Ours(source)
        self.addCleanup(ours.close)
        return ours

    def open_copy(self, theirs):
        theirs.save(str(self.folder / "tokenizer.json"))
        return self.open(self.folder)

    def assert_same(self, ours, theirs, texts):
        self.assertEqual(library.trga_tokenizer_size(ours.handle), theirs.get_vocab_size())
        for text, pair in zip(texts, reversed(texts), strict=True):
            self.assertEqual(ours.encode(text)[0], theirs.encode(text).ids, ascii(text))
            for framed in (True, False):
                expected = theirs.encode(text, pair, add_special_tokens=framed)
                actual = ours.encode(text, pair, no_special_tokens=not framed)
                self.assertEqual(actual, (expected.ids, expected.type_ids), ascii((text, pair)))

    def test_the_hubs_tokenizers_give_the_same_ids(self):
        texts = TEXTS + random_texts(1500)
        for model in (BERT, CASED, MULTILINGUAL, GPT2):
            with self.subTest(model):
                theirs = Tokenizer.from_file(self.fetch(model))
                self.assert_same(self.open(f"hf:{model}"), theirs, texts)

    def test_the_older_files_give_the_same_ids(self):
        texts = TEXTS + random_texts(300)
        for model in (BERT, CASED, MULTILINGUAL, GPT2):
            with self.subTest(model):
                folder = self.folder / model
                folder.mkdir(parents=True)
                names = ["vocab.json", "merges.txt"] if model == GPT2 else ["vocab.txt"]
                for name in [*names, "tokenizer_config.json"]:
                    shutil.copy(self.fetch(model, name), folder)
                self.assert_same(self.open(folder), Tokenizer.from_file(self.fetch(model)), texts)

    def test_any_ids_decode_to_the_same_text(self):
        rng = random.Random(5)
        for model in (BERT, GPT2):
            theirs = Tokenizer.from_file(self.fetch(model))
            ours = self.open(self.fetch(model))
            for limit in (256, 1200, theirs.get_vocab_size()) * 300:
                ids = [rng.randrange(limit) for _ in range(rng.randrange(12))]
                self.assertEqual(ours.decode(ids), theirs.decode(ids, skip_special_tokens=False))

    def test_truncation_is_longest_first(self):
        theirs = Tokenizer.from_file(self.fetch(BERT))
        ours = self.open(self.fetch(BERT))
        for most in range(4, 14):
            theirs.enable_truncation(most)
            for first in range(10):
                for pair in (None, *("b " * second for second in range(10))):
                    expected = theirs.encode("a " * first, pair)
                    actual = ours.encode("a " * first, pair, most_tokens=most)
                    self.assertEqual(actual, (expected.ids, expected.type_ids), (most, first, pair))

    def test_each_option_of_the_normalizer_is_followed(self):
        original = json.loads(Path(self.fetch(BERT)).read_text(encoding="utf-8"))
        texts = TEXTS + random_texts(300)
        for key in ("clean_text", "handle_chinese_chars", "strip_accents", "lowercase"):
            with self.subTest(key):
                document = copy.deepcopy(original)
                document["normalizer"] |= {"strip_accents": True, key: False}
                theirs = Tokenizer.from_str(json.dumps(document))
                self.assert_same(self.open_copy(theirs), theirs, texts)

    def test_added_tokens_match_in_the_same_places(self):
        added = ["Tr\u00edga", "New York", "New", AddedToken("<l>", lstrip=True)]
        added += [AddedToken("<r>", rstrip=True, normalized=False)]
        texts = random_texts(600, ["triga", "NEW YORK", *map(str, added)])
        for model in (BERT, GPT2):
            with self.subTest(model):
                theirs = Tokenizer.from_file(self.fetch(model))
                theirs.add_tokens(added)
                self.assert_same(self.open_copy(theirs), theirs, texts)

    def test_a_prefix_space_and_robertas_frame_are_followed(self):
        theirs = Tokenizer.from_file(self.fetch(GPT2))
        theirs.add_special_tokens(["<s>", "</s>"])
        theirs.pre_tokenizer.add_prefix_space = True
        theirs.post_processor = processors.RobertaProcessing(("</s>", 50258), ("<s>", 50257))
        self.assert_same(self.open_copy(theirs), theirs, TEXTS + random_texts(300))
