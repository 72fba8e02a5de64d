"""The onnx package's own node tests, for each op that docs/onnx.md lists.

A case has no batch, so it is made a model whose inputs are initializers. Its result is added, as
one row, to an input of zeros. Floats are parameters and run on triga's kernels; a second model has
them as constants, for the ops that are also worked out on the host.
"""

import re
import tempfile
import unittest
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from binding import ROOT, Model, created, trga
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

PLAIN_TYPES = ["float32", "float64", "float16", "int64", "int32", "int16", "int8", "uint8", "bool"]

# The exceptions that the page gives, by the names of their cases.
EXCEPTED = re.compile(
    r"pool_3d|pool_\dd_dilations|batchnorm.*training_mode|training_dropout(?!_zero)|slice_neg_steps"
    r"|pad_reflect|pad_wrap|gathernd.*(batch_dim|selected_kv)|logsoftmax_small_log_probability"
)
ARRAY_POWERS = re.compile(r"test_pow(_example|_bcast_array|_types.*)?$")


def listed(heading):
    """The ops in the first column of the page's table under a heading."""
    page = (ROOT / "docs/onnx.md").read_text()
    table = page.partition(f"### {heading}\n")[2].partition("\n#")[0]
    return set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", table, re.M))))


def as_model(case, index, on_host):
    """A model of output `index`, and its input."""
    graph = case.model.graph
    given = dict(zip((i.name for i in graph.input), case.data_sets[0][0], strict=True))
    nodes, result = list(graph.node), graph.output[index].name
    x = np.zeros((1, 1), np.float32)
    if nodes[0].op_type == "BatchNormalization":  # which needs the batch
        name = graph.input[0].name
        x = given.pop(name)
        nodes.append(helper.make_node("Flatten", [result], ["out"]))
    else:
        name = "zeros"
        nodes += [
            helper.make_node("Cast", [result], ["floats"], to=TensorProto.FLOAT),
            helper.make_node("Flatten", ["floats"], ["row"], axis=0),
            helper.make_node("Add", [name, "row"], ["out"]),
        ]
    tensors = [numpy_helper.from_array(np.asarray(v), key) for key, v in given.items()]
    if on_host:
        nodes = [helper.make_node("Constant", [], [t.name], value=t) for t in tensors] + nodes
    graph = helper.make_graph(
        nodes,
        case.name,
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *x.shape[1:]])],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, None)],
        [] if on_host else tensors,
    )
    # A case names the oldest opset that has its op as it is now.
    opset = helper.make_opsetid("", max(case.model.opset_import[0].version, 13))
    return helper.make_model(graph, opset_imports=[opset]), torch.from_numpy(x)


def as_array(tensor):
    return numpy_helper.to_array(tensor) if isinstance(tensor, TensorProto) else tensor


def is_plain(case):
    """Whether all its tensors have elements, of a type that triga has."""
    inputs, outputs = case.data_sets[0]
    plain = [isinstance(t, np.ndarray | np.generic) for t in (*inputs, *outputs)]
    return (
        all(plain)
        and all(t.dtype.name in PLAIN_TYPES for t in (*inputs, *outputs))
        and all(t.size > 0 for t in (*inputs[:1], *outputs))
    )


class Nodes(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            cases = collect_testcases(None)
        for case in cases:
            case.data_sets = [[[as_array(t) for t in side] for side in case.data_sets[0]]]
        cls.cases = [
            case
            for case in cases
            if len(case.model.graph.node) == 1
            and "expanded" not in case.name
            and is_plain(case)
            and not EXCEPTED.search(case.name)
        ]

    def check(self, case, on_host):
        path = Path(self.enterContext(tempfile.TemporaryDirectory()), "case.onnx")
        outputs = case.data_sets[0][1]
        for index, expected in enumerate(outputs if "split" in case.name else outputs[:1]):
            model, x = as_model(case, index, on_host)
            onnx.save(model, path)
            found = Model(created(trga.model_open, bytes(path), None)).predict(x)
            np.testing.assert_allclose(
                found.flatten(), np.ravel(expected).astype(np.float32), case.rtol, case.atol
            )

    def check_table(self, heading, on_host, takes=lambda case: True):
        ops, seen = listed(heading), set()
        for case in self.cases:
            op = case.model.graph.node[0].op_type
            if op in ops and takes(case):
                seen.add(op)
                with self.subTest(case.name):
                    self.check(case, on_host)
        return ops - seen

    def test_ops_on_activations(self):
        def of_floats(case):
            kinds = {tensors[0].dtype.kind for tensors in case.data_sets[0]}
            return kinds == {"f"} and not ARRAY_POWERS.match(case.name)

        untested = self.check_table("On activations", False, of_floats)
        self.assertEqual(untested, {"SplitToSequence", "SequenceAt"})  # whose cases have lists

    def test_ops_on_shapes_and_masks(self):
        self.assertEqual(self.check_table("On shapes and masks", True), set())

    def test_the_page_lists_every_op_that_has_a_rule(self):
        sources = "".join(path.read_text() for path in ROOT.glob("src/formats/onnx/*.c"))
        rules = set(re.findall(r'^    \{"(\w+)", \d', sources, re.M))
        self.assertEqual(rules, listed("On activations") | listed("On shapes and masks"))
