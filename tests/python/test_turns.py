"""A batch takes turns with other requests, and a request that waits shows that it is alive."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from rank_processes import LONG_CONTEXT, build_long_model, stopped
from scraping import Metrics
from serving import Server, wait_until
from streams import Stream, body_for

PLACES = 8
FLAGS = ["--max-num-seqs", PLACES, "--rank-timeout", 600]
BATCH = body_for(7, [[5 + i, 6, 7] for i in range(10)], 6) | {"n": 4}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return build_long_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(build_dir, folder):
    with Server(build_dir, folder, *FLAGS) as server:
        yield server


def await_unplaced(server, count):
    wait_until(lambda: Metrics(server)("num_requests_unplaced") == count, f"{count} held choices")


def test_a_newcomer_waits_for_no_choice_of_a_large_batch(server):
    before = Metrics(server)
    with Stream(server.port, body_for(1, [[5, 6]] * 8, LONG_CONTEXT - 2) | {"n": 128}):
        await_unplaced(server, 1024 - (PLACES - 1))
        server.post("/v1/completions", body_for(2, [7, 8], 1))
        [batch] = server.get("/v1/status")["requests"]
        assert (batch["choices"], batch["ended_choices"]) == (1024, 0)
    aborted = before("request_success_total", finished_reason="abort") + 1024
    wait_until(lambda: Metrics(server)("request_success_total", finished_reason="abort") == aborted, "aborts")
    await_unplaced(server, 0)


def test_held_choices_give_the_same_output_and_count_once(server):
    before = Metrics(server)("prompt_tokens_total")
    choices = server.post("/v1/completions", BATCH | {"echo": True})["choices"]
    assert Metrics(server)("prompt_tokens_total") - before == 40 * 3
    alone = [
        server.post("/v1/completions", BATCH | {"echo": True, "prompt": prompt})["choices"]
        for prompt in BATCH["prompt"]
    ]
    assert [choice | {"index": choice["index"] % 4} for choice in choices] == [
        c for each in alone for c in each
    ]


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGTERM, 200), (signal.SIGINT, 503)])
def test_a_stop_treats_held_choices_as_open(build_dir, folder, stop, status):
    with Server(build_dir, folder, *FLAGS) as server, ThreadPoolExecutor() as pool:
        body = BATCH | ({"max_tokens": LONG_CONTEXT - 3} if stop == signal.SIGINT else {})
        with stopped(server, "ffn"):
            answer = pool.submit(server.request, "POST", "/v1/completions", body)
            await_unplaced(server, 40 - (PLACES - 1))
            if stop == signal.SIGTERM:
                server.process.send_signal(stop)
                server.await_log("finishing the open requests")
        if stop == signal.SIGINT:
            server.process.send_signal(stop)
        assert answer.result()[0] == status
        assert server.wait() == 0


def test_the_openai_client_gets_the_head_early_and_skips_the_comments(server):
    chat = {"model": "", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 3, "temperature": 0}
    with stopped(server, "ffn"):
        stream = server.client.chat.completions.create(**chat, stream=True)  # returns with the head
    deltas = [chunk.choices[0].delta for chunk in stream]
    assert deltas[0].role == "assistant"
    whole = server.client.chat.completions.create(**chat).choices[0].message
    assert "".join(delta.content for delta in deltas) == whole.content


def test_a_long_prompt_counts_while_it_is_computed(server):
    before = Metrics(server)("prompt_tokens_total")
    length = LONG_CONTEXT - 1

    def midway():
        status = server.get("/v1/status")
        return any(request["seconds_left"] for request in status["requests"]) and status["requests"]

    with Stream(server.port, body_for(1, [9] * length, 1)):
        [request] = wait_until(midway, "a time left")
        assert (request["phase"], request["prompt_tokens"]) == ("prefill", length)
        assert 0 < request["done"] < 1
    wait_until(lambda: server.get("/v1/status")["open_requests"] == 0, "the request's end")
    assert round(request["done"] * length) <= Metrics(server)("prompt_tokens_total") - before < length
