"""Training, scoring and predicting with models of text."""

import json
import math
import os
import struct
import time
from pathlib import Path

from harness import TRAIN, logged, read_config, read_weights, repeatable, write_weights
from texts import (
    BERT,
    CAUSAL,
    CLASSIFY,
    GPT,
    GPT_CONFIG,
    MASKED,
    POSITIONS,
    TextTest,
    reviews,
    write_table,
)

EACH_TASK = (CLASSIFY, MASKED, CAUSAL)
LEARN = "--steps 60 --lr 0.01"


class Recipes(TextTest):
    def test_a_transformer_warms_up_clips_and_spares_its_vectors(self):
        run = self.trained(CLASSIFY, "--steps 20 --lr 0.5e-3")
        config = read_config(run)
        wanted = {"optimizer": "adamw", "schedule": "linear", "warmup": 2, "clip_norm": 1}
        self.assertEqual({key: config[key] for key in wanted}, wanted)
        self.assertEqual((config["weight_decay_on"], config["seq_len"]), ("matrices", POSITIONS))
        self.assert_close(logged(run, "lr")[:2], [0.25e-3, 0.5e-3])

    def test_a_named_optimizer_has_none_of_that(self):
        config = read_config(self.trained(f"{CLASSIFY} --optimizer adamw"))
        self.assertEqual((config["schedule"], config["lr"]), ("constant", 1e-3))
        self.assertFalse({"warmup", "clip_norm", "weight_decay_on"} & set(config))

    def test_decay_on_matrices_leaves_the_vectors_as_without_decay(self):
        step = "--optimizer sgd --steps 1 --lr 0.1"
        flags = ("", "--weight-decay 1 --weight-decay-on matrices", "--weight-decay 1")
        none, some, every = (read_weights(self.train(f"{step} {f}")) for f in flags)
        self.assertEqual((some["bias"], some["weight"]), (none["bias"], every["weight"]))
        self.assertNotEqual(every["bias"], none["bias"])
        self.refused(f"{TRAIN} --optimizer sgd --weight-decay-on matrices", "without decay")

    def test_a_run_s_config_repeats_it(self):
        for line in EACH_TASK:
            with self.subTest(line):
                run = self.trained(line, "--steps 12")
                self.assertEqual(
                    repeatable(self.result(f"train --config {run}")["out"]), repeatable(run)
                )

    def test_a_resumed_run_is_the_same_run_and_may_be_made_longer(self):
        for number, line in enumerate(EACH_TASK):
            with self.subTest(line):
                whole = self.trained(line, "--steps 12")
                job = f"{line} --log-every 1 --out run{number} --resume"
                self.triga(f"{job} --steps 12 --stop-after 5")
                self.assertEqual(self.result(f"{job} --steps 12")["resumed_from"], 5)
                self.assertEqual(read_weights(f"run{number}"), read_weights(whole))
                self.assertEqual(self.result(f"{job} --steps 20")["resumed_from"], 12)

    def test_devices_and_micro_batches_do_not_change_the_result(self):
        for line in EACH_TASK:
            with self.subTest(line):
                one = self.trained(f"{line} --batch-size 7")
                three = self.trained(f"{line} --batch-size 7 --devices 3 --micro-batches 2")
                for key in ("loss", "grad_norm", "val_loss"):
                    self.assert_close(logged(three, key), logged(one, key), 1e-4)

    def test_frozen_tensors_stay_as_they_were_loaded(self):
        start = self.trained(CAUSAL)
        before = read_weights(start)
        after = read_weights(self.trained(f"{CAUSAL} --weights {start} --freeze '*.h.0.*'"))
        for name, values in before.items():
            self.assertEqual(after[name] == values, ".h.0." in name, name)

    def test_class_weights_are_for_classes(self):
        write_table("reviews.tsv", ["sentence", "label"], [*reviews(40), *[("ab", "good")] * 40])
        plain, balanced = (
            self.trained(CLASSIFY),
            self.trained(f"{CLASSIFY} --class-weights balanced"),
        )
        self.assertNotEqual(logged(plain, "grad_norm")[0], logged(balanced, "grad_norm")[0])
        self.refused(f"{CAUSAL} --class-weights balanced", "language model")

    def test_the_best_language_model_is_that_of_the_least_loss(self):
        result = self.result(f"{CAUSAL} --steps 8 --eval-every 1 --keep best --lr 0.3")
        losses = logged(result["out"], "val_loss")
        self.assertEqual(result["best_step"], 1 + losses.index(min(losses)))


class LanguageModels(TextTest):
    def test_perplexity_is_that_of_the_held_out_text(self):
        for line in (CAUSAL, MASKED):
            with self.subTest(line):
                result = self.result(f"{line} --steps 6")
                scores = self.result(f"eval {result['out']}")
                self.assert_close([result["perplexity"]], [math.exp(result["val_loss"])])
                self.assert_close([scores["perplexity"]], [result["perplexity"]], 1e-5)
                self.assertEqual((scores["classes"], scores["recall"]), ([], []))
                text = self.triga(f"eval {result['out']}").stdout
                self.assertRegex(text, r"perplexity +\d")
                self.assertNotIn("recall", text)

    def test_a_new_model_is_as_perplexed_as_there_are_bytes(self):
        scores = self.result("eval gpt2-tiny --model-config gpt.json --data verse.txt")
        self.assert_close([scores["perplexity"]], [257], 0.1)

    def test_a_smoothed_loss_is_not_passed_off_as_perplexity(self):
        result = self.result(f"{CAUSAL} {LEARN} --label-smoothing 0.3")
        self.assertIsNone(result["perplexity"])
        self.assertLess(self.result(f"eval {result['out']}")["loss"], result["val_loss"] - 0.5)

    def test_a_masked_model_gets_a_head_for_labelled_text_and_back(self):
        masked = self.trained(MASKED)
        self.refused(f"predict {masked} 'a text'", "labelled text")
        for model in (masked, f"bert-tiny --model-config bert.json --weights {masked}"):
            tuned = self.trained(f"train --model {model} --data reviews.tsv")
            self.assertEqual(self.result(f"eval {tuned}")["classes"], ["bad", "good"])
        again = self.trained(f"train --model {tuned} --data verse.txt")
        self.assertIn("perplexity", self.result(f"eval {again}"))

    def test_a_masked_model_fills_in_a_mask(self):
        Path("mostly.txt").write_text("qqqqqqqx" * 300)
        run = self.trained(f"{BERT} --data mostly.txt", LEARN)
        self.assertEqual(self.result(f"predict {run} 'qq[MASK]q' --literal")["label"], "q")
        self.refused(f"predict {run} 'a [MASK]' --classes classes.txt", "--classes")

    def test_the_cache_drops_a_corpus_that_has_gone_unused_for_a_month(self):
        def cached_after_reading(path):
            line = f"eval gpt2-tiny --model-config gpt.json --data {path}"
            self.triga(line, env=os.environ | {"XDG_CACHE_HOME": str(Path("cache").resolve())})
            return set(Path("cache/triga/tokens").iterdir())

        for name in "abc":
            Path(name).write_text(name * 9)
        used = cached_after_reading("a")
        both = cached_after_reading("b")
        for path in both:
            os.utime(path, (time.time() - 31 * 86400,) * 2)
        cached_after_reading("a")
        self.assertEqual(cached_after_reading("c") & both, used)


class Mismatches(TextTest):
    def test_weights_that_fit_but_were_made_with_other_settings_get_a_warning(self):
        run = self.trained(CAUSAL)

        def warnings(**changes):
            config = json.dumps(GPT_CONFIG | changes)
            return self.triga(
                f"generate gpt2-tiny --weights {run} --model-config '{config}'"
            ).stderr

        self.assertEqual(warnings(attn_pdrop=0.5, activation_function="gelu_fast"), "")
        self.assertIn('"n_head": 2, and this model has 4', warnings(n_head=4))
        self.assertIn('"gelu_new", and this model has "gelu"', warnings(activation_function="gelu"))
        self.assertIn("layer_norm_epsilon", warnings(layer_norm_epsilon=0.1))

    def test_positions_that_were_never_trained_get_a_warning(self):
        for line in EACH_TASK:
            with self.subTest(line):
                run = self.trained(f"{line} --seq-len 30")
                scoring = f"eval {run} --split all --seq-len"
                self.assertEqual(self.triga(f"{scoring} 30").stderr.count("positions"), 0)
                self.assertIn("first 30 positions", self.triga(f"{scoring} 31").stderr)

    def test_a_regression_from_transformers_is_scored_in_the_target_s_units(self):
        rows = [(text, 10.5 + len(text)) for text, _ in reviews(20)]
        write_table("scores.tsv", ["sentence", "score"], rows)
        run = self.trained(f"{BERT} --data scores.tsv --task regression")
        raw = Path(run, "model.safetensors").read_bytes()
        start = 8 + struct.unpack_from("<Q", raw)[0]
        header = json.dumps(json.loads(raw[8:start]) | {"__metadata__": {"format": "pt"}}).encode()
        Path(run, "model.safetensors").write_bytes(
            struct.pack("<Q", len(header)) + header + raw[start:]
        )
        lines = self.triga(f"predict {run} scores.tsv --json").stdout.splitlines()
        errors = [json.loads(line)["value"] - row[1] for line, row in zip(lines, rows, strict=True)]
        rmse = self.result(f"eval {run} --data scores.tsv --split all")["rmse"]
        self.assert_close([rmse], [math.hypot(*errors) / math.sqrt(len(rows))], 1e-5)


class Classifiers(TextTest):
    def labels(self, line, **options):
        lines = self.triga(f"predict {line} --json", **options).stdout.splitlines()
        return [json.loads(line)["label"] for line in lines]

    def test_texts_lines_and_rows_get_the_labels_that_were_learned(self):
        run = self.trained(CLASSIFY, LEARN)
        self.assertEqual(self.result(f"eval {run}")["accuracy"], 1)
        Path("lines.txt").write_text("abc dd\nzz wxy\n")
        write_table("new.tsv", ["id", "body"], [(1, "abc dd"), (2, "zz wxy")])
        for inputs in ("'abc dd' 'zz wxy'", "lines.txt", "new.tsv --text body --devices 2"):
            self.assertEqual(self.labels(f"{run} {inputs}"), ["good", "bad"])
        for piped in ("abc dd\nzz wxy", "id,sentence\nxyzw,abc dd\nabcd,zz wxy\n"):
            self.assertEqual(self.labels(f"{run} -", input=piped), ["good", "bad"])
        objects = self.triga(f"predict {run} -", status=2, input='{"sentence": "abc"}\n')
        self.assertIn(".jsonl", objects.stderr)
        self.refused(f"predict {run} - -", "twice")
        builtin = f"bert-tiny --model-config bert.json --weights {run}"
        self.assertEqual(self.labels(f"{builtin} lines.txt"), ["good", "bad"])

    def test_labelled_text_under_another_name_is_not_taken_for_prose_in_silence(self):
        rows = [{"text": text, "label": label} for text, label in reviews(40)]
        Path("rows.json").write_text("\n".join(map(json.dumps, rows)))
        run = self.trained(f"{BERT} --data rows.json")
        self.assertEqual(self.result(f"eval {run}")["classes"], ["bad", "good"])
        Path("list.json").write_text(json.dumps(rows))
        self.refused(f"{BERT} --data list.json", "list.json", "on each line")
        Path("shards").mkdir()
        Path("shards/info.json").write_text("[]")
        for path in ("reviews.data", "shards/0.tsv"):
            write_table(path, ["sentence", "label"], reviews(40))
            line = f"{BERT} --data {path.split('/')[0]} --steps 1"
            self.assertIn("read as running text", self.triga(line).stderr)
            self.assertNotIn("read as running text", self.triga(f"{line} --task mlm").stderr)

    def test_a_mistyped_file_name_is_not_classified_in_silence(self):
        run = self.trained(CLASSIFY)
        for name in ("reviws.tsv", "'my reviews.cvs'", "data/new", "'old reviews/'"):
            self.refused(f"predict {run} {name}", "there is no file", "--literal")
        self.refused(f"predict {run} reviews.tsv 'more reviews'", "no file 'more reviews'")
        self.assertIn("no file 'reviews'", self.triga(f"predict {run} reviews").stderr)
        for inputs in (
            "reviews.tsv --literal",
            "'' --literal",
            "- --literal",
            "'bad and/or dull...no'",
            "'it gets 3.5'",
        ):
            done = self.triga(f"predict {run} {inputs}")
            self.assertEqual((len(done.stdout.splitlines()), done.stderr), (1, ""))

    def test_pairs_are_named_either_way_and_their_second_text_counts(self):
        rows = [("q r", text, label) for text, label in reviews(80)]
        write_table("pairs.tsv", ["first", "second", "label"], rows)
        line = f"{BERT} --data pairs.tsv"
        run = self.trained(f"{line} --text first,second", LEARN)
        twice = self.trained(f"{line} --text first --text second", LEARN)
        self.assertEqual(read_weights(twice), read_weights(run))
        self.assertEqual(
            self.labels(f"{run} 'q r' 'q r' --pair 'ab c' --pair 'xy z'"), ["good", "bad"]
        )
        self.refused(f"predict {run} 'q r' 'q r' --pair ab", "once for each")
        self.refused(f"{line} --text first,second,label", "two for pairs")

    def test_a_regression_on_text_has_an_rmse(self):
        rows = [(text, 10.5 + len(text) / 7) for text, _ in reviews(40)]
        write_table("scores.tsv", ["sentence", "score"], rows)
        result = self.result(f"{BERT} --data scores.tsv --target score --task regression --steps 4")
        self.assert_close([self.result(f"eval {result['out']}")["rmse"]], [result["rmse"]], 1e-5)
        self.assertGreater(self.result(f"predict {result['out']} 'a b'")["value"], 10)

    def test_a_run_carries_its_tokenizer_and_inspect_leaves_it_out(self):
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{i}" for i in range(300))]
        Path("vocab.txt").write_text("\n".join(words) + "\n")
        run = self.trained(f"{CLASSIFY} --tokenizer vocab.txt")
        Path("vocab.txt").unlink()
        self.assertEqual(len(self.labels(f"{run} 'w1 w2'")), 1)
        self.assertEqual(self.result(f"inspect {run}")["tensors"][0]["shape"], [len(words), 16])
        self.assertNotIn("w299", self.triga(f"inspect {run} --json").stdout)
        self.assertIn("[batch, sequence, 16]", self.triga(f"inspect {run}").stdout)


class BadInput(TextTest):
    def test_invalid_utf8_is_refused_with_its_place(self):
        Path("broken.txt").write_bytes("é\n".encode() * 200 + b"\xff\xc3(\n" + b"more\n" * 200)
        self.refused(f"{GPT} --data broken.txt", "broken.txt", "UTF-8")
        Path("nul.jsonl").write_text('{"text": "a\\u0000", "label": 1}\n')
        self.refused(f"{BERT} --data nul.jsonl", "line 1", "\\u0000, which is not text")
        self.refused(f"predict {self.trained(CLASSIFY)} 'caf\udce9 noir'", "UTF-8")

    def test_a_missing_column_is_named(self):
        self.refused(f"{CLASSIFY} --text sentense", "sentense", "sentence")
        self.refused(f"{CLASSIFY} --target grade", "grade")
        write_table("other.tsv", ["id", "label"], [(1, "good")])
        self.refused(f"eval {self.trained(CLASSIFY)} --data other.tsv", "other.tsv", "sentence")

    def test_an_unseen_label_is_named(self):
        write_table("other.tsv", ["sentence", "label"], [("a b", "good"), ("c d", "middling")])
        self.refused(f"{CLASSIFY} --val-data other.tsv", "other.tsv", "middling")
        self.refused(f"eval {self.trained(CLASSIFY)} --data other.tsv", "other.tsv", "middling")

    def test_a_length_past_the_positions_is_refused_and_a_long_text_is_cut_with_a_warning(self):
        run = self.trained(CLASSIFY)
        for line in (CLASSIFY, CAUSAL, f"eval {run}", f"predict {run} 'a b'"):
            self.refused(f"{line} --seq-len {POSITIONS + 1}", "--seq-len 33", "32 positions")
        long, cut = (f"predict {run} '{'ab ' * n}' --logits" for n in (500, 10))
        self.assertEqual(self.result(long)["logits"], self.result(cut)["logits"])
        self.assertIn("warning", self.triga(long).stderr)
        self.assertIn("warning", self.triga(f"{CLASSIFY} --seq-len 6 --steps 1").stderr)

    def test_an_unsupported_architecture_is_named(self):
        Path("llama").mkdir()
        config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
        Path("llama/config.json").write_text(json.dumps(config))
        write_weights("llama/model.safetensors", {"lm_head.weight": ([1, 1], [0])})
        for line in ("train --data verse.txt --model", "eval --data verse.txt", "generate"):
            self.refused(f"{line} llama", "llama", "gpt2")
        self.refused(
            "train --model gpt2 --model-config llama/config.json --data verse.txt", "llama"
        )

    def test_what_does_not_suit_the_model_is_refused(self):
        for flag in ("--seq-len 8", "--text a", "--tokenizer bytes", "--task lm"):
            self.refused(f"{TRAIN} {flag}", flag.split()[0], "model of text")
        self.refused(f"{MASKED} --task lm", "bert-tiny")
        self.refused(f"{CAUSAL} --task mlm", "mask")
        self.refused(f"{CAUSAL} --image-size 8", "--image-size")
        self.refused("train --model gpt2 --data verse.txt", "--tokenizer")
        self.refused(f"predict {self.trained(CAUSAL)} 'a b'", "triga generate")
