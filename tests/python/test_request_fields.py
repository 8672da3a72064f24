"""No field or flag that would change a reply is passed over in silence."""

import json

import pytest
import tool_models
from serving import Command, Server
from tool_requests import QUESTION, TOOLS, ask, parts, prompt_of, token_of

BODIES = {
    "/v1/completions": {"prompt": "a", "max_tokens": 1},
    "/v1/chat/completions": {"messages": QUESTION, "max_tokens": 1},
}
# A value that asks for something, and one that does not.
UNIMPLEMENTED = {
    "thinking_token_budget": (0, -1),
    "thinking_budget": (50, None),
    "repetition_detection": ({"max_pattern_size": 4, "min_count": 3}, {"max_pattern_size": 0}),
    "logprob_token_ids": ([5], []),
    "watermarking": (True, False),
    "return_prompt_text": (True, False),
    "vllm_xargs": ({"ngram_size": 3}, {}),
    "kv_transfer_params": ({"do_remote_decode": True}, None),
    "preserve_thinking": (True, False),
    "max_input_tokens": (100, None),
    "enable_search": (True, False),
    "enable_code_interpreter": (True, False),
    "translation_options": ({"target_lang": "French"}, None),
    "top_a": (0.1, 0.0),
    "plugins": ([{"id": "web"}], []),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tool_models.build("deepseek_v31", tmp_path_factory.mktemp("model"))
    (folder / "generation_config.json").write_text('{"temperature": 0.7, "repetition_penalty": 1.5}')
    return folder


@pytest.fixture(scope="module")
def server(build_dir, folder):
    with Server(build_dir, folder) as server:
        yield server


@pytest.mark.parametrize("path", BODIES)
@pytest.mark.parametrize("name", UNIMPLEMENTED)
def test_a_field_is_refused_unless_it_asks_for_nothing(server, path, name):
    asking, neutral = UNIMPLEMENTED[name]
    status, text = server.request("POST", path, BODIES[path] | {name: asking})
    assert (status, json.loads(text).get("error", {}).get("param")) == (400, name)
    server.post(path, BODIES[path] | {name: neutral})


def test_a_nested_or_misplaced_field_is_refused(server):
    for fields, param in [
        ({"top_logprobs": 3}, "top_logprobs"),
        ({"structured_outputs": {"json_object": True, "whitespace_pattern": " "}}, "whitespace_pattern"),
    ]:
        status, text = server.request("POST", "/v1/completions", {"prompt": "a"} | fields)
        assert status == 400
        assert json.loads(text)["error"]["param"].endswith(param)


def test_openrouters_transforms_leave_a_prompt_that_fits_and_cut_none(server):
    assert prompt_of(server, QUESTION, transforms=["middle-out"]) == prompt_of(server, QUESTION)
    body = {"prompt": [5] * 5000, "transforms": ["middle-out"]}
    assert "context_length_exceeded" in server.request("POST", "/v1/completions", body)[1]


def test_a_stream_has_usage_under_openrouters_spelling(server):
    options = {"model": "", "messages": QUESTION, "max_tokens": 1, "stream": True}
    *_, last = server.client.chat.completions.create(extra_body={"usage": {"include": True}}, **options)
    assert last.usage.completion_tokens == 1


def test_a_stop_string_applies_to_the_answer(server):
    # The format makes the answer "So it is", and the bias ends the reasoning before long.
    (end,) = server.post("/tokenize", {"prompt": "</think>", "add_special_tokens": False})["tokens"]
    options = {
        "logit_bias": {end: 2},
        "extra_body": {"chat_template_kwargs": {"thinking": True}, "guided_choice": ["So it is"]},
    }
    reasoning, content, _, _ = parts(ask(server, **options).choices[0])
    assert content == "So it is"
    thought = next(letter for letter in reasoning if letter.isalpha() and letter not in content)
    stopped = ask(server, stop=[thought, "\n", " is"], streams=True, **options)
    assert parts(stopped.choices[0]) == (reasoning, "So it", [], "stop")


@pytest.mark.parametrize("stop", ["\n", "\n\n\n\n"])
def test_a_stop_string_ends_line_breaks_that_might_lead_to_a_call(server, stop):
    reply = ask(server, tools=TOOLS, stop=stop, logit_bias={token_of(server, "\n"): 100}, streams=True)
    assert parts(reply.choices[0]) == (None, None, [], "stop")
    assert reply.usage.completion_tokens <= len(stop) + 2  # a blank line is held back


def tokens_of(server, **options):
    body = {"prompt": "Hello", "ignore_eos": True, "return_token_ids": True} | options
    return [choice["token_ids"] for choice in server.post("/v1/completions", body)["choices"]]


def test_the_flags_set_defaults_that_a_request_overrides(build_dir, folder, server):
    sampling = {"temperature": 3, "presence_penalty": 2}
    flags = ["--override-generation-config", json.dumps(sampling | {"max_new_tokens": 12})]
    flags += ["--default-chat-template-kwargs", '{"enable_thinking": true}']
    with Server(build_dir, folder, *flags) as tuned:
        assert tokens_of(tuned, seed=1) == tokens_of(server, seed=1, max_tokens=12, **sampling)
        assert tokens_of(tuned, seed=1) != tokens_of(server, seed=1, max_tokens=12)
        own = {"seed": 1, "temperature": 0.7, "presence_penalty": 0}
        assert tokens_of(tuned, max_tokens=100_000, **own) == tokens_of(server, max_tokens=12, **own)

        assert prompt_of(server, QUESTION).endswith("</think>")
        assert prompt_of(tuned, QUESTION).endswith("<think>")
        for off in ({"reasoning_effort": "none"}, {"chat_template_kwargs": {"thinking": False}}):
            assert prompt_of(tuned, QUESTION, **off).endswith("</think>")


def test_default_variables_reach_the_reply_and_may_hold_tokens(build_dir, tmp_path):
    folder = tool_models.build("qwen3", tmp_path)
    source = "{{ banner }}{{ messages[0].content }}{{ '<think>' if enable_thinking }}"
    (folder / "chat_template.jinja").write_text(source)
    defaults = json.dumps({"banner": "</s>", "thinking": True})
    with Server(build_dir, folder, "--default-chat-template-kwargs", defaults) as server:
        options = {"max_tokens": 2, "logit_bias": {token_of(server, "a"): 100}, "streams": True}
        operators = ask(server, extra_body={"return_token_ids": True}, **options)
        own = {"chat_template_kwargs": {"banner": "</s>"}, "enable_thinking": False, "return_token_ids": True}
        clients = ask(server, extra_body=own, **options)
        assert operators.prompt_token_ids[0] == token_of(server, "</s>") != clients.prompt_token_ids[0]
    assert parts(operators.choices[0])[:2] == ("aa", None)
    assert parts(clients.choices[0])[:2] == (None, "aa")


def test_default_variables_that_would_fail_every_chat_end_the_start(build_dir, folder):
    flag = "--default-chat-template-kwargs"
    with Command(build_dir, "serve", folder, "--port", 0, flag, '{"add_generation_prompt": true}') as command:
        command.await_refusal()
        assert command.wait() == 1
        (error,) = command.errors
    assert flag in error
    assert "'add_generation_prompt'" in error


def test_the_servers_seed_repeats_a_run_of_different_replies(build_dir, folder):
    def run():
        with Server(build_dir, folder, "--seed", 7) as server:
            return tokens_of(server, prompt=["Hello", "Hello"]) + tokens_of(server)

    replies = run()
    assert len({tuple(reply) for reply in replies}) == 3
    assert run() == replies


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--override-generation-config", '{"top_p": 2}', "top_p"),
        ("--override-generation-config", '{"num_beams": 2}', "num_beams"),
        ("--default-chat-template-kwargs", "[]", "object"),
        ("--tokenizer-mode", "mistral", "mistral"),
        ("--allowed-hosts", '["https://proxy.example"]', "a name such as"),
    ],
)
def test_a_flag_that_cannot_be_heeded_is_refused(build_dir, folder, flag, value, cause):
    with Command(build_dir, "serve", folder, "--port", 0, flag, value) as command:
        command.await_refusal()
        assert command.wait() == 2
        assert flag in command.log
        assert cause in command.log
