"""The module's ctypes declarations, against what a C compiler makes of the headers."""

import ctypes
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

from triga import _errors, _fit, _library, _model, _structs, _world

INCLUDE = Path(__file__).resolve().parents[2] / "include"
HEADERS = "".join(path.read_text() for path in sorted(INCLUDE.glob("triga/*.h")))

ENUMS = {
    "task": "TASK_INFER TASK_CLASSIFICATION TASK_REGRESSION TASK_LM TASK_MLM",
    "augment": "AUGMENT_NONE AUGMENT_CROP_FLIP AUGMENT_IMAGENET AUGMENT_USUAL",
    "optimizer": "SGD ADAM ADAMW",
    "schedule": "SCHEDULE_CONSTANT SCHEDULE_COSINE SCHEDULE_LINEAR",
    "best_metric": "METRIC_DEFAULT METRIC_LOSS METRIC_ACCURACY METRIC_MACRO_F1",
    "pooling": "ALL_REDUCE SYNC_SERVERS ASYNC_SERVERS",
    "precision": "PRECISION_FP32 PRECISION_BF16 PRECISION_FP16 PRECISION_TF32",
    "level": "OK O1 O2 O3",
    "mode": "QUANTIZE_DYNAMIC QUANTIZE_STATIC",
    "ranges": "RANGES_DEFAULT RANGES_MIN_MAX RANGES_PERCENTILE RANGES_MSE",
    "format": "EXPORT_ONNX EXPORT_SAFETENSORS",
    "dtype": "SAME_DTYPE F32 F16 BF16 F64 I64 I32 I16 I8 U8 BOOL",
}


def evaluated(expressions):
    lines = "".join(f'printf("%.17g\\n", (double)({e}));' for e in expressions)
    source = f"#include <stdio.h>\n#include <triga/triga.h>\nint main(void) {{ {lines} }}"
    with tempfile.TemporaryDirectory() as folder:
        compiler = [os.environ.get("CC", "cc"), "-I", INCLUDE, "-xc", "-", "-o", f"{folder}/a"]
        subprocess.run(compiler, input=source, text=True, check=True)
        printed = subprocess.run(f"{folder}/a", capture_output=True, check=True).stdout
    return dict(zip(expressions, map(float, printed.split()), strict=True))


def kind_in_c(declaration):
    if "*" in declaration or "_fn " in declaration:
        return "pointer"
    word = declaration.replace("const ", "").split()[0]
    sizes = {"int64_t": "8", "uint64_t": "8", "size_t": "8", "bool": "1", "trga_shape": "72"}
    return {"void": None, "double": "double"}.get(word, sizes.get(word, "4"))


def kind_in_python(kind):
    if kind is None or kind is ctypes.c_double:
        return kind and "double"
    pointers = (ctypes.c_void_p, ctypes.c_char_p, ctypes._Pointer, ctypes._CFuncPtr)
    return "pointer" if issubclass(kind, pointers) else str(ctypes.sizeof(kind))


class Binding(unittest.TestCase):
    def check(self, expected):
        self.assertEqual(evaluated(expected), expected)

    def test_structs_are_laid_out_alike(self):
        expected = {}
        for name, struct in _structs.STRUCTS.items():
            expected[f"sizeof({name})"] = ctypes.sizeof(struct)
            for field, kind in struct._fields_:
                member = f"(({name} *)0)->{field}"
                expected[f"offsetof({name}, {field})"] = getattr(struct, field).offset
                expected[f"sizeof {member}"] = ctypes.sizeof(kind)
                expected[f"_Generic({member}, double: 1, default: 0)"] = kind is ctypes.c_double
        self.check(expected)

    def test_constants_are_equal(self):
        expected = {"TRGA_SEQUENCE": _structs.SEQUENCE, "TRGA_NEVER_STALE": _model.NEVER_STALE}
        expected |= {"TRGA_EVENT_STEP": _fit.EVENT_STEP, "TRGA_ERROR_CALLBACK": _world.FAILED}
        expected["TRGA_EVENT_VALIDATION"] = _fit.EVENT_VALIDATION
        self.assertEqual(_structs.CHOICES.keys() - ENUMS.keys(), {"keep"})
        for name, words in ENUMS.items():
            self.assertEqual(len(words.split()), len(_structs.CHOICES[name]))
            expected |= {f"TRGA_{word}": place for place, word in enumerate(words.split())}
        errors = ("INVALID", "UNSUPPORTED", "MEMORY", "IO", "RANK", "DIVERGED")
        expected |= {f"TRGA_ERROR_{e}": s for e, s in zip(errors, _errors.BY_STATUS, strict=True)}
        for name, settings in _fit.OPTIMIZERS.items():
            for field in ("lr", "beta1", "beta2", "epsilon", "weight_decay"):
                member = f"((trga_recipe)TRGA_RECIPE_{name.upper()}).{field}"
                expected[member] = settings.get(field, 0)
        self.check(expected)

    def test_functions_have_their_headers_types(self):
        for name, kinds in _library.PROTOTYPES.items():
            found = re.search(rf"^TRGA_API ([^(]*?)trga_{name}\(([^)]*)\);", HEADERS, re.M)
            declared = [found[1], *(p.strip() for p in found[2].split(",") if p != "void")]
            self.assertEqual(list(map(kind_in_python, kinds)), list(map(kind_in_c, declared)), name)
            self.assertEqual(kinds[0] is _library.Status, "trga_status" in found[1], name)
