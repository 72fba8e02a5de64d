"""The command under PyTorch's own launchers."""

import os
import sys
from pathlib import Path

os.environ.setdefault("TRIGA", str(Path(os.environ["TRIGA_BUILD"], "triga")))
sys.path.append(str(Path(__file__).resolve().parents[1] / "cli"))

from harness import TRAIN, command
from jobs import JobTest, free_port

LINE = f"{TRAIN} --steps 10 --batch-size 7 --log-every 1"


class Launchers(JobTest):
    def check(self, module, flags, through="--no-python"):
        self.need("gloo")
        launcher = [sys.executable, "-m", module, *flags.split(), through]
        job = self.start([*launcher, *command(f"{LINE} --out run")])
        self.assert_all_exit([job], 0)
        self.assertIn("3 processes", job.log())
        self.assert_same_run("run", self.result(LINE)["out"])

    def test_torchrun_whose_store_has_the_port(self):
        address = f"--master-addr 127.0.0.1 --master-port {free_port()}"
        self.check("torch.distributed.run", f"--nproc-per-node 3 {address}")

    def test_torchrun_with_a_rendezvous_of_its_own(self):
        meeting = "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
        self.check("torch.distributed.run", f"--nproc-per-node 3 {meeting}")

    def test_the_older_launcher_which_puts_a_flag_first(self):
        Path("run.py").write_text(
            "import os, sys; flag, program, *rest = sys.argv[1:]\n"
            "os.execv(program, [program, flag, *rest])\n"
        )
        flags = f"--nproc_per_node 3 --master_port {free_port()}"
        self.check("torch.distributed.launch", flags, through="run.py")

    def test_the_older_launcher_without_python(self):
        flags = f"--nproc_per_node 3 --master_port {free_port()} --use-env"
        self.check("torch.distributed.launch", flags)
