"""Drafts change the speed of a reply, and not a bit of it."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny
from drafting import ask, config, counts
from marks import slow
from rank_processes import rank_pids
from same_bits import PLAINEST, SAMPLED
from serving import Server, wait_until
from streams import Stream, body_for, scored
from tiny_models import prompt

SCHEMA = {"type": "array", "minItems": 12, "items": {"enum": [{"first": True}, {"second": None}, 12345]}}
# With so few tokens to choose from, n-grams and a random drafter are often right.
FEW_TOKENS = {"logit_bias": {"300": 100, "301": 100, "302": 100}, "temperature": 2, "seed": 3}
REQUESTS = [
    {"prompt": prompt(1), "max_tokens": 40},
    {"prompt": prompt(119), "max_tokens": 150} | SAMPLED,  # over two of V4's edges of 128
    {"prompt": prompt(60), "frequency_penalty": 0.7, "presence_penalty": 0.5, "repetition_penalty": 1.3},
    {"prompt": prompt(17), "n": 3, "echo": True} | SAMPLED,
    {"prompt": prompt(9), "max_tokens": 60, "guided_json": SCHEMA, "ignore_eos": False} | SAMPLED,
    {"prompt": prompt(30), "max_tokens": 120, "logprobs": None} | FEW_TOKENS,
    {"prompt": prompt(31), "stop_token_ids": [301], "min_tokens": 9, "ignore_eos": False} | FEW_TOKENS,
]


def edited(tokens, every):
    """Has a token replaced, two added or two dropped at each of these distances."""
    edits = [lambda part: [7, *part[1:]], lambda part: [7, 8, *part], lambda part: part[2:]]
    parts = [tokens[start : start + every] for start in range(0, len(tokens), every)]
    return parts[0] + [token for index, part in enumerate(parts[1:]) for token in edits[index % 3](part)]


class Subject:
    """A model, and its answers without drafts."""

    def __init__(self, build_dir, folder, name):
        self.name = name
        self._arguments = (build_dir, tiny.build(name, folder))
        with self.serve(*PLAINEST, "--no-speculation") as server:
            text = ask(server, {"prompt": prompt(5)})["choices"][0]["text"]
            self.requests = [*REQUESTS, {"prompt": prompt(5), "stop": text[len(text) // 2 :][:4]}]
            self.answers = [ask(server, request)["choices"] for request in self.requests]
            assert counts(server) == (0, 0)
        assert self.answers[-1][0]["finish_reason"] == "stop"

    def serve(self, *flags):
        return Server(*self._arguments, *flags)

    def check(self, server, predict, at_once=False):
        def choices(request, answer):
            return ask(server, request, predict(answer[0]["token_ids"]))["choices"]

        with ThreadPoolExecutor(len(self.requests) if at_once else 1) as pool:
            assert list(pool.map(choices, self.requests, self.answers)) == self.answers


@pytest.fixture(
    scope="module",
    params=[
        "qwen3_moe",
        slow("granitemoe"),
        slow("mixtral_window"),
        slow("olmoe"),
        slow("llama"),
        slow("deepseek_v2"),
        "deepseek_v3",
        slow("deepseek_v32"),
        "deepseek_v4",
        "deepseek_v4_dspark",
        slow("deepseek_v4_awkward"),
        slow("deepseek_v4_flash_dspark"),
        slow("qwen3_5_moe"),
        "qwen4_exp_awkward",
        slow("glm_moe_dsa"),
        slow("glm5_next"),
    ],
)
def subject(request, build_dir, tmp_path_factory):
    return Subject(build_dir, tmp_path_factory.mktemp("model"), request.param)


@pytest.mark.parametrize(
    "flags",
    [
        (),
        config(num_speculative_tokens=5),
        (*config(num_speculative_tokens=21), "--ffn-ranks", 2, "--stages", 3, "--max-num-batched-tokens", 90),
    ],
    ids=["default", "five", "stages"],
)
def test_a_prediction_changes_no_bit(subject, flags):
    with subject.serve(*flags) as server:
        subject.check(server, lambda tokens: tokens)
        subject.check(server, lambda tokens: edited(tokens, 11))
        subject.check(server, lambda tokens: edited(tokens, 6), at_once=True)
        drafted, accepted = counts(server, "prediction")
    assert drafted > accepted > 50


def test_ngrams_change_no_bit(subject):
    with subject.serve(*config(method="ngram", num_speculative_tokens=3)) as server:
        subject.check(server, lambda _: None, at_once=True)
        drafted, accepted = counts(server, "ngram")
        assert counts(server) == (drafted, accepted)
    assert drafted > accepted > 10


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("deepseek_v3", "mtp"),
        slow("deepseek_v32", "mtp"),
        ("deepseek_v4", "mtp"),
        ("deepseek_v4_dspark", "dspark"),
        slow("qwen3_5_moe", "mtp"),
        slow("qwen4_exp", "mtp"),
        slow("glm_moe_dsa", "mtp"),
        ("glm5_next", "mtp"),
    ],
)
def test_a_models_drafts_do_not_depend_on_the_layout(build_dir, tmp_path, name, method):
    subject = Subject(build_dir, tmp_path, name)
    layouts = [
        PLAINEST,
        ("--ffn-ranks", 3, "--stages", 3, "--max-num-batched-tokens", 100, "--shared-experts", "ffn"),
        ("--tensor-parallel-size", 2, "--stages", 2),
    ]
    seen = set()
    for layout in layouts:
        with subject.serve(*config(method=method, num_speculative_tokens=4), *layout) as server:
            for length in (330, 330, 250):  # the second hits the prefix cache
                ask(server, {"prompt": prompt(length), "max_tokens": 60} | FEW_TOKENS)
            seen.add(counts(server, method))
            subject.check(server, lambda _: None, at_once=True)
            subject.check(server, lambda tokens: edited(tokens, 7), at_once=True)
    ((drafted, accepted),) = seen
    assert drafted > accepted > 10


@pytest.mark.parametrize(
    ("name", "cache_size"),
    [("qwen3_moe", "400K"), ("deepseek_v3", "280K"), ("deepseek_v4_awkward", "225K"), ("qwen4_exp", "1200K")],
)
def test_preemption_changes_no_bit(build_dir, tmp_path, name, cache_size):
    folder = tiny.build(name, tmp_path)
    request = {"prompt": prompt(50), "max_tokens": 260, "n": 6} | FEW_TOKENS
    with Server(build_dir, folder, "--no-speculation") as server:
        expected = ask(server, request)["choices"]
    flags = ("--kv-cache-memory", cache_size, "--max-model-len", 320, *config(num_speculative_tokens=4))
    with Server(build_dir, folder, *flags) as server:
        # Whether the choices collide depends on how far apart they start.
        for _ in range(5):
            assert ask(server, request)["choices"] == expected
            if "preempts requests" in server.log:
                break
        assert "preempts requests" in server.log
        assert counts(server)[1] > 100


@pytest.mark.parametrize("victim", ["attention rank 0", "ffn rank 1"])
@pytest.mark.parametrize("name", [slow("deepseek_v3"), "deepseek_v4", "qwen4_exp", slow("glm5_next")])
def test_a_killed_rank_changes_no_bit(build_dir, tmp_path, name, victim):
    folder = tiny.build(name, tmp_path, overrides={"max_position_embeddings": 50_000})
    with (
        Server(build_dir, folder, "--ffn-ranks", 2, *config(num_speculative_tokens=3)) as server,
        contextlib.ExitStack() as stack,
    ):
        bodies = [body_for(seed, prompt(9), 40_000) | FEW_TOKENS | {"seed": seed} for seed in range(2)]
        streams = [stack.enter_context(Stream(server.port, body)) for body in bodies]
        wait_until(lambda: all(len(stream.tokens) > 50 for stream in streams), "the streams to begin")
        os.kill(rank_pids(server)[victim], signal.SIGKILL)
        server.await_log(f"lost {victim}")
        marks = {stream: len(stream.tokens) + 100 for stream in streams}
        wait_until(lambda: all(len(stream.tokens) > marks[stream] for stream in streams), "them to go on")
        assert counts(server)[1] > 0
    with Server(build_dir, folder, *PLAINEST, "--no-speculation") as server:
        for stream in streams:
            answer = server.post("/v1/completions", stream.body | {"max_tokens": len(stream.tokens)})
            assert stream.tokens == scored(answer["choices"][0])


@pytest.mark.parametrize("name", ["qwen3_moe", "deepseek_v4", "deepseek_v4_dspark", "qwen4_exp", "glm5_next"])
def test_the_prefix_cache_gets_no_rejected_draft(build_dir, tmp_path, name):
    folder = tiny.build(name, tmp_path)
    first = {"prompt": prompt(120), "max_tokens": 20}
    with Server(build_dir, folder, "--no-speculation", "--no-enable-prefix-caching") as server:
        reply = ask(server, first)["choices"][0]["token_ids"]
        # A draft crosses the edge of the page. It goes wrong just before it, on it, or just after it.
        guesses = [reply[:right] + [7] * 12 for right in (6, 7, 8, 9)]
        follow_ups = [{"prompt": first["prompt"] + tokens} for tokens in (reply, *guesses)]
        expected = [ask(server, request)["choices"] for request in follow_ups]
    with Server(build_dir, folder, *config(num_speculative_tokens=12)) as server:
        for index, guess in enumerate(guesses):
            salt = {"cache_salt": str(index)}
            ask(server, first | salt, guess)
            answers = [ask(server, request | salt) for request in follow_ups]
            assert [answer["choices"] for answer in answers] == expected
            assert answers[0]["usage"]["prompt_tokens_details"]["cached_tokens"] == 128


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method"), [("deepseek_v4", "mtp"), ("deepseek_v4_dspark", "dspark"), ("qwen4_exp", "mtp")]
)
def test_the_cuda_back_end_verifies_and_drafts(build_dir, stand_in_dir, tmp_path, name, method):
    folder = tiny.build(name, tmp_path)
    flags = ("--dtype", "float32", "--ffn-ranks", 0, "--max-num-batched-tokens", 64)
    flags += config(method=method, num_speculative_tokens=3)
    request = {"prompt": prompt(3), "max_tokens": 14, "logprobs": None}

    def outcome(server):
        reply = ask(server, request)["choices"][0]["token_ids"]
        assert ask(server, request, edited(reply, 6))["choices"][0]["token_ids"] == reply
        return reply, ask(server, request | FEW_TOKENS)["choices"], counts(server)

    with (
        Server(build_dir, folder, *flags) as cpu,
        Server(stand_in_dir, folder, *flags, "--device", "cuda") as gpu,
    ):
        assert outcome(gpu) == outcome(cpu)
