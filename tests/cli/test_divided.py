"""The flags that divide a model, and its checkpoints."""

import json

from harness import read_config, repeatable
from jobs import LAUNCHERS, JobTest
from texts import CAUSAL, TextTest

TWO_BLOCKS = json.dumps({"n_embd": 24, "n_layer": 2, "n_head": 3, "n_positions": 32})
GPT = (
    f"{CAUSAL.replace('gpt.json', repr(TWO_BLOCKS))} --optimizer sgd --momentum 0.9 --lr 0.1"
    " --clip-norm 0.5 --steps 6 --batch-size 6 --seq-len 16 --log-every 1 --eval-every 2"
)
GRID, SHARDED, WHOLE = "--devices 4 --tp 2 --pp 2", "--devices 3 --zero 3", "--devices 1"


class Divided(JobTest, TextTest):
    def test_a_checkpoint_resumes_on_any_other_placement(self):
        expected = self.result(f"{GPT} --keep best")["out"]
        pairs = [(GRID, WHOLE), (GRID, SHARDED), (WHOLE, GRID), (SHARDED, GRID)]
        for number, (first, second) in enumerate(pairs):
            with self.subTest(first=first, second=second):
                line = f"{GPT} --keep best --resume --out run{number}"
                self.triga(f"{line} {first} --stop-after 3")
                self.assertEqual(self.result(f"{line} {second}")["resumed_from"], 3)
                self.assert_same_run(f"run{number}", expected)

    def test_on_the_same_grid_it_resumes_to_the_same_bytes(self):
        line = f"{GPT} --devices 8 --tp 2 --pp 2 --zero 1 --precision fp16 --resume"
        self.triga(f"{line} --out run --stop-after 3")
        self.triga(f"{line} --out run")
        self.assert_same_bytes("run", self.result(f"{line} --out whole")["out"])

    def test_across_processes_on_every_transport(self):
        expected = self.result(GPT)["out"]
        for transport in LAUNCHERS:
            with self.subTest(transport=transport):
                line = f"{GPT} --resume --out {transport}"
                self.launched(f"{line} --tp 2 --pp 2 --stop-after 3", 4, transport)
                self.launched(f"{line} --zero 3 --recompute", 3, transport)
                self.assert_same_run(transport, expected)

    def test_a_run_s_config_repeats_it_and_serves_other_devices(self):
        run = self.result(f"{GPT} --devices 4 --tp 2 --pp-split transformer.h.1")["out"]
        self.assertEqual((read_config(run)["tp"], read_config(run)["pp"]), (2, 2))
        self.assertEqual(repeatable(self.result(f"train --config {run}")["out"]), repeatable(run))
        self.assert_same_run(self.result(f"train --config {run} --devices 1")["out"], run)

    def test_eval_and_generate(self):
        run = self.result(GPT)["out"]
        ours, theirs = (self.result(f"eval {run} {flags}")["loss"] for flags in (GRID, WHOLE))
        self.assert_close([ours], [theirs], 1e-5)
        line = f"generate {run} --prompt one --max-tokens 8"
        self.assertEqual(self.result(f"{line} {GRID}")["text"], self.result(line)["text"])

    def test_an_impossible_grid_is_refused_with_the_nearest_that_work(self):
        self.refused(f"{GPT} --devices 4 --tp 3", "multiple of 3", "--tp 2 --pp 1", "--tp 4 --pp 1")
        self.refused(f"{GPT} --devices 32 --pp 32", "at most", "--tp 2 --pp 16")
        self.refused(f"{GPT} --devices 2 --pp-split nothing", "'nothing'")
        self.refused(f"{GPT} --devices 2 --zero 4", "--zero")
