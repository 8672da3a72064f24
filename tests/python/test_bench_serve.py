"""`cleave bench serve`, against a mock and against Cleave. A busy machine only adds to a time, so each is
held from below here; tests/unit/replay has the exact arithmetic."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import tiny_models
from browser import Browser
from mock_openai import MockOpenAI
from serving import DEADLINE_S, Command, Server, wait_until

RECORDS = [
    {"timestamp": 5000, "input_length": 1300, "output_length": 16, "hash_ids": [0, 1, 2]},
    {"timestamp": 5000, "input_length": 1100, "output_length": 8, "hash_ids": [0, 1, 3]},
    {"timestamp": 5100, "input_length": 600, "output_length": 0, "hash_ids": [0, 4]},
    {"timestamp": 5200, "input_length": 400, "output_length": 24, "hash_ids": [5]},
]
LINES = [json.dumps(record) for record in RECORDS]
TRACE = "\n".join(LINES) + "\n"


@pytest.fixture
def mock():
    with MockOpenAI() as server:
        yield server


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "trace.jsonl"
    path.write_text(TRACE)
    return path


@pytest.fixture
def run(build_dir, mock):
    def run(*flags, status=0, launcher=(), **options):
        command = [build_dir / "cleave", "bench", "serve", "--base-url", mock.url, "--num-warmups", 0, *flags]
        done = subprocess.run(
            [*launcher, *map(str, command)], capture_output=True, text=True, timeout=DEADLINE_S, **options
        )
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def bench(run):
    return lambda *flags, **options: json.loads(run("--json", *flags, **options).stdout)


def column(report, key):
    return [request[key] for request in report["requests"]]


def prompts_of(mock):
    prompts = sorted((body["prompt"] for body in mock.bodies), key=len, reverse=True)
    mock.bodies.clear()
    return prompts


def test_figures_follow_from_the_servers_timing(bench, mock, trace):
    mock.reply = lambda handler, body: handler.stream(body, first_s=0.2, gap_s=0.01)
    began = time.monotonic()
    report = bench(trace, "--speed", 2)
    assert (report["version"], report["completed"], report["failed"]) == (1, 4, 0)
    assert column(report, "due_seconds") == [0, 0, 0.05, 0.1]
    assert column(report, "output_tokens") == [16, 8, 1, 24]
    for request in report["requests"]:
        assert request["sent_seconds"] >= request["due_seconds"]
        assert request["ttft_seconds"] >= 0.2
        later = request["output_tokens"] - 1
        assert (request["tpot_seconds"] is None) == (later == 0)
        last_token = request["ttft_seconds"] + later * (request["tpot_seconds"] or 0)
        assert 0.2 + 0.01 * later <= last_token <= request["latency_seconds"]

    seconds = max(np.add(column(report, "sent_seconds"), column(report, "latency_seconds")))
    seconds -= report["requests"][0]["sent_seconds"]
    assert seconds < time.monotonic() - began
    assert report["input_tokens_per_second"] == pytest.approx(3400 / seconds)
    assert report["output_tokens_per_second"] == pytest.approx(49 / seconds)
    assert report["offered_input_tokens_per_second"] == pytest.approx(34000)
    for percent in (50, 90, 95, 99):
        expected = np.percentile(column(report, "ttft_seconds"), percent)
        assert report["ttft_seconds"][f"p{percent}"] == pytest.approx(expected)
    assert bench(trace, "--slo-ttft", 0.19)["slo_share"] == 0
    assert bench(trace, "--slo-ttft", 1e6, "--slo-tpot", 0)["slo_share"] == 0.25


def test_no_arrival_waits_for_a_reply(bench, mock):
    everyone = threading.Barrier(150, timeout=DEADLINE_S)
    mock.reply = lambda handler, body: (everyone.wait(), handler.stream(body))
    few_descriptors = ["sh", "-c", 'ulimit -Sn 64 && exec "$@"', "sh"]
    report = bench("--num-prompts", 150, "--request-rate", 1000, "--output-len", 1, launcher=few_descriptors)
    assert report["completed"] == 150


def test_prompts_share_what_the_trace_says(bench, mock, trace):
    def shared_lengths(*flags):
        bench(trace, "--request-rate", "inf", *flags)
        first, *others = prompts = prompts_of(mock)
        return [int(np.flatnonzero(np.not_equal(first[: len(other)], other))[0]) for other in others], prompts

    lengths, prompts = shared_lengths("--token-ids", "100-199999")
    assert lengths == [1024, 512, 0]
    assert shared_lengths("--token-ids", "100-199999")[1] == prompts
    assert shared_lengths("--token-ids", "100-199999", "--seed", 1)[1][0][:4] != prompts[0][:4]

    lengths, prompts = shared_lengths("--length-scale", "1/64")
    assert (lengths, list(map(len, prompts))) == ([16, 8, 0], [20, 17, 9, 6])
    assert set(shared_lengths("--token-ids", "7-9")[1][0]) == {7, 8, 9}

    bench(trace, "--request-rate", "inf", "--prompts", "text")
    first, second, *_ = (text.split() for text in prompts_of(mock))
    assert (len(first), len(second)) == (1300, 1100)
    assert first[:1024] == second[:1024]
    assert first[:1100] != second


def test_what_a_request_holds(bench, mock, trace):
    mock.key = "key"
    extra = {"logit_bias": {"3": -100}, "ignore_eos": None}
    flags = ["--base-url", f"{mock.url}/v1/", "--api-key", "key", "--extra-body", json.dumps(extra)]
    report = bench(trace, *flags, "--num-prompts", 3, "--request-rate", 30, "--output-len", 1)
    assert column(report, "due_seconds") == pytest.approx([0, 0, 0.1])
    assert mock.bodies[0] | {"prompt": None} == {
        "model": "first",
        "prompt": None,
        "max_tokens": 1,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
        "logit_bias": {"3": -100},
    }
    assert "key" not in json.dumps(report)


def test_failures_are_counted_by_cause(run, mock, trace, tmp_path):
    words = "</script><img src=x> is too long"

    def reply(handler, body):
        if len(body["prompt"]) > 1000:
            handler.refuse(400, words)
        elif len(body["prompt"]) == 600:
            handler.begin()
            handler.event(choices=[{"text": "a"}])
        else:
            handler.stream(body)

    mock.reply = reply
    files = tmp_path / "run.json", tmp_path / "run.html"
    text = run(trace, "--save-json", files[0], "--save-html", files[1]).stdout
    assert "1 completed and 3 failed" in text
    assert f"2 × HTTP 400: {words}" in text
    report = json.loads(files[0].read_text())
    assert [(each["cause"], each["count"]) for each in report["failures"]] == [
        ("HTTP 400", 2),
        ("a stream that was cut short", 1),
    ]
    assert report["input_tokens"] == 400

    with Browser() as browser:
        browser.open(files[1].as_uri())
        assert browser.texts("#warnings p")[-2] == f"2 failed: HTTP 400: {words}"
        assert browser.texts("#tiles b")[0] == "1"
        assert len(browser.texts("circle")) == 2 * len(RECORDS)
        assert browser.complaints == []
        assert [url for url in browser.urls if not url.startswith("data:")] == [files[1].as_uri()]


def test_a_silent_server_times_out(bench, mock, trace):
    mock.reply = lambda handler, body: handler.stream(body, first_s=DEADLINE_S)
    report = bench(trace, "--timeout", 0.1, "--model", "any", status=1)
    assert [(each["cause"], each["count"]) for each in report["failures"]] == [("Timeout was reached", 4)]
    assert report["ttft_seconds"] is report["slo_share"] is None


def test_a_stall_is_reported_and_an_interrupt_keeps_the_figures(build_dir, mock, tmp_path):
    flags = ["--base-url", mock.url, "--num-prompts", 5000, "--request-rate", 20, "--input-len", 1, "--json"]
    with Command(
        build_dir, "bench", "serve", *flags, "--output-len", 1, "--save-json", tmp_path / "a"
    ) as client:
        wait_until(lambda: len(mock.bodies) > 2, "the first requests")
        client.process.send_signal(signal.SIGSTOP)
        time.sleep(0.8)
        sent = len(mock.bodies)
        client.process.send_signal(signal.SIGCONT)
        wait_until(lambda: len(mock.bodies) > sent + 25, "the client to catch up")
        client.process.send_signal(signal.SIGINT)
        assert client.wait() == -signal.SIGINT
        assert "ran late" in client.log
        assert "of 5000 sent" in client.log
        report = json.loads(client.output)
    assert report["ran_late"]
    assert 0 < report["completed"] == 5000 - report["unfinished"] < 5000
    assert json.loads((tmp_path / "a").read_text()) == report


@pytest.mark.parametrize("launcher", [[], ["nohup"]], ids=["plain", "nohup"])
def test_a_hangup_keeps_the_figures_though_nobody_reads_on(build_dir, mock, tmp_path, launcher):
    flags = ["--base-url", mock.url, "--num-prompts", 5000, "--request-rate", 20, "--input-len", 1]
    command = [*launcher, build_dir / "cleave", "bench", "serve", *flags, "--save-json", tmp_path / "a"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(list(map(str, command)), **pipes) as client:
        try:
            wait_until(lambda: len(mock.bodies) > 2, "the first requests")
            client.stdout.close()
            client.send_signal(signal.SIGHUP)
            if launcher:
                sent = len(mock.bodies)
                wait_until(lambda: len(mock.bodies) > sent + 5, "the run to go on")
                client.send_signal(signal.SIGTERM)
            assert client.wait(DEADLINE_S) == -(signal.SIGTERM if launcher else signal.SIGHUP)
        finally:
            client.kill()
    assert json.loads((tmp_path / "a").read_text())["requests"]


@pytest.mark.parametrize(
    "saved",
    [
        TRACE.encode("utf-8-sig"),
        TRACE.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + TRACE).encode("utf-16-be"),
        "\r".join(LINES).encode(),
        "\n \n\t".join(["# one minute", *LINES, ""]).encode(),
        b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
        json.dumps(RECORDS, indent=2).encode(),
        "\n".join([*LINES[2:], *LINES[:2]]).encode(),
        TRACE.replace("0,", "0.0,").replace("1300.0", '"1300"').replace("}", ', "note": "}\\"{"}').encode(),
    ],
    ids=["bom", "utf-16", "utf-16-be", "cr", "blank", "joined", "array", "unordered", "floats"],
)
def test_a_trace_as_users_save_it(bench, trace, saved):
    trace.write_bytes(saved)
    report = bench(trace, "--speed", 100)
    assert column(report, "due_seconds") == pytest.approx([0, 0, 0.001, 0.002])
    assert column(report, "input_tokens") == [1300, 1100, 600, 400]


def test_a_trace_from_a_pipe(bench):
    assert bench("/dev/stdin", "--speed", 100, input=TRACE)["completed"] == 4


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (LINES[0][:-9], "is not valid JSON"),
        ("timestamp,input_length", "is not a JSON object"),
        ('{"input_length": 1, "output_length": 1}', "has no 'timestamp'"),
        (LINES[0].replace("5000", '"noon"'), "'timestamp' must be a number of milliseconds"),
        (LINES[0].replace("1300", "0"), "'input_length' must be a whole number from 1"),
        (LINES[0].replace("1300", "1e12"), "'input_length' must be"),
        (LINES[0].replace("16", "1.5"), "'output_length' must be"),
        (LINES[0].replace("[0,", "[[],"), "'hash_ids' must be a list of integers"),
    ],
)
def test_a_bad_line_is_named(run, mock, trace, line, complaint):
    trace.write_bytes("\r\n".join([LINES[0], "", line, LINES[1]]).encode())
    error = run(trace, status=1).stderr
    assert f"line 3 of {trace}" in error
    assert complaint in error
    assert mock.bodies == []


def test_mistakes_are_found_before_the_run(run, mock, trace, tmp_path):
    for flags, complaint in [
        ([tmp_path / "absent"], "cannot open"),
        ([os.devnull], "holds no requests"),
        ([trace, "--save-json", trace], "is the trace"),
        ([trace, "--save-html", tmp_path / "absent/run.html"], "cannot write"),
        ([trace, "--num-prompts", 2, "--request-rate", 1], "share one timestamp"),
        ([trace, "--base-url", f"{mock.url}/elsewhere"], "HTTP 404: no such route; check --base-url"),
    ]:
        assert complaint in run(*flags, status=1).stderr
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        assert (
            "start the server" in run("--base-url", f"127.0.0.1:{unheard.getsockname()[1]}", status=1).stderr
        )
    mock.key = "key"
    assert "give the key with --api-key" in run("--model", "first", "--num-warmups", 1, status=1).stderr
    for flags in [
        ["--length-scale", "1/0"],
        ["--token-ids", "9-3"],
        ["--extra-body", '{"stream": false}'],
        ["--request-rate", "nan"],
        [""],
    ]:
        run(*flags, status=2)
    assert mock.bodies == []
    assert trace.read_text() == TRACE


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_models.build("qwen3_moe", tmp_path_factory.mktemp("model"))


def test_against_cleave(build_dir, bench, model, trace):
    with Server(build_dir, model, "--api-key", "key") as server:
        flags = ["--base-url", server.url, "--api-key", "key", "--num-warmups", 1, "--length-scale", "1/8"]
        bench(trace, *flags)
        report = bench(trace, *flags)
    assert report["settings"]["token_ids"] == [300, 499]  # the vocabulary has 512
    assert column(report, "input_tokens") == [163, 138, 75, 50]
    assert column(report, "cached_tokens") == [128, 128, 64, 0]
    assert column(report, "output_tokens") == [2, 1, 1, 3]


def test_the_headline_script(build_dir, model, trace):
    script = Path(__file__).parents[2] / "bench/headline.py"
    flags = ["--build", build_dir, "--only", "qwen3", "--qwen3-model", model, "--rates", "1.5", "--replies"]
    done = subprocess.run([sys.executable, script, trace, *flags], capture_output=True, text=True, check=True)
    assert "| 1.5 × | Cleave, split | 4 |" in done.stdout
    assert "| 1.5 × | Cleave, split ÷ Cleave, colocated |" in done.stdout
