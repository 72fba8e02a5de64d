"""Several hosts, as network namespaces that only a switch in this process connects."""

import collections
import fcntl
import os
import select
import shutil
import struct
import subprocess
import threading
import time

from harness import TRAIN, TRIGA, write_images
from jobs import JobTest, free_port

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
LAST_BYTE_OF_DESTINATION = 19
LENET = "train --model lenet --data data --optimizer sgd --lr 0.05 --steps 6 --batch-size 5"


def address_of(host):
    return f"192.0.2.{host + 1}"


class Switch(threading.Thread):
    """Passes IPv4 packets on after a delay, unless a host is cut off."""

    def __init__(self, ports, delay):
        super().__init__()
        self.ports, self.delay = ports, delay
        self.cut_off = set()
        self.running = True

    def run(self):
        queue = collections.deque()
        while self.running:
            patience = max(queue[0][0] - time.monotonic(), 0) if queue else 0.1
            for port in select.select(self.ports, [], [], patience)[0]:
                packet = os.read(port, 1 << 16)
                source, target = self.ports.index(port), packet[LAST_BYTE_OF_DESTINATION] - 1
                reaches = packet[0] >> 4 == 4 and 0 <= target < len(self.ports)
                if reaches and not self.cut_off & {source, target}:
                    queue.append((time.monotonic() + self.delay, target, packet))
            while queue and queue[0][0] <= time.monotonic():
                _, target, packet = queue.popleft()
                os.write(self.ports[target], packet)

    def stop(self):
        self.running = False
        self.join()


class Hosts(JobTest):
    def add_host(self, name, address):
        if subprocess.run(
            ["ip", "netns", "add", name], capture_output=True, check=False
        ).returncode:
            self.skipTest("this user cannot make network namespaces")
        self.addCleanup(subprocess.run, ["ip", "netns", "delete", name], check=True)
        port = os.open("/dev/net/tun", os.O_RDWR)
        self.addCleanup(os.close, port)
        fcntl.ioctl(port, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN | IFF_NO_PI))
        for line in (
            f"link set {name} netns {name}",
            f"-n {name} address add {address}/24 dev {name}",
            f"-n {name} link set {name} mtu 60000 up",
            f"-n {name} link set lo up",
        ):
            subprocess.run(["ip", *line.split()], check=True)
        return port

    def connect(self, count, delay=0.0):
        """Returns the switch, and for each host the words that run a command on it."""
        self.need("gloo")
        if shutil.which("ip") is None or not os.path.exists("/dev/net/tun"):
            self.skipTest("this takes iproute2 and TUN devices")
        names = [f"t{os.getpid()}-{count}-{host}" for host in range(count)]
        switch = Switch([self.add_host(n, address_of(i)) for i, n in enumerate(names)], delay)
        switch.start()
        self.addCleanup(switch.stop)
        return switch, [["ip", "netns", "exec", name] for name in names]

    def test_two_and_four_hosts_train_as_one_device_with_and_without_delay(self):
        write_images("data", 21, side=28)
        expected = self.train(base=LENET)
        for count in (2, 4):
            switch, hosts = self.connect(count)
            for switch.delay in (0, 0.005):
                lines = [f"{LENET} --log-every 1 --out run --overwrite"] * count
                self.assert_all_exit(self.start_ranks(lines, None, address_of(0), hosts), 0)
                self.assert_same_run("run", expected)

    def test_two_launchers_of_two_ranks_each(self):
        write_images("data", 21, side=28)
        flags = f"--nnodes 2 --nproc-per-node 2 --master-addr {address_of(0)}"
        line = f"{flags} --master-port {free_port()} {TRIGA} {LENET} --log-every 1 --tp 2 --out run"
        launchers = [
            self.start([*host, TRIGA, "launch", f"--node-rank={node}", *line.split()])
            for node, host in enumerate(self.connect(2, 0.005)[1])
        ]
        self.assert_all_exit(launchers, 0)
        self.assert_same_run("run", self.train(base=LENET))

    def test_a_host_that_is_cut_off_is_named(self):
        switch, hosts = self.connect(3)
        line = f"{TRAIN} --steps 1000000000 --log-every 1 --out run --timeout 4"
        ranks = self.start_ranks([line] * 3, None, address_of(0), hosts)
        self.await_steps("run", ranks)
        switch.cut_off = {2}
        self.assert_all_exit(ranks[:2], 1, "rank 2 .* is lost")
        self.assert_all_exit(ranks[2:], 1, "cut off")
