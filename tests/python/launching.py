"""Runs scripts that start `cleave serve`, and checks the cluster that comes of them."""

import collections
import contextlib
import json
import shutil
import socket
import subprocess
from pathlib import Path

from serving import DEADLINE_S, Command, wait_until

RECIPES = Path(__file__).parents[2] / "recipes"
# Long enough to be cut into stages and shards, and to fill DeepSeek-V4's window.
PROBE = {"prompt": list(range(2, 152)), "max_tokens": 4, "temperature": 0, "logprobs": 2, "ignore_eos": True}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


class Script(Command):
    """Any program, with CLEAVE set to the build's."""

    def __init__(self, build_dir, *argv, **variables):
        variables = {"CLEAVE": build_dir / "cleave", "CLEAVE_CLUSTER_TOKEN": ""} | variables
        super().__init__(build_dir, env={name: str(value) for name, value in variables.items()})
        self._argv = [str(word) for word in argv]


def wait_until_serving(front, *others):
    def is_serving():
        for command in (front, *others):
            assert command.process.poll() is None, command.output + command.log
        return "Serving " in front.output

    wait_until(is_serving, "the cluster")


def assert_all_end(*commands):
    for command in commands:
        assert command.wait() == 0, command.log
        wait_until(lambda command=command: not command.live_pids(), "the ranks to end")


class Api:
    """Asks with curl, which can run under `launcher` in another network namespace."""

    def __init__(self, port, launcher=()):
        self._curl = [*map(str, launcher), shutil.which("curl"), "--silent", "--fail", "--noproxy", "*"]
        self._url = f"http://127.0.0.1:{port}"

    def ask(self, path, body=None):
        data = [] if body is None else ["-H", "Content-Type: application/json", "-d", json.dumps(body)]
        return json.loads(subprocess.check_output([*self._curl, *data, self._url + path], timeout=DEADLINE_S))

    def ranks(self):
        return self.ask("/v1/cluster")["ranks"]

    def count_ready_ranks(self):
        return collections.Counter(rank["role"] for rank in self.ranks() if rank["state"] == "ready")

    def probe(self):
        return self.ask("/v1/completions", PROBE)["choices"][0]["logprobs"]
