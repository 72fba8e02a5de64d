"""BERT and GPT-2 against transformers: loading, training, generating and saving."""

import json
import tempfile
import unittest
from pathlib import Path

import torch
import transformers as hf
from binding import (
    ADAMW,
    CLASSIFICATION,
    IGNORE,
    IO_ERROR,
    LM,
    MLM,
    REGRESSION,
    Model,
    TrigaError,
    created,
    model_options,
    trga,
)
from safetensors.torch import load_file, save_file
from test_training import triga
from torch.nn import functional as F

hf.logging.set_verbosity_error()
hf.logging.disable_progress_bar()

WORDS = 97
BERT = {
    "vocab_size": WORDS,
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "intermediate_size": 40,
    "max_position_embeddings": 48,
    "initializer_range": 0.2,
}
GPT2 = {
    "vocab_size": WORDS,
    "n_embd": 24,
    "n_layer": 3,
    "n_head": 3,
    "n_positions": 48,
    "initializer_range": 0.2,
    "bos_token_id": None,
    "eos_token_id": None,
}
CLASSES = {
    CLASSIFICATION: hf.BertForSequenceClassification,
    REGRESSION: hf.BertForSequenceClassification,
    MLM: hf.BertForMaskedLM,
    LM: hf.GPT2LMHeadModel,
}
NO_DROPOUT = {
    "bert": {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0},
    "gpt2": {"embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0},
}
ADAM = {"optimizer": ADAMW, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8}


def small(kind, dropout=False, **settings):
    """A model of transformers in which no bias or norm has its plain initial value."""
    family = kind.config_class.model_type
    sizes = BERT if family == "bert" else GPT2
    model = kind(kind.config_class(**sizes | ({} if dropout else NO_DROPOUT[family]) | settings))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model.eval()


def opened(name, *placement, **options):
    handle = created(trga.model_open, str(name).encode(), model_options(**options))
    return Model(handle, *placement)


def random_batch(task, rows=5, length=13, words=WORDS):
    """Inputs and then the target. The first row is full, and the others of any length."""
    ids = torch.randint(1, words, (rows, length))
    lengths = torch.cat([torch.tensor([length]), torch.randint(2, length, (rows - 1,))])
    real = torch.arange(length) < lengths[:, None]
    if task == LM:
        return [ids * real, ids.roll(-1, 1).where(real, IGNORE)]
    types = (torch.arange(length) >= lengths[:, None] // 2) & real
    hidden = ((torch.rand(rows, length) < 0.3) | (torch.arange(length) == 1)) & real
    target = {
        CLASSIFICATION: torch.randint(2, (rows,)),
        REGRESSION: torch.randn(rows, 1),
        MLM: torch.randint(words, (rows, length)).where(hidden, IGNORE),
    }[task]
    return [ids * real, types.long(), real.long(), target]


def run(model, inputs, **more):
    names = ("input_ids", "token_type_ids", "attention_mask")
    return model(**dict(zip(names, inputs, strict=False)), **more)


def their_loss(model, batch):
    *inputs, target = batch
    if model.config.model_type == "gpt2":  # which would shift the labels again
        return F.cross_entropy(run(model, inputs).logits.flatten(0, 1), target.flatten())
    return run(model, inputs, labels=target).loss


def their_training(model, batches, lr, weight_decay, epsilon=1e-8):
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": weight_decay},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr, eps=epsilon, fused=True)
    losses = []
    for batch in batches:
        loss = their_loss(model, batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        losses.append(loss.item())
    return losses


class TextTest(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def saved(self, model, **options):
        folder = Path(tempfile.mkdtemp(dir=self.root))
        model.save_pretrained(folder, **options)
        return folder

    def assert_close(self, ours, theirs, tolerance=1e-4):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)

    def assert_same_logits(self, ours, theirs, task, tolerance=1e-4):
        inputs = random_batch(task, words=theirs.config.vocab_size)[:-1]
        with torch.no_grad():
            self.assert_close(ours.predict(*inputs), run(theirs, inputs).logits, tolerance)


class Settings(TextTest):
    def test_each_setting_changes_logits_and_gradients_as_in_transformers(self):
        activations = ["gelu", "gelu_new", "relu", "silu", "swish", "tanh", "sigmoid"]
        activations += ["gelu_python", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh"]
        for task, settings in [
            (CLASSIFICATION, {"num_labels": 3, "layer_norm_eps": 0.1, "type_vocab_size": 4}),
            (CLASSIFICATION, {"pad_token_id": 5}),
            (REGRESSION, {"num_labels": 1}),
            (MLM, {"pad_token_id": None}),
            (MLM, {"tie_word_embeddings": False}),
            *((MLM, {"hidden_act": name}) for name in [*activations, "gelu_python_tanh"]),
            (LM, {}),
            (LM, {"n_inner": 10, "activation_function": "relu", "layer_norm_epsilon": 0.1}),
            (LM, {"scale_attn_weights": False}),
            (LM, {"scale_attn_by_inverse_layer_idx": True, "reorder_and_upcast_attn": True}),
            (LM, {"tie_word_embeddings": False}),
        ]:
            with self.subTest(task=task, **settings):
                theirs = small(CLASSES[task], **settings)
                ours = opened(self.saved(theirs))
                self.assert_same_logits(ours, theirs, task)

                batch = random_batch(task)
                loss, gradients = ours.loss_and_gradients(*batch)
                expected = their_loss(theirs, batch)
                expected.backward()
                self.assertAlmostEqual(loss, expected.item(), delta=1e-5 * loss)
                self.assert_close(
                    gradients,
                    {
                        name: torch.zeros_like(p) if p.grad is None else p.grad
                        for name, p in theirs.named_parameters()
                    },
                )

    def test_each_dropout_acts_on_its_own_and_only_in_training(self):
        keys = [(CLASSIFICATION, key) for key in [*NO_DROPOUT["bert"], "classifier_dropout"]]
        for task, key in keys + [(LM, key) for key in NO_DROPOUT["gpt2"]]:
            with self.subTest(key):
                theirs = small(CLASSES[task], **{key: 0.5})
                ours, batch = opened(self.saved(theirs)), random_batch(task)
                self.assert_same_logits(ours, theirs, task)
                (loss,) = ours.train([batch], lr=0.1)
                self.assertNotAlmostEqual(loss, their_loss(theirs, batch).item(), delta=1e-4)

    def test_new_weights_are_drawn_as_in_transformers(self):
        for task, sizes in [
            (CLASSIFICATION, BERT | {"hidden_size": 384, "pad_token_id": 3}),
            (MLM, BERT | {"hidden_size": 384}),
            (LM, GPT2 | {"n_embd": 192}),
        ]:
            theirs = CLASSES[task](CLASSES[task].config_class(**sizes))
            config = theirs.config.to_json_string(use_diff=False).encode()
            weights = opened(theirs.config.model_type, task=task, config=config).weights()
            self.assertEqual(weights.keys(), dict(theirs.named_parameters()).keys())
            for name, expected in theirs.named_parameters():
                with self.subTest(name, task=task):
                    self.assert_close(weights[name].mean(), expected.mean(), 0.04)
                    torch.testing.assert_close(
                        weights[name].std(), expected.std(), rtol=0.15, atol=0
                    )
                    self.assertTrue(
                        torch.equal((weights[name] == 0).all(-1), (expected == 0).all(-1))
                    )

    def test_the_usual_settings_are_those_of_transformers(self):
        for name, config in [("bert", hf.BertConfig()), ("gpt2", hf.GPT2Config())]:
            model = opened(name)
            settings = json.loads(trga.model_metadata(model.handle, b"triga.config"))["settings"]
            self.assertEqual(settings, {key: getattr(config, key) for key in settings})


class Checkpoints(TextTest):
    def rewritten(self, model, change):
        """A folder with the state dict, tied copies and all, after `change`, from torch.save."""
        folder = self.saved(model)
        (folder / "model.safetensors").unlink()
        torch.save(change(dict(model.state_dict())), folder / "pytorch_model.bin")
        return folder

    def test_shards_and_half_precision(self):
        theirs = small(CLASSES[MLM])
        folder = self.saved(theirs.half(), max_shard_size="8KB")
        self.assertGreater(len(list(folder.glob("*.safetensors"))), 2)
        self.assert_same_logits(opened(folder), theirs.float(), MLM)

    def test_an_old_bert_with_both_pretraining_heads_is_a_masked_language_model(self):
        def age(tensors):
            old = {
                name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
                for name, tensor in tensors.items()
            }
            return old | {"bert.embeddings.position_ids": torch.arange(48)[None]}

        both = small(hf.BertForPreTraining)
        folder = self.rewritten(both, age)
        (folder / "config.json").write_text(json.dumps(BERT | {"type_vocab_size": 2}))
        self.assert_same_logits(opened(folder), CLASSES[MLM].from_pretrained(self.saved(both)), MLM)

    def test_gpt2_with_mask_buffers_and_with_any_prefix(self):
        theirs = small(CLASSES[LM])
        buffers = {
            "transformer.h.0.attn.bias": torch.ones(1, 1, 48, 48, dtype=torch.bool).tril(),
            "transformer.h.0.attn.masked_bias": torch.tensor(-1e4),
        }
        for rename in [
            lambda name: name,
            lambda name: name.removeprefix("transformer."),
            lambda name: f"module.transformer.{name}",
        ]:
            folder = self.rewritten(
                theirs, lambda tensors, f=rename: {f(k): v for k, v in (tensors | buffers).items()}
            )
            self.assert_same_logits(opened(folder), theirs, LM)

    def test_a_tied_weight_may_be_under_either_name_but_its_copies_must_agree(self):
        for task, original, copy in [
            (LM, "transformer.wte.weight", "lm_head.weight"),
            (MLM, "bert.embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"),
            (MLM, "cls.predictions.bias", "cls.predictions.decoder.bias"),
        ]:
            theirs = small(CLASSES[task])
            folder = self.rewritten(
                theirs,
                lambda tensors, gone=original: {k: v for k, v in tensors.items() if k != gone},
            )
            self.assert_same_logits(opened(folder), theirs, task)
            folder = self.rewritten(theirs, lambda tensors, k=copy: tensors | {k: tensors[k] + 1})
            with self.assertRaisesRegex(TrigaError, f"{copy} differs from {original}"):
                opened(folder)

    def test_another_task_s_checkpoint_gives_its_trunk_only_when_asked(self):
        for kind, task in [
            (hf.BertModel, CLASSIFICATION),
            (hf.BertForPreTraining, REGRESSION),
            (hf.BertForMaskedLM, CLASSIFICATION),
            (hf.BertForTokenClassification, CLASSIFICATION),
            (hf.BertForQuestionAnswering, CLASSIFICATION),
            (hf.BertForSequenceClassification, MLM),
        ]:
            with self.subTest(kind.__name__):
                theirs = small(kind)
                folder = self.saved(theirs)
                with self.assertRaisesRegex(TrigaError, "no trained head for the task"):
                    opened(folder, task=task)
                weights = opened(folder, task=task, replace_head=True).weights()
                for name, tensor in theirs.base_model.named_parameters(prefix="bert"):
                    if task != MLM or "pooler" not in name:
                        self.assert_close(weights[name], tensor, 0)
                bias = weights["cls.predictions.bias" if task == MLM else "classifier.bias"]
                self.assertFalse(bias.any())

    def test_half_a_head_is_a_damaged_file_and_not_another_task(self):
        folder = self.saved(small(CLASSES[MLM]))
        tensors = load_file(folder / "model.safetensors")
        del tensors["cls.predictions.transform.dense.bias"]
        save_file(tensors, folder / "model.safetensors")
        with self.assertRaisesRegex(TrigaError, "missing cls.predictions.transform.dense.bias"):
            opened(folder, replace_head=True)

    def test_class_names_come_from_id2label_unless_they_are_placeholders(self):
        for labels, expected in [({1: "good", 0: "bad"}, b"good"), (None, None)]:
            model = opened(self.saved(small(CLASSES[CLASSIFICATION], id2label=labels)))
            self.assertEqual(trga.model_class_name(model.handle, 1), expected)

    def test_other_architectures_are_refused_by_name(self):
        roberta = hf.RobertaForMaskedLM(hf.RobertaConfig(**BERT))
        with self.assertRaisesRegex(TrigaError, 'its architecture is "RobertaForMaskedLM"'):
            opened(self.saved(roberta))
        with self.assertRaisesRegex(TrigaError, '"is_decoder" must be false'):
            opened(self.saved(small(hf.BertLMHeadModel, is_decoder=True)))


class Training(TextTest):
    def test_adamw_decays_matrices_only_as_torch_s_parameter_groups_do(self):
        # A key's bias has a gradient of pure rounding, which the usual epsilon would magnify.
        rule = {"lr": 1e-2, "weight_decay": 0.5, "epsilon": 1e-4}
        for task in (CLASSIFICATION, MLM, LM):
            with self.subTest(task=task):
                theirs = small(CLASSES[task])
                ours = opened(self.saved(theirs))
                batches = [random_batch(task, length=length) for length in (13, 7, 20, 13, 9)]
                losses = ours.train(batches, **ADAM | rule, decay_matrices_only=True)
                self.assert_close(losses, their_training(theirs, batches, **rule))
                self.assert_close(ours.weights(), dict(theirs.named_parameters()))

    def test_three_devices_with_uneven_micro_batches_equal_one(self):
        for task in (MLM, LM):
            for dropout in (False, True):
                with self.subTest(task=task, dropout=dropout):
                    theirs = small(CLASSES[task], dropout)
                    folder = self.saved(theirs)
                    batches = [random_batch(task, rows=11) for _ in range(5)]
                    batches[1][-1][:4] = IGNORE  # some devices have nothing to learn from
                    one, three = opened(folder), opened(folder, "cpu:0-2", 3)
                    rule = {"lr": 0.1, "momentum": 0.9, "clip_norm": 1}
                    losses = one.train(batches, **rule)
                    self.assert_close(three.train(batches, **rule), losses)
                    self.assert_close(three.weights(), one.weights())
                    if not dropout:
                        self.assert_close(losses[0], their_loss(theirs, batches[0]).item())

    def test_padding_changes_nothing_even_with_dropout(self):
        for task in (CLASSIFICATION, MLM, LM):
            with self.subTest(task=task):
                folder = self.saved(small(CLASSES[task], dropout=True))
                *inputs, target = random_batch(task)
                padded = [F.pad(inputs[0], (0, 19), value=7)]
                padded += [F.pad(tensor, (0, 19)) for tensor in inputs[1:]]
                padded += [target if target.dim() == 1 else F.pad(target, (0, 19), value=IGNORE)]
                self.assert_close(
                    opened(folder).loss_and_gradients(*padded),
                    opened(folder).loss_and_gradients(*inputs, target),
                    1e-5,
                )


class Generating(TextTest):
    def test_the_likeliest_tokens_are_those_of_transformers(self):
        theirs = small(CLASSES[LM], scale_attn_by_inverse_layer_idx=True, initializer_range=0.5)
        ours = opened(self.saved(theirs))
        for length in (1, 5, 17):
            prompt = torch.randint(WORDS, (1, length))
            expected = theirs.generate(prompt, max_length=48, do_sample=False)[0, length:].tolist()
            self.assertGreater(len(set(expected)), 3)
            self.assertEqual(ours.generate(prompt[0].tolist(), 48 - length), expected)


class RunFolders(TextTest):
    TEXT = "Café, naïve — the quick brown fox!"

    def setUp(self):
        super().setUp()
        (self.root / "play.txt").write_text(f"{self.TEXT}\n" * 200)
        rows = [
            f"{'good' if i % 2 else 'awful'} film {i},{('no', 'yes')[i % 2]},{i / 7}"
            for i in range(40)
        ]
        (self.root / "reviews.csv").write_text("\n".join(["text,verdict,score", *rows]))

    def trained(self, flags, auto, task):
        triga(f"train {flags} --steps 2 --batch-size 4 --out run --overwrite", self.root)
        folder = self.root / "run"
        theirs, report = auto.from_pretrained(folder, output_loading_info=True)
        self.assertEqual({key: found for key, found in report.items() if found}, {})
        self.assert_same_logits(opened(folder), theirs, task)
        self.assertEqual(json.loads((folder / "config.json").read_text())["triga"]["steps"], 2)
        return theirs, hf.AutoTokenizer.from_pretrained(folder)

    def test_a_language_model_loads_in_transformers_with_its_tokenizer(self):
        flags = "--model gpt2-tiny --data play.txt --seq-len 16"
        theirs, tokenizer = self.trained(flags, hf.AutoModelForCausalLM, LM)
        self.assertEqual(tokenizer(self.TEXT).input_ids, list(self.TEXT.encode()))
        self.assertEqual(tokenizer.eos_token_id, theirs.config.eos_token_id)

    def test_a_masked_model_and_then_a_classifier_of_it_load_in_transformers(self):
        flags = "--model bert-tiny --task mlm --data play.txt --seq-len 16"
        theirs, tokenizer = self.trained(flags, hf.AutoModelForMaskedLM, MLM)
        self.assertEqual(tokenizer.pad_token_id, theirs.config.pad_token_id)
        self.assertEqual(tokenizer.mask_token, "[MASK]")
        (self.root / "run").rename(self.root / "masked")

        flags = "--model masked --data reviews.csv --text text --target verdict"
        theirs, tokenizer = self.trained(
            flags, hf.AutoModelForSequenceClassification, CLASSIFICATION
        )
        self.assertEqual(theirs.config.id2label, {0: "no", 1: "yes"})
        (self.root / "one.csv").write_text("text\ngood film\n")
        ours = triga("predict run one.csv --logits", self.root)["logits"]
        self.assert_close(
            ours, theirs(**tokenizer("good film", return_tensors="pt")).logits[0].tolist()
        )

    def test_a_regression_loads_in_transformers(self):
        flags = "--model bert-tiny --task regression --data reviews.csv --text text --target score"
        theirs, _ = self.trained(flags, hf.AutoModelForSequenceClassification, REGRESSION)
        self.assertEqual((theirs.config.problem_type, theirs.config.num_labels), ("regression", 1))


class Published(TextTest):
    """The two originals, at full size."""

    def both(self, name, task):
        """Each from the Hub's files, with a config that has no dropout."""
        try:
            ours = opened(f"hf:{name}")
            theirs = CLASSES[task].from_pretrained(
                name, **NO_DROPOUT["gpt2" if task == LM else "bert"]
            )
        except (TrigaError, OSError) as error:
            if isinstance(error, TrigaError) and error.status != IO_ERROR:
                raise
            self.skipTest(f"the Hub cannot be reached: {error}")
        return ours, theirs

    def assert_same_training(self, name, theirs, task):
        config = theirs.config.to_json_string().encode()
        ours = opened(theirs.config.model_type, task=task, config=config)
        trga.model_load(ours.handle, f"hf:{name}".encode())
        batches = [random_batch(task, 2, 12, theirs.config.vocab_size) for _ in range(5)]
        rule = {"lr": 2e-5, "weight_decay": 0.01}
        losses = ours.train(batches, **ADAM, **rule, decay_matrices_only=True)
        del ours
        self.assert_close(losses, their_training(theirs, batches, **rule), 1e-3)

    def test_bert_base_uncased(self):
        name = "google-bert/bert-base-uncased"
        ours, theirs = self.both(name, MLM)
        self.assert_same_logits(ours, theirs, MLM, 1e-3)
        del ours
        self.assert_same_training(name, theirs, MLM)

    def test_gpt2(self):
        name = "openai-community/gpt2"
        ours, theirs = self.both(name, LM)
        self.assert_same_logits(ours, theirs, LM, 1e-3)
        prompt = hf.AutoTokenizer.from_pretrained(name)(
            "In a shocking finding,", return_tensors="pt"
        )
        expected = theirs.generate(**prompt, max_new_tokens=20, do_sample=False)[0, -20:].tolist()
        self.assertEqual(ours.generate(prompt.input_ids[0].tolist(), 20), expected)
        del ours
        self.assert_same_training(name, theirs, LM)
