"""Starts the servers that a benchmark compares: Cleave's, and llama.cpp's."""

import contextlib
import shlex
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from measuring import DUMMY, WITH_HUGE_PAGES, machine_limits
from random_gguf import SPECIAL_AND_BYTE_TOKENS, gguf_for
from work import Shape

STARTUP_SECONDS = 600


@dataclass
class Engine:
    name: str
    command: Sequence[object]  # takes --port
    extra_body: Mapping[str, object] = field(default_factory=dict)  # for every request


def cleave(name: str, build: Path, model: Path, *flags: object) -> Engine:
    return Engine(name, [build / "cleave", "serve", model, *DUMMY, *flags])


def llama_server(program: Path, build: Path, model: Path, flags: str) -> Engine:
    """With Q8_0 weights of the model's shapes, and no prompt cache."""
    gguf = gguf_for(build / "gguf", Shape.of(model), "int8")
    threads = int(machine_limits(build)["threads"])  # as many as Cleave takes
    command = [*WITH_HUGE_PAGES, program, "-m", gguf, "-t", threads, "--cache-ram", 0, *shlex.split(flags)]
    # It answers 500 when a reply is not UTF-8, which a byte token of a random model is not.
    no_bytes = {str(token): -100 for token in range(SPECIAL_AND_BYTE_TOKENS)}
    return Engine("llama-server", command, {"cache_prompt": False, "logit_bias": no_bytes})


def is_healthy(url: str) -> bool:
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/health", timeout=10).close()
    except OSError:
        return False
    return True


@contextlib.contextmanager
def serving(engine: Engine) -> Iterator[str]:
    """Yields the server's address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, command = f"http://127.0.0.1:{port}", [*map(str, engine.command), "--port", str(port)]
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + STARTUP_SECONDS
            while not is_healthy(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SystemExit(
                        f"error: this did not start: {shlex.join(command)}\n{log.read()[-2000:]}"
                    )
                time.sleep(0.1)
            yield url
        finally:
            server.terminate()
