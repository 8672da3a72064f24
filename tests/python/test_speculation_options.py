"""Which drafters run, how a prediction is written, and what users are told of both."""

import json
import subprocess

import openai
import pytest
import tiny
import tiny_deepseek
from drafting import ask, config, counts
from serving import Command, Server
from tiny_models import prompt

DIGITS = "0123456789"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.build("qwen3_moe", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(build_dir, folder):
    with Server(build_dir, folder, *config(num_speculative_tokens=4)) as server:
        yield server


@pytest.fixture(scope="module")
def chat(server):
    """A random model writes text that the tokenizer would split otherwise; digits have one spelling."""
    digits = server.post("/tokenize", {"prompt": DIGITS, "add_special_tokens": False})["tokens"]
    options = {"model": "", "logit_bias": dict.fromkeys(digits, 100), "seed": 1, "max_tokens": 21}
    messages = [{"role": "user", "content": "Count"}]
    return lambda **more: server.client.chat.completions.create(messages=messages, **options, **more)


def predicted(usage):
    details = usage.completion_tokens_details
    return details.accepted_prediction_tokens, details.rejected_prediction_tokens


def test_usage_metrics_and_status_count_a_prediction(server, chat):
    plain = chat()
    assert plain.usage.completion_tokens_details is None
    text = plain.choices[0].message.content
    before = counts(server, "prediction")
    parts = [{"type": "text", "text": part} for part in (text[:7], text[7:])]
    for content in (text, parts):
        reply = chat(prediction={"type": "content", "content": content})
        assert reply.choices == plain.choices
        assert predicted(reply.usage) == (16, 0)  # the prefill and each step add a token of their own
    accepted, rejected = predicted(chat(prediction={"type": "content", "content": text[:3] + "x"}).usage)
    assert accepted >= 2
    assert rejected >= 1

    after = counts(server, "prediction")
    assert (after[0] - before[0], after[1] - before[1]) == (32 + accepted + rejected, 32 + accepted)
    listed = {"name": "prediction", "draft_tokens": after[0], "accepted_tokens": after[1]}
    assert listed in server.get("/v1/status")["drafters"]


def test_a_stream_has_the_same_events(chat):
    def events(**more):
        *chunks, last = chat(stream=True, stream_options={"include_usage": True}, **more)
        return [chunk.choices for chunk in chunks], last.usage

    expected, _ = events()
    got, usage = events(prediction={"type": "content", "content": chat().choices[0].message.content})
    assert got == expected
    assert predicted(usage) == (16, 0)


def test_tokens_after_a_stop_string_are_not_counted(chat):
    text = chat().choices[0].message.content
    reply = chat(stop=text[:8][-4:], prediction={"type": "content", "content": text})
    assert reply.usage.completion_tokens == chat(stop=text[:8][-4:]).usage.completion_tokens
    assert predicted(reply.usage)[0] < reply.usage.completion_tokens


@pytest.mark.parametrize("content", ["", [], "é" * 100_000, [5] * 100_000], ids=len)
def test_an_empty_or_long_prediction_is_only_a_hint(server, content):
    request = {"prompt": prompt(4)}
    assert ask(server, request, content)["choices"] == ask(server, request)["choices"]


@pytest.mark.parametrize(
    ("prediction", "param"),
    [
        ("text", "prediction"),
        ({"type": "regex", "content": "a"}, "prediction.type"),
        ({"type": "content"}, "prediction.content"),
        ({"type": "content", "content": 5}, "prediction.content"),
        ({"type": "content", "content": [1, 10**6]}, "prediction.content"),
        ({"type": "content", "content": [1, "a"]}, "prediction.content"),
        ({"type": "content", "content": [{"type": "image_url"}]}, "prediction.content[0].type"),
    ],
)
def test_a_bad_prediction_is_refused(chat, prediction, param):
    with pytest.raises(openai.BadRequestError) as refusal:
        chat(prediction=prediction)
    assert refusal.value.param.startswith(param)


def test_without_speculation_a_prediction_is_taken_and_unused(build_dir, folder):
    with Server(build_dir, folder, "--no-speculation") as server:
        reply = ask(server, {"prompt": prompt(4)})["choices"][0]["token_ids"]
        details = ask(server, {"prompt": prompt(4)}, reply)["usage"]["completion_tokens_details"]
    assert details == {"accepted_prediction_tokens": 0, "rejected_prediction_tokens": 0}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--speculative-config", "mtp"), "--speculative-config"),
        (config(method="eagle"), "auto, ngram, mtp or dspark"),
        (config(num_speculative_tokens=0), "--no-speculation makes no drafts"),
        (config(num_speculative_tokens=65), "from 1 to 64"),
        (config(model="other/model"), '"model" is not implemented'),
        ((*config(method="ngram"), "--no-speculation"), "excludes"),
        (config(method="mtp"), "asks for mtp, but this model has no drafter of its own"),
    ],
)
def test_a_bad_flag_is_refused(build_dir, folder, flags, cause):
    with Command(build_dir, "serve", folder, "--port", 0, *flags) as command:
        assert command.wait() != 0
        assert cause in command.errors[0]


def drop_drafter(tensors):
    for name in [name for name in tensors if name.startswith("mtp.")]:
        del tensors[name]


def test_a_checkpoint_without_its_drafter_serves(build_dir, tmp_path, refusal):
    folder = tiny_deepseek.build("deepseek_v4", tmp_path, edit=drop_drafter)
    with Server(build_dir, folder) as server:
        assert "the checkpoint's drafter is left out" in server.log
        ask(server, {"prompt": prompt(4)})
        assert counts(server, "mtp") == (0, 0)
    message = refusal(folder, *config(method="mtp"))
    assert "has no tensor mtp.0." in message
    assert "only the drafter needs that, and --no-speculation does not load it" in message


@pytest.mark.parametrize(("name", "size"), [("deepseek_v3", "1700K"), ("deepseek_v4_dspark", "140K")])
def test_the_drafter_does_not_take_the_context(build_dir, tmp_path, name, size):
    def context(*flags):
        with Server(build_dir, folder, "--kv-cache-memory", size, *flags) as server:
            return server.get("/v1/models")["data"][0]["max_model_len"], "as it does not fit" in server.log

    folder = tiny.build(name, tmp_path)
    assert context() == (context(*config(method="ngram"))[0], True)


def test_the_drafter_is_the_checkpoints_own(tmp_path, refusal):
    folder = tiny.build("deepseek_v4_dspark", tmp_path)
    assert "this model's own drafter is dspark" in refusal(folder, *config(method="mtp"))


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *((name, "mtp") for name in tiny_deepseek.QUANTIZED_MODELS),
        ("deepseek_v4_flash_dspark", "dspark"),
    ],
)
def test_each_published_layout_drafts_by_default(build_dir, tmp_path, name, method):
    with Server(build_dir, tiny.build(name, tmp_path)) as server:
        ask(server, {"prompt": prompt(4)})
        assert counts(server, method)[0] > 0


def test_plan_counts_the_drafter(build_dir, tmp_path):
    folder = tiny.build("deepseek_v4_dspark", tmp_path)

    def plan(*flags):
        return json.loads(subprocess.check_output([build_dir / "cleave", "plan", folder, "--json", *flags]))

    whole = plan()
    assert whole["drafter_weight_bytes"] > 0
    for flags in (("--no-speculation",), config(method="ngram")):
        without = plan(*flags)
        assert without["drafter_weight_bytes"] == 0
        assert without["weight_bytes"] == whole["weight_bytes"] - whole["drafter_weight_bytes"]
