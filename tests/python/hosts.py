"""Clusters of several commands: on loopback, or in network namespaces that stand for machines."""

import contextlib
import json
import shutil
import signal
import socket
import subprocess
import sys
import tempfile

import pytest
import tiny_models
from serving import DEADLINE_S, Command, Server

TOKEN = "a secret of this test"
PROMPT = tiny_models.prompt(20)
FFN = ("--role", "ffn")
HEADLESS = ("--role", "attention", "--headless")


class Site(contextlib.ExitStack):
    """One front end's address, and the commands that meet at it. All are ended with it."""

    def __init__(self, build_dir, folder, address="127.0.0.1"):
        super().__init__()
        self._build_dir, self._folder = build_dir, folder
        self.port, self._api_port = self._reserve_port(), self._reserve_port()
        self._flags = ("--afd-host", address, "--afd-port", self.port, "--threads", 1)

    def _reserve_port(self):
        """Bound but not listening, so that the system gives it to nobody else."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    def front_end(self, *flags, folder=None, env=None, machine=None):
        arguments = (self._build_dir, folder or self._folder, "--role", "attention", *self._flags, *flags)
        options = {"env": {"CLEAVE_CLUSTER_TOKEN": TOKEN} | (env or {}), "port": self._api_port}
        server = ServerOn(machine, *arguments, **options) if machine else Server(*arguments, **options)
        return self.enter_context(server)

    def member(self, *flags, folder=None, env=None, machine=()):
        return self._join(folder or self._folder, *flags, env=env, machine=machine)

    def bare_member(self, cache, *flags, machine=()):
        """A host that names no model, and keeps its weights in the folder `cache`."""
        return self._join("--weight-cache-dir", cache, *flags, machine=machine)

    def _join(self, *flags, env=None, machine=()):
        arguments = (self._build_dir, "serve", *self._flags, *flags)
        env = {"CLEAVE_CLUSTER_TOKEN": TOKEN} | (env or {})
        return self.enter_context(Command(*arguments, env=env, launcher=machine))


def stop(server, *members):
    """Ctrl-C at the front end, which must end every host cleanly."""
    server.process.send_signal(signal.SIGINT)
    for command in (server, *members):
        assert command.wait() == 0, command.log
        assert not command.live_pids()


def error_of(command):
    assert command.wait() == 1, command.log
    assert len(command.errors) == 1, command.log
    assert not command.live_pids()
    return command.errors[0]


class ServerOn(Server):
    """A server in a namespace, whose API is out of the test's own reach."""

    CLIENT = """import http.client, sys
connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
connection.request(*sys.argv[2:], sys.stdin.read(), {"Content-Type": "application/json"})
response = connection.getresponse()
print(response.status, response.read().decode())"""

    def __init__(self, machine, *arguments, **options):
        super().__init__(*arguments, launcher=machine, **options)
        self._machine = machine

    def request(self, method, path, body=None):
        command = (*self._machine, sys.executable, "-S", "-c", self.CLIENT, self.port, method, path)
        status, text = run(*command, typed="" if body is None else json.dumps(body)).split(" ", 1)
        return int(status), text


def run(*command, typed=""):
    words = [str(word) for word in command]
    done = subprocess.run(words, input=typed, capture_output=True, text=True, timeout=DEADLINE_S, check=True)
    return done.stdout


class Network(contextlib.ExitStack):
    """Namespaces on one bridge, with no way out. `machines[i]` launches commands at `address(i)`."""

    TAP = """import socket, sys
tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
tap.bind(("eth0", 0))
with open(sys.argv[1], "wb", buffering=0) as file:
    print(flush=True)
    while True:
        file.write(tap.recv(1 << 17))"""

    def __init__(self, count):
        super().__init__()
        self._count = count
        self.machines = []

    @staticmethod
    def address(machine):
        return f"10.77.0.{machine + 1}"

    def __enter__(self):
        if not all(map(shutil.which, ("ip", "nsenter", "unshare"))):
            pytest.skip("network namespaces need ip, nsenter and unshare")
        try:
            self._build()
        except subprocess.CalledProcessError as error:
            self.close()
            pytest.skip(f"network namespaces cannot be made here: {error.stderr or error}")
        return self

    @contextlib.contextmanager
    def cut(self, machine):
        self._configure(0, f"link set port{machine} down")
        yield
        self._configure(0, f"link set port{machine} up")

    @contextlib.contextmanager
    def part(self, first, second):
        """Each sends the other's packets to nobody, and is not told."""
        pairs = ((first, self.address(second)), (second, self.address(first)))
        for machine, address in pairs:
            self._configure(machine, f"neighbour replace {address} lladdr 02:00:00:00:00:00 dev eth0")
        yield
        for machine, address in pairs:
            self._configure(machine, f"neighbour flush to {address} nud all")

    def block_ports(self, machine, ports):
        self._configure(machine, f"rule add ipproto tcp sport {ports} blackhole")

    def add_rdma_port(self, machine):
        """Only in /sys. No device is behind it."""
        port = "/sys/class/infiniband/mock_0/ports/1"
        script = f"""set -e
            cp -a /sys/class/net "$0"; mount -t tmpfs tmpfs /sys/class; mv "$0" /sys/class/net
            mkdir -p {port}; echo '4: ACTIVE' > {port}/state"""
        with tempfile.TemporaryDirectory() as scratch:
            run(*self.machines[machine], "sh", "-c", script, f"{scratch}/net")

    @contextlib.contextmanager
    def tapped(self, path):
        """Writes every frame that machine 0 sends or receives to `path`."""
        command = (*self.machines[0], sys.executable, "-S", "-c", self.TAP, path)
        with subprocess.Popen(command, stdout=subprocess.PIPE) as tap:
            try:
                if not tap.stdout.readline():
                    pytest.skip("this kernel has no packet sockets")
                yield
            finally:
                tap.kill()

    def _build(self):
        self._add_machine("unshare", "--user", "--map-root-user")
        self._configure(0, "link add eth0 type bridge")
        for machine in range(1, self._count):
            pid = self._add_machine(*self.machines[0], "unshare")
            self._configure(0, f"link add port{machine} type veth peer name eth0 netns {pid}")
            self._configure(0, f"link set port{machine} master eth0 up")
        for machine in range(self._count):
            address = f"address add {self.address(machine)}/24 dev eth0"
            self._configure(machine, address, "link set eth0 up", "link set lo up")

    def _add_machine(self, *unshare):
        """A process holds the namespace. UCX looks for devices in /sys, so that is mounted anew."""
        command = (*unshare, "--net", "--mount", "sh", "-c", "mount -t sysfs sysfs /sys && echo && exec cat")
        holder = self.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        if not holder.stdout.readline():
            raise subprocess.CalledProcessError(holder.wait(), command)
        enter = ("nsenter", f"--target={holder.pid}", "--user", "--net", "--mount", "--preserve-credentials")
        self.machines.append(enter)
        return holder.pid

    def _configure(self, machine, *lines):
        run(*self.machines[machine], "ip", "-batch", "-", typed="\n".join(lines) + "\n")
