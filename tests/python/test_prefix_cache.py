"""A prompt that begins like an earlier one skips that part, and gets the bits that it would have had."""

import pytest
import tiny
import tiny_deepseek
from rank_processes import ranks
from scoring import ask_with_hits as ask
from scoring import complete
from serving import Server
from tiny_models import prompt

FIRST = prompt(300)
FORKS = [FIRST[:fork] + prompt(30 + fork) for fork in (127, 128, 129)]


def conversation(server):
    answers = [ask(server, FIRST, 100)]
    next_turn = FIRST + [token.id for token in answers[0][0]] + prompt(20)
    return answers + [ask(server, tokens) for tokens in (FIRST, *FORKS, next_turn)]


@pytest.mark.parametrize("flags", ["", "--max-num-batched-tokens 100 --stages 3 --dtype float32"])
@pytest.mark.parametrize(
    ("name", "cached"),
    [
        ("mixtral_window", [0, 256, 64, 128, 128, 384]),
        ("deepseek_v32", [0, 256, 64, 128, 128, 384]),
        # The first prompt to part at 128 leaves a snapshot there.
        ("deepseek_v4", [0, 256, 0, 0, 128, 384]),
        ("deepseek_v4_awkward", [0, 256, 0, 0, 128, 384]),
        ("glm_moe_dsa", [0, 256, 64, 128, 128, 384]),
        ("qwen3_5_moe", [0, 256, 0, 64, 128, 384]),
        ("qwen4_exp_awkward", [0, 256, 0, 64, 128, 384]),
        ("glm5_next", [0, 256, 0, 64, 128, 384]),
    ],
)
def test_a_hit_restores_all_of_the_state(build_dir, tmp_path, name, cached, flags):
    folder = tiny.build(name, tmp_path)
    with Server(build_dir, folder, *flags.split(), "--no-enable-prefix-caching") as server:
        expected, never_cached = zip(*conversation(server), strict=True)
    assert not any(never_cached)
    with Server(build_dir, folder, *flags.split()) as server:
        assert conversation(server) == list(zip(expected, cached, strict=True))


@pytest.mark.parametrize("name", ["qwen3_moe", "deepseek_v32", "deepseek_v4"])
def test_other_salts_share_no_pages(build_dir, tmp_path, name):
    salts = [{}, {"cache_salt": "first"}, {"cache_salt": "second"}]
    with Server(build_dir, tiny.build(name, tmp_path)) as server:
        answers = [ask(server, FIRST, **salt) for salt in salts * 2]
    assert answers == [(answers[0][0], cached) for cached in (0, 0, 0, 256, 256, 256)]


def test_another_salts_prefix_does_not_steer_the_router(build_dir, tmp_path):
    folder = tiny.build("qwen3_moe", tmp_path)
    with Server(build_dir, folder, "--data-parallel-size", 2, "--ffn-ranks", 0) as server:
        for salt in ("ours", "ours", "theirs"):
            ask(server, FIRST, cache_salt=salt)
        assert [rank["requests"] for rank in ranks(server)] == [2, 1]


def test_a_scored_prompt_runs_whole(build_dir, tmp_path):
    with Server(build_dir, tiny_deepseek.build("deepseek_v4", tmp_path)) as server:
        assert complete(server, FIRST, 2) == complete(server, FIRST, 2)
        assert ask(server, FIRST)[1] == 256


def test_a_chat_reuses_its_own_earlier_reply(build_dir, tmp_path):
    with Server(build_dir, tiny.build("qwen3_moe", tmp_path)) as server:
        # A random model writes text that the tokenizer would split otherwise; digits have one spelling.
        digits = server.post("/tokenize", {"prompt": "0123456789", "add_special_tokens": False})["tokens"]
        options = {"model": "", "logit_bias": dict.fromkeys(digits, 100)}
        messages = [{"role": "user", "content": "Count"}]
        first = server.client.chat.completions.create(messages=messages, max_tokens=200, **options)
        messages += [first.choices[0].message, {"role": "user", "content": "More"}]
        second = server.client.chat.completions.create(messages=messages, max_tokens=1, **options)
    assert first.usage.prompt_tokens < 64
    assert second.usage.prompt_tokens_details.cached_tokens == 192


@pytest.mark.parametrize("name", ["deepseek_v4", "qwen3_5_moe"])
def test_a_second_user_reuses_the_system_prompt(build_dir, tmp_path, name):
    def cached_tokens(question):
        messages = [
            {"role": "system", "content": "0123456789" * 26},
            {"role": "user", "content": question * 150},
        ]
        reply = server.client.chat.completions.create(model="", messages=messages, max_tokens=1)
        return reply.usage.prompt_tokens_details.cached_tokens

    with Server(build_dir, tiny.build(name, tmp_path)) as server:
        assert [cached_tokens(question) for question in "12"] == [0, 256]
