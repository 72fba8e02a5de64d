"""Parameter servers and balancing, in one process and across several."""

import signal
from pathlib import Path

from harness import TRAIN, logged, write_images
from jobs import LAUNCHERS, JobTest
from texts import CLASSIFY, TextTest

SGD = "--optimizer sgd --lr 0.05 --momentum 0.9 --clip-norm 1 --seed 3 --log-every 1"
LENET = f"train --model lenet --data digits {SGD} --steps 10 --batch-size 5"


class ServerTest(JobTest, TextTest):
    def setUp(self):
        super().setUp()
        write_images("digits", 21, side=28)

    def on_each_transport(self, flags, expected, ranks=3):
        self.assert_same_run(self.result(f"{LENET} {flags} --devices {ranks}")["out"], expected)
        for transport in LAUNCHERS:
            with self.subTest(transport=transport, flags=flags):
                run = self.launched(f"{LENET} {flags}", ranks, transport)["out"]
                self.assert_same_run(run, expected)


class Synchronous(ServerTest):
    def test_one_two_and_dedicated_servers_give_one_device_s_run(self):
        expected = self.result(LENET)["out"]
        for flags in ("--servers 1", "--servers 2", "--dedicated-servers"):
            self.on_each_transport(f"--ps sync {flags}", expected)

    def test_overflows_are_skipped_as_on_one_device(self):
        line = f"{TRAIN} {SGD} --steps 12 --precision fp16 --init normal:3 --batch-size 1"
        expected = self.result(line)
        self.assertGreater(expected["skipped_steps"], 0)
        for flags in ("--ps sync", "--ps async --staleness 0"):
            run = self.result(f"{line} --devices 2 {flags}")["out"]
            self.assertEqual(logged(run, "loss_scale"), logged(expected["out"], "loss_scale"))
            self.assert_close(logged(run, "loss"), logged(expected["out"], "loss"), 1e-4)

    def test_checkpoints_pass_between_servers_and_all_reduce(self):
        line = f"{LENET} --resume --out run"
        self.launched(f"{line} --ps sync --servers 2 --stop-after 2", 3)
        self.triga(f"{line} --devices 2 --stop-after 4")
        self.launched(f"{line} --ps async --staleness 0 --dedicated-servers --stop-after 6", 3)
        self.triga(f"{line} --devices 3 --ps sync --stop-after 8")
        self.triga(line)
        self.assert_same_run("run", self.result(LENET)["out"])

    def test_gradients_may_travel_as_bf16(self):
        run = self.launched(f"{LENET} --ps sync --grad-dtype bf16", 2)["out"]
        expected = logged(self.result(LENET)["out"], "loss")
        self.assertNotEqual(logged(run, "loss")[2:], expected[2:])
        self.assert_close(logged(run, "loss")[:3], expected[:3], 2**-8)

    def test_divergence_names_its_op(self):
        for mode in ("sync", "async"):
            line = (
                f"{TRAIN} --model mlp --optimizer sgd --lr 1e30 --steps 50 --devices 2 --ps {mode}"
            )
            self.assertRegex(self.triga(line, 1).stderr, "error: step .* not finite.*first such")

    def test_what_does_not_go_together_is_refused(self):
        line = f"{TRAIN} --devices 2"
        self.refused(f"{line} --servers 1", "--ps")
        self.refused(f"{line} --ps sync --staleness 0", "--staleness")
        self.refused(f"{line} --ps sync --servers 3", "--servers 3")
        self.refused(f"{line} --ps sync --servers 2 --dedicated-servers", "3 devices")
        self.refused(f"{line} --ps sync --zero 1", "--zero")
        self.refused(f"{line} --ps async --tp 2", "--tp")
        self.refused(f"{line} --ps async --balance", "--balance")
        self.refused(f"{line} --ps sync --precision fp16-true", "O3")
        self.refused(f"{line} --ps sync --parallel auto", "planner")
        self.refused(f"{TRAIN} --balance", "two data-parallel")
        self.refused("bench linear --devices 2 --ps async", "triga train")


class Asynchronous(ServerTest):
    def test_with_no_staleness_it_is_one_device_s_run(self):
        self.on_each_transport("--ps async --staleness 0 --servers 2", self.result(LENET)["out"])

    def test_metrics_show_a_bounded_staleness_and_each_worker_s_share(self):
        line = f"{CLASSIFY} --steps 120 --batch-size 7 --log-every 1 --lr 0.003 --precision fp16"
        result = self.launched(f"{line} --ps async --staleness 2 --dedicated-servers", 5)
        run = result["out"]
        self.assertEqual(max(logged(run, "staleness")), 2)
        self.assertEqual(logged(run, "max_staleness")[-1], 2)
        self.assertEqual(len(logged(run, "loss")), 120)
        server, *workers = logged(run, "shares")[-1]
        self.assertTrue(server == 0 and all(workers) and abs(sum(workers) - 1) < 1e-3)
        self.assertEqual(result["val_accuracy"], 1)
        self.assert_close([self.result(f"eval {run}")["loss"]], [result["val_loss"]], 0.05)


class Faults(ServerTest):
    ENDLESS = f"{TRAIN} --steps 1000000000 --log-every 1 --val-split 0 --timeout 4 --resume"

    def test_a_lost_server_or_worker_is_named_and_the_run_resumes_without_servers(self):
        for mode, victim, number in [
            ("sync", 1, signal.SIGKILL),
            ("sync", 2, signal.SIGSTOP),
            ("async", 0, signal.SIGSTOP),
            ("async", 3, signal.SIGKILL),
        ]:
            with self.subTest(mode=mode, victim=victim):
                run = f"{mode}{victim}"
                line = f"{self.ENDLESS} --checkpoint-every 3 --out {run}"
                ranks = self.start_ranks(
                    [f"{line} --ps {mode} --servers 2 --dedicated-servers"] * 4
                )
                self.await_steps(run, ranks)
                lost = ranks.pop(victim)
                lost.send_signal(number)
                self.assert_all_exit(ranks, 1, f"rank {victim}( [(].*[)])? is lost")
                lost.kill()
                lost.wait()
                last = len(logged(run, "loss")) + 3
                self.assertGreater(
                    self.launched(f"{line} --stop-after {last}", 2)["resumed_from"], 0
                )

    def test_a_signal_stops_free_running_workers_at_a_checkpoint(self):
        line = f"{self.ENDLESS} --ps async --out run"
        ranks = self.start_ranks([line] * 2)
        self.await_steps("run", ranks)
        ranks[1].terminate()
        self.assert_all_exit(ranks, 128 + signal.SIGTERM)
        self.assertTrue(any(Path("run/checkpoints").glob(f"*{logged('run', 'step')[-1]}.*")))


class Balance(ServerTest):
    def test_a_far_slower_kind_of_device_gets_less_and_the_result_stays(self):
        write_images("digits", 64, side=28)
        line = f"train --model lenet --data digits {SGD} --steps 10 --batch-size 24"
        expected = self.result(line)["out"]
        for flags in ("", "--ps sync --micro-batches 2"):
            run = self.launched(f"{line} --devices cpu,reference --balance {flags}", 2)["out"]
            shares = logged(run, "shares")
            self.assertEqual(shares[0], [0.5, 0.5])
            self.assertLess(shares[-1][1], 0.5)
            self.assert_same_run(run, expected)
        self.refused(f"{line} --devices cpu,reference --balance", "a process for each")
