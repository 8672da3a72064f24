"""Two network namespaces that stand for machines, and a link between them whose delay can be switched on."""

import contextlib
import fcntl
import multiprocessing
import os
import select
import struct
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence

from measuring import output_of

ADDRESSES = ("10.77.0.1", "10.77.0.2")
MTU = 65000  # as with segmentation offload, and so that the relay sees few packets
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000


def enter_own_namespace() -> None:
    """Runs this script again in a network namespace with no way out, which needs no privilege."""
    if not os.environ.get("CLEAVE_BENCH_NAMESPACE"):
        with contextlib.suppress(PermissionError):  # for the relay, which would wait for a busy core
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        command = ["unshare", "--user", "--map-root-user", "--net", sys.executable, *sys.argv]
        os.execvpe(command[0], command, os.environ | {"CLEAVE_BENCH_NAMESPACE": "1"})


def open_tun(name: str) -> int:
    tun = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH", name.encode(), IFF_TUN | IFF_NO_PI))
    return tun


def relay(tuns: Sequence[int], delay_seconds: float) -> None:
    """Passes each packet to the other device after the delay, as netem would, which not every kernel has."""
    packets: deque[tuple[float, int, bytes]] = deque()
    while True:
        wait = max(packets[0][0] - time.monotonic(), 0) if packets else None
        for tun in select.select(tuns, [], [], wait)[0]:
            packets.append((time.monotonic() + delay_seconds, sum(tuns) - tun, os.read(tun, MTU)))
        while packets and packets[0][0] <= time.monotonic():
            os.write(*packets.popleft()[1:])


class TwoHosts(contextlib.ExitStack):
    """This process's namespace and another. `launchers[i]` runs a command there, on a core of its own."""

    def __init__(self, delay_seconds: float) -> None:
        super().__init__()
        cores = sorted(os.sched_getaffinity(0))
        command = ["unshare", "--net", "sh", "-c", "echo && exec cat"]
        holder = self.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        if not (holder.stdout and holder.stdout.readline()):
            raise SystemExit("error: cannot make a network namespace")
        self.launchers = [
            ["taskset", "-c", str(cores[0])],
            ["nsenter", f"--target={holder.pid}", "--net", "taskset", "-c", str(cores[-1])],
        ]
        self._ip(0, f"link add veth0 type veth peer name veth1 netns {holder.pid}")
        tuns = [open_tun(f"tun{host}") for host in range(2)]
        self._ip(0, f"link set tun1 netns {holder.pid}")
        for host, address in enumerate(ADDRESSES):
            self._ip(host, "link set lo up", f"address add {address}/32 dev lo")
            self._ip(host, *(f"link set {kind}{host} mtu {MTU} up" for kind in ("veth", "tun")))
        self.delay(False)
        process = multiprocessing.get_context("fork").Process(target=relay, args=(tuns, delay_seconds))
        process.start()
        self.callback(process.kill)
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))

    def delay(self, is_on: bool) -> None:
        """Only the route changes, so connections stay open."""
        for host in range(2):
            device = f"{'tun' if is_on else 'veth'}{host}"
            self._ip(host, f"route replace {ADDRESSES[1 - host]} dev {device} src {ADDRESSES[host]}")

    @contextlib.contextmanager
    def run(self, host: int, *command: object) -> Iterator[subprocess.Popen[str]]:
        """Its output and its log come through one pipe."""
        words = [*self.launchers[host], *map(str, command)]
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            try:
                yield process
            finally:
                process.terminate()

    def _ip(self, host: int, *lines: str) -> None:
        for line in lines:
            output_of(*self.launchers[host], "ip", *line.split())
