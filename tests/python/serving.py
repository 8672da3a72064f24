"""Runs `cleave serve` for a test. Every wait has a deadline, and no process outlives the test."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

import openai
import psutil
from machine import is_sanitized

DEADLINE_S = 120  # generous enough for a sanitizer build on a busy machine
ADDRESS = re.compile(r"http://127\.0\.0\.1:(\d+)\D")


def wait_until(condition, what, deadline_s=DEADLINE_S):
    """Returns the first true value of `condition()`."""
    end = time.monotonic() + deadline_s
    while not (value := condition()):
        assert time.monotonic() < end, f"waited {deadline_s} s for {what}"
        time.sleep(0.005)
    return value


def is_alive(pid):
    """An orphan that has exited stays a zombie where process 1 does not reap, as in many containers."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Command:
    """`cleave ARGS` in a session of its own, which tells its processes from all others.

    `env` adds to the environment; `launcher` is a command line to run it under, such as taskset's.
    """

    def __init__(self, build_dir, *args, env=None, launcher=()):
        self._argv = [str(word) for word in (*launcher, Path(build_dir) / "cleave", *args)]
        self._env = os.environ | (env or {})
        self._was_waited_for = False

    def __enter__(self):
        # Files, because a pipe that nobody drains would block the server.
        self._scratch = tempfile.TemporaryDirectory(prefix="cleave-test-")
        self._stdout, self._stderr = Path(self._scratch.name, "out"), Path(self._scratch.name, "err")
        with self._stdout.open("ab") as stdout, self._stderr.open("ab") as stderr:
            self.process = subprocess.Popen(
                self._argv,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env=self._env,
                start_new_session=True,
            )
        return self

    def __exit__(self, *_):
        for pid in self.live_pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait(DEADLINE_S)

    @property
    def output(self):
        """Standard output so far."""
        return self._stdout.read_text(encoding="utf-8", errors="replace")

    @property
    def log(self):
        """Standard error so far."""
        return self._stderr.read_text(encoding="utf-8", errors="replace")

    @property
    def errors(self):
        return [line for line in self.log.splitlines() if line.startswith("error: ")]

    def await_log(self, text):
        def has_logged():
            has_exited = self.process.poll() is not None
            assert text in self.log or not has_exited, f"it exited without saying {text!r}:\n{self.log}"
            return text in self.log

        wait_until(has_logged, f"{text!r} in the log")
        return self

    def await_refusal(self):
        """Fails early if a server starts after all, or would eat the machine's memory."""

        def has_exited():
            assert "http://" not in self.output, "the server started"
            with contextlib.suppress(psutil.NoSuchProcess):
                assert sum(psutil.Process(pid).memory_info().rss for pid in self.live_pids()) < 3 << 30
            return self.process.poll() is not None

        wait_until(has_exited, "a refusal")

    def live_pids(self):
        """The command and whatever it started, orphans included."""
        members = []
        for pid in psutil.pids():
            with contextlib.suppress(ProcessLookupError):
                if os.getsid(pid) == self.process.pid and is_alive(pid):
                    members.append(pid)
        return members

    def wait(self):
        """Returns the exit status. A Server that was waited for is not stopped or checked again."""
        wait_until(lambda: self.process.poll() is not None, f"the exit of {self._argv}")
        self._was_waited_for = True
        return self.process.returncode


class Server(Command):
    """`with Server(build_dir, folder, *flags) as server:` serves on a free port, and checks a clean exit.

    Given a `port`, it does not wait for the server to be ready; `await_ready` does.
    """

    def __init__(self, build_dir, folder, *flags, env=None, launcher=(), api_key="none", port=0):
        super().__init__(build_dir, "serve", folder, "--port", port, *flags, env=env, launcher=launcher)
        self.port = port
        self._api_key = api_key
        # A sanitizer slows loading and the kernels far more than anything else.
        self._work_deadline_s = DEADLINE_S * (10 if is_sanitized(Path(build_dir)) else 1)
        self._client = None

    def __enter__(self):
        super().__enter__()
        try:
            if not self.port:
                self.await_ready()
        except BaseException:
            super().__exit__()
            raise
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    def await_ready(self):
        self.port = int(
            wait_until(self._printed_address, "the server's address", self._work_deadline_s).group(1)
        )
        return self

    def __exit__(self, failure, *_):
        try:
            if self._client:
                self._client.close()
            if failure:
                print(self.log)
            elif not self._was_waited_for:
                self.process.send_signal(signal.SIGINT)
                assert self.wait() == 0, f"status {self.process.returncode} after SIGINT:\n{self.log}"
                assert not self.live_pids(), f"processes outlived the server:\n{self.log}"
        finally:
            super().__exit__()

    def _printed_address(self):
        assert self.process.poll() is None, f"status {self.process.returncode} at start:\n{self.log}"
        return ADDRESS.search(self.output)

    @property
    def client(self):
        """An openai client that never retries."""
        if not self._client:
            self._client = openai.OpenAI(
                base_url=f"{self.url}/v1",
                api_key=self._api_key,
                max_retries=0,
                timeout=self._work_deadline_s,
                http_client=openai.DefaultHttpxClient(trust_env=False),
            )
        return self._client

    def request(self, method, path, body=None, headers=None):
        """Returns the status and the text of any answer. `body` is bytes, or a value to send as JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        usual = {"Content-Type": "application/json", "Authorization": f"Bearer {self._api_key}"}
        request = urllib.request.Request(self.url + path, data, usual | (headers or {}), method=method)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(request, timeout=self._work_deadline_s)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return response.status, response.read().decode()

    def get(self, path):
        """The JSON of an answer that must succeed."""
        return self._json("GET", path)

    def post(self, path, body):
        """The JSON of an answer that must succeed."""
        return self._json("POST", path, body)

    def _json(self, method, path, body=None):
        status, text = self.request(method, path, body)
        assert status == 200, f"{method} {path} answered {status}: {text}"
        return json.loads(text)
