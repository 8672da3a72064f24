"""A request past a limit is refused before the work, and one below it takes no more than it needs."""

import json
import re
from pathlib import Path

import pytest
import tiny_models
from machine import is_sanitized
from serving import Server

CHAT = {"messages": [{"role": "user", "content": "Hi"}], "ignore_eos": True}
SCORED = {"logprobs": True, "top_logprobs": 20}


@pytest.fixture(scope="module")
def server(build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tiny_models.build("qwen3_moe", folder, overrides={"max_position_embeddings": 4096})
    with Server(build_dir, folder, "--max-num-queued-reqs", 200) as server:
        yield server


def error_of(server, path, body):
    status, text = server.request("POST", path, body)
    assert status == 400
    return json.loads(text)["error"]


def peak_bytes(server):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])


def test_a_reply_takes_about_its_own_size(server, build_dir):
    if is_sanitized(build_dir):
        pytest.skip("a sanitizer keeps what is freed")
    before = peak_bytes(server)
    status, text = server.request(
        "POST", "/v1/chat/completions", CHAT | SCORED | {"n": 128, "max_tokens": 100}
    )
    assert status == 200
    assert [len(choice["logprobs"]["content"]) for choice in json.loads(text)["choices"]] == [100] * 128
    assert peak_bytes(server) - before < 2 * len(text)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", CHAT | SCORED | {"max_tokens": 4000}),
        ("/v1/chat/completions", CHAT | SCORED | {"ignore_eos": False}),
        (
            "/v1/completions",
            {"prompt": [[5] * 4090] * 200, "n": 1, "echo": True, "logprobs": 20, "max_tokens": 0},
        ),
    ],
    ids=["max_tokens", "the-context", "echo"],
)
def test_a_reply_that_would_be_too_large_is_never_begun(server, path, body):
    before = server.get("/v1/status")["prompt_tokens"]
    assert error_of(server, path, {"n": 128} | body)["code"] == "reply_too_large"
    assert server.get("/v1/status")["prompt_tokens"] == before


@pytest.mark.parametrize(("prompts", "limit"), [(100_000, "4096 choices"), (201, "--max-num-queued-reqs")])
def test_prompts_are_counted_before_any_is_read(server, prompts, limit):
    body = {"prompt": ["a"] * (prompts - 1) + [{"not": "a prompt"}]}
    assert limit in error_of(server, "/v1/completions", body)["message"]


@pytest.mark.parametrize("text", ["Hello world ", "a"], ids=["words", "one-word"])
def test_a_huge_prompt_is_not_tokenised_to_its_end(server, text):
    huge = text * 200_000
    for path, body in [
        ("/v1/completions", {"prompt": [huge, {"not": "a prompt"}]}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": huge}]}),
    ]:
        error = error_of(server, path, body)
        assert error["code"] == "context_length_exceeded"
        assert "the prompt has over 8192," in error["message"]


def test_a_prompt_a_little_too_long_is_counted(server):
    text = "Hello world " * 2000
    count = server.post("/tokenize", {"prompt": text})["count"]
    for prompt in (text, [text, {"not": "read"}]):
        assert (
            f"the prompt has {count}," in error_of(server, "/v1/completions", {"prompt": prompt})["message"]
        )


def test_a_prompt_is_scored_once_for_all_its_choices(server):
    body = {"prompt": list(range(5, 305)), "echo": True, "logprobs": 2, "max_tokens": 3, "ignore_eos": True}
    together = server.post("/v1/completions", body | {"seed": 1, "n": 3})["choices"]
    before = server.get("/v1/status")["cached_tokens"]
    assert server.post("/v1/completions", body | {"seed": 1, "n": 3})["choices"] == together
    assert server.get("/v1/status")["cached_tokens"] - before == 2 * 256  # only the first choice computes it
    for index, choice in enumerate(together):
        assert server.post("/v1/completions", body | {"seed": 1 + index})["choices"] == [
            choice | {"index": 0}
        ]
