"""`triga export`: what it writes and refuses. tests/parity runs the results."""

import json
import resource
import signal
import struct
from pathlib import Path

from harness import DATA, CommandTest, contents, read_weights, write_linear


def header_of(path):
    raw = Path(path).read_bytes()
    return json.loads(raw[8 : 8 + struct.unpack_from("<Q", raw)[0]])


def with_small_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))


class Export(CommandTest):
    def test_onnx_has_the_weights_and_what_describes_them_and_repeats(self):
        run = self.train()
        result = self.result(f"export {run} --out new/folder/a.onnx")
        self.assertEqual(result, {"path": "new/folder/a.onnx", "format": "onnx"})
        written = Path(result["path"]).read_bytes()
        weight = read_weights(run)["weight"]
        self.assertIn(struct.pack(f"<{len(weight)}f", *weight), written)
        saved = header_of(f"{run}/model.safetensors")["__metadata__"]
        for key in ("triga.class_names", "triga.preprocessing", "triga.config"):
            self.assertIn(saved[key].encode(), written)
        self.triga(f"export {run} --format onnx --out b")
        self.assertEqual(Path("b").read_bytes(), written)

    def test_safetensors_in_each_precision_is_a_model_again(self):
        run = self.train()
        loss = self.result(f"eval {run} --split all")["loss"]
        for name, dtype, tolerance in [
            ("fp32", "F32", 0),
            ("fp16", "F16", 1e-3),
            ("bf16", "BF16", 1e-2),
        ]:
            self.triga(f"export {run} --precision {name} --out {name}.safetensors")
            self.assertEqual(header_of(f"{name}.safetensors")["weight"]["dtype"], dtype)
            self.assert_close(
                [self.result(f"eval {name}.safetensors {DATA}")["loss"]], [loss], tolerance
            )

    def test_a_weight_that_fp16_cannot_hold_is_named(self):
        run = self.train()
        write_linear("w.safetensors", bias=[0, 70000, 0])
        line = f"export {run} --weights w.safetensors --out new/half.safetensors --precision"
        self.refused(f"{line} fp16", "bias has 70000", "bf16")
        self.triga(f"{line} bf16")

    def test_a_model_of_text_needs_no_tokenizer(self):
        config = json.dumps({"n_embd": 4, "n_layer": 1, "n_head": 1, "n_positions": 4})
        done = self.triga(f"export gpt2 --model-config '{config}' --out a.onnx")
        self.assertIn("random weights", done.stderr)

    def test_nothing_is_replaced_unasked_and_never_the_source(self):
        run = self.train()
        Path("a.onnx").write_text("old")
        Path("b.onnx.data").write_text("old")
        self.refused(f"export {run} --out a.onnx", "a.onnx", "--overwrite")
        self.refused(f"export {run} --out b.onnx", "b.onnx.data", "--overwrite")
        self.refused(f"export {run} --format stablehlo --out data", "data", "--overwrite")
        self.refused(f"export {run} --out {run}/model.safetensors --overwrite", "is exported")
        self.refused(
            f"export linear --weights {run} --out {run}/model.safetensors --overwrite",
            "is exported",
        )
        self.refused(f"export {run} --format stablehlo --out {run} --overwrite", "is exported")
        self.refused(f"export lenet --format stablehlo --out {run} --overwrite", "would be lost")
        self.triga(f"export {run} --out a.onnx --overwrite")
        self.assertIn(b"Gemm", Path("a.onnx").read_bytes())

    def test_a_write_that_fails_leaves_what_was_there(self):
        run = self.train()
        for name in ("a.onnx", "a.safetensors"):
            Path(name).write_text("old")
            before = contents(".")
            for out in (name, f"new/{name}"):
                line = f"export {run} --out {out} --overwrite"
                self.assertIn(out, self.triga(line, status=1, preexec_fn=with_small_disk).stderr)
            self.assertEqual(contents("."), before)
            self.assertFalse(Path("new").exists())

    def test_flags_that_do_nothing_or_contradict_are_refused(self):
        for flags, *words in [
            ("", "--out is missing"),
            ("--out a", "--format"),
            ("--out a.onnx --format safetensors", "contradict"),
            ("--out data --format onnx", "is a folder"),
            ("--out classes.txt --format stablehlo", "is a file"),
            ("--out classes.txt/a.onnx", "cannot write"),
            ("--out a.onnx --precision bf16", "--precision bf16", "onnx"),
            ("--out a.onnx --batch-size 4", "--batch-size", "stablehlo"),
            ("--out a.safetensors --lr 0.1", "--lr", "safetensors"),
            ("--out a --format stablehlo --precision fp16", "bf16"),
            ("--out a --format stablehlo --seq-len 4", "--seq-len", "text"),
            ("--out a --format stablehlo --schedule cosine", "--steps"),
            ("--out a --format stablehlo --optimizer adam --momentum 0.9", "--momentum"),
        ]:
            self.refused(f"export lenet {flags}", *words)
        self.refused("export lente --out a.onnx", "did you mean lenet")

    def test_the_training_step_is_the_run_s_own_until_a_flag_changes_it(self):
        recipe = (
            "--optimizer sgd --lr 0.5 --momentum 0.9 --batch-size 7 --steps 9 --schedule linear"
            " --warmup 2 --label-smoothing 0.1 --freeze bias"
        )
        run = self.train(recipe)
        self.triga(f"export {run} --out bare.safetensors")

        def step(line):
            self.triga(f"export {line} --format stablehlo --out step --overwrite")
            return Path("step/train_step.mlir").read_text()

        own = step(run)
        self.assertEqual(step(f"bare.safetensors {recipe}"), own)
        self.assertEqual(step(f"{run}/model.safetensors"), own)
        for flag in ("--lr 0.25", "--label-smoothing 0", "--freeze weight", "--optimizer adam"):
            self.assertNotEqual(step(f"{run} {flag}"), own, flag)

    def test_without_a_run_it_is_the_usual_one(self):
        config = json.dumps({"n_embd": 4, "n_layer": 1, "n_head": 1})
        line = f"export gpt2-tiny --model-config '{config}' --format stablehlo"
        told = self.triga(f"{line} --seq-len 32 --steps 50 --out a").stderr
        self.assertRegex(told, "32 samples, with adamw, lr 0.002, linear schedule.* warmup 5,")
        self.assertIn("constant schedule", self.triga(f"{line} --out b").stderr)
        manifest = json.loads(Path("a/manifest.json").read_text())
        sizes = [manifest[key] for key in ("batch_size", "seq_len", "schedule_steps")]
        self.assertEqual(sizes, [32, 32, 50])

    def test_quantized_models(self):
        aware = self.train("--qat")
        self.refused(f"export {aware} --out a.onnx", "quantize it")
        self.triga(f"quantize {aware} --out small")
        self.refused("export small --out a.safetensors --precision fp16", "scales")
        self.triga("export small --out a.onnx")
        self.assertIn(b"DequantizeLinear", Path("a.onnx").read_bytes())
