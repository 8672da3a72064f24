"""The log has one line for each completion request, and nothing that a client wrote."""

import fcntl
import os
import re
import signal

import pytest
from rank_processes import LONG_CONTEXT, build_long_model, start_long_request
from serving import Server, wait_until

SECRET = "private\n12:00:00 info: request=0"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return build_long_model(tmp_path_factory.mktemp("model"))


def entries(log):
    return [
        dict(field.split("=") for field in line.split()) for line in re.findall("info: (request=.*)", log)
    ]


def test_each_request_has_one_line(build_dir, folder):
    with Server(build_dir, folder, "--api-key", "key", api_key="key") as server:
        for path in ("/", "/health", "/metrics", "/v1/status", "/v1/models"):
            assert server.request("GET", path)[0] == 200
        body = {"prompt": SECRET * 4, "user": SECRET, "max_tokens": 3, "ignore_eos": True}
        usages = [server.post("/v1/completions?private", body | {"n": n})["usage"] for n in (1, 2)]
        assert server.request("POST", "/v1/chat/completions", {"model": SECRET})[0] == 404
        assert server.request("POST", "/v1/completions", body, {"Authorization": "private"})[0] == 401
        assert server.request("POST", "/v1/completions", body, {"Content-Length": "private"})[0] == 400
        start_long_request(server).close()
        server.await_log("status=499")
        with start_long_request(server):
            server.process.send_signal(signal.SIGINT)
            assert server.wait() == 0

    assert "private" not in server.log
    logged = entries(server.log)
    assert [entry["request"] for entry in logged] == list("1234567")
    assert [entry["status"] for entry in logged] == ["200", "200", "404", "401", "400", "499", "503"]
    assert [entry["route"] for entry in logged[2:5]] == ["/v1/chat/completions", "/v1/completions", "-"]
    for entry, usage in zip(logged, usages, strict=False):
        assert int(entry["prompt_tokens"]) == usage["prompt_tokens"]
        assert int(entry["cached_tokens"]) == usage["prompt_tokens_details"]["cached_tokens"]
        assert int(entry["completion_tokens"]) == usage["completion_tokens"]
        assert float(entry["queue_s"]) <= float(entry["first_token_s"]) <= float(entry["total_s"])
    assert int(logged[1]["cached_tokens"]) > 0
    assert 0 < int(logged[5]["completion_tokens"]) < LONG_CONTEXT


def test_a_flag_turns_the_lines_off(build_dir, folder):
    with Server(build_dir, folder, "--disable-log-requests") as server:
        server.post("/v1/completions", {"prompt": "a", "max_tokens": 1})
    assert entries(server.log) == []


def test_a_log_that_nobody_reads_stops_no_request_warning_or_exit(build_dir, folder, tmp_path):
    pipe = tmp_path / "log"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
        fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 8192)
        launcher = ["sh", "-c", 'exec "$@" 2>"$0"', pipe]
        with Server(build_dir, folder, launcher=launcher) as server:

            def overfill():
                for _ in range(200):
                    assert server.request("POST", "/v1/completions", {})[0] == 400

            overfill()
            server.post("/v1/completions", {"prompt": "a", "max_tokens": 1, "novelty": 1})
            log = bytearray()
            wait_until(lambda: log.extend(reader.read() or b"") or b"status=200" in log, "the last line")
            assert len(entries(log.decode())) == 201
            assert b"novelty" in log
            overfill()
