"""The Responses and Messages APIs through their vendors' SDKs, on tiny models that grammars and biases steer.

tests/unit/server has the exact prompts, the refusals, and replies that no grammar would allow.
"""

import json
from typing import Literal

import anthropic
import jsonschema
import openai
import pydantic
import pytest
import tool_models
from api_clients import (
    ANTHROPIC_TOOLS,
    FUNCTIONS,
    anthropic_client,
    anthropic_error,
    brief_thinking,
    respond,
    send_message,
)
from marks import slow
from serving import Server
from tool_models import THINKERS, servers_fixture  # noqa: F401
from tool_requests import CHOOSE_SHELL, PARAMETERS, QUESTION, TOOLS, say, token_of

SYSTEM = "Be brief, and never write </s>."
QUICK_FAMILIES = ["qwen3", "deepseek_v4", "granite"]
FAMILIES = [name if name in QUICK_FAMILIES else slow(name) for name in tool_models.FAMILIES]
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


class Weather(pydantic.BaseModel):
    sky: Literal["clear", "grey"]
    windy: bool


@pytest.fixture
def server(servers):
    return servers("qwen3")


def chat(server, messages, **options):
    body = {"messages": messages, "seed": 1, "max_tokens": 400} | options
    completion = server.post("/v1/chat/completions", body)
    return completion["choices"][0]["message"], completion["usage"]


def chat_summary(message, usage):
    """What the APIs must agree on. A random model's reply changes with any token of its prompt."""
    calls = [json.loads(call["function"]["arguments"]) for call in message.get("tool_calls", [])]
    counts = usage["prompt_tokens"], usage["completion_tokens"]
    return *counts, message.get("reasoning", ""), message["content"] or "", calls


def response_summary(response):
    def text(kind):
        return "".join(item["content"][0]["text"] for item in response["output"] if item["type"] == kind)

    calls = [json.loads(item["arguments"]) for item in response["output"] if item["type"] == "function_call"]
    counts = response["usage"]["input_tokens"], response["usage"]["output_tokens"]
    return *counts, text("reasoning"), text("message"), calls


def message_summary(message):
    def text(kind):
        return "".join(block.get(kind, "") for block in message["content"])

    usage = message["usage"]
    calls = [block["input"] for block in message["content"] if block["type"] == "tool_use"]
    counts = usage["input_tokens"] + usage["cache_read_input_tokens"], usage["output_tokens"]
    return *counts, text("thinking"), text("text"), calls


@pytest.mark.parametrize("family", FAMILIES)
def test_one_conversation_gives_the_same_tokens_through_all_three_apis(servers, family):
    server = servers(family)
    thinks = family in THINKERS
    common = {"chat_template_kwargs": {"enable_thinking": thinks}}
    steer = common | (brief_thinking(server) if thinks else {})

    messages = [say("system", SYSTEM), *QUESTION]
    reply, usage = chat(server, messages, tools=TOOLS, tool_choice=CHOOSE_SHELL, **steer)
    as_responses = {"instructions": SYSTEM, "tools": FUNCTIONS}
    choice = {"type": "function", "name": "shell"}
    response = respond(server, input=QUESTION, tool_choice=choice, streams=True, **as_responses, **steer)
    as_messages = {"system": SYSTEM, "tools": ANTHROPIC_TOOLS}
    choice = {"type": "tool", "name": "shell"}
    message = send_message(
        server, messages=QUESTION, tool_choice=choice, streams=True, **as_messages, **steer
    )
    assert chat_summary(reply, usage) == response_summary(response) == message_summary(message)
    assert (bool(reply.get("reasoning")), message["stop_reason"]) == (thinks, "tool_use")
    jsonschema.validate(message["content"][-1]["input"], PARAMETERS)

    # Each reply goes back as it came.
    function = reply["tool_calls"][0]["function"]
    messages += [reply, say("tool", "a.txt", tool_call_id=reply["tool_calls"][0]["id"])]
    expected = chat_summary(*chat(server, messages, tools=TOOLS, max_tokens=24, **common))
    result = {"type": "function_call_output", "call_id": response["output"][-1]["call_id"], "output": "a.txt"}
    references = [{"type": "item_reference", "id": item["id"]} for item in response["output"]]
    for history in (
        {"input": [*QUESTION, *response["output"], result], "store": False},
        {"input": [*QUESTION, *references, result]},
        {"input": [result], "previous_response_id": response["id"]},
    ):
        answer = respond(server, max_output_tokens=24, **history, **as_responses, **common)
        assert response_summary(answer) == expected

    # A message has the arguments as an object, and so loses a random model's odd spacing.
    function["arguments"] = json.dumps(json.loads(function["arguments"]), ensure_ascii=False)
    expected = chat_summary(*chat(server, messages, tools=TOOLS, max_tokens=24, **common))
    result = {"type": "tool_result", "tool_use_id": message["content"][-1]["id"], "content": "a.txt"}
    history = [*QUESTION, say("assistant", message["content"]), say("user", [result])]
    answer = send_message(server, messages=history, max_tokens=24, **as_messages, **common)
    assert message_summary(answer) == expected
    counted = server.post("/v1/messages/count_tokens?beta=true", {"messages": history} | as_messages | common)
    assert counted == {"input_tokens": expected[0]}


def test_both_sdks_parse_a_structured_reply(server):
    options = {"model": "", "extra_body": NO_THINKING | {"seed": 1}}
    with server.client.responses.stream(input=QUESTION, text_format=Weather, **options) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Weather)
    with anthropic_client(server) as client:
        message = client.messages.parse(messages=QUESTION, max_tokens=200, output_format=Weather, **options)
    assert isinstance(message.parsed_output, Weather)
    assert message.stop_reason == "end_turn"


def test_a_custom_tool_in_a_namespace_gets_text_that_follows_its_regex(server):
    grammar = {"type": "grammar", "syntax": "regex", "definition": r'say "[a-c]{2}"\n'}
    tools = [
        {
            "type": "namespace",
            "name": "toys",
            "description": "",
            "tools": [{"type": "custom", "name": "parrot", "format": grammar}],
        }
    ]
    options = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False} | NO_THINKING
    (call,) = respond(server, input="Talk.", streams=True, **options)["output"]
    assert (call["type"], call["namespace"], call["name"]) == ("custom_tool_call", "toys", "parrot")
    assert call["input"] in {f'say "{first}{second}"\n' for first in "abc" for second in "abc"}


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, "content"),
        ({}, "id"),
        ({"reasoning": {"summary": "auto"}, "store": False}, "summary"),
        ({"include": ["reasoning.encrypted_content"], "store": False}, "encrypted_content"),
    ],
)
def test_reasoning_comes_back_by_whichever_member_a_client_keeps(server, options, kept):
    response = respond(
        server, input=QUESTION, streams=True, max_output_tokens=60, **brief_thinking(server), **options
    )
    reasoning = response["output"][0]
    (part,) = reasoning.get("content", reasoning["summary"])
    assert response["usage"]["output_tokens_details"]["reasoning_tokens"] > part["text"].count("a") > 0

    history = [
        *QUESTION,
        {"type": "reasoning", "summary": [], kept: reasoning[kept]},
        say("assistant", "No."),
        *QUESTION,
    ]
    count = server.client.responses.input_tokens.count(input=history).input_tokens
    messages = [*QUESTION, say("assistant", "No.", reasoning_content=part["text"]), *QUESTION]
    assert count == server.post("/tokenize", {"messages": messages})["count"]


def test_omitted_thinking_comes_back_in_its_signature(server):
    def ask(**display):
        thinking = {"type": "enabled", "budget_tokens": 1024} | display
        options = {"thinking": thinking, "max_tokens": 60} | brief_thinking(server)
        block = send_message(server, messages=QUESTION, streams=True, **options)["content"][0]
        history = [*QUESTION, say("assistant", [block]), *QUESTION]
        return block["thinking"], server.post("/v1/messages/count_tokens", {"messages": history})

    (shown, shown_count), (omitted, omitted_count) = ask(), ask(display="omitted")
    assert ("a" in shown, omitted) == (True, "")
    assert omitted_count == shown_count


def test_each_api_says_why_a_reply_ended(server):
    letters = {"logit_bias": {token_of(server, "a"): 100}} | NO_THINKING
    response = respond(server, input="Hi", max_output_tokens=3, streams=True, **letters)
    assert (response["status"], response["output"][0]["status"]) == ("incomplete", "incomplete")
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}

    def ending(**options):
        message = send_message(server, messages=QUESTION, streams=True, **letters | options)
        return message["content"][0]["text"], message["stop_reason"], message["stop_sequence"]

    assert ending(max_tokens=3) == ("aaa", "max_tokens", None)
    assert ending(max_tokens=0) == ("", "max_tokens", None)
    assert ending(stop_sequences=["b", "aa"]) == ("", "stop_sequence", "aa")
    assert ending(logit_bias={token_of(server, "</s>"): 100}) == ("", "end_turn", None)


def test_a_prefill_is_continued_as_in_a_chat(server):
    messages = [*QUESTION, say("assistant", "They are")]
    expected = chat_summary(*chat(server, messages, continue_final_message=True, max_tokens=12))
    assert message_summary(send_message(server, messages=messages, max_tokens=12)) == expected


def test_the_billing_line_does_not_defeat_the_prefix_cache(server):
    def usage(version, **options):
        texts = [f"x-anthropic-billing-header: version={version};", "Answer in verse. " * 30]
        system = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in texts]
        return send_message(server, system=system, messages=QUESTION, max_tokens=1, **options)["usage"]

    first, second, salted = usage("1a"), usage("2b"), usage("1a", cache_salt="pepper")
    assert first["cache_read_input_tokens"] == salted["cache_read_input_tokens"] == 0
    assert second["cache_read_input_tokens"] > second["input_tokens"] > 0
    assert second["cache_read_input_tokens"] + second["input_tokens"] == first["input_tokens"]


def test_anthropics_tool_runner_goes_on_without_a_thread(server):
    calls = []

    @anthropic.beta_tool
    def look(side: Literal["left", "right"]) -> str:
        """Looks to one side."""
        calls.append(side)
        return "A tree."

    options = {"tool_choice": {"type": "tool", "name": "look"}, "extra_body": NO_THINKING | {"seed": 1}}
    with anthropic_client(server) as client:
        runner = client.beta.messages.tool_runner(
            model="", max_tokens=200, messages=QUESTION, tools=[look], max_iterations=2, **options
        )
        first, second = (turn.usage.input_tokens + turn.usage.cache_read_input_tokens for turn in runner)
    assert calls
    assert second > first


def test_errors_are_anthropics_own(server):
    assert anthropic_error(server, {"model": "other"})[:2] == (404, "not_found_error")
    assert anthropic_error(server, b"{")[:2] == (400, "invalid_request_error")
    headers = {"anthropic-version": "2023-06-01"}
    status, kind, message = anthropic_error(server, {}, "/v1/v1/messages", headers=headers)
    assert (status, kind) == (404, "not_found_error")
    assert "adds /v1 itself" in message

    long = {"messages": [say("user", "#~" * 2500)]}
    count = server.post("/v1/messages/count_tokens", long)["input_tokens"]
    status, _, message = anthropic_error(server, long)
    assert status == 400
    assert message.startswith(f"prompt is too long: {count} tokens > 4095 maximum")


def test_keys_share_no_response_and_no_cache(build_dir, tmp_path):
    (tmp_path / "keys").write_text("ann\nbob\n")
    folder = tool_models.build("plain", tmp_path / "model")
    flags = ["--api-key-file", tmp_path / "keys", "--ffn-ranks", 0, "--served-model-name", "tiny/model"]
    with Server(build_dir, folder, *flags, api_key="ann") as server:
        ann, bob = server.client.responses, server.client.with_options(api_key="bob").responses
        question = {"input": "Tell me more. " * 30, "max_output_tokens": 2}
        response = ann.create(**question)
        assert ann.retrieve(response.id) == response
        assert ann.create(**question).usage.input_tokens_details.cached_tokens > 0
        assert bob.create(**question).usage.input_tokens_details.cached_tokens == 0
        for use in (bob.retrieve, bob.delete):
            with pytest.raises(openai.NotFoundError):
                use(response.id)
        with pytest.raises(openai.BadRequestError, match="not stored"):
            bob.create(input=[{"id": response.output[0].id}])
        with pytest.raises(openai.BadRequestError, match="not stored") as refusal:
            bob.create(input="Go on.", previous_response_id=response.id)
        assert refusal.value.code == "previous_response_not_found"
        ann.delete(response.id)
        for gone in (response, ann.create(store=False, **question)):
            with pytest.raises(openai.NotFoundError):
                ann.retrieve(gone.id)

        both = {"x-api-key": "ann", "Authorization": "Bearer another"}
        assert server.request("GET", "/v1/models", headers=both)[0] == 200
        for credentials in ({"api_key": "ann"}, {"auth_token": "ann"}):
            with anthropic_client(server, **credentials) as client:
                (model,) = client.models.list()
                assert anthropic.types.ModelInfo.model_validate(model.to_dict()).max_input_tokens == 4096
                assert client.models.retrieve("tiny/model") == model
        with (
            anthropic_client(server, api_key="eve") as client,
            pytest.raises(anthropic.AuthenticationError, match="x-api-key: KEY"),
        ):
            client.messages.create(model="", messages=QUESTION, max_tokens=1)


@pytest.mark.parametrize(
    "field",
    [
        {"enable_thinking": False},
        {"reasoning_effort": "none"},
        {"reasoning": {"enabled": False}},
        {"reasoning": {"max_tokens": 5}},
        {"thinking": {"type": "disabled"}},
        {"add_generation_prompt": False},
        {"add_special_tokens": True},
    ],
    ids=str,
)
def test_a_field_that_changes_a_chat_works_or_is_refused_in_the_other_apis(server, field):
    def count(path, body, member):
        status, text = server.request("POST", path, body | field)
        assert status in (200, 400), text
        return json.loads(text).get(member)

    expected = count("/tokenize", {"messages": QUESTION}, "count")
    assert expected != server.post("/tokenize", {"messages": QUESTION})["count"]
    assert count("/v1/responses/input_tokens", {"input": QUESTION}, "input_tokens") in (expected, None)
    assert count("/v1/messages/count_tokens", {"messages": QUESTION}, "input_tokens") in (expected, None)


def test_a_tool_that_says_that_it_is_not_strict_has_the_same_tokens(server):
    lax = [tool | {"function": tool["function"] | {"strict": False}} for tool in TOOLS]
    counted = server.post("/v1/responses/input_tokens", {"input": QUESTION, "tools": FUNCTIONS})
    assert server.post("/tokenize", {"messages": QUESTION, "tools": lax})["count"] == counted["input_tokens"]
