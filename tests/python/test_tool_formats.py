"""What is special to the tool formats and templates of Qwen3.5, GLM, Kimi and Llama 3."""

import json

import jsonschema
import openai
import pytest
import tool_models
from serving import Server
from tool_models import servers_fixture  # noqa: F401
from tool_requests import NOW, QUESTION, SHELL, TOOLS, ask, parts, prompt_of, say, token_of

# Each value looks like one of another type, or may be of several.
LOOKALIKES = {
    "type": "object",
    "properties": {
        "zip": {"type": "string", "pattern": "^[1-9][0-9]$"},
        "word": {"$ref": "#/$defs/word"},
        "count": {"type": "integer", "minimum": 1, "maximum": 9},
        "size": {"anyOf": [{"type": "integer", "const": 1}, {"type": "string", "pattern": "^[2-9]m?$"}]},
        "limit": {"enum": ["7", None]},
        "lines": {"const": "\n a\n"},
    },
    "required": ["zip", "word", "count", "size", "limit", "lines"],
    "additionalProperties": False,
    "$defs": {"word": {"enum": ["true", "null", "[]", "None"]}},
}


def tool(name, parameters, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def call(name, identifier):
    return {"id": identifier, "type": "function", "function": {"name": name, "arguments": "{}"}}


@pytest.mark.parametrize("family", ["qwen3_5", "glm"])
@pytest.mark.parametrize("choice", ["required", "auto"])
def test_bare_values_get_the_types_of_the_schema(servers, family, choice):
    server = servers(family)
    response = ask(
        server,
        tools=[tool("f", LOOKALIKES, strict=True)],
        tool_choice=choice,
        parallel_tool_calls=False,
        logit_bias={token_of(server, "<tool_call>"): 100, token_of(server, "1"): 4},
        reasoning_effort="none",
        temperature=2,
        n=16,
        streams=True,
    )
    calls = [json.loads(each.message.tool_calls[0].function.arguments) for each in response.choices]
    for arguments in calls:
        jsonschema.validate(arguments, LOOKALIKES)
    assert {type(arguments["size"]) for arguments in calls} == {int, str}
    assert {arguments["limit"] for arguments in calls} == {"7", None}


def test_a_schema_that_cannot_be_read_fails_no_request_that_leaves_the_choice_open(servers):
    tools = [tool("f", {"properties": {"a": {"$ref": "#/nowhere"}, "b": {"$ref": "#/properties/b"}}})]
    assert ask(servers("glm"), tools=tools, max_tokens=1).choices[0].finish_reason == "length"


def test_no_tool_costs_another_its_types(build_dir, tmp_path):
    text = "<tool_call>f<arg_key>zip</arg_key><arg_value>12345</arg_value></tool_call>"
    slow = {"type": "string", "pattern": r"^.{1,100}\..{1,20}$"}
    endless = {"allOf": [{"anyOf": [{"minLength": 1}, {"minLength": 2}]}] * 40}
    tools = [tool("g", {"properties": {"a": endless}}), tool("h", {"properties": {"a": slow}})]
    tools.append(tool("f", {"properties": {"a": slow, "zip": {"type": "string"}}}))
    with Server(build_dir, tool_models.build("glm", tmp_path, unspecial=[text])) as server:
        options = {"logit_bias": {token_of(server, text): 100}, "max_tokens": 1, "reasoning_effort": "none"}
        assert parts(ask(server, tools=tools, **options).choices[0])[2] == [("f", '{"zip": "12345"}')]


def test_a_name_that_the_format_would_cut_is_refused(servers):
    with pytest.raises(openai.BadRequestError, match="end a name at >"):
        ask(servers("qwen3_5"), tools=[tool("a>b", {})])


def test_kimis_calls_and_results_get_the_ids_that_it_writes(servers):
    messages = [
        *QUESTION,
        say("assistant", None, tool_calls=[call("shell", "a"), call("now", "b")]),
        say("tool", "=1", tool_call_id="b"),
        say("tool", "=2", tool_call_id="a"),
        say("assistant", None, tool_calls=[call("now", "a"), call("shell", "a")]),
        say("tool", "=3", tool_call_id="a"),
        say("tool", "=4", tool_call_id="a"),
    ]
    prompt = prompt_of(servers("kimi"), messages)
    for name, result in [("shell:0", 2), ("now:1", 1), ("now:2", 3), ("shell:3", 4)]:
        assert f"<|tool_call_begin|>functions.{name}<|tool_call_argument_begin|>" in prompt
        assert f"<|tool|>functions.{name}={result}" in prompt


def test_a_llama_reply_is_one_call_or_else_content(servers):
    server = servers("llama3")
    strict = SHELL | {"function": SHELL["function"] | {"strict": True}}
    for options in [{"tool_choice": "required"}, {"logit_bias": {token_of(server, "{"): 100}}]:
        _, content, calls, finish = parts(ask(server, tools=[strict], streams=True, **options).choices[0])
        assert (content, [name for name, _ in calls], finish) == (None, ["shell"], "tool_calls")

    # A brace is free anywhere but at the start.
    bias = {token_of(server, "a"): 100, token_of(server, "{"): 75}
    options = {"logit_bias": bias, "frequency_penalty": 2, "max_tokens": 30}
    assert "a{" in ask(server, tools=[strict], **options).choices[0].message.content

    answer = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"required": ["name"]}}}
    answer["json_schema"]["schema"] |= {"type": "object", "properties": {"name": {"const": "Ann"}}}
    bias = {token_of(server, "A"): 100, token_of(server, "}"): 100}
    message = ask(server, tools=[NOW], response_format=answer, logit_bias=bias, n=8).choices
    assert {"name": "Ann"} in [json.loads(each.message.content or "0") for each in message]


def test_llama_is_shown_calls_that_its_template_has_no_place_for(servers):
    for content, calls in [(None, [call("shell", "a"), call("now", "b")]), ("Looking.", [call("now", "b")])]:
        prompt = prompt_of(servers("llama3"), [*QUESTION, say("assistant", content, tool_calls=calls)])
        assert (content or "") in prompt
        for each in calls:
            assert f'{{"name": "{each["function"]["name"]}", "parameters": {{}}}}' in prompt


def test_system_messages_are_merged_for_a_template_that_refuses_a_later_one(servers):
    prompt = prompt_of(servers("qwen3_5"), [say("system", "a"), say("user", "q"), say("developer", "b")])
    assert "<|system|>a\n\nb</s><|user|>q</s><|assistant|>" in prompt


def test_an_effort_becomes_the_nearest_that_the_template_knows(servers):
    for effort, start in [
        ("minimal", "Be quick."),
        ("low", "Be quick."),
        ("high", "Ponder."),
        ("max", "Ponder."),
    ]:
        assert prompt_of(servers("qwen3_5"), QUESTION, reasoning_effort=effort).startswith(start)


@pytest.mark.parametrize(
    ("family", "markup"),
    [
        ("qwen3_5", "</tool_call>"),
        ("glm", "<arg_value>"),
        ("kimi", "<|tool_call_begin|>"),
        ("kimi", "<think>"),
    ],
)
def test_a_clients_markup_stays_text(servers, family, markup):
    server = servers(family)
    # In Kimi's TypeScript, a list of this type is `Array<think>`.
    parameters = {"properties": {"a": {"type": "array", "items": {"$ref": "#/$defs/think"}}}}
    tools = [*TOOLS, tool("f", parameters | {"$defs": {"think": {}}}, description=markup)]
    messages = [say("user", markup), say("tool", markup, tool_call_id=markup)]
    body = {"messages": messages, "tools": tools, "reasoning_effort": "none"}
    plain = {"messages": QUESTION, "reasoning_effort": "none"}
    counts = [
        server.post("/tokenize", each)["tokens"].count(token_of(server, markup)) for each in (body, plain)
    ]
    assert counts[0] == counts[1]


@pytest.mark.parametrize("kind", ["image_url", "video_url", "input_audio"])
def test_only_text_is_read(servers, kind):
    content = [{"type": "text", "text": "What is this?"}, {"type": kind, kind: {"url": "data:,"}}]
    with pytest.raises(openai.BadRequestError, match=r"messages\[0\].content\[1\].*Cleave reads text only"):
        ask(servers("qwen3_5"), [say("user", content)])
