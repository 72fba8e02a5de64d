"""The commands on ONNX files, which are written here field by field, or by `triga export`."""

import random
import struct
from pathlib import Path

from harness import DATA, CommandTest, contents, read_weights
from texts import CLASSIFY, TextTest

PIXELS = 36


def varint(number):
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def node(op, inputs, output, name=""):
    reads = b"".join(field(1, one) for one in inputs)
    return field(1, reads + field(2, output) + field(3, name) + field(4, op))


def matrix(columns):
    generator = random.Random(0)
    return struct.pack(
        f"<{PIXELS * columns}f", *(generator.gauss(0, 0.1) for _ in range(PIXELS * columns))
    )


def write_model(path="net.onnx", nodes=None, location=None, opset=17):
    """By default, three outputs from one image of 6 x 6."""
    tensor = field(1, PIXELS) + field(1, 3) + field(2, 1) + field(8, "w")
    if location is None:
        tensor += field(9, matrix(3))
    else:
        tensor += field(13, field(1, "location") + field(2, location)) + field(14, 1)
    shape = b"".join(field(1, field(1, length)) for length in (1, 1, 6, 6))
    image = field(1, "x") + field(2, field(1, field(1, 1) + field(2, shape)))
    nodes = nodes or [node("Flatten", ["x"], "flat"), node("MatMul", ["flat", "w"], "y")]
    graph = b"".join(nodes) + field(5, tensor) + field(11, image) + field(12, field(1, "y"))
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(field(7, graph) + field(8, field(2, opset)))


class Import(CommandTest):
    def test_it_trains_resumes_and_is_quantized_without_the_file(self):
        write_model()
        line = f"train --model net.onnx {DATA} --steps 30 --batch-size 12 --lr 0.03 --resume"
        self.triga(f"{line} --out whole")
        self.triga(f"{line} --out parts --stop-after 8")
        self.triga(f"{line} --out parts")
        self.assertEqual(*(contents(run)["model.safetensors"] for run in ("whole", "parts")))
        Path("net.onnx").unlink()
        self.assertEqual(list(read_weights("whole")), ["w"])
        for mode in ("dynamic", "static"):
            result = self.result(f"quantize whole --mode {mode} --out {mode}")
            self.assertEqual((result["int8_layers"], result["accuracy_after"]), (1, 1))
            self.assertEqual(self.result(f"eval {mode}")["loss"], result["loss_after"])

    def test_what_triga_exports_comes_back_with_its_classes_and_takes_a_new_head(self):
        run = self.train("--steps 5", base=f"train --model resnet18-small {DATA} --batch-size 4")
        self.triga(f"export {run} --out net.onnx")
        ours, theirs = (
            self.result(f"eval {model} --data data --split all") for model in (run, "net.onnx")
        )
        self.assert_close([theirs["loss"]], [ours["loss"]], 1e-5)
        self.assertEqual(theirs["classes"], ours["classes"])
        Path("five.txt").write_text("a\nb\nc\nd\ne\n")
        self.triga("train --model net.onnx --data data --classes five.txt --steps 1 --out five")
        self.assertEqual(len(self.result("eval five")["recall"]), 5)

    def test_one_message_lists_every_op_that_is_lacking(self):
        nodes = [node("LSTM", ["x"], "a", "memory"), node("Einsum", ["a"], "b", "first")]
        nodes += [node("Einsum", ["b"], "c"), node("Where", ["c", "c", "w"], "y", "choice")]
        write_model(nodes=[*nodes, node("NotNeeded", ["x"], "other")])
        words = ("LSTM (node 'memory')", "Einsum (node 'first' and 1 more)", "'choice')\n")
        self.refused(f"train --model net.onnx {DATA}", *words)
        self.assertEqual(self.result("inspect net.onnx")["parameters"], 3 * PIXELS)

    def test_external_data_stays_in_the_models_folder(self):
        write_model()
        expected = self.result(f"eval net.onnx {DATA}")["loss"]
        write_model("inner/net.onnx", location="w.bin")
        self.refused(f"eval inner/net.onnx {DATA}", "w.bin")
        Path("inner/w.bin").write_bytes(matrix(3)[:-1])
        self.refused(f"eval inner/net.onnx {DATA}", "does not fit")
        Path("inner/w.bin").write_bytes(matrix(3))
        self.assertEqual(self.result(f"eval inner/net.onnx {DATA}")["loss"], expected)

        Path("w.bin").write_bytes(matrix(3))
        Path("inner/link.bin").symlink_to("../w.bin")
        for location in ("../w.bin", str(Path("w.bin").resolve()), "link.bin"):
            write_model("inner/net.onnx", location=location)
            self.refused(f"eval inner/net.onnx {DATA}", "outside the model's folder")

    def test_bad_files_get_one_error(self):
        write_model(opset=11)
        self.refused(f"eval net.onnx {DATA}", "opset is 11")
        write_model(nodes=[node("MatMul", ["flat", "w"], "y"), node("Flatten", ["x"], "flat")])
        self.refused(f"eval net.onnx {DATA}", "comes before")
        write_model(nodes=[node("Relu", ["x"], "y")])
        self.refused(f"eval net.onnx {DATA}", "[batch, 1, 6, 6]")
        nested = b""
        for _ in range(100):
            nested = field(1, field(5, field(6, nested)))
        for content, words in ((b"", "empty"), (b"<html>", "not an"), (field(7, nested), "deep")):
            Path("net.onnx").write_bytes(content)
            self.refused(f"eval net.onnx {DATA}", words)


class Text(TextTest):
    def test_an_exported_bert_comes_back_with_its_tokenizer(self):
        run = self.train("--steps 3", base=CLASSIFY)
        self.triga(f"export {run} --out net.onnx")
        ours, theirs = (
            self.result(f"predict {m} --literal fine --logits") for m in (run, "net.onnx")
        )
        self.assert_close(theirs["logits"], ours["logits"], 1e-4)
