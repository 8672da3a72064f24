"""Streams and short prompts pass a long prompt between its turns, and no bit changes."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny_deepseek
import tiny_models
from same_bits import PLAINEST, SAMPLED
from scoring import complete
from serving import Server

CONTEXT = {"max_position_embeddings": 8192}
LONG = tiny_models.prompt(6000)


def ask_long(server):
    return complete(server, LONG, 3, echo=False)


def ask_short(server):
    return complete(server, tiny_models.prompt(40), 6, **SAMPLED)  # so that several fit in one prefill


@pytest.fixture(scope="module", params=["qwen3_moe", "deepseek_v4"])
def subject(request, build_dir, tmp_path_factory):
    builder = tiny_models if request.param in tiny_models.CONFIGS else tiny_deepseek
    folder = builder.build(request.param, tmp_path_factory.mktemp("model"), overrides=CONTEXT)
    with Server(build_dir, folder, *PLAINEST) as server:
        return folder, ask_long(server), ask_short(server)


def kinds_that_passed(events):
    """Those that ran between two turns of one prefill step, on the first attention rank."""
    spans = sorted((event for event in events if event["name"] == "attention"), key=lambda span: span["ts"])
    spans = [span["args"] for span in spans if span["pid"] == spans[0]["pid"]]
    runs = [list(run) for _, run in itertools.groupby(spans, lambda span: span["step"] == "prefill")]
    return {
        span["step"]
        for run, after in itertools.pairwise(runs)
        if after[0]["step"] == "prefill" and after[0]["layer"] > 0
        for span in run
    }


@pytest.mark.parametrize(
    "layout", ["--ffn-ranks 0", "--ffn-ranks 2 --stages 3 --window-size 1M", "--tensor-parallel-size 2"]
)
def test_streams_and_short_prompts_pass_a_long_one(build_dir, subject, tmp_path, layout):
    folder, long_answer, short_answer = subject
    trace = tmp_path / "trace.json"
    with (
        Server(build_dir, folder, "--trace", trace, *layout.split()) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        long_request = pool.submit(ask_long, server)
        while not long_request.done():
            assert ask_short(server) == short_answer
        assert long_request.result() == long_answer
    assert kinds_that_passed(json.loads(trace.read_text())) == {"decode", "short prefill"}
